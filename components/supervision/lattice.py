"""Kaldi's compact lattices: acceptors of words, whose arcs carry runs of transition ids."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from itertools import accumulate

import numpy as np

from components.fst.fst import MAX_UTTERANCE_ARCS, MAX_UTTERANCE_STATES
from components.fst.header import MAGIC, read_header
from storage.errors import InputError, require
from storage.kaldi.wire import Reader

_WEIGHT = struct.Struct("<ffi")  # graph cost, acoustic cost, how many ids follow
_ARC = struct.Struct("<iiffi")  # the word twice, then a weight
_ID = struct.Struct("<i")
_END = -1  # the target of a final weight, until the states are numbered
_CACHED_WEIGHTS = 4096  # an alignment's lattice repeats a few hundred

_Arc = tuple[int, int, float, float, bytes]  # source, target, graph cost, acoustic cost, packed ids


@dataclass(frozen=True)
class Lattice:
    """Every state is on a path from state 0 to the last, and every arc leads to a higher state.

    Words are not kept. Arcs are in the order of their sources, and a final weight is an arc like any other.
    """

    sources: np.ndarray
    targets: np.ndarray
    costs: np.ndarray  # float32 (arcs, 2): graph and acoustic
    first_ids: np.ndarray  # arc a has `ids` from first_ids[a] up to first_ids[a + 1]
    ids: np.ndarray
    times: np.ndarray  # the frames before each state

    @property
    def frames(self) -> int:
        return int(self.times[-1])

    def arcs(self) -> Iterator[_Arc]:
        runs = (run.tobytes() for run in np.split(self.ids, self.first_ids[1:-1]))
        return zip(self.sources.tolist(), self.targets.tolist(), *self.costs.T.tolist(), runs, strict=True)


def read_lattice(reader: Reader) -> Lattice | None:
    """Read a lattice from an ark. Returns None if it holds no path."""
    if reader.peek(len(MAGIC)) == MAGIC:  # unlike other objects, a binary one has no marker before it
        require(b"\0lattice4" not in reader.peek(32), "this lattice is not compact; lattice-copy makes it so")
        header = read_header(reader, "compactlattice44")
        require(header.kind == "vector", f"cannot read a lattice of type {header.kind!r}")
        require(
            0 <= header.state_count <= MAX_UTTERANCE_STATES,
            f"the lattice claims {header.state_count} states; the limit is {MAX_UTTERANCE_STATES}",
        )
        return _from_arcs(header.start, list(_binary_arcs(reader, header.state_count)))
    if reader.binary or reader.line().strip():
        raise InputError("expected a compact lattice, as steps/align_fmllr_lats.sh writes them")
    arcs = list(_text_arcs(reader))
    return _from_arcs(arcs[0][0], arcs) if arcs else None


def _binary_arcs(reader: Reader, state_count: int) -> Iterator[_Arc]:
    read = reader.bytes
    total_arcs = 0
    for state in range(state_count):
        graph_cost, acoustic_cost, id_count = _WEIGHT.unpack(read(_WEIGHT.size))
        ids = read(_ID.size * id_count)
        if graph_cost != np.inf:
            yield state, _END, graph_cost, acoustic_cost, ids
        arc_count = int.from_bytes(read(8), "little")
        total_arcs += arc_count
        require(total_arcs <= MAX_UTTERANCE_ARCS, f"the lattice has more than {MAX_UTTERANCE_ARCS} arcs")
        for _ in range(arc_count):
            _, _, graph_cost, acoustic_cost, id_count = _ARC.unpack(read(_ARC.size))
            ids = read(_ID.size * id_count)
            target = int.from_bytes(read(4), "little")
            if target >= state_count:
                raise InputError("an arc of the lattice leads to no state")
            yield state, target, graph_cost, acoustic_cost, ids


@lru_cache(maxsize=_CACHED_WEIGHTS)
def _parse_weight(text: str = "0,0,") -> tuple[float, float, bytes]:
    graph_cost, acoustic_cost, run = text.split(",")
    ids = b"".join(map(_ID.pack, map(int, run.split("_")))) if run else b""
    return float(graph_cost), float(acoustic_cost), ids


def _text_arcs(reader: Reader) -> Iterator[_Arc]:
    """Parse lines of `source target word [weight]` or `state [weight]`, with `graph,acoustic,id_id`."""
    while fields := reader.line().split():
        is_arc = len(fields) > 2
        try:
            source = int(fields[0])
            target = int(fields[1]) if is_arc else source
            graph_cost, acoustic_cost, ids = _parse_weight(*fields[3 if is_arc else 1 :])
            if not (0 <= source < MAX_UTTERANCE_STATES and 0 <= target < MAX_UTTERANCE_STATES):
                raise ValueError
        except (ValueError, TypeError, struct.error):
            line = " ".join(fields)[:60]
            raise InputError(f"expected a line of a compact lattice, found {line!r}") from None
        yield source, target if is_arc else _END, graph_cost, acoustic_cost, ids


def _topologically_sorted(arcs: list[_Arc]) -> list[_Arc]:
    """Sort so that all the arcs into a state come before those out of it, which stay together."""
    if all(source < target or target == _END for source, target, *_ in arcs):
        return sorted(arcs, key=lambda arc: arc[0])
    sorter: TopologicalSorter[int] = TopologicalSorter()
    for source, target, *_ in arcs:
        sorter.add(target, source)
    try:
        ranks = {state: rank for rank, state in enumerate(sorter.static_order())}
    except CycleError:
        raise InputError("the lattice has a cycle") from None
    return sorted(arcs, key=lambda arc: ranks[arc[0]])


def _from_arcs(start: int, arcs: list[_Arc]) -> Lattice | None:
    """Keep the arcs that are on a whole path, and number their states. Returns None if there are none."""
    arcs = _topologically_sorted(arcs)
    reach_the_end = {_END}
    for source, target, *_ in reversed(arcs):
        if target in reach_the_end:
            reach_the_end.add(source)

    times = {start: 0}
    new_numbers: dict[int, int] = {}
    kept = []
    for arc in arcs:
        source, target, _, _, ids = arc
        if source in times and target in reach_the_end:
            arrival_time = times[source] + len(ids) // _ID.size
            if times.setdefault(target, arrival_time) != arrival_time:
                raise InputError("the lattice's paths differ in length")
            new_numbers.setdefault(source, len(new_numbers))
            kept.append(arc)
    if not times.get(_END):
        return None
    new_numbers[_END] = len(new_numbers)

    sources, targets, graph_costs, acoustic_costs, runs = zip(*kept, strict=True)
    return Lattice(
        sources=np.array([new_numbers[state] for state in sources], np.int32),
        targets=np.array([new_numbers[state] for state in targets], np.int32),
        costs=np.array([graph_costs, acoustic_costs], np.float32).T,
        first_ids=np.array([0, *accumulate(len(run) // _ID.size for run in runs)]),
        ids=np.frombuffer(b"".join(runs), "<i4"),
        times=np.array([times[state] for state in new_numbers], np.int32),
    )


def prune(lattice: Lattice, beam: float, acoustic_scale: float) -> Lattice:
    """Keep the arcs of the paths that cost at most `beam` more than the best."""
    costs = (lattice.costs.astype(np.float64) @ (1, acoustic_scale)).tolist()
    require(np.isfinite(costs).all(), "a weight of the lattice is not finite")
    arcs = list(lattice.arcs())
    last_state = len(lattice.times) - 1
    forward = [0.0] + [np.inf] * last_state
    for (source, target, *_), cost in zip(arcs, costs, strict=True):
        forward[target] = min(forward[target], forward[source] + cost)
    backward = [np.inf] * last_state + [0.0]
    for (source, target, *_), cost in zip(reversed(arcs), reversed(costs), strict=True):
        backward[source] = min(backward[source], cost + backward[target])
    best = forward[last_state]
    limit = best + beam + 1e-9 * (1 + abs(best))
    kept = [
        (source, _END if target == last_state else target, graph_cost, acoustic_cost, ids)
        for (source, target, graph_cost, acoustic_cost, ids), cost in zip(arcs, costs, strict=True)
        if forward[source] + cost + backward[target] <= limit
    ]
    pruned = _from_arcs(0, kept)
    assert pruned  # the best path is always kept
    return pruned
