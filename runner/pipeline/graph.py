"""Making a decoding graph of a given size, for every command. The result is a list of files."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from components.decoding.compile_graph import compile_graph
from components.formats.rescoring import rescoring_files
from components.fst.ngram_file import BYTES_PER_HISTORY, BYTES_PER_NGRAM, ngram_blocks
from components.fst.writing import const_blocks
from components.hmm.hmms import Hmms
from components.language.const_arpa import ConstArpa
from components.language.free_grammar import FreeGrammar
from components.language.lang import Lang
from components.language.language_model import LanguageModel
from components.language.lexicon import Lexicon
from components.language.ngram.pruning import Prices
from components.language.symbols import UNKNOWN_WORD, word_numbers
from runner.pipeline.workspace import Workspace
from runner.recognition.model_files import megabytes, total_size
from storage.errors import InputError

CANDIDATES = "candidates"  # a folder of the workspace, for the files of models that are not yet published
SMALL_MODEL_BYTES = 50_000_000

_COMPACT_PRICES = Prices(BYTES_PER_NGRAM, BYTES_PER_HISTORY)
_RESCORING_PRICES = Prices(8, 12)  # of G.carpa
_LEXICON_SHARE = 0.4  # of the room, which HCLr.fst may take though the n-grams want it
_MAX_LEXICON_SHARE = 0.8  # with more, a size that the user did not set gives way
_LEAST_BYTES_PER_WORD = 100  # in HCLr.fst
_WHOLE_GRAPH_GROWTH = 10  # about how many times HCLG.fst is as large as a compact Gr.fst
_VECTOR_GROWTH = 2.5  # the same for rescore/G.fst
_LEAST_RESCORING_GROWTH = 2  # from the first pass to both
_MARGIN = 0.98  # for a size that can only be estimated
_SPARE_BYTES = 20_000  # for headers and settings

GraphFiles = dict[str, str]  # the path of each, by its bare name, or by its name in the model's folder


class _TooLargeError(InputError):
    pass


class GraphOptions(NamedTuple):
    max_bytes: float  # of the model's folder. It may be infinite
    is_firm: bool  # whether the user set it. Otherwise it gives way to a large network or many words
    is_whole: bool  # HCLG.fst, in place of HCLr.fst and Gr.fst


class Graph(NamedTuple):
    files: GraphFiles
    lang: Lang
    language_model: LanguageModel | None  # that has the last word, if it is an n-gram model

    @property
    def size(self) -> int:
        return total_size(self.files)


@dataclass(frozen=True, kw_only=True)
class GraphMaker:
    hmms: Hmms
    lexicon: Lexicon
    needed_words: Collection[str]  # which stay, whatever the size
    other_bytes: int  # of the model's other files
    options: GraphOptions
    work: Workspace

    def make(self, model: LanguageModel | FreeGrammar, *, may_rescore: bool = False) -> Graph:
        """Compile the graph, without the rarest words and the least useful n-grams if it would be too large.

        With `may_rescore`, room beyond that of a small model goes to a larger model in rescore/.
        """
        if isinstance(model, FreeGrammar):
            return self._of_free_grammar(model)
        model = model.restricted_to({*self.lexicon.pronunciations, UNKNOWN_WORD})
        self.work.start(f"making a graph of {len(model.words):,} words")
        room = self.options.max_bytes - self.other_bytes - _SPARE_BYTES
        graph = (may_rescore and self._in_two_passes(model, room)) or self._fitted(model, room)
        assert graph.language_model
        word_count, *ngram_counts = graph.language_model.ngram_counts
        if graph.language_model.ngram_counts != model.ngram_counts:
            self.work.note(
                f"to fit --max-size, the model keeps {word_count - 1:,} of {len(model.words):,} words,"
                f" and {sum(ngram_counts):,} of {sum(model.ngram_counts[1:]):,} longer n-grams"
            )
        return graph

    def write(self, files: Mapping[str, Iterable[bytes]]) -> GraphFiles:
        folder = self.work.folder / CANDIDATES
        for name, blocks in files.items():
            folder.write(name, blocks)
        return {name: folder.url_of(name) for name in files}

    def _compiled(self, lang: Lang, model: LanguageModel | None) -> Graph:
        files = compile_graph(lang, self.hmms, lookahead=not self.options.is_whole)
        return Graph(self.write(files), lang, model)

    def _check_size(self, least_bytes: float, room: float) -> None:
        if least_bytes > room and self.options.is_firm:
            total = self.other_bytes + _SPARE_BYTES + least_bytes
            raise _TooLargeError(
                f"--max-size of {megabytes(self.options.max_bytes)} cannot be met: it takes"
                f" {megabytes(total)}, with {megabytes(self.other_bytes)} for the network and its files, and"
                f" the rest for {len(self.needed_words):,} words that must stay"
            )

    def _of_free_grammar(self, grammar: FreeGrammar) -> Graph:
        self.work.start("making the graph")
        lang = Lang.of(self.lexicon, self.lexicon.pronunciations)
        graph = self._compiled(replace(lang, grammar=grammar.to_grammar(lang.words)), None)
        if not self.options.is_whole:
            graph.files.update(self.write({"Gr.fst": const_blocks(graph.lang.grammar)}))
        self._check_size(graph.size, self.options.max_bytes - self.other_bytes)
        return graph

    def _fitted(self, model: LanguageModel, room: float) -> Graph:
        graph, room = self._choose_words(model, room)
        kept = model.restricted_to(set(graph.lang.words))
        if self.options.is_whole:
            graph = self._whole_graph(graph.lang, kept, room)
        else:
            graph = self._with_grammar(graph, kept, room)
        self._check_size(graph.size, room)
        return graph

    def _choose_words(self, model: LanguageModel, room: float) -> tuple[Graph, float]:
        """Make a graph of the likeliest words that leave room for n-grams. Returns the room too."""
        probabilities = model.unigram_probabilities()
        needed = set(self.needed_words)
        others = sorted(probabilities.keys() - needed, key=lambda word: (-probabilities[word], word))
        growth = _WHOLE_GRAPH_GROWTH if self.options.is_whole else 1
        ngram_bytes = growth * model.size(_COMPACT_PRICES)
        count = int(np.clip(room / _LEAST_BYTES_PER_WORD - len(needed), 0, len(others)))
        while True:
            graph = self._compiled(Lang.of(self.lexicon, [*needed, *others[:count]]), model)
            least_bytes = graph.size + BYTES_PER_NGRAM * len(graph.lang.words)
            allowed = max(_LEXICON_SHARE * room, room - ngram_bytes)
            if least_bytes <= allowed:
                return graph, room
            if not count:
                self._check_size(least_bytes, room)
                is_crowded = least_bytes > _MAX_LEXICON_SHARE * room and not self.options.is_firm
                return graph, max(room, least_bytes / _LEXICON_SHARE) if is_crowded else room
            count = max(0, int((len(needed) + count) * _MARGIN * allowed / least_bytes) - len(needed))

    def _with_grammar(self, graph: Graph, model: LanguageModel, room: float) -> Graph:
        """Add Gr.fst to a graph in two parts."""
        budget = room - graph.size
        while True:
            pruned = model.pruned(budget, _COMPACT_PRICES)
            grammar = pruned.to_grammar(graph.lang.words)
            files = graph.files | self.write({"Gr.fst": ngram_blocks(grammar)})
            whole = Graph(files, replace(graph.lang, grammar=grammar), pruned)
            if whole.size <= room or len(pruned.ngram_counts) == 1:
                return whole
            budget = min(budget, pruned.size(_COMPACT_PRICES)) - (whole.size - room) - _SPARE_BYTES

    def _whole_graph(self, lang: Lang, model: LanguageModel, room: float) -> Graph:
        """Find by trials how many n-grams fit in HCLG.fst."""
        budget = room / _WHOLE_GRAPH_GROWTH
        while True:
            pruned = model.pruned(budget, _COMPACT_PRICES)
            graph = self._compiled(replace(lang, grammar=pruned.to_grammar(lang.words)), pruned)
            if graph.size <= room or len(pruned.ngram_counts) == 1:
                return graph
            budget = min(budget, pruned.size(_COMPACT_PRICES)) * (_MARGIN * room / graph.size) ** 1.5

    def _in_two_passes(self, model: LanguageModel, room: float) -> Graph | None:
        """Make a smaller graph and rescore/ for it, if there is room for that to be worth it."""
        if self.options.is_whole:
            first_room = room / 2
        else:
            first_room = min(SMALL_MODEL_BYTES - self.other_bytes - _SPARE_BYTES, room)
        if self.options.max_bytes <= SMALL_MODEL_BYTES or room < _LEAST_RESCORING_GROWTH * first_room:
            return None
        try:
            graph = self._fitted(model, first_room)
        except _TooLargeError:
            return None
        words = graph.lang.words
        assert graph.language_model
        if len(model.ngram_counts) == 1:
            return None
        if graph.language_model.ngram_counts == model.ngram_counts:
            return graph

        self.work.start("making the model that rescores")
        model = model.restricted_to(set(words))
        least_ngrams = min(sum(model.ngram_counts), 2 * sum(graph.language_model.ngram_counts))
        budget = room - graph.size - _VECTOR_GROWTH * graph.language_model.size(_COMPACT_PRICES)
        while True:
            pruned = model.pruned(_MARGIN * budget, _RESCORING_PRICES)
            if sum(pruned.ngram_counts) < least_ngrams:
                return None
            large_model = ConstArpa.from_model(pruned, word_numbers(words))
            files = rescoring_files(graph.lang.grammar, large_model, len(words))
            both = Graph(graph.files | self.write(files), graph.lang, pruned)
            if both.size <= room:
                return both
            budget = min(budget, pruned.size(_RESCORING_PRICES)) - (both.size - room)
