"""Staying near a trained model."""

import numpy as np
import pytest

from components.backends.cpu import CpuBackend
from components.backends.cuda import CudaBackend
from components.backends.reference import Backend
from components.formats.files import load_model, network_from_text
from components.formats.model_folder import ModelFolder
from components.matrix.nonlinear import log_softmax
from components.objectives.cross_entropy import CrossEntropy
from components.objectives.outputs import KeepOutput
from components.planner.execution import Executor
from components.training.rehearsal import Rehearsal, Rehearser
from components.training.trainer import StepSettings, Trainer
from runner.inference.usual_input import remembered_mean, usual_mean
from runner.training.outputs import matrix_bytes
from storage.ingest.utterances import read_utterances
from tests.components import support
from tests.cuda.harness.emulator import HostDevice

NETWORK = """
input dim=3 name=ivector
input dim=6 name=input
relu-layer name=tdnn1 input=Append(-1,0,1,ReplaceIndex(ivector,t,0)) dim=24 l2-regularize=0.5
output-layer name=output dim=9 param-stddev=0.3
"""
USUAL = np.full(6, -2.0)


def rehearsed(ops, weight, steps):
    """The trainer, and how far its outputs have moved on the kind of input that the model began with."""
    network, rng = network_from_text(NETWORK), np.random.default_rng(0)
    trainer, rehearsal = Trainer(Executor(network, ops), CrossEntropy()), Rehearsal(weight, USUAL)
    rehearser = Rehearser(rehearsal, trainer)
    batch = support.random_batch(network, rng, 8)
    batch.inputs["input"][...] += 2
    for _ in range(steps):
        rehearser.step(batch, StepSettings(0.002), rng)
    unseen = rehearsal.disguised(support.random_batch(network, rng, 32), rng)
    before, after = (
        log_softmax(own.run(unseen, KeepOutput()).fetch())
        for own in (Executor(network, ops), trainer.executor)
    )
    return trainer, (np.exp(before) * (before - after)).sum(axis=2).mean()


def test_more_weight_keeps_the_outputs_nearer_and_the_scores_are_those_of_the_new_data():
    (free, far), (held, near) = (rehearsed(Backend(), weight, 60) for weight in (1e-6, 2.0))
    assert near < far / 3
    totals = [trainer.executor.take_totals(trainer.objective) for trainer in (free, held)]
    assert totals[0]["weight"] == totals[1]["weight"] and totals[0]["objective"] > totals[1]["objective"]


def error_of(ops):
    tuned, plain = (support.change(rehearsed(own, 1.0, 3)[0]) for own in (ops, Backend()))
    return support.relative_error(tuned, plain)


def test_the_cpu_rehearses_as_the_reference_does():
    assert error_of(CpuBackend()) < 1e-4


@pytest.mark.cuda_host
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("bf16", 0.1)])
def test_so_does_the_emulated_gpu(precision, tolerance):
    assert error_of(CudaBackend(HostDevice(), precision)) < tolerance


def test_a_model_tells_the_mean_of_the_features_that_it_was_trained_on(corpora, monkeypatch):
    monkeypatch.chdir(corpora / "an4")
    features = np.concatenate([own.features for own in read_utterances("train", None)])
    network = load_model("vosk").network
    for found in (usual_mean(network, ModelFolder(name), "none") for name in ("vosk", "chain")):
        assert np.abs((found - features.mean(axis=0)) / features.std(axis=0)).max() < 0.2
    assert usual_mean(network, ModelFolder("vosk"), "online") is None


def test_an_lda_tells_it_too(tmp_path):
    rng = np.random.default_rng(0)
    transform, mean = rng.normal(size=(8, 8)), rng.normal(0, 20, 4)
    (tmp_path / "lda.mat").write_bytes(
        matrix_bytes(np.column_stack([transform, -transform @ np.tile(mean, 2)]))
    )
    network = network_from_text(
        f"""input dim=4 name=input
        fixed-affine-layer name=lda input=Append(-1,0) affine-transform-file={tmp_path}/lda.mat
        output-layer name=output dim=3"""
    )
    np.testing.assert_allclose(remembered_mean(network), mean, atol=0.01)
