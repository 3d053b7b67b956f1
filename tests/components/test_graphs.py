"""Unrolling and intersecting graphs, against a list of all their paths."""

from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from components.fst.fst import Fst
from components.fst.intersection import determinise_lazily, intersect
from components.objectives.chain import normalization
from components.objectives.chain.normalization import ChunkWeighter
from components.objectives.chain.numerator import Trellis
from components.supervision.unrolling import has_path
from storage.errors import InputError
from tests.components.chain_support import random_fst, random_loops, random_supervision

seeds = st.integers(0, 1000)


def paths(fst, frames):
    """The costs of each label sequence's paths."""
    walks = [(fst.start, (), 0.0)]
    for _ in range(frames):
        walks = [
            (fst.targets[arc], (*labels, int(fst.labels[arc])), cost + fst.costs[arc])
            for state, labels, cost in walks
            for arc in np.flatnonzero(fst.sources() == state)
        ]
    found = defaultdict(list)
    for state, labels, cost in walks:
        if fst.finals[state] < np.inf:
            found[labels].append(cost + fst.finals[state])
    return found


def total(costs):
    return -np.logaddexp.reduce(-np.array(costs))


def summed(graph, frames):
    fst = graph.chunk(0, frames) if isinstance(graph, Trellis) else graph
    return {labels: total(costs) for labels, costs in paths(fst, frames).items()} if fst else {}


@given(seeds, st.integers(1, 5))
def test_a_trellis_holds_the_paths_of_its_length(seed, frames):
    fst = random_fst(np.random.default_rng(seed), 5, 11, 3)
    trellis = Trellis.unrolled(fst, frames, 1)
    assert summed(trellis, frames) == pytest.approx(summed(fst, frames), abs=1e-5)
    assert has_path(fst, frames) == bool(trellis)


def test_supervision_with_loops_must_have_a_path_of_its_length():
    with pytest.raises(InputError, match="no path of the supervision has its 1 frames"):
        Trellis.from_supervision(random_loops(np.random.default_rng(0), 1, 3))


@given(seeds, st.booleans(), st.booleans())
def test_each_shared_sequence_has_the_small_graphs_best_cost_and_the_large_ones(seed, sums, merges):
    rng = np.random.default_rng(seed)
    small, large = random_supervision(rng, 4, 2).fst, random_fst(rng, 5, 16, 2)
    ours, theirs, combine = paths(small, 4), paths(large, 4), total if sums or not merges else min
    expected = {labels: min(ours[labels]) + combine(theirs[labels]) for labels in ours.keys() & theirs.keys()}
    found = intersect(
        small,
        determinise_lazily(large, adds_paths=sums, capacity=256),
        determinise_large=merges,
        max_states=1024,
    )
    assert summed(found, 4) == pytest.approx(expected, abs=1e-5)
    assert not merges or all(len(costs) == 1 for costs in paths(found, 4).values())


def test_loops_that_never_merge_are_left_apart():
    chunk = Fst.acceptor_from_list(0, [(0, 0, 1, 0)], {0: 0})
    model = Fst.acceptor_from_list(
        0, [(0, 1, 1, 0), (0, 2, 1, 0), (1, 1, 1, 0.1), (2, 2, 1, 0.7)], {1: 0, 2: 0}
    )
    lazy = determinise_lazily(model, adds_paths=True, capacity=1 << 12)
    assert intersect(chunk, lazy, determinise_large=True, max_states=256) is None
    numerator = ChunkWeighter(model, constrained=False).numerator(chunk, 4)
    assert len(numerator.finals) == 3 and summed(numerator, 4) == pytest.approx(summed(model, 4))


@pytest.mark.parametrize("constrained", [False, True])
def test_graphs_may_be_read_only_as_ray_delivers_them(constrained):
    chunk = Fst.acceptor_from_list(0, [(0, 1, 1, 0), (1, 2, 1, 0)], {2: 0})
    model = Fst.acceptor_from_list(0, [(0, 0, 1, 0.5)], {0: 0})
    for array in *chunk[1:], *model[1:]:
        array.flags.writeable = False
    assert ChunkWeighter(model, constrained).numerator(chunk, 2).costs.sum() == 1


def test_a_model_that_fills_up_starts_afresh(monkeypatch):
    rng = np.random.default_rng(0)
    model = random_fst(rng, 6, 30, 3)
    model = model._replace(finals=np.zeros(6, np.float32))
    chunks = [random_supervision(rng, 4, 3, width=2).fst for _ in range(30)]
    roomy = ChunkWeighter(model, True)
    known = determinise_lazily(model, adds_paths=False, capacity=16)
    for chunk in chunks:
        intersect(chunk, known, determinise_large=True, max_states=256)
    assert known.is_full
    monkeypatch.setattr(normalization, "_MAX_SUBSETS", 16)
    cramped = ChunkWeighter(model, True)
    for chunk in chunks:
        assert summed(cramped.numerator(chunk, 4), 4) == pytest.approx(
            summed(roomy.numerator(chunk, 4), 4), abs=1e-5
        )


def test_a_chunk_grows_its_room_up_to_a_limit(monkeypatch):
    chunk = Fst.acceptor_from_list(0, [(state, state + 1, 1, 0) for state in range(2000)], {2000: 0})
    anything = Fst.acceptor_from_list(0, [(0, 0, 1, 0.5)], {0: 0})
    assert ChunkWeighter(anything, True).numerator(chunk, 2000).costs.sum() == 1000
    monkeypatch.setattr(normalization, "MAX_CHUNK_STATES", 1024)
    assert ChunkWeighter(anything, True).numerator(chunk, 2000) is None
