"""What a Vosk model's graph was made from, and making it again with other words."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from components.decoding.compile_graph import with_hmms
from components.decoding.graph_walks import random_words
from components.decoding.recovery import MISFIT, Biphones, recover_lexicon
from components.formats.lang_folder import word_table
from components.formats.vosk_folder import Layout, VoskFolder
from components.fst.fst import Transducer
from components.fst.lookahead_file import const_bytes, lookahead_bytes
from components.hmm.expansion import Hmms
from components.hmm.transducer_files import MAX_GRAPH_SIZE, GraphFile, load_graph
from components.hmm.transition_model import TransitionModel
from components.hmm.tree import load_tree
from components.hmm.word_positions import WordEdges
from components.language import grammar
from components.language.lexicon import Lexicon
from components.language.lexicon_file import NOT_WORDS, sound_names
from storage.errors import InputError, error_context, require
from storage.kaldi.tables import read_numbered

_OWN_GRAMMAR = "rescore/G.fst"  # Vosk takes its scores away before it rescores, so it is that of HCLG.fst
_MAX_WORDS = MAX_GRAPH_SIZE >> 4
_SAMPLED_WORDS = 4_000_000  # to estimate a language model that only HCLG.fst holds
_BEYOND_CHANCE = 5.0  # nats; without it, the noise of sampling would fill the model


def read_symbols(path: str) -> dict[int, str]:
    return {number: name for name, number in read_numbered(path, "name")}


def _words(file: GraphFile, path: str, listing: str) -> dict[int, str]:
    """As in Vosk, a graph's own table wins."""
    symbols, labels = file.words or read_symbols(listing), file.graph.outputs
    require(labels.max() <= _MAX_WORDS, f"{path}: a word's number may not exceed {_MAX_WORDS}")
    unnamed = next(
        (own for own in np.flatnonzero(np.bincount(labels)).tolist() if own and own not in symbols), None
    )
    require(
        not unnamed,
        f"{path} has the word number {unnamed}, which {listing} lacks: they do not belong together",
    )
    return {number: name for number, name in symbols.items() if number and name not in NOT_WORDS}


@dataclass(frozen=True)
class CheckedGraph:
    """A graph's files, which fit a model."""

    path: str
    sounds: Transducer  # from transition ids
    sentences: Transducer  # to words; for HCLG.fst, the same
    names: Mapping[int, str]  # of those
    biphones: Biphones
    edges: WordEdges | None

    @classmethod
    def read(cls, home: Layout, model: TransitionModel) -> "CheckedGraph":
        is_whole = home.has("HCLG.fst")
        path, words_path = (
            home.url(name) for name in (("HCLG.fst",) * 2 if is_whole else ("HCLr.fst", "Gr.fst"))
        )
        sentences = load_graph(words_path)
        names = _words(sentences, words_path, home.url("words.txt"))
        sounds = (sentences if is_whole else load_graph(path)).graph
        with error_context(path):
            require(sounds.outputs.max() <= _MAX_WORDS, f"a word's number may not exceed {_MAX_WORDS}")
            biphones = Biphones.of(sounds, model, [] if is_whole else home.disambiguators())
        if not home.has("word_boundary.int"):
            return cls(
                path,
                sounds,
                sentences.graph,
                names,
                biphones,
                WordEdges.infer(biphones.pairs, biphones.phone_count),
            )
        edges = WordEdges.read(home.url("word_boundary.int"), biphones.phone_count)
        require(
            edges.allow(biphones.pairs),
            f"{path}: {MISFIT}: by the model's numbers, its phones do not make words",
        )
        return cls(path, sounds, sentences.graph, names, biphones, edges)

    def sound_names(self) -> Mapping[int, str]:
        """Of the outputs of `sounds`, which Gr.fst may number anew."""
        inputs, outputs = (
            own[self.sentences.outputs > 0] for own in (self.sentences.inputs, self.sentences.outputs)
        )
        if self.sounds is self.sentences or np.array_equal(inputs, outputs):
            return self.names
        pairs = np.unique(inputs.astype(np.int64) << 32 | outputs).tolist()
        return {pair >> 32: self.names[own] for pair in pairs if (own := pair & 0xFFFFFFFF) in self.names}


def hmms_with_tree(biphones: Biphones, path: str) -> Hmms:
    tree = load_tree(path)
    with error_context(path):
        hmms = Hmms(tree, biphones.model)
        biphones.check_against(tree)
    return hmms


@dataclass(frozen=True)
class VoskGraph:
    lexicon: Lexicon
    biphones: Biphones
    sentences: Transducer  # its outputs are the language model's sentences
    names: Mapping[int, str]  # of those
    is_grammar: bool  # or else it is the whole graph
    home: VoskFolder

    @classmethod
    def read(cls, home: VoskFolder, model: TransitionModel) -> "VoskGraph":
        graph = CheckedGraph.read(home, model)
        with error_context(graph.path):
            if not graph.edges:
                raise InputError(
                    "it has no word_boundary.int, and its phones do not mark where words begin and end"
                    " as those of prepare_lang.sh do, so its lexicon cannot be read back;"
                    " or it does not fit the model"
                )
            lexicon = recover_lexicon(graph.sounds, graph.biphones, graph.edges, graph.sound_names())
        sentences, is_grammar = graph.sentences, graph.sentences is not graph.sounds
        if not is_grammar and home.folder.exists(_OWN_GRAMMAR):
            sentences, is_grammar = load_graph(home.folder.url_of(_OWN_GRAMMAR)).graph, True
        return cls(lexicon, graph.biphones, sentences, graph.names, is_grammar, home)

    def hmms(self) -> Hmms:
        """With the folder's tree, if it has one."""
        if self.home.tree:
            return hmms_with_tree(self.biphones, self.home.tree)
        with error_context(self.home):
            return Hmms(self.biphones.tree(self.lexicon.edges), self.biphones.model)

    def phone_names(self) -> dict[int, str]:
        """Of its sounds."""
        return sound_names(
            self.lexicon.edges,
            read_symbols(self.home.url("phones.txt")) if self.home.has("phones.txt") else {},
        )

    def sample(self, words: int) -> Iterator[list[str]]:
        """Sentences of about so many words in all, as the language model would say them."""
        sentence: list[str] = []
        for label in random_words(self.sentences, words, 0).tolist():
            if self.names.get(label) in self.lexicon.words:
                sentence.append(self.names[label])
            elif sentence and not label:
                yield sentence
                sentence = []

    def _estimated_grammar(self) -> Transducer:
        tokens = random_words(self.sentences, _SAMPLED_WORDS, 0)
        own = grammar.estimate(tokens, _BEYOND_CHANCE)
        # A walk meets a word once for each of its pronunciations.
        ways = np.array(
            [
                len(self.lexicon.words.get(self.names.get(label, ""), ())) or 1
                for label in range(tokens.max() + 1)
            ]
        )
        excess = np.log(ways * np.mean(1 / ways[tokens]), dtype=np.float32)
        return own._replace(
            costs=own.costs + excess[own.outputs] * (own.outputs > 0), finals=own.finals + excess[0]
        )

    def _grammar(self, numbers: Mapping[str, int]) -> Transducer:
        """The model's own, with other numbers."""
        own = self.sentences if self.is_grammar else self._estimated_grammar()
        table = [
            0,
            *(numbers.get(self.names.get(label, ""), -1) for label in range(1, own.outputs.max() + 1)),
        ]
        own = grammar.renumbered(own, np.array(table))
        if self.is_grammar:
            return own
        unmet = np.setdiff1d([numbers[word] for word in self.lexicon.words], own.outputs)
        return grammar.with_words(own, unmet, grammar.RARE)

    def rebuilt(
        self, lexicon: Lexicon, hmms: Hmms, domain: Collection[list[str]], weight: float
    ) -> dict[str, list[bytes]]:
        """The files of a graph with all of `lexicon`, in which the sentences of `domain` have a `weight`."""
        phones, numbers = lexicon.transducer()
        new = np.array([numbers[word] for word in lexicon.words if word not in self.lexicon.words], np.int32)
        language = grammar.with_words(self._grammar(numbers), new, grammar.COMMON)
        if domain:
            tokens = np.fromiter(
                (numbers.get(word, 0) for words in domain for word in (*words, "")), np.int32
            )
            language = grammar.mixed(language, grammar.estimate(tokens), weight)
        return {
            "Gr.fst": list(const_bytes(language)),
            "HCLr.fst": lookahead_bytes(with_hmms(phones, hmms), len(numbers) + len(NOT_WORDS)),
            "words.txt": [word_table(numbers)],
            "disambig_tid.int": [f"{len(hmms.model.log_probs)}\n".encode()],
            "word_boundary.int": [lexicon.edges.text().encode()],
        }
