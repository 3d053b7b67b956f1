"""The check at start-up, which picks the fastest bf16 instructions that are right on this processor."""

from components.backends.cpu import CpuBackend, cache
from components.backends.cpu.products.processor import Unit, bf16_units
from components.checks import operations
from components.checks.agreement import compare

_SHAPES = [(7, 5, 37), (70, 531, 132)]  # the second takes several tiles and blocks


def choose_unit(precision: str, threads: int) -> CpuBackend:
    """Return a CPU backend in bf16 if that is asked for and passes its check, and otherwise in float32."""
    units = bf16_units() if precision in ("bf16", "auto") else []
    is_cold = cache.is_cold()  # before the check compiles anything
    faults = []
    for unit in units:
        ops = CpuBackend(threads, unit)
        agreement = compare(operations.gemm, ops, _SHAPES, "bf16")
        if agreement.holds:
            break
        faults.append(f"bf16 by {unit.name} failed the start-up check ({agreement})")
    else:
        ops = CpuBackend(threads, Unit.FLOATS)
    if precision == "bf16" and not units:
        faults.append("this processor has none of AVX512-BF16, AMX and Arm's BF16")
    for fault in faults:
        ops.warn(f"{fault}; falling back to {'float32' if ops.unit is Unit.FLOATS else ops.name}")
    ops.is_cold = is_cold
    return ops
