"""Decoding all the audio once, so that a bad file is named before the long work starts."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from runner.cluster.digests import digest_of
from runner.cluster.stage import RECEIPTS, Outputs, Stage, map_stages
from runner.pipeline.workspace import Workspace
from runner.teachers.speech import Detector, Speech, find_speech
from storage.audio.excerpts import Excerpt, stream_spans
from storage.audio.fingerprint import Fingerprinter
from storage.audio.levels import LevelMeter, Levels
from storage.audio.spans import Span
from storage.corpus.corpus import Corpus
from storage.corpus.utterance import spans_in_groups
from storage.errors import InputError, require
from storage.io.streams import file_stamp

LONG_SECONDS = 60  # beyond which a recording is taken for a chapter or a talk, and not for one utterance

_SECONDS_PER_TASK = 600
_SILENT_RANGE = 16  # from the lowest sample to the highest, of 65,536
_FAULTS_TO_SHOW = 10
_NARROW_BAND = 8000
_WIDE_BAND = 16000


class AudioFacts(NamedTuple):
    seconds: float
    sample_rate: int
    is_silent: bool
    digest: str  # of its `Fingerprint`, like the next
    contour: str
    levels: Levels | None = None  # only if they were asked for, like the next
    speech: Sequence[Speech] = ()


class Surveyed(NamedTuple):
    """A corpus whose audio has been decoded."""

    corpus: Corpus
    facts: Mapping[str, AudioFacts]  # by key

    @property
    def hours(self) -> float:
        return sum(self.facts[key].seconds for key in self.corpus.keys()) / 3600  # noqa: SIM118

    def without(self, keys: set[str]) -> "Surveyed":
        is_kept = np.array([key not in keys for key in self.corpus.keys()], bool)  # noqa: SIM118
        return Surveyed(self.corpus[is_kept], self.facts)


class _Job(NamedTuple):
    number: int
    spans: list[Span]
    digest: str | None


class _Extras(NamedTuple):
    """What is measured only on request."""

    levels: bool
    speech: Detector | None


def _measure(excerpt: Excerpt, extras: _Extras) -> AudioFacts:
    sample_count = 0
    lowest = math.inf
    highest = -math.inf
    fingerprinter = Fingerprinter(excerpt.rate)
    level_meter = LevelMeter(excerpt.rate) if extras.levels else None

    def measured(block: np.ndarray) -> np.ndarray:
        nonlocal sample_count, lowest, highest
        fingerprinter.add(block)
        if level_meter:
            level_meter.add(block)
        sample_count += len(block)
        lowest = min(lowest, float(block.min()))
        highest = max(highest, float(block.max()))
        return block

    speech = []
    if extras.speech:
        speech = find_speech(map(measured, excerpt.blocks), excerpt.rate, extras.speech)
    else:
        for block in excerpt.blocks:
            measured(block)
    is_silent = highest - lowest < _SILENT_RANGE
    levels = level_meter.result() if level_meter else None
    seconds = sample_count / excerpt.rate
    return AudioFacts(seconds, excerpt.rate, is_silent, *fingerprinter.result(), levels, speech)


def _measure_job(working_folder: str, extras: _Extras, job: _Job) -> Outputs:
    """Note each span's facts, or the message of its fault."""
    findings: list[AudioFacts | str] = [""] * len(job.spans)
    for number, excerpt in stream_spans(job.spans, working_folder):
        try:
            findings[number] = str(excerpt) if isinstance(excerpt, InputError) else _measure(excerpt, extras)
        except InputError as error:
            findings[number] = str(error)
    return Outputs(notes={"found": findings})


def _jobs(corpus: Corpus, extras: _Extras) -> Iterator[_Job]:
    for number, spans in enumerate(spans_in_groups(corpus, _SECONDS_PER_TASK)):
        stamps = [file_stamp(span.recording.path) for span in spans]
        digest = digest_of(spans, stamps, AudioFacts._fields, extras) if all(stamps) else None
        yield _Job(number, spans, digest)


def _noted_facts(values: Sequence) -> AudioFacts:
    """Restore the types that a receipt's JSON lacks."""
    facts = AudioFacts(*values)
    facts = facts._replace(speech=tuple(Speech(*times) for times in facts.speech))
    return facts._replace(levels=Levels(*facts.levels)) if facts.levels else facts


def survey_readable(
    corpus: Corpus, role: str, work: Workspace, *, with_levels: bool = False, detector: Detector | None = None
) -> tuple[Surveyed, dict[int, str]]:
    """Measure each utterance that can be read. Also returns the others' faults, by their positions."""
    folder = work.folder / "checks" / role
    meter = work.start(f"checking the {role} audio of {corpus.name}", len(corpus))
    extras = _Extras(with_levels, detector)
    measure = partial(_measure_job, str(Path.cwd()), extras)
    jobs = _jobs(corpus, extras)
    facts_of_key = {}
    faults = {}
    with map_stages(
        work.task_runner, measure, jobs, lambda job: Stage(folder, str(job.number), job.digest)
    ) as results:
        findings = (finding for _, notes in results for finding in notes["found"])
        for position, (key, finding) in enumerate(zip(corpus.keys(), findings, strict=True)):
            if isinstance(finding, str):
                faults[position] = finding
            else:
                facts_of_key[key] = _noted_facts(finding)
            meter(position + 1)
    if faults:
        folder.delete(RECEIPTS)  # a fault may pass without its file changing
        corpus = corpus[np.delete(np.arange(len(corpus)), list(faults))]
    return Surveyed(corpus, facts_of_key), faults


def survey(corpus: Corpus, role: str, work: Workspace, detector: Detector | None = None) -> Surveyed:
    """Measure each utterance, or stop with the files that cannot be read. `role` names a folder.

    With a `detector`, the speech in each is found too.
    """
    surveyed, faults = survey_readable(corpus, role, work, detector=detector)
    if faults:
        shown = [
            f"{corpus[position].label}: {faults[position]}" for position in list(faults)[:_FAULTS_TO_SHOW]
        ]
        if len(faults) > len(shown):
            shown.append(f"and {len(faults) - len(shown):,} more")
        raise InputError("\n  ".join(shown))
    return surveyed


def audible_noises(noises: Surveyed) -> list[Span]:
    audible = [noise.span for noise in noises.corpus if not noises.facts[noise.key].is_silent]
    require(audible, f"--noise {noises.corpus.name}: all its audio is silent")
    return audible


def choose_sample_rate(audio: Surveyed) -> int:
    """Choose a new model's rate: 8 kHz if most of the audio has no wider band, and otherwise 16."""
    total_seconds = 0.0
    narrow_seconds = 0.0
    for fact in map(audio.facts.__getitem__, audio.corpus.keys()):
        total_seconds += fact.seconds
        if fact.sample_rate < 0.75 * _WIDE_BAND:
            narrow_seconds += fact.seconds
    return _NARROW_BAND if 2 * narrow_seconds > total_seconds else _WIDE_BAND
