"""Features from audio, networks trained on them, and the commands that look at both."""

import json
import re
import sqlite3

import numpy as np
import onnxruntime
import pytest
import soundfile

import descant as api
from components.formats.files import load_model
from experiments.demo_speech import RATE, WORDS, say
from runner.pipeline.features import mfcc_conf
from storage.kaldi.tables import read_table
from storage.kaldi.wire import Reader

NETWORK = """input dim=40 name=input
batchnorm-component name=batchnorm0
relu-batchnorm-layer name=tdnn1 input=Append(-3,0,3) dim=32
{}output-layer name=output dim={}
"""
POOLING = "stats-layer name=stats config=mean+stddev(0:1:1:200)\nrelu-batchnorm-layer name=segment dim=16\n"
VOCAL_TRACTS = {"small": 1.3, "usual": 1.0, "large": 0.75}  # each speaker's, as a factor on the sample rate
MACHINE = "--threads", 1, "--workers", 1, "--device", "cpu"


def read_matrices(path):
    return dict(read_table(path, Reader.matrix))


@pytest.fixture(scope="module")
def home(descant, tmp_path_factory):
    """A store of three speakers' features, in which each frame is labelled with its speaker."""
    home = tmp_path_factory.mktemp("networks")
    rng = np.random.default_rng(0)
    rows = ["id,path,speaker"]
    for speaker, factor in VOCAL_TRACTS.items():
        for key in (f"{speaker}-{number:02}" for number in range(20)):
            soundfile.write(home / f"{key}.wav", say(rng.choice(WORDS, 5), rng), round(factor * RATE))
            rows.append(f"{key},{key}.wav,{speaker}")
    (home / "audio.csv").write_text("\n".join(rows))
    (home / "mfcc.conf").write_bytes(mfcc_conf(RATE))
    descant("compress", "audio.csv", "store", "--features", "mfcc.conf", cwd=home)
    labels = (
        key + f" {list(VOCAL_TRACTS).index(key.partition('-')[0])}" * len(features) + "\n"
        for key, features in api.Store(home / "store").items()
    )
    (home / "labels.ark").write_text("".join(labels))
    (home / "frames.xconfig").write_text(NETWORK.format("", 3))
    (home / "speakers.xconfig").write_text(NETWORK.format(POOLING, 3))
    return home


@pytest.fixture(scope="module")
def trained(descant, home):
    data = "--train", "store", "--train-targets", "labels.ark", "--cmvn", "none", "--holdout", 9
    return descant(
        "train", "--network", "frames.xconfig", *data, "--out", "run", "--no-tracking", *MACHINE, cwd=home
    )


def test_compress_and_info(descant_inline, home):
    store = api.Store(home / "store")
    seconds = soundfile.info(home / "usual-00.wav").duration
    assert len(store) == 60 and store["usual-00"].shape == (pytest.approx(100 * seconds, abs=3), 40)
    assert re.search(r"utterances\W+60\b", descant_inline("info", home / "store").stdout)


def test_export(descant_inline, home, tmp_path):
    descant_inline("export", home / "store", f"ark:{tmp_path}/feats.ark")
    exported = read_matrices(tmp_path / "feats.ark")
    assert all(np.array_equal(exported.pop(key), rows) for key, rows in api.Store(home / "store").items())
    assert not exported


def test_verify(descant_inline, home, tmp_path):
    descant_inline("compress", home / "store", copy := tmp_path / "copy")
    assert "all 60 utterances are intact" in descant_inline("verify", copy).stdout
    data = bytearray((copy / "features/c.0").read_bytes())
    data[100] ^= 1
    (copy / "features/c.0").write_bytes(data)
    assert "1 of 60 utterances are unreadable" in descant_inline("verify", copy, status=2).stderr


def test_train_and_evaluate(trained, descant_inline, home):
    assert float(re.search(r"valid \S+ \((\S+)%\)", trained.stdout)[1]) > 80  # chance is a third
    done = descant_inline("evaluate", "run", "store", "--targets", "labels.ark", "--json", cwd=home)
    assert json.loads(done.stdout)["accuracy"] > 0.8


def test_compute_and_model_onnx(trained, descant_inline, home, tmp_path):
    descant_inline("compute", "run", "store", f"ark:{tmp_path}/outputs.ark", cwd=home)
    outputs = read_matrices(tmp_path / "outputs.ark")["large-03"]
    assert outputs.sum(axis=0).argmax() == 2
    features = api.Store(home / "store")["large-03"]
    np.testing.assert_allclose(api.AcousticModel(home / "run").compute(features), outputs, atol=1e-4)
    descant_inline("model", "onnx", home / "run", tmp_path / "model.onnx")
    (exported,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"input": features})
    np.testing.assert_allclose(exported, outputs, atol=1e-3)


def test_track_and_compare(trained, descant_inline, home, capfd, monkeypatch):
    descant_inline("track", home / "run")
    logged = dict(sqlite3.connect(home / "run/mlflow.db").execute("select key, value from latest_metrics"))
    monkeypatch.chdir(home)
    result = api.train(home / "run/settings.yaml", out=home / "shorter", epochs=0.5)
    assert capfd.readouterr() == ("", "")
    assert logged["final_valid_objective"] > result["valid_objective"]
    assert re.search(r"epochs .* 0\.5", descant_inline("compare", "run", "shorter", cwd=home).stdout)


def test_model_init_and_model_copy_and_model_average(descant_inline, home, tmp_path):
    for seed in 1, 2:
        descant_inline("model", "init", home / "frames.xconfig", f"{seed}.raw", "--seed", seed, cwd=tmp_path)
    descant_inline("model", "copy", "2.raw", "2.txt", "--text", cwd=tmp_path)
    descant_inline("model", "average", "1.raw", "2.txt", "mean.raw", cwd=tmp_path)
    one, two, mean = (
        load_model(tmp_path / f"{name}.raw").network.weights.parameters for name in (1, 2, "mean")
    )
    assert np.abs(one - two).max() > 0.1 and (tmp_path / "2.txt").read_text().startswith("<Nnet3>")
    np.testing.assert_allclose(mean, (one + two) / 2, atol=1e-6)


def test_embed_and_model_speaker(descant_inline, home, tmp_path):
    flags = "--objective", "speaker", "--network", "speakers.xconfig", "--train", "store", "--epochs", 20
    descant_inline(
        "train", *flags, "--chunk-width", "100,150", "--out", "xvector", "--no-tracking", *MACHINE, cwd=home
    )
    descant_inline(
        "model", "speaker", "xvector", "spk", "--features", "mfcc.conf", "--data", "store", cwd=home
    )
    descant_inline("embed", "spk", "store", f"ark:{tmp_path}/vectors.ark", cwd=home)
    vectors = dict(read_table(tmp_path / "vectors.ark", Reader.vector))
    speakers = np.array([key.partition("-")[0] for key in vectors])
    points = np.array(list(vectors.values()))
    distances = np.linalg.norm(points[:, None] - points, axis=2) + np.diag([np.inf] * len(points))
    assert len(points) == 60 and np.mean(speakers[distances.argmin(axis=1)] == speakers) > 0.9
