"""A run-time grammar: the phrases that a recogniser listens for, and [unk] for all else."""

import json
from typing import NamedTuple

from components.formats.file_layout import FileLayout
from components.formats.graph_folder import lexicon_labels, load_graph
from components.fst.writing import const_blocks
from components.language.grammar import word_loop
from components.language.symbols import UNKNOWN_WORD, UNKNOWN_WORDS
from runner.events import Listener, Notice
from runner.recognition.model_files import ModelFiles
from runner.recognition.phrase_list import read_phrases
from storage.errors import InputError, require
from storage.text.normaliser import Normaliser
from storage.text.tags import is_tag

_WORDS_TO_SHOW = 10


class Grammar(NamedTuple):
    phrases: str  # as Vosk takes them
    files: ModelFiles  # of the model, as it must be for them


def _read_in_model_words(path: str, normaliser: Normaliser) -> list[str]:
    """Refuse a word that the model lacks, since Vosk would drop it and accept the rest of its phrase."""
    phrases = []
    place_of_lacking: dict[str, str] = {}
    for place, text in read_phrases(path):
        words = normaliser.words(text)
        if all(word.lower() in UNKNOWN_WORDS for word in words):
            continue
        require(not {'"', "\\"}.intersection("".join(words)), f'{place}: Vosk takes no " or \\ in a grammar')
        for word in words:
            if word not in normaliser:
                place_of_lacking.setdefault(word, place)
        phrases.append(" ".join(words))
    if lacking := list(place_of_lacking):
        shown = ", ".join(lacking[:_WORDS_TO_SHOW]) + (", ..." if len(lacking) > _WORDS_TO_SHOW else "")
        complaint = f"{place_of_lacking[lacking[0]]}: the model lacks {shown}"
        raise InputError(f"{complaint}. Give it such words by `descant vocabulary --add`")
    require(any(not is_tag(phrase) for phrase in phrases), f"{path} has no phrases")
    return list(dict.fromkeys(phrases))


def read_grammar(
    path: str, layout: FileLayout, files: ModelFiles, language: str | None, listener: Listener
) -> Grammar:
    require(
        layout.has_lookahead_graph,
        f"{layout} has a whole HCLG.fst, so Vosk would ignore --grammar."
        " `descant vocabulary` makes a model that takes one",
    )
    words_of_label = lexicon_labels(load_graph(layout.url("Gr.fst")), layout.word_symbols())
    normaliser = Normaliser(words_of_label.values(), language=language)
    phrases = _read_in_model_words(path, normaliser)
    if unknown_word := next(filter(None, map(normaliser.find, reversed(UNKNOWN_WORDS))), None):
        phrases.append(unknown_word)
    else:
        listener(
            Notice(
                f"the model has no {UNKNOWN_WORD}, so it takes all speech for these phrases."
                " `descant vocabulary` makes one that has"
            )
        )

    # Vosk numbers a grammar's words by the model's table, and would rescore it by the language model.
    table = "".join(f"{word} {label}\n" for label, word in {0: "<eps>", **words_of_label}.items())
    files = {name: source for name, source in files.items() if not name.startswith(("rescore/", "rnnlm/"))}
    files[layout.path("words.txt")] = table.encode()
    files[layout.path("Gr.fst")] = b"".join(const_blocks(word_loop(1)))
    return Grammar(json.dumps(phrases, ensure_ascii=False), files)
