"""Kaldi's compact lattices: acceptors of words, whose arcs carry runs of transition ids."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from itertools import accumulate

import numpy as np

from components.fst.files import MAGIC, MAX_ARCS, MAX_STATES, read_header
from storage.errors import InputError, require
from storage.kaldi.wire import Reader

_WEIGHT = struct.Struct("<ffi")  # graph cost, acoustic cost, how many ids follow
_ARC = struct.Struct("<iiffi")  # the word twice, then a weight
_ID = struct.Struct("<i")
_END = -1  # the target of a final weight, until the states are numbered
_KEPT_WEIGHTS = 4096  # an alignment's lattice repeats a few hundred

_Arc = tuple[int, int, float, float, bytes]  # source, target, the two costs, ids


@dataclass(frozen=True)
class Lattice:
    """Every state is on a path from state 0 to the last, and every arc leads to a higher state.

    Words are not kept. Arcs are in the order of their sources, and a final weight is an arc like any other.
    """

    sources: np.ndarray
    targets: np.ndarray
    costs: np.ndarray  # float32 (arcs, 2): graph and acoustic
    first_ids: np.ndarray  # arc a owns `ids` from element a up to element a + 1
    ids: np.ndarray
    times: np.ndarray  # the frames before each state

    @property
    def frames(self) -> int:
        return int(self.times[-1])

    def arcs(self) -> Iterator[_Arc]:
        runs = (run.tobytes() for run in np.split(self.ids, self.first_ids[1:-1]))
        return zip(self.sources.tolist(), self.targets.tolist(), *self.costs.T.tolist(), runs, strict=True)


def read_lattice(reader: Reader) -> Lattice | None:
    """None if it holds no path. Unlike other objects, a binary one has no marker before it."""
    if reader.peek(len(MAGIC)) == MAGIC:
        require(b"\0lattice4" not in reader.peek(32), "this lattice is not compact; lattice-copy makes it so")
        _, start, states, *_ = read_header(reader, "compactlattice44", ("vector",))
        return _from_arcs(start, list(_binary_arcs(reader, states)))
    if reader.binary or reader.line().strip():
        raise InputError("expected a compact lattice, as steps/align_fmllr_lats.sh writes them")
    arcs = list(_text_arcs(reader))
    return _from_arcs(arcs[0][0], arcs) if arcs else None


def _binary_arcs(reader: Reader, states: int) -> Iterator[_Arc]:
    take, total = reader.bytes, 0
    for state in range(states):
        graph, acoustic, count = _WEIGHT.unpack(take(_WEIGHT.size))
        ids = take(4 * count)
        if graph != np.inf:
            yield state, _END, graph, acoustic, ids
        arc_count = int.from_bytes(take(8), "little")
        require((total := total + arc_count) <= MAX_ARCS, f"the lattice has more than {MAX_ARCS} arcs")
        for _ in range(arc_count):
            _, _, graph, acoustic, count = _ARC.unpack(take(_ARC.size))
            ids, target = take(4 * count), int.from_bytes(take(4), "little")
            if target >= states:
                raise InputError("an arc of the lattice leads to no state")
            yield state, target, graph, acoustic, ids


@lru_cache(maxsize=_KEPT_WEIGHTS)
def _text_weight(text: str = "0,0,") -> tuple[float, float, bytes]:
    graph, acoustic, run = text.split(",")
    ids = b"".join(map(_ID.pack, map(int, run.split("_")))) if run else b""
    return float(graph), float(acoustic), ids


def _text_arcs(reader: Reader) -> Iterator[_Arc]:
    """Lines are `source target word [weight]` or `state [weight]`. A weight is `graph,acoustic,id_id`."""
    while words := reader.line().split():
        is_arc = len(words) > 2
        try:
            source = int(words[0])
            target = int(words[1]) if is_arc else source
            graph, acoustic, ids = _text_weight(*words[3 if is_arc else 1 :])
            if not (0 <= source < MAX_STATES and 0 <= target < MAX_STATES):
                raise ValueError
        except (ValueError, TypeError, struct.error):
            line = " ".join(words)[:60]
            raise InputError(f"expected a line of a compact lattice, found {line!r}") from None
        yield source, target if is_arc else _END, graph, acoustic, ids


def _in_order(arcs: list[_Arc]) -> list[_Arc]:
    """So that all of a state's incoming arcs come before its own, which stay together."""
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
    alive, ordered = {_END}, _in_order(arcs)
    for source, target, *_ in reversed(ordered):
        if target in alive:
            alive.add(source)
    times, kept = {start: 0}, []
    numbers: dict[int, int] = {}
    for arc in ordered:
        source, target, _, _, ids = arc
        if source in times and target in alive:
            arrival = times[source] + len(ids) // 4
            if times.setdefault(target, arrival) != arrival:
                raise InputError("the lattice's paths differ in length")
            numbers.setdefault(source, len(numbers))
            kept.append(arc)
    if not times.get(_END):
        return None
    numbers[_END] = len(numbers)
    sources, targets, graph, acoustic, runs = zip(*kept, strict=True)
    return Lattice(
        np.array([numbers[state] for state in sources], np.int32),
        np.array([numbers[state] for state in targets], np.int32),
        np.array([graph, acoustic], np.float32).T,
        np.array([0, *accumulate(len(run) // 4 for run in runs)]),
        np.frombuffer(b"".join(runs), "<i4"),
        np.array([times[state] for state in numbers], np.int32),
    )


def prune(lattice: Lattice, beam: float, acoustic_scale: float) -> Lattice:
    """Keep the arcs of the paths that cost at most `beam` more than the best."""
    costs = (lattice.costs.astype(np.float64) @ (1, acoustic_scale)).tolist()
    require(np.isfinite(costs).all(), "a weight of the lattice is not finite")
    arcs = list(lattice.arcs())
    ahead, behind = [0.0] + [np.inf] * (len(lattice.times) - 1), [np.inf] * (len(lattice.times) - 1) + [0.0]
    for (source, target, *_), cost in zip(arcs, costs, strict=True):
        ahead[target] = min(ahead[target], ahead[source] + cost)
    for (source, target, *_), cost in zip(reversed(arcs), reversed(costs), strict=True):
        behind[source] = min(behind[source], cost + behind[target])
    last, limit = len(ahead) - 1, ahead[-1] + beam + 1e-9 * (1 + abs(ahead[-1]))
    kept = [
        (source, _END if target == last else target, graph, acoustic, ids)
        for (source, target, graph, acoustic, ids), cost in zip(arcs, costs, strict=True)
        if ahead[source] + cost + behind[target] <= limit
    ]
    pruned = _from_arcs(0, kept)
    assert pruned  # the best path is always kept
    return pruned
