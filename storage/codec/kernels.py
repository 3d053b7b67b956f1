"""The CompressedMatrix codec, as Numba kernels over raw addresses. `binding` is their caller.

Equal bytes need Kaldi's exact mix of float and double arithmetic, so every cast here matters, and
fastmath is off. The loops are branch-free so that LLVM vectorises them. They allocate nothing, raise
nothing and call no runtime, which lets `native` load their machine code without Numba.
"""

# Inside a kernel, Numba's types are casts, which mypy does not know.
# mypy: disable-error-code="arg-type, operator, type-var, assignment, call-overload"

from typing import Any

from numba import extending, float32, float64, int16, int32, int64, njit, uint8, uint16, uint32, uint64
from numba.core import cgutils, types

intrinsic: Any = extending.intrinsic
kernel: Any = njit(error_model="numpy", _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)

GROUP = 8  # columns handled together, so that each row's cache line is visited few times
PAD = 64  # Loops over a column run on to a multiple of this, as their scalar ends would be slow.


@intrinsic
def pointer_to(_: Any, address: Any, kind: Any) -> Any:
    """The address as a pointer to `kind`."""
    pointer = types.CPointer(kind.instance_type)

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(pointer))

    return pointer(int64, kind), build


@intrinsic
def stack_tables(_: Any) -> Any:
    """The address of room on the stack for GROUP tables of 256 floats."""

    def build(context: Any, builder: Any, *_: Any) -> Any:
        room = cgutils.alloca_once(builder, context.get_value_type(float32), size=GROUP * 256)
        return builder.ptrtoint(room, context.get_value_type(int64))

    return int64(), build


@kernel
def extremes(source: int, count: int) -> Any:
    """The least and greatest value. Floats are ordered as integers, which puts any NaN at one end."""
    bits = pointer_to(source, int32)
    values = pointer_to(source, float32)
    low = int32(0x7FFFFFFF)
    high = int32(-0x80000000)
    for i in range(count):
        key = int32(bits[i] ^ ((bits[i] >> 31) & 0x7FFFFFFF))
        low = min(low, key)
        high = max(high, key)
    pair = stack_tables()
    pointer_to(pair, int32)[0] = low ^ ((low >> 31) & 0x7FFFFFFF)
    pointer_to(pair, int32)[1] = high ^ ((high >> 31) & 0x7FFFFFFF)
    least = pointer_to(pair, float32)[0]
    greatest = pointer_to(pair, float32)[1]
    if least == 0:  # Of 0 and -0, Kaldi keeps whichever comes first.
        for i in range(count):
            if values[i] == 0:
                return values[i], greatest
    return least, greatest


@kernel
def to_level(value: Any, lowest: Any, span: Any, top: Any) -> Any:
    """Quantise a value to an integer from 0 to `top`, rounding as Kaldi does."""
    share = (value - lowest) / span
    share = share if share < float32(1) else float32(1)
    share = share if share > float32(0) else float32(0)
    scaled = share * top
    whole = int32(scaled)
    return int32(whole + (scaled - float32(whole) > float32(0.501)))  # equals adding 0.499 in double


@kernel
def from_level(level: Any, lowest: Any, span: Any) -> Any:
    """The value of a 16-bit level."""
    return lowest + span * float32(1 / 65535) * float32(level)


@kernel
def two_ranks(levels: int, count: int, first: int, second: int) -> Any:
    """The levels that would be at the places `first` and `second` if they were sorted.

    They are found bit by bit, because counting vectorises and sorting does not.
    """
    a = b = -32768
    for bit in range(15, -1, -1):
        try_a = int16(a + (1 << bit))
        try_b = int16(b + (1 << bit))
        below_a = below_b = 0
        for start in range(0, count, 16384):  # 16-bit counters fill twice the lanes
            block = pointer_to(levels + 2 * start, int16)
            count_a = count_b = int16(0)
            for i in range(min(count - start, 16384)):
                count_a = int16(count_a + (block[i] < try_a))
                count_b = int16(count_b + (block[i] < try_b))
            below_a += count_a
            below_b += count_b
        a += (below_a <= first) << bit
        b += (below_b <= second) << bit
    return a + 32768, b + 32768


@kernel
def quartiles(column: int, rows: int, padded: int, lowest: Any, span: Any, scratch: int) -> Any:
    """The 16-bit levels of a column's minimum, first and third quartiles, and maximum.

    Quantising keeps order, so the quartiles of the levels are the levels of the quartiles.
    """
    values = pointer_to(column, float32)
    levels = pointer_to(scratch, int16)
    for i in range(rows, padded):
        values[i] = values[0]
    for i in range(padded):
        levels[i] = to_level(values[i], lowest, span, float32(65535)) - 32768
    low = int16(32767)
    high = int16(-32768)
    for i in range(padded):
        low = min(low, levels[i])
        high = max(high, levels[i])
    for i in range(rows, padded):
        levels[i] = 32767
    first, second = (rows // 4, 3 * (rows // 4)) if rows > 4 else (1, 2)
    lower, upper = two_ranks(scratch, padded, first, second)
    q0 = min(low + 32768, 65532)
    q25 = min(max(lower if rows > 1 else 0, q0 + 1), 65533)
    q75 = min(max(upper if rows > 2 else 0, q25 + 1), 65534)
    return q0, q25, q75, max(high + 32768 if rows > 3 else 0, q75 + 1)


@kernel
def quartile_values(header: int, lowest: Any, span: Any) -> Any:
    """The four values that a column's header stands for."""
    levels = pointer_to(header, uint16)
    return (
        from_level(levels[0], lowest, span),
        from_level(levels[1], lowest, span),
        from_level(levels[2], lowest, span),
        from_level(levels[3], lowest, span),
    )


@kernel
def encode_column(column: int, rows: int, points: Any, target: int) -> None:
    """Write a column's one-byte codes, given its four `quartile_values` as `points`."""
    values = pointer_to(column, float32)
    codes = pointer_to(target, uint8)
    p0, p25, p75, p100 = points
    for i in range(rows):
        value = values[i]
        low = value < p25
        middle = value < p75
        start = p0 if low else (p25 if middle else p75)
        end = p25 if low else (p75 if middle else p100)
        steps = float32(64) if low else (float32(128) if middle else float32(63))
        base = int32(0) if low else (int32(64) if middle else int32(192))
        step = (value - start) / (end - start) * steps
        # Where two quartiles round to one float, Kaldi's cast of NaN or infinity gives the lowest code.
        step = step if (step > float32(0)) & (step < float32(2**31)) else float32(0)
        step = step if step < steps else steps
        codes[i] = base + int32(step + float32(0.49999997))  # equals adding 0.5 in double


@kernel
def encode_by_column(
    source: int, rows: int, columns: int, lowest: Any, span: Any, body: int, scratch: int
) -> None:
    """Write the body of a `CM` blob: every column's header, and then every column's codes."""
    gathered = pointer_to(scratch, float32)
    padded = (rows + PAD - 1) // PAD * PAD
    stride = padded + 16  # keeps the columns out of each other's cache sets
    for first in range(0, columns, GROUP):
        width = min(GROUP, columns - first)
        for row in range(rows):
            values = pointer_to(source + 4 * (row * columns + first), float32)
            if width == GROUP:
                for k in range(GROUP):
                    gathered[k * stride + row] = values[k]
            else:
                for k in range(width):
                    gathered[k * stride + row] = values[k]
        for k in range(width):
            column = scratch + 4 * k * stride
            header = body + 8 * (first + k)
            levels = pointer_to(header, uint16)
            column_levels = quartiles(column, rows, padded, lowest, span, scratch + 4 * GROUP * stride)
            levels[0], levels[1], levels[2], levels[3] = column_levels
            codes = body + 8 * columns + (first + k) * rows
            # The padding's codes spill into the next column, which is written later, or past the blob.
            encode_column(column, padded, quartile_values(header, lowest, span), codes)


def encode(source: int, rows: int, columns: int, method: int, target: int, scratch: int) -> int:
    """Write the blob at `target` and return its size, or -1 if the values or their span are not finite."""
    count = rows * columns
    lowest, highest = extremes(source, count)
    if not (lowest - lowest == 0 and highest - highest == 0):
        return -1
    if highest == lowest:
        highest = float32(float64(lowest) + (1.0 + abs(float64(lowest))))
    span = highest - lowest
    if method == 1:
        method = 2 if rows > 8 else 3
    elif method == 4:
        lowest = float32(-32768)
        span = float32(65535)
    elif method >= 6:
        lowest = float32(0)
        span = float32(255 if method == 6 else 1)
    if span - span != 0:
        return -1

    token = pointer_to(target, uint8)
    header = target + (3 if method == 2 else 4)
    token[0] = 67  # "CM2" or "CM3"
    token[1] = 77
    token[2] = 50 if method <= 4 else 51
    token[header - target - 1] = 32
    pointer_to(header, float32)[0] = lowest
    pointer_to(header, float32)[1] = span
    pointer_to(header, int32)[2] = rows
    pointer_to(header, int32)[3] = columns
    body = header + 16
    values = pointer_to(source, float32)
    if method == 2:
        encode_by_column(source, rows, columns, lowest, span, body, scratch)
        return body - target + 8 * columns + count
    if method <= 4:
        for i in range(count):
            pointer_to(body, uint16)[i] = to_level(values[i], lowest, span, float32(65535))
        return body - target + 2 * count
    for i in range(count):
        pointer_to(body, uint8)[i] = to_level(values[i], lowest, span, float32(255))
    return body - target + count


@kernel
def interpolate(start: Any, end: Any, step: int, width: float) -> Any:
    """The value `step` steps from `start` towards `end`, where a step is `width` of the way."""
    return float32(float64(start) + float64((end - start) * float32(int32(step))) * width)


@kernel
def fill_table(points: Any, target: int) -> None:
    """Write the value of each of a column's 256 codes."""
    table = pointer_to(target, float32)
    p0, p25, p75, p100 = points
    # Each loop is a whole number of vectors. Code 192 belongs to the middle range, which is written later.
    for step in range(64):
        table[192 + step] = interpolate(p75, p100, step, 1 / 63)
    for step in range(1, 129):
        table[64 + step] = interpolate(p25, p75, step, 1 / 128)
    for step in range(1, 65):
        table[step] = interpolate(p0, p25, step, 1 / 64)
    table[0] = interpolate(p0, p25, 0, 1 / 64)


@kernel
def look_up_group(tables: int, row_codes: int, height: int, target: int) -> None:
    """Decode one row of GROUP columns. The floats move as pairs of integers, which halves the stores."""
    bits = pointer_to(tables, uint32)
    codes = pointer_to(row_codes, uint8)
    out = pointer_to(target, uint64)
    for pair in range(GROUP // 2):
        left = uint64(bits[512 * pair + codes[2 * pair * height]])
        right = uint64(bits[512 * pair + 256 + codes[(2 * pair + 1) * height]])
        out[pair] = left | right << uint64(32)


def decode(
    blob: int, size: int, first_row: int, first_column: int, whole_rows: int,
    target: int, rows: int, columns: int, row_stride: int, column_stride: int,
) -> int:  # fmt: skip
    """Decode a block, with rows clamped to the matrix. Returns 0 if the blob does not hold the block."""
    token = pointer_to(blob, uint8)
    if size < 20 or token[0] != 67 or token[1] != 77:
        return 0
    by_column = token[2] == 32
    two_byte = token[2] == 50
    header = blob + (3 if by_column else 4)
    lowest = pointer_to(header, float32)[0]
    span = pointer_to(header, float32)[1]
    height = int64(pointer_to(header, int32)[2])
    width = int64(pointer_to(header, int32)[3])
    body = header + 16
    needed = width * (8 + height) if by_column else width * height * (2 if two_byte else 1)
    if height <= 0 or width <= 0 or blob + size - body != needed:
        return 0
    if first_column < 0 or first_column + columns > width or (whole_rows and columns != width):
        return 0

    if not by_column:
        step = float32(float64(span) * (1 / 65535 if two_byte else 1 / 255))
        for row in range(rows):
            start = min(max(first_row + row, 0), height - 1) * width + first_column
            for k in range(columns):
                level = (
                    pointer_to(body, uint16)[start + k]
                    if two_byte
                    else uint16(pointer_to(body, uint8)[start + k])
                )
                value = lowest + float32(level) * step
                pointer_to(target + row * row_stride + k * column_stride, float32)[0] = value
        return 1

    tables = stack_tables()
    # Rows from `inside` to `beyond` need no clamping.
    inside = min(max(-first_row, 0), rows)
    beyond = max(min(height - first_row, rows), inside)
    for first in range(0, columns, GROUP):
        group = min(GROUP, columns - first)
        for k in range(group):
            fill_table(
                quartile_values(body + 8 * (first_column + first + k), lowest, span), tables + 1024 * k
            )
        codes = body + 8 * width + (first_column + first) * height
        out = target + first * column_stride
        start, end = (inside, beyond) if group == GROUP and column_stride == 4 else (0, 0)
        for row in range(start, end):
            look_up_group(tables, codes + first_row + row, height, out + row * row_stride)
        for rest in range(rows - (end - start)):
            row = rest if rest < start else rest + end - start
            row_codes = pointer_to(codes + min(max(first_row + row, 0), height - 1), uint8)
            for k in range(group):
                value = pointer_to(tables, float32)[256 * k + row_codes[k * height]]
                pointer_to(out + row * row_stride + k * column_stride, float32)[0] = value
    return 1
