"""OpenFst acceptors as arrays: the `vector` files of a chain folder, and the compact form in supervision."""

import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from components.fst.fst import Transducer
from storage.errors import InputError, error_context, require
from storage.io.streams import open_input
from storage.kaldi.wire import Reader

MAX_STATES = 1 << 24
MAX_ARCS = 1 << 26
MAGIC = struct.pack("<i", 2125659606)
ALIGNED_FLAG = 4

_SIZES = struct.Struct("<iiQqqq")  # version, flags, properties, start, states, arcs
_STATE = struct.Struct("<fq")  # final cost, arcs
_VECTOR_ARC = np.dtype([("label", "<i4"), ("output", "<i4"), ("cost", "<f4"), ("target", "<i4")])
_COMPACT_ARC = np.dtype([("label", "<i4"), ("cost", "<f4"), ("target", "<i4")])
_SYMBOL_FLAGS = (1, 2)
_EXPANDED_AND_MUTABLE = 3

Arc = tuple[int, int, int, float]  # source, target, label, cost


@dataclass(frozen=True)
class Fst:
    """An acceptor whose arcs are in the order of their sources. Costs are negated log-probabilities."""

    start: int
    finals: np.ndarray  # a cost for each state; infinite if it is not final
    sources: np.ndarray
    targets: np.ndarray
    labels: np.ndarray
    costs: np.ndarray

    def first_arcs(self) -> np.ndarray:
        """State s owns the arcs from element s up to element s + 1."""
        return np.searchsorted(self.sources, np.arange(len(self.finals) + 1))

    def distances(self) -> np.ndarray:
        """Each state's arcs from the start, or -1 if it cannot be reached."""
        first, targets = self.first_arcs().tolist(), self.targets.tolist()
        times, queue = [-1] * len(self.finals), [self.start]
        times[self.start] = 0
        for state in queue:
            for target in targets[first[state] : first[state + 1]]:
                if times[target] < 0:
                    times[target] = times[state] + 1
                    queue.append(target)
        return np.array(times)

    @classmethod
    def from_arcs(cls, start: int, arcs: Sequence[Arc], ends: Mapping[int, float]) -> "Fst":
        """The arcs may come in any order. `ends` has the final states' costs."""
        *integers, costs = zip(*sorted(arcs, key=itemgetter(0)), strict=True) if arcs else ((),) * 4
        finals = np.full(max(start, *integers[0][-1:], *integers[1], *ends, 0) + 1, np.inf, np.float32)
        finals[list(ends)] = list(ends.values())
        sources, targets, labels = np.array(integers, np.int32)
        return cls(start, finals, sources, targets, labels, np.array(costs, np.float32))


class Header(NamedTuple):
    kind: str
    start: int
    states: int
    arcs: int
    flags: int
    output_symbols: dict[int, str] | None


def load_fst(path: str | Path) -> Fst:
    with open_input(path, "an FST") as stream, error_context(path):
        return read_fst(Reader(stream, True))


def read_fst(reader: Reader) -> Fst:
    return _checked(_read_binary(reader) if reader.binary else _read_text(reader))


def _checked(fst: Fst) -> Fst:
    states = len(fst.finals)
    require(0 <= fst.start < states, "the FST is empty")
    require(((fst.targets >= 0) & (fst.targets < states)).all(), "an arc of the FST leads to no state")
    require(
        (fst.costs > -np.inf).all() and (fst.finals > -np.inf).all(), "a weight of the FST is not a number"
    )
    return fst


def _string(reader: Reader) -> bytes:
    return reader.bytes(*struct.unpack("<i", reader.bytes(4)))


def read_any_header(reader: Reader, arc_type: str) -> Header:
    require(reader.skip(MAGIC), "expected a binary OpenFst file")
    kind, found = (_string(reader)[:40].decode(errors="replace") for _ in range(2))
    _, flags, _, start, states, arcs = _SIZES.unpack(reader.bytes(_SIZES.size))
    require(found == arc_type, f"expected an FST with {arc_type} arcs, found {found!r} arcs")
    _, output_symbols = (_read_symbols(reader) if flags & flag else None for flag in _SYMBOL_FLAGS)
    return Header(kind, start, states, arcs, flags, output_symbols)


def read_header(reader: Reader, arc_type: str, kinds: tuple[str, ...]) -> Header:
    header = read_any_header(reader, arc_type)
    require(
        header.kind in kinds and not header.flags & ALIGNED_FLAG,
        f"cannot read an FST of type {header.kind!r}: convert it with fstconvert --fst_type=vector",
    )
    require(
        0 <= header.states <= MAX_STATES, f"the FST claims {header.states} states; the limit is {MAX_STATES}"
    )
    return header


def _read_binary(reader: Reader) -> Fst:
    kind, start, states, *_ = read_header(reader, "standard", ("vector", "compact_acceptor"))
    return (_read_vector if kind == "vector" else _read_compact)(reader, start, states)


def _read_symbols(reader: Reader) -> dict[int, str]:
    reader.bytes(4)
    _string(reader)
    symbols = {}
    for _ in range(struct.unpack("<qq", reader.bytes(16))[1]):
        name = _string(reader).decode(errors="replace")
        symbols[int.from_bytes(reader.bytes(8), "little")] = name
    return symbols


def _check_arc_count(count: int) -> None:
    require(count <= MAX_ARCS, f"the FST has more than {MAX_ARCS} arcs")


def read_input_side(reader: Reader) -> Fst:
    """A transducer without its outputs, as an ark holds it."""
    _, start, states, *_ = read_header(reader, "standard", ("vector",))
    return _checked(_read_vector(reader, start, states, is_acceptor=False))


def _read_vector(reader: Reader, start: int, states: int, is_acceptor: bool = True) -> Fst:
    finals, counts, pieces = [], [], []
    for _ in range(states):
        final, count = _STATE.unpack(reader.bytes(_STATE.size))
        pieces.append(reader.bytes(count * _VECTOR_ARC.itemsize))
        finals.append(final)
        counts.append(count)
    arcs = np.frombuffer(b"".join(pieces), _VECTOR_ARC)
    _check_arc_count(len(arcs))
    require(
        not is_acceptor or (arcs["label"] == arcs["output"]).all(), "expected an acceptor, found a transducer"
    )
    sources = np.repeat(np.arange(states, dtype=np.int32), np.array(counts, np.int64))
    return Fst(start, np.array(finals, np.float32), sources, arcs["target"], arcs["label"], arcs["cost"])


def _read_compact(reader: Reader, start: int, states: int) -> Fst:
    """Each state owns a run of entries. One with the label -1 holds its final cost."""
    bounds = np.frombuffer(reader.bytes(4 * (states + 1)), "<u4").astype(np.int64)
    counts = np.diff(bounds)
    require(bounds[0] == 0 and (counts >= 0).all(), "the FST's table of states is damaged")
    _check_arc_count(bounds[-1])
    entries = np.frombuffer(reader.bytes(int(bounds[-1]) * _COMPACT_ARC.itemsize), _COMPACT_ARC)
    owners, is_arc = np.repeat(np.arange(states, dtype=np.int32), counts), entries["label"] != -1
    finals = np.full(states, np.inf, np.float32)
    finals[owners[~is_arc]] = entries["cost"][~is_arc]
    return Fst(
        start, finals, owners[is_arc], *(entries[name][is_arc] for name in ("target", "label", "cost"))
    )


def _read_text(reader: Reader) -> Fst:
    """As in a text ark: a line end, a line for each arc or final state, then an empty line."""
    require(not reader.line().strip(), "expected an FST, which starts on a new line")
    arcs, ends, start = [], {}, -1
    while words := reader.line().split():
        try:
            count = 1 if len(words) <= 2 else 4
            state, *rest = numbers = [int(word) for word in words[:count]]
            (cost,) = map(float, words[count:] or ["0"])
            if len(numbers) < count or rest[1:2] != rest[2:] or not all(0 <= n < MAX_STATES for n in numbers):
                raise ValueError
        except ValueError:
            raise InputError(f"expected a line of an acceptor, found {' '.join(words)[:60]!r}") from None
        start = state if start < 0 else start
        if rest:
            arcs.append((state, rest[0], rest[1], cost))
        else:
            ends[state] = cost
    return Fst.from_arcs(start, arcs, ends)


def header_bytes(kind: str, version: int, properties: int, start: int, states: int, arcs: int) -> bytes:
    names = b"".join(struct.pack("<i", len(name)) + name for name in (kind.encode(), b"standard"))
    return MAGIC + names + _SIZES.pack(version, 0, properties, start, states, arcs)


def vector_bytes(graph: Transducer) -> bytes:
    states, first = len(graph.finals), graph.first_arcs
    # Everything is a 32-bit word: three for a state, then four for each of its arcs.
    words = np.zeros(3 * states + 4 * len(graph.targets), "<i4")
    heads = 3 * np.arange(states) + 4 * first[:-1]
    words[heads], words[heads + 1] = graph.finals.astype("<f4").view("<i4"), np.diff(first)
    at = 3 * (graph.arcs().sources.astype(np.int64) + 1) + 4 * np.arange(len(graph.targets))
    for offset, field in enumerate(
        (graph.inputs, graph.outputs, graph.costs.astype("<f4").view("<i4"), graph.targets)
    ):
        words[at + offset] = field
    return header_bytes("vector", 2, _EXPANDED_AND_MUTABLE, graph.start, states, 0) + words.tobytes()


def fst_bytes(fst: Fst) -> bytes:
    """As a `vector` file."""
    return vector_bytes(
        Transducer(fst.start, fst.finals, fst.first_arcs(), fst.targets, fst.labels, fst.labels, fst.costs)
    )
