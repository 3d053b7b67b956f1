"""Running a command, and noting its stages, its use of the cores and its memory."""

import os
import re
import subprocess
import threading
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

_SAMPLE_SECONDS = 0.5
_ONE_CORE = 1.3  # fewer busy cores than this are one


def stage_of(line: str) -> str | None:
    """Return a line of progress, without the paths and counts that change from line to line."""
    if line.startswith("round"):
        return "training"
    words = re.match(r"[a-z]+ing\b[a-z' -]*", line)
    return words[0].strip() if words else None


def busy_seconds(cores: Collection[int]) -> float:
    """Return the time that any process has spent on these cores, so the machine should be otherwise idle."""
    times = psutil.cpu_times(percpu=True)
    return sum(times[core].user + times[core].nice + times[core].system for core in cores)


@dataclass
class StageTimes:
    seconds: float = 0.0
    busy_seconds: float = 0.0
    one_core_seconds: float = 0.0


@dataclass
class Watch:
    """The command starts when this is made."""

    command: Sequence[str | Path]
    log: Path
    cores: Collection[int]
    folder: Path | None = None  # where it runs
    env: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.stages: dict[str, StageTimes] = {}
        self.stage = "starting"
        self.seconds = 0.0
        self.cpu_seconds = 0.0  # with its descendants'
        self.peak_bytes = 0  # of its largest process
        self._began = time.monotonic()
        self.process = subprocess.Popen(
            self.command,
            cwd=self.folder,
            env={**os.environ, **self.env},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            preexec_fn=lambda: os.sched_setaffinity(0, self.cores),
        )
        self._has_ended = threading.Event()
        self._threads = [threading.Thread(target=work) for work in (self._read, self._sample, self._reap)]
        for thread in self._threads:
            thread.start()

    def _read(self) -> None:
        assert self.process.stdout
        with self.log.open("w", buffering=1) as log:
            for line in self.process.stdout:
                log.write(f"{time.monotonic() - self._began:7.1f} {line}")
                stage = stage_of(line)
                if stage and not (stage == "training" and self.stage.startswith("training")):
                    self.stage = stage

    def _sample(self) -> None:
        then = self._began
        busy_then = busy_seconds(self.cores)
        while not self._has_ended.wait(_SAMPLE_SECONDS):
            now = time.monotonic()
            busy_now = busy_seconds(self.cores)
            stage = self.stages.setdefault(self.stage, StageTimes())
            stage.seconds += now - then
            stage.busy_seconds += busy_now - busy_then
            if busy_now - busy_then < _ONE_CORE * (now - then):
                stage.one_core_seconds += now - then
            then = now
            busy_then = busy_now

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            _, self.process.returncode, usage = os.wait4(self.process.pid, 0)
            self.cpu_seconds = usage.ru_utime + usage.ru_stime
            self.peak_bytes = 1024 * usage.ru_maxrss
        self.seconds = time.monotonic() - self._began
        self._has_ended.set()

    @property
    def has_ended(self) -> bool:
        return self._has_ended.is_set()

    def wait_for_stage(self, beginning: str) -> None:
        while not self.stage.startswith(beginning):
            if self._has_ended.wait(0.02):
                raise SystemExit(f"it ended before {beginning}:\n{self.log.read_text()}")

    def finish(self, may_fail: bool = False) -> "Watch":
        for thread in self._threads:
            thread.join()
        if self.process.returncode and not may_fail:
            raise SystemExit(self.log.read_text())
        return self

    def print_stages(self) -> None:
        for name, stage in self.stages.items():
            print(
                f"    {name:52} {stage.seconds:6.1f} s, {stage.busy_seconds / stage.seconds:.2f} cores;"
                f" on one for {stage.one_core_seconds / self.seconds:.1%} of the run"
            )
