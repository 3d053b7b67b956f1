"""xconfig against what Kaldi's own script writes, and what Descant adds to it."""

import re
from pathlib import Path

import numpy as np
import pytest

from components.formats.files import initialize_model, load_model, network_from_text, save_model
from components.formats.nnet3 import Model
from components.formats.xconfig import LAYERS
from storage.errors import InputError
from storage.kaldi.wire import read_matrix_file
from tests.components.support import compute_utterance, randomize, relative_error, write_ark

DATA = Path(__file__).parent / "data"


def initialize_network(path):
    return initialize_model(path).network


START = "input name=input dim=4\n"
END = "\noutput name=output"


def assert_equivalent(network, expected):
    assert list(network.nodes.values()) == list(expected.nodes.values())
    assert list(network.components) == list(expected.components)
    for name, component in network.components.items():
        assert component.info() == expected.components[name].info(), name
        # One seed gives equal numbers only if the deviations and means are equal too.
        np.testing.assert_allclose(component.parameters, expected.components[name].parameters, atol=1e-7)


def test_every_layer_gives_kaldis_network(monkeypatch):
    monkeypatch.chdir(DATA)
    assert_equivalent(initialize_network("every_layer.xconfig"), initialize_network("every_layer.config"))


def test_every_architecture_gives_kaldis_network(kaldi, tmp_path):
    """Kaldi rewrites the descriptors of both, so that only their meaning is compared."""
    save_model(initialize_model(DATA / "architectures.xconfig"), tmp_path / "ours")
    kaldi(f"nnet3-copy ours copied && nnet3-init {DATA}/architectures.config theirs", cwd=tmp_path)
    ours, theirs = (load_model(tmp_path / name).network for name in ("copied", "theirs"))
    assert ours.nodes == theirs.nodes and ours.components.keys() == theirs.components.keys()
    for name, component in theirs.components.items():
        assert ours.components[name].info() == component.info(), name
        assert ours.components[name].structure() == component.structure(), name


def test_every_architecture_computes_what_nnet3_compute_does(kaldi, tmp_path):
    network = randomize(initialize_network(DATA / "architectures.xconfig"))
    features = np.random.default_rng(0).standard_normal((24, 12), np.float32)
    save_model(Model(network), tmp_path / "model")
    write_ark(tmp_path / "features", {"u": features})
    kaldi("nnet3-compute --use-gpu=no model ark:features 'scp:echo u output |'", cwd=tmp_path)
    assert relative_error(compute_utterance(network, features), read_matrix_file(tmp_path / "output")) < 1e-4


def test_kaldi_reads_the_settings_alike(kaldi, monkeypatch, tmp_path):
    """Among them are repeated keys, of which the first counts."""
    monkeypatch.chdir(DATA)
    kaldi(f"nnet3-init every_layer.config {tmp_path}/theirs.raw")
    save_model(Model(initialize_network("every_layer.xconfig")), tmp_path / "ours.raw")
    kaldi("nnet3-copy ours.raw copied.raw", cwd=tmp_path)
    ours, theirs = (load_model(tmp_path / name).network for name in ("copied.raw", "theirs.raw"))
    assert list(ours.nodes.values()) == list(theirs.nodes.values())
    for name, component in theirs.components.items():
        assert ours.components[name].info() == component.info(), name


def test_the_output_is_that_of_nnet3_compute(kaldi, monkeypatch, tmp_path):
    monkeypatch.chdir(DATA)
    # Kaldi would count less context for the Failover.
    text = Path("every_layer.xconfig").read_text().replace("Failover(h@2, Round(g, 2))", "h")
    network, rng = randomize(network_from_text(text)), np.random.default_rng(0)
    features, ivector = rng.standard_normal((20, 6), np.float32), rng.standard_normal((1, 3), np.float32)
    save_model(Model(network), tmp_path / "model")
    write_ark(tmp_path / "features", {"u": features})
    write_ark(tmp_path / "ivectors", {"u": ivector})
    (tmp_path / "scp").write_text("u output\n")
    kaldi(
        "nnet3-compute --use-gpu=no --frames-per-chunk=20 --online-ivectors=ark:ivectors"
        " --online-ivector-period=20 model ark:features scp:scp",
        cwd=tmp_path,
    )
    output = compute_utterance(network, features, ivector=ivector[None])
    assert relative_error(output, read_matrix_file(tmp_path / "output")) < 1e-4


def test_the_manual_names_every_layer_and_its_examples_build():
    manual = (Path(__file__).parents[3] / "docs/reference/networks.md").read_text()
    assert [kind for kind in LAYERS if f"`{kind}`" not in manual] == []
    examples = re.findall(r"```(.*?)```", manual, re.DOTALL)
    assert [network_from_text(text).context() for text in examples] == [(6, 6), (1, 1)]


def test_an4_gives_its_final_config(corpora, monkeypatch, tmp_path):
    monkeypatch.chdir(corpora / "an4")
    expected = initialize_network("chain/final.config")
    monkeypatch.chdir(tmp_path)  # where there is no chain/idct.mat
    (tmp_path / "network.xconfig").write_text((corpora / "an4/chain/network.xconfig").read_text())
    assert_equivalent(initialize_network("network.xconfig"), expected)
    assert [path.name for path in tmp_path.iterdir()] == ["network.xconfig"]


def test_prelu_layers_pass_their_options_on():
    options = "alpha=2 beta=0.25 alpha-learn-rate-coef=0.1 beta-learn-rate-coef=0.2 momentum=0.5"
    network = network_from_text(f"{START}prelu-component name=p {options}{END}")
    output = compute_utterance(network, np.array([[1, -1, 3, -8]], np.float32))
    assert output.tolist() == [[2, -0.25, 6, -2]]
    family = network_from_text(f"{START}prelu-batchnorm-layer name=p dim=4 {options}{END}")
    assert list(family.components) == ["p.affine", "p.prelu", "p.batchnorm"]
    assert family.components["p.prelu"].info() == network.components["p"].info()


@pytest.mark.parametrize(
    ("short", "long"),
    [
        ("[-2]", "input"),
        ("Append(-1,0,+2)", "Append(Offset(a.relu, -1), a.relu, Offset(a.relu, 2))"),
        ("[-1].affine@3", "Offset(a.affine, 3)"),
        ("Sum(input @ -1, a@0)", "Sum(Offset(input, -1), a.relu)"),
    ],
)
def test_shorthand(short, long):
    network = network_from_text(f"{START}relu-layer name=a{END} input={short}")
    assert str(network.nodes["output"].input) == long


def test_a_file_from_windows_is_the_same_network(tmp_path):
    clean = f"{START}relu-layer name=a dim=5 input=Append(-1, 0){END}"
    messy = "# größe\u2028 $opts\n\n" + clean.replace(" ", "\t\xa0").replace("\n", " # it's so\n\n  ")
    (tmp_path / "x").write_text(messy, "utf-8-sig", newline="\r\n")
    assert_equivalent(initialize_network(tmp_path / "x"), network_from_text(clean))


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (
            "res2-block name=a\nconv-tanh-layer name=b\nres2-block name=c\nlstmq-layer name=d",
            r"res2-block \(line 2\), conv-tanh-layer \(line 3\), lstmq-layer \(line 5\)\.",
        ),
        ("stats-layer name=a config=mean(1:1:1:9)", r"config must be like mean\+stddev"),
        ("stats-layer name=a config=mean(-4:1:3:9)", "multiples of input-period"),
        ("conv-layer name=a height-in=3", "height-in=3 does not divide 4"),
        ("fast-lstmp-layer name=a cell-dim=8 recurrent-projection-dim=5", "projections together exceed"),
        ("fast-lstm-layer name=a delay=0", "delay cannot be 0"),
        ("gru-layer name=a decay-time=20", "option: decay-time"),
        (
            "conv-layer name=a height-in=4 height-out=9 time-offsets=0 height-offsets=0 num-filters-out=2",
            "some output height reads nothing",
        ),
        ("relu-relu-layer name=a", "unsupported layers: relu-relu-layer"),
        ("fast-lsmtp-layer name=a", "nearest that exist are fast-lstmp-layer"),
        ("relu-layer name=a $opts\nrelu-layer name=b dim=${dim}", r"shell variables .*\$opts, \$\{dim\}\."),
        ("relu-layer name=a dim=4 dim=5", "line 2: dim is given twice"),
        ("relu-layer name=a dim=0", "dim=0"),
        ("relu-layer name=a l2-regularise=1", "option: l2-regularise"),
        ("relu-layer name=a beta=0.1", "option: beta"),
        ("relu-layer name=a l2-regularize=0,01", "l2-regularize=0,01"),
        ('relu-layer name=a ng-affine-options="rank-in=2', "quotes"),
        ('relu-layer name=a ng-affine-options="rank=2"', "line 2: .*option: rank"),
        ("relu-layer name=a add-log-stddev=true", "closing renorm"),
        ("relu-layer name=input", "two layers are named input"),
        ("relu-layer name=a input=b", "b is not an earlier layer"),
        ("relu-layer name=a input=[-2]", r"no layer \[-2\]"),
        ("relu-layer name=a input=Sum(0, Append(0, 1))", r"different dimensions: \[4, 8\]"),
        ("output-layer name=a dim=3", "a is an output"),
        ("tdnnf-layer name=a dim=8 bottleneck-dim=2", "a bypass needs dim=4"),
        ("tdnnf-layer name=a dim=4 bottleneck-dim=2 context=right", "context must be one of"),
        ("delta-layer name=a input=Append(0, 1)", "one layer's name"),
        ("dim-range-component name=a dim=3 dim-offset=2", "outside the 4 dimensions"),
        (
            "fixed-affine-layer name=a affine-transform-file=absent.mat",
            "absent.mat.*`descant train` estimates",
        ),
        (f'fixed-affine-layer name=a affine-transform-file="{DATA}/idct.mat"', "8 by 7, .* needs 4 by 5"),
    ],
)
def test_a_mistake_is_named(lines, message):
    with pytest.raises(InputError, match=message):
        network_from_text(START + lines + END)
