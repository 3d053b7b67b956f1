import copy
import io
import tracemalloc

import numpy as np
import pytest

from components.backends.cpu import CpuBackend
from components.backends.reference import Backend
from components.checks.step import tdnnf
from components.formats.files import network_from_text, save_model
from components.formats.nnet3 import Model
from components.layers.fused_norm import FusedNormalization
from components.network.descriptor import parse_descriptor
from components.objectives.cross_entropy import CrossEntropy
from components.planner import passes
from components.planner.execution import Executor
from components.planner.fusion import choose_fusions
from components.planner.passes import StaleBufferError
from components.planner.timing import plan_times
from components.steps.step import Step
from components.training.trainer import StepSettings, Trainer
from storage.errors import InputError
from storage.kaldi.wire import Reader
from tests.components import support

DESCRIPTORS = [
    "Append(Offset(a, -1), a, Offset(b, 2))",
    "Sum(Scale(0.5, Offset(a, -2)), b)",
    "Sum(Append(a, b), Append(Offset(b, 1), Const(0.25, 64)))",
    "Append(Round(a, 3), low, Offset(high, -1))",
    "Append(a, ReplaceIndex(ivector, t, 0))",
    "Switch(a, Offset(b, 1), Offset(a, -1))",
    "Append(Offset(a, 2), Offset(a, -2), IfDefined(Offset(b, 1)))",
    "Append(Offset(a, -2), Failover(Offset(b, -1), a))",
]


def network_with(descriptor, offsets="0"):
    dims = {"a": 64, "b": 64, "low": 5, "high": 7, "ivector": 3}
    dim = parse_descriptor(descriptor).dim(dims)
    return support.randomize(
        network_from_text(f"""
        input-node name=input dim=4
        {"input-node name=ivector dim=3" if "ivector" in descriptor else ""}
        component name=a type=AffineComponent input-dim=4 output-dim=64
        component-node name=a component=a input=input
        component name=b type=TanhComponent dim=64
        component-node name=b component=b input=a
        dim-range-node name=low input-node=b dim-offset=0 dim=5
        dim-range-node name=high input-node=b dim-offset=3 dim=7
        component name=top type=TdnnComponent input-dim={dim} output-dim=3 time-offsets={offsets}
        component-node name=top component=top input={descriptor}
        output-node name=output input=top
        """)
    )


@pytest.mark.parametrize("descriptor", DESCRIPTORS)
@pytest.mark.parametrize(("offsets", "stride"), [("0", 1), ("-1,0", 3), ("1,-2", 2)])
def test_descriptors_differentiate_and_agree_on_both_backends(descriptor, offsets, stride):
    network = network_with(descriptor, offsets)
    batch = support.random_batch(network, np.random.default_rng(0), stride=stride)
    support.check_gradient(network, batch)
    tuned, plain = (support.train(network, [batch] * 2, ops, debug=True) for ops in (CpuBackend(), Backend()))
    assert support.relative_error(support.change(tuned), support.change(plain)) < 1e-4


@pytest.mark.parametrize("descriptor", DESCRIPTORS)
@pytest.mark.parametrize("stride", [1, 3])
def test_descriptors_match_kaldi(kaldi, tmp_path, descriptor, stride):
    network, rng = network_with(descriptor, "-1,0"), np.random.default_rng(0)
    features, ivector = rng.standard_normal((18, 4), np.float32), rng.standard_normal((1, 3), np.float32)
    save_model(Model(network), tmp_path / "raw")
    support.write_ark(tmp_path / "in", {"u": features})
    support.write_ark(tmp_path / "iv", {"u": ivector})
    flags = "--online-ivectors=ark:iv --online-ivector-period=30" * ("ivector" in descriptor)
    kaldi(
        f"nnet3-compute --use-gpu=no --frame-subsampling-factor={stride} {flags} raw ark:in ark:out",
        cwd=tmp_path,
    )
    expected = Reader.open(io.BytesIO((tmp_path / "out").read_bytes()[2:])).matrix()
    ours = support.compute_utterance(network, features, stride=stride, ivector=ivector[None])
    np.testing.assert_allclose(ours, expected, atol=1e-4, rtol=0)
    info = kaldi("nnet3-info raw", cwd=tmp_path).stdout
    assert "left-context: {}\nright-context: {}\n".format(*network.context()) in info


def test_only_used_times_are_computed():
    network = network_with("Append(Offset(a, -1), a)")
    nodes = plan_times(network, ("output",), np.array([0, 3, 6]), {"input": range(-1, 7)}, 3).nodes
    assert sorted(nodes["a"].times) == [-1, 0, 2, 3, 5, 6]
    assert "b" not in nodes


def test_an_optional_input_is_zero_where_it_is_missing():
    network = network_from_text("""
        input-node name=input dim=1
        output-node name=output input=Append(IfDefined(Offset(input, -1)), Failover(Offset(input, 2), input))
    """)
    output = support.compute_utterance(network, np.array([[1], [2], [3], [4]], np.float32))
    assert output.tolist() == [[0, 3], [1, 4], [2, 3], [3, 4]]


def test_a_tdnnf_layer_is_fused_from_its_relu_to_its_bypass():
    wiring = plan_times(support.tdnnf(dropout=0.2), ("output",), np.arange(5), {"input": range(-9, 15)}, 1)
    fused = [[node.name for node in fusion.nodes] for fusion in choose_fusions(wiring)]
    assert [f"tdnnf2.{part}" for part in ("relu", "batchnorm", "dropout", "noop")] in fused


@pytest.mark.parametrize("stride", [1, 3])
def test_fusing_changes_nothing(stride):
    network = support.tdnnf(dropout=0.2)
    batch = support.random_batch(network, np.random.default_rng(0), stride=stride)
    fused = support.train(network, [batch], CpuBackend(), debug=True)
    apart = support.train(network, [batch], Backend(), debug=True, fuse=False)
    assert support.relative_error(support.change(fused), support.change(apart)) < 1e-4
    np.testing.assert_allclose(
        *(t.executor.weights().statistics for t in (fused, apart)), rtol=1e-4, atol=1e-3
    )


def test_a_whole_network_passes_finite_differences():
    network = support.tdnnf(dropout=0.2)
    for component in network.components.values():
        component.repair_scale = component.orthonormal = 0.0
    batch = support.random_batch(network, np.random.default_rng(0), stride=3)
    support.check_gradient(network, batch, CrossEntropy(), tolerance=1e-5)


def test_a_step_allocates_no_activations():
    network, rng = support.tdnnf(), np.random.default_rng(0)
    batch = support.random_batch(network, rng, size=64, frames=100)
    trainer = support.train(network, [batch] * 16, CpuBackend())
    tracemalloc.start()
    for _ in range(4):
        trainer.step(batch, StepSettings(0.001), rng)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 64 * 100 * 13 * 4 / 2  # half of the smallest activation


@pytest.mark.parametrize("fault", ["unwritten", "stale"])
def test_debug_mode_catches_bad_reads(monkeypatch, fault):
    network = support.tdnnf()
    batch = support.random_batch(network, np.random.default_rng(0))
    if fault == "unwritten":
        monkeypatch.setattr(
            CpuBackend, "fill", lambda ops, target, value: value and ops.emit(target.fill, value)
        )
    else:
        forward = FusedNormalization.forward
        monkeypatch.setattr(
            FusedNormalization,
            "forward",
            lambda self: (self.arena.release(self.inputs[0].data), forward(self)),
        )
        monkeypatch.setattr(Step, "release", lambda self: None)
    with pytest.raises(StaleBufferError, match="tdnn"):
        support.train(network, [batch], CpuBackend(), debug=True)


@pytest.mark.parametrize("backend", [Backend, CpuBackend])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_minibatch_with_nan_is_dropped_and_leaves_no_trace(backend):
    network, rng = support.tdnnf(), np.random.default_rng(0)
    good = support.random_batch(network, rng)
    bad = copy.deepcopy(good)
    bad.inputs["input"][3, 1, 2] = np.nan
    for component in network.components.values():
        component.orthonormal = 0.0
    trainer = support.train(network, [bad], backend())
    assert not support.change(trainer).any() and trainer.take_counts()[2] == 1
    trainer.step(good, StepSettings(0.002), rng)
    weights = trainer.executor.weights()
    assert support.change(trainer).any() and trainer.take_counts()[2] == 0
    assert np.isfinite(weights.parameters).all() and np.isfinite(weights.statistics).all()


def test_frozen_components_stay_and_still_pass_derivatives():
    network = support.tdnnf()
    batch = support.random_batch(network, np.random.default_rng(0))
    rates = {name: 0.0 for name in network.components if name != "tdnn1.affine"}
    change = support.change(support.train(network, [batch] * 6, CpuBackend(), rates=rates))
    assert [name for name in network.components if network.parameters_of(name, change).any()] == [
        "tdnn1.affine"
    ]
    with pytest.raises(InputError, match="nothing to train"):
        Trainer(Executor(network, Backend()), CrossEntropy(), rates=dict.fromkeys(network.components, 0.0))


def test_training_repeats_bit_for_bit_wherever_its_arrays_lie():
    network = support.tdnnf()
    batches = [support.random_batch(network, np.random.default_rng(0))] * 2
    trainers = [support.train(network, batches, CpuBackend()) for _ in range(8)]
    for trainer in trainers[1:]:
        assert np.array_equal(support.change(trainer), support.change(trainers[0]))


def test_restored_memory_continues_bit_for_bit():
    network, rng = support.tdnnf(), np.random.default_rng(0)
    batches = [support.random_batch(network, rng) for _ in range(16)]
    first = support.train(network, batches[:12], CpuBackend())
    second = Trainer(Executor(network, CpuBackend()), CrossEntropy())
    second.executor.set_weights(first.executor.weights())
    second.restore(first.state())
    for trainer in (first, second):
        for batch in batches[12:]:
            trainer.step(batch, StepSettings(0.002), np.random.default_rng(1))
    assert (support.change(first) == support.change(second)).all()


def test_large_values_are_made_again_to_the_bit_and_save_memory(monkeypatch):
    network = tdnnf(128, 16, 8, 20)
    batches = [support.random_batch(network, np.random.default_rng(0), 32, 60)] * 2
    kept = support.train(network, batches, CpuBackend(), debug=True)
    monkeypatch.setattr(passes, "_MIN_REPEATED_BYTES", 0)
    repeated = support.train(network, batches, CpuBackend(), debug=True)
    for kind in ("parameters", "statistics"):
        assert np.array_equal(*(getattr(each.executor.weights(), kind) for each in (kept, repeated)))
    assert repeated.executor.arena.used_bytes < 0.95 * kept.executor.arena.used_bytes
