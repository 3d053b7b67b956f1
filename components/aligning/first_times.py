"""Finding where a long text is spoken, with no model at all.

At first only its pauses and its proportions place the text. Forward-backward then teaches each phone a
Gaussian, and wherever those are right, they hold the text in place.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from components.aligning.gaussians import Gaussians, moments, observations
from components.aligning.text_hmm import (
    FIRST_PHONE,
    OTHER_SPEECH,
    PAUSE,
    Pace,
    Posteriors,
    Stretch,
    TextStates,
    forward_backward,
)

FRAME_STRIDE = 3  # of the features' frames, which makes 30 ms
ITERATIONS = 16

_MEAN_FRAMES = 300
_CLUSTERING_STEPS = 10
_QUIET_SHARE_RANGE = (0.1, 0.5)
_PHONE_FRAMES_RANGE = (1.8, 6.0)
_PAUSE_PROBABILITY_RANGE = (0.08, 0.9)
# A low scale keeps the first, poor Gaussians from holding the text in a wrong place.
_ACOUSTIC_SCALES = np.linspace(0.15, 0.3, ITERATIONS)
_LIKELIHOOD_FLOOR = 1e-6
_OTHER_SPEECH_BONUS = np.minimum(np.linspace(1, 1.4, ITERATIONS), 1.2)

_SURE_POSTERIOR = 0.9
_MIN_PAUSE_FRAMES = 4
_MIN_HEARD_SHARE = 0.8  # of a phrase's words, which must each be the best guess for some frame
_MAX_MARGIN_FRAMES = 10  # of a pause, beside a phrase
_PHRASE_FRAMES_RANGE = (40, 500)


class Phrase(NamedTuple):
    start: int  # in frames, like the next
    end: int
    first_word: int
    stop_word: int


def steady_frames(features: np.ndarray, kind: str) -> np.ndarray:
    """Return the observations to learn from. Without a running mean, the Gaussians would learn the rooms."""
    steady = features - ndimage.uniform_filter1d(features, _MEAN_FRAMES, axis=0)
    return observations(steady, kind)[FRAME_STRIDE // 2 :: FRAME_STRIDE].copy()


def _quiet_frames(frames: np.ndarray) -> np.ndarray:
    """Mark the quieter of two clusters of loudness."""
    loudness = frames[:, 0]
    threshold = np.median(loudness)
    for _ in range(_CLUSTERING_STEPS):
        means = ndimage.mean(loudness, loudness > threshold, [0, 1])
        threshold = np.mean(means) if np.isfinite(means).all() else threshold
    return loudness <= np.clip(threshold, *np.quantile(loudness, _QUIET_SHARE_RANGE))


def _first_statistics(frames: np.ndarray, is_quiet: np.ndarray, class_count: int) -> np.ndarray:
    """Give the quiet frames to the pause, and an equal share of the others to each phone."""
    statistics = np.tile(moments(frames[~is_quiet]).sum(axis=0, dtype=np.float64), (class_count, 1))
    statistics /= class_count
    statistics[PAUSE] = moments(frames[is_quiet]).sum(axis=0, dtype=np.float64)
    return statistics


def _pace(stretch: Stretch, is_pause: np.ndarray) -> Pace:
    """Field recordings are mostly pauses, and a list of words has one after each."""
    pause_numbers, _ = ndimage.label(is_pause)
    pause_count = np.sum(np.bincount(pause_numbers)[1:] >= _MIN_PAUSE_FRAMES)
    phone_frames = np.sum(~is_pause) / stretch.phone_count
    mark_share = min(stretch.text.follows_mark.mean(), 0.9)
    pause_probability = (pause_count / stretch.word_count - mark_share) / (1 - mark_share)
    return Pace(
        float(np.clip(phone_frames, *_PHONE_FRAMES_RANGE)),
        float(np.clip(pause_probability, *_PAUSE_PROBABILITY_RANGE)),
    )


def learn_states(
    stretches: Sequence[Stretch], class_count: int, announce: Callable[[int], None]
) -> list[Posteriors]:
    """Train on all the stretches, and return the last posteriors of each. `announce` is told of each pass."""
    statistics = np.zeros((class_count, 1 + 2 * stretches[0].frames.shape[1]))
    paces = []
    for stretch in stretches:
        is_quiet = _quiet_frames(stretch.frames)
        statistics += _first_statistics(stretch.frames, is_quiet, class_count)
        paces.append(_pace(stretch, is_quiet))
    for iteration in range(ITERATIONS):
        announce(iteration + 1)
        scale = float(_ACOUSTIC_SCALES[iteration])
        bonus = float(_OTHER_SPEECH_BONUS[iteration])
        gaussians = Gaussians.estimate(statistics, FIRST_PHONE)
        priors = statistics[:, 0].astype(np.float32)
        priors[OTHER_SPEECH] = 0
        priors /= priors.sum()
        statistics = np.zeros_like(statistics)
        all_posteriors = []
        for number, stretch in enumerate(stretches):
            frame_moments = moments(stretch.frames)
            scores = scale * gaussians.log_likelihoods(frame_moments)
            likelihoods = np.exp(scores - scores.max(axis=1, keepdims=True)) + _LIKELIHOOD_FLOOR
            likelihoods[:, OTHER_SPEECH] = bonus * (likelihoods @ priors)
            posteriors = forward_backward(stretch, likelihoods, paces[number])
            paces[number] = _pace(stretch, posteriors.of_classes[:, PAUSE] > 0.5)
            statistics += posteriors.of_classes.T @ frame_moments
            all_posteriors.append(posteriors)
    return all_posteriors


def _sure_pauses(text: TextStates, posteriors: Posteriors) -> Iterator[tuple[int, int, int]]:
    """Yield the first frame, the end and the state of each pause whose place in the text is sure."""
    is_sure = (text.classes[posteriors.best_states] == PAUSE) & (posteriors.of_best_states >= _SURE_POSTERIOR)
    start = 0
    for state, run in groupby(np.where(is_sure, posteriors.best_states, -1).tolist()):
        end = start + len(list(run))
        if state >= 0 and end - start >= _MIN_PAUSE_FRAMES:
            yield start, end, state
        start = end


def find_phrases(text: TextStates, posteriors: Posteriors) -> list[Phrase]:
    """Return what lies between two sure pauses, where the speech follows the text all the way."""
    phrases = []
    shortest, longest = _PHRASE_FRAMES_RANGE
    for (before, start, first_state), (end, after, last_state) in pairwise(_sure_pauses(text, posteriors)):
        first_word, stop_word = (np.searchsorted(text.gaps, [first_state, last_state]) - 1).tolist()
        states = posteriors.best_states[start:end]
        heard_words = np.unique(np.searchsorted(text.gaps, states, "right"))
        has_all_words = first_word < stop_word and len(heard_words) >= _MIN_HEARD_SHARE * (
            stop_word - first_word
        )
        if has_all_words and shortest <= end - start <= longest and OTHER_SPEECH not in text.classes[states]:
            start -= min((start - before) // 2, _MAX_MARGIN_FRAMES)
            end += min((after - end) // 2, _MAX_MARGIN_FRAMES)
            phrases.append(Phrase(start, end, first_word, stop_word))
    return phrases
