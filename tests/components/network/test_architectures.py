"""Whole networks with convolution, pooling, attention and cycles, against Kaldi and against the reference."""

from dataclasses import replace

import numpy as np
import pytest

from components.backends.cpu import CpuBackend
from components.backends.cpu.products.processor import Unit
from components.backends.reference import Backend
from components.checks.step import steady_weights
from components.formats.files import load_model, network_from_text, save_model
from components.formats.nnet3 import Model
from components.steps.call import Mode
from components.training.trainer import StepSettings
from storage.errors import InputError
from tests.components import support
from tests.components.examples import ARCHITECTURES, architecture, read_only_matrix
from tests.components.network.test_kaldi_updates import RATE, kaldi_change, kaldi_train
from tests.components.network.test_onnx import check as check_onnx
from tests.components.support import change, relative_error, train

each_architecture = pytest.mark.parametrize("name", ARCHITECTURES)
RECURRENT = ["fast-lstmp", "both-ways", "lstmp", "gru", "fast-gru"]
START = "input-node name=input dim=3\n"


def batches_for(network, count=1, **shape):
    rng = np.random.default_rng(0)
    return [support.random_batch(network, rng, **{"extra": (5, 4), **shape}) for _ in range(count)]


@each_architecture
@pytest.mark.parametrize("stride", [1, 3])
def test_outputs_and_context_are_kaldis(kaldi, tmp_path, name, stride):
    network = support.randomize(architecture(name))
    features = np.random.default_rng(0).standard_normal((36, 12), np.float32)
    save_model(Model(network), tmp_path / "raw")
    support.write_ark(tmp_path / "in", {"u": features})
    kaldi(f"nnet3-compute --use-gpu=no --frame-subsampling-factor={stride} raw ark:in ark:out", cwd=tmp_path)
    ours = support.compute_utterance(network, features, stride=stride)
    np.testing.assert_allclose(ours, read_only_matrix(tmp_path / "out"), atol=1e-4, rtol=0)
    info = kaldi("nnet3-info raw", cwd=tmp_path).stdout
    assert "left-context: {}\nright-context: {}\n".format(*network.context()) in info


@each_architecture
@pytest.mark.parametrize("stride", [1, 3])
def test_gradients_match_finite_differences(name, stride):
    network = architecture(name)
    for component in network.components.values():
        component.clipping = component.zeroing = 0.0
    support.check_gradient(network, *batches_for(network, stride=stride), tolerance=1e-5)


@each_architecture
@pytest.mark.parametrize(("unit", "tolerance"), [(Unit.FLOATS, 1e-4), (Unit.PAIRS, 0.15)])
def test_the_tuned_cpu_path_matches_the_reference(name, unit, tolerance):
    network, settings = architecture(name), StepSettings(0.002, dropout=0.2)
    if unit is Unit.PAIRS and name == "convolution":  # or chance decides how many of its ReLUs rounding flips
        network.weights.assign(steady_weights(network))
    batches = batches_for(network, 2, stride=3) + batches_for(network, size=4)
    tuned = train(network, batches, CpuBackend(2, unit), settings, debug=True)
    plain = train(network, batches, Backend(), settings, debug=True, fuse=False)
    assert relative_error(change(tuned), change(plain)) < tolerance
    assert relative_error(*(each.executor.weights().statistics for each in (tuned, plain))) < tolerance


@pytest.mark.parametrize("stride", [1, 3])
@pytest.mark.parametrize("cache_bytes", [1, 5000])
def test_a_convolution_is_the_same_piece_by_piece(cache_bytes, stride):
    network, pieces = architecture("convolution"), Backend()
    pieces.cache_bytes, batches = cache_bytes, batches_for(network, 2, stride=stride)
    changes = (
        change(train(network, batches, ops, StepSettings(0.002), debug=True)) for ops in (pieces, Backend())
    )
    assert relative_error(*changes) < 1e-4


@each_architecture
@pytest.mark.parametrize(("steps", "output", "tolerance"), [(1, 0.3, 1e-4), (20, 0.0, 1e-3)])
def test_updates_match_kaldis(kaldi, tmp_path, name, steps, output, tolerance):
    network = architecture(name, f"param-stddev={output}")
    if name == "convolution" and steps > 1:  # ReLU training is chaotic
        config = (
            "height-in=6 height-out=6 time-offsets=-1,0,1 height-offsets=-1,0,1 num-filters-out=12 rank-in=6"
        )
        network = network_from_text(
            f"input name=input dim=12\nconv-layer name=a {config}\ntanh-layer name=b dim=9"
            " self-repair-scale=0\noutput-layer name=output dim=9"
        )
    batches = support.kaldi_egs(kaldi, tmp_path, network, steps, size=12, frames=18, extra=(6, 3))
    expected = kaldi_change(kaldi, tmp_path, network)
    assert (
        relative_error(change(train(network, batches, CpuBackend(), StepSettings(RATE))), expected)
        < tolerance
    )


def test_clipping_zeroing_and_the_cells_self_repair_are_kaldis(kaldi, tmp_path):
    network = architecture("fast-lstmp")
    batches = support.kaldi_egs(kaldi, tmp_path, network, 1, size=12, frames=18)
    for changes in {"clipping": 0.2}, {"zeroing": 0.1, "interval": 5}, {"repair_settings": np.full(10, 0.05)}:
        before = change(train(network, batches, CpuBackend(), StepSettings(RATE)))
        for component in network.components.values():
            vars(component).update(changes)
        expected = kaldi_change(kaldi, tmp_path, network)
        assert (
            relative_error(change(train(network, batches, CpuBackend(), StepSettings(RATE))), expected) < 1e-4
        )
        assert relative_error(before, expected) > 1e-2


def test_the_cells_statistics_and_saturation_are_kaldis(kaldi, tmp_path):
    network = architecture("fast-lstmp")
    batches = support.kaldi_egs(kaldi, tmp_path, network, 1)
    theirs = kaldi_train(kaldi, tmp_path, network, "--max-param-change=0", rate=1e-5).components[
        "a.lstm_nonlin"
    ]
    network.weights.assign(train(network, batches, CpuBackend(), StepSettings(1e-5)).executor.weights())
    ours = network.components["a.lstm_nonlin"]
    np.testing.assert_allclose(ours.mean_values, theirs.mean_values, atol=1e-5)
    np.testing.assert_allclose(
        ours.saturations(), 1 - theirs.mean_slopes.mean(1) / [0.25, 0.25, 1, 0.25, 1], atol=1e-5
    )


@pytest.mark.parametrize("name", ["fast-lstmp", "both-ways"])
def test_derivatives_end_where_kaldis_do(kaldi, tmp_path, name):
    network = architecture(name)
    (batch,), (left, right) = (
        support.kaldi_egs(kaldi, tmp_path, network, 1, size=12, extra=(12, 12)),
        network.context(),
    )
    limits = f"--optimization.min-deriv-time={-left - 2} --optimization.max-deriv-time-relative={right + 2}"
    expected = kaldi_change(kaldi, tmp_path, network, limits)
    limited, free = (
        change(train(network, [each], CpuBackend(), StepSettings(RATE), debug=True))
        for each in (replace(batch, derivative_margin=2), batch)
    )
    assert relative_error(limited, expected) < 1e-4 < 1e-3 < relative_error(free, expected)


@pytest.mark.parametrize("name", RECURRENT)
def test_no_state_passes_between_sequences_or_minibatches(name):
    network = support.randomize(architecture(name))
    first, second = batches_for(network, 2, stride=3)
    second.inputs["input"][:, 2] = first.inputs["input"][:, 0]
    executor = support.Executor(network, CpuBackend())
    outputs = [
        executor.run(batch, keep).fetch() for keep in [support.KeepOutput()] for batch in (first, second)
    ]
    np.testing.assert_allclose(outputs[0][:, 0], outputs[1][:, 2], atol=1e-6)


@each_architecture
@pytest.mark.parametrize("stride", [1, 3])
def test_onnx_gives_the_same_output(name, stride):
    check_onnx(support.randomize(architecture(name)), stride, lengths=(1, 2, 17, 40))


def test_the_input_is_multiplied_outside_the_loop():
    network = network_from_text(
        "input name=input dim=50\nfast-lstm-layer name=a cell-dim=8\noutput name=output"
    )
    depths = []

    class Watched(Backend):
        def gemm(self, c, a, b, *others, **options):
            depths.append(a.shape)
            super().gemm(c, a, b, *others, **options)

    support.forward(
        network, support.random_batch(network, np.random.default_rng(0), size=5, frames=7), Watched()
    )
    assert depths == [(35, 50), *[(5, 8)] * 7]


def test_dropout_in_a_loop_differs_from_frame_to_frame_and_a_mask_keeps_one_gate_open():
    network = network_from_text(f"""{START}
        component name=drop type=DropoutComponent dim=3 dropout-proportion=0.5
        component-node name=drop component=drop input=Sum(input, Scale(0, IfDefined(Offset(drop, -1))))
        component name=mask type=DropoutMaskComponent output-dim=3 dropout-proportion=0.4
        component-node name=mask component=mask input=mask
        output-node name=output input=Append(drop, mask)""")
    batch = support.random_batch(network, np.random.default_rng(0), size=50, frames=40)
    kept = support.forward(network, batch, mode=Mode.TRAIN) != 0
    assert len({frame[:, :3].tobytes() for frame in kept}) == 40
    np.testing.assert_allclose(kept.mean(axis=(0, 1)), [0.5] * 3 + [0.6] * 3, atol=0.04)
    assert (kept[:, :, 3] | kept[:, :, 4]).all()


SHARED = f"""{START}
    component name=first type=NaturalGradientAffineComponent input-dim=3 output-dim=9
    component name=shared type={{}}
    component name=tanh type=TanhComponent dim=9
    component name=last type=NaturalGradientAffineComponent input-dim=18 output-dim=5 param-stddev=0.3
    component name=soft type=LogSoftmaxComponent dim=5
    component-node name=first component=first input=input
    component-node name=a component=shared input=first
    component-node name=b component=tanh input=a
    component-node name=c component=shared input=Sum(Offset(b, -2), IfDefined(Offset(d, -1)))
    component-node name=d component=tanh input=c
    component-node name=last component=last input=Append(b, d)
    component-node name=soft component=soft input=last
    output-node name=output input=soft"""


@pytest.mark.parametrize(
    "component",
    [
        "NaturalGradientAffineComponent input-dim=9 output-dim=9 max-change=0.75 l2-regularize=0.01",
        "LinearComponent input-dim=9 output-dim=9",
        "PerElementScaleComponent dim=9",
    ],
)
def test_a_shared_component_trains_as_in_kaldi(kaldi, tmp_path, component):
    network = network_from_text(SHARED.format(component))
    batches = support.kaldi_egs(kaldi, tmp_path, network, 14, size=8)
    support.check_gradient(network, batches[0])
    ours = train(network, batches, CpuBackend(), StepSettings(RATE), debug=True)
    assert relative_error(change(ours), kaldi_change(kaldi, tmp_path, network)) < 1e-3


def test_layers_build_on_an_existing_model_as_in_kaldi(kaldi, descant_inline, tmp_path):
    old = support.randomize(architecture("fast-lstmp"))
    save_model(Model(old), tmp_path / "old.raw")
    (tmp_path / "new.xconfig").write_text(
        "relu-layer name=new input=Append(a.rp@-1, b.tanh) dim=7\noutput-layer name=output dim=4"
    )
    descant_inline(
        "model",
        "init",
        tmp_path / "new.xconfig",
        tmp_path / "new.raw",
        "--existing-model",
        tmp_path / "old.raw",
    )
    assert "output-dim=4" in kaldi("nnet3-info new.raw", cwd=tmp_path).stdout
    new = load_model(tmp_path / "new.raw").network
    assert {name.split(".")[0] for name in new.components} == {"a", "b", "new", "output"}
    assert (new.components["a.W_all"].parameters == old.components["a.W_all"].parameters).all()


@pytest.mark.parametrize(
    ("kind", "source", "message"),
    [
        ("NoOpComponent dim=3", "Sum(input, IfDefined(a))", "a cycle with no delay in it: a -> a"),
        ("NoOpComponent dim=3", "Sum(input, Offset(a, -1))", r"only IfDefined\(Offset"),
        ("NoOpComponent dim=3", "Sum(input, IfDefined(Round(Offset(a, -1), 2)))", r"only IfDefined\(Offset"),
        ("NoOpComponent dim=3", "Failover(Offset(a, -1), input)", r"only IfDefined\(Offset"),
        (
            "NoOpComponent dim=3",
            "Sum(IfDefined(Offset(a, 1)), IfDefined(Offset(a, -1)))",
            "earlier and later",
        ),
        ("NoOpComponent dim=3", "IfDefined(Offset(a, -1))", "through a has no beginning"),
        (
            "BatchNormComponent dim=3",
            "Sum(input, IfDefined(Offset(a, -1)))",
            "node a: .* cannot be in a cycle",
        ),
        ("ClipGradientComponent dim=3", "input", r"unsupported components: a \(ClipGradientComponent"),
    ],
)
def test_what_cannot_recur_is_refused_by_name(kind, source, message):
    text = f"{START}component name=a type={kind}\ncomponent-node name=a component=a input={source}\n"
    with pytest.raises(InputError, match=message):
        network = network_from_text(f"{text}output-node name=output input=Append(a, input)")
        support.forward(network, *batches_for(network))
