"""align, and build and adapt from long recordings whose text is rough."""

import base64
import csv
import io
import json
import re
import shutil

import numpy as np
import pytest
import soundfile

import descant as api
from experiments.demo_speech import RATE, say, write_recordings
from storage.corpus.annotation_files.textgrid import read_textgrid
from storage.corpus.reading import read_corpus
from tests.annotation_files import eaf
from tests.audio import write_spoken
from tests.chapters import bare_words, spoken_between, write_chapter
from tests.vosk_models import heard_by_vosk

QUICK = "--epochs", 1, "--threads", 1, "--no-tracking"
UNSPOKEN = "Sima sima elo elo ulan ulan osa osa ami ami."
ANN = 'TIER_ID="Ann" PARTICIPANT="Ann"'
BOB = 'TIER_ID="Bob" PARTICIPANT="Bob"'


def rows_of(path):
    with path.open(newline="") as stream:
        return list(csv.DictReader(stream, delimiter="\t"))


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("long-recordings")


@pytest.fixture(scope="module")
def chapters(home):
    """Each lacks its sixth sentence, and has one that is not spoken."""
    chapters = {name: write_chapter(home / f"book/{name}.flac", 30, seed) for seed, name in enumerate("abc")}
    for name, sentences in chapters.items():
        typed = [sentence.typed for sentence in sentences]
        (home / f"book/{name}.txt").write_text(" ".join([*typed[:5], *typed[6:20], UNSPOKEN, *typed[20:]]))
    return chapters


@pytest.fixture(scope="module")
def built(descant, home, chapters):
    return descant("build", "book", "--out", "built", *QUICK, cwd=home)


@pytest.fixture
def model(built, home):
    return home / "built/vosk"


def test_build_starts_from_long_recordings_alone(built, model, chapters, home, tmp_path):
    sentences = ["ami osa nefi", "ulan folen mano elo"]
    assert [" ".join(words) for words in heard_by_vosk(model, write_spoken(tmp_path, sentences))] == sentences
    assert "were cut from long recordings" in built.stdout
    for name, parts in json.loads((home / "built/long_recordings.json").read_text())["parts"].items():
        assert sum(end - start for _, start, end, _, _ in parts) > 0.8 * chapters[name][-1].times.max()
        for _, start, end, text, _ in parts:
            assert bare_words(text) == spoken_between(chapters[name], start, end)


def test_a_build_keeps_to_its_cuts(built, home, tmp_path):
    shutil.copytree(home / "book", tmp_path / "book")
    shutil.copytree(home / "built", tmp_path / "built", ignore=shutil.ignore_patterns("long_recordings"))
    flags = {"out": tmp_path / "built", "epochs": 1, "threads": 1, "tracking": False}
    result = api.build(tmp_path / "book", **flags)
    assert f"held-out WER: {result.wer:.2f}%" in built.stdout and result.verdict.cut_utterances
    assert not (tmp_path / "built/data/building/long_recordings").exists()
    (tmp_path / "book/a.txt").write_text(UNSPOKEN)
    with pytest.raises(api.InputError, match="was started with other audio or transcripts"):
        api.build(tmp_path / "book", **flags)


def test_align(descant, model, tmp_path):
    sentences = write_chapter(tmp_path / "talks/day 1/talk.flac", 24, seed=10)
    typed = [sentence.typed for sentence in sentences]
    typed[0] = f'"{typed[0]}" <<'
    typed[1] += " [Illustration: a house]"
    typed[2] = typed[2][:2] + "-\n" + typed[2][2:]
    words = typed[9].split()
    words[3] = "FOLEN" if words[3] == "sima" else "SIMA"
    typed[9] = " ".join(words)
    text = "\n".join([*typed[:4], *typed[5:15], UNSPOKEN, *typed[15:]])
    (tmp_path / "talks/day 1/talk.txt").write_text(text)
    descant("align", model, "talks", "--out", "aligned", cwd=tmp_path)

    kept = read_corpus(tmp_path / "aligned/manifest.tsv")
    assert [utterance.text for utterance in kept] == [
        row["text"].strip() for row in rows_of(tmp_path / "aligned/manifest.tsv")
    ]
    assert kept[0].text.startswith(typed[0])
    assert sum(utterance.end - utterance.start for utterance in kept) > 0.85 * sentences[-1].times.max()
    for utterance in kept:
        assert utterance.end - utterance.start <= 20
        spoken = spoken_between(sentences, utterance.start, utterance.end)
        assert bare_words(utterance.text) == spoken

    tiers = {
        tier.name: tier.intervals for tier in read_textgrid(str(tmp_path / "aligned/day 1/talk.TextGrid"))
    }
    true_times = np.concatenate([sentence.times for sentence in sentences])
    errors = [np.abs(true_times - word[:2]).mean(axis=1).min() for word in tiers["words"]]
    assert len(errors) > 0.9 * len(true_times) and np.mean(errors) < 0.02
    assert "".join(phone.text for phone in tiers["phones"]).startswith("".join(sentences[0].words))

    suspects = rows_of(tmp_path / "aligned/suspects.tsv")
    by_problem = {row["problem"]: row for row in suspects[:3]}
    assert "elo elo ulan ulan" in by_problem["this text is not spoken"]["text"]
    assert " ".join(sentences[4].words[1:-1]) in by_problem["the text lacks this speech"]["heard"]
    assert (
        by_problem["some words do not fit"]["differences"] == f"{words[3].lower()} > {sentences[9].words[3]}"
    )
    page = (tmp_path / "aligned/suspects.html").read_text()
    sounds = re.findall(r'src="data:audio/mpeg;base64,([^"]+)"', page)
    assert len(sounds) == min(len(suspects), 20) and "<<" not in page and "&lt;&lt;" in page
    assert all(soundfile.read(io.BytesIO(base64.b64decode(sound)))[0].std() > 0.002 for sound in sounds)


def test_subtitles_that_are_off_and_drift(model, tmp_path):
    sentences = write_chapter(tmp_path / "film/film.flac", 16, seed=11)
    (tmp_path / "film/film.txt").unlink()
    cues = []
    for number, sentence in enumerate(sentences):
        start, end = (
            f"00:{int(time // 60):02}:{time % 60:06.3f}"
            for time in 4 + 1.04 * sentence.times[[0, -1], [0, 1]]
        )
        cues.append(
            f"{start} --> {end}\n<v {'Ann' if number < 8 else 'Bob'}>[music] <i>{sentence.typed}</i>\n"
        )
    (tmp_path / "film/film.vtt").write_text("\n".join(["WEBVTT\n", *cues]))
    result = api.align(model, tmp_path / "film", out=tmp_path / "out", format="json")
    entries = json.loads((tmp_path / "out/film.json").read_text())["utterances"]
    words = [word for entry in entries for word in entry["words"]]
    assert " ".join(word["word"] for word in words) == " ".join(sentence.typed for sentence in sentences)
    true_starts = np.concatenate([sentence.times[:, 0] for sentence in sentences])
    assert np.abs([word["start"] for word in words] - true_starts).max() < 0.12
    change = sentences[8].times[0].mean()
    assert all(own.speaker == ("Ann" if own.end < change else "Bob") for own in result.utterances)


def test_what_cannot_be_aligned_is_named_and_gets_no_times(model, tmp_path, caplog):
    audio = tmp_path / "audio"
    write_chapter(audio / "right.flac", 12, seed=12)
    write_chapter(audio / "swapped.flac", 12, seed=13)
    rng = np.random.default_rng(0)
    soundfile.write(audio / "silent.wav", np.zeros(70 * RATE), RATE)
    soundfile.write(audio / "hiss.wav", rng.normal(0, 0.02, 70 * RATE), RATE)
    for name in "swapped", "silent", "hiss":
        shutil.copy(audio / "right.txt", audio / f"{name}.txt")
    voices = [np.resize(say(words.split(), rng), 2 * RATE) for words in ("ami osa nefi", "ulan mano elo")]
    for name in "both", "empty":
        soundfile.write(audio / f"{name}.wav", sum(voices), RATE)
    (audio / "both.eaf").write_text(
        eaf((ANN, [(0, 2000, "ami osa nefi")]), (BOB, [(300, 1700, "ulan mano elo")]))
    )
    (audio / "empty.eaf").write_text(eaf((ANN, [])))

    result = api.align(model, audio, out=tmp_path / "out", format="ctm")
    assert result.files == [str(tmp_path / "out/right.ctm")]
    assert {utterance.audio for utterance in result.utterances} == {str(audio / "right.flac")}
    assert "another recording's" in result.faults["swapped"]
    assert "no speech" in result.faults["silent"] and "no speech" in result.faults["hiss"]
    assert result.faults["both"] == "two speakers talk at once in it"
    assert any("both.eaf" in note and "Ann and Bob overlap" in note for note in result.notes)
    assert "empty.eaf: there is no text in the tier 'Ann'" in caplog.text

    with pytest.raises(api.InputError, match=r"nothing of .* could be aligned.*another recording's"):
        api.align(model, audio / "swapped.flac", out=tmp_path / "none")


def test_align_replaces_only_its_own_files(model, tmp_path):
    write_spoken(audio := tmp_path, ["ami osa nefi", "ulan mano elo"])
    out = tmp_path.with_name(f"{tmp_path.name}-out")
    api.align(model, audio, out=out, format="srt")
    (audio / "spoken-0.txt").write_text("Ami, osa, nefi!")
    (out / "spoken-1.srt").write_text("my corrections")
    with pytest.raises(api.InputError, match=r"spoken-1\.srt exists and differs"):
        api.align(model, audio, out=out, format="srt")
    assert "Ami, osa, nefi!" in (out / "spoken-0.srt").read_text()
    assert (out / "spoken-1.srt").read_text() == "my corrections"

    (audio / "spoken-0.txt").write_text("sule sule sule")
    (out / "spoken-1.srt").unlink()
    assert api.align(model, audio, out=out, format="srt").files == [str(out / "spoken-1.srt")]
    assert not (out / "spoken-0.srt").exists()


def test_align_hides_and_replaces_no_transcript(model, tmp_path):
    (path,) = write_spoken(tmp_path, ["ami osa nefi"])
    manifest = api.align(model, path, out=tmp_path, format="srt").manifest
    with pytest.raises(api.InputError, match=r"manifest\.tsv would be replaced"):
        api.align(model, manifest, out=tmp_path)
    path.with_suffix(".txt").unlink()
    with pytest.raises(api.InputError, match=r"would lie beside .*spoken-0\.srt"):
        api.align(model, path, out=tmp_path)


def test_a_whole_book_beside_each_channel(model, tmp_path):
    left, right = (write_chapter(tmp_path / f"{seed}.wav", 30, seed) for seed in (16, 17))
    sides = [soundfile.read(tmp_path / f"{seed}.wav")[0] for seed in (16, 17)]
    length = max(map(len, sides))
    soundfile.write(
        path := tmp_path / "two.wav",
        np.column_stack([np.pad(side, (0, length - len(side))) for side in sides]),
        RATE,
    )
    book = " ".join(sentence.typed for sentence in left + right)
    utterances = [api.Utterance(f"side{channel}", path, book, channel=channel) for channel in (0, 1)]
    result = api.align(model, utterances, out=tmp_path / "out", format="ctm")
    rows = [line.split() for line in (tmp_path / "out/two.ctm").read_text().splitlines()]
    for channel, sentences in ("1", left), ("2", right):
        assert [row[4] for row in rows if row[1] == channel] == " ".join(
            own.typed for own in sentences
        ).split()
    assert not any("not spoken" in suspect.problem for suspect in result.suspects)


def test_adapt_cuts_long_recordings(model, tmp_path):
    higher = round(1.35 * RATE)
    write_chapter(tmp_path / "long/talk.wav", 30, seed=14)
    write_recordings(tmp_path / "valid", 20, seed=15)
    for path in tmp_path.glob("*/*.wav"):
        soundfile.write(path, soundfile.read(path)[0], higher)
    flags = {"valid": tmp_path / "valid", "strength": 1, "threads": 1, "tracking": False}
    result = api.adapt(model, tmp_path / "long", out=tmp_path / "out", **flags)
    assert result.wer < result.wer_before / 2
    assert any("were cut into" in note for note in result.notes)


def test_label(descant, model, tmp_path):
    sentences = write_chapter(tmp_path / "talks/talk.flac", 20, seed=18)
    (tmp_path / "talks/talk.txt").unlink()
    soundfile.write(tmp_path / "talks/silent.wav", np.zeros(30 * RATE), RATE)
    done = descant("label", "talks", "--teacher", model, "--out", "labels", cwd=tmp_path)
    assert "0.50, no speech was found" in done.stdout

    rows = rows_of(tmp_path / "labels/manifest.tsv")
    assert list(rows[0]) == ["id", "path", "speaker", "start", "end", "text", "confidence", "provenance"]
    assert {row["provenance"] for row in rows} == {f"model-labelled by {model}"}
    kept = read_corpus(tmp_path / "labels/manifest.tsv")
    right = [part for part in kept if part.words == spoken_between(sentences, part.start, part.end)]
    assert sum(part.end - part.start for part in right) > 0.8 * sentences[-1].times.max()

    scores = descant("transcribe", model, "labels/manifest.tsv", cwd=tmp_path).stdout.splitlines()[-1]
    assert scores.startswith("agreement with the teacher ") and "WER" not in scores
