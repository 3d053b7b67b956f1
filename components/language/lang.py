"""All that a decoding graph is compiled from, but for the HMMs: what Kaldi keeps in a `lang` folder."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from components.fst.fst import EPSILON, Fst
from components.hmm.phone_set import OPTIONAL_SILENCE, PhoneSet
from components.hmm.word_positions import WordPositions
from components.language.dictionary import NOISE_PHONE, Dictionary
from components.language.grammar import COMMON, DROPPED, RARE, add_words, renumber_words
from components.language.language_model import LanguageModel
from components.language.lexicon import Pronunciation, PronunciationCosts
from components.language.pronunciation_table import PronunciationEntry, PronunciationTable
from components.language.symbols import UNKNOWN_WORDS
from storage.errors import require


@dataclass(frozen=True)
class Lang:
    words: list[str]  # the first is number 1
    pronunciations: PronunciationTable  # sorted by their phones
    grammar: Fst
    positions: WordPositions
    optional_silence: int


class Coverage(NamedTuple):
    """The words that did not simply pass from the language model into a `Lang`."""

    with_unseen_phones: list[str]  # left out, since the model cannot say them
    added: list[str]  # new in the lexicon since training, and not in the language model
    left_out: list[str]  # the lexicon's other words that the language model lacks


def _pronunciation_costs(
    dictionary: Dictionary, phones: PhoneSet, words: Iterable[str]
) -> tuple[dict[str, dict[Pronunciation, float]], list[str]]:
    """Return the pronunciations that the model can say, by word; and the words that have only others."""
    known_phones = phones.base_numbers.keys()
    costs = {}
    with_unseen_phones = []
    for word in words:
        probabilities = {} if word.lower() in UNKNOWN_WORDS else dictionary.pronunciations(word)
        usable = {
            phones.word_phones(names): -math.log(probability)
            for names, probability in probabilities.items()
            if known_phones >= set(names)
        }
        if usable:
            costs[word] = usable
        elif probabilities:
            with_unseen_phones.append(word)
    return costs, with_unseen_phones


def make_lang(
    phones: PhoneSet,
    dictionary: Dictionary,
    language_model: LanguageModel,
    *,
    words_at_training: Iterable[str],
    add_all_words: bool,
) -> tuple[Lang, Coverage]:
    """Join a dictionary and a language model, for an acoustic model that has these phones.

    The words are the language model's, and those that the dictionary has gained since training.
    With `add_all_words`, the rest of the dictionary's come in as rare words, but for silences and noises.
    """
    model_words = language_model.word_counts
    covered = {dictionary.find(word) for word in model_words}
    other_words = [word for word in dictionary.words if word not in covered]
    costs, with_unseen_phones = _pronunciation_costs(dictionary, phones, [*model_words, *other_words])
    require(not costs.keys().isdisjoint(model_words), "no word of the language model has a pronunciation")
    numbers = {word: number for number, word in enumerate(sorted([*costs, dictionary.unknown_word]), 1)}

    new_numbers = [EPSILON, *(numbers[word] if word in costs else DROPPED for word in model_words)]
    grammar = renumber_words(language_model.grammar, np.array(new_numbers, np.int32))
    last_silence_phone = phones.positions.silence_phones[-1]
    lacking = [
        word for word in other_words if word in costs and max(map(max, costs[word])) > last_silence_phone
    ]
    old_words = set(words_at_training)
    added = [word for word in lacking if word not in old_words]
    left_out = [word for word in lacking if word in old_words]
    if added:
        grammar = add_words(grammar, np.array([numbers[word] for word in added]), COMMON)
    if left_out and add_all_words:
        grammar = add_words(grammar, np.array([numbers[word] for word in left_out]), RARE)
        left_out = []

    # Only Kaldi's scripts need the unknown word. The grammar never has it.
    noises = [name for name in phones.silence_phones if name.upper() == NOISE_PHONE]
    costs[dictionary.unknown_word] = {phones.word_phones((noises or phones.silence_phones)[:1]): 0.0}
    entries = sorted(
        PronunciationEntry(pronunciation, numbers[word], PronunciationCosts(cost))
        for word, word_costs in costs.items()
        for pronunciation, cost in word_costs.items()
    )
    lang = Lang(list(numbers), PronunciationTable.of(entries), grammar, phones.positions, OPTIONAL_SILENCE)
    return lang, Coverage(with_unseen_phones, added, left_out)
