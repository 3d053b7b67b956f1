"""build, adapt, transcribe and the commands around them, judged by the vosk package."""

import json
import re
import shutil
import sqlite3

import numpy as np
import pytest
import soundfile

from experiments.demo_speech import RATE, WORDS, say, write_recordings
from tests.audio import write_spoken
from tests.training import metrics
from tests.vosk_models import heard_by_vosk

QUICK = "--epochs", 1, "--threads", 1
CHILDREN = round(1.4 * RATE)  # played at this rate, the voices are higher than any that the model has met


def recognise(model, folder, *sentences, rate=RATE, word_list=None):
    paths = write_spoken(folder, sentences, rate)
    return [" ".join(words) for words in heard_by_vosk(model, paths, word_list)]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("vosk-models")
    write_recordings(home / "adults", 90, seed=1)
    write_recordings(home / "children", 60, seed=2)
    for path in (home / "children").glob("*.wav"):
        soundfile.write(path, soundfile.read(path)[0], CHILDREN)
    return home


@pytest.fixture(scope="module")
def built(descant, home):
    return descant("build", "adults", "--out", "built", *QUICK, cwd=home)


def test_build(built, home, tmp_path):
    sentences = ["ami osa nefi", "ulan folen mano elo"]
    assert recognise(home / "built/vosk", tmp_path, *sentences) == sentences
    wer = json.loads((home / "built/run.json").read_text())["result"]["valid_wer"]
    assert wer < 10 and f"held-out WER: {wer:.2f}%" in built.stdout
    logged = dict(sqlite3.connect(home / "built/mlflow.db").execute("select key, value from latest_metrics"))
    assert logged["final_valid_wer"] == wer


def test_transcribe(built, descant, home, tmp_path):
    write_spoken(tmp_path, ["lume fasu", "sule"])
    (tmp_path / "spoken-1.txt").write_text("Sule, mano!")
    done = descant("transcribe", home / "built/vosk", tmp_path)
    assert done.stdout == "spoken-0 lume fasu\nspoken-1 sule\nWER 25.00%, CER 25.00%, on 4 words\n"


def test_adapt(built, descant, home, tmp_path):
    write_recordings(valid := tmp_path / "valid", 15, seed=3)
    for path in valid.glob("*.wav"):
        soundfile.write(path, soundfile.read(path)[0], CHILDREN)
    (tmp_path / "lexicon.txt").write_text("salomi s a l o m i\n")
    flags = "--valid", valid, "--lexicon", tmp_path / "lexicon.txt", "--strength", 1, "--no-tracking"
    done = descant("adapt", "built/vosk", "children", "--out", "adapted", *flags, cwd=home)

    before, after = map(float, re.match(r"held-out WER: (\S+)% before, (\S+)% after", done.stdout).groups())
    assert before > 30 and after < before / 3
    for model, wer in ("built", before), ("adapted", after):  # every command scores alike
        assert f"WER {wer:.2f}%" in descant("transcribe", home / model / "vosk", valid).stdout
    model = home / "adapted/vosk"
    assert recognise(model, tmp_path, "ami salomi", rate=CHILDREN) == ["ami salomi"]
    assert set(recognise(model, tmp_path, "ami osa", word_list=["elo", "osa"])[0].split()) <= {"elo", "osa"}


def test_vocabulary(built, descant, home, tmp_path):
    descant("vocabulary", home / "built/vosk", "--add", "salomi", "--out", tmp_path / "words")
    assert recognise(tmp_path / "words/vosk", tmp_path, "ami salomi") == ["ami salomi"]


def test_word_times_with_no_subsampling(built, descant_inline, home, tmp_path):
    """Vosk counts its frames afresh after 20,000, which here take 200 s."""
    model = shutil.copytree(home / "built/vosk", tmp_path / "model")
    with (model / "conf/model.conf").open("a") as conf:
        conf.write("--frame-subsampling-factor=1\n")
        conf.write("--lattice-beam=0.5\n")  # a wide lattice takes minutes
    (path,) = write_spoken(tmp_path, ["lume fasu"])
    period = np.random.default_rng(0).normal(0, 1e-3, 10 * RATE)
    speech = soundfile.read(path)[0]
    period[: len(speech)] = speech
    soundfile.write(path, np.tile(period, 23), RATE)
    (utterance,) = json.loads(descant_inline("transcribe", model, path, "--json").stdout)["utterances"]
    starts = np.array([word["start"] for word in utterance["words"] if word["word"] == "fasu"])
    assert 0.3 < starts[0] < len(speech) / RATE
    np.testing.assert_allclose(starts - starts[0], 10 * np.arange(23), atol=0.1)


def test_model_lexicon(built, descant_inline, home):
    lines = descant_inline("model", "lexicon", home / "built/vosk").stdout.splitlines()
    assert lines == [" ".join([word, *word]) for word in sorted(WORDS)]


def test_kaldi_and_model_vosk(built, descant_inline, home, tmp_path):
    """A recipe's line trains on the build's own features, lattices and tree, and Vosk takes the result."""
    work = home / "built/data/building"
    (configs := tmp_path / "dir/configs").mkdir(parents=True)
    (configs / "network.xconfig").write_text((work / "network.xconfig").read_text())
    # The alignments of a tree folder give only its phones, so any model that has those phones will do.
    flat_start = next(work.glob("first-*"))
    (tree := tmp_path / "tree").mkdir()
    for path in [*(work / "lattices").glob("ali.*.gz"), work / "lattices/final.mdl", flat_start / "tree"]:
        (tree / path.name).write_bytes(path.read_bytes())
    pdfs = len(set(re.findall(r"CE (\d+)", (tree / "tree").read_text())))
    xconfig = re.sub(r"(output-layer .*dim=)\d+", rf"\g<1>{pdfs}", (work / "network.xconfig").read_text())
    (configs / "network.xconfig").write_text(xconfig)
    descant_inline(
        *("kaldi", "steps/nnet3/chain/train.py", "--feat.cmvn-opts", "--norm-means=false --norm-vars=false"),
        *("--chain.alignment-subsampling-factor", 1, "--chain.xent-regularize", 0.1),
        *("--chain.left-tolerance", 2, "--chain.right-tolerance", 2, "--trainer.num-epochs", 1),
        *("--trainer.num-chunk-per-minibatch", 16, "--trainer.optimization.num-jobs-final", 1),
        *("--trainer.optimization.initial-effective-lrate", 0.003),
        *("--feat-dir", work / "features", "--tree-dir", tree, "--lat-dir", work / "lattices"),
        *("--dir", tmp_path / "dir", "--no-tracking", "--threads", 1),
    )
    records = metrics(tmp_path / "dir")
    assert records[0]["train_objective"] < -0.3 < records[-1]["train_objective"]

    flags = "--graph", home / "built/vosk/graph", "--features", work / "mfcc.conf"
    done = descant_inline("model", "vosk", tmp_path / "dir", tmp_path / "misfit", *flags, status=2)
    assert "does not fit the model" in done.stderr and not (tmp_path / "misfit").exists()
    descant_inline("model", "vosk", home / "built", tmp_path / "packaged", *flags)
    assert recognise(tmp_path / "packaged", tmp_path, "infa sima") == ["infa sima"]


NOTEBOOK = """
import asyncio, contextlib, dataclasses, io, json, os, pathlib
import vosk  # a notebook may well have tried a model first
from descant import Utterance, UnreadableAudioError, adapt, build, transcribe

def utterances(folder):
    paths = sorted(pathlib.Path(folder).glob("*.wav"))
    return (Utterance(path.stem, path, path.with_suffix(".txt").read_text()) for path in paths)

async def cell():  # a notebook's cells run inside an event loop
    built = build(utterances("adults"), out=pathlib.Path("from-python"), epochs=1, threads=1, tracking=False)
    os.chdir("children")
    children = list(utterances("."))
    adapted = adapt(built.model, children[10:], valid=children[:10], out="../from-python-too", strength=1)
    heard = transcribe(adapted.model, children[:10])
    try:
        transcribe(built.model, [children[0], Utterance("gone", "gone.wav")])
    except UnreadableAudioError as error:
        partial = [each.key for each in error.result.utterances], error.faults
    vosk.SetLogLevel(-1)
    vosk.Model(adapted.model)
    results = {name: value for name, value in locals().items() if dataclasses.is_dataclass(value)}
    return {**{name: dataclasses.asdict(value) for name, value in results.items()},
            "wer": heard.errors.wer, "partial": partial}

with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as err:
    found = asyncio.run(cell())
print(json.dumps({**found, "printed": out.getvalue() + err.getvalue()}))
"""


def test_the_python_api_in_a_notebook(built, python, home):
    done = python(NOTEBOOK, cwd=home)
    found = json.loads(done.stdout)
    assert (found["printed"], done.stderr) == ("", "")

    assert found["built"]["model"] == str(home / "from-python/vosk")
    for name in (
        "am/final.mdl",
        "graph/HCLr.fst",
        "graph/Gr.fst",
    ):  # the call and the command are the same run
        is_same = (home / "from-python/vosk" / name).read_bytes() == (home / "built/vosk" / name).read_bytes()
        assert is_same
    assert f"{found['built']['wer']:.2f}%, on {found['built']['words']} words" in built.stdout
    assert any(note.startswith("note: the network is the preset small") for note in found["built"]["notes"])

    assert found["wer"] == found["adapted"]["wer"] < found["adapted"]["wer_before"] / 2
    assert found["adapted"]["report"] == str(home / "from-python-too/report.html")
    first = found["heard"]["utterances"][0]
    assert first["key"] == "children000" and [word[0] for word in first["words"]] == first["text"].split()
    keys, faults = found["partial"]
    assert keys == ["children000"] and "key gone: cannot read" in faults[0]


def test_word_times_are_where_the_words_are(built, descant_inline, home, tmp_path):
    rng = np.random.default_rng(0)
    first = say(["lume"], rng)
    soundfile.write(tmp_path / "two.wav", np.append(first, say(["fasu"], rng)), RATE)
    done = descant_inline("transcribe", home / "built/vosk", tmp_path / "two.wav", "--json")
    words = json.loads(done.stdout)["utterances"][0]["words"]
    assert [word["word"] for word in words] == ["lume", "fasu"]
    assert [word["start"] for word in words] == pytest.approx([0.18, len(first) / RATE + 0.18], abs=0.12)
