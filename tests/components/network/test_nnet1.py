"""nnet1 files and prototypes, against nnet-initialize, nnet-copy, nnet-forward and nnet-train-frmshuff."""

import copy

import numpy as np
import pytest

from components.backends.cpu import CpuBackend
from components.backends.reference import Backend
from components.formats.files import (
    for_cross_entropy,
    initialize_model,
    load_model,
    load_transition_model,
    model_bytes,
    network_from_text,
    save_model,
)
from components.formats.nnet3 import Model
from components.objectives.cross_entropy import Labels
from components.planner.minibatch import Minibatch
from components.training.trainer import StepSettings
from storage.errors import InputError
from tests.components import support
from tests.components.examples import PROTOTYPE, assert_same_dump, parse, read_only_matrix

FEATURES = np.random.default_rng(0).standard_normal((23, 4), np.float32)


def nnet_forward(kaldi, folder, name):
    support.write_ark(folder / "in", {"u": FEATURES})
    kaldi(f"nnet-forward --use-gpu=no {name} ark:in ark:out", cwd=folder)
    return read_only_matrix(folder / "out")


@pytest.fixture(scope="module")
def folder(kaldi, tmp_path_factory):
    folder = tmp_path_factory.mktemp("nnet1")
    (folder / "proto").write_text(PROTOTYPE)
    kaldi("nnet-initialize proto binary && nnet-copy --binary=false binary text", cwd=folder)
    return folder


@pytest.mark.parametrize("name", ["binary", "text"])
def test_outputs_match_nnet_forward(kaldi, folder, name):
    ours = support.compute_utterance(load_model(folder / name).network, FEATURES)
    print("difference", abs(ours - nnet_forward(kaldi, folder, name)).max())
    np.testing.assert_allclose(ours, nnet_forward(kaldi, folder, name), rtol=1e-5, atol=1e-7)


def test_a_binary_file_is_written_again_byte_for_byte(folder):
    assert model_bytes(load_model(folder / "binary")) == (folder / "binary").read_bytes()


def test_kaldi_reads_our_text(kaldi, folder):
    save_model(load_model(folder / "binary"), folder / "ours", binary=False)
    kaldi("nnet-copy ours again", cwd=folder)
    assert (folder / "again").read_bytes() == (folder / "binary").read_bytes()


def test_saved_for_nnet3_it_computes_the_same(kaldi, folder):
    save_model(Model(load_model(folder / "binary").network), folder / "raw")
    expected = nnet_forward(kaldi, folder, "binary")
    kaldi("nnet3-compute --use-gpu=no raw ark:in ark:out", cwd=folder)
    np.testing.assert_allclose(read_only_matrix(folder / "out"), expected, rtol=1e-5, atol=1e-7)


def test_a_prototype_gives_kaldis_layers_and_distributions(kaldi, folder):
    ours, theirs = initialize_model(folder / "proto"), load_model(folder / "binary")
    for name, component in ours.network.components.items():
        if hasattr(component, "linear"):
            component.parameters[:] = theirs.network.components[name].parameters
    assert_same_dump(model_bytes(ours, binary=False).decode(), (folder / "text").read_text())

    (folder / "wide").write_text("<AffineTransform> <InputDim> 10 <OutputDim> 4000\n")
    kaldi("nnet-initialize wide wide.nnet", cwd=folder)
    layers = [
        m.network.components["affinetransform1"]
        for m in (initialize_model(folder / "wide"), load_model(folder / "wide.nnet"))
    ]
    moments = [[a.linear.std(), a.bias.mean(), a.bias.min(), a.bias.max()] for a in layers]
    np.testing.assert_allclose(*moments, rtol=0.03)


def test_a_prototype_reads_a_matrix_and_a_list(tmp_path):
    (tmp_path / "m").write_text("[ 1 10 ]")
    network = network_from_text(
        "<Splice> <InputDim> 1 <OutputDim> 2 <ReadVector> [ 1 -1 ]\r\n"
        f"\t<LinearTransform>\t<InputDim> 2 <OutputDim> 1 <ReadMatrix> {tmp_path / 'm'}"
    )
    assert support.compute_utterance(network, np.float32([[1], [2], [3]])).tolist() == [[12], [13], [23]]


def test_an_early_file_has_no_markers():
    model = parse(
        b"<affinetransform> 1 2\n [ 1 2 ]\n [ 3 ]\n<dropout> 1 1 <DropoutRetention> 0.75\n<tanh> 1 1\n"
    )
    assert model.network.components["dropout2"].dropout_proportion == 0.25
    np.testing.assert_allclose(
        support.compute_utterance(model.network, np.float32([[-1, -0.5]])), np.tanh(1), 1e-6
    )


@pytest.mark.parametrize("backend", [Backend, CpuBackend])
@pytest.mark.parametrize("momentum", [0.0, 0.5])
def test_updates_match_nnet_train_frmshuff(kaldi, tmp_path, backend, momentum):
    """nnet1 applies the whole velocity, and gives AddShift and Rescale no momentum."""
    lines = [line for line in PROTOTYPE.splitlines() if not line.startswith(("<Splice>", "<Dropout>"))]
    (tmp_path / "proto").write_text("\n".join(lines))
    model, rate, size, steps = initialize_model(tmp_path / "proto"), 0.02, 8, 20
    for name in ("addshift1", "rescale2") if momentum else ():
        model.network.components[name].learning_rate_factor = 0.0
    save_model(model, tmp_path / "0.nnet")
    features = np.random.default_rng(0).standard_normal((steps * size, 16), np.float32)
    labels = features[:, :5].argmax(axis=1).astype(np.int32)
    support.write_ark(tmp_path / "feats", {"u": features})
    (tmp_path / "ali").write_text(f"u {' '.join(map(str, labels))}\n")
    kaldi(
        f"nnet-train-frmshuff --use-gpu=no --randomize=false --minibatch-size={size} --learn-rate={rate}"
        f" --momentum={momentum} ark:feats 'ark:ali-to-post ark:ali ark:- |' 0.nnet 1.nnet",
        cwd=tmp_path,
    )
    network = for_cross_entropy(model.network)
    expected = load_model(tmp_path / "1.nnet").network.weights.parameters - network.weights.parameters
    batches = [
        Minibatch(size, 1, 1, {"input": x}, Labels(ids, np.ones(ids.shape, np.float32)))
        for x, ids in zip(
            features.reshape(steps, 1, size, -1), labels.reshape(steps, 1, size, 1), strict=True
        )
    ]
    settings = StepSettings(rate / (1 - momentum), max_change=0.0)
    ours = support.change(support.train(network, batches, backend(), settings, momentum=momentum))
    for name in (name for name in network.components if network.parameters_of(name, expected).any()):
        error = support.relative_error(*(network.parameters_of(name, each) for each in (ours, expected)))
        print("relative error", error)
        assert error < 1e-4, name
    assert support.relative_error(ours, expected) < 1e-4

    # With a momentum of its own, ParametricRelu takes the whole velocity at the plain rate.
    (relu,) = (name for name in network.components if name.startswith("parametricrelu"))
    own = copy.deepcopy(network)
    own.components[relu].momentum = momentum
    rates = {name: 1 / (1 - momentum) for name in own.components if name != relu}
    trainer = support.train(own, batches, backend(), StepSettings(rate, 0.0), momentum=momentum, rates=rates)
    assert (
        support.relative_error(*(own.parameters_of(relu, x) for x in (support.change(trainer), expected)))
        < 1e-4
    )


def test_for_cross_entropy_shares_nothing_and_keeps_the_layout():
    network = network_from_text(PROTOTYPE)
    trainable = for_cross_entropy(network)
    before = support.compute_utterance(network, FEATURES)
    trainable.weights.scale(0.9)
    np.testing.assert_array_equal(support.compute_utterance(network, FEATURES), before)
    network.weights.assign(trainable.weights)
    logs, probabilities = (support.compute_utterance(each, FEATURES) for each in (trainable, network))
    np.testing.assert_allclose(np.exp(logs), probabilities, rtol=1e-5)
    assert for_cross_entropy(trainable) is trainable


def test_a_trained_softmax_is_saved_as_a_softmax_except_for_a_decoder(corpora):
    network = network_from_text(PROTOTYPE)
    trainable = for_cross_entropy(network)
    for nnet1 in (True, False):
        assert model_bytes(Model(trainable, nnet1=nnet1)) == model_bytes(Model(network, nnet1=nnet1))
    transitions = load_transition_model(corpora / "fsdd/gmm/final.mdl")
    assert (
        parse(model_bytes(Model(trainable, transitions))).network.components["softmax12"].kind
        == "LogSoftmaxComponent"
    )


CHAIN = """
input-node name=input dim=4
component name=a type=TdnnComponent input-dim=8 output-dim=6 time-offsets=0,-2
component-node name=a component=a input=Append(input, Offset(input, 1))
component name=b type=RectifiedLinearComponent dim=6
component-node name=b component=b input=a
component name=c type=BatchNormComponent dim=6 block-dim=3
component-node name=c component=c input=b
component name=d type=DropoutComponent dim=6 dropout-proportion=0.25
component-node name=d component=d input=c
component name=e type=FixedAffineComponent input-dim=6 output-dim=3
component-node name=e component=e input=d
output-node name=output input=e
"""


def test_an_nnet3_chain_can_be_written_for_nnet1(kaldi, tmp_path):
    network = support.randomize(network_from_text(CHAIN))
    save_model(Model(network, nnet1=True), tmp_path / "nnet")
    ours = support.compute_utterance(network, FEATURES)
    np.testing.assert_allclose(ours, nnet_forward(kaldi, tmp_path, "nnet"), atol=1e-5)


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("RectifiedLinear", "LogSoftmax", "node b: nnet1 has nothing like LogSoftmaxComponent"),
        ("input=d", "input=Sum(d, b)", "node e: nnet1 holds only a plain chain"),
        ("input=d", "input=Scale(2, d)", "nothing like Scale"),
    ],
)
def test_what_nnet1_cannot_hold_is_named(tmp_path, old, new, complaint):
    with pytest.raises(InputError, match=complaint):
        save_model(Model(network_from_text(CHAIN.replace(old, new)), nnet1=True), tmp_path / "nnet")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("<Tanh>", "<LstmProjected>", "'<LstmProjected>' is not supported"),
        ("<MaxNorm>", "<MaxNrom>", "line 5: .*MaxNrom"),
        ("<Tanh> <InputDim> 9", "<Tanh> <InputDim> 8", r"layer 8 \(Tanh\): it takes 8 inputs"),
        ("-2:2:2", "-2:1:2", "does not map 4 inputs to 16 outputs"),
        ("-2:2:2", "0:2000000000", "more than 10000 offsets"),
    ],
)
def test_a_bad_prototype_is_refused(old, new, complaint):
    with pytest.raises(InputError, match=complaint):
        network_from_text(PROTOTYPE.replace(old, new))
