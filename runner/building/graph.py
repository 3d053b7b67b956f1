"""The decoding graph of a trained model, and the `lang` folder that goes with it."""

import math
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from components.formats.dictionary import UNKNOWN_WORDS, Dictionary
from components.formats.lang_folder import lang_files, phone_table, word_table
from components.hmm import grammar
from components.hmm.biphone_graph import with_biphones
from components.hmm.expansion import Hmms
from components.hmm.lexicon import Pronunciation
from components.hmm.lookahead_file import const_bytes
from components.hmm.phone_set import SILENCE, PhoneSet
from components.hmm.transducer import Transducer
from components.hmm.word_graph import Pronunciations, word_graph
from runner.building.basis import Basis
from runner.building.language import Language
from runner.building.material import NOISE
from runner.data.transcribed import commonest
from runner.events import Listener, Notice
from storage.errors import require
from storage.io.folder import Folder


@dataclass(frozen=True)
class Vocabulary:
    phones: PhoneSet
    words: list[str]  # the first is number 1
    said: Pronunciations
    unknown: str  # the word for any other, which only Kaldi's scripts need
    grammar: Transducer

    def write_graph(self, hmms: Hmms, folder: Folder) -> None:
        graph = with_biphones(word_graph(self.grammar, self.said, SILENCE), hmms)
        folder.write("HCLG.fst", const_bytes(graph))
        folder.write("words.txt", word_table(self.words))
        folder.write("phones.txt", phone_table(self.phones))

    def write_lang(self, folder: Folder) -> list[str]:
        """Returns the files' names."""
        names = []
        for name, data in lang_files(self.phones, self.words, self.said, self.unknown, self.grammar):
            folder.write(name, data)
            names.append(name)
        return names


def _sayable(
    dictionary: Dictionary, phones: PhoneSet, words: Collection[str]
) -> dict[str, dict[Pronunciation, float]]:
    """The cost of each way to say each word that the model's phones allow."""
    known = phones.numbers.keys()
    found = {
        word: {
            phones.placed(way): -math.log(chance)
            for way, chance in dictionary.ways(word).items()
            if known >= {*way}
        }
        for word in words
        if word.lower() not in UNKNOWN_WORDS
    }
    return {word: ways for word, ways in found.items() if ways}


def make_vocabulary(
    basis: Basis, dictionary: Dictionary, language: Language, is_open: bool, tell: Listener
) -> Vocabulary:
    """The graph has the language model's words, and those that the lexicon has gained since training.

    If it `is_open`, it has all the lexicon's.
    """
    phones, covered = basis.phones, {dictionary.spelling(word) for word in language.words}
    others = [word for word in dictionary.words if word not in covered]
    said = _sayable(dictionary, phones, [*language.words, *others])
    require(not said.keys().isdisjoint(language.words), "no word of the language model has a pronunciation")
    lost = (
        word for word in [*language.words, *others] if word not in said and word.lower() not in UNKNOWN_WORDS
    )
    if unsayable := Counter({word: 0 for word in lost if dictionary.ways(word)}):
        tell(
            Notice(
                f"{len(unsayable):,} words have phones that the model has not heard: {commonest(unsayable)}"
            )
        )
    unknown = next(filter(None, map(dictionary.spelling, UNKNOWN_WORDS)), UNKNOWN_WORDS[0])
    noise = next((name for name in phones.silences if name.upper() == NOISE), phones.silences[0])
    numbers = {word: number for number, word in enumerate(sorted([*said, unknown]), 1)}

    labels = np.array([0, *(numbers[word] if word in said else -1 for word in language.words)], np.int32)
    graph, trained, last_silence = (
        grammar.renumbered(language.grammar, labels),
        set(basis.words),
        phones.edges.silences[-1],
    )
    spoken = [word for word in others if word in said and max(map(max, said[word])) > last_silence]
    new, old = ([numbers[word] for word in spoken if (word in trained) == was] for was in (False, True))
    for some, rank in (new, grammar.COMMON), (old * is_open, grammar.RARE):
        graph = grammar.with_words(graph, np.array(some), rank) if some else graph
    if new:
        tell(
            Notice(
                f"the language model lacks {len(new):,} new words of the lexicon, so they may come anywhere"
            )
        )
    if old and not is_open:
        tell(Notice(f"the language model lacks {len(old):,} of the lexicon's words, so the graph does too"))
    said[unknown] = {phones.placed([noise]): 0.0}
    entries = ((way, numbers[word], cost) for word, ways in said.items() for way, cost in ways.items())
    return Vocabulary(phones, list(numbers), Pronunciations.of(entries), unknown, graph)
