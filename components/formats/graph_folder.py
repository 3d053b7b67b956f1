"""Reading a decoding graph's files, and checking that they fit a model."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from components.decoding.recovery import GRAPH_MISMATCH, Biphones
from components.formats.file_layout import FileLayout
from components.fst.fst import EPSILON, MAX_SIZE, Fst
from components.fst.reading import load_fst
from components.hmm.hmms import Hmms
from components.hmm.transition_model import TransitionModel
from components.hmm.tree import load_tree
from components.hmm.word_positions import WordPositions
from components.language.symbols import RESERVED_WORDS
from storage.errors import InputError, error_context, require

_MAX_WORD_NUMBER = MAX_SIZE >> 4


def load_graph(path: str) -> Fst:
    graph = load_fst(path)
    require(len(graph.targets), f"{path}: the graph is empty")
    require(
        graph.outputs.max() <= _MAX_WORD_NUMBER, f"{path}: a word's number may not exceed {_MAX_WORD_NUMBER}"
    )
    return graph


def _check_words(graph: Fst, path: str, symbols: Mapping[int, str], table_path: str) -> None:
    for label in np.flatnonzero(np.bincount(graph.outputs)).tolist():
        if label != EPSILON and label not in symbols:
            raise InputError(
                f"{path} has the word number {label}, which {table_path} lacks: they do not belong together"
            )


def _read_positions(layout: FileLayout, path: str, biphones: Biphones) -> WordPositions | None:
    if not layout.has("word_boundary.int"):
        return WordPositions.infer(biphones.pairs, biphones.phone_count)
    positions = WordPositions.read(layout.url("word_boundary.int"), biphones.phone_count)
    require(
        positions.allow(biphones.pairs),
        f"{path}: {GRAPH_MISMATCH}: by the model's numbers, its phones do not make words",
    )
    return positions


@dataclass(frozen=True)
class DecodingGraph:
    path: str  # of HCLG.fst or HCLr.fst
    hmm_graph: Fst  # that file, whose inputs are transition ids
    grammar: Fst | None  # Gr.fst, if the graph is in two parts
    words: Mapping[int, str]  # the final output labels, but for Kaldi's own symbols
    biphones: Biphones
    positions: WordPositions | None  # None if the phones do not mark their place in a word

    @classmethod
    def read(cls, layout: FileLayout, model: TransitionModel) -> "DecodingGraph":
        is_in_two_parts = layout.has_lookahead_graph
        path = layout.url("HCLr.fst" if is_in_two_parts else "HCLG.fst")
        grammar = load_graph(layout.url("Gr.fst")) if is_in_two_parts else None
        hmm_graph = load_graph(path)
        symbols = layout.word_symbols()
        _check_words(grammar or hmm_graph, layout.word_graph_url, symbols, layout.url("words.txt"))
        with error_context(path):
            biphones = Biphones.of_graph(
                hmm_graph, model, layout.disambiguation_ids() if is_in_two_parts else []
            )
        words = {number: name for number, name in symbols.items() if number and name not in RESERVED_WORDS}
        return cls(path, hmm_graph, grammar, words, biphones, _read_positions(layout, path, biphones))

    def words_of_hmm_graph(self) -> Mapping[int, str]:
        """Name the output labels of `hmm_graph`, which Gr.fst may number anew."""
        return lexicon_labels(self.grammar, self.words) if self.grammar else self.words


def lexicon_labels(grammar: Fst, words: Mapping[int, str]) -> Mapping[int, str]:
    """Name the output labels of the HCLr.fst that goes with a Gr.fst, whose own outputs are `words`."""
    has_word = grammar.outputs != EPSILON
    inputs = grammar.inputs[has_word]
    outputs = grammar.outputs[has_word]
    if np.array_equal(inputs, outputs):
        return words
    _, first_arcs = np.unique(inputs.astype(np.int64) << 32 | outputs, return_index=True)
    pairs = zip(inputs[first_arcs].tolist(), outputs[first_arcs].tolist(), strict=True)
    return {label: words[word] for label, word in pairs if word in words}


def load_matching_tree(path: str, biphones: Biphones) -> Hmms:
    """Load a tree, and refuse it unless the graph that has these biphones was made with it."""
    tree = load_tree(path)
    with error_context(path):
        hmms = Hmms(tree, biphones.model)
        biphones.check_tree(tree)
    return hmms
