"""Each operation of the CPU backend against the reference."""

import numpy as np
import pytest

from components.backends.cpu import CpuBackend
from components.backends.cpu.products.processor import Unit, bf16_units
from components.backends.reference import Backend
from components.checks import operations, updates
from components.checks.agreement import compare, largest_error

SHAPES = [(3, 1, 5), (7, 5, 37), (19, 9, 132)]


@pytest.mark.parametrize("backend", [Backend, CpuBackend])
@pytest.mark.parametrize("case", [*operations.CASES, *updates.CASES], ids=lambda case: case.__name__)
def test_agrees_with_the_reference_in_float64(case, backend):
    agreement = compare(case, backend(), SHAPES)
    assert agreement.holds, str(agreement)


@pytest.mark.parametrize("unit", sorted({Unit.PAIRS, *bf16_units()}))
@pytest.mark.parametrize("case", [*operations.CASES, *updates.CASES], ids=lambda case: case.__name__)
def test_agrees_in_bf16(case, unit):
    agreement = compare(case, CpuBackend(1, unit), SHAPES, "bf16")
    assert agreement.holds, str(agreement)


def test_one_wrong_value_or_a_stray_nan_is_a_disagreement():
    expected = np.array([1, 2, np.nan, -4])
    assert largest_error(expected, expected) == 0
    assert largest_error(np.array([2, 2, np.nan, -4]), expected) == 0.25
    assert largest_error(np.array([np.nan, 2, np.nan, -4]), expected) == np.inf
