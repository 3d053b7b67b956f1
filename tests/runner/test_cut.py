"""Which recordings are cut, where, and what a run that has begun keeps to."""

import random
import shutil
import zipfile
from itertools import pairwise

import numpy as np
import pytest
import soundfile

from runner.pipeline.cut import cut_long_recordings
from runner.pipeline.cutting.cutter import Cut
from runner.pipeline.cutting.hearing import HeardWord
from runner.pipeline.cutting.matches import find_matches
from runner.pipeline.cutting.scripts import Script, read_scripts
from runner.pipeline.workspace import Workspace
from storage.corpus.corpus import Corpus
from storage.corpus.utterance import Cue, Utterance
from storage.errors import InputError
from storage.io.locations import open_folder
from storage.text.normaliser import Normaliser
from storage.text.typed_words import WordSplitter
from tests.samples import SAMPLES

TALK = Corpus(
    [Utterance("talk", "talk.wav", "Good morning. Thank you. " * 200), Utterance("hi", "hi.wav", "Hi")]
)


def never(*arguments):
    raise AssertionError("nothing is to be cut")


@pytest.fixture
def begun(tmp_path):
    zipfile.ZipFile(SAMPLES / "run-format-2.zip").extractall(tmp_path)
    return next(tmp_path.rglob("run.json")).parent


def test_a_run_of_an_earlier_release_takes_its_recordings_whole(begun):
    assert cut_long_recordings(TALK, never, open_folder(str(begun)), never).corpus is TALK


def test_cuts_of_format_1_are_kept_to(begun):
    shutil.copy(SAMPLES / "long-recordings-format-1.json", begun / "long_recordings.json")
    cut = cut_long_recordings(TALK, never, open_folder(str(begun)), never)
    assert [utterance[:6] for utterance in cut.corpus if utterance.key in cut.cut_keys] == [
        ("talk-00000050", "talk.wav", "Good morning.", "ann", 0.5, 2.25),
        ("talk-00000300", "talk.wav", "Thank you.", None, 3.0, 4.5),
    ]
    assert len(cut.corpus) == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [('{"format": 2}', "a newer Descant"), ('{"texts": "", "parts": {"talk": [[1]]}}', "is damaged")],
)
def test_other_cuts_are_refused(begun, text, message):
    (begun / "long_recordings.json").write_text(text)
    with pytest.raises(InputError, match=message):
        cut_long_recordings(TALK, never, open_folder(str(begun)), never)


def test_only_long_recordings_and_whole_books_are_cut(tmp_path):
    noise = np.random.default_rng(0).normal(0, 0.1, 70 * 16000)
    soundfile.write(tmp_path / "long.wav", noise, 16000)
    soundfile.write(tmp_path / "large.wav", noise, 96000)
    long = str(tmp_path / "long.wav")
    corpus = Corpus(
        [
            Utterance("whole", long, "a few words"),
            Utterance("segment", long, "a few words", end=10),
            Utterance("title", long, "a whole book " * 500, end=10),
            Utterance("large", str(tmp_path / "large.wav"), "a few words"),
        ]
    )
    asked = []

    def cut(long, short, work):
        asked.extend([set(long.corpus.keys()), set(short.keys())])
        return [Cut(script, [], []) for script in read_scripts(long, Normaliser((), is_open=True))]

    folder = open_folder(str(tmp_path / "run"))
    result = cut_long_recordings(
        corpus, cut, folder, lambda: Workspace(folder / "work", None, lambda event: None)
    )
    assert asked == [{"whole", "title"}, {"segment", "large"}]
    assert set(result.corpus.keys()) == {"segment", "large"}


@pytest.mark.parametrize("seed", range(200))
def test_every_written_and_heard_word_is_in_one_passage(seed):
    rng = random.Random(seed)
    tokens = [*(f"{a}{b}" for a in "bdgklm" for b in "aeiou"), "well-to-do", "21.", "1984"]
    typed = WordSplitter(Normaliser((), is_open=True, language="en")).split(
        " ".join(rng.choices(tokens, k=rng.choice([0, 1, 3, 40, 200])))
    )
    said = [word for own in typed for word in rng.choice(own.readings).split()]
    for _ in range(rng.choice([0, 1, 10])):
        place = rng.choice([0, len(said), rng.randint(0, len(said))])
        said[place : place + rng.choice([0, 1, 2, 20])] = rng.choices(
            tokens[:30], k=rng.choice([0, 1, 2, 20])
        )
    heard = [
        HeardWord(word, 0.4 * n + 0.1, 0.4 * n + 0.3, 0.4 * n, 0.4 * (n + 1)) for n, word in enumerate(said)
    ]
    script = Script(Utterance("talk", "talk.wav", ""), 0.4 * len(said) + rng.choice([1, 60]), True, typed, [])

    found, unmatched = find_matches(script, heard)
    assert sorted(word for match in found + unmatched for word in match.words) == sorted(typed)
    assert sorted(word for match in found + unmatched for word in match.heard) == sorted(said)
    assert all(first.utterance.end <= second.utterance.start for first, second in pairwise(found))
    for match in found:
        if match.words and all(len(word.readings) == 1 for word in match.words):
            assert all(match.agrees) == (match.written == match.heard)


def matches_of(cues, said):
    splitter = WordSplitter(Normaliser((), is_open=True, language="en"))
    typed = [(number, word) for number, (text, _) in enumerate(cues) for word in splitter.split(text)]
    numbers, words = map(list, zip(*typed, strict=True))
    source = Utterance("talk", "talk.wav", "", cues=tuple(Cue(0, 1, *cue) for cue in cues))
    heard = [HeardWord(word, n / 2, n / 2 + 0.4, n / 2, n / 2 + 0.5) for n, word in enumerate(said.split())]
    return find_matches(Script(source, 100, True, words, numbers), heard).found


def test_a_change_of_speaker_is_cut_though_a_word_there_is_wrong():
    cues = [("we took the apples home", "Ann"), ("Well, then you must bake them", "Bob")]
    found = matches_of(cues, "we took the apples home then you must bake them")
    assert [own.utterance[2:4] for own in found] == [cues[0], ("then you must bake them", "Bob")]


@pytest.mark.parametrize(("said", "agrees"), [("two", True), ("second", True), ("three", False)])
def test_another_reading_counts_only_in_its_own_place(said, agrees):
    text = "and so we took 2 apples home on the second day"
    (match,) = matches_of([(text, None)], text.replace("2", said))
    assert match.agrees == [word != "2" or agrees for word in text.split()]
