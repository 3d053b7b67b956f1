"""Aligning each match with its own words: how well each fits, and its phones' times."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from components.aligning.boundaries import Clip, refined, train_gaussians
from components.aligning.gaussians import Gaussians, observations
from components.aligning.word_spans import WordSpans, word_spans
from components.decoding.alignment import TranscriptAligner
from components.language.lexicon import Lexicon, Pronunciation
from runner.cluster.digests import digest_of
from runner.cluster.stage import Outputs, Stage, map_stages
from runner.cluster.tasks import TaskRunner
from runner.pipeline.cutting.matches import Match
from runner.pipeline.network_tasks import NetworkTask
from runner.pipeline.workspace import Workspace
from storage.corpus.splitting import random_rank
from storage.store.reader import Store

_MATCHES_PER_JOB = 25
_TRAINING_FRAMES = 120_000  # for the Gaussians

_Pronunciations = list[list[Pronunciation]]  # of each word in turn


class Timing(NamedTuple):
    spans: WordSpans  # in the frames of the features, with base phones
    misfits: np.ndarray  # of each word: how far it, and the pauses beside it, score below the best pdfs

    def as_notes(self) -> list[list]:
        return [*(column.tolist() for column in self.spans), self.misfits.round(2).tolist()]

    @classmethod
    def of_notes(cls, notes: list[list]) -> "Timing":
        *columns, misfits = notes
        return cls(WordSpans(*(np.array(column, np.int32) for column in columns)), np.array(misfits))


class _Job(NamedTuple):
    number: int
    inputs: dict[str, Any]  # by key


@dataclass(frozen=True)
class ForcingTask(NetworkTask):
    optional_silence: int
    base_phones: np.ndarray  # of each phone

    def __call__(self, job: _Job) -> Outputs:
        notes = {}
        with threadpool_limits(1):
            for key, scores in self.scores(job.inputs):
                as_written, as_heard = job.inputs[key]
                timing = self._align(key, as_written, scores)
                # A wrong word would push its neighbours aside, so the times are those of what was heard.
                if timing and as_heard != as_written and (heard := self._align(key, as_heard, scores)):
                    timing = timing._replace(spans=heard.spans)
                notes[key] = timing.as_notes() if timing else None
        return Outputs(notes=notes)

    def _align(self, key: str, words: _Pronunciations, scores: np.ndarray) -> Timing | None:
        hmms = self.model.hmms
        alignment = TranscriptAligner(words, self.optional_silence, hmms).align(scores, beam=0.0)
        if not alignment:
            return None
        spans = word_spans(alignment.transition_ids, words, self.optional_silence, hmms.model)
        if len(spans.lengths) < len(words):
            return None
        middles = (spans.word_ends[:-1] + spans.word_starts[1:]) // 2
        misfits = np.add.reduceat(alignment.shortfalls, np.append(0, middles), dtype=np.float64)
        frame_count = self.store.rows[self.store.index(key)]
        starts, ends = np.minimum(self.model.stride * np.array([spans.starts, spans.ends]), frame_count)
        return Timing(WordSpans(self.base_phones[spans.phones], starts, ends, spans.lengths), misfits)


@dataclass(frozen=True)
class _RefiningTask:
    store: Store
    kind: str  # of the features
    gaussians: Gaussians

    def __call__(self, job: _Job) -> Outputs:
        notes = {}
        with threadpool_limits(1):
            for key, notes_before in job.inputs.items():
                timing = Timing.of_notes(notes_before)
                clip = Clip(observations(self.store[key], self.kind), timing.spans)
                notes[key] = timing._replace(spans=refined(clip, self.gaussians)).as_notes()
        return Outputs(notes=notes)


def _pronunciations(match: Match, lexicon: Lexicon) -> tuple[_Pronunciations, _Pronunciations]:
    """Return those of the words as they are written, and with what was heard in their place too.

    A word that has none, such as a number, sounds like what was heard in both.
    """
    pause = (lexicon.optional_silence or 1,)
    as_written = []
    as_heard = []
    for place, word in enumerate(match.words):
        own = [phones for reading in word.readings for phones in lexicon.say_in_a_row(reading.split())]
        instead = match.heard_instead.get(place)
        heard = lexicon.say_in_a_row(instead) if instead else []
        if not heard and (instead is not None or not own):
            heard = [pause]
        as_written.append(list(dict.fromkeys(own or heard)))
        as_heard.append(list(dict.fromkeys(own + heard)))
    return as_written, as_heard


def _run(
    name: str,
    inputs: Iterator[tuple[str, Any]],
    shared_inputs: str,
    task: ForcingTask | _RefiningTask,
    runner: TaskRunner,
    work: Workspace,
) -> Iterator[tuple[str, Timing]]:
    batches = iter(lambda: dict(islice(inputs, _MATCHES_PER_JOB)), {})
    jobs = (_Job(number, batch) for number, batch in enumerate(batches, 1))

    def stage_of(job: _Job) -> Stage:
        return Stage(work.folder / name, str(job.number), digest_of(shared_inputs, job.inputs))

    with map_stages(runner, task, jobs, stage_of) as results:
        for _, notes in results:
            yield from ((key, Timing.of_notes(own)) for key, own in notes.items() if own)


def force(
    matches: Sequence[Match], lexicon: Lexicon, task: ForcingTask, runner: TaskRunner, work: Workspace
) -> dict[str, Timing]:
    """Align by the network. A match that has more phones than its audio can hold is left out."""
    meter = work.start("aligning the words", len(matches))
    inputs = ((match.utterance.key, _pronunciations(match, lexicon)) for match in matches)
    timings = {}
    for key, timing in _run(
        "forced", inputs, digest_of(task.model.digest(), task.store.digest), task, runner, work
    ):
        timings[key] = timing
        meter(len(timings))
    return timings


def _learn_gaussians(timings: Mapping[str, Timing], store: Store, kind: str, work: Workspace) -> Gaussians:
    keys = sorted(timings, key=random_rank)
    frames_before = np.cumsum([0, *(store.rows[store.index(key)] for key in keys[:-1])])
    keys = keys[: np.searchsorted(frames_before, _TRAINING_FRAMES)]
    phone_count = 1 + max(int(timing.spans.phones.max()) for timing in timings.values())

    def train() -> Outputs:
        clips = [Clip(observations(store[key], kind), timings[key].spans) for key in keys]
        return Outputs(notes={"weights": train_gaussians(clips, phone_count).weights.tolist()})

    inputs = digest_of(store.digest, phone_count, [timings[key].as_notes() for key in keys])
    return Gaussians(np.array(Stage(work.folder, "gaussians", inputs).run(train)["weights"], np.float32))


def refine(timings: Mapping[str, Timing], store: Store, kind: str, work: Workspace) -> dict[str, Timing]:
    meter = work.start("refining the times", len(timings))
    task = _RefiningTask(store, kind, _learn_gaussians(timings, store, kind, work))
    inputs = ((key, timing.as_notes()) for key, timing in timings.items())
    shared_inputs = digest_of(store.digest, task.gaussians.weights.tobytes())
    finer = {}
    for key, timing in _run("refined", inputs, shared_inputs, task, work.task_runner, work):
        finer[key] = timing
        meter(len(finer))
    return finer
