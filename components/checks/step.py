"""Comparing one whole training step of a network."""

from dataclasses import dataclass

import numpy as np

from components.backends.reference import Backend
from components.checks.agreement import Agreement, worst
from components.formats.files import network_from_text
from components.graph.execute import Executor, Minibatch, input_span
from components.graph.network import Network
from components.layers.affine import Product
from components.objectives.cross_entropy import CrossEntropy, Labels
from components.parameters import Weights
from components.update import StepSettings, Trainer

# Of the objective, and of the update. Rounding puts a few ReLUs on the other side of zero, and each such
# unit changes a whole derivative, so in a deep network the update's error goes as the root of the rounding.
TOLERANCES = {"fp32": (1e-4, 0.05), "tf32": (5e-3, 0.5), "bf16": (3e-2, 0.8)}


def tdnnf(dim: int, bottleneck: int, layers: int, outputs: int) -> Network:
    sizes = f"dim={dim} bottleneck-dim={bottleneck} dropout-proportion=0.1 l2-regularize=0.01"
    lines = [
        "input dim=40 name=input",
        f"relu-batchnorm-layer name=tdnn input=Append(-1,0,1) dim={dim}",
        *(f"tdnnf-layer name=tdnnf{index} {sizes} time-stride=1" for index in range(layers)),
        f"linear-component name=prefinal dim={bottleneck} orthonormal-constraint=-1.0",
        f"output-layer name=output dim={outputs}",
    ]
    return network_from_text("\n".join(lines))


def random_minibatch(network: Network, size: int, frames: int) -> Minibatch:
    rng, length = np.random.default_rng(0), len(input_span(network.context(), frames, 1))
    inputs = {
        name: rng.standard_normal((length if name == "input" else 1, size, network.dims[name]), np.float32)
        for name in network.inputs
    }
    ids = rng.integers(network.dims["output"], size=(frames, size, 1), dtype=np.int32)
    return Minibatch(size, frames, 1, inputs, Labels(ids, np.ones(ids.shape, np.float32)), size)


@dataclass(frozen=True)
class Outcome:
    objective: float  # a frame
    gradient: np.ndarray  # as natural gradient left it
    change: np.ndarray


def _awake(network: Network) -> Weights:
    """Output layers start at zero, and would then send no derivative back."""
    weights, rng = network.weights.copy(), np.random.default_rng(0)
    for name, component in network.components.items():
        if isinstance(component, Product) and not component.linear.any():
            linear = network.parameters_of(name, weights.parameters)[:, : component.columns]
            linear[...] = rng.standard_normal(linear.shape) / component.columns**0.5
    return weights


def take_step(ops: Backend, network: Network, size: int = 8, frames: int = 24) -> Outcome:
    """The third step, which is the first to be replayed as a graph. The two before it leave no change."""
    batch, weights, rng = random_minibatch(network, size, frames), _awake(network), np.random.default_rng(0)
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
