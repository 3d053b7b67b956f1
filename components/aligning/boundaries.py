"""Refining the times of phones.

A chain model has 30 ms frames, and may give a phone well after its sound. So Gaussians are trained on the
audio that is aligned, starting from the chain model's times, and they place each boundary to 10 ms.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from components.aligning.gaussians import Gaussians, moments
from components.aligning.word_spans import WordSpans
from components.fst.jit import kernel

_STATES = 3  # of a phone. Phone 0 is the pause, whose states are its kinds, from the quietest
_ITERATIONS = 3
_MAX_SHIFT = 15  # frames, by which a phone may move
_SKIP_COST = 10.0  # of a phone's first or last state
_PAUSE_COST = 40.0
_PAUSE_FRAME_COST = 4.0  # or a pause would take the closure of a stop, and other faint starts of words


class Clip(NamedTuple):
    frames: np.ndarray  # observations
    spans: WordSpans  # in those frames, with base phones


@kernel
def _viterbi(scores: np.ndarray, classes: np.ndarray, costs: np.ndarray, windows: np.ndarray) -> np.ndarray:
    """Return each frame's state in a left-to-right HMM, or nothing if no path fits.

    A state's `costs` are those of entering it and of skipping it. Its `windows` bound its frames.
    """
    count = len(classes)
    origins = np.zeros((len(scores) + 1, count + 1), np.int16)  # how many states back
    current = np.full(count + 1, -np.inf)
    for time in range(len(scores) + 1):
        arriving = -np.inf if time else 0.0
        origin = 0
        for state in range(count):
            staying = current[state]
            current[state] = -np.inf
            if time < len(scores) and windows[state, 0] <= time < windows[state, 1]:
                entering = arriving - costs[state, 0]
                current[state] = max(staying, entering) + scores[time, classes[state]]
                origins[time, state] = state - origin if entering > staying else 0
            arriving -= costs[state, 1]
            if staying >= arriving:
                arriving = staying
                origin = state
    if arriving == -np.inf:
        return np.zeros(0, np.int64)
    states = np.empty(len(scores), np.int64)
    for time in range(len(scores) - 1, -1, -1):
        states[time] = origin
        origin -= origins[time, origin]
    return states


def _realign(clip: Clip, scores: np.ndarray) -> tuple[WordSpans, np.ndarray] | None:
    """Return the new times, and each frame's Gaussian. `scores` are the Gaussians' log-likelihoods."""
    spans = clip.spans
    pause_places = _STATES * np.append(0, np.cumsum(spans.lengths))
    phone_of_state = np.insert(np.repeat(np.arange(len(spans.phones)), _STATES), pause_places, -1)
    classes = np.insert((_STATES * spans.phones[:, None] + np.arange(_STATES)).ravel(), pause_places, 0)
    is_pause = phone_of_state < 0
    is_middle = classes % _STATES == 1
    entry_costs = np.where(is_pause, _PAUSE_COST, 0.0)
    skip_costs = np.select([is_pause, is_middle], [0.0, np.inf], _SKIP_COST)
    windows = np.column_stack([spans.starts - _MAX_SHIFT, spans.ends + _MAX_SHIFT])[phone_of_state]
    windows[is_pause] = 0, len(scores)

    pause_kinds = scores[:, :_STATES].argmax(axis=1)
    scores[:, 0] = scores[:, :_STATES].max(axis=1) - _PAUSE_FRAME_COST
    states = _viterbi(scores, classes, np.column_stack([entry_costs, skip_costs]), windows)
    if not len(states):
        return None
    first_states = np.flatnonzero(is_middle) - 1
    starts, ends = np.searchsorted(states, [first_states, first_states + _STATES])
    return spans._replace(starts=starts, ends=ends), np.where(is_pause[states], pause_kinds, classes[states])


def _first_classes(clip: Clip) -> np.ndarray:
    """Share each phone's frames among its states, and the other frames among the kinds of pause."""
    classes = np.full(len(clip.frames), -1)
    for phone, start, end in zip(*(column.tolist() for column in clip.spans[:3]), strict=True):
        classes[start:end] = _STATES * phone + _STATES * np.arange(end - start) // max(end - start, 1)
    pauses = np.flatnonzero(classes < 0)
    classes[pauses[np.argsort(clip.frames[pauses, 0])]] = (
        _STATES * np.arange(len(pauses)) // max(len(pauses), 1)
    )
    return classes


def train_gaussians(clips: Sequence[Clip], phone_count: int) -> Gaussians:
    """Train by Viterbi alignment. Phones are numbered below `phone_count`."""
    all_classes = list(map(_first_classes, clips))
    all_moments = [moments(clip.frames) for clip in clips]
    for iteration in range(_ITERATIONS + 1):
        statistics = np.zeros((_STATES * phone_count, all_moments[0].shape[1]))
        for classes, frame_moments in zip(all_classes, all_moments, strict=True):
            statistics += (classes == np.arange(len(statistics))[:, None]).astype(np.float32) @ frame_moments
        gaussians = Gaussians.estimate(statistics, first_tied=0)
        for number, clip in enumerate(clips if iteration < _ITERATIONS else ()):
            if found := _realign(clip, gaussians.log_likelihoods(all_moments[number])):
                all_classes[number] = found[1]
    return gaussians


def refined(clip: Clip, gaussians: Gaussians) -> WordSpans:
    found = _realign(clip, gaussians.log_likelihoods(moments(clip.frames)))
    return found[0] if found else clip.spans
