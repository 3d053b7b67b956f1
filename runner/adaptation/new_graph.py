"""A Vosk model's files, with a graph for other words."""

from collections.abc import Collection

from components.language.lexicon import Lexicon
from runner.adaptation.original import Original
from runner.events import Listener, Notice, StageStarted
from runner.recognition.model_files import files_in
from storage.io.folder import Folder

_RESCORERS = ("rescore/", "rnnlm/")


def with_new_graph(
    original: Original,
    lexicon: Lexicon,
    domain: Collection[list[str]],
    weight: float,
    scratch: Folder,
    listener: Listener,
) -> dict[str, str | bytes]:
    listener(StageStarted("making the graph"))
    home, files = original.home, files_in(original.home.folder)
    for name, parts in original.graph.rebuilt(lexicon, original.hmms, domain, weight).items():
        scratch.write(name, parts)
        files[home.path(name)] = scratch.url_of(name)
    if not original.graph.is_grammar:
        listener(
            Notice(
                "only HCLG.fst holds the language model, so a trigram model of its sentences takes its place"
            )
        )
    if dropped := [name for name in _RESCORERS if any(own.startswith(name) for own in files)]:
        listener(Notice(f"{' and '.join(dropped)} know only the old words and sentences, and are left out"))
    listener(Notice("the new graph is HCLr.fst with Gr.fst, and takes run-time word lists"))
    # Vosk would take HCLG.fst in place of the new pair.
    return {
        name: own
        for name, own in files.items()
        if not name.startswith(_RESCORERS) and name != home.path("HCLG.fst")
    }
