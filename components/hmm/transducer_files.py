"""Reading decoding graphs: OpenFst's `vector`, `const`, `olabel_lookahead` and `ngram` files."""

import struct
from typing import NamedTuple

import numba
import numpy as np

from components.backends.cpu.cache import cached
from components.fst.files import ALIGNED_FLAG, Header, read_any_header
from components.fst.fst import Transducer
from components.fst.ngram_file import read_ngram
from storage.errors import InputError, error_context, require
from storage.io.streams import open_input
from storage.kaldi.wire import Reader

MAX_GRAPH_SIZE = 1 << 30  # states, and arcs
ADD_ON_MAGIC = struct.pack("<i", 446681434)
CONST_STATE = np.dtype(
    [("final", "<f4"), ("first", "<u4"), ("arcs", "<u4"), ("silent_in", "<u4"), ("silent_out", "<u4")]
)
ARC = np.dtype([("inputs", "<i4"), ("outputs", "<i4"), ("costs", "<f4"), ("targets", "<i4")])

_ALIGNMENT = 16
_PIECE = 1 << 26


class GraphFile(NamedTuple):
    graph: Transducer
    words: dict[int, str] | None  # its own table of output symbols


def _records(reader: Reader, count: int, dtype: np.dtype) -> list[np.ndarray]:
    """A column for each field. Memory is taken only as the data arrives."""
    sizes = (
        min(_PIECE // dtype.itemsize, count - done) for done in range(0, count, _PIECE // dtype.itemsize)
    )
    pieces = [
        np.zeros(0, dtype),
        *(np.frombuffer(reader.bytes(size * dtype.itemsize), dtype) for size in sizes),
    ]
    return [np.concatenate([piece[name] for piece in pieces]) for name in dtype.names or ()]


def _read_const(reader: Reader, header: Header) -> Transducer:
    def align() -> None:
        reader.bytes(-reader.tell() % _ALIGNMENT if header.flags & ALIGNED_FLAG else 0)

    align()
    finals, firsts, counts, *_ = _records(reader, header.states, CONST_STATE)
    first_arcs = np.append(0, np.cumsum(counts, dtype=np.int64))
    require(
        (first_arcs[:-1] == firsts).all() and first_arcs[-1] == header.arcs, "its table of states is damaged"
    )
    align()
    inputs, outputs, costs, targets = _records(reader, header.arcs, ARC)
    return Transducer(header.start, finals, first_arcs, targets, inputs, outputs, costs)


@cached(numba.njit(nogil=True))
def _state_places(words: np.ndarray, states: int) -> np.ndarray:
    """A state is three words, the second of which counts its arcs, and then four words for each arc."""
    places = np.zeros(states + 1, np.int64)
    for state in range(states):
        if places[state] + 3 > len(words) or words[places[state] + 1] < 0:
            return places[:0]
        places[state + 1] = places[state] + 3 + 4 * words[places[state] + 1]
    return places


def _read_vector(reader: Reader, header: Header) -> Transducer:
    data = bytearray()
    while piece := reader.peek(_PIECE):
        data += reader.bytes(len(piece))
    words = np.frombuffer(data, "<i4", len(data) // 4)
    places = _state_places(words, min(header.states, len(words)))
    require(len(places) == header.states + 1 and places[-1] <= len(words), "the file is cut short")
    is_arc = np.ones(places[-1], bool)
    for offset in range(3):
        is_arc[places[:-1] + offset] = False
    arcs, first_arcs = words[: places[-1]][is_arc].view(ARC), (places - 3 * np.arange(len(places))) // 4
    columns = (arcs[name].copy() for name in ("targets", "inputs", "outputs", "costs"))
    return Transducer(header.start, words[places[:-1]].view("<f4"), first_arcs, *columns)


def _read(reader: Reader) -> GraphFile:
    header = read_any_header(reader, "standard")
    if header.kind == "olabel_lookahead":  # an ordinary FST, and then tables that only a decoder needs
        require(reader.skip(ADD_ON_MAGIC), "its header is damaged")
        header = read_any_header(reader, "standard")
    is_within = 0 <= header.states <= MAX_GRAPH_SIZE and header.arcs <= MAX_GRAPH_SIZE
    require(is_within, f"a graph may have up to {MAX_GRAPH_SIZE} states, and as many arcs")
    if not (read := {"const": _read_const, "vector": _read_vector, "ngram": read_ngram}.get(header.kind)):
        raise InputError(
            f"cannot read an FST of type {header.kind!r}: convert it with fstconvert --fst_type=const"
        )
    graph = read(reader, header)
    require(0 <= graph.start < len(graph.finals) and len(graph.targets), "the graph is empty")
    require(0 <= graph.targets.min() <= graph.targets.max() < len(graph.finals), "an arc leads to no state")
    require(min(graph.inputs.min(), graph.outputs.min()) >= 0, "a label is negative")
    require(graph.costs.min() > -np.inf and graph.finals.min() > -np.inf, "a weight is not a number")
    return GraphFile(graph, header.output_symbols)


def load_graph(path: str) -> GraphFile:
    with open_input(path, "an FST") as stream, error_context(path):
        return _read(Reader(stream, True))
