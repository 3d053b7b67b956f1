"""A large Vosk model's rescore/.

From each path, Vosk takes away the cost in rescore/G.fst, and adds that in rescore/G.carpa. It drops a path
with a word that either lacks, so every word of the graph is in both, and an added one costs the same in both.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import count

import numpy as np

from components.formats.file_layout import FileLayout
from components.formats.graph_folder import load_graph
from components.fst.fst import EPSILON, Fst
from components.fst.writing import vector_bytes
from components.language.const_arpa import ConstArpa
from components.language.free_grammar import FreeGrammar
from components.language.grammar import add_words
from components.language.language_model import COMMON
from components.language.symbols import word_numbers
from storage.errors import error_context

FIRST_PASS_GRAMMAR = "rescore/G.fst"
LARGE_LANGUAGE_MODEL = "rescore/G.carpa"
NEURAL_RESCORER = "rnnlm/"
RESCORERS = ("rescore/", NEURAL_RESCORER)


def rescoring_files(first_pass: Fst, large_model: ConstArpa, word_count: int) -> dict[str, Iterable[bytes]]:
    """Return the files, by name, for a graph whose words are numbered from 1 to `word_count`."""
    added = np.setdiff1d(np.arange(1, word_count + 1, dtype=np.int32), first_pass.outputs)
    if len(added):
        first_pass = add_words(first_pass, added, COMMON)
        cost = first_pass.costs[first_pass.outputs == added[0]][0]
        large_model.add_words(added.tolist(), -float(cost))
    return {FIRST_PASS_GRAMMAR: [vector_bytes(first_pass)], LARGE_LANGUAGE_MODEL: large_model.blocks()}


def _new_numbers(old_words: Mapping[int, str], old_count: int, numbers: Mapping[str, int]) -> np.ndarray:
    """Map each old number to a new one. A word that the new graph lacks goes past the end of its table."""
    untaken = dict(numbers)
    spare_numbers = count(len(numbers))
    new_numbers = [EPSILON]
    for old_number in range(1, old_count):
        word = old_words.get(old_number, "")
        new_numbers.append(untaken.pop(word) if word in untaken else next(spare_numbers))
    return np.array(new_numbers, np.int32)


def renumbered_rescoring_files(layout: FileLayout, words: Sequence[str]) -> dict[str, Iterable[bytes]]:
    """Make a model's rescore/ fit a new graph, which numbers these words from 1.

    G.fst has none of the words and sentences that the new graph favours, so they stay favoured.
    """
    old_words = layout.word_symbols()
    first_pass = FreeGrammar(load_graph(layout.url(FIRST_PASS_GRAMMAR)), old_words).to_grammar(words)
    path = layout.url(LARGE_LANGUAGE_MODEL)
    large_model = ConstArpa.read(path)
    with error_context(path):
        large_model.renumber(_new_numbers(old_words, large_model.word_count, word_numbers(words)))
    return rescoring_files(first_pass, large_model, len(words))
