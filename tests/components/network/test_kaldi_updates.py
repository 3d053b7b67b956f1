"""Training against nnet3-train. ReLU training is chaotic, so only Tanh networks are followed for long."""

import copy

import numpy as np
import pytest

from components.backends.cpu import CpuBackend
from components.backends.reference import Backend
from components.formats.files import load_model, network_from_text, save_model
from components.formats.nnet3 import Model
from components.objectives.cross_entropy import CrossEntropy
from components.planner.execution import Executor
from components.training.trainer import StepSettings, Trainer
from tests.components.support import change, kaldi_egs, relative_error, train

RATE = 0.004


def network_for(nonlinearity, natural, output_stddev, repair=0.0, constraint=0.0):
    affine = "NaturalGradientAffineComponent" if natural else "AffineComponent"
    shared = "max-change=0.75 l2-regularize=0.01"
    tdnn = f"type=TdnnComponent use-natural-gradient={natural} {shared}"
    # Kaldi's LinearComponent ignores use-natural-gradient=false.
    linear = f"type=LinearComponent {shared}" if natural else f"{tdnn} time-offsets=0 use-bias=false"
    components = {
        "a1": (
            f"type={affine} input-dim=60 output-dim=96 {shared}",
            "Append(Offset(input,-1),input,Offset(input,1))",
        ),
        "n1": (f"type={nonlinearity} dim=96 self-repair-scale={repair}", "a1"),
        "b1": ("type=BatchNormComponent dim=96", "n1"),
        "l2": (f"{tdnn} input-dim=96 output-dim=32 time-offsets=-1,0 use-bias=false", "b1"),
        "a2": (f"{tdnn} input-dim=32 output-dim=96 time-offsets=2,0 learning-rate-factor=0.5", "l2"),
        "n2": (f"type={nonlinearity} dim=96 self-repair-scale={repair}", "a2"),
        "b2": ("type=BatchNormComponent dim=96 target-rms=0.5", "n2"),
        "s2": ("type=NoOpComponent dim=96", "Sum(Scale(0.66,b1),b2)"),
        "l3": (
            f"{linear} input-dim=192 output-dim=32 orthonormal-constraint={constraint}",
            "Append(Offset(s2,-3),s2)",
        ),
        "out": (
            f"type={affine} input-dim=32 output-dim=30 param-stddev={output_stddev} bias-stddev=0 {shared}",
            "l3",
        ),
        "soft": ("type=LogSoftmaxComponent dim=30", "out"),
    }
    lines = ["input-node name=input dim=20", "output-node name=output input=soft"]
    for name, (settings, source) in components.items():
        lines += [
            f"component name={name} {settings}",
            f"component-node name={name} component={name} input={source}",
        ]
    return network_from_text("\n".join(lines))


def kaldi_train(kaldi, folder, network, flags="", rate=RATE):
    save_model(Model(network), folder / "0.raw")
    kaldi(
        f"nnet3-train --use-gpu=no {flags} 'nnet3-copy --learning-rate={rate} 0.raw - |' ark:egs 1.raw",
        cwd=folder,
    )
    return load_model(folder / "1.raw").network


def kaldi_change(kaldi, folder, network, flags="", rate=RATE):
    return kaldi_train(kaldi, folder, network, flags, rate).weights.parameters - network.weights.parameters


@pytest.mark.parametrize("backend", [Backend, CpuBackend])
@pytest.mark.parametrize("natural", [True, False])
@pytest.mark.parametrize(
    ("nonlinearity", "output_stddev", "steps", "tolerance"),
    [("RectifiedLinearComponent", 0.2, 1, 1e-4), ("TanhComponent", 0.0, 20, 1e-3)],
)
def test_updates_match(kaldi, tmp_path, backend, natural, nonlinearity, output_stddev, steps, tolerance):
    network = network_for(nonlinearity, natural, output_stddev)
    # Enough rows for the two-tap kernel.
    batches = kaldi_egs(kaldi, tmp_path, network, steps, size=16, frames=16)
    expected = kaldi_train(kaldi, tmp_path, network)
    trainer = train(network, batches, backend(), StepSettings(RATE))
    error = relative_error(change(trainer), expected.weights.parameters - network.weights.parameters)
    print("relative error", error)
    assert error < tolerance
    statistics = trainer.executor.weights().statistics
    assert (
        relative_error(network.statistics_of("b2", statistics), expected.components["b2"].statistics)
        < tolerance
    )


@pytest.mark.parametrize("backend", [Backend, CpuBackend])
@pytest.mark.parametrize(
    ("flags", "settings", "options"),
    [
        ("--momentum=0.5", StepSettings(RATE), {"momentum": 0.5}),
        ("--max-param-change=0.3", StepSettings(0.05, max_change=0.3), {}),
        ("--l2-regularize-factor=30", StepSettings(RATE, l2_scale=30), {}),
        ("--backstitch-training-scale=0.3", StepSettings(0.02, backstitch=0.3), {}),
    ],
)
def test_trainer_options_match(kaldi, tmp_path, backend, flags, settings, options):
    network = network_for("TanhComponent", True, 0.0)
    batches = kaldi_egs(kaldi, tmp_path, network, 12, size=12, frames=16)
    expected = kaldi_change(kaldi, tmp_path, network, flags, settings.learning_rate)
    assert relative_error(change(train(network, batches, backend(), settings, **options)), expected) < 1e-3


def kaldi_outcomes(kaldi, folder, network, rate):
    """The different results of one update, over enough seeds to see both sides of Kaldi's coin."""
    found = {}
    for seed in range(1, 25):
        result = kaldi_change(kaldi, folder, network, f"--srand={seed}", rate)
        found[result.tobytes()] = result
    return list(found.values())


@pytest.mark.parametrize("nonlinearity", ["RectifiedLinearComponent", "TanhComponent", "SigmoidComponent"])
def test_self_repair_is_the_mean_of_kaldis_random_outcomes(kaldi, tmp_path, nonlinearity):
    network = network_for(nonlinearity, False, 0.0, repair=0.01)
    network.components["n1"].repair_scale = 0.0
    network.components["a2"].bias[:20] = np.repeat([-9, 9], 10)  # dead units, and saturated ones
    network.components["a2"].max_change = 0.0
    batches = kaldi_egs(kaldi, tmp_path, network, 1)
    outcomes = kaldi_outcomes(kaldi, tmp_path, network, RATE)
    assert len(outcomes) == 2
    for backend in (Backend, CpuBackend):
        ours = change(train(network, batches, backend(), StepSettings(RATE)))
        assert np.linalg.norm(ours - np.mean(outcomes, axis=0)) < 1e-3 * np.linalg.norm(
            outcomes[0] - outcomes[1]
        )
        assert (np.sign(network.parameters_of("a2", ours)[:20, 64]) == np.repeat([1, -1], 10)).all()


@pytest.mark.parametrize("constraint", [-1.0, 0.8])
def test_orthonormal_constraint_matches(kaldi, tmp_path, constraint):
    network = network_for("TanhComponent", True, 0.0, constraint=constraint)
    batches = kaldi_egs(kaldi, tmp_path, network, 1)
    expected = max(kaldi_outcomes(kaldi, tmp_path, network, 1e-12), key=np.linalg.norm)
    for backend in (Backend, CpuBackend):
        trainer = Trainer(Executor(copy.deepcopy(network), backend()), CrossEntropy())
        rng, applied = np.random.default_rng(0), []
        for _ in range(80):
            trainer.executor.set_weights(network.weights)
            trainer.step(batches[0], StepSettings(0.0), rng)
            applied += [change(trainer)] if change(trainer).any() else []
        assert 10 <= len(applied) <= 30  # a quarter of the steps
        assert relative_error(applied[0], expected) < 1e-4
