"""The parts of finding a rough text in a long recording."""

import itertools
import random

import numpy as np
import pytest

from components.aligning.boundaries import Clip, refined, train_gaussians
from components.aligning.first_times import find_phrases, learn_states
from components.aligning.matching import matching_stretches
from components.aligning.search import best_path
from components.aligning.text_hmm import FIRST_PHONE, Stretch, TextStates
from components.aligning.word_spans import WordSpans
from components.fst.fst import Arcs, Fst


def words_of(count, seed, vocabulary=500):
    rng = random.Random(seed)
    return [f"w{rng.randrange(vocabulary)}" for _ in range(count)]


def agreeing(written, heard):
    pairs = [pair for stretch in matching_stretches(written, heard) for pair in stretch]
    return [pair for pair in pairs if 0 <= pair.written < len(written)]


@pytest.mark.parametrize("vocabulary", [10, 500])
@pytest.mark.parametrize("seed", range(5))
def test_matching_finds_the_words_that_are_shared(seed, vocabulary):
    heard = words_of(2000, seed, vocabulary)
    origins = [*[None] * 300, *range(700), *range(800, 1500), *[None] * 60, *range(1500, 2000)]
    origins = [None if place % 50 == 25 else origin for place, origin in enumerate(origins)]
    others = iter(words_of(len(origins), seed + 100, vocabulary))
    written = [next(others) if origin is None else heard[origin] for origin in origins]
    pairs = agreeing(written, heard)
    assert all(written[pair.written] == heard[pair.heard] for pair in pairs)
    assert all(a.written < b.written and a.heard < b.heard for a, b in itertools.pairwise(pairs))
    right_count = sum(origins[pair.written] == pair.heard for pair in pairs)
    assert right_count > 0.98 * sum(origin is not None for origin in origins)
    assert right_count > 0.98 * len(pairs)


@pytest.mark.parametrize("written", [[], words_of(2000, 2)])
def test_another_text_has_no_matches(written):
    assert agreeing(written, words_of(2000, 1)) == []


def cheapest_cost(arcs, finals, scores):
    """Search all paths. An arc is (source, target, input, cost), and an epsilon leads to a later state."""
    costs = np.full(len(finals), np.inf)
    costs[0] = 0
    for frame in [*scores, None]:
        for source, target, label, cost in arcs:
            if not label:
                costs[target] = min(costs[target], costs[source] + cost)
        if frame is None:
            return (costs + finals).min()
        reached = np.full(len(finals), np.inf)
        for source, target, label, cost in arcs:
            if label:
                reached[target] = min(reached[target], costs[source] + cost - frame[label])
        costs = reached


@pytest.mark.parametrize("seed", range(10))
def test_the_search_finds_the_best_path(seed):
    rng = np.random.default_rng(seed)
    arcs = []
    for state in range(6):
        arcs += [(state, int(rng.integers(6)), int(rng.integers(1, 5)), rng.random()) for _ in range(3)]
        if state < 5:
            arcs.append((state, int(rng.integers(state + 1, 6)), 0, rng.random()))
    sources, targets, inputs, costs = zip(*arcs, strict=True)
    finals = rng.random(6).astype(np.float32)
    graph = Fst.from_arcs(
        0,
        finals,
        [
            Arcs(
                sources=sources,
                targets=targets,
                inputs=inputs,
                outputs=np.arange(1, len(arcs) + 1),
                costs=costs,
            )
        ],
    )
    scores = rng.normal(size=(30, 5))
    transition_ids, numbers = best_path(graph, np.arange(5), scores)
    path = [arcs[number - 1] for number in numbers]
    assert [arc[0] for arc in path] == [0, *(arc[1] for arc in path[:-1])]
    cost = sum(arc[3] for arc in path) + finals[path[-1][1]] - scores[np.arange(30), transition_ids].sum()
    assert cost == pytest.approx(cheapest_cost(arcs, finals, scores), abs=1e-3)


def sounds(classes, rng):
    """Frames about a mean for each class, of which the first is the quietest."""
    means = np.random.default_rng(0).normal(size=(12, 10))
    means[:, 0] = [-3, *[0.5] * 11]
    return (means[classes] + rng.normal(0, 0.5, (len(classes), 10))).astype(np.float32)


def test_late_boundaries_are_moved_to_where_the_sounds_change():
    rng = np.random.default_rng(1)
    clips = []
    all_starts = []
    for _ in range(30):
        phones = rng.permutation(np.arange(1, 12))[:8]
        lengths = rng.integers(9, 16, 8)
        ends = 30 + np.cumsum(lengths)
        frames = sounds(np.repeat([0, *phones, 0], [30, *lengths, 30]), rng)
        rough = np.append(30, ends) + rng.integers(-2, 5, 9)
        clips.append(Clip(frames, WordSpans(phones, rough[:-1], rough[1:], np.array([4, 4]))))
        all_starts.append(ends - lengths)
    gaussians = train_gaussians(clips, 12)
    before = np.abs(np.array([clip.spans.starts for clip in clips]) - all_starts).mean()
    after = np.abs(np.array([refined(clip, gaussians).starts for clip in clips]) - all_starts).mean()
    assert before > 1.5 and after < 0.6


def test_a_text_is_found_with_no_model():
    rng = np.random.default_rng(2)
    words = [rng.integers(FIRST_PHONE, 12, rng.integers(2, 6)).tolist() for _ in range(900)]
    ends_in_mark = [number % 9 == 8 for number in range(len(words))]
    classes = [0] * 10
    starts = []
    for number, word in enumerate(words):
        starts.append(len(classes))
        if not 270 <= number < 297:  # three sentences are not read
            classes += (
                np.repeat(word, rng.integers(2, 5, len(word))).tolist() + [0] * 12 * ends_in_mark[number]
            )
    text = TextStates.of(words, ends_in_mark)
    band_starts = np.maximum(np.linspace(0, len(words), len(classes)).astype(int) - 100, 0)
    stretch = Stretch(
        sounds(classes, rng), text, band_starts, 200, sum(map(len, words)), len(words), True, True
    )
    (posteriors,) = learn_states([stretch], 12, lambda iteration: None)
    phrases = find_phrases(text, posteriors)
    assert len(phrases) > 85
    for phrase in phrases:
        assert 0 <= starts[phrase.first_word] - phrase.start <= 10
        assert phrase.stop_word <= 270 or phrase.first_word >= 297
