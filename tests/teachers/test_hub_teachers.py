"""Whisper tiny and wav2vec 2.0 as teachers, on English that eSpeak NG says. `make teachers` fetches them."""

import json
import shutil
import sqlite3
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import kaldialign
import numpy as np
import pytest
import soundfile

import descant as api
from runner.pipeline.labelling import hearings, labeller
from runner.teachers import finding
from runner.teachers.hub import HubModel
from storage.text.normaliser import Normaliser
from tests.conftest import unavailable

WHISPER = "openai/whisper-tiny"
WAV2VEC = "facebook/wav2vec2-base-960h"
RATE = 22050

PARTS = (
    ["My brother", "The teacher", "Our neighbor", "The old man"],
    ["would like to buy", "is looking for", "has never seen", "wanted to sell"],
    ["a new computer", "the yellow house", "twenty five apples", "a beautiful picture"],
    ["this morning.", "in the city.", "after dinner."],
)
NORMALISER = Normaliser((), is_open=True, language="en")


@pytest.fixture(scope="module", autouse=True)
def models():
    if not (shutil.which("espeak-ng") and find_spec("faster_whisper") and find_spec("transformers")):
        unavailable("these need espeak-ng and the extra `teacher`")
    from huggingface_hub import try_to_load_from_cache

    paths = {name: try_to_load_from_cache(name, "model.safetensors") for name in (WHISPER, WAV2VEC)}
    if not all(paths.values()):
        unavailable("`make teachers` has not fetched the models")
    return {name: Path(path).parent for name, path in paths.items()}


def say(text, path, voice="en-us"):
    path.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(["espeak-ng", "-v", voice, "-s", "150", "-w", path, text], check=True)
    return soundfile.read(path)[0]


def sentences(count, seed):
    rng = np.random.default_rng(seed)
    return [" ".join(rng.choice(choices) for choices in PARTS) for _ in range(count)]


def write_talk(path, texts):
    said = [np.pad(say(text, path), (0, RATE // 3)) for text in texts]
    soundfile.write(path, np.concatenate(said), RATE)


def not_speech():
    rng = np.random.default_rng(0)
    time = np.arange(RATE // 2) / RATE
    pitches = 220 * 2 ** (rng.choice([0, 2, 4, 7, 9], 40) / 12)
    notes = [
        np.exp(-5 * time) * sum(np.sin(2 * np.pi * pitch * n * time) / n for n in (1, 2, 3))
        for pitch in pitches
    ]
    return np.concatenate([0.2 * np.concatenate(notes), rng.normal(0, 0.05, 20 * RATE), np.zeros(20 * RATE)])


def error_share(texts, labels):
    reference = NORMALISER.scoring_words(" ".join(texts))
    heard = NORMALISER.scoring_words(" ".join(label.text for label in labels))
    return kaldialign.edit_distance(reference, heard)["total"] / len(reference)


def test_clips_that_share_a_window_each_get_their_own_words(tmp_path):
    texts = sentences(12, seed=0)
    for number, text in enumerate(texts):
        say(text, tmp_path / f"audio/{number:02}.wav")
    soundfile.write(tmp_path / "audio/other.wav", not_speech(), RATE)
    result = api.label(tmp_path / "audio", teacher=WHISPER, out=tmp_path / "out")
    assert result.language == "en" and result.lost_seconds["no speech was found"] >= 60
    assert [Path(label.audio).stem for label in result.utterances] == [f"{number:02}" for number in range(12)]
    assert (
        np.mean([error_share([text], [label]) for text, label in zip(texts, result.utterances, strict=True)])
        < 0.1
    )


def test_build_from_recordings_alone(descant, tmp_path):
    for seed in range(6):
        write_talk(tmp_path / f"talks/{seed}.wav", sentences(14, seed))
    soundfile.write(tmp_path / "talks/other.wav", not_speech(), RATE)
    command = "build", "talks", "--teacher", WHISPER, "--out", "run", "--epochs", 2
    done = descant(*command, cwd=tmp_path)
    assert "held-out agreement with the teacher: " in done.stdout and "minutes are trained on" in done.stdout
    assert "other.wav" not in (tmp_path / "run/labels.tsv").read_text()
    report = (tmp_path / "run/report.html").read_text()
    assert f"by {WHISPER}" in report
    assert not any("WER" in text for text in (done.stdout, done.stderr, report.split("<svg")[0]))
    assert 'wer"' not in (tmp_path / "run/run.json").read_text()
    database = sqlite3.connect(tmp_path / "run/mlflow.db")
    logged = dict(database.execute("select key, value from latest_metrics"))
    assert logged["final_valid_agreement"] > 60 and "final_valid_wer" not in logged
    assert (
        dict(database.execute("select key, value from tags"))["descant.labels"]
        == f"model-labelled by {WHISPER}"
    )

    # Whisper wrote 25, and no --language was given.
    text = "The teacher wanted to sell twenty five apples after dinner."
    say(text, tmp_path / "new.wav")
    assert error_share([text], api.transcribe(tmp_path / "run/vosk", tmp_path / "new.wav").utterances) <= 0.2

    shutil.rmtree(tmp_path / "run/data")
    again = descant(*command, cwd=tmp_path)
    assert "is up to date" in again.stderr and "fetching" not in again.stderr
    refusal = descant(*command[:3], WAV2VEC, *command[4:], cwd=tmp_path, status=2)
    assert f"was started with --teacher {WHISPER}" in refusal.stderr


def test_audio_in_another_language_is_named(tmp_path):
    text = "Guten Morgen, meine Damen und Herren. Wir möchten heute über das Wetter in Deutschland sprechen."
    say(f"{text} Ich habe keine Zeit, weil ich noch arbeiten muss.", tmp_path / "german.wav", voice="de")
    with pytest.raises(api.InputError, match=r"is not in the language en: .* mostly for de\."):
        api.label(tmp_path / "german.wav", teacher=WHISPER, language="en", out=tmp_path / "out")
    result = api.label(tmp_path / "german.wav", teacher=WHISPER, language="de", out=tmp_path / "out")
    assert "Herren" in result.utterances[0].text


def test_a_long_job_is_tried_before_all_of_it_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(labeller, "_EARLY_TRIAL_HOURS", 0)
    monkeypatch.setattr(labeller, "_EARLY_SAMPLE_SECONDS", 1)
    for number in range(16):
        say(
            f"Wir möchten heute über {number} Städte in Deutschland sprechen.",
            tmp_path / f"a/{number:02}.wav",
            "de",
        )
    (tmp_path / "a/01.wav").write_bytes(b"no audio, and not in the sample")
    with pytest.raises(api.InputError, match="is not in the language en"):
        api.label(tmp_path / "a", teacher=WHISPER, language="en", out=tmp_path / "out")


def test_a_gpu_that_the_teacher_cannot_use_is_passed_over(tmp_path, monkeypatch):
    if hearings.ask_driver().gpus:
        pytest.skip("this machine's GPU may work")
    monkeypatch.setattr(hearings, "ask_driver", lambda: SimpleNamespace(gpus=1))
    say("Good morning to you all.", tmp_path / "talk.wav")
    result = api.label(tmp_path / "talk.wav", teacher=WHISPER, language="en", out=tmp_path / "out")
    assert "morning" in result.utterances[0].text
    assert any("cannot run on cuda" in note and "on CPUs instead" in note for note in result.notes)


def test_a_ctc_model_from_its_folder(models, tmp_path):
    texts = sentences(6, seed=1)
    write_talk(tmp_path / "talk.wav", texts)
    result = api.label(tmp_path / "talk.wav", teacher=models[WAV2VEC], out=tmp_path / "out")
    assert len(result.utterances) > 1 and error_share(texts, result.utterances) < 0.2


def test_an_mms_model_takes_the_adapter_and_the_letters_of_the_language(tmp_path):
    """Its weights are random but for the output's bias, so each adapter always writes its own last letter."""
    import torch
    import transformers
    from safetensors.torch import save_file

    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.Wav2Vec2Config(
        **sizes, conv_dim=[8] * 7, vocab_size=4, adapter_attn_dim=4, do_stable_layer_norm=True
    )
    network = transformers.Wav2Vec2ForCTC(config)
    network.save_pretrained(folder := tmp_path / "mms")
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(folder)
    letters = {"eng": "a", "deu": "xyö"}
    vocabularies = {
        code: {sign: n for n, sign in enumerate(["<pad>", "<unk>", "|", *letters[code]])} for code in letters
    }
    (folder / "vocab.json").write_text(json.dumps(vocabularies))
    (folder / "tokenizer_config.json").write_text(
        '{"target_lang": "eng", "tokenizer_class": "Wav2Vec2CTCTokenizer"}'
    )
    adapter = {name: value.detach() for name, value in network.named_parameters() if "adapter_layer" in name}
    head = {"lm_head.weight": torch.zeros(6, 16), "lm_head.bias": torch.tensor([0.0, 0, 0, 0, 0, 30])}
    save_file(adapter | head, folder / "adapter.deu.safetensors")

    say("Good morning to you all.", audio := tmp_path / "talk.wav")
    flags = {"teacher": folder, "out": tmp_path / "out"}
    assert [label.text for label in api.label(audio, language="de", **flags).utterances] == ["ö"]
    for language, message in (
        (None, "give --language"),
        ("fi", "lacks the language fi"),
        ("en", "no adapter.eng"),
    ):
        with pytest.raises(api.InputError, match=message):
            api.label(audio, language=language, **flags)


@pytest.mark.parametrize(
    ("teacher", "language", "message"),
    [
        (WHISPER, "zu", "lacks the language zu"),
        (WAV2VEC, "de", "lacks the language de"),
        ("whisper", None, "is no folder. Give a model's folder"),
        ("./models/whisper", None, "is no folder. Give a model's folder"),
    ],
)
def test_a_teacher_that_cannot_do_it_is_refused(teacher, language, message):
    with pytest.raises(api.InputError, match=message):
        finding.find_teacher(teacher, language, print)


def test_a_name_that_the_hub_lacks(descant, tmp_path):
    say("Good morning.", tmp_path / "talk.wav")
    flags = "--teacher", "nobody/nothing", "--out", "out"
    done = descant("label", "talk.wav", *flags, cwd=tmp_path, status=2, env={"HF_HUB_OFFLINE": "1"})
    assert "the Hugging Face hub did not give a model of that name" in done.stderr


def test_no_pickle_and_no_code_is_loaded(models, tmp_path):
    folder = shutil.copytree(
        models[WHISPER], tmp_path / "model", ignore=shutil.ignore_patterns("*.safetensors")
    )
    (folder / "pytorch_model.bin").write_bytes(b"")
    with pytest.raises(api.InputError, match=r"has no model\.safetensors"):
        finding.find_teacher(str(folder), "en", print)

    (folder / "model.safetensors.index.json").write_text('{"weight_map": {"a": "pytorch_model.bin"}}')
    with (
        pytest.raises(api.InputError, match=r"names pytorch_model\.bin"),
        HubModel(str(folder)).with_weights().for_transformers(),
    ):
        pass

    (folder / "config.json").write_text('{"model_type": "whisper", "auto_map": {"AutoModel": "mine.Model"}}')
    with pytest.raises(api.InputError, match="needs code of its own"):
        finding.find_teacher(str(folder), "en", print)


def test_a_damaged_model_is_named(models, tmp_path):
    folder = shutil.copytree(
        models[WAV2VEC], tmp_path / "model", ignore=shutil.ignore_patterns("*.safetensors")
    )
    (folder / "model.safetensors").write_bytes(b"cut short")
    say("Good morning to you all.", tmp_path / "talk.wav")
    with pytest.raises(api.InputError, match=r"--teacher .*model cannot run on cpu: "):
        api.label(tmp_path / "talk.wav", teacher=folder, out=tmp_path / "out")


def test_the_extra_is_named_if_it_is_missing_and_nothing_else_imports_it(monkeypatch):
    monkeypatch.setattr(finding, "find_spec", lambda module: module != "torch")
    with pytest.raises(api.InputError, match=r"needs the extra `teacher`, of which torch .*pip install"):
        finding.find_teacher(WHISPER, "en", print)
    program = "from descant import adapt, build, label; import sys; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout
    assert {"torch", "transformers", "ctranslate2", "faster_whisper", "huggingface_hub"}.isdisjoint(
        loaded.split()
    )
