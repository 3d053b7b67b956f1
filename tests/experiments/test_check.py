"""`descant check`, on corpora in which each fault is planted."""

import json
import os
import shutil

import numpy as np
import pytest
import soundfile

from descant import InputError, Utterance, check
from experiments.demo_speech import RATE, WORDS, say, write_recordings
from runner.pipeline.findings import duplicates
from runner.pipeline.findings.characters import find_odd_characters
from storage.corpus.corpus import Corpus
from tests.audio import write_folder

SENTENCE = "mano sule ami folen"


def spoken(text=SENTENCE, seed=0):
    return say(text.split(), np.random.default_rng(seed))


def add(folder, name, samples, text=SENTENCE, rate=RATE):
    soundfile.write(folder / name, samples, rate)
    if text is not None:
        (folder / name).with_suffix(".txt").write_text(text)
    return folder / name


def cases(findings):
    return {finding.kind: finding.cases for finding in findings if finding.cases}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    folder = tmp_path_factory.mktemp("check") / "clean"
    write_recordings(folder, 60, seed=1)
    return folder


@pytest.fixture
def folder(clean, tmp_path):
    return shutil.copytree(clean, tmp_path / "audio")


def test_a_clean_corpus_has_no_findings_and_is_left_as_it_was(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = sorted(tmp_path.rglob("*"))
    result = check("audio")
    seconds = [soundfile.info(path).duration for path in folder.glob("*.wav")]
    assert result.findings == []
    assert result.utterances == 60 and result.sample_rates == {16000: 60}
    assert [result.hours, result.transcribed_hours] == pytest.approx(2 * [sum(seconds) / 3600])
    lengths = (result.shortest_seconds, result.median_seconds, result.longest_seconds)
    assert lengths == pytest.approx(np.quantile(seconds, [0, 0.5, 1]))
    assert result.words == sum(len(path.read_text().split()) for path in folder.glob("*.txt"))
    assert result.distinct_words == len(WORDS)
    assert 0.2 < result.silence_share < 0.4  # 0.4 s around each, and some pauses
    assert sorted(tmp_path.rglob("*")) == before


def test_each_fault_is_named_once(folder):
    (folder / "broken.wav").write_bytes(b"no audio")
    (folder / "broken.txt").write_text("mano")
    add(folder, "untranscribed.wav", spoken(seed=1), None)
    add(folder, "empty.wav", spoken(seed=2), "")
    add(folder, "dots.wav", spoken(seed=3), "...")
    add(folder, "silent.wav", np.zeros(RATE))
    add(folder, "silent-too.wav", np.zeros(RATE))
    add(folder, "quiet.wav", spoken(seed=4) / 50)
    add(folder, "padded.wav", np.append(spoken(seed=5), np.zeros(20 * RATE)))
    add(folder, "clipped.wav", np.clip(10 * spoken(seed=6), -1, 1))
    add(folder, "original.wav", spoken(seed=7))
    shutil.copy(folder / "original.wav", add(folder, "same.wav", spoken(), "Mano, sule ami folen."))
    shutil.copy(folder / "original.wav", add(folder, "other-text.wav", spoken(), "osa sule ami folen"))
    add(folder, "recoded.mp3", spoken(seed=7) / 2)
    add(folder, "wordy.wav", spoken(seed=8), " ".join(3 * WORDS))
    add(folder, "terse.wav", spoken(" ".join(2 * WORDS)), "mano")
    result = check(folder)
    found = cases(result.findings)
    assert {kind: sorted(names) for kind, names in found.items()} == {
        "unreadable": ["broken"],
        "no_transcript": ["untranscribed"],
        "empty_transcript": ["dots", "empty"],
        "silent": ["silent", "silent-too"],
        "quiet": ["quiet"],
        "mostly_silence": ["padded"],
        "clipped": ["clipped"],
        "duplicate": ["other-text", "recoded", "same"],
        "conflicting_text": ["other-text"],
        "too_much_text": ["wordy"],
        "too_little_text": ["terse"],
    }
    assert str(folder / "broken.wav") in found["unreadable"]["broken"]
    assert found["duplicate"]["recoded"] == "the same words and sound as original"
    stopping = [finding.kind for finding in result.findings if finding.stops_build]
    assert stopping == ["unreadable", "no_transcript"]


def test_a_copy_is_found_among_more_takes_than_are_compared_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr(duplicates, "_NEIGHBOURS", 2)
    for seed in range(11):
        add(tmp_path, f"a{seed}.wav", spoken(seed=seed))
        add(tmp_path, f"b{seed}.wav", spoken(seed=seed) / 2)
    found = cases(check(tmp_path).findings)["duplicate"]
    assert found == {f"b{seed}": f"the same words and sound as a{seed}" for seed in range(11)}


def test_a_long_recording_is_counted_and_is_no_fault(folder):
    add(folder, "chapter.flac", np.tile(spoken(), 40), " ".join(200 * WORDS))
    result = check(folder)
    assert result.long_recordings == 1 and result.findings == []


def test_speakers_rates_and_advice(tmp_path):
    rows = [("ann", 8000, 6), ("ann", 8000, 2), ("bob", 44100, 1), ("cy", 8000, 1)]
    utterances = []
    for number, (speaker, rate, seconds) in enumerate(rows):
        path = add(tmp_path, f"{number}.wav", np.resize(spoken(seed=number), rate * seconds), None, rate)
        utterances.append(Utterance(str(number), path, "mano" if number else None, speaker))
    result = check(utterances)
    assert result.speakers == pytest.approx({"ann": 8 / 3600, "bob": 1 / 3600, "cy": 1 / 3600})
    assert result.sample_rates == {8000: 3, 44100: 1} and result.model_sample_rate == 8000
    transcribe, hours, speakers, balance, letters = result.advice
    assert "transcribe the 6.0 s" in transcribe and "59.8 minutes more" in hours
    assert "17 more speakers" in speakers and "ann, who has 80%" in balance
    assert "mano (a m n o)" in letters


def test_missing_words_and_rare_phones(folder, tmp_path):
    lines = [f"{word} {' '.join(word.upper())}" for word in WORDS if word != "osa"]
    lexicon = tmp_path / "lexicon.txt"
    lexicon.write_text("\n".join([*lines, "zoo Z U", "kim K I M", "aka A K A", "<sil> SIL", ""]))
    add(folder, "kim.wav", spoken(), "Kim [cough] <unk> kim mano blorp")
    result = check(folder, lexicon=lexicon)
    osa_count = sum(path.read_text().split().count("osa") for path in folder.glob("*.txt"))
    assert cases(result.findings) == {
        "missing_words": {"osa": f"{osa_count} times", "blorp": "1 time"},
        "unseen_phones": {"Z": "as in zoo"},
        "rare_phones": {"K": "2 times, as in kim, aka"},
    }
    assert list(result.phone_counts.items())[:2] == [("Z", 0), ("K", 2)]
    assert result.advice[-1].endswith("zoo (Z), kim (K)")


def test_digits_need_a_language(folder):
    add(folder, "number.wav", spoken(), "mano 11 sule ami")
    (digits,) = check(folder).findings
    assert digits.cases == {"11": "1 time"} and "--language" in digits.remedy
    assert cases(check(folder, language="en").findings) == {"rare_phones": {"v": "1 time, as in eleven"}}


def odd_characters(*texts):
    usual = ["the quick brown fox jumps over the lazy dog"] * 50
    corpus = Corpus(Utterance(f"u{number}", "a.wav", text) for number, text in enumerate([*texts, *usual]))
    return cases(find_odd_characters(corpus))


@pytest.mark.parametrize("word", ["café", "it\u2019s", "мир", "你好", "łza"])
@pytest.mark.parametrize("encoding", ["cp1252", "latin-1"])
def test_mojibake(word, encoding):
    garbled = word.encode().decode(encoding)
    assert odd_characters(f"a {garbled}") == {"mojibake": {garbled: "1 time, first in u0"}}


def test_other_odd_characters():
    assert odd_characters("a d\u043eg", "b\x07ell \x07", "naïve", "caf\ufffd") == {
        "mixed_scripts": {"d\u043eg": "Latin and Cyrillic, in u0"},
        "control_characters": {"U+0007": "2 times, first in u1"},
        "rare_characters": {"ï U+00EF LATIN SMALL LETTER I WITH DIAERESIS": "1 time, first in u2"},
        "mojibake": {"caf\ufffd": "1 time, first in u3"},
    }


@pytest.mark.parametrize(
    "text",
    [
        "“café…” «\xa0café\xa0» „groß“ — it\u2019s [door slams] <unk>!",
        "iPhoneを買った SMS-сообщение",
        "می\u200cروم",
        " ".join(f"{letter}\u03c9" for letter in "bdfgklmnpst"),  # as Mboshi is written
    ],
)
def test_what_a_language_writes_is_not_odd(text):
    assert odd_characters(*4 * [text]) == {}


def test_several_sources_may_share_their_keys(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("train", "dev"):
        write_folder(tmp_path / name, {"a": spoken()}, text=f"a {SENTENCE}\n", utt2spk="a a\n")
    result = check(["train", "dev", "train"])
    assert result.utterances == result.utterances_without_speaker == 2
    assert cases(result.findings)["duplicate"] == {"train:a": "the same samples as dev:a"}


def test_a_list_none_of_whose_audio_can_be_read(tmp_path, descant_inline):
    (tmp_path / "a.wav").write_bytes(b"")
    (tmp_path / "list.csv").write_text("path,text\na.wav,mano\ngone.wav,sule\n")
    assert "Unreadable audio: 2. `build` stops" in descant_inline("check", tmp_path / "list.csv").stdout


def test_users_text_stays_text(tmp_path, descant_inline):
    (tmp_path / os.fsdecode(b"caf\xe9\n\x1b[2J.wav")).write_bytes(b"no audio")
    add(tmp_path, "a.wav", spoken(), "d\u043eg\x1b]0;\u202e\x9b " + 10_000 * "1")
    report = descant_inline("check", tmp_path).stdout
    assert all(line.isprintable() and len(line) < 500 for line in report.split("\n"))
    findings = json.loads(descant_inline("check", tmp_path, "--json").stdout)["findings"]
    assert os.fsdecode(b"caf\xe9\n") in "".join(findings[0]["cases"].values())


def test_a_users_mistake_is_an_error(clean, tmp_path, descant_inline):
    assert "nowhere" in descant_inline("check", tmp_path / "nowhere", status=2).stderr
    assert "none.txt" in descant_inline("check", clean, "--lexicon", "none.txt", status=2).stderr
    assert "--language is empty" in descant_inline("check", clean, "--language", "", status=2).stderr
    with pytest.raises(InputError, match="is empty"):
        check([])


def test_commands_run_only_if_allowed(clean, tmp_path):
    (tmp_path / "wav.scp").write_text(f"a cat {clean}/clean000.wav |\n")
    with pytest.raises(InputError, match="--allow-commands"):
        check(tmp_path)
    assert check(tmp_path, allow_commands=True).sample_rates == {16000: 1}
