"""The phone language model of chain training: n-grams with no smoothing, so that the graph stays sparse.

A history either keeps its own counts or gives them all to the history one phone shorter. Those that lose the
least likelihood give them up first. Phone 0 marks both ends of an utterance.
"""

import heapq
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from components.fst.files import Fst
from storage.errors import require

MAX_ORDER = 8

_STAGES = 4  # at each, every loss is worked out afresh
_STALE = 1e-3  # a loss that has moved by this share since it was queued is queued again
_BEFORE_THE_START = -1

History = tuple[int, ...]


@dataclass(frozen=True)
class PhoneModelOptions:
    order: int = 4
    unpruned_order: int = 3
    extra_states: int = 1000  # histories kept beyond those of the unpruned order

    def __post_init__(self) -> None:
        require(2 <= self.order <= MAX_ORDER, f"the phone model's order must lie between 2 and {MAX_ORDER}")
        require(
            1 <= self.unpruned_order <= self.order,
            f"the phone model's unpruned order must lie between 1 and its order, {self.order}",
        )


def count_ngrams(sentences: Sequence[np.ndarray], order: int) -> Counter[tuple[int, ...]]:
    """In the order of first sight. Those at the start of a sentence are shorter."""
    opening, closing = np.array([_BEFORE_THE_START] * (order - 2) + [0], np.int32), np.zeros(1, np.int32)
    phones = np.concatenate([part for own in sentences for part in (opening, own, closing)], dtype=np.int32)
    is_predicted = np.concatenate([np.arange(len(own) + order) >= order - 1 for own in sentences])
    windows = np.lib.stride_tricks.sliding_window_view(phones, order)[is_predicted[order - 1 :]]
    _, firsts, counts = np.unique(
        windows.view(f"V{4 * order}").ravel(), return_index=True, return_counts=True
    )
    by_sight = np.argsort(firsts)
    pairs = zip(windows[firsts[by_sight]].tolist(), counts[by_sight].tolist(), strict=True)
    return Counter({tuple(window[window.count(_BEFORE_THE_START) :]): count for window, count in pairs})


def _entropy_term(count: int) -> float:
    return count * math.log(count) if count else 0.0


class _Histories:
    def __init__(self, ngrams: Counter[tuple[int, ...]], options: PhoneModelOptions) -> None:
        self._options = options
        self.counts: dict[History, Counter[int]] = {}
        self._totals: Counter[History] = Counter()
        self._inherited: Counter[History] = Counter()  # still held by the longer histories that end in this
        self._terms: dict[History, float] = {}
        for ngram, count in ngrams.items():
            history = ngram[:-1]
            for own in (history, *self._shorter(history)):
                if own not in self.counts:
                    self.counts[own], self._terms[own] = Counter(), 0.0
                self._inherited[own] += count * (own is not history)
            self._add(history, ngram[-1], count)
        self._ranks = {history: rank for rank, history in enumerate(self.counts)}

    def _shorter(self, history: History) -> Iterable[History]:
        return (history[cut:] for cut in range(1, len(history) - self._options.unpruned_order + 2))

    def _add(self, history: History, phone: int, count: int) -> None:
        own = self.counts[history]
        self._terms[history] += _entropy_term(own[phone] + count) - _entropy_term(own[phone])
        own[phone] += count
        self._totals[history] += count

    def _loss(self, history: History) -> float:
        """In log-likelihood. It is rounded as in Kaldi, so that near ties fall the same way."""
        shorter = history[1:]
        own, other, theirs = self._totals[history], self._totals[shorter], self.counts[shorter]
        if not other:
            return float(np.float32(1e-15 * own))
        merged = self._terms[shorter] + sum(
            _entropy_term(theirs[phone] + count) - _entropy_term(theirs[phone])
            for phone, count in self.counts[history].items()
        )
        after, first, second = np.array(
            [
                merged - _entropy_term(own + other),
                self._terms[history] - _entropy_term(own),
                self._terms[shorter] - _entropy_term(other),
            ],
            np.float32,
        )
        return max(0.0, -float(after - first - second))

    def _may_merge(self, history: History) -> bool:
        """Not while a longer history still ends in this one, or is reached from it."""
        if len(history) < self._options.unpruned_order or self._inherited[history]:
            return False
        longer = ((*history, phone) for phone in self.counts[history])
        return self._totals[history] > 0 and (
            len(history) == self._options.order - 1
            or not any(self._totals[own] or self._inherited[own] for own in longer)
        )

    def _merge(self, history: History) -> None:
        for phone, count in self.counts[history].items():
            self._add(history[1:], phone, count)
        self._inherited[history[1:]] -= self._totals.pop(history)
        self.counts[history] = Counter()

    def _entry(self, history: History) -> tuple[float, int, History]:
        return self._loss(history), -self._ranks[history], history

    def prune(self) -> None:
        options = self._options
        wanted = sum(len(own) == options.unpruned_order - 1 for own in self.counts) + options.extra_states
        kept = initial = sum(map(bool, self.counts.values()))
        for stage in range(1, _STAGES + 1):
            goal = initial + int((wanted - initial) * stage / _STAGES)
            queue = [self._entry(history) for history in self.counts if self._may_merge(history)]
            heapq.heapify(queue)
            while kept > goal and queue:
                queued, _, history = heapq.heappop(queue)
                entry = self._entry(history)
                if abs(entry[0] - queued) > _STALE * (entry[0] + queued):
                    heapq.heappush(queue, entry)
                    continue
                kept -= bool(self._totals[history[1:]])
                self._merge(history)
                if self._may_merge(history[1:]):
                    heapq.heappush(queue, self._entry(history[1:]))


def estimate_phone_model(ngrams: Counter[tuple[int, ...]], options: PhoneModelOptions) -> Fst:
    histories = _Histories(ngrams, options)
    histories.prune()
    counts = {history: own for history, own in histories.counts.items() if own}

    def longest_kept(history: History) -> History:
        return next(history[cut:] for cut in range(len(history) + 1) if history[cut:] in counts)

    queue = [longest_kept((0,))]
    numbers, arcs, ends = {queue[0]: 0}, [], {}
    for source, history in enumerate(queue):
        total = counts[history].total()
        for phone, count in sorted(counts[history].items()):
            if not phone:
                ends[source] = math.log(total / count)
                continue
            if (target := longest_kept((*history, phone))) not in numbers:
                numbers[target] = len(queue)
                queue.append(target)
            arcs.append((source, numbers[target], phone, math.log(total / count)))
    return Fst.from_arcs(0, arcs, ends)
