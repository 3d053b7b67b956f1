"""What follows the backward pass, as a chain of stages. Each records its operations into the program."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from components.backends.arguments import UpdateTable
from components.backends.natural_gradient import PreconditionedGradient, Preconditioner
from components.backends.reference import Backend
from components.matrix.arrays import Array
from components.network.network import Network


@dataclass(frozen=True)
class Update:
    """All that a stage may read or change."""

    ops: Backend
    network: Network
    table: UpdateTable
    trained: Sequence[str]  # the names of the components that are trained
    preconditioned: Sequence[PreconditionedGradient]  # the matrices that measured this minibatch
    projections: Sequence[tuple[Array, Array]]  # each of their sides' Gram matrix, and its H
    due: Sequence[tuple[Preconditioner, int]]  # the estimates to refresh, and the rows that each measured


def precondition(update: Update) -> None:
    """Apply natural gradient to the gradients of the weight matrices."""
    update.ops.grams(update.projections)
    update.ops.precondition(update.preconditioned)


def adjust_gradients(update: Update) -> None:
    """Let each trained component change its finished gradient."""
    for name in update.trained:
        gradient = update.network.parameters_of(name, update.table.gradient)
        update.network.components[name].before_update(update.ops, gradient)


def change_parameters(update: Update) -> None:
    """Add the gradient to the parameters, with L2, max-change and momentum.

    It is one operation, to save passes over memory. `backends.update_reference` spells out its parts.
    """
    update.ops.update(update.table)


def limit_parameters(update: Update) -> None:
    """Let each trained component constrain its new parameters, as nnet1's max-norm does."""
    for name in update.trained:
        parameters = update.network.parameters_of(name, update.table.parameters)
        update.network.components[name].after_update(update.ops, parameters)


def refresh_estimates(update: Update) -> None:
    """Update those of natural gradient's estimates that are due."""
    update.ops.refresh(update.due)


STAGES: tuple[Callable[[Update], None], ...] = (
    precondition,
    adjust_gradients,
    change_parameters,
    limit_parameters,
    refresh_estimates,
)
