"""Small networks, minibatches and checks that the component tests share."""

import copy
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from components.backends.cpu import CpuBackend
from components.backends.reference import Backend
from components.formats.files import network_from_text
from components.objectives.base import Objective, Scorer
from components.objectives.cross_entropy import CrossEntropy, Labels
from components.objectives.outputs import KeepOutput
from components.planner.execution import Executor
from components.planner.minibatch import Minibatch, input_span
from components.rounding import ceil_div
from components.steps.call import Mode, rows
from components.training.trainer import StepSettings, Trainer
from storage.kaldi.wire import Writer

TDNNF = """
input dim=13 name=input
relu-batchnorm-layer name=tdnn1 input=Append(-1,0,1) dim=72 l2-regularize=0.01
tdnnf-layer name=tdnnf2 dim=72 bottleneck-dim=18 time-stride=1 l2-regularize=0.01 {extra}
tdnnf-layer name=tdnnf3 dim=72 bottleneck-dim=18 time-stride=0 l2-regularize=0.01 {extra}
tdnnf-layer name=tdnnf4 dim=72 bottleneck-dim=18 time-stride=3 l2-regularize=0.01 {extra}
linear-component name=prefinal-l dim=21 orthonormal-constraint=-1.0
prefinal-layer name=prefinal big-dim=50 small-dim=21
output-layer name=output dim=37 param-stddev=0.1 l2-regularize=0.005
"""


def tdnnf(dropout=None, seed=0):
    return network_from_text(TDNNF.format(extra=f"dropout-proportion={dropout}" if dropout else ""), seed)


def relative_error(value, expected):
    return np.linalg.norm(np.asarray(value, float) - expected) / np.linalg.norm(np.asarray(expected, float))


def randomize(network, seed=0):
    """Give every parameter a value, and batch-norm some statistics."""
    rng = np.random.default_rng(seed)
    for component in network.components.values():
        for array in (getattr(component, "linear", None), getattr(component, "bias", None)):
            if array is not None and not array.any():
                array[...] = 0.3 * rng.standard_normal(array.shape)
    executor = Executor(network, Backend())
    executor.run(random_batch(network, rng, 8, 12), KeepOutput(), Mode.CALIBRATE)
    network.weights.assign(executor.weights())
    return network


def random_batch(network, rng, size=5, frames=7, stride=1, extra=(0, 0)):
    length = len(input_span(network.context(), frames, stride, extra))
    inputs = {
        name: rng.standard_normal((length if name == "input" else 1, size, network.dims[name]), np.float32)
        for name in network.inputs
    }
    ids = rng.integers(network.dims["output"], size=(frames, size, 1), dtype=np.int32)
    return Minibatch(size, frames, stride, inputs, Labels(ids, np.ones(ids.shape, np.float32)), size, extra)


def forward(network, batch, ops=None, mode=Mode.TEST):
    return Executor(network, ops or CpuBackend(), debug=True).run(batch, KeepOutput(), mode).fetch()


def compute_utterance(network, features, ops=None, stride=1, **others):
    """The output for a whole utterance, whose edges are repeated for context as Kaldi does."""
    frames = ceil_div(len(features), stride)
    picked = np.clip(input_span(network.context(), frames, stride), 0, len(features) - 1)
    inputs = {"input": features[picked, None], **others}
    return forward(network, Minibatch(1, frames, stride, inputs), ops)[:, 0]


def train(network, batches, ops, settings=None, objective=None, debug=False, fuse=True, **options):
    """The trainer after one step on each batch."""
    trainer = Trainer(Executor(network, ops, debug, fuse), objective or CrossEntropy(), **options)
    rng = np.random.default_rng(0)
    for batch in batches:
        trainer.step(batch, settings or StepSettings(0.002), rng)
    return trainer


def change(trainer):
    return trainer.executor.weights().parameters - trainer.executor.network.weights.parameters


class Projection(Objective):
    """The dot product of the output with fixed numbers, which are then its derivative."""

    def scorer(self, ops, frames, batch, capacity):
        return _Projector(ops)


class _Projector(Scorer):
    def __init__(self, ops):
        self.ops = ops

    def feed(self, supervision):
        self.direction = supervision

    def record(self, arena, heads: Mapping, totals):
        head = heads["output"]

        def score():
            totals[1] += (head.value * self.direction).sum()
            if head.derivative is not None:
                rows(head.derivative)[...] = rows(self.direction)

        self.ops.emit(score)


def check_gradient(network, batch, objective=None, tolerance=1e-6):
    """Compare the float64 gradient with central differences, in a random direction a component."""
    network, rng = copy.deepcopy(network), np.random.default_rng(1)
    if objective is None:
        direction = rng.standard_normal((batch.frames, batch.size, network.dims["output"]))
        objective, batch = (
            Projection(),
            replace(batch, supervision=direction),
        )
    executor = Executor(network, Backend(dtype=np.float64), debug=True)
    trainer = Trainer(executor, objective, natural_gradient=False)
    start = executor.parameters.copy()

    def score(parameters):
        executor.set_weights(network.weights)
        executor.parameters[:] = parameters
        trainer.step(batch, StepSettings(0.0), np.random.default_rng(0))
        return executor.take_totals(objective)["objective"]

    score(start)
    gradient = trainer.table.gradient.copy()
    for name in dict.fromkeys(trainer.blocks):
        step = np.zeros_like(start)
        own = network.parameters_of(name, step)
        own[...] = 1e-7 * rng.standard_normal(own.shape)
        measured, predicted = (score(start + step) - score(start - step)) / 2, gradient @ step
        typical = 1e-7 * np.linalg.norm(network.parameters_of(name, gradient))
        assert typical > 0, name
        assert abs(measured - predicted) < tolerance * typical + 1e-13, name


def write_ark(path, matrices):
    with path.open("wb") as stream:
        for key, matrix in matrices.items():
            stream.write(f"{key} ".encode())
            Writer.open(stream, True).matrix(matrix)


def kaldi_egs(kaldi, folder, network, steps, size=6, frames=10, seed=0, extra=(0, 0)):
    """Minibatches, and the same data in folder/egs as Kaldi's merged examples."""
    rng, (left, right) = np.random.default_rng(seed), np.add(network.context(), extra)
    dim, classes = network.dims["input"], network.dims["output"]
    mixing = rng.standard_normal((dim, dim)) / dim**0.5
    features = (rng.standard_normal((steps * size, frames, dim)) @ mixing).astype(np.float32)
    labels = (features @ rng.standard_normal((dim, classes))).argmax(axis=2).astype(np.int32)
    write_ark(folder / "feats.ark", {f"u{index:05}": matrix for index, matrix in enumerate(features)})
    (folder / "ali").write_text(
        "".join(f"u{i:05} {' '.join(map(str, row))}\n" for i, row in enumerate(labels))
    )
    kaldi(
        f"nnet3-get-egs --num-pdfs={classes} --num-frames={frames}"
        f" --left-context={left} --right-context={right}"
        " --compress=false ark:feats.ark 'ark:ali-to-post ark:ali ark:- |' ark:- |"
        f" nnet3-merge-egs --minibatch-size={size} ark:- ark:egs",
        cwd=folder,
    )
    padded = np.pad(features, ((0, 0), (left, right), (0, 0)), "edge")
    batches = []
    for start in range(0, steps * size, size):
        ids = np.ascontiguousarray(labels[start : start + size].T[:, :, None])
        inputs = {"input": padded[start : start + size].transpose(1, 0, 2).copy()}
        batches.append(
            Minibatch(size, frames, 1, inputs, Labels(ids, np.ones(ids.shape, np.float32)), size, extra)
        )
    return batches
