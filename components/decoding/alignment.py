"""Aligning a transcript with a network's outputs, and keeping the near-best paths as a lattice."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from components.fst.fst import Fst
from components.fst.jit import kernel
from components.hmm.expansion import TransitionCosts, expand_acceptor
from components.hmm.hmms import Hmms
from components.language.lexicon import Pronunciation
from components.language.lexicon_graph import transcript_graph

# The search holds so many states at a time. They are numbered from the start on, so a band is a few words.
_BAND = 1024
_FRAMES_PER_SECOND = 33
_EXTRA_PHONES = 4  # in the misfit by phone, or a short utterance would often look like a misfit


class Misfit(NamedTuple):
    """How far an alignment scores below the best pdf of each frame."""

    per_frame: float
    per_phone: float
    # Over that of random words, where it was measured: near 0 for a right transcript, and 1 for a wrong one.
    against_decoys: float = 0.0
    worst_second: float = 0.0  # by the frame. It shows a phrase that a long transcript lacks, or has too


class Alignment(NamedTuple):
    lattice: str  # a compact one in Kaldi's text form, with no words or weights
    transition_ids: np.ndarray  # of the best path
    misfit: Misfit
    shortfalls: np.ndarray  # of each frame, below its best pdf


@kernel
def _viterbi(graph: Fst, pdfs: np.ndarray, scores: np.ndarray, band: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the best score of each state in the band before each frame, and each band's first state."""
    first_arcs = graph.first_arcs
    targets = graph.targets
    costs = graph.costs
    state_count = len(graph.finals)
    width = min(state_count, band)
    forward = np.full((len(scores) + 1, width), -np.inf, np.float32)
    band_starts = np.zeros(len(scores) + 1, np.int64)
    forward[0, 0] = 0
    for time in range(len(scores)):
        current = forward[time]
        following = forward[time + 1]
        frame_scores = scores[time]
        best = current.argmax()
        current -= max(current[best], -1e30)  # so that float32 is enough for any length
        start = band_starts[time]
        next_start = min(start + max(0, best - width // 2), state_count - width)
        band_starts[time + 1] = next_start
        for place in range(width):
            if current[place] == -np.inf:
                continue
            for arc in range(np.uint64(first_arcs[start + place]), np.uint64(first_arcs[start + place + 1])):
                next_place = np.uint64(targets[arc] - next_start)  # one before the band becomes huge
                if next_place < np.uint64(width):
                    score = current[place] + frame_scores[np.uint32(pdfs[arc])] - costs[arc]
                    following[next_place] = max(following[next_place], score)
    return forward, band_starts


@kernel
def _arcs_within_beam(
    graph: Fst,
    pdfs: np.ndarray,
    scores: np.ndarray,
    forward: np.ndarray,
    band_starts: np.ndarray,
    beam: float,
) -> np.ndarray:
    """Trace back the paths within `beam` of the best. Returns rows of frame and arc, in time order."""
    first_arcs = graph.first_arcs
    targets = graph.targets
    width = forward.shape[1]
    is_final = graph.finals[band_starts[-1] : band_starts[-1] + width] < np.inf
    final_scores = np.where(is_final, forward[-1], -np.inf)
    slack = final_scores - max(final_scores.max(), -1e30) + beam  # how much each state's paths may yet lose
    kept = [(-1, -1)]
    for time in range(len(scores) - 1, -1, -1):
        best_arrivals = np.full(width, -np.inf)
        candidates: list = []
        for place in np.flatnonzero(forward[time] > -np.inf):
            state = band_starts[time] + place
            for arc in range(first_arcs[state], first_arcs[state + 1]):
                next_place = targets[arc] - band_starts[time + 1]
                if 0 <= next_place < width and slack[next_place] >= 0:
                    score = np.float64(forward[time, place]) + scores[time, pdfs[arc]] - graph.costs[arc]
                    candidates.append((place, arc, next_place, score))
                    best_arrivals[next_place] = max(best_arrivals[next_place], score)
        earlier_slack = np.full(width, -np.inf)
        for place, arc, next_place, score in candidates:
            slack_left = slack[next_place] - (best_arrivals[next_place] - score)
            if slack_left >= 0:
                earlier_slack[place] = max(earlier_slack[place], slack_left)
                kept.append((time, arc))
        slack = earlier_slack
    return np.array(kept)[:0:-1]


def _one_path(graph: Fst, sources: np.ndarray, timed_arcs: np.ndarray) -> list[int]:
    """Choose one of the paths that tie."""
    path: list[int] = []
    state = graph.start
    for time, arc in timed_arcs.tolist():
        if time == len(path) and sources[arc] == state:
            path.append(arc)
            state = graph.targets[arc]
    return path


def best_phones(phones: Fst, hmms: Hmms, scores: np.ndarray, parallel_phones: int) -> list[int] | None:
    """Return the phones of an acceptor's best path, with its arcs' costs, or None if none has this length.

    `parallel_phones` is the most that its alternatives have side by side, which the search must hold at once.
    """
    no_costs = np.zeros(len(hmms.model.pdf_of_id))
    graph, _ = expand_acceptor(phones, hmms, TransitionCosts(no_costs, no_costs))
    search = graph, hmms.model.pdf_of_id[graph.labels], np.array(scores, np.float32)
    states_per_phone = math.ceil(graph.state_count / phones.state_count)
    forward, band_starts = _viterbi(*search, _BAND + 2 * states_per_phone * parallel_phones)
    path = _one_path(graph, graph.sources(), _arcs_within_beam(*search, forward, band_starts, 0.0))
    started = hmms.model.phone_started_by_id[graph.labels[path]]
    return started[started != 0].tolist() if path else None


class TranscriptAligner:
    """One transcript's HMMs, ready to be searched with any audio of it."""

    def __init__(
        self, pronunciations: Sequence[Sequence[Pronunciation]], optional_silence: int, hmms: Hmms
    ) -> None:
        """`pronunciations` has those of each word in turn."""
        self._model = hmms.model
        self._graph, self._entering_ids = expand_acceptor(
            transcript_graph(pronunciations, optional_silence), hmms
        )
        self._graph.costs[:] = 0
        self._sources = self._graph.sources()
        self._pdfs = hmms.model.pdf_of_id[self._graph.labels]

    def align(self, scores: np.ndarray, beam: float) -> Alignment | None:
        """Align the network's scores, which are (frames, pdfs). Returns None if no path has this length.

        Transitions are not weighed, since a chain model gives them all the same probability.
        """
        search = self._graph, self._pdfs, np.array(scores, np.float32)
        forward, band_starts = _viterbi(*search, _BAND)
        best_arcs = _arcs_within_beam(*search, forward, band_starts, 0.0)
        best_path = _one_path(self._graph, self._sources, best_arcs)
        if not best_path:
            return None
        transition_ids = self._graph.labels[best_path]
        if beam:
            lattice = self._lattice_text(_arcs_within_beam(*search, forward, band_starts, beam))
        else:
            lattice = f"0 1 0 0,0,{'_'.join(map(str, transition_ids.tolist()))}\n1\n"
        shortfalls = self._shortfalls(best_path, scores)
        return Alignment(lattice, transition_ids, self._misfit(best_path, shortfalls), shortfalls)

    def _shortfalls(self, path: list[int], scores: np.ndarray) -> np.ndarray:
        """Either pdf of a state counts, since a network is vague about the frame on which a phone begins."""
        states = self._graph.targets[path]
        entering_ids = self._entering_ids[states]
        forward_pdfs = self._model.pdf_of_id[entering_ids]
        loop_pdfs = self._model.pdf_of_id[self._model.loop_of_id[entering_ids]]
        loop_pdfs = np.where(loop_pdfs < 0, forward_pdfs, loop_pdfs)
        times = np.arange(len(path))
        path_scores = np.maximum(scores[times, forward_pdfs], scores[times, loop_pdfs])
        return scores.max(axis=1) - path_scores

    def _misfit(self, path: list[int], shortfalls: np.ndarray) -> Misfit:
        shortfall = float(np.sum(shortfalls))
        phone_count = int(np.count_nonzero(self._sources[path] != self._graph.targets[path]))
        return Misfit(
            per_frame=shortfall / len(path),
            per_phone=shortfall / (phone_count + _EXTRA_PHONES),
            worst_second=float(np.convolve(shortfalls, np.ones(_FRAMES_PER_SECOND)).max())
            / _FRAMES_PER_SECOND,
        )

    def _lattice_text(self, timed_arcs: np.ndarray) -> str:
        """A state of the lattice is a state of the graph at one time."""
        times, arcs = timed_arcs.T
        source_keys = times * self._graph.state_count + self._sources[arcs]
        target_keys = (times + 1) * self._graph.state_count + self._graph.targets[arcs]
        _, numbers = np.unique([source_keys, target_keys], return_inverse=True)
        sources, targets = numbers.reshape(2, -1)
        rows = zip(sources.tolist(), targets.tolist(), self._graph.labels[arcs].tolist(), strict=True)
        lines = [f"{source} {target} 0 0,0,{transition_id}\n" for source, target, transition_id in rows]
        lines += [f"{state}\n" for state in np.unique(targets[times == times[-1]]).tolist()]
        return "".join(lines)
