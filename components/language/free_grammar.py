"""A grammar that is no n-gram model, such as one written by hand. It can grow, and is never pruned."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from components.fst.fst import EPSILON, Fst
from components.language.grammar import DROPPED, mix, renumber_words
from components.language.language_model import LanguageModel


class FreeGrammar(NamedTuple):
    fst: Fst
    words: Mapping[int, str]  # of its outputs

    def to_grammar(self, words: Sequence[str]) -> Fst:
        """Make the acceptor that numbers these words from 1. Its other words are dropped."""
        numbers = {word: number for number, word in enumerate(words, 1)} | {"#0": EPSILON}
        names = (self.words.get(label, "") for label in range(1, self.fst.outputs.max() + 1))
        return renumber_words(self.fst, np.array([EPSILON, *(numbers.get(name, DROPPED) for name in names)]))

    def spoken_words(self) -> set[str]:
        return {self.words[label] for label in np.unique(self.fst.outputs).tolist() if label in self.words}

    def boosted(self, factors: Mapping[str, float]) -> "FreeGrammar":
        """Multiply the weight of every arc of some words."""
        names = (self.words.get(label, "") for label in range(self.fst.outputs.max() + 1))
        gains = np.log([factors.get(name, 1) for name in names], dtype=np.float32)
        return self._replace(fst=self.fst._replace(costs=self.fst.costs - gains[self.fst.outputs]))

    def mixed_with(self, model: LanguageModel, weight: float) -> "FreeGrammar":
        words = list(dict.fromkeys([*self.words.values(), *model.words]))
        mixed = mix(self.to_grammar(words), model.to_grammar(words), weight)
        return FreeGrammar(mixed, dict(enumerate(words, 1)))
