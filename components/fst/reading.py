"""Reading FSTs: OpenFst's vector, const, compact_acceptor, olabel_lookahead and ngram kinds, and text."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from components.fst.fst import MAX_SIZE, MAX_UTTERANCE_STATES, AcceptorArc, Fst
from components.fst.header import (
    ADD_ON_MAGIC,
    ARC,
    CONST_STATE,
    MAGIC,
    WORDS_PER_ARC,
    WORDS_PER_VECTOR_STATE,
    Header,
    read_header,
)
from storage.errors import InputError, error_context, require
from storage.io.streams import open_input
from storage.kaldi.wire import Reader

_COMPACT_ENTRY = np.dtype([("label", "<i4"), ("cost", "<f4"), ("target", "<i4")])
_COMPACT_FINAL = -1  # the label of an entry that holds a final cost
_ALIGNMENT = 16
_BLOCK_BYTES = 1 << 24  # memory is taken a block at a time, so a damaged header cannot exhaust it
_USUAL_STATE_BYTES = 64


def load_fst(path: str | Path) -> Fst:
    with open_input(path, "an FST") as stream, error_context(path):
        return read_fst(Reader(stream, True))


def load_acceptor(path: str | Path) -> Fst:
    with open_input(path, "an FST") as stream, error_context(path):
        return read_acceptor(Reader(stream, True))


def load_output_symbols(path: str) -> dict[int, str] | None:
    """Read only the table of output symbols that an FST file holds, if it has one."""
    with open_input(path, "an FST") as stream, error_context(path):
        return _read_inner_header(Reader(stream, True)).output_symbols


def read_fst(reader: Reader) -> Fst:
    """Read a binary FST, or an acceptor as text, from a file or an ark, and check that it is sound."""
    is_binary = reader.binary or reader.peek(len(MAGIC)) == MAGIC  # in an ark, it has no marker before it
    fst = _read_binary(reader) if is_binary else _read_text(reader)
    require(0 <= fst.start < fst.state_count, "the FST is empty")
    lowest_cost = np.minimum(fst.costs.min(initial=0), fst.finals.min())
    require(lowest_cost > -np.inf, "a weight of the FST is not a number")
    are_states = fst.targets.min(initial=0) >= 0 and fst.targets.max(initial=0) < fst.state_count
    require(are_states, "an arc of the FST leads to no state")
    require(min(fst.inputs.min(initial=0), fst.outputs.min(initial=0)) >= 0, "a label of the FST is negative")
    return fst


def read_acceptor(reader: Reader) -> Fst:
    fst = read_fst(reader)
    require(np.array_equal(fst.inputs, fst.outputs), "expected an acceptor, found a transducer")
    return fst.with_labels(fst.inputs)


def _read_inner_header(reader: Reader) -> Header:
    """Read the header. A lookahead file wraps an ordinary FST, and adds tables that only a decoder needs."""
    header = read_header(reader)
    if header.kind != "olabel_lookahead":
        return header
    require(reader.skip(ADD_ON_MAGIC), "its header is damaged")
    return read_header(reader)


def _read_binary(reader: Reader) -> Fst:
    header = _read_inner_header(reader)
    require(header.state_count != 0, "the FST is empty")
    is_within_limits = 0 < header.state_count <= MAX_SIZE and header.arc_count <= MAX_SIZE
    require(is_within_limits, f"an FST may have up to {MAX_SIZE} states, and as many arcs")
    if header.kind == "vector":
        return _read_vector(reader, header)
    if header.kind == "const":
        return _read_const(reader, header)
    if header.kind == "compact_acceptor":
        return _read_compact(reader, header)
    if header.kind == "ngram":
        from components.fst.ngram_file import read_ngram  # Numba is slow to import

        return read_ngram(reader, header)
    raise InputError(
        f"cannot read an FST of type {header.kind!r}: convert it with fstconvert --fst_type=const"
    )


def _column(blocks: list[np.ndarray], field: str) -> np.ndarray:
    return np.concatenate([block[field] for block in blocks])


def _fst_of_arc_records(start: int, finals: np.ndarray, counts: np.ndarray, blocks: list[np.ndarray]) -> Fst:
    return Fst(
        start=start,
        finals=finals,
        first_arcs=np.append(0, np.cumsum(counts, dtype=np.int64)),
        targets=_column(blocks, "targets"),
        inputs=_column(blocks, "inputs"),
        outputs=_column(blocks, "outputs"),
        costs=_column(blocks, "costs"),
    )


def _vector_blocks(reader: Reader, state_count: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield whole states as 32-bit words, and where in those words each state begins."""
    states_left = state_count
    while states_left:
        ahead = reader.peek(min(states_left * _USUAL_STATE_BYTES, _BLOCK_BYTES))
        words = memoryview(ahead)[: len(ahead) // 4 * 4].cast("i")
        last_start = len(words) - WORDS_PER_VECTOR_STATE
        starts: list[int] = []
        end = 0
        while end <= last_start and len(starts) < states_left:
            starts.append(end)
            arc_count = words[end + 1]
            if arc_count < 0:
                raise InputError("its table of states is damaged")
            end += WORDS_PER_VECTOR_STATE + WORDS_PER_ARC * arc_count
        require(starts, "the file is cut short")
        states_left -= len(starts)
        yield np.frombuffer(reader.bytes(4 * end), "<i4"), np.array(starts)


def _read_vector(reader: Reader, header: Header) -> Fst:
    finals = []
    counts = []
    arc_blocks = []
    for words, starts in _vector_blocks(reader, header.state_count):
        finals.append(words[starts].view("<f4"))
        counts.append(words[starts + 1])
        is_arc = np.ones(len(words), bool)
        is_arc[starts[:, None] + np.arange(WORDS_PER_VECTOR_STATE)] = False
        arc_blocks.append(words[is_arc].view(ARC))
    return _fst_of_arc_records(header.start, np.concatenate(finals), np.concatenate(counts), arc_blocks)


def _read_records(reader: Reader, header: Header, count: int, dtype: np.dtype) -> list[np.ndarray]:
    """Read one of a file's tables, in blocks."""
    if header.is_aligned:
        reader.bytes(-reader.tell() % _ALIGNMENT)
    per_block = _BLOCK_BYTES // dtype.itemsize
    blocks = [np.zeros(0, dtype)]
    for first in range(0, count, per_block):
        size = min(per_block, count - first) * dtype.itemsize
        blocks.append(np.frombuffer(reader.bytes(size), dtype))
    return blocks


def _read_const(reader: Reader, header: Header) -> Fst:
    states = _read_records(reader, header, header.state_count, CONST_STATE)
    finals = _column(states, "final")
    counts = _column(states, "arc_count")
    ends = np.cumsum(counts, dtype=np.int64)
    is_consistent = ends[-1] == header.arc_count and np.array_equal(
        ends - counts, _column(states, "first_arc")
    )
    require(is_consistent, "its table of states is damaged")
    del states, ends
    arcs = _read_records(reader, header, header.arc_count, ARC)
    return _fst_of_arc_records(header.start, finals, counts, arcs)


def _read_compact(reader: Reader, header: Header) -> Fst:
    """Read the form in which chain supervision is stored. Each state has a run of entries."""
    bounds = np.concatenate(_read_records(reader, header, header.state_count + 1, np.dtype("<u4")))
    counts: np.ndarray = np.diff(bounds.astype(np.int64))
    require(bounds[0] == 0 and (counts >= 0).all(), "its table of states is damaged")
    entries = np.concatenate(_read_records(reader, header, int(bounds[-1]), _COMPACT_ENTRY))
    states = np.repeat(np.arange(header.state_count, dtype=np.int32), counts)
    is_final = entries["label"] == _COMPACT_FINAL
    finals = np.full(header.state_count, np.inf, np.float32)
    finals[states[is_final]] = entries["cost"][is_final]
    arcs = entries[~is_final]
    return Fst.acceptor(header.start, finals, states[~is_final], arcs["target"], arcs["label"], arcs["cost"])


def _parse_text_line(fields: list[str]) -> tuple[list[int], float]:
    """Parse `state [cost]` or `source target label label [cost]`, into its integers and its cost."""
    integer_count = 1 if len(fields) <= 2 else 4
    try:
        integers = [int(field) for field in fields[:integer_count]]
        (cost,) = map(float, fields[integer_count:] or ["0"])
    except ValueError:
        integers = []
    is_acceptor_arc = len(integers) == 4 and integers[2] == integers[3]
    is_in_range = all(0 <= number < MAX_UTTERANCE_STATES for number in integers)
    if not ((len(integers) == 1 or is_acceptor_arc) and is_in_range):
        raise InputError(f"expected a line of an acceptor, found {' '.join(fields)[:60]!r}")
    return integers, cost


def _read_text(reader: Reader) -> Fst:
    """Read an acceptor from a text ark: a line end, a line for each arc or final state, and an empty line."""
    require(not reader.line().strip(), "expected an FST, which starts on a new line")
    arcs: list[AcceptorArc] = []
    final_costs = {}
    start = -1
    while fields := reader.line().split():
        integers, cost = _parse_text_line(fields)
        if start < 0:
            start = integers[0]
        if len(integers) == 1:
            final_costs[integers[0]] = cost
        else:
            arcs.append((integers[0], integers[1], integers[2], cost))
    return Fst.acceptor_from_list(start, arcs, final_costs)
