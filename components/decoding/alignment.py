"""Aligning a transcript with a network's outputs, and keeping the near-best ways as a lattice."""

from typing import NamedTuple

import numba
import numpy as np

from components.backends.cpu.cache import cached
from components.fst.files import Fst
from components.hmm.expansion import Hmms
from components.hmm.transition_model import TransitionModel

_kernel = cached(numba.njit(nogil=True))
_BAND = (
    1024  # states at a time. They are numbered by their distance from the start, so a band is a few words.
)
_STEADYING = 4  # phones, or a short utterance would often look like a misfit


@_kernel
def _forward(first_arcs: np.ndarray, targets: np.ndarray, pdfs: np.ndarray, scores: np.ndarray) -> tuple:
    """The best score of each state before each frame, and the first state of each frame's band."""
    states = len(first_arcs) - 1
    width = min(states, _BAND)
    ahead, lows = np.full((len(scores) + 1, width), -np.inf, np.float32), np.zeros(len(scores) + 1, np.int64)
    ahead[0, 0] = 0
    for time in range(len(scores)):
        best = ahead[time].argmax()
        lows[time + 1] = min(lows[time] + max(0, best - width // 2), states - width)
        ahead[time] -= max(ahead[time, best], -1e30)  # so that float32 is enough for any length
        here, there, frame, low, next_low = (
            ahead[time],
            ahead[time + 1],
            scores[time],
            lows[time],
            lows[time + 1],
        )
        for place in range(width):
            if here[place] == -np.inf:
                continue
            for arc in range(np.uint64(first_arcs[low + place]), np.uint64(first_arcs[low + place + 1])):
                to = np.uint64(targets[arc] - next_low)  # one before the band becomes huge
                if to < np.uint64(width):
                    there[to] = max(there[to], here[place] + frame[np.uint32(pdfs[arc])])
    return ahead, lows


@_kernel
def _near_best(
    first_arcs: np.ndarray,
    targets: np.ndarray,
    pdfs: np.ndarray,
    scores: np.ndarray,
    ahead: np.ndarray,
    lows: np.ndarray,
    is_final: np.ndarray,
    beam: float,
) -> np.ndarray:
    """Rows of frame and arc, from the last frame back. `slack` is what a state's paths may yet lose."""
    width, kept = ahead.shape[1], [(-1, -1)]
    endings = np.where(is_final[lows[-1] : lows[-1] + width], ahead[-1], -np.inf)
    slack = endings - max(endings.max(), -1e30) + beam
    for time in range(len(scores) - 1, -1, -1):
        arrivals, earlier = np.full(width, -np.inf), np.full(width, -np.inf)
        found: list = []
        for place in np.flatnonzero(ahead[time] > -np.inf):
            for arc in range(first_arcs[lows[time] + place], first_arcs[lows[time] + place + 1]):
                to = targets[arc] - lows[time + 1]
                if 0 <= to < width and slack[to] >= 0:
                    found.append((place, arc, to, np.float64(ahead[time, place]) + scores[time, pdfs[arc]]))
                    arrivals[to] = max(arrivals[to], found[-1][3])
        for place, arc, to, score in found:
            left = slack[to] - (arrivals[to] - score)
            if left >= 0:
                earlier[place] = max(earlier[place], left)
                kept.append((time, arc))
        slack = earlier
    return np.array(kept)[1:]


class Alignment(NamedTuple):
    lattice: str  # a compact one in Kaldi's text form, with no words or weights
    ids: np.ndarray  # of the best path
    misfit: tuple[float, float]  # how far that path scores below the best pdfs, by frame and by phone


def _lattice(times: np.ndarray, sources: np.ndarray, targets: np.ndarray, ids: np.ndarray) -> str:
    states = max(sources.max(), targets.max()) + 1
    _, numbers = np.unique([times * states + sources, (times + 1) * states + targets], return_inverse=True)
    rows = zip(*numbers.reshape(2, -1).tolist(), ids.tolist(), strict=True)
    endings = np.unique(numbers.reshape(2, -1)[1, times == times[-1]]).tolist()
    return "".join(
        [
            *(f"{source} {target} 0 0,0,{own}\n" for source, target, own in rows),
            *(f"{own}\n" for own in endings),
        ]
    )


def _one_path(rows: np.ndarray, graph: Fst) -> list[int]:
    """Of those that tie."""
    arcs, state = list[int](), graph.start
    for time, arc in rows.tolist():
        if time == len(arcs) and graph.sources[arc] == state:
            arcs.append(arc)
            state = graph.targets[arc]
    return arcs


class AlignmentGraph(NamedTuple):
    """A transcript's HMMs, ready to be searched."""

    fst: Fst
    first_arcs: np.ndarray
    ids: np.ndarray  # each arc's transition id
    entering_ids: np.ndarray  # by state
    model: TransitionModel

    @classmethod
    def of(cls, phones: Fst, hmms: Hmms) -> "AlignmentGraph":
        expansion = hmms.expand(phones)
        fst = expansion.graph
        return cls(fst, fst.first_arcs(), expansion.ids(hmms.model), expansion.entering_ids, hmms.model)


def align(transcript: AlignmentGraph, scores: np.ndarray, beam: float) -> Alignment | None:
    """None if no path has this length.

    `scores` are (frames, pdfs). Transitions are not weighed, since a chain model gives them all the same.
    """
    graph, first_arcs, ids, entering_ids, model = transcript
    given = first_arcs, graph.targets, graph.labels - 1, np.array(scores, np.float32)
    walked = *given, *_forward(*given), np.isfinite(graph.finals)
    if not (best := _one_path(_near_best(*walked, 0.0)[::-1], graph)):
        return None
    states, times = graph.targets[best], np.arange(len(best))
    # Either pdf of a state will do, since a network is vague about the frame on which a sound begins.
    entering = entering_ids[states]
    pdfs = model.pdf_of_id[np.stack([entering, model.loop_of_id[entering]])]
    gap = float(np.sum(scores.max(axis=1) - scores[times, np.where(pdfs < 0, pdfs[0], pdfs)].max(axis=0)))
    moves = int(np.count_nonzero(graph.sources[best] != graph.targets[best]))
    if beam:
        times, arcs = _near_best(*walked, beam)[::-1].T
        lattice = _lattice(times, graph.sources[arcs], graph.targets[arcs], ids[arcs])
    else:
        lattice = f"0 1 0 0,0,{'_'.join(map(str, ids[best].tolist()))}\n1\n"
    return Alignment(lattice, ids[best], (gap / len(best), gap / (moves + _STEADYING)))
