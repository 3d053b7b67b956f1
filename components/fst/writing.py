"""Writing FSTs in OpenFst's `vector` and `const` kinds."""

from collections.abc import Iterator

import numpy as np

from components.fst.fst import EPSILON, Fst
from components.fst.header import ARC, CONST_STATE, WORDS_PER_ARC, WORDS_PER_VECTOR_STATE, header_bytes

# OpenFst's property bits.
_EXPANDED = 1
_MUTABLE = 2
_SORTED_BY_INPUT = 1 << 28
_SORTED_BY_OUTPUT = 1 << 30

_RECORDS_PER_BLOCK = 1 << 20


def vector_bytes(fst: Fst) -> bytes:
    arc_count = len(fst.targets)
    words = np.zeros(WORDS_PER_VECTOR_STATE * fst.state_count + WORDS_PER_ARC * arc_count, "<i4")
    state_starts = WORDS_PER_VECTOR_STATE * np.arange(fst.state_count) + WORDS_PER_ARC * fst.first_arcs[:-1]
    words[state_starts] = fst.finals.astype("<f4").view("<i4")
    words[state_starts + 1] = np.diff(fst.first_arcs)
    states_before = fst.sources().astype(np.int64) + 1
    arc_starts = WORDS_PER_VECTOR_STATE * states_before + WORDS_PER_ARC * np.arange(arc_count)
    words[arc_starts] = fst.inputs
    words[arc_starts + 1] = fst.outputs
    words[arc_starts + 2] = fst.costs.astype("<f4").view("<i4")
    words[arc_starts + 3] = fst.targets
    header = header_bytes(
        "vector",
        version=2,
        properties=_EXPANDED | _MUTABLE,
        start=fst.start,
        state_count=fst.state_count,
        arc_count=0,  # this kind does not state it
    )
    return header + words.tobytes()


def sorted_properties(fst: Fst) -> int:
    """Return the property bits of an FST whose arcs are sorted by output label."""
    if np.array_equal(fst.inputs, fst.outputs):
        return _EXPANDED | _SORTED_BY_OUTPUT | _SORTED_BY_INPUT
    return _EXPANDED | _SORTED_BY_OUTPUT


def _epsilon_counts(labels: np.ndarray, first_arcs: np.ndarray) -> np.ndarray:
    """Count the epsilons on the arcs of each of a run of states."""
    epsilon_arcs = first_arcs[0] + np.flatnonzero(labels[first_arcs[0] : first_arcs[-1]] == EPSILON)
    return np.diff(np.searchsorted(epsilon_arcs, first_arcs))


def const_blocks(fst: Fst) -> Iterator[bytes]:
    """Yield a `const` file in blocks. Each state's arcs must be sorted by output label."""
    arc_count = len(fst.targets)
    yield header_bytes(
        "const",
        version=2,
        properties=sorted_properties(fst),
        start=fst.start,
        state_count=fst.state_count,
        arc_count=arc_count,
    )
    for first in range(0, fst.state_count, _RECORDS_PER_BLOCK):
        first_arcs = fst.first_arcs[first : first + _RECORDS_PER_BLOCK + 1]
        columns = [
            fst.finals[first : first + _RECORDS_PER_BLOCK],
            first_arcs[:-1],
            np.diff(first_arcs),
            _epsilon_counts(fst.inputs, first_arcs),
            _epsilon_counts(fst.outputs, first_arcs),
        ]
        yield np.rec.fromarrays(columns, dtype=CONST_STATE).tobytes()
    for first in range(0, arc_count, _RECORDS_PER_BLOCK):
        arcs = slice(first, first + _RECORDS_PER_BLOCK)
        columns = [fst.inputs[arcs], fst.outputs[arcs], fst.costs[arcs], fst.targets[arcs]]
        yield np.rec.fromarrays(columns, dtype=ARC).tobytes()
