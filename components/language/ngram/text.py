"""Text as an array of word numbers."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np

from components.language.ngram.table import BOUNDARY

BLOCK_TOKENS = 1 << 22  # NumPy copies an array of indexes to 64 bits, so a long text is taken in blocks


def token_counts(tokens: np.ndarray, word_count: int) -> np.ndarray:
    """Count each number from 0 to `word_count`."""
    counts = np.zeros(word_count + 1, np.int64)
    for first in range(0, len(tokens), BLOCK_TOKENS):
        counts += np.bincount(tokens[first : first + BLOCK_TOKENS], minlength=len(counts))
    return counts


class Text(NamedTuple):
    words: list[str]  # the first is number 1
    tokens: np.ndarray  # int32. A BOUNDARY follows each sentence

    @classmethod
    def of(cls, sentences: Iterable[Sequence[str]]) -> "Text":
        """Number the words as they come. Empty sentences are left out."""
        numbers = defaultdict[str, int](count(1).__next__)
        tokens = array("i")
        for sentence in filter(None, sentences):
            tokens.extend(map(numbers.__getitem__, sentence))
            tokens.append(BOUNDARY)
        return cls(list(numbers), np.frombuffer(tokens, np.int32))

    def word_counts(self) -> Counter[str]:
        counts = token_counts(self.tokens, len(self.words))[1:].tolist()
        return Counter(dict(zip(self.words, counts, strict=True)))

    def sentence_numbers(self) -> np.ndarray:
        """Compute the sentence that each token belongs to."""
        is_end = self.tokens == BOUNDARY
        return np.cumsum(is_end) - is_end

    def part(self, wanted: np.ndarray | slice) -> "Text":
        """Return the text of some tokens, which make whole sentences, with only the words that it has."""
        tokens = self.tokens[wanted]
        is_used = token_counts(tokens, len(self.words)) > 0
        is_used[BOUNDARY] = True
        new_numbers = np.cumsum(is_used, dtype=np.int32) - 1
        return Text([self.words[index] for index in np.flatnonzero(is_used[1:])], new_numbers[tokens])

    def head(self, max_tokens: int) -> "Text":
        """Return the first sentences, with at most so many tokens."""
        ends = np.flatnonzero(self.tokens[:max_tokens] == BOUNDARY)
        return self.part(slice(ends.max(initial=-1) + 1))
