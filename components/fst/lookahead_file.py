"""Writing the two files that Vosk composes as it decodes: `const`, and `olabel_lookahead`.

The second adds, for each state, the ranges of words that can come next.
"""

import struct
from collections.abc import Iterator

import numba
import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from components.backends.cpu.cache import cached
from components.fst.files import header_bytes
from components.fst.fst import Transducer
from components.hmm.transducer_files import ADD_ON_MAGIC, ARC, CONST_STATE

_kernel = cached(numba.njit(nogil=True))
_EXPANDED, _SORTED_BY_INPUT, _SORTED_BY_OUTPUT = 1, 1 << 28, 1 << 30
_LOW = (1 << 32) - 1
_PIECE = 1 << 20


def _properties(graph: Transducer) -> int:
    return _EXPANDED | _SORTED_BY_OUTPUT | _SORTED_BY_INPUT * np.array_equal(graph.inputs, graph.outputs)


def const_bytes(graph: Transducer) -> Iterator[bytes]:
    """In pieces. Its arcs must be in the order of their outputs."""
    states, arcs = len(graph.finals), len(graph.targets)
    yield header_bytes("const", 2, _properties(graph), graph.start, states, arcs)
    for first in range(0, states, _PIECE):
        bounds = graph.first_arcs[first : first + _PIECE + 1]
        silent = (
            np.diff(np.searchsorted(np.flatnonzero(own[bounds[0] : bounds[-1]] == 0), bounds - bounds[0]))
            for own in (graph.inputs, graph.outputs)
        )
        columns = [graph.finals[first : first + _PIECE], bounds[:-1], np.diff(bounds), *silent]
        yield np.rec.fromarrays(columns, dtype=CONST_STATE).tobytes()
    for first in range(0, arcs, _PIECE):
        columns = [getattr(graph, name)[first : first + _PIECE] for name in ARC.names or ()]
        yield np.rec.fromarrays(columns, dtype=ARC).tobytes()


@_kernel
def _merge_ranges(
    first_links: np.ndarray, links: np.ndarray, first_labels: np.ndarray, labels: np.ndarray
) -> tuple:
    """For each node of a graph with no cycles, its labels and those of all below it.

    A range is its start, shifted by 32 bits, and its stop. Returns each node's span of them, and them all.
    """
    nodes = len(first_links) - 1
    spans, ranges, count = np.full((nodes, 2), -1), np.empty(2 * nodes, np.int64), 0
    stack: list = list(range(nodes))
    while stack:
        node, depth = stack[-1], len(stack)
        below = links[first_links[node] : first_links[node + 1]]
        if spans[node, 0] < 0:
            stack.extend([np.int64(child) for child in below if spans[child, 0] < 0])
        if len(stack) > depth:
            continue
        if spans[stack.pop(), 0] >= 0:
            continue
        found = [np.int64(own) << 32 | own + 1 for own in labels[first_labels[node] : first_labels[node + 1]]]
        for child in below:
            found.extend(ranges[spans[child, 0] : spans[child, 1]])
        found.sort()
        if count + len(found) > len(ranges):
            ranges = np.concatenate((ranges, np.empty(len(ranges) + len(found), np.int64)))
        spans[node, 0] = count
        for own in found:
            if count > spans[node, 0] and own >> 32 <= ranges[count - 1] & _LOW:
                ranges[count - 1] = max(ranges[count - 1], ranges[count - 1] & ~_LOW | own & _LOW)
            else:
                ranges[count], count = own, count + 1
        spans[node, 1] = count
    return spans, ranges[:count]


@_kernel
def _range_table(spans: np.ndarray, ranges: np.ndarray) -> np.ndarray:
    """As 32-bit words: how many ranges a state has (in two), the ranges, and how many labels they hold."""
    words, at = np.zeros(3 * len(spans) + 2 * (spans[:, 1] - spans[:, 0]).sum(), np.int32), 0
    for first, stop in spans:
        words[at], total = stop - first, 0
        for own in ranges[first:stop]:
            at += 2
            words[at], words[at + 1] = own >> 32, own & _LOW
            total += words[at + 1] - words[at]
        words[at + 2] = total
        at += 3
    return words


def _next_words(graph: Transducer, ending_label: int) -> np.ndarray:
    def table(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> csr_array:
        return csr_array((np.ones(len(rows), bool), (rows, columns)), shape)

    sources, is_silent, states = graph.arcs().sources, graph.outputs == 0, len(graph.finals)
    silent = sources[is_silent], graph.targets[is_silent]
    count, groups = connected_components(table(*silent, (states, states)), connection="strong")
    above, below = (groups[own] for own in silent)
    links = table(above[above != below], below[above != below], (count, count))
    ending = np.flatnonzero(np.isfinite(graph.finals))
    labels = table(
        groups[np.append(sources[~is_silent], ending)],
        np.append(graph.outputs[~is_silent], np.full(len(ending), ending_label)),
        (count, ending_label + 1),
    )
    spans, ranges = _merge_ranges(
        *(own.astype(np.int64) for part in (links, labels) for own in (part.indptr, part.indices))
    )
    return _range_table(spans[groups], ranges)


def lookahead_bytes(graph: Transducer, ending_label: int) -> list[bytes]:
    """`ending_label` stands for the end of an utterance, and must be above every word."""
    head = header_bytes("olabel_lookahead", 1, _properties(graph), -1, 0, 0) + ADD_ON_MAGIC
    # There are tables: none for inputs, one for outputs, and with no map back to other word numbers.
    opening = struct.pack("<5?iq", True, False, True, False, False, ending_label, len(graph.finals))
    return [head, *const_bytes(graph), opening, _next_words(graph, ending_label).tobytes()]
