"""Running one case on a backend and on the reference, and judging the difference."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from components.backends.arguments import Control
from components.backends.reference import Backend
from components.matrix.arrays import Array

Shape = tuple[int, int, int]  # times, batch, dim

SINGLE = 2e-5  # for a result of float32 arithmetic
ROUNDING = {"fp32": SINGLE, "tf32": 2e-3, "bf16": 1e-2}  # and for one of reduced precision


@dataclass(frozen=True)
class Agreement:
    name: str
    error: float
    tolerance: float

    @property
    def holds(self) -> bool:
        return self.error <= self.tolerance  # false for NaN

    def __str__(self) -> str:
        return f"{self.name} is off by {self.error:.1e}, where {self.tolerance:.0e} is allowed"


def worst(agreements: Sequence[Agreement]) -> Agreement:
    return max(agreements, key=lambda each: (not each.holds, each.error / each.tolerance))


@dataclass(frozen=True)
class Result:
    values: np.ndarray
    tolerance: float


class Bench:
    """Gives a case the same numbers on either backend, all of them exact in the tested one's types."""

    def __init__(self, ops: Backend, shape: Shape, precision: str) -> None:
        self.ops, self.shape, self.precision = ops, shape, precision
        self.rng = np.random.default_rng(shape)

    @property
    def operand_rounding(self) -> float:
        """Activations are exact in bf16 where that is the precision, so a product loses nothing more."""
        return ROUNDING["tf32"] if self.precision == "tf32" else SINGLE

    def put(self, values: Any, dtype: Any = None) -> Array:
        exact = np.asarray(values, dtype or np.float32)
        return self.ops.to_device(np.ascontiguousarray(exact, dtype or self.ops.dtype))

    def normal(self, *shape: int) -> Array:
        return self.put(self.rng.standard_normal(shape))

    def activations(self, *shape: int, values: np.ndarray | None = None) -> Array:
        values = self.rng.standard_normal(shape or self.shape) if values is None else values
        bits, dropped = (
            np.ascontiguousarray(values, np.float32).view(np.uint32),
            16 * (self.precision == "bf16"),
        )
        return self.ops.to_device(
            (bits >> dropped << dropped).view(np.float32).astype(self.ops.activation_dtype)
        )

    def controls(self, values: dict[Control, float]) -> Array:
        return self.put([values.get(slot, 0) for slot in Control], np.float64)

    def result(self, array: Array, tolerance: float = SINGLE) -> Result:
        values = self.ops.to_host(array)
        return Result(values, max(tolerance, ROUNDING["bf16"] if values.itemsize == 2 else 0))


Case = Callable[[Bench], Iterator[Result]]


def largest_error(values: np.ndarray, expected: np.ndarray) -> float:
    """Relative to the largest expected value. What is not finite must be so in the same places."""
    values, expected = values.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(expected)
    if not np.array_equal(np.isfinite(values), finite):
        return np.inf
    difference = abs(values[finite] - expected[finite]).max(initial=0)
    return float(difference / (abs(expected[finite]).max(initial=0) or 1))


def compare(case: Case, ops: Backend, shapes: Sequence[Shape], precision: str = "fp32") -> Agreement:
    """The case's worst result, against the reference in float64 on the host."""
    agreements = []
    for shape in shapes:
        with ops.active(), np.errstate(all="ignore"):
            tested, expected = (
                list(case(Bench(backend, shape, precision))) for backend in (ops, Backend(dtype=np.float64))
            )
        for own, other in zip(tested, expected, strict=True):
            agreements.append(
                Agreement(case.__name__, largest_error(own.values, other.values), own.tolerance)
            )
    return worst(agreements)
