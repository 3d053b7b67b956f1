"""Reading a transcript's numbers in whichever of their ways is closest to what was recognised."""

from collections.abc import Sequence

import numpy as np

Words = Sequence[str]


def _advance(distances: np.ndarray, words: Words, hypothesis: np.ndarray) -> np.ndarray:
    """Given the edit distance of some text to each prefix of the hypothesis, append `words` to that text."""
    places = np.arange(len(distances))
    for word in words:
        following = distances + 1
        following[1:] = np.minimum(following[1:], distances[:-1] + (hypothesis != word))
        distances = np.minimum.accumulate(following - places) + places
    return distances


def closest_readings(stretches: Sequence[Sequence[Words]], hypothesis: Words) -> list[int]:
    """Number the reading of each stretch that leaves the fewest errors in all. A tie goes to the earlier."""
    heard = np.array(hypothesis, object)
    # For each stretch that has a choice, the distance of what follows it to each suffix of the hypothesis.
    remaining = {}
    distances = np.arange(len(heard) + 1)
    for place in reversed(range(len(stretches))):
        if len(stretches[place]) > 1:
            remaining[place] = distances[::-1]
        distances = np.min(
            [_advance(distances, words[::-1], heard[::-1]) for words in stretches[place]], axis=0
        )

    numbers = []
    distances = np.arange(len(heard) + 1)
    for place, readings in enumerate(stretches):
        candidates = np.array([_advance(distances, words, heard) for words in readings])
        number = int((candidates + remaining.get(place, 0)).min(axis=1).argmin())
        numbers.append(number)
        distances = candidates[number]
    return numbers
