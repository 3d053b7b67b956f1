"""Asking the cache for what comes next, a few lines at each turn of a tile's loop.

A burst of requests would fill the core's few buffers for misses, and stall the arithmetic behind it.
So the lines are first listed. A `Queue` is the address of the next entry, that of the end, and the bytes of
entries to take at each turn.
"""

from typing import Any

from llvmlite import ir
from numba.core import cgutils

from components.backends.cpu.jit import ceil_div, kernel
from components.backends.cpu.products.moves import addresses_at
from components.backends.cpu.products.vector_code import LONG, Code

Queue = tuple[int, int, int]
LIST_BYTES = 64 << 10  # lines past its end are not asked for


@kernel
def list_lines(start: int, end: int, source: int, size: int) -> int:
    """Add the lines that hold these bytes to the list from `start` to `end`, and return its new end."""
    first = source & -64
    entries = addresses_at(end)
    count = min((source + size - first + 63) >> 6, (start + LIST_BYTES - end) >> 3)
    for line in range(count):
        entries[line] = first + 64 * line
    return end + 8 * count


@kernel
def pace(start: int, end: int, turns: int) -> int:
    """Return the bytes of entries to take at each turn, so that the list lasts `turns` turns."""
    return 8 * ceil_div((end - start) >> 3, turns)


def write_turn(code: Code, queue: list[ir.Value], turn: Any) -> None:
    """Generate the code that prefetches one turn's share of the queue."""
    builder = code.builder
    start, end, share = queue
    first = code.at(start, share, turn)
    last = builder.add(first, share)
    last = builder.select(builder.icmp_signed("<", last, end), last, end)
    with cgutils.for_range_slice(builder, first, last, LONG(8)) as (entry, _):
        code.prefetch(code.load(entry, LONG))
