"""Compiling a decoding graph from a lexicon, a language model and a model's HMMs."""

from collections.abc import Iterable

from components.fst.algorithms import sort_by_output
from components.fst.fst import Fst
from components.fst.lookahead_file import lookahead_blocks
from components.fst.writing import const_blocks
from components.hmm.expansion import expand
from components.hmm.hmms import Hmms
from components.language.branch_tolls import with_tolls
from components.language.grammar import word_loop
from components.language.lang import Lang
from components.language.lexicon_graph import lexicon_graph
from components.language.phone_loop import with_phone_loop
from components.language.symbols import RESERVED_WORDS, word_table


def _phone_graph(lang: Lang, lookahead: bool) -> Fst:
    lexicon = lang.lexicon
    words = word_loop(len(lang.words)) if lookahead else lang.grammar
    graph = lexicon_graph(words, lang.pronunciations, lexicon.optional_silence, lexicon.edge_costs)
    if not lookahead:
        return graph
    if lexicon.has_phone_loop:
        graph = with_phone_loop(graph, lang.unknown_number, lang.pronunciations, lexicon.positions)
    return with_tolls(graph) if lexicon.has_tolls else graph


def compile_graph(lang: Lang, hmms: Hmms, *, lookahead: bool) -> dict[str, Iterable[bytes]]:
    """Return the files of a graph, by name, each in blocks.

    That is a whole HCLG.fst, with the G.fst that a later graph needs. With `lookahead` it is HCLr.fst, which
    has the words alone. Vosk composes that with Gr.fst, or with a run-time grammar, as it decodes.
    """
    graph = expand(_phone_graph(lang, lookahead), hmms).fst
    if hmms.tree.has_right_context:  # otherwise the expansion keeps the arcs' order
        graph = sort_by_output(graph)

    files: dict[str, Iterable[bytes]] = {
        "words.txt": [word_table(lang.words)],
        "word_boundary.int": [lang.lexicon.positions.word_boundary_file()],
    }
    if not lookahead:
        return files | {"HCLG.fst": const_blocks(graph), "G.fst": const_blocks(lang.grammar)}
    unused_id = len(hmms.model.log_probs)  # the graph has no disambiguation symbol, and Vosk wants one named
    return files | {
        "HCLr.fst": lookahead_blocks(graph, final_label=len(lang.words) + len(RESERVED_WORDS)),
        "disambig_tid.int": [f"{unused_id}\n".encode()],
    }
