"""c = alpha a b + beta addend, on one thread.

A block of b is packed, and stays in the second cache. Strips of a pass by it, and each is fetched while the
one before is multiplied. BLAS packs whole blocks of both first, and with a thin side it then waits on memory.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from components import rounding
from components.backends.arguments import layout
from components.backends.cpu.jit import ceil_div, f32, kernel
from components.backends.cpu.products import amx
from components.backends.cpu.products.fetching import LIST_BYTES, Queue, list_lines, pace
from components.backends.cpu.products.moves import finish_bf16, finish_floats
from components.backends.cpu.products.packing import (
    OPERAND,
    Alternate,
    describe,
    has_contiguous_depth,
    list_block,
    pack_left,
    pack_lines,
    pack_right,
)
from components.backends.cpu.products.processor import FEATURES, WIDTH, Unit
from components.backends.cpu.products.tiles import (
    LINE,
    MAX_WORDS,
    PANEL,
    ROWS,
    SPARE,
    TURN,
    multiply_floats,
    multiply_pairs,
)

# The words that stay in the second cache, beside what streams by. A processor with AMX has 2 MB of it.
RESIDENT = 1024 * (200 if "amx-tile" in FEATURES else 80 if WIDTH == 16 else 64)
_MIN_WORDS = 256  # of depth at a time; less would pass over the result too often
_TRANSPOSED_STRIP = 48  # whole tiles, and whole cache lines
_TRANSPOSED_WORDS = 64  # this much of the whole operand, and the next, fit in the second cache
_FLOATS = int(Unit.FLOATS)
_AMX = int(Unit.AMX)

# A thread's scratch holds a tile of sums, left rows, room to transpose in, lines to fetch, and right panels.
LEFT = amx.SIDE * SPARE
TURNING = LEFT + 64 * LINE
LIST = TURNING + 64 * LINE
RIGHT = LIST + LIST_BYTES

_MATRIX = [("address", "i8"), ("size", "i8"), ("down", "i8")]  # in bytes
_SIZES = [("rows", "i8"), ("columns", "i8"), ("depth", "i8")]
# A product's arguments as one record, which Numba unpacks far faster than as many numbers.
PLAN = np.dtype(
    [
        ("c", _MATRIX),
        ("addend", _MATRIX),
        ("a", OPERAND),
        ("b", OPERAND),
        ("whole", _SIZES),
        ("block", _SIZES),  # what is worked on at a time
        ("panel", "i8"),  # the columns of b in a panel
        ("unit", "i8"),
        ("scratch", "i8"),
        ("shapes", "i8"),  # the address of amx.SHAPES
        ("right", "i8"),  # where b's first packed block lies
        ("right_step", "i8"),  # the bytes to the next; 0 if each takes the place of the last
        ("packs", "i8"),  # 0 if they are there already
        ("alpha", "f4"),
        ("beta", "f4"),
    ]
)


@kernel
def _line_bytes(plan: Any, columns: int) -> int:
    return 4 * (amx.SIDE if plan.unit == _AMX else WIDTH * ceil_div(columns, WIDTH))


@kernel
def _finish(plan: Any, c: tuple, shape: tuple, beta: np.float32) -> None:
    """Scale a tile of sums in scratch, add the addend, and store the result in `c`."""
    target, target_down, addend, addend_down = c
    height, width = shape
    size = plan.c.size
    scales = plan.alpha, beta
    for row in range(height):
        for column in range(0, width, WIDTH):
            sums = plan.scratch + row * SPARE + 4 * column
            plus = addend + row * addend_down + size * column if beta else 0
            places = target + row * target_down + size * column, sums, plus, width - column
            if size == 4:
                finish_floats(places, scales)
            else:
                finish_bf16(places, scales)


@kernel
def _tile(plan: Any, c: tuple, shape: tuple, operands: tuple, beta: np.float32, queue: Queue) -> None:
    """Multiply one tile. It goes through scratch if it overhangs `c`, is rounded, or is scaled on AMX."""
    target, target_down, addend, addend_down = c
    height, width = shape
    left, panel, words = operands
    scratch = plan.scratch
    alpha = plan.alpha
    if plan.unit == _AMX:
        direct = plan.c.size == 4 and height == width == amx.SIDE and alpha == 1 and beta in (0, 1)
        where = (target, target_down, addend * (beta == 1), addend_down) if direct else (scratch, SPARE, 0, 0)
        amx.multiply(where, (left[0], left[1], panel, words), queue)
    else:
        direct = plan.c.size == 4 and height == ROWS and width % WIDTH == 0
        where, scales = (c, (alpha, beta)) if direct else ((scratch, SPARE, 0, 0), (f32(1), f32(0)))
        factors = *left, panel, ceil_div(width, WIDTH), words, 0
        if plan.unit == _FLOATS:
            multiply_floats(where, factors, scales, queue)
        else:
            multiply_pairs(where, factors, scales, queue)
    if not direct:
        _finish(plan, c, shape, beta)


@kernel
def _list_upcoming(plan: Any, top: int, first: int, width: int, step: int, depth: int) -> int:
    """List the cache lines to prefetch during this strip, and return the end of the list.

    Memory gives long runs fastest, so transposed operands go by depth.
    """
    start = plan.scratch + LIST
    rows = plan.whole.rows
    strip = plan.block.rows
    c = plan.c
    if has_contiguous_depth(plan.a):
        height = min(strip, rows - top - strip)
        end = list_block(start, start, plan.a, (top + strip, height, step, depth))
        for row in range(top + strip, top + strip + height):
            end = list_lines(start, end, c.address + row * c.down + c.size * first, c.size * width)
        return end
    later = min(depth, plan.whole.depth - step - depth)
    done = later * top // rows
    due = later * min(top + strip, rows) // rows
    end = list_block(start, start, plan.a, (0, rows, step + depth + done, due - done))
    if not has_contiguous_depth(plan.b):
        end = list_block(start, end, plan.b, (first, width, step + depth + done, due - done))
    return end


@kernel
def _stage_left(plan: Any, block: tuple, words: int) -> tuple[int, int, int]:
    """Pack a strip of `a` unless tiles can read it in place. Return its address, and bytes down and along."""
    top, height, step, depth = block
    a = plan.a
    left = plan.scratch + LEFT
    pairs = plan.unit != _FLOATS
    if has_contiguous_depth(a):
        address = a.address + top * a.outer + a.size * step
        is_whole = height == plan.block.rows and a.size * depth == 4 * words
        # AMX loads a row that straddles two cache lines at half the speed.
        if is_whole and (plan.unit != _AMX or (address | a.outer) % 64 == 0):
            return address, a.outer, 4
    elif plan.unit != _AMX:
        pack_lines(left, 4 * _TRANSPOSED_STRIP, a, block, words, pairs)
        return left, 4, 4 * _TRANSPOSED_STRIP
    pack_left(left, plan.scratch + TURNING, a, block, words, pairs)
    return left, LINE, 4


@kernel
def _pass_strips(plan: Any, right: int, first: int, width: int, step: int, depth: int, words: int) -> None:
    """Multiply all of a's rows at this depth by the packed panels, a strip at a time."""
    c = plan.c
    rows = plan.whole.rows
    strip = plan.block.rows
    scratch = plan.scratch
    addend, beta = (plan.c, f32(1)) if step else (plan.addend, plan.beta)
    tall, turns = (amx.SIDE, words // amx.WORDS) if plan.unit == _AMX else (ROWS, words // TURN)
    for top in range(0, rows, strip):
        height = min(strip, rows - top)
        left, down, along = _stage_left(plan, (top, height, step, depth), words)
        entry = scratch + LIST
        end = _list_upcoming(plan, top, first, width, step, depth)
        share = pace(entry, end, turns * ceil_div(height, tall) * ceil_div(width, plan.panel))
        for row in range(0, height, tall):
            for at in range(0, width, plan.panel):
                to = c.address + (top + row) * c.down + c.size * (first + at)
                plus = addend.address + (top + row) * addend.down + c.size * (first + at)
                shape = min(tall, height - row), min(plan.panel, width - at)
                operands = (left + row * down, down, along), right + 4 * at * words, words
                _tile(plan, (to, c.down, plus, addend.down), shape, operands, beta, (entry, end, share))
                entry += share * turns


@kernel
def _multiply(plans: np.ndarray) -> None:
    """Compute the whole product that plans[0] describes, a block of b at a time."""
    plan = plans[0]
    whole = plan.whole
    block = plan.block
    pairs = plan.unit != _FLOATS
    unit = amx.WORDS if plan.unit == _AMX else TURN
    right = plan.right
    if plan.unit == _AMX:
        amx.configure((plan.shapes,))
    for first in range(0, whole.columns, block.columns):
        for step in range(0, whole.depth, block.depth):
            width = min(block.columns, whole.columns - first)
            depth = min(block.depth, whole.depth - step)
            words = unit * ceil_div(depth, unit * (1 + pairs))
            for at in range(0, width * plan.packs, plan.panel):
                into, count = right + 4 * at * words, min(plan.panel, width - at)
                part = first + at, count, step, depth
                pack_right(into, _line_bytes(plan, count), plan.scratch + TURNING, plan.b, part, words, pairs)
            _pass_strips(plan, right, first, width, step, depth, words)
            right += plan.right_step
    if plan.unit == _AMX:
        amx.release()


def evenly(total: int, limit: int, unit: int = 1) -> int:
    """Return the multiple of `unit`, up to `limit`, that cuts `total` into the fewest, most equal parts."""
    units = rounding.ceil_div(total, unit)
    parts = rounding.ceil_div(units, max(limit // unit, 1))
    return unit * rounding.ceil_div(units, parts)


def new_scratch() -> np.ndarray:
    """Return one thread's scratch, aligned to a cache line."""
    raw = np.zeros(RIGHT // 4 + RESIDENT + 2 * WIDTH, np.float32)
    return raw[-raw.ctypes.data % 64 // 4 :]


def make_plan(c: np.ndarray, addend: np.ndarray | None, scratch: np.ndarray, **fields: Any) -> np.ndarray:
    """Return a PLAN for writing to c, with `fields` set as well.

    The addend is one contiguous row for all the rows of c. With None, it is c itself.
    """
    plan = np.zeros(1, PLAN)
    target = c.ctypes.data, c.itemsize, c.strides[0]
    plan["c"] = target
    plan["addend"] = target if addend is None else (addend.ctypes.data, c.itemsize, 0)
    plan["scratch"] = scratch.ctypes.data
    plan["shapes"] = amx.SHAPES.ctypes.data
    plan["right"] = scratch.ctypes.data + RIGHT
    plan["packs"] = True
    for name, value in fields.items():
        plan[name] = value
    return plan


class Product:
    """A call that computes c = alpha a b + beta addend, with its blocking worked out once.

    With `alternates`, the operands span twice the depth that is multiplied, as `Alternate` says.
    """

    def __init__(
        self,
        c: np.ndarray,
        a: np.ndarray,
        b: np.ndarray,
        scratch: np.ndarray,
        alpha: float = 1.0,
        beta: float = 0.0,
        addend: np.ndarray | None = None,
        unit: Unit = Unit.FLOATS,
        alternates: tuple[Alternate, Alternate] | None = None,
    ) -> None:
        self._arrays = c, a, b, addend, scratch  # keeps their memory alive
        rows, columns = c.shape
        inner = len(b)
        per_word = 1 if unit is Unit.FLOATS else 2
        left, right = alternates or (None, None)
        inner = (inner + left.run) // 2 if left else inner
        strip = ROWS
        words = min(max(RESIDENT // columns, _MIN_WORDS), MAX_WORDS)
        if layout(a)[0]:
            strip = _TRANSPOSED_STRIP
            words = _TRANSPOSED_WORDS * (2 if unit is Unit.AMX else 1)
        depth = per_word * evenly(rounding.ceil_div(inner, per_word), words, amx.WORDS)
        panel = evenly(columns, PANEL, WIDTH)
        if unit is Unit.AMX:
            panel = strip = amx.SIDE
        block = strip, evenly(columns, RESIDENT * per_word // depth, panel), depth
        operands = {"a": describe(a, left), "b": describe(b.T, right), "alpha": alpha, "beta": beta}
        self._plan = make_plan(
            c, addend, scratch, whole=(rows, columns, inner), block=block, panel=panel, unit=unit, **operands
        )

    def hold(self, take: Callable[[tuple[int]], np.ndarray], held: np.ndarray | None) -> np.ndarray:
        """Share the packed b among several products, and return the memory that holds it.

        The first passes None, and packs all of b into memory from `take`. The rest pass what that one
        returned.
        """
        plan = self._plan[0]
        _, columns, depth = plan["whole"].item()
        _, width, step = plan["block"].item()
        blocks = rounding.ceil_div(columns, width) * rounding.ceil_div(depth, step)
        size = width * step
        self._held = take((blocks * size,)) if held is None else held
        plan["right"] = self._held.ctypes.data
        plan["right_step"] = 4 * size
        plan["packs"] = held is None
        return self._held

    def __call__(self) -> None:
        _multiply(self._plan)
