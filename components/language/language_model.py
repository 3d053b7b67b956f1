"""A back-off n-gram model over words by name."""

import math
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from components.fst.fst import EPSILON, Fst
from components.language.ngram import acceptor, kneser_ney, merging, phrases, pruning
from components.language.ngram.probabilities import cost_at_rank, normalised, token_costs
from components.language.ngram.pruning import Prices
from components.language.ngram.table import ABSENT, BOUNDARY, NGrams, Table, costs_of, selected
from components.language.ngram.text import BLOCK_TOKENS, Text
from components.language.symbols import RESERVED_WORDS

ORDER = 4
MAX_ESTIMATED_WORDS = 1_000_000  # distinct ones
MAX_ESTIMATED_NGRAMS = 40_000_000

# Ranks, as `cost_at_rank` takes them.
COMMON = 0.4
RARE = 0.999

_BACKOFF_SYMBOL = "#0"
_WORDS_PER_SENTENCE = 10  # for a list of words, which cannot tell


class Perplexity(NamedTuple):
    value: float  # over the words that the model has, and the ends of sentences
    word_count: int
    unknown_count: int  # of those words, the ones that the model lacks


@dataclass(frozen=True, eq=False)
class LanguageModel:
    """No method changes a model. Those that make one from another normalise it."""

    words: list[str]  # the first is number 1 in the table. <s> and </s> are not among them
    table: Table

    @classmethod
    def from_text(
        cls, text: Text, order: int = ORDER, max_ngrams: int = MAX_ESTIMATED_NGRAMS
    ) -> "LanguageModel":
        """Estimate an interpolated, modified Kneser-Ney model of order 3 or 4, from a text that has words.

        The rarest n-grams beyond `max_ngrams` are left out. So are the rarest words beyond
        MAX_ESTIMATED_WORDS, and then the text's tokens are overwritten, since a copy might not fit.
        """
        if len(text.words) <= MAX_ESTIMATED_WORDS:
            return cls(text.words, kneser_ney.estimate(text.tokens, len(text.words), order, max_ngrams))
        kept = [word for word, _ in text.word_counts().most_common(MAX_ESTIMATED_WORDS)]
        numbers = _numbers(kept)
        other = len(kept) + 1
        new_numbers = np.array([BOUNDARY, *(numbers.get(word, other) for word in text.words)], np.int32)
        for first in range(0, len(text.tokens), BLOCK_TOKENS):
            block = text.tokens[first : first + BLOCK_TOKENS]
            block[:] = new_numbers[block]
        table = kneser_ney.estimate(text.tokens, other, order, max_ngrams)
        return cls([*kept, ""], table).restricted_to(numbers)

    @classmethod
    def from_frequencies(cls, frequencies: Mapping[str, float]) -> "LanguageModel":
        """Make a unigram model. The frequencies are above 0, and on any scale."""
        values = np.array(list(frequencies.values()), np.float64)
        values = np.append(values.sum() / _WORDS_PER_SENTENCE, values)
        return cls(list(frequencies), [NGrams.of_words(costs_of(values / values.sum())), NGrams.empty()])

    @classmethod
    def from_grammar(cls, grammar: Fst, words: Mapping[int, str]) -> "LanguageModel | None":
        """Read a model back from an FST whose outputs are `words`, or return None if it is no n-gram model.

        It backs off by epsilon, or by #0 if `words` has that. The costs stay as they are, normalised or not.
        """
        outputs = np.full(grammar.outputs.max(initial=EPSILON) + 1, ABSENT, np.int32)
        for label, word in words.items():
            if label < len(outputs) and word not in RESERVED_WORDS:
                outputs[label] = label
            elif label < len(outputs) and word == _BACKOFF_SYMBOL:
                outputs[label] = EPSILON
        outputs[EPSILON] = EPSILON
        found = acceptor.from_acceptor(grammar._replace(outputs=outputs[grammar.outputs]))
        if found is None:
            return None
        table, labels = found
        return cls([words[label] for label in labels.tolist()], table)

    @classmethod
    def mix(cls, models: Sequence["LanguageModel"], weights: Sequence[float]) -> "LanguageModel":
        """Interpolate models into one with all their words and n-grams. One whose weight is 0 is ignored."""
        models = [model for model, weight in zip(models, weights, strict=True) if weight]
        tables = [normalised(model.table) for model in models]
        if len(models) == 1:
            return cls(models[0].words, tables[0])
        numbers = _numbers(dict.fromkeys(chain.from_iterable(model.words for model in models)))
        merged = merging.union(tables, [model.labels(numbers) for model in models], len(numbers))
        shares = [weight / sum(weights) for weight in weights if weight]
        return cls(list(numbers), merging.interpolated(tables, merged, shares))

    @cached_property
    def numbers(self) -> dict[str, int]:
        return _numbers(self.words)

    @property
    def ngram_counts(self) -> list[int]:
        """How many n-grams each order has, up to the highest that has any."""
        return [len(ngrams) for ngrams in self.table if len(ngrams)]

    def __contains__(self, word: object) -> bool:
        return word in self.numbers

    def labels(self, numbers: Mapping[str, int]) -> np.ndarray:
        """Map the table's word numbers to another numbering, which has all its words."""
        return np.array([BOUNDARY, *map(numbers.__getitem__, self.words)], np.int32)

    def tokens(self, text: Text) -> np.ndarray:
        """Put a text in the table's word numbers. A word that the model lacks is ABSENT."""
        numbers = (self.numbers.get(word, ABSENT) for word in text.words)
        return np.array([BOUNDARY, *numbers], np.int32)[text.tokens]

    def costs(self, text: Text) -> np.ndarray:
        """Return the cost of each token. That of a word that the model lacks is infinite."""
        return token_costs(self.table, self.tokens(text))

    def perplexity(self, sentences: Iterable[Sequence[str]]) -> Perplexity:
        """Score sentences. It is NaN if they have no words."""
        text = Text.of(sentences)
        costs = self.costs(text)
        is_known = np.isfinite(costs)
        value = math.exp(costs[is_known].mean()) if text.words else math.nan
        return Perplexity(value, int(np.count_nonzero(text.tokens)), int(np.count_nonzero(~is_known)))

    def unigram_probabilities(self) -> dict[str, float]:
        """Return each word's probability when it has no history."""
        return dict(zip(self.words, self.table[0].probabilities()[1:].tolist(), strict=True))

    def cost_at_rank(self, rank: float) -> float:
        """Return the unigram cost of the word such that likelier ones have the share `rank` of the mass."""
        return cost_at_rank(self.table[0].costs[1:], rank)

    def restricted_to(self, words: Container[str]) -> "LanguageModel":
        """Drop all other words, and the n-grams that have them."""
        is_kept = np.array([True, *(word in words for word in self.words)])
        if is_kept.all():
            return self
        wanted = [is_kept, *(np.ones(len(ngrams), bool) for ngrams in self.table[1:])]
        kept = [word for word in self.words if word in words]
        return LanguageModel(kept, normalised(selected(self.table, wanted)))

    def boosted(self, factors: Mapping[str, float]) -> "LanguageModel":
        """Multiply the odds of some of the model's words, after every history. Each factor is above 0."""
        if not factors:
            return self
        by_number = np.ones(len(self.words) + 1)
        by_number[[self.numbers[word] for word in factors]] = list(factors.values())
        return LanguageModel(self.words, phrases.boosted(self.table, by_number))

    def with_phrases(self, probabilities: Mapping[tuple[str, ...], float]) -> "LanguageModel":
        """Add words and phrases, each with the probability that it begins where there is no history.

        That is on top of what the model gives them already. Words that it lacks join it.
        """
        if not probabilities:
            return self
        numbers = _numbers(dict.fromkeys(chain(self.words, *probabilities)))
        numbered = {tuple(map(numbers.__getitem__, words)): value for words, value in probabilities.items()}
        return LanguageModel(list(numbers), phrases.with_phrases(self.table, len(numbers), numbered))

    def size(self, prices: Prices) -> float:
        """Return the bytes that the model's grammar takes."""
        return pruning.size(self.table, prices)

    def pruned(self, max_bytes: float, prices: Prices) -> "LanguageModel":
        """Drop the n-grams that matter least, until the grammar fits or only the unigrams are left."""
        if self.size(prices) <= max_bytes or len(self.ngram_counts) == 1:
            return self
        return LanguageModel(self.words, pruning.pruned(normalised(self.table), max_bytes, prices))

    def to_grammar(self, words: Sequence[str]) -> Fst:
        """Make the acceptor that numbers these words from 1. The model's other words are dropped.

        It has the shape that OpenFst's `ngram` kind needs. State 0 is the empty history, and 1 is the start.
        """
        numbers = _numbers(words)
        model = self.restricted_to(numbers)
        return acceptor.to_acceptor(model.table, model.labels(numbers))


def _numbers(words: Iterable[str]) -> dict[str, int]:
    return {word: number for number, word in enumerate(words, 1)}
