"""What a Vosk model's graph was made from."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from components.decoding.cost_recovery import with_recovered_costs
from components.decoding.graph_walks import sample_text
from components.decoding.recovery import Biphones, recover_lexicon
from components.formats.graph_folder import DecodingGraph, load_graph, load_matching_tree
from components.formats.model_folder import ModelFolder
from components.formats.rescoring import FIRST_PASS_GRAMMAR
from components.fst.fst import EPSILON, Fst
from components.hmm.hmms import Hmms
from components.hmm.transition_model import TransitionModel
from components.language.branch_tolls import has_tolls
from components.language.lexicon import Lexicon
from components.language.phone_names import base_phone_names
from components.language.symbols import UNKNOWN_WORD, read_symbols
from storage.errors import InputError, error_context
from storage.io.locations import open_folder

_GRAMMAR = "G.fst"


def _grammar_of_whole_graph(folder: ModelFolder) -> str | None:
    """Find the G.fst that an HCLG.fst was made from: beside it, for rescoring, or in a build's lang/."""
    layout = folder.vosk_layout
    for name in _GRAMMAR, FIRST_PASS_GRAMMAR:
        if layout.has(name):
            return layout.url(name)
    lang = open_folder(layout.folder.url.rpartition("/")[0] or "/") / "lang"
    has_files = lang.exists(_GRAMMAR) and lang.exists("words.txt") and layout.has("words.txt")
    if has_files and lang.read("words.txt") == layout.folder.read(layout.path("words.txt")):
        return lang.url_of(_GRAMMAR)
    return None


@dataclass(frozen=True)
class VoskGraph:
    folder: ModelFolder
    files: DecodingGraph
    lexicon: Lexicon  # with even costs
    grammar: Fst | None  # its outputs are `files.words`. None if only HCLG.fst holds the language model

    @classmethod
    def read(cls, folder: ModelFolder, model: TransitionModel) -> "VoskGraph":
        graph = DecodingGraph.read(folder.vosk_layout, model)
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
        if not grammar and (path := _grammar_of_whole_graph(folder)):
            grammar = load_graph(path)
        return cls(folder, graph, lexicon, grammar)

    @property
    def biphones(self) -> Biphones:
        return self.files.biphones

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
        words = self.files.words
        sentence: list[str] = []
        for label in sample_text(self.grammar or self.files.hmm_graph, word_count, 0).tolist():
            if words.get(label) in self.lexicon.pronunciations:
                sentence.append(words[label])
            elif sentence and label == EPSILON:
                yield sentence
                sentence = []

    def require_grammar(self) -> Fst:
        """Return the language model's grammar, without which no new graph can be as good as this one."""
        if self.grammar is None:
            raise InputError(
                f"only {self.files.path} holds the model's language model, and a new graph would lose it."
                f" Put the {_GRAMMAR} that it was made from beside it, or take a model that has HCLr.fst"
                " and Gr.fst, as Vosk's small and lgraph models do"
            )
        return self.grammar

    def weighted_lexicon(self) -> Lexicon:
        """Return the lexicon with its pronunciation and silence probabilities, and a way to say [unk]."""
        files = self.files
        labels = {word: label for label, word in files.words_of_hmm_graph().items()}
        grammar = None if files.grammar else self.require_grammar()
        with error_context(files.path):
            lexicon = with_recovered_costs(self.lexicon, files.hmm_graph, files.biphones, labels, grammar)
        # A language model that has [unk] was tuned with the pronunciation that it has.
        gives_unknown = UNKNOWN_WORD in lexicon.pronunciations and any(
            word == UNKNOWN_WORD and label in self.require_grammar().outputs
            for label, word in files.words.items()
        )
        return replace(
            lexicon,
            has_phone_loop=lexicon.has_phone_loop or not gives_unknown,
            has_tolls=lexicon.has_phone_loop and has_tolls(files.hmm_graph),
        )
