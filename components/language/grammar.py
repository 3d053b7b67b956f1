"""Language models as acceptors of word numbers, in which label 0 backs off to a shorter history."""

import math

import numpy as np

from components.fst.fst import Arcs, Transducer

MAX_TEXT_WORDS = 20_000_000
COMMON, RARE = 0.5, 0.999  # ranks, as `with_words` takes them

_ORDER = 3
_USUAL_DISCOUNTS, _FEWEST_TO_TELL = (0.5, 1.0, 1.5), 10
_MOST_NEW_SHARE = 0.1  # of the probability that has no history


def _histories(tokens: np.ndarray) -> tuple[list[np.ndarray], int]:
    """For each length, the state before each token, or -1 where the sentence is not yet so long."""
    places, span, before = np.arange(len(tokens)), np.int64(tokens.max()) + 1, np.roll(tokens, 1)
    known = places - np.maximum.accumulate(np.where(before == 0, places, 0)) + 1  # the start counts as a word
    histories, states = [np.zeros(len(tokens), np.int64)], 1
    for length in range(1, _ORDER):
        own, has = np.full(len(tokens), -1), known >= length
        distinct, numbers = np.unique((np.roll(histories[-1], 1) * span + before)[has], return_inverse=True)
        own[has], states = numbers + states, states + len(distinct)
        histories.append(own)
    return histories, states


def _witten_bell(counts: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """What each n-gram leaves to the shorter history, of its count."""
    kinds = np.bincount(owners)[owners]
    return counts * kinds / (np.bincount(owners, counts)[owners] + kinds)


def _discounts(counts: np.ndarray) -> np.ndarray:
    """The same, as Chen and Goodman have it. Few or repeated sentences do not tell, and get usual values."""
    tallies = np.bincount(np.minimum(counts, 5), minlength=6)[1:5]
    discounts = np.array(_USUAL_DISCOUNTS)
    if tallies.min() >= _FEWEST_TO_TELL:
        ranks, share = np.arange(1, 4), tallies[0] / (tallies[0] + 2 * tallies[1])
        discounts = np.maximum(ranks - (ranks + 1) * share * tallies[1:] / tallies[:-1], 0.1)
    return discounts[np.minimum(counts, 3) - 1]


def _is_new(history: np.ndarray, tokens: np.ndarray, span: np.int64) -> np.ndarray:
    """Whether each token is the first of its kind after its history, or has none."""
    is_new = history < 0
    is_new[np.unique(history * span + tokens, return_index=True)[1]] = True
    return is_new


def estimate(tokens: np.ndarray, least_gain: float = -math.inf, kneser_ney: bool = False) -> Transducer:
    """An interpolated model, so backing off never gains, and a graph may do it at will.

    Each sentence is followed by a 0. State 0 is the empty history. An n-gram is kept if it gives the tokens
    `least_gain` more log-likelihood than backing off does. Kneser-Ney predicts better than Witten-Bell, but
    its shorter histories do not stand on their own, as they must to be pruned to or mixed.
    """
    (histories, states), span = _histories(tokens), np.int64(tokens.max()) + 1
    finals, parts, chances = np.full(states, np.inf), [], np.ones(len(tokens))
    for length, history in enumerate(histories):
        has = np.flatnonzero(history >= 0)
        _, firsts, which, counts = np.unique(
            (history * span + tokens)[has], return_index=True, return_inverse=True, return_counts=True
        )
        if kneser_ney and length < _ORDER - 1:
            counts = np.bincount(which[_is_new(histories[length + 1], tokens, span)[has]])
        at, lower, words = has[firsts], chances[has[firsts]], tokens[has[firsts]]
        sources, leaders, owners = np.unique(history[at], return_index=True, return_inverse=True)
        totals = np.bincount(owners, counts)[owners]
        left = (_discounts(counts) if kneser_ney else _witten_bell(counts, owners)) * bool(length)
        direct, spare = (counts - left) / totals, np.bincount(owners, left).astype(float) / totals[leaders]
        own = direct + spare[owners] * lower
        is_kept = (counts * np.log(own / lower) - totals * (own - lower) > least_gain) | (not length)
        if length:
            freed = np.bincount(owners, ~is_kept * direct)
            spare += freed / np.maximum(1 - np.bincount(owners, is_kept * lower), 1e-9)
            parts.append(Arcs(sources, histories[length - 1][at[leaders]], 0, 0, -np.log(spare)))
        chances[has] = np.where(is_kept, own, spare[owners] * lower)[which]
        ends, goes = is_kept & (words == 0), is_kept & (words > 0)
        finals[history[at[ends]]] = -np.log(own[ends])
        targets = histories[min(length + 1, _ORDER - 1)][at[goes] + 1]
        parts.append(Arcs(history[at[goes]], targets, words[goes], words[goes], -np.log(own[goes])))
    return Transducer.of(histories[1][0], finals, parts)


def renumbered(graph: Transducer, numbers: np.ndarray) -> Transducer:
    """An acceptor of `numbers[output]`. Arcs for which that is negative are dropped."""
    labels = numbers[graph.outputs]
    arcs = graph.arcs()._replace(inputs=labels, outputs=labels)
    return Transducer.of(graph.start, graph.finals, [Arcs(*(np.asarray(own)[labels >= 0] for own in arcs))])


def _hub(grammar: Transducer) -> int:
    """The empty history, which has every word."""
    return int(np.diff(grammar.first_arcs).argmax())


def with_words(grammar: Transducer, labels: np.ndarray, rank: float) -> Transducer:
    """Add words that may come anywhere. The words likelier than each hold the share `rank` of all speech."""
    hub = _hub(grammar)
    costs = np.sort(grammar.costs[grammar.first_arcs[hub] : grammar.first_arcs[hub + 1]]).astype(np.float64)
    mass = np.cumsum(np.exp(costs[0] - costs))
    cost = max(costs[np.searchsorted(mass, rank * mass[-1])], math.log(max(1, len(labels)) / _MOST_NEW_SHARE))
    return Transducer.of(
        grammar.start, grammar.finals, [grammar.arcs(), Arcs(np.array([hub]), hub, labels, labels, cost)]
    )


def mixed(general: Transducer, domain: Transducer, weight: float) -> Transducer:
    """The two share their empty history, so a sentence may pass from one to the other wherever it backs off.

    `domain` comes from `estimate`, and has the `weight`.
    """
    hub, costs = _hub(general), (-math.log1p(-weight), -math.log(weight))
    numbers = np.append(hub, np.arange(len(domain.finals) - 1) + len(general.finals))
    finals, theirs, ours = (
        np.concatenate([general.finals, domain.finals[1:], [np.inf]]),
        general.arcs(),
        domain.arcs(),
    )
    finals[hub] = -np.logaddexp(-finals[hub] - costs[0], -domain.finals[0] - costs[1])
    parts = [
        theirs._replace(costs=theirs.costs + costs[0] * (theirs.sources == hub)),
        Arcs(
            numbers[ours.sources],
            numbers[ours.targets],
            ours.inputs,
            ours.outputs,
            ours.costs + costs[1] * (ours.sources == 0),
        ),
        Arcs(
            np.array([len(finals) - 1]),
            np.array([general.start, numbers[domain.start]]),
            0,
            0,
            np.array(costs),
        ),
    ]
    return Transducer.of(len(finals) - 1, finals, parts)
