"""The language model: from an ARPA file, from text, or from the transcripts."""

import tempfile
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from components.formats.lang_folder import word_table
from components.fst.fst import Transducer
from components.hmm.transducer_files import load_graph
from components.language import arpa, grammar
from components.language.dictionary import Dictionary
from runner.cluster.tasks import IsolatedProcesses
from runner.events import Listener, StageStarted
from storage.errors import name_full_disk, require
from storage.io.text import text_lines
from storage.text.normaliser import SENTENCE_END


class Language(NamedTuple):
    grammar: Transducer  # its outputs are words, from 1
    words: Counter[str]  # in the order of their numbers. Those of an ARPA file have no counts


def of_sentences(name: str, sentences: Iterable[list[str]]) -> Language:
    numbers, tokens = dict[str, int](), array("i")
    for words in filter(None, sentences):
        tokens.extend([*(numbers.setdefault(word, len(numbers) + 1) for word in words), 0])
        require(
            len(tokens) <= grammar.MAX_TEXT_WORDS,
            f"{name} has more than {grammar.MAX_TEXT_WORDS:,} words; make an ARPA file of it for --lm",
        )
    require(tokens, f"{name} has no words")
    counts = np.bincount(tokens)[1:].tolist()
    return Language(
        grammar.estimate(np.array(tokens), kneser_ney=True), Counter(dict(zip(numbers, counts, strict=True)))
    )


def _sentences(path: str, dictionary: Dictionary) -> Iterator[list[str]]:
    for line in text_lines(path):
        for sentence in SENTENCE_END.split(line):
            yield dictionary.words_of(sentence)


def _of_arpa(path: str) -> Language:
    with tempfile.TemporaryDirectory(prefix="descant-") as scratch, name_full_disk(scratch):
        copy, table, target = (Path(scratch, name) for name in ("lm.arpa", "words.txt", "G.fst"))
        with copy.open("wb") as stream:
            words = arpa.copy_checked(path, stream)
        require(words, f"{path} has no words")
        table.write_bytes(word_table(words))
        with IsolatedProcesses(1).open(arpa.convert) as launcher:
            launcher.start((copy, table, target))()
        return Language(load_graph(str(target)).graph, Counter(dict.fromkeys(words, 0)))


def read_language(path: str, dictionary: Dictionary, listener: Listener) -> Language:
    listener(StageStarted(f"reading {path}"))
    return _of_arpa(path) if arpa.is_arpa(path) else of_sentences(path, _sentences(path, dictionary))
