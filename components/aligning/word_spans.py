"""Reading the phones and the words off a path of transition ids."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from components.hmm.transition_model import TransitionModel
from components.language.lexicon import Pronunciation


class WordSpans(NamedTuple):
    """The phones of some words, without the pauses between those."""

    phones: np.ndarray
    starts: np.ndarray  # of each phone, in frames, like the next
    ends: np.ndarray
    lengths: np.ndarray  # of each word, in phones

    @property
    def word_starts(self) -> np.ndarray:
        return self.starts[np.cumsum(self.lengths) - self.lengths]

    @property
    def word_ends(self) -> np.ndarray:
        return self.ends[np.cumsum(self.lengths) - 1]


def _parse(phones: Pronunciation, words: Sequence[Sequence[Pronunciation]], pause: int) -> list[range]:
    """Find each word's phones. Where the path stops short, the last words are left out."""
    steps: list[dict[int, tuple[int, int]]] = []  # by each word's end: its start, and the end before it
    ends = [0]
    for choices in words:
        step = {}
        for end in ends:
            for start in (end, end + 1) if phones[end : end + 1] == (pause,) else (end,):
                for choice in choices:
                    if phones[start : start + len(choice)] == choice:
                        step[start + len(choice)] = start, end
        if not step:
            break
        steps.append(step)
        ends = list(step)
    spans = []
    end = max(ends)
    for step in reversed(steps):
        start, earlier_end = step[end]
        spans.append(range(start, end))
        end = earlier_end
    return spans[::-1]


def word_spans(
    transition_ids: np.ndarray, words: Sequence[Sequence[Pronunciation]], pause: int, model: TransitionModel
) -> WordSpans:
    """`words` has the pronunciations of each word on the path, and `pause` is the optional silence."""
    started = model.phone_started_by_id[transition_ids]
    starts = np.flatnonzero(started)
    ends = np.append(starts[1:], len(transition_ids))
    spans = _parse(tuple(started[starts].tolist()), words, pause)
    places = np.array([place for span in spans for place in span], np.int64)
    lengths = np.array([len(span) for span in spans], np.int64)
    return WordSpans(started[starts[places]], starts[places], ends[places], lengths)
