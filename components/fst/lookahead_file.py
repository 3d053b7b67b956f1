"""Writing OpenFst's `olabel_lookahead` kind, as Vosk's HCLr.fst is.

It is a `const` FST, followed by the intervals of output labels that can come next from each state.
An interval is packed in one integer: its start in the high 32 bits, and its stop in the low ones.
"""

import struct

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from components.fst.fst import EPSILON, Fst
from components.fst.header import ADD_ON_MAGIC, header_bytes
from components.fst.jit import kernel
from components.fst.writing import const_blocks, sorted_properties

_STOP_BITS = (1 << 32) - 1


@kernel
def _reachable_intervals(
    first_children: np.ndarray, children: np.ndarray, first_labels: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each node of an acyclic graph, merge its labels and those of all its descendants into intervals.

    Returns where each node's intervals start and stop, and the intervals of all the nodes.
    """
    node_count = len(first_children) - 1
    bounds = np.full((node_count, 2), -1)
    intervals = np.empty(2 * node_count, np.int64)
    count = 0
    stack: list = list(range(node_count))
    while stack:
        node = stack[-1]
        if bounds[node, 0] >= 0:
            stack.pop()
            continue
        node_children = children[first_children[node] : first_children[node + 1]]
        unfinished = [np.int64(child) for child in node_children if bounds[child, 0] < 0]
        if unfinished:
            stack.extend(unfinished)
            continue

        node_labels = labels[first_labels[node] : first_labels[node + 1]]
        unmerged = [np.int64(label) << 32 | label + 1 for label in node_labels]
        for child in node_children:
            unmerged.extend(intervals[bounds[child, 0] : bounds[child, 1]])
        unmerged.sort()
        if count + len(unmerged) > len(intervals):
            intervals = np.concatenate((intervals, np.empty(len(intervals) + len(unmerged), np.int64)))
        bounds[node, 0] = count
        for interval in unmerged:
            if count > bounds[node, 0] and interval >> 32 <= intervals[count - 1] & _STOP_BITS:
                extended = intervals[count - 1] & ~_STOP_BITS | interval & _STOP_BITS
                intervals[count - 1] = max(intervals[count - 1], extended)
            else:
                intervals[count] = interval
                count += 1
        bounds[node, 1] = count
    return bounds, intervals[:count]


@kernel
def _interval_table(bounds: np.ndarray, intervals: np.ndarray) -> np.ndarray:
    """Lay out 32-bit words: for each state a 64-bit count, its intervals, and how many labels they hold."""
    words = np.zeros(3 * len(bounds) + 2 * (bounds[:, 1] - bounds[:, 0]).sum(), np.int32)
    position = 0
    for first, stop in bounds:
        words[position] = stop - first
        position += 2
        label_count = 0
        for interval in intervals[first:stop]:
            words[position] = interval >> 32
            words[position + 1] = interval & _STOP_BITS
            label_count += words[position + 1] - words[position]
            position += 2
        words[position] = label_count
        position += 1
    return words


def _relation(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> csr_array:
    return csr_array((np.ones(len(rows), bool), (rows, columns)), shape)


def _lookahead_table(fst: Fst, final_label: int) -> np.ndarray:
    """States on a cycle of output epsilons reach the same labels, so each such component is one node."""
    sources = fst.sources()
    is_epsilon = fst.outputs == EPSILON
    epsilon_sources = sources[is_epsilon]
    epsilon_targets = fst.targets[is_epsilon]
    epsilon_graph = _relation(epsilon_sources, epsilon_targets, (fst.state_count, fst.state_count))
    node_count, node_of_state = connected_components(epsilon_graph, connection="strong")

    parents = node_of_state[epsilon_sources]
    children = node_of_state[epsilon_targets]
    is_link = parents != children
    links = _relation(parents[is_link], children[is_link], (node_count, node_count))

    final_states = np.flatnonzero(np.isfinite(fst.finals))
    labels = _relation(
        node_of_state[np.append(sources[~is_epsilon], final_states)],
        np.append(fst.outputs[~is_epsilon], np.full(len(final_states), final_label)),
        (node_count, final_label + 1),
    )
    bounds, intervals = _reachable_intervals(
        links.indptr.astype(np.int64),
        links.indices.astype(np.int64),
        labels.indptr.astype(np.int64),
        labels.indices.astype(np.int64),
    )
    return _interval_table(bounds[node_of_state], intervals)


def lookahead_blocks(fst: Fst, final_label: int) -> list[bytes]:
    """Return the file in blocks. `final_label` stands for an utterance's end, and is above every word."""
    header = header_bytes(
        "olabel_lookahead", version=1, properties=sorted_properties(fst), start=-1, state_count=0, arc_count=0
    )
    # The flags say: there are tables, none for inputs, one for outputs, and no map to other word numbers.
    table_header = struct.pack("<5?iq", True, False, True, False, False, final_label, fst.state_count)
    table = _lookahead_table(fst, final_label).tobytes()
    return [header + ADD_ON_MAGIC, *const_blocks(fst), table_header, table]
