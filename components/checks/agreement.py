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
    """The error of one comparison with the reference, and the most that is allowed."""

    name: str
    error: float
    tolerance: float

    @property
    def holds(self) -> bool:
        return self.error <= self.tolerance  # false for NaN

    def __str__(self) -> str:
        return f"{self.name} is off by {self.error:.1e}, where {self.tolerance:.0e} is allowed"


def worst(agreements: Sequence[Agreement]) -> Agreement:
    """Return the agreement whose error is the largest share of its tolerance, failures first."""
    return max(agreements, key=lambda agreement: (not agreement.holds, agreement.error / agreement.tolerance))


@dataclass(frozen=True)
class Result:
    """An array that a case produced, and the relative error that it may have."""

    values: np.ndarray
    tolerance: float


class Bench:
    """The backend, shape and random numbers that a case runs with.

    The numbers are the same on either backend, and all are exact in the tested one's types.
    """

    def __init__(self, ops: Backend, shape: Shape, precision: str) -> None:
        self.ops = ops
        self.shape = shape
        self.precision = precision
        self.rng = np.random.default_rng(shape)

    @property
    def operand_rounding(self) -> float:
        """The tolerance for a product of activations. In bf16 they are exact, so only TF32 rounds them."""
        return ROUNDING["tf32"] if self.precision == "tf32" else SINGLE

    def put(self, values: Any, dtype: Any = None) -> Array:
        """Copy values to the device. With no `dtype` they are rounded to float32, in the backend's type."""
        exact = np.asarray(values, dtype or np.float32)
        return self.ops.to_device(np.ascontiguousarray(exact, dtype or self.ops.dtype))

    def normal(self, *shape: int) -> Array:
        """Return normally distributed values in the parameters' type."""
        return self.put(self.rng.standard_normal(shape))

    def activations(self, *shape: int, values: np.ndarray | None = None) -> Array:
        """Return `values`, or else normally distributed ones, in the activations' type."""
        if values is None:
            values = self.rng.standard_normal(shape or self.shape)
        bits = np.ascontiguousarray(values, np.float32).view(np.uint32)
        if self.precision == "bf16":
            bits = bits & np.uint32(0xFFFF0000)
        return self.ops.to_device(bits.view(np.float32).astype(self.ops.activation_dtype))

    def controls(self, values: dict[Control, float]) -> Array:
        return self.put([values.get(slot, 0) for slot in Control], np.float64)

    def result(self, array: Array, tolerance: float = SINGLE) -> Result:
        """Copy an array to the host as a result. One in bf16 gets at least that type's tolerance."""
        values = self.ops.to_host(array)
        if values.itemsize == 2:
            tolerance = max(tolerance, ROUNDING["bf16"])
        return Result(values, tolerance)


Case = Callable[[Bench], Iterator[Result]]


def largest_error(values: np.ndarray, expected: np.ndarray) -> float:
    """Return the largest difference, relative to the largest expected value.

    It is infinite unless the values that are not finite lie in the same places.
    """
    values = values.astype(np.float64)
    expected = expected.astype(np.float64)
    finite = np.isfinite(expected)
    if not np.array_equal(np.isfinite(values), finite):
        return np.inf
    difference = abs(values[finite] - expected[finite]).max(initial=0)
    return float(difference / (abs(expected[finite]).max(initial=0) or 1))


def compare(case: Case, ops: Backend, shapes: Sequence[Shape], precision: str = "fp32") -> Agreement:
    """Run a case on `ops` and on the reference, in float64 on the host, and return its worst agreement."""
    agreements = []
    for shape in shapes:
        with ops.active(), np.errstate(all="ignore"):
            tested = list(case(Bench(ops, shape, precision)))
            expected = list(case(Bench(Backend(dtype=np.float64), shape, precision)))
        for result, reference in zip(tested, expected, strict=True):
            error = largest_error(result.values, reference.values)
            agreements.append(Agreement(case.__name__, error, result.tolerance))
    return worst(agreements)
