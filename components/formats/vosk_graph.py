"""What a Vosk model's graph was made from, and the same with other words and sentences."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from components.decoding.graph_walks import sample_text
from components.decoding.recovery import Biphones, recover_lexicon
from components.formats.graph_folder import DecodingGraph, load_graph, load_matching_tree
from components.formats.model_folder import ModelFolder
from components.fst.fst import EPSILON, Fst
from components.hmm.hmms import Hmms
from components.hmm.transition_model import TransitionModel
from components.language.grammar import COMMON, DROPPED, RARE, add_words, mix, renumber_words
from components.language.lang import Lang
from components.language.lexicon import Lexicon
from components.language.pronunciation_table import PronunciationEntry, PronunciationTable
from components.language.ngrams import SENTENCE_END, Smoothing, estimate_grammar
from components.language.phone_names import base_phone_names
from components.language.symbols import read_symbols
from storage.errors import InputError, error_context

FIRST_PASS_GRAMMAR = "rescore/G.fst"  # Vosk takes its scores away before it rescores, so it is HCLG.fst's

_SAMPLED_WORDS = 4_000_000  # to estimate a language model that only HCLG.fst holds
_MIN_NGRAM_GAIN = 5.0  # nats; without it, the noise of sampling would fill that model


@dataclass(frozen=True)
class VoskGraph:
    folder: ModelFolder
    lexicon: Lexicon
    biphones: Biphones
    word_graph: Fst  # its outputs are the language model's sentences
    words: Mapping[int, str]  # of those outputs
    has_grammar: bool  # whether `word_graph` is the language model itself, and not the whole HCLG.fst

    @classmethod
    def read(cls, folder: ModelFolder, model: TransitionModel) -> "VoskGraph":
        layout = folder.vosk_layout
        graph = DecodingGraph.read(layout, model)
        with error_context(graph.path):
            if not graph.positions:
                raise InputError(
                    "it has no word_boundary.int, and its phones do not mark where words begin and end"
                    " as those of prepare_lang.sh do, so its lexicon cannot be read back;"
                    " or it does not fit the model"
                )
            lexicon = recover_lexicon(
                graph.hmm_graph, graph.biphones, graph.positions, graph.words_of_hmm_graph()
            )
        grammar = graph.grammar
        if not grammar and layout.has(FIRST_PASS_GRAMMAR):
            grammar = load_graph(layout.url(FIRST_PASS_GRAMMAR))
        word_graph = grammar or graph.hmm_graph
        return cls(folder, lexicon, graph.biphones, word_graph, graph.words, has_grammar=grammar is not None)

    def hmms(self) -> Hmms:
        """Load the folder's tree, or recover one from the graph if it has none."""
        if self.folder.tree:
            return load_matching_tree(self.folder.tree, self.biphones)
        with error_context(self.folder.vosk_layout):
            return Hmms(self.biphones.recover_tree(self.lexicon.positions), self.biphones.model)

    def phone_names(self) -> dict[int, str]:
        """Name each base phone."""
        layout = self.folder.vosk_layout
        table = read_symbols(layout.url("phones.txt")) if layout.has("phones.txt") else {}
        return base_phone_names(self.lexicon.positions, table)

    def sample_sentences(self, word_count: int) -> Iterator[list[str]]:
        """Draw sentences from the language model, of about so many words in all."""
        sentence: list[str] = []
        for label in sample_text(self.word_graph, word_count, 0).tolist():
            if self.words.get(label) in self.lexicon.pronunciations:
                sentence.append(self.words[label])
            elif sentence and label == SENTENCE_END:
                yield sentence
                sentence = []

    def _grammar_from_samples(self) -> Fst:
        text = sample_text(self.word_graph, _SAMPLED_WORDS, 0)
        grammar = estimate_grammar(text, Smoothing.WITTEN_BELL, _MIN_NGRAM_GAIN)
        # A walk through HCLG.fst meets a word once for each of its pronunciations, so it overrates some.
        words = (self.words.get(label, "") for label in range(text.max() + 1))
        counts = np.array([len(self.lexicon.pronunciations.get(word, ())) or 1 for word in words])
        corrections = np.log(counts * np.mean(1 / counts[text]), dtype=np.float32)
        has_word = grammar.outputs != EPSILON
        return grammar._replace(
            costs=grammar.costs + corrections[grammar.outputs] * has_word,
            finals=grammar.finals + corrections[SENTENCE_END],
        )

    def _renumbered_grammar(self, numbers: Mapping[str, int]) -> Fst:
        """Return the model's language model, with its words numbered anew."""
        grammar = self.word_graph if self.has_grammar else self._grammar_from_samples()
        words = (self.words.get(label, "") for label in range(1, grammar.outputs.max() + 1))
        grammar = renumber_words(
            grammar, np.array([EPSILON, *(numbers.get(word, DROPPED) for word in words)])
        )
        if self.has_grammar:
            return grammar
        never_drawn = np.setdiff1d([numbers[word] for word in self.lexicon.pronunciations], grammar.outputs)
        return add_words(grammar, never_drawn, RARE)

    def grammar_for(self, words: list[str]) -> Fst:
        """Return the model's language model, for these words numbered from 1. New ones may come anywhere."""
        numbers = {word: number for number, word in enumerate(words, 1)}
        new_words = [number for word, number in numbers.items() if word not in self.lexicon.pronunciations]
        return add_words(self._renumbered_grammar(numbers), np.array(new_words, np.int32), COMMON)

    def extended(self, lexicon: Lexicon, sentences: Collection[list[str]], weight: float) -> Lang:
        """Make the sources of a graph that has all of `lexicon`, and gives these sentences a `weight`."""
        by_phones = sorted(
            (phones, word) for word, choices in lexicon.pronunciations.items() for phones in choices
        )
        numbers: dict[str, int] = {}  # in the order of the pronunciations, as lookahead needs
        entries = [
            PronunciationEntry(phones, numbers.setdefault(word, len(numbers) + 1))
            for phones, word in by_phones
        ]
        grammar = self.grammar_for(list(numbers))
        if sentences:
            labels = (
                label for words in sentences for label in (*map(numbers.__getitem__, words), SENTENCE_END)
            )
            grammar = mix(
                grammar, estimate_grammar(np.fromiter(labels, np.int32), Smoothing.WITTEN_BELL), weight
            )
        table = PronunciationTable.of(entries)
        return Lang(list(numbers), table, grammar, lexicon.positions, lexicon.optional_silence)
