"""Comparing one whole training step of a network."""

import copy
from dataclasses import dataclass

import numpy as np

from components.backends.reference import Backend
from components.checks.agreement import Agreement, worst
from components.formats.files import network_from_text
from components.layers.base.product import Product
from components.layers.batch_norm import BatchNorm
from components.layers.nonlinear import Relu
from components.network.embedding import PoolingLengths, pools_utterances
from components.network.network import Network
from components.network.weights import Weights
from components.objectives.cross_entropy import CrossEntropy, Labels
from components.planner.execution import Executor
from components.planner.minibatch import Minibatch, input_span
from components.steps.call import Mode
from components.training.trainer import StepSettings, Trainer

# Of the objective and of the update. They leave room for deep networks; operations are judged closely.
TOLERANCES = {"fp32": (1e-4, 0.01), "tf32": (2e-3, 0.1), "bf16": (2e-2, 0.4)}
_FAR = 6.0  # from zero, for a sum of about unit variance


def tdnnf(dim: int, bottleneck: int, layers: int, outputs: int) -> Network:
    """Return a TDNN-F with this many factored layers, on 40-dimensional features."""
    sizes = f"dim={dim} bottleneck-dim={bottleneck} dropout-proportion=0.1 l2-regularize=0.01"
    lines = [
        "input dim=40 name=input",
        f"relu-batchnorm-layer name=tdnn input=Append(-1,0,1) dim={dim}",
        *(f"tdnnf-layer name=tdnnf{index} {sizes} time-stride=1" for index in range(layers)),
        f"linear-component name=prefinal dim={bottleneck} orthonormal-constraint=-1.0",
        f"output-layer name=output dim={outputs}",
    ]
    return network_from_text("\n".join(lines))


def mixed_network() -> Network:
    """Return a small network with each kind of layer that reads other frames."""
    lines = (
        "input dim=12 name=input",
        "conv-relu-batchnorm-layer name=a height-in=6 height-out=6 num-filters-out=8 rank-in=4"
        " time-offsets=-1,0,1 height-offsets=-1,0,1",
        "attention-tanh-layer name=b key-dim=4 value-dim=8 num-left-inputs=2 num-right-inputs=1",
        "stats-layer name=c config=mean(-6:1:3:6)",
        "fast-lstmp-layer name=d input=Append(b,c) cell-dim=16 delay=-3 dropout-proportion=0.1",
        "fast-pgru-layer name=e cell-dim=16 delay=6",
        "output-layer name=output dim=20",
    )
    return network_from_text("\n".join(lines))


def random_minibatch(network: Network, size: int, frames: int) -> Minibatch:
    """Return random features and labels, always the same, for `size` chunks of `frames` outputs.

    For a network that pools an utterance, each chunk has one output, which pools `frames` frames.
    """
    extra = (0, 0)
    if pools_utterances(network):
        lengths = PoolingLengths.of(network)
        extra = lengths.extra_context(lengths.shortest + frames - 1)
        frames = 1
    rng = np.random.default_rng(0)
    length = len(input_span(network.context(), frames, 1, extra))
    inputs = {
        name: rng.standard_normal((length if name == "input" else 1, size, network.dims[name]), np.float32)
        for name in network.inputs
    }
    ids = rng.integers(network.dims["output"], size=(frames, size, 1), dtype=np.int32)
    labels = Labels(ids, np.ones(ids.shape, np.float32))
    return Minibatch(
        size, frames, stride=1, inputs=inputs, supervision=labels, l2_count=size, extra_context=extra
    )


@dataclass(frozen=True)
class Outcome:
    """What one training step gave."""

    objective: float  # per frame
    gradient: np.ndarray  # as natural gradient left it
    change: np.ndarray


def steady_weights(network: Network) -> Weights:
    """Return random weights with which two correct backends give nearly the same gradient.

    A ReLU that rounding puts on the other side of zero changes a whole derivative, and in a deep network
    those changes swamp all else. So each one is biased far to one side.
    """
    weights = network.weights.copy()
    rng = np.random.default_rng(0)
    rectified = {
        network.nodes[source].component
        for node in network.nodes.values()
        if node.input and isinstance(network.components.get(node.component), Relu)
        for source in node.input.nodes()
    }
    for name, component in network.components.items():
        if isinstance(component, Product):
            parameters = network.parameters_of(name, weights.parameters)
            columns = component.columns
            parameters[:, :columns] = rng.standard_normal(component.linear.shape, np.float32) / columns**0.5
            if component.has_bias and name in rectified:
                parameters[:, columns] = np.where(np.arange(len(parameters)) % 3, _FAR, -_FAR)
    return weights


def _fitted_statistics(network: Network, parameters: np.ndarray, batch: Minibatch) -> np.ndarray:
    """Return the statistics that these parameters give on this minibatch.

    Those stored in a frozen batch-norm belong to other weights. With them, values grow from layer to layer
    until rounding decides the result.
    """
    thawed = copy.deepcopy(network)
    for component in thawed.components.values():
        if isinstance(component, BatchNorm):
            component.test_mode = False
    executor = Executor(thawed, Backend())
    executor.set_weights(Weights(parameters, np.zeros_like(network.weights.statistics)))
    executor.run(batch, CrossEntropy(), Mode.CALIBRATE)
    return executor.weights().statistics


def take_step(ops: Backend, network: Network, size: int = 8, frames: int = 24) -> Outcome:
    """Take three training steps from the same weights, and return the outcome.

    The gradient and the change are those of the third step, which is the first to be replayed as a graph.
    """
    batch = random_minibatch(network, size, frames)
    weights = steady_weights(network)
    if any(component.has_fixed_statistics for component in network.components.values()):
        weights.statistics[:] = _fitted_statistics(network, weights.parameters, batch)
    rng = np.random.default_rng(0)
    with ops.active():
        executor = Executor(network, ops)
        trainer = Trainer(executor, CrossEntropy())
        for _ in range(3):
            executor.set_weights(weights)
            trainer.step(batch, StepSettings(0.01), rng)
        totals = executor.take_totals(trainer.objective)
        change = executor.weights().parameters - weights.parameters
        return Outcome(totals["objective"] / totals["weight"], ops.to_host(trainer.table.gradient), change)


def compare_steps(tested: Outcome, expected: Outcome, precision: str) -> Agreement:
    """Return the worst agreement of two steps' objectives, gradients and updates."""

    def error(values: np.ndarray, wanted: np.ndarray) -> float:
        return float(np.linalg.norm(values - wanted) / (np.linalg.norm(wanted) or 1))

    tight, loose = TOLERANCES[precision]
    objective = abs(tested.objective - expected.objective) / max(abs(expected.objective), 1)
    return worst(
        [
            Agreement("a step's objective", objective, tight),
            Agreement("a step's gradient", error(tested.gradient, expected.gradient), loose),
            Agreement("a step's update", error(tested.change, expected.change), loose),
        ]
    )
