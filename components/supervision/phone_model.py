"""The phone language model of chain training: n-grams with no smoothing, so that the graph stays sparse.

A history either keeps its own counts or gives them all to the history one phone shorter. Those that lose the
least likelihood give them up first. Phone 0 marks both ends of an utterance.
"""

import heapq
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from components.fst.fst import Fst
from storage.errors import require

MAX_ORDER = 8

History = tuple[int, ...]
PhoneNgrams = Counter[tuple[int, ...]]

_PRUNING_PASSES = 4  # in each, every loss is worked out afresh
_STALE_LOSS = 1e-3  # a loss that has moved by this share since it was queued is queued again
_BEFORE_THE_START = -1
_SENTENCES_PER_BATCH = 4096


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


def _count_batch(sentences: Sequence[np.ndarray], order: int) -> dict[tuple[int, ...], int]:
    opening = np.array([_BEFORE_THE_START] * (order - 2) + [0], np.int32)
    closing = np.zeros(1, np.int32)
    padded = [part for sentence in sentences for part in (opening, sentence, closing)]
    is_predicted = np.concatenate([np.arange(len(sentence) + order) >= order - 1 for sentence in sentences])
    windows = np.lib.stride_tricks.sliding_window_view(np.concatenate(padded, dtype=np.int32), order)
    windows = windows[is_predicted[order - 1 :]]
    as_bytes = windows.view(f"V{4 * order}").ravel()
    _, first_places, counts = np.unique(as_bytes, return_index=True, return_counts=True)
    by_first_sight = np.argsort(first_places)
    distinct = windows[first_places[by_first_sight]].tolist()
    return {
        tuple(window[window.count(_BEFORE_THE_START) :]): count
        for window, count in zip(distinct, counts[by_first_sight].tolist(), strict=True)
    }


def count_phone_ngrams(sentences: Iterable[np.ndarray], order: int) -> PhoneNgrams:
    """Count n-grams, in the order of first sight. Those at the start of a sentence are shorter."""
    ngrams: PhoneNgrams = Counter()
    remaining = iter(sentences)
    while batch := list(islice(remaining, _SENTENCES_PER_BATCH)):
        ngrams.update(_count_batch(batch, order))
    return ngrams


def _count_log_count(count: int) -> float:
    return count * math.log(count) if count else 0.0


class _Histories:
    """The counts of the phones after each history, which pruning moves to shorter histories."""

    def __init__(self, ngrams: PhoneNgrams, options: PhoneModelOptions) -> None:
        self._options = options
        self.counts: dict[History, Counter[int]] = {}
        self._totals: Counter[History] = Counter()
        self._held_by_longer: Counter[History] = Counter()  # the counts of the histories that end in each
        self._count_log_counts: dict[History, float] = {}  # summed over the phones after each
        for ngram, count in ngrams.items():
            history = ngram[:-1]
            self._register(history)
            for cut in range(1, len(history) - options.unpruned_order + 2):
                self._register(history[cut:])
                self._held_by_longer[history[cut:]] += count
            self._add(history, ngram[-1], count)
        self._ranks = {history: rank for rank, history in enumerate(self.counts)}

    def _register(self, history: History) -> None:
        if history not in self.counts:
            self.counts[history] = Counter()
            self._count_log_counts[history] = 0.0

    def _add(self, history: History, phone: int, count: int) -> None:
        before = self.counts[history][phone]
        self._count_log_counts[history] += _count_log_count(before + count) - _count_log_count(before)
        self.counts[history][phone] += count
        self._totals[history] += count

    def _loss(self, history: History) -> float:
        """Return the log-likelihood that merging loses, rounded as in Kaldi so that near ties fall alike."""
        shorter = history[1:]
        total = self._totals[history]
        shorter_total = self._totals[shorter]
        if not shorter_total:
            return float(np.float32(1e-15 * total))
        shorter_counts = self.counts[shorter]
        merged_count_log_counts = self._count_log_counts[shorter] + sum(
            _count_log_count(shorter_counts[phone] + count) - _count_log_count(shorter_counts[phone])
            for phone, count in self.counts[history].items()
        )
        merged_likelihood = np.float32(merged_count_log_counts - _count_log_count(total + shorter_total))
        likelihood = np.float32(self._count_log_counts[history] - _count_log_count(total))
        shorter_likelihood = np.float32(self._count_log_counts[shorter] - _count_log_count(shorter_total))
        return max(0.0, -float(merged_likelihood - likelihood - shorter_likelihood))

    def _may_merge(self, history: History) -> bool:
        """A history must stay while a longer one still ends in it, or is reached from it."""
        if len(history) < self._options.unpruned_order:
            return False
        if self._held_by_longer[history] or not self._totals[history]:
            return False
        if len(history) == self._options.order - 1:
            return True
        successors = ((*history, phone) for phone in self.counts[history])
        return not any(self._totals[successor] or self._held_by_longer[successor] for successor in successors)

    def _merge(self, history: History) -> None:
        for phone, count in self.counts[history].items():
            self._add(history[1:], phone, count)
        self._held_by_longer[history[1:]] -= self._totals.pop(history)
        self.counts[history] = Counter()

    def _queue_entry(self, history: History) -> tuple[float, int, History]:
        return self._loss(history), -self._ranks[history], history

    def prune(self) -> None:
        options = self._options
        unpruned_count = sum(len(history) == options.unpruned_order - 1 for history in self.counts)
        wanted_count = unpruned_count + options.extra_states
        initial_count = sum(1 for counts in self.counts.values() if counts)
        state_count = initial_count
        for number in range(1, _PRUNING_PASSES + 1):
            goal = initial_count + int((wanted_count - initial_count) * number / _PRUNING_PASSES)
            queue = [self._queue_entry(history) for history in self.counts if self._may_merge(history)]
            heapq.heapify(queue)
            while state_count > goal and queue:
                queued_loss, _, history = heapq.heappop(queue)
                entry = self._queue_entry(history)
                loss = entry[0]
                if abs(loss - queued_loss) > _STALE_LOSS * (loss + queued_loss):
                    heapq.heappush(queue, entry)
                    continue
                shorter = history[1:]
                if self._totals[shorter]:  # or else the shorter one only takes its place
                    state_count -= 1
                self._merge(history)
                if self._may_merge(shorter):
                    heapq.heappush(queue, self._queue_entry(shorter))


def estimate_phone_model(ngrams: PhoneNgrams, options: PhoneModelOptions) -> Fst:
    histories = _Histories(ngrams, options)
    histories.prune()
    kept = {history: counts for history, counts in histories.counts.items() if counts}

    def longest_kept(history: History) -> History:
        return next(history[cut:] for cut in range(len(history) + 1) if history[cut:] in kept)

    queue = [longest_kept((0,))]
    state_of_history = {queue[0]: 0}
    arcs = []
    final_costs = {}
    for source, history in enumerate(queue):
        total = kept[history].total()
        for phone, count in sorted(kept[history].items()):
            cost = math.log(total / count)
            if not phone:
                final_costs[source] = cost
                continue
            next_history = longest_kept((*history, phone))
            if next_history not in state_of_history:
                state_of_history[next_history] = len(queue)
                queue.append(next_history)
            arcs.append((source, state_of_history[next_history], phone, cost))
    return Fst.acceptor_from_list(0, arcs, final_costs)
