"""The decoding graph of a trained model, and the `lang` folder that goes with it."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from components.formats.lang_folder import lang_files, phone_table, word_table
from components.fst.fst import Transducer
from components.fst.lookahead_file import const_bytes
from components.hmm.biphone_graph import with_biphones
from components.hmm.expansion import Hmms
from components.hmm.phone_set import SILENCE, PhoneSet
from components.language import grammar
from components.language.dictionary import UNKNOWN_WORDS, Dictionary
from components.language.lexicon import Pronunciation
from components.language.lexicon_graph import Pronunciations, word_graph
from runner.building.basis import Basis
from runner.building.inventory import NOISE
from runner.building.language import Language
from runner.data.transcribed import commonest
from runner.events import Listener, Notice
from storage.errors import require
from storage.io.folder import Folder

_Said = dict[str, dict[Pronunciation, float]]  # the cost of each way to say each word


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


def _sayable(dictionary: Dictionary, phones: PhoneSet, words: Iterable[str], listener: Listener) -> _Said:
    """The ways that the model's phones allow."""
    known, said, lost = phones.numbers.keys(), _Said(), Counter[str]()
    for word in words:
        ways = {} if word.lower() in UNKNOWN_WORDS else dictionary.ways(word)
        if own := {phones.placed(way): -math.log(chance) for way, chance in ways.items() if known >= {*way}}:
            said[word] = own
        elif ways:
            lost[word] = 0
    if lost:
        listener(Notice(f"{len(lost):,} words have phones that the model has not heard: {commonest(lost)}"))
    return said


def _with_lacking(
    graph: Transducer, lacking: dict[str, int], basis: Basis, is_open: bool, listener: Listener
) -> Transducer:
    """`lacking` has the numbers of the lexicon's words that the language model does not know."""
    trained, opening = set(basis.words), "the language model lacks"
    if new := [number for word, number in lacking.items() if word not in trained]:
        graph = grammar.with_words(graph, np.array(new), grammar.COMMON)
        listener(Notice(f"{opening} {len(new):,} new words of the lexicon, so they may come anywhere"))
    if (old := [number for word, number in lacking.items() if word in trained]) and not is_open:
        listener(Notice(f"{opening} {len(old):,} of the lexicon's words, so the graph does too"))
    return grammar.with_words(graph, np.array(old), grammar.RARE) if old and is_open else graph


def make_vocabulary(
    basis: Basis, dictionary: Dictionary, language: Language, is_open: bool, listener: Listener
) -> Vocabulary:
    """The graph has the language model's words, and those that the lexicon has gained since training.

    If it `is_open`, it has all the lexicon's but for silences and noises.
    """
    phones, covered = basis.phones, {dictionary.spelling(word) for word in language.words}
    others = [word for word in dictionary.words if word not in covered]
    said = _sayable(dictionary, phones, [*language.words, *others], listener)
    require(not said.keys().isdisjoint(language.words), "no word of the language model has a pronunciation")
    unknown = next(filter(None, map(dictionary.spelling, UNKNOWN_WORDS)), UNKNOWN_WORDS[0])
    numbers = {word: number for number, word in enumerate(sorted([*said, unknown]), 1)}
    labels = np.array([0, *(numbers[word] if word in said else -1 for word in language.words)], np.int32)
    last_silence = phones.edges.silences[-1]
    lacking = {
        word: numbers[word] for word in others if word in said and max(map(max, said[word])) > last_silence
    }
    graph = _with_lacking(grammar.renumbered(language.grammar, labels), lacking, basis, is_open, listener)

    noise = next((name for name in phones.silences if name.upper() == NOISE), phones.silences[0])
    said[unknown] = {phones.placed([noise]): 0.0}
    entries = ((way, numbers[word], cost) for word, ways in said.items() for way, cost in ways.items())
    return Vocabulary(phones, list(numbers), Pronunciations.of(entries), unknown, graph)
