"""Cutting the long recordings of a corpus into utterances, before `build` or `adapt` holds any out."""

from collections.abc import Callable
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from runner.pipeline.cutting.cutter import Cut
from runner.pipeline.cutting.faults import note_faults
from runner.pipeline.survey import LONG_SECONDS, Surveyed, survey
from runner.pipeline.workspace import Workspace
from runner.runs.cuts_record import CutsRecord, Part
from runner.runs.identity import transcripts_digest
from runner.runs.run_folder import read_run
from storage.corpus.corpus import Corpus
from storage.corpus.utterance import Utterance
from storage.errors import require
from storage.io.folder import Folder
from storage.io.streams import file_stamp

# Takes the long utterances, the others, and where to work.
CutFunction = Callable[[Surveyed, Corpus, Workspace], list[Cut]]

_LONG_TEXT_LETTERS = 500  # a file's size says little of its length, if it is much compressed
# A short recording, such as a title, may have the whole book beside it.
_WHOLE_BOOK_LETTERS = 2500


class CutCorpus(NamedTuple):
    corpus: Corpus
    cut_keys: frozenset[str] = frozenset()  # of the utterances that cutting made

    def count_cut(self, part: Corpus) -> int:
        return sum(key in self.cut_keys for key in part.keys())  # noqa: SIM118


def _may_be_long(utterance: Utterance) -> bool:
    if not utterance.text:
        return False
    if utterance.cues or len(utterance.text) > _LONG_TEXT_LETTERS:
        return True
    span = utterance.span
    return span.likely_seconds(file_stamp(span.recording.path)) > LONG_SECONDS


def _long_ones(candidates: Corpus, work: Workspace) -> Surveyed:
    facts = survey(candidates, "long", work).facts

    def is_long(utterance: Utterance) -> bool:
        return facts[utterance.key].seconds > LONG_SECONDS or len(utterance.text or "") > _WHOLE_BOOK_LETTERS

    return Surveyed(candidates.where(is_long), facts)


def _record_of(cuts: list[Cut], long: Surveyed) -> CutsRecord:
    parts = {cut.script.source.key: list(map(Part.of, cut.trainable())) for cut in cuts}
    return CutsRecord(transcripts_digest(long.corpus), parts)


def _apply(record: CutsRecord, corpus: Corpus) -> CutCorpus:
    cut = record.apply(corpus)
    require(cut, f"none of the text of {corpus.name} was found in its audio")
    return CutCorpus(cut, frozenset(part.key for parts in record.parts.values() for part in parts))


def cut_long_recordings(
    corpus: Corpus,
    cut: CutFunction,
    run_folder: Folder,
    open_work: Callable[[], Workspace],
    name: str = "long_recordings",
) -> CutCorpus:
    """Put the parts of each long utterance in its place. A run that has begun keeps the parts that it had."""
    file_name = f"{name}.json"
    record = CutsRecord.read(run_folder, file_name)
    if read_run(run_folder):
        if not record:
            return CutCorpus(corpus)
        was_cut = np.array([key in record.parts for key in corpus.keys()])  # noqa: SIM118
        require(
            transcripts_digest(corpus[was_cut]) == record.texts,
            f"{run_folder} was started with other audio or transcripts; restore that,"
            " or choose another --out",
        )
        return _apply(record, corpus)

    if record:
        run_folder.delete(file_name)
    candidates = corpus.where(_may_be_long)
    if not candidates:
        return CutCorpus(corpus)
    work = open_work()
    work = replace(work, folder=work.folder / name)
    long = _long_ones(candidates, work)
    if not long.corpus:
        return CutCorpus(corpus)
    long_keys = set(long.corpus.keys())
    cuts = cut(long, corpus.where(lambda utterance: utterance.key not in long_keys), work)
    note_faults(cuts, work)
    record = _record_of(cuts, long)
    parts = list(chain.from_iterable(record.parts.values()))
    work.note(
        f"{len(long_keys):,} long recordings of {60 * long.hours:,.1f} minutes were cut into {len(parts):,}"
        f" utterances of {sum(part.end - part.start for part in parts) / 60:,.1f} minutes."
        " `descant align` shows where the text and the audio differ"
    )
    result = _apply(record, corpus)
    record.write(run_folder, file_name)
    return result
