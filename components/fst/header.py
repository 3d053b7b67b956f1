"""The header and the record types of OpenFst's binary files."""

import struct
from typing import NamedTuple

import numpy as np

from storage.errors import require
from storage.kaldi.wire import Reader

MAGIC = struct.pack("<i", 2125659606)
ADD_ON_MAGIC = struct.pack("<i", 446681434)  # between a lookahead file's header and the FST inside it

ARC = np.dtype([("inputs", "<i4"), ("outputs", "<i4"), ("costs", "<f4"), ("targets", "<i4")])
CONST_STATE = np.dtype(
    [
        ("final", "<f4"),
        ("first_arc", "<u4"),
        ("arc_count", "<u4"),
        ("input_epsilons", "<u4"),
        ("output_epsilons", "<u4"),
    ]
)
# In a `vector` file, a state is its final cost and a 64-bit count of the arcs that follow it.
WORDS_PER_VECTOR_STATE = 3
WORDS_PER_ARC = 4

_NUMBERS = struct.Struct("<iiQqqq")  # version, flags, properties, start, states, arcs
_HAS_INPUT_SYMBOLS = 1
_HAS_OUTPUT_SYMBOLS = 2
_IS_ALIGNED = 4


class Header(NamedTuple):
    kind: str  # OpenFst's "FST type", such as vector or const
    start: int
    state_count: int
    arc_count: int
    is_aligned: bool
    output_symbols: dict[int, str] | None


def _read_string(reader: Reader) -> str:
    (length,) = struct.unpack("<i", reader.bytes(4))
    return reader.bytes(length).decode(errors="replace")


def _read_symbol_table(reader: Reader) -> dict[int, str]:
    reader.bytes(4)  # its magic number
    _read_string(reader)  # its name
    _, count = struct.unpack("<qq", reader.bytes(16))
    symbols = {}
    for _ in range(count):
        name = _read_string(reader)
        number = int.from_bytes(reader.bytes(8), "little")
        symbols[number] = name
    return symbols


def read_header(reader: Reader, arc_type: str = "standard") -> Header:
    require(reader.skip(MAGIC), "expected a binary OpenFst file")
    kind = _read_string(reader)[:40]
    found_arc_type = _read_string(reader)[:40]
    _, flags, _, start, state_count, arc_count = _NUMBERS.unpack(reader.bytes(_NUMBERS.size))
    require(
        found_arc_type == arc_type, f"expected an FST with {arc_type} arcs, found {found_arc_type!r} arcs"
    )
    if flags & _HAS_INPUT_SYMBOLS:
        _read_symbol_table(reader)
    output_symbols = _read_symbol_table(reader) if flags & _HAS_OUTPUT_SYMBOLS else None
    return Header(kind, start, state_count, arc_count, bool(flags & _IS_ALIGNED), output_symbols)


def header_bytes(
    kind: str, *, version: int, properties: int, start: int, state_count: int, arc_count: int
) -> bytes:
    names = b"".join(struct.pack("<i", len(name)) + name for name in (kind.encode(), b"standard"))
    return MAGIC + names + _NUMBERS.pack(version, 0, properties, start, state_count, arc_count)
