"""Telling the user what could not be aligned."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import islice

from components.language.lexicon import Lexicon
from runner.events import Listener, Notice
from runner.pipeline.cutting.cutter import Cut
from runner.pipeline.words import commonest
from runner.pipeline.workspace import Workspace
from storage.corpus.corpus import Corpus
from storage.corpus.overlaps import find_overlaps

_MAX_NAMED = 10  # of each kind


def note_faults(cuts: Iterable[Cut], work: Workspace) -> None:
    """Name the recordings and utterances of which nothing was aligned."""
    labels = defaultdict(list)
    for cut in cuts:
        if cut.fault:
            labels[cut.fault].append(cut.script.label)
    for fault, own in labels.items():
        for label in own[:_MAX_NAMED]:
            work.note(f"{label}: {fault}, so it is left out")
        if len(own) > _MAX_NAMED:
            work.note(f"so are {len(own) - _MAX_NAMED:,} more, for the same reason")


def note_unchecked_words(word_counts: Counter[str], lexicon: Lexicon, why: str, work: Workspace) -> None:
    """List the words that have no pronunciation. A reading that is less likely has no count, and is not."""
    known = lexicon.pronunciations
    unchecked = Counter({word: count for word, count in word_counts.items() if count and word not in known})
    if unchecked:
        work.note(
            f"{len(unchecked):,} words cannot be checked, and are cut out, since {why}:"
            f" {commonest(unchecked)}. --language spells out numbers, and --lexicon gives pronunciations"
        )


def note_overlaps(corpus: Corpus, outcome: str, listener: Listener) -> None:
    """Name the speakers who talk at once. `outcome` is a sentence on what becomes of them."""
    overlaps = find_overlaps(corpus)
    for first, second in islice(overlaps, _MAX_NAMED):
        speakers = f"the speakers {first.speaker} and {second.speaker}"
        listener(Notice(f"{first.label}: {speakers} overlap, from {second.start:.2f} s. {outcome}"))
    if more := sum(1 for _ in overlaps):
        listener(Notice(f"speakers overlap in {more:,} more places"))
