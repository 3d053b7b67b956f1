"""Running a teacher over stretches of speech. What it writes is kept, by the samples that it heard."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import cache
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from components.backends.devices import ask_driver
from runner.cluster.actor_tasks import RayActors
from runner.cluster.digests import digest_of
from runner.cluster.placement import Demand, Placement, place, place_locally
from runner.cluster.processes import dismiss_helpers
from runner.cluster.tasks import IsolatedProcesses, Launcher, TaskRunner, Work, map_tasks, never_finished
from runner.events import Notice
from runner.pipeline.workspace import Workspace
from runner.sections import WorkerSettings
from runner.teachers.hub import first_line
from runner.teachers.teacher import Hearing, Teacher, Transcriber, fill_windows
from storage.annotations.timed_text import Word
from storage.audio.excerpts import read_spans
from storage.audio.spans import Span
from storage.errors import DamageError, InputError
from storage.io.folder import Folder
from storage.io.json_files import read_json, write_json

_WINDOWS_PER_JOB = {"cpu": 8, "cuda": 32}
_MIN_WINDOWS_PER_WORKER = 4  # fewer do not repay its start


class Passage(NamedTuple):
    """A stretch of speech to be heard."""

    name: str  # by its recording's samples and its times, so that it outlasts moving or copying a file
    span: Span
    speech_seconds: float

    @property
    def seconds(self) -> float:
        return self.span.end - self.span.start


def windows_of(passages: Sequence[Passage]) -> list[list[Passage]]:
    windows = fill_windows(passage.seconds for passage in passages)
    return [[passages[number] for number in window] for window in windows]


class Hearings:
    """All that one teacher has written in a workspace. Each job adds a file."""

    def __init__(self, teacher: Teacher, work: Workspace) -> None:
        self._folder: Folder = work.folder / "heard" / teacher.digest[:16]

    def read(self) -> Iterator[tuple[str, Hearing]]:
        """Yield each hearing after its passage's name. What is damaged is passed over, and so done again."""
        for name in self._folder.names():
            entries = []
            with suppress(DamageError, TypeError, ValueError):
                for passage, values in read_json(self._folder, name).items():
                    hearing = Hearing(*values)
                    words = [Word(*word) for word in hearing.words]
                    entries.append((passage, hearing._replace(words=words)))
            yield from entries

    def add(self, hearings: dict[str, Hearing]) -> None:
        languages = [hearing.language for hearing in hearings.values()]
        write_json(self._folder, f"{digest_of(list(hearings), languages)[:16]}.json", hearings)


class _GpuError(InputError):
    """The teacher could not be loaded on a GPU."""


class _Job(NamedTuple):
    passages: list[Passage]
    language: str | None


class Batch(NamedTuple):
    """What came of one job."""

    hearings: dict[str, Hearing]  # by the passages' names
    seconds: float  # that the worker took, without loading the teacher


@cache
def _transcriber(teacher: Teacher, device: str, threads: int) -> Transcriber:
    """Load a teacher once for all of a process's jobs."""
    return teacher.load(device, threads)


@dataclass(frozen=True)
class _HearingTask:
    teacher: Teacher
    device: str
    threads: int
    working_folder: str

    @contextmanager
    def _naming_failures(self, kind: type[InputError] = InputError) -> Iterator[None]:
        try:
            yield
        except (InputError, MemoryError):
            raise
        except Exception as error:  # for a damaged model, the libraries raise many kinds
            raise kind(
                f"--teacher {self.teacher.name} cannot run on {self.device}: {first_line(error)}"
            ) from None

    def __call__(self, job: _Job) -> Batch:
        with self._naming_failures(_GpuError if self.device == "cuda" else InputError):
            transcribe = _transcriber(self.teacher, self.device, self.threads)
        began = time.monotonic()
        audio = {}
        for number, samples in read_spans([passage.span for passage in job.passages], self.working_folder):
            if isinstance(samples, InputError):
                raise samples
            audio[number] = samples
        with self._naming_failures():
            hearings = transcribe([audio[number] for number in sorted(audio)], job.language)
        names = [passage.name for passage in job.passages]
        return Batch(dict(zip(names, hearings, strict=True)), time.monotonic() - began)


@dataclass(frozen=True)
class _Started(TaskRunner):
    """Workers that are already up, and stay so from one map to the next."""

    launcher: Launcher

    def open(self, work: Work) -> AbstractContextManager[Launcher]:
        return nullcontext(self.launcher)


class Workers(ExitStack):
    """Processes or Ray actors that each load the teacher once. They start when there is work for them."""

    def __init__(
        self, teacher: Teacher, machines: WorkerSettings, window_count: int, work: Workspace
    ) -> None:
        super().__init__()
        self._teacher = teacher
        self._machines = machines if teacher.can_use_gpu else machines.model_copy(update={"device": "cpu"})
        self._work = work
        self._demand = Demand(
            served=max(1, math.ceil(window_count / _MIN_WINDOWS_PER_WORKER)),
            worker_bytes=teacher.memory_bytes,
        )
        self._started: tuple[Placement, _HearingTask, TaskRunner] | None = None

    def _place(self) -> tuple[Placement, TaskRunner]:
        machines = self._machines
        if self._work.address:
            with place(machines, self._work.listener) as placer:
                placement = placer(self._demand)
            return placement, RayActors(self._work.address, placement, machines.worker_wait)
        gpus = 0 if machines.device == "cpu" else ask_driver().gpus  # a teacher has no need of CuPy
        placement = place_locally(machines, gpus, self._demand)
        if placement.device == "cuda":
            return placement, RayActors(None, placement, machines.worker_wait, local_gpus=gpus)
        return placement, IsolatedProcesses(placement.expected)

    def _start(self) -> tuple[Placement, _HearingTask, TaskRunner]:
        if not self._started:
            dismiss_helpers(but=0)
            placement, runner = self._place()
            task = _HearingTask(self._teacher, placement.device, placement.threads, str(Path.cwd()))
            self._started = placement, task, _Started(self.enter_context(runner.open(task)))
        return self._started

    @property
    def placement(self) -> Placement:
        return self._start()[0]

    def hear(
        self, windows: Sequence[list[Passage]], language: str | None, keep: Callable[[Batch], None]
    ) -> None:
        """Have the windows heard, in jobs. `keep` takes each job's batch, in their order."""
        try:
            if windows:
                self._hear(windows, language, keep)
        except _GpuError as error:
            if self._machines.device == "cuda":
                raise
            self._work.listener(Notice(f"{error}. It runs on CPUs instead", fault="device"))
            self.close()
            self._started = None
            self._machines = self._machines.model_copy(update={"device": "cpu"})
            self._hear(windows, language, keep)

    def _hear(
        self, windows: Sequence[list[Passage]], language: str | None, keep: Callable[[Batch], None]
    ) -> None:
        placement, task, runner = self._start()
        # Whole rounds of equal jobs, so that the workers end together.
        rounds = math.ceil(len(windows) / (_WINDOWS_PER_JOB[placement.device] * placement.expected))
        count = min(rounds * placement.expected, len(windows))
        shares = (windows[n * len(windows) // count : (n + 1) * len(windows) // count] for n in range(count))
        jobs = (_Job(list(chain.from_iterable(share)), language) for share in shares)
        with map_tasks(runner, task, jobs, never_finished) as results:
            for _, batch in results:
                keep(batch)
