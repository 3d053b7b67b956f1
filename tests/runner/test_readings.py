"""Numbers in transcripts: which reading is trained on, and which is scored."""

import json
import string
from collections import Counter
from itertools import product

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st
from kaldialign import edit_distance

from components.decoding.readings import choose_readings
from components.hmm.clustering import monophone_tree
from components.hmm.phone_set import OPTIONAL_SILENCE, PhoneSet
from components.language.dictionary import Dictionary
from experiments.demo_speech import RATE, WORDS, say
from runner.pipeline import clean, common_words, features, readings, words
from runner.pipeline.align import Aligner
from runner.pipeline.flat_start import train_flat_start
from runner.pipeline.workspace import open_workspace
from runner.recognition.closest_reading import closest_readings
from runner.recognition.scoring import Scorer, scoring_normaliser
from runner.sections import WorkerSettings
from storage.corpus.corpus import Corpus
from storage.corpus.utterance import Utterance
from storage.errors import InputError
from storage.io.local_folder import LocalFolder
from storage.text.normaliser import Normaliser

# English numbers, said with the made-up language's words.
SOUNDS = dict(zip("one two five zero oh hundred and twenty saint street".split(), WORDS, strict=False))  # noqa: SIM905
SPOKEN_FORMS = {
    "105": ["one hundred five", "one hundred and five", "one oh five", "one zero five"],
    "25": ["twenty five", "two five"],
    "0": ["zero", "oh"],
    "St.": ["saint", "street"],
}


def test_a_first_model_learns_from_open_readings_and_then_chooses_them(tmp_path):
    rng = np.random.default_rng(0)
    utterances = []
    spoken = {}
    for number in range(80):
        typed = rng.choice([*SPOKEN_FORMS, *SOUNDS], 3).tolist()
        key = f"u{number:02}"
        spoken[key] = " ".join(rng.choice(SPOKEN_FORMS.get(token, [token])) for token in typed)
        soundfile.write(
            tmp_path / f"{key}.wav", say([SOUNDS[word] for word in spoken[key].split()], rng), RATE
        )
        utterances.append(Utterance(key, str(tmp_path / f"{key}.wav"), ", ".join(typed)))
    typed = Corpus(utterances)
    (tmp_path / "lexicon").write_text("".join(f"{word} {' '.join(SOUNDS[word])}\n" for word in SOUNDS))
    dictionary = Dictionary.read(str(tmp_path / "lexicon"), spells_by_letters=False)
    dictionary.normaliser = normaliser = Normaliser(SOUNDS, language="en")
    assert {"oh", "street", "and"} <= set(readings.words_of_readings([typed], normaliser))

    folder = LocalFolder(tmp_path / "run")
    with open_workspace(folder, "building", None, lambda event: None) as work:
        left_out = clean.LeftOut(words.normalised(typed, normaliser), folder, work.listener)
        readings.check_numbers(left_out, typed, normaliser, folder)
        usable = left_out.remaining()
        choices = readings.OpenReadings(typed, normaliser)
        inventory = choices.with_their_words(
            words.take_inventory(usable, dictionary, [], work.listener), dictionary
        )
        joint, joint_inventory = choices.as_single_words(usable, inventory)
        copies = features.training_copies(joint)
        store = features.compute_features(copies, features.new_front_end(RATE, work), work)
        model = train_flat_start(copies, store, joint_inventory, {"threads": 1, "device": "cpu"}, work)
        aligner = Aligner(model, inventory.lexicon, store, WorkerSettings.parse({"device": "cpu"}), work)
        choices.settle(left_out, aligner, folder)

    def wrong_count(corpus):
        return sum(utterance.text != spoken[utterance.key] for utterance in corpus)

    assert wrong_count(usable) > 20 and wrong_count(left_out.remaining()) <= 1
    for_language_model = words.normalised(readings.with_chosen_readings(typed, folder), normaliser)
    assert list(for_language_model.texts()) == list(left_out.remaining().texts())
    assert json.loads(folder.read("readings.json"))["language"] == "en-Latn-US"


def test_a_long_reading_is_found_among_many_in_a_long_transcript():
    rng = np.random.default_rng(0)
    phones = PhoneSet(("SIL",), tuple("abcdefghijkl"))
    hmms = phones.hmms(monophone_tree(phones, {name: name for name in phones.nonsilence_phones}))

    def reading(length):
        return [[phones.word_phones(rng.choice(phones.nonsilence_phones, 5).tolist())] for _ in range(length)]

    stretches = [[reading(3)] for _ in range(60)]
    for place in 0, 30, 31, 59:
        stretches[place] = [reading(1 + number // 5) for number in range(60)]
    numbers = [len(readings) - 1 for readings in stretches]
    said = [phone for readings in stretches for (word,) in readings[-1] for phone in word]
    scores = np.full((len(said), hmms.tree.pdf_count), -5.0)
    scores[np.arange(len(said)), [hmms.tree.pdf((0, phone), 0) for phone in said]] = 0
    assert choose_readings(stretches, OPTIONAL_SILENCE, hmms, scores) == numbers
    assert choose_readings(stretches, OPTIONAL_SILENCE, hmms, scores[:100]) is None


def check(texts, folder, language=None):
    """Returns the transcripts that remain, and the messages."""
    typed = Corpus(Utterance(f"u{number}", "u.wav", text) for number, text in enumerate(texts))
    normaliser = Normaliser(["3d"], language=language)
    notices = []
    left_out = clean.LeftOut(words.normalised(typed, normaliser), folder, notices.append)
    readings.check_numbers(left_out, typed, normaliser, folder)
    return list(left_out.remaining().texts()), " ".join(notice.text for notice in notices)


def test_digits_are_never_trained_as_noise(tmp_path):
    folder = LocalFolder(tmp_path)
    texts = ["it is in room 5 today", "a 3D film", "[noise 2] go", "add 1/2", "go"]
    remaining, message = check(texts, folder)
    assert remaining == ["a 3d film", "[noise_2] go", "go"] and "Give --language" in message
    assert folder.read_text("left_out.txt") == "u0 the transcript has digits\nu3 the transcript has digits\n"
    assert "Write the numbers in words" in check(texts, folder, "mdw")[1]
    remaining, message = check(texts, folder, "en")
    assert len(remaining) == 4 and "a number whose reading is unknown in 1 of 5" in message
    with pytest.raises(InputError, match=r"digits in 2 of 3 .* less than half .* Give --language"):
        check(["1", "2", "go"], folder)


def test_a_run_keeps_to_how_it_began(tmp_path, monkeypatch):
    folder = LocalFolder(tmp_path)
    check(["room 5"], folder, "en")
    monkeypatch.setattr(readings, "read_run", lambda folder: {"result": None})
    assert check(["room 5"], folder, readings.recorded_language(folder))[0] == ["room five"]
    with pytest.raises(InputError, match="was started with --language en"):
        check(["room 5"], folder, "de")

    folder.delete("readings.json")  # as in a run of an earlier release
    assert check(["room 5"], folder)[0] == ["room 5"] and not folder.exists("readings.json")
    with pytest.raises(InputError, match="was started without --language"):
        check(["room 5"], folder, "en")


def test_only_transcripts_that_keep_bringing_new_words_get_the_word_list(monkeypatch):
    pytest.importorskip("wordfreq")
    monkeypatch.setattr(common_words, "LIST_SIZE", 500)
    normaliser = Normaliser([], is_open=True, language="en")
    notices = []
    commands = Counter(go=50, stop=50, left=1)
    assert common_words.common_words(commands, [], normaliser, notices.append) is None and not notices
    source = common_words.common_words(
        commands + Counter(string.ascii_lowercase), [], normaliser, notices.append
    )
    assert "because" in source.model and "CC BY-SA" in notices[0].text


@pytest.mark.parametrize(
    ("transcript", "recognised", "word_count", "errors"),
    [
        ("In 1984, Dr. Li", "in nineteen eighty four doctor li", 6, 0),
        ("1984 105", "one nine eight four a hundred and five", 8, 0),
        ("Mr. Li", "mr li", 2, 0),
        ("1984", "nineteen eighty five", 3, 1),
        ("105", "one hundred oh five", 3, 1),
        ("room 1984", "room", 4, 3),
        ("5 5", "five", 2, 1),
    ],
)
def test_a_number_is_scored_by_its_closest_reading(transcript, recognised, word_count, errors):
    scorer = Scorer(scoring_normaliser(["mr", "mister", *recognised.split()], "en"))
    scorer.add("u", transcript, recognised)
    assert (scorer.counts.words, scorer.counts.word_errors) == (word_count, errors)


_WORDS = st.lists(st.sampled_from("abc"), min_size=1, max_size=3)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.lists(_WORDS, min_size=1, max_size=3), min_size=1, max_size=4), st.text("abc", max_size=8))
def test_the_closest_readings_are_those_that_a_full_search_finds(stretches, heard):
    def errors(numbers):
        said = [
            word for readings, number in zip(stretches, numbers, strict=True) for word in readings[number]
        ]
        return edit_distance(said, list(heard))["total"]

    best = min(product(*(range(len(readings)) for readings in stretches)), key=errors)
    assert closest_readings(stretches, list(heard)) == list(best)
