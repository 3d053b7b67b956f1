"""A long text as one HMM, with a state for each phone. The speech may leave the text, or skip some of it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from components.fst.jit import kernel

# The first two classes of sound. The phones come after them.
PAUSE = 0
OTHER_SPEECH = 1  # which the text lacks
FIRST_PHONE = 2

_PAUSE_AT_MARK = 0.6  # its probability after a punctuation mark
_PAUSE_FRAMES = 12  # on average, like the next
_OTHER_SPEECH_FRAMES = 300
_STRAY_AT_MARK = 1e-2  # the probability that the speech leaves the text, or skips some of it
_STRAY_ELSEWHERE = 1e-5
_SKIP_GOES_ON = 0.97  # for each word
_NEGLIGIBLE = 1e-30


class TextStates(NamedTuple):
    """The HMM. Before each word, and after the last, come a state of other speech and one of a pause."""

    classes: np.ndarray  # of each state
    gaps: np.ndarray  # the state of other speech before each word, and after the last
    follows_mark: np.ndarray  # for each gap

    @classmethod
    def of(cls, words: Sequence[Sequence[int]], ends_in_mark: Sequence[bool]) -> "TextStates":
        """`words` has the classes of each word's phones."""
        classes = [sound for word in [*words, ()] for sound in (OTHER_SPEECH, PAUSE, *word)]
        gaps = np.cumsum([0, *(len(word) + 2 for word in words)])
        return cls(np.array(classes, np.int32), gaps, np.array([True, *ends_in_mark]))


class Stretch(NamedTuple):
    """Some minutes of a recording, and the part of the text that they may have."""

    frames: np.ndarray  # observations
    text: TextStates
    band_starts: np.ndarray  # for each frame, the first gap that it may be in. They never fall
    band_width: int  # in gaps
    phone_count: int  # that it is likely to have, like the next
    word_count: int
    starts_text: bool
    ends_text: bool


class Pace(NamedTuple):
    phone_frames: float  # the mean length of a phone
    pause_probability: float  # after a word that has no punctuation mark


class Posteriors(NamedTuple):
    of_classes: np.ndarray  # (frames, classes)
    best_states: np.ndarray  # of each frame
    of_best_states: np.ndarray


@kernel
def _forward(
    stretch: Stretch, likelihoods: np.ndarray, pauses: np.ndarray, strays: np.ndarray, leave_phone: float
) -> np.ndarray:
    """Return each frame's forward probabilities, from the first state of its band on. Each row sums to 1."""
    classes = stretch.text.classes
    gaps = stretch.text.gaps
    gap_ends = np.append(gaps[1:], len(classes))
    last_gaps = np.minimum(stretch.band_starts + stretch.band_width, len(gaps)) - 1
    forward = np.zeros(
        (len(likelihoods), (gap_ends[last_gaps] - gaps[stretch.band_starts]).max()), np.float32
    )
    current = np.zeros(len(classes))
    current[: 3 if stretch.starts_text else gap_ends[last_gaps[0]]] = 1
    for time in range(len(likelihoods)):
        frame = likelihoods[time]
        first_state = gaps[stretch.band_starts[time]]
        word_ended = 0.0
        skipping = 0.0
        total = 1e-300
        for gap in range(stretch.band_starts[time], last_gaps[time] + 1):
            state = gaps[gap]
            other_ended = current[state] / _OTHER_SPEECH_FRAMES
            pause_ended = current[state + 1] / _PAUSE_FRAMES
            arriving = word_ended + skipping * (1 - _SKIP_GOES_ON) + other_ended
            skipping = skipping * _SKIP_GOES_ON + word_ended * strays[gap]
            staying = current[state] - other_ended
            current[state] = (staying + (word_ended + pause_ended) * strays[gap]) * frame[OTHER_SPEECH]
            current[state + 1] = (current[state + 1] - pause_ended + arriving * pauses[gap]) * frame[PAUSE]
            total += current[state] + current[state + 1]
            word_ended = arriving * (1 - pauses[gap]) + pause_ended
            for phone in range(state + 2, gap_ends[gap]):
                leaving = current[phone] * leave_phone
                current[phone] = (current[phone] - leaving + word_ended) * frame[classes[phone]]
                total += current[phone]
                word_ended = leaving
        for state in range(first_state, gap_ends[last_gaps[time]]):
            current[state] = max(current[state] / total, _NEGLIGIBLE)
            forward[time, state - first_state] = current[state]
    return forward


@kernel
def _backward(
    stretch: Stretch,
    likelihoods: np.ndarray,
    pauses: np.ndarray,
    strays: np.ndarray,
    leave_phone: float,
    forward: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each frame's posteriors of the classes, its best state, and that one's posterior."""
    classes = stretch.text.classes
    gaps = stretch.text.gaps
    gap_ends = np.append(gaps[1:], len(classes))
    last_gaps = np.minimum(stretch.band_starts + stretch.band_width, len(gaps)) - 1
    posteriors = np.zeros(likelihoods.shape, np.float32)
    best_states = np.zeros(len(likelihoods), np.int64)
    best_posteriors = np.zeros(len(likelihoods))
    current = np.zeros(len(classes))
    current[len(classes) - 3 if stretch.ends_text else gaps[stretch.band_starts[-1]] :] = 1
    for time in range(len(likelihoods) - 1, -1, -1):
        frame = likelihoods[time]
        first_state = gaps[stretch.band_starts[time]]
        stop_state = gap_ends[last_gaps[time]]
        scale = 1 / (current[first_state:stop_state].sum() + 1e-300)
        occupancies = np.zeros(len(frame))
        for state in range(first_state, stop_state):
            value = max(current[state] * scale, _NEGLIGIBLE)
            occupancy = value * forward[time, state - first_state]
            occupancies[classes[state]] += occupancy
            if occupancy > best_posteriors[time]:
                best_posteriors[time] = occupancy
                best_states[time] = state
            current[state] = value * frame[classes[state]]
        posteriors[time] = occupancies / occupancies.sum()
        best_posteriors[time] /= occupancies.sum()

        onward = 0.0  # from the end of a word or a phone
        skipping = 0.0
        for gap in range(last_gaps[time], stretch.band_starts[time] - 1, -1):
            state = gaps[gap]
            for phone in range(gap_ends[gap] - 1, state + 1, -1):
                entering = current[phone]
                current[phone] += (onward - entering) * leave_phone
                onward = entering
            straying = current[state] * strays[gap]
            arriving = current[state + 1] * pauses[gap] + onward * (1 - pauses[gap])
            current[state] += (arriving - current[state]) / _OTHER_SPEECH_FRAMES
            current[state + 1] += (onward + straying - current[state + 1]) / _PAUSE_FRAMES
            onward = arriving + straying + skipping * strays[gap]
            skipping = skipping * _SKIP_GOES_ON + arriving * (1 - _SKIP_GOES_ON)
    return posteriors, best_states, best_posteriors


def forward_backward(stretch: Stretch, likelihoods: np.ndarray, pace: Pace) -> Posteriors:
    """`likelihoods` are (frames, classes)."""
    pauses = np.where(
        stretch.text.follows_mark, max(_PAUSE_AT_MARK, pace.pause_probability), pace.pause_probability
    )
    strays = np.where(stretch.text.follows_mark, _STRAY_AT_MARK, _STRAY_ELSEWHERE)
    forward = _forward(stretch, likelihoods, pauses, strays, 1 / pace.phone_frames)
    return Posteriors(*_backward(stretch, likelihoods, pauses, strays, 1 / pace.phone_frames, forward))
