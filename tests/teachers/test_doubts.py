"""Cutting speech at pauses, and judging what a teacher wrote. No teacher runs here."""

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from components.decoding.alignment import Misfit
from experiments.demo_speech import RATE, say
from runner.pipeline.clean import LeftOut, drop_misfits
from runner.pipeline.labelling import doubts
from runner.pipeline.labelling.copies import labelled_copies
from runner.pipeline.labelling.doubts import Label, judge_hearing, judge_pace
from runner.pipeline.read import joined
from runner.teachers.ctc import choose_adapter
from runner.teachers.speech import Detector, cut_at_pauses, find_speech
from runner.teachers.teacher import GAP_SECONDS, WINDOW_SECONDS, Hearing, fill_windows
from runner.teachers.whisper_decoding import foreign_language
from storage.annotations.timed_text import Word
from storage.corpus.corpus import Corpus
from storage.corpus.lists.writing import Trusted, manifest_bytes
from storage.corpus.reading import read_corpus
from storage.corpus.splitting import hold_out_true_text
from storage.corpus.utterance import Utterance
from storage.io.locations import open_folder
from storage.text.language import Language

FRAME_SECONDS = 0.032


@given(st.lists(st.tuples(st.integers(10, 1200), st.integers(1, 120)), min_size=1, max_size=12))
def test_all_speech_lies_in_passages_that_are_short_and_apart(runs):
    scores = np.concatenate([[0.9] * speech + [0.0] * pause for speech, pause in runs])
    found = cut_at_pauses(scores)
    times = [time for speech in found for time in (speech.start, speech.end)]
    assert times == sorted(times) and times[0] >= 0 and times[-1] <= len(scores) * FRAME_SECONDS + 1e-6
    assert max(speech.end - speech.start for speech in found) < 14.1
    assert sum(speech.seconds for speech in found) > 0.98 * np.count_nonzero(scores) * FRAME_SECONDS


def test_a_cut_falls_in_the_longest_pause():
    scores = np.array([0.9] * 200 + [0.0] * 3 + [0.9] * 100 + [0.0] * 14 + [0.9] * 300)
    first, second = cut_at_pauses(scores)
    assert 303 < first.end / FRAME_SECONDS <= second.start / FRAME_SECONDS < 317


@pytest.mark.parametrize("rate", [8000, 44100])
def test_times_hold_through_a_long_recording_in_any_blocks(rate):
    rng = np.random.default_rng(0)
    samples = rng.normal(0, 5, 400 * rate).astype(np.float32)
    starts = range(5, 400, 20)
    for start in starts:
        samples[start * rate : (start + 3) * rate] *= 300 * (1.1 + np.sin(np.linspace(0, 75, 3 * rate)))
    samples[12 * rate : 20 * rate] *= np.minimum(1 + 300 * np.hanning(8 * rate) ** 2, 200)  # a steady noise
    found = find_speech(np.array_split(samples, 37), rate, Detector.LOUDNESS)
    assert [speech.start + 0.4 for speech in found] == pytest.approx(list(starts), abs=0.07)
    assert find_speech([np.zeros(5 * rate, np.float32)], rate, Detector.LOUDNESS) == []


@given(st.lists(st.floats(0.2, 14.1), max_size=40))
def test_windows_keep_the_order_and_fit(lengths):
    windows = fill_windows(lengths)
    assert [number for window in windows for number in window] == list(range(len(lengths)))
    for window in windows:
        assert sum(lengths[number] + GAP_SECONDS for number in window) <= WINDOW_SECONDS + GAP_SECONDS + 1e-6


@pytest.mark.parametrize(
    ("hearing", "doubt"),
    [
        (Hearing("[Music]", 0.9), doubts.NO_WORDS),
        (Hearing("♪ la la la ♪", 0.9), doubts.NO_WORDS),
        (Hearing("...", 0.9), doubts.NO_WORDS),
        (Hearing("He said (quietly) that it was fine.", 0.9), doubts.UNSURE),
        (Hearing("Thank you.", 0.2), doubts.UNSURE),
        (Hearing("Good morning.", 0.9, other_language="de"), doubts.FOREIGN),
        (Hearing("", 0.0, is_endless=True), doubts.REPEATED),
    ],
)
def test_what_is_not_believed(hearing, doubt):
    assert judge_hearing(hearing, 3.0, 0.4)[:2] == ([], doubt)


def test_the_signs_of_subtitles_are_cleaned_away():
    assert judge_hearing(Hearing("- It is 5.", 0.9), 3.0, 0.4).labels == [Label(0, 3, "It is 5.", 0.9)]


@pytest.mark.parametrize("sentence", ["the cat sat on the mat again ", "猫又坐在垫子上"])
def test_text_that_is_too_short_or_long_for_its_speech(sentence):
    texts = [sentence * 4] * 5 + [sentence, sentence * 12]
    judged = judge_pace([judge_hearing(Hearing(text, 0.9), 9.0, 0.4) for text in texts], [8.0] * 7)
    assert [bool(passage.labels) for passage in judged] == [True] * 5 + [False] * 2
    assert [passage.doubt for passage in judged[5:]] == [doubts.DROPPED, doubts.REPEATED]


def test_words_in_doubt_are_cut_out():
    confidences = [1, 1, 1, 0.1, 0.05, 0.1, 1, 1, 1, 1, 1, 1]
    words = [Word(f"w{number}", number, number + 1, conf) for number, conf in enumerate(confidences)]
    words[9] = words[9]._replace(word="[unk]")
    labels = judge_hearing(Hearing("", 0.8, words), 12.0, 0.6).labels
    assert [label[:3] for label in labels] == [(0, 3, "w0 w1 w2"), (6, 9, "w6 w7 w8"), (10, 12, "w10 w11")]


def test_a_word_that_is_stretched_is_in_doubt_however_sure_the_teacher_is():
    words = [Word("no", 0, 2, 1.0), Word("four", 2, 4, 1.0)]
    assert judge_hearing(Hearing("no four", 1.0, words), 4.0, 0.6).labels == []


def test_a_phrase_that_the_audio_belies_costs_a_label_and_not_a_transcript(tmp_path):
    teachers = ["big"] * 20 + [None]
    corpus = Corpus(Utterance(f"u{n}", "u.wav", "yes", teacher=teacher) for n, teacher in enumerate(teachers))
    misfits = {
        f"u{n}": Misfit(0.4, 1.0, 0.2, worst_second=3 if n >= 19 else 0.7 + n / 100) for n in range(21)
    }
    kept = drop_misfits(LeftOut(corpus, open_folder(str(tmp_path)), print), misfits)
    assert set(corpus.keys()) - set(kept.keys()) == {"u19"}


def test_an_accent_or_a_kindred_language_is_not_foreign():
    assert foreign_language({"zh": 0.8, "en": 0.2}, "en") is None
    assert foreign_language({"hr": 0.99, "bs": 0.01}, "bs") is None
    assert foreign_language({"de": 0.99, "en": 0.01}, "en") == "de"


@pytest.mark.parametrize(
    ("code", "adapter"),
    [
        ("en", "eng"),
        ("sr", "srp-script_cyrillic"),
        ("sr-Latn", "srp-script_latin"),
        ("zh", "cmn"),
        ("fi", None),
    ],
)
def test_the_adapter_of_a_language(code, adapter):
    names = ["eng", "srp-script_latin", "srp-script_cyrillic", "cmn", "<odd>"]
    assert choose_adapter(names, Language.parse(code)) == adapter


def test_a_manifest_keeps_who_wrote_each_text(tmp_path):
    rows = [
        Utterance("a", "/a.wav", "yes", end=1, teacher="big/model"),
        Utterance("b", "/b.wav", "no", end=1),
    ]
    (tmp_path / "list.tsv").write_bytes(manifest_bytes([Trusted(row, 1.0) for row in rows]))
    assert [row.teacher for row in read_corpus(tmp_path / "list.tsv")] == ["big/model", None]


def test_true_transcripts_are_held_out_and_their_speakers_labels_are_not_trained_on():
    def utterances(kind, teacher):
        return [
            Utterance(f"{kind}{n}", f"{kind}{n}.wav", "yes", f"s{n % 10}", teacher=teacher)
            for n in range(100)
        ]

    split = hold_out_true_text(Corpus(utterances("true", None) + utterances("made", "big")), 0.1)
    assert not split.held_out.is_model_labelled().any()
    assert split.training.is_model_labelled().sum() == 90
    assert {row.speaker for row in split.training}.isdisjoint(row.speaker for row in split.held_out)


def test_held_out_speech_is_found_in_a_labelled_recording_and_another_take_is_not(tmp_path):
    rng = np.random.default_rng(0)
    text = "ami osa nefi ulan folen mano elo"
    clip = say(text.split(), rng)
    soundfile.write(tmp_path / "clip.flac", clip, RATE)
    soundfile.write(tmp_path / "talk.mp3", np.concatenate([say(["sima"], rng), 0.5 * clip]), RATE)
    soundfile.write(tmp_path / "again.wav", say(text.split(), rng), RATE)
    held_out = Corpus([Utterance("clip", str(tmp_path / "clip.flac"), text)])
    copy = Utterance(
        "copy", str(tmp_path / "talk.mp3"), "Sima, ami osa nefi ulan fasu", end=4.0, teacher="big"
    )
    take = Utterance("take", str(tmp_path / "again.wav"), text, teacher="big")
    assert [found.key for _, found in labelled_copies(held_out, Corpus([copy, take]))] == ["copy"]


def test_sources_that_share_keys_are_told_apart_wherever_they_lie():
    def keys(*names):
        corpora = [Corpus([Utterance("u", "u.wav"), Utterance("sp0.9-u", "u.wav")], name) for name in names]
        return list(joined(corpora, by_number=True).keys())

    assert keys("a", "b") == keys("/moved/a/", "b") == ["1:u", "sp0.9-1:u", "2:u", "sp0.9-2:u"]
