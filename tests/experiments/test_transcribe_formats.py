"""`descant transcribe` with annotation files, coming in and going out."""

import json
import shutil

import numpy as np
import pysubs2
import pytest
import soundfile

from descant import InputError, transcribe
from storage.corpus.reading import read_corpus
from tests.annotation_files import srt, textgrid


@pytest.fixture
def model(corpora):
    return corpora / "an4/vosk"


@pytest.fixture
def talk(corpora, tmp_path):
    """The same sentence twice, with a pause."""
    samples = soundfile.read(corpora / "an4/audio/dev/fejs-an37-b.flac")[0]
    pause = np.random.default_rng(0).normal(0, 3e-4, 32000)
    (tmp_path / "in/day").mkdir(parents=True)
    soundfile.write(tmp_path / "in/day/talk.wav", np.concatenate([samples, pause, samples]), 16000)
    return tmp_path / "in/day/talk.wav"


def test_subtitles_on_stdout_cover_the_recording_and_have_no_rates(descant_inline, model, talk):
    talk.with_suffix(".en.srt").write_text(srt("erase"))
    done = descant_inline("transcribe", model, talk, "--format", "srt")
    first, second = pysubs2.SSAFile.from_string(done.stdout)
    assert first.text.startswith("ERASE") and second.text.startswith("ERASE")
    assert second.start > first.end + 1000
    assert "WER" in done.stderr and "WER" not in done.stdout


def test_a_file_for_each_recording_and_none_is_replaced(descant_inline, model, talk, tmp_path):
    audio = tmp_path / "in"
    out = tmp_path / "out"
    shutil.copy(talk, audio / "other.wav")
    assert "add --out" in descant_inline("transcribe", model, audio, "--format", "eaf", status=2).stderr
    ctm = descant_inline("transcribe", model, audio, "--format", "ctm").stdout
    assert {line.split()[0] for line in ctm.splitlines()} == {"day/talk", "other"}

    heard = transcribe(model, audio, format="textgrid", out=out)
    transcribe(model, audio, format="textgrid", out=out)
    (out / "day/talk.TextGrid").write_text("corrected")
    (out / "other.TextGrid").unlink()
    done = descant_inline("transcribe", model, audio, "--format", "TextGrid", "--out", out, status=2)
    assert "talk.TextGrid exists and differs" in done.stderr
    assert (out / "day/talk.TextGrid").read_text() == "corrected"

    shutil.copy(out / "other.TextGrid", audio)
    passages = list(read_corpus(audio / "other.wav").texts())
    assert len(passages) == 2 and " ".join(passages) == heard.utterances[1].text


def test_tiers_and_the_plain_formats(descant_inline, model, talk, tmp_path):
    tiers = {"said": [(0, 1, "erase")], "French": [(0, 1, "effacer")]}
    talk.with_suffix(".TextGrid").write_text(textgrid(tiers))
    descant_inline("transcribe", model, talk, "--tier", "said", "--json", "--out", tmp_path)
    (entry,) = json.loads((tmp_path / "talk.json").read_text())["utterances"]
    assert entry["transcript"] == "erase" and entry["words"][-1]["end"] <= 1.05
    descant_inline("transcribe", model, talk, "--out", tmp_path)
    assert (tmp_path / "talk.txt").read_text().count("ERASE") == 2

    conf = model / "conf/mfcc.conf"
    done = descant_inline("compress", talk, tmp_path / "store", "--features", conf, "--tier", "said")
    assert "(98 frames" in done.stdout


def test_requests_that_cannot_be_met(descant_inline, corpora, model, talk, tmp_path):
    for flags, complaint in [
        (["--format", "doc"], "must be one of"),
        (["--format", "srt", "--json"], "contradict"),
        (["--out", talk], "is a file"),
    ]:
        assert complaint in descant_inline("transcribe", model, talk, *flags, status=2).stderr
    with pytest.raises(InputError, match="needs out"):
        transcribe(model, talk, format="srt")
    timeless = shutil.copytree(model, tmp_path / "model", ignore=shutil.ignore_patterns("word_boundary.int"))
    with pytest.raises(InputError, match="times of words"):
        transcribe(timeless, talk, format="srt", out=tmp_path)
