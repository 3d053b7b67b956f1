"""From recordings to model-labelled utterances: find the speech, try the teacher, and then run it on all."""

import os
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from datetime import timedelta
from itertools import chain
from typing import NamedTuple

import numpy as np

from runner.events import Notice
from runner.pipeline.labelling import doubts
from runner.pipeline.labelling.doubts import Judged
from runner.pipeline.labelling.hearings import Batch, Hearings, Passage, Workers, windows_of
from runner.pipeline.survey import Surveyed, survey
from runner.pipeline.workspace import Workspace
from runner.sections import WorkerSettings
from runner.teachers.finding import SELF
from runner.teachers.teacher import Hearing, Teacher
from storage.corpus.corpus import Corpus
from storage.corpus.lists.writing import Trusted
from storage.corpus.utterance import Utterance
from storage.errors import InputError
from storage.io.streams import file_stamp

_TRIAL_WINDOWS = 8
_EARLY_TRIAL_HOURS = 20
_EARLY_SAMPLE_SECONDS = 1200
_MIN_BELIEVED_SHARE = 1 / 3  # of the speech, or the teacher does not suit the audio


class Labels(NamedTuple):
    parts: dict[str, list[Trusted]]  # by the key of each utterance that was given
    lost_seconds: dict[str, float]  # of the audio that has no label, by the reason
    language: str | None  # that the teacher wrote in, if it had a choice

    def rows(self) -> list[Trusted]:
        return list(chain.from_iterable(self.parts.values()))

    @property
    def seconds(self) -> float:
        return sum(row.utterance.end - row.utterance.start for row in self.rows())


def _passages(audio: Surveyed) -> dict[str, list[Passage]]:
    passages = {}
    for source in audio.corpus:
        facts = audio.facts[source.key]
        passages[source.key] = [
            Passage(
                name=f"{facts.digest} {speech.start} {speech.end}",
                span=source.span._replace(start=source.start + speech.start, end=source.start + speech.end),
                speech_seconds=speech.seconds,
            )
            for speech in facts.speech
        ]
    return passages


def _overlapping(passages: Iterable[Passage], transcribed: Iterable[Utterance]) -> set[Passage]:
    """Find the passages that another list has with their text, as when a folder holds both kinds."""
    by_recording = defaultdict(list)
    for passage in passages:
        by_recording[passage.span.recording].append(passage)
    overlapping = set()
    for utterance in transcribed:
        known = utterance.span
        for passage in by_recording.get(known.recording, ()):
            span = passage.span
            shares_channel = span.channel == known.channel or None in (span.channel, known.channel)
            if shares_channel and span.start < known.end and known.start < span.end:
                overlapping.add(passage)
    return overlapping


def _spread(windows: Sequence[list[Passage]], count: int) -> list[list[Passage]]:
    count = min(count, len(windows))
    return [windows[(2 * number + 1) * len(windows) // (2 * count)] for number in range(count)]


class _Labeller:
    """Has a teacher hear each passage once, in this run or in an earlier one."""

    def __init__(self, teacher: Teacher, passages: Iterable[Passage], name: str, work: Workspace) -> None:
        self._teacher = teacher
        self._passages = {passage.name: passage for passage in passages}
        self._name = name
        self._work = work
        self._hearings = Hearings(teacher, work)
        self._judged: dict[str | None, dict[str, Judged]] = defaultdict(dict)  # by language, then by name
        self._spoken: dict[str, str] = {}  # the language of each passage, if the teacher tells
        self._heard_seconds = 0.0  # in this run, like the next
        self._worker_seconds = 0.0
        self.language = teacher.language
        for passage_name, hearing in self._hearings.read():
            self._judge(passage_name, hearing)

    @property
    def judged(self) -> Mapping[str, Judged]:
        return self._judged[self.language]

    def _judge(self, name: str, hearing: Hearing) -> None:
        if passage := self._passages.get(name):
            judged = doubts.judge_hearing(hearing, passage.seconds, self._teacher.min_confidence)
            self._judged[hearing.language][name] = judged
            if spoken := hearing.other_language or hearing.language:
                self._spoken[name] = spoken

    def _keep(self, batch: Batch) -> None:
        self._hearings.add(batch.hearings)
        self._worker_seconds += batch.seconds
        for name, hearing in batch.hearings.items():
            self._heard_seconds += self._passages[name].seconds
            self._judge(name, hearing)

    def _unheard(self) -> list[Passage]:
        return [passage for name, passage in self._passages.items() if name not in self.judged]

    def _commonest_language(self, names: Iterable[str]) -> str:
        seconds: dict[str, float] = defaultdict(float)
        for name in names:
            seconds[self._spoken[name]] += self._passages[name].seconds
        return max(sorted(seconds), key=seconds.__getitem__)

    def _check_suits(self, sample: Sequence[Passage]) -> None:
        """Stop if a sample that has been heard shows that the teacher does not suit the audio."""
        teacher = self._teacher
        judged = [self.judged[passage.name] for passage in sample]
        foreign = [passage.name for passage in sample if self.judged[passage.name].doubt == doubts.FOREIGN]
        if 2 * len(foreign) > len(sample):
            raise InputError(
                f"{self._name} is not in the language {self.language}: {teacher.name} takes {len(foreign):,}"
                f" of the {len(sample):,} passages that it tried for another, mostly for"
                f" {self._commonest_language(foreign)}. Give the --language that is spoken"
            )
        tried = sum(passage.seconds for passage in sample)
        believed = sum(label.end - label.start for passage in judged for label in passage.labels)
        if believed >= _MIN_BELIEVED_SHARE * tried:
            return
        reason, _ = Counter(passage.doubt for passage in judged).most_common(1)[0]
        finding = f"only {believed / tried:.0%} of the {tried:,.0f} s that it tried can be believed"
        question = "Is the audio speech, in a language that this teacher knows?"
        if teacher.name != SELF:
            raise InputError(
                f"{teacher.name} cannot label {self._name}: {finding}, mostly since {reason}. {question}"
            )
        self._work.listener(
            Notice(f"the first model is a poor teacher: {finding}. {question}", fault="teacher")
        )

    def _announce(self, passages: Sequence[Passage], workers: Workers) -> None:
        placement = workers.placement
        seconds = sum(passage.seconds for passage in passages)
        left = seconds * self._worker_seconds / self._heard_seconds / placement.expected
        self._work.note(
            f"{self._teacher.name} has {seconds / 3600:,.2f} hours left to label, which will take about"
            f" {timedelta(seconds=round(left))} (workers: {placement.expected:,} on {placement.device})"
        )

    def workers(self, machines: WorkerSettings) -> Workers:
        return Workers(self._teacher, machines, len(windows_of(self._unheard())), self._work)

    def try_teacher(self, workers: Workers) -> None:
        """Hear a sample from all over the audio, the same one on a resume, and settle the language."""
        teacher = self._teacher
        windows = _spread(windows_of(list(self._passages.values())), _TRIAL_WINDOWS)
        sample = list(chain.from_iterable(windows))

        def hear(heard: Container[str]) -> None:
            if unheard := [passage for passage in sample if passage.name not in heard]:
                self._work.start(f"trying {teacher.name} on a sample of {self._name}")
                workers.hear(windows_of(unheard), self.language, self._keep)

        if teacher.finds_language and sample:
            hear(self._spoken)
            self.language = self._commonest_language(passage.name for passage in sample)
            self._work.note(f"{teacher.name} takes the language for {self.language}; --language says another")
        hear(self.judged)
        self._check_suits(sample)

    def hear_rest(self, workers: Workers) -> None:
        if not self._heard_seconds:  # a resume has yet to find the pace
            workers.hear(windows_of(self._unheard())[:_TRIAL_WINDOWS], self.language, self._keep)
        passages = self._unheard()
        if not passages:
            return
        self._announce(passages, workers)
        done_before = len(self.judged)
        meter = self._work.start(f"labelling {self._name}", len(passages))

        def keep(batch: Batch) -> None:
            self._keep(batch)
            meter(len(self.judged) - done_before)

        workers.hear(windows_of(passages), self.language, keep)


def _try_early(
    corpus: Corpus, teacher: Teacher, machines: WorkerSettings, work: Workspace, role: str
) -> None:
    """Try the teacher on a few recordings, if finding the speech in all of them would itself be long work."""
    seconds = sum(source.span.likely_seconds(file_stamp(os.fspath(source.audio))) for source in corpus)
    if seconds < _EARLY_TRIAL_HOURS * 3600 or len(corpus) < 2 * _TRIAL_WINDOWS:
        return
    count = np.clip(round(len(corpus) * _EARLY_SAMPLE_SECONDS / seconds), _TRIAL_WINDOWS, len(corpus))
    sample = corpus[np.linspace(0, len(corpus) - 1, count).astype(np.int64)]
    passages = _passages(survey(sample, f"sample-{role}", work, teacher.detector))
    labeller = _Labeller(teacher, chain.from_iterable(passages.values()), corpus.name, work)
    with Workers(teacher, machines, _TRIAL_WINDOWS, work) as workers:
        labeller.try_teacher(workers)


def label_recordings(
    corpus: Corpus,
    teacher: Teacher,
    machines: WorkerSettings,
    work: Workspace,
    transcribed: Iterable[Utterance] = (),
    role: str = "untranscribed",
) -> Labels:
    """Label a corpus that is sorted by recording, but for any audio that it shares with `transcribed`."""
    _try_early(corpus, teacher, machines, work, role)
    audio = survey(corpus, role, work, teacher.detector)
    passages_by_key = _passages(audio)
    all_passages = list(chain.from_iterable(passages_by_key.values()))
    known = _overlapping(all_passages, transcribed)
    wanted = [passage for passage in all_passages if passage not in known]
    labeller = _Labeller(teacher, wanted, corpus.name, work)
    with labeller.workers(machines) as workers:
        labeller.try_teacher(workers)
        labeller.hear_rest(workers)

    by_itself = [labeller.judged[passage.name] for passage in wanted]
    by_pace = doubts.judge_pace(by_itself, [passage.speech_seconds for passage in wanted])
    judgements = dict(zip(wanted, by_pace, strict=True))
    parts: dict[str, list[Trusted]] = {}
    lost_seconds: dict[str, float] = defaultdict(float)
    for source in corpus:
        parts[source.key] = []
        lost_seconds[doubts.NO_SPEECH] += audio.facts[source.key].seconds
        for passage in passages_by_key[source.key]:
            labels, doubt, _ = judgements.get(passage, Judged([], doubts.TRANSCRIBED))
            lost_seconds[doubts.NO_SPEECH] -= passage.seconds
            lost_seconds[doubt] += passage.seconds - sum(label.end - label.start for label in labels)
            for start, end, text, confidence in labels:
                part = source.part(passage.span.start + start, passage.span.start + end, text)
                parts[source.key].append(Trusted(part._replace(teacher=teacher.name), confidence))
    lost = {reason: round(seconds, 2) for reason, seconds in lost_seconds.items() if seconds >= 0.01}
    return Labels(parts, lost, labeller.language)
