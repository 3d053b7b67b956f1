"""All that a decoding graph is compiled from, but for the HMMs: what Kaldi keeps in a `lang` folder."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from components.fst.fst import Fst
from components.hmm.phone_set import OPTIONAL_SILENCE, PhoneSet
from components.language.dictionary import NOISE_PHONE, Dictionary
from components.language.grammar import word_loop
from components.language.lexicon import Lexicon, Pronunciation, PronunciationCosts
from components.language.pronunciation_counts import LearntPronunciations
from components.language.pronunciation_table import PronunciationEntry, PronunciationTable
from components.language.symbols import UNKNOWN_WORD, UNKNOWN_WORDS

_NOISE_COST = 5.0  # one phone fits speech of any length, and for less it would swallow short commands


def _lookahead_key(choices: Sequence[Pronunciation]) -> str:
    """Order words by the first phones that they may have, then by the second ones, and so on.

    Lookahead searches the grammar once for each run of numbers that a prefix leads to. In the order of one
    pronunciation each, the other pronunciations would break the first phones' runs into hundreds.
    """
    if len(choices) == 1:
        return "\0".join(map(chr, choices[0]))
    columns = zip_longest(*choices, fillvalue=0)
    return "\0".join("".join(map(chr, sorted(set(column)))) for column in columns)


@dataclass(frozen=True)
class Lang:
    words: list[str]  # the first is number 1
    pronunciations: PronunciationTable  # sorted by their phones
    grammar: Fst
    lexicon: Lexicon  # which may have more words

    @classmethod
    def of(cls, lexicon: Lexicon, words: Iterable[str]) -> "Lang":
        """Number some of a lexicon's words as lookahead needs. The grammar is at first a loop of them."""
        pronunciations = lexicon.pronunciations
        spoken = [word for word in {*words, UNKNOWN_WORD} if word in pronunciations]
        spoken.sort(key=lambda word: (_lookahead_key(pronunciations[word]), word))
        numbers = {word: number for number, word in enumerate(spoken, 1)}
        entries = [
            PronunciationEntry(phones, number, lexicon.costs.get((word, phones), lexicon.usual_costs))
            for word, number in numbers.items()
            for phones in pronunciations[word]
        ]
        table = PronunciationTable.of(sorted(entries))
        numbers.setdefault(UNKNOWN_WORD, len(numbers) + 1)
        return cls(list(numbers), table, word_loop(len(numbers)), lexicon)

    @property
    def unknown_number(self) -> int:
        return self.words.index(UNKNOWN_WORD) + 1


def numbered_lexicon(
    phones: PhoneSet, dictionary: Dictionary, words: Iterable[str], learnt: LearntPronunciations
) -> tuple[Lexicon, list[str]]:
    """Put a dictionary's pronunciations of these words in a model's phones, with their costs.

    Also returns the words that are left out, since the model lacks some of their phones.
    """
    known_phones = phones.base_numbers.keys()
    usual_costs = PronunciationCosts(pause=learnt.usual_pause)
    pronunciations: dict[str, list[Pronunciation]] = {}
    costs: dict[tuple[str, Pronunciation], PronunciationCosts] = {}
    with_unseen_phones = []
    for word in words:
        probabilities = {} if word.lower() in UNKNOWN_WORDS else dictionary.pronunciations(word)
        usable = {names: value for names, value in probabilities.items() if known_phones >= set(names)}
        if usable:
            pronunciations[word] = list(map(phones.word_phones, usable))
            pairs = zip(pronunciations[word], learnt.costs(word, usable), strict=True)
            costs |= {(word, numbers): own for numbers, own in pairs if own != usual_costs}
        elif probabilities:
            with_unseen_phones.append(word)
    if noises := [name for name in phones.silence_phones if name.upper() == NOISE_PHONE]:
        noise = phones.word_phones(noises[:1])
        pronunciations[UNKNOWN_WORD] = [noise]
        costs[UNKNOWN_WORD, noise] = usual_costs._replace(cost=_NOISE_COST)
    lexicon = Lexicon(
        pronunciations,
        phones.positions,
        OPTIONAL_SILENCE,
        costs,
        usual_costs,
        has_phone_loop=True,
        has_tolls=True,
    )
    return lexicon, with_unseen_phones
