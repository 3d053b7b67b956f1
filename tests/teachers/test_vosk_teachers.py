"""A Vosk model as the teacher, and `--teacher self`, on the made-up language."""

import json
import shutil
import zipfile

import numpy as np
import pytest
import soundfile

import descant as api
from experiments.demo_speech import RATE, write_recordings
from experiments.recipes.given_audio import GivenAudio
from runner.pipeline.label import Teaching
from runner.pipeline.labelling.hearings import Hearings
from runner.pipeline.read import CorpusReader
from runner.recognition.verdict import Verdict
from storage.corpus.corpus import Corpus
from storage.io.locations import open_folder
from tests.chapters import write_chapter
from tests.samples import SAMPLES

QUICK = {"epochs": 1, "threads": 1, "tracking": False}


def write_talk(path, count, seed, rate=RATE):
    write_chapter(path, count, seed)
    path.with_suffix(".txt").unlink()
    soundfile.write(path, soundfile.read(path)[0], rate)


def files_of(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("teachers")
    write_recordings(home / "clips", 70, seed=1)
    write_recordings(home / "valid", 20, seed=2)
    write_talk(home / "talks/talk.wav", 24, seed=3)
    return home


@pytest.fixture(scope="module")
def built(home):
    return api.build([home / "clips", home / "talks"], teacher="self", out=home / "run", **QUICK)


@pytest.fixture
def teacher(built, home):
    return home / "run/first/vosk"


def test_self_training_delivers_the_better_model(built, home):
    verdict = built.verdict
    assert built.agreement is None and built.wer == min(verdict.first_model_rate, verdict.second_model_rate)
    assert verdict.is_first_model == (verdict.first_model_rate <= verdict.second_model_rate)
    assert (files_of(home / "run/vosk") == files_of(home / "run/first/vosk")) == verdict.is_first_model
    frames = [
        json.loads((home / run / "run.json").read_text())["facts"]["frames"] for run in ("run/first", "run")
    ]
    assert frames[1] - frames[0] > 3 * 100 * 0.8 * soundfile.info(home / "talks/talk.wav").duration

    again = api.build([home / "clips", home / "talks"], teacher="self", out=home / "run", **QUICK)
    assert again.verdict == verdict and any("is up to date" in note for note in again.notes)


@pytest.mark.parametrize(
    ("count", "message"), [(0, "learns from transcripts first"), (1, "nothing to label")]
)
def test_self_training_needs_both_kinds_of_audio(home, tmp_path, count, message):
    with pytest.raises(api.InputError, match=message):
        api.build(home / ("clips" if count else "talks"), teacher="self", out=tmp_path)


def test_no_audio_is_labelled_twice(teacher, home, tmp_path, monkeypatch):
    heard = []
    add = Hearings.add

    def add_or_fail(self, hearings):
        if len(heard) == 1:
            heard.append([])
            raise KeyboardInterrupt
        heard.append(list(hearings))
        add(self, hearings)

    monkeypatch.setattr(Hearings, "add", add_or_fail)
    write_talk(tmp_path / "audio/a.wav", 160, seed=4)
    shutil.copy(tmp_path / "audio/a.wav", tmp_path / "audio/copy.wav")
    flags = {"teacher": teacher, "out": tmp_path / "out", "workers": 2}
    with pytest.raises(KeyboardInterrupt):
        api.label(tmp_path / "audio", **flags)
    first = api.label(tmp_path / "audio", **flags)
    assert any("left to label, which will take about" in note for note in first.notes)

    (tmp_path / "audio").rename(tmp_path / "moved")
    write_talk(tmp_path / "moved/b.wav", 3, seed=5)
    second = api.label(tmp_path / "moved", **flags)
    names = [name for job in heard for name in job]
    assert len(names) == len(set(names)) and len({name.split()[0] for name in names}) == 2
    texts = {
        key: [part.text for part in second.utterances if part.key.startswith(key)]
        for key in ("a", "b", "copy")
    }
    assert texts["a"] == texts["copy"] and texts["b"] and 2 * len(texts["a"]) == len(first.utterances)


def test_a_manifest_that_the_user_has_corrected_stays(teacher, home, tmp_path):
    manifest = tmp_path / "manifest.tsv"
    api.label(home / "talks", teacher=teacher, out=tmp_path)
    with pytest.raises(api.InputError, match="would be replaced"):
        api.label(manifest, teacher=teacher, out=tmp_path)
    manifest.write_text("my corrections")
    with pytest.raises(api.InputError, match="exists and differs"):
        api.label(home / "talks", teacher=teacher, out=tmp_path)
    assert manifest.read_text() == "my corrections"


def test_audio_that_the_teacher_cannot_follow_is_refused(teacher, tmp_path):
    time = np.arange(60 * RATE) / RATE
    soundfile.write(
        tmp_path / "bursts.wav", (time % 3 > 1) * np.random.default_rng(0).normal(0, 0.1, len(time)), RATE
    )
    with pytest.raises(api.InputError, match=r"cannot label .* in a language that this teacher knows"):
        api.label(tmp_path / "bursts.wav", teacher=teacher, out=tmp_path / "out")


def test_a_build_from_a_labelled_manifest_gives_no_wer(teacher, home, tmp_path):
    manifest = api.label([home / "talks", home / "clips"], teacher=teacher, out=tmp_path / "labels").manifest
    result = api.build(manifest, out=tmp_path / "run", **QUICK)
    assert result.wer is None and result.agreement > 80 and result.verdict.teacher == str(teacher)
    assert "WER" not in "\n".join(result.verdict.lines())
    assert Verdict.of_record(json.loads(json.dumps(result.verdict.as_record()))) == result.verdict


def test_valid_may_lie_among_the_untranscribed_audio(teacher, home, tmp_path):
    clips = sorted((home / "valid").glob("*.wav"))
    listed = [api.Utterance(f"raw-{path.stem}", path) for path in [*clips, home / "talks/talk.wav"]]
    result = api.build(listed, valid=home / "valid", teacher=teacher, out=tmp_path, **QUICK)
    assert "valid" not in "".join(
        line.split()[0] for line in (tmp_path / "labels.tsv").read_text().splitlines()
    )
    assert result.wer < 20 and result.verdict.label_hours["another list has it"] > 0

    raw_valid = [api.Utterance(path.stem, path) for path in clips]
    again = api.build(listed, valid=raw_valid, teacher=teacher, out=tmp_path, **QUICK)
    scores = json.loads((tmp_path / "run.json").read_text())["result"]
    assert again.wer is None and scores["valid_agreement"] == again.agreement and "valid_wer" not in scores


def test_an_empty_transcript_in_valid_is_not_labelled(home):
    valid = [api.Utterance("said", "said.wav", "ami"), api.Utterance("noise", "noise.wav", "")]
    teaching = Teaching("unused/teacher", None, None, None, None, print)
    reader = CorpusReader(False, print)
    given = GivenAudio.read(home / "clips", valid, None, reader, teaching).labelled(teaching)
    assert sorted(given.valid.texts()) == ["", "ami"]
    with pytest.raises(api.InputError, match="text throughout, or none"):
        GivenAudio.read(home / "clips", [*valid, api.Utterance("raw", "raw.wav")], None, reader, teaching)


def test_a_model_cannot_judge_its_adapting_on_its_own_labels(teacher, home, tmp_path):
    with pytest.raises(api.InputError, match="give true transcripts as --valid"):
        api.adapt(teacher, home / "talks", teacher=teacher, out=tmp_path)


def test_adapt_teaches_itself(teacher, tmp_path):
    higher = round(1.35 * RATE)
    write_recordings(tmp_path / "few", 14, seed=6)
    write_recordings(tmp_path / "valid", 20, seed=7)
    for path in tmp_path.glob("*/*.wav"):
        soundfile.write(path, soundfile.read(path)[0], higher)
    write_talk(tmp_path / "talk.wav", 20, seed=8, rate=higher)
    flags = {"valid": tmp_path / "valid", "strength": 1, "threads": 1, "tracking": False}
    result = api.adapt(
        teacher, [tmp_path / "few", tmp_path / "talk.wav"], teacher="self", out=tmp_path / "out", **flags
    )
    assert (
        result.wer
        == min(result.verdict.first_model_rate, result.verdict.second_model_rate)
        < result.wer_before / 2
    )
    assert api.transcribe(result.model, tmp_path / "valid").errors.wer == result.wer


def test_labels_of_format_1_are_kept_to(tmp_path):
    with zipfile.ZipFile(SAMPLES / "run-format-2.zip") as archive:
        archive.extractall(tmp_path)
    begun = next(tmp_path.rglob("run.json")).parent
    shutil.copy(SAMPLES / "labels-format-1.json", begun / "labels.json")
    teaching = Teaching("openai/whisper-tiny", None, None, open_folder(str(begun)), None, print)
    (part,) = teaching.label(Corpus([api.Utterance("talk", "talk.wav")]))
    assert part[:6] == ("talk-00000050", "talk.wav", "Good morning.", None, 0.5, 2.25)
    assert (part.teacher, teaching.language) == ("openai/whisper-tiny", "en-Latn-US")
