"""Telling the user what could not be aligned."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import islice

from runner.events import Listener, Notice
from runner.pipeline.cutting.cutter import Cut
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


def note_overlaps(corpus: Corpus, outcome: str, listener: Listener) -> None:
    """Name the speakers who talk at once. `outcome` is a sentence on what becomes of them."""
    overlaps = find_overlaps(corpus)
    for first, second in islice(overlaps, _MAX_NAMED):
        speakers = f"the speakers {first.speaker} and {second.speaker}"
        listener(Notice(f"{first.label}: {speakers} overlap, from {second.start:.2f} s. {outcome}"))
    if more := sum(1 for _ in overlaps):
        listener(Notice(f"speakers overlap in {more:,} more places"))
