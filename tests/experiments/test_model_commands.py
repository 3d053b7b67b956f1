"""`descant model`, as a user runs it."""

import numpy as np
import pytest

from components.formats.files import load_model, network_from_text, save_model
from components.formats.nnet3 import Model
from experiments.cli import main
from tests.components import support
from tests.components.examples import PROTOTYPE, assert_same_dump, config_around, onnx_session


@pytest.fixture
def model(tmp_path, monkeypatch, capfd):
    """Runs the command in this process, which saves its start-up, and returns what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as stop:
            main(["model", *map(str, arguments)])
        printed = capfd.readouterr()
        assert stop.value.code == status, printed.err
        return printed

    return run


def test_init_follows_the_seed(descant, kaldi, tmp_path):
    (tmp_path / "xconfig").write_text(support.TDNNF.format(extra=""))
    descant("model", "init", "xconfig", "0.raw", "--seed", 5, cwd=tmp_path)
    assert "left-context: 5" in kaldi("nnet3-info 0.raw", cwd=tmp_path).stdout
    parameters = load_model(tmp_path / "0.raw").network.weights.parameters
    assert (parameters == support.tdnnf(seed=5).weights.parameters).all()
    assert (parameters != support.tdnnf(seed=0).weights.parameters).any()


def test_nnet1_stays_nnet1_unless_asked(model, kaldi, tmp_path):
    (tmp_path / "proto").write_text(PROTOTYPE)
    model("init", "proto", "nnet")
    assert model("copy", "nnet", "-", "--text").out.startswith("<Nnet> ")
    model("copy", "nnet", "raw", "--format", "raw")
    model("copy", "raw", "back", "--format", "nnet1")
    kaldi("nnet-info nnet && nnet3-info raw && nnet-info back", cwd=tmp_path)
    first, last = (load_model(tmp_path / name).network.weights.parameters for name in ("nnet", "back"))
    assert (first == last).all()


def test_raw_drops_the_transition_model(model, kaldi, corpora, tmp_path):
    source = corpora / "fsdd/nnet/final.mdl"
    model("copy", source, "ours", "--format", "raw")
    kaldi(f"nnet3-am-copy --raw {source} theirs", cwd=tmp_path)
    ours, theirs = (load_model(tmp_path / name) for name in ("ours", "theirs"))
    assert ours.transitions is None
    assert (ours.network.weights.parameters == theirs.network.weights.parameters).all()


def test_average_matches_nnet3_average(descant, kaldi, tmp_path):
    config = support.TDNNF.format(extra="").replace(
        "linear-component",
        "fixed-affine-layer name=fixed dim=72 affine-transform-file=FILE\nlinear-component",
    )
    for seed in range(3):
        matrix = np.random.default_rng(seed).standard_normal((72, 73))
        np.savetxt(tmp_path / "matrix", matrix, header="[", footer="]", comments="")
        network = network_from_text(config.replace("FILE", str(tmp_path / "matrix")), seed)
        network = support.randomize(network, seed)
        network.weights.statistics *= seed + 1  # unequal counts
        save_model(Model(network), tmp_path / f"{seed}.raw")
    done = descant("model", "average", "0.raw", "1.raw", "2.raw", "ours", cwd=tmp_path)
    assert "the fixed component fixed differs" in done.stderr
    theirs = kaldi("nnet3-average --binary=false 0.raw 1.raw 2.raw -", cwd=tmp_path).stdout
    assert_same_dump(kaldi("nnet3-copy --binary=false ours -", cwd=tmp_path).stdout, theirs)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("TanhComponent dim=2", "SigmoidComponent dim=2"),
        ("PermuteComponent column-map=0,1", "PermuteComponent column-map=1,0"),
    ],
)
def test_average_refuses_different_networks(model, tmp_path, first, second):
    for name, example in (("a", first), ("b", second)):
        save_model(Model(network_from_text(config_around(example))), tmp_path / name)
    done = model("average", "a", "b", "out", status=2)
    assert "b: it is not the same network as a: they differ in component it" in done.err
    assert not (tmp_path / "out").exists()


def test_onnx(model, tmp_path):
    network = support.randomize(support.tdnnf())
    save_model(Model(network), tmp_path / "raw")
    model("onnx", "raw", "out.onnx", "--frame-subsampling-factor", 3)
    features = np.random.default_rng(0).standard_normal((20, 13), np.float32)
    (output,) = onnx_session(str(tmp_path / "out.onnx")).run(None, {"input": features})
    np.testing.assert_allclose(
        output, support.compute_utterance(network, features, stride=3), atol=1e-4, rtol=0
    )


def test_a_cut_model_leaves_the_output_as_it_was(model, tmp_path):
    save_model(Model(support.tdnnf()), tmp_path / "out")
    whole = (tmp_path / "out").read_bytes()
    (tmp_path / "cut").write_bytes(whole[: len(whole) // 2])
    assert "cut: component" in model("copy", "cut", "out", status=2).err
    assert (tmp_path / "out").read_bytes() == whole
