"""A language model over words by name, and estimating one from sentences."""

from array import array
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from components.fst.fst import Fst
from components.language.ngrams import MAX_TEXT_WORDS, SENTENCE_END, Smoothing, estimate_grammar
from storage.errors import require


class LanguageModel(NamedTuple):
    grammar: Fst  # its output labels number the words from 1
    word_counts: Counter[str]  # in the order of those numbers. An ARPA file's words all count 0

    @classmethod
    def estimate(cls, source: str, sentences: Iterable[Sequence[str]]) -> "LanguageModel":
        """Estimate a Kneser-Ney trigram model. `source` names the text in messages."""
        numbers: dict[str, int] = {}
        text = array("i")
        for sentence in filter(None, sentences):
            text.extend([numbers.setdefault(word, len(numbers) + 1) for word in sentence])
            text.append(SENTENCE_END)
            require(
                len(text) <= MAX_TEXT_WORDS,
                f"{source} has more than {MAX_TEXT_WORDS:,} words; make an ARPA file of it for --lm",
            )
        require(text, f"{source} has no words")
        counts = np.bincount(text)[1:].tolist()
        grammar = estimate_grammar(np.array(text), Smoothing.KNESER_NEY)
        return cls(grammar, Counter(dict(zip(numbers, counts, strict=True))))
