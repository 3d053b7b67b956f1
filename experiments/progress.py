"""Progress on stderr: a live line on a terminal, and plain lines anywhere else."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from runner.events import Event, Notice, RoundDone, StageStarted, Started, Working
from runner.objectives.base import FRAMES_PER_HOUR
from storage.io.terminal import printable, unescaped

_SECONDS_BETWEEN_LINES = 5.0
_SLOW_ROUNDS = 2  # they compile and plan, which says nothing of the time left
_NOTE_PREFIXES = ("note: ", "warning: ")


def clock(seconds: float) -> str:
    """Write a length of time as H:MM:SS."""
    return str(timedelta(seconds=round(seconds)))


def describe_plan(run: dict[str, Any]) -> list[str]:
    """Say in a few lines what a run has chosen."""
    facts = run["facts"]
    chosen = run["chosen"]
    widths = ",".join(map(str, chosen["chunk-width"]))
    hours = facts["frames"] / FRAMES_PER_HOUR
    left, right = facts["context"]
    return [
        f"data: {facts['utterances']:,} utterances, {facts['frames']:,} frames ({hours:,.2f} h);"
        f" cmvn {chosen['cmvn']} ({facts['cmvn-reason']})",
        f"model: {facts['parameters']:,} parameters, context {left} left, {right} right",
        f"workers: {chosen['workers']} on {facts['backend']}, threads {chosen['threads']},"
        f" {run['settings']['averaging']} averaging",
        f"schedule: chunk-width {widths}, minibatch-size {chosen['minibatch-size']},"
        f" frames-per-round {chosen['frames-per-round']:,}, rate {chosen['initial-lr']:.3g} to"
        f" {chosen['final-lr']:.3g}, {facts['minibatches']:,} minibatches",
    ]


def describe_scores(record: dict[str, Any], split: str) -> str:
    """Give the objective and accuracy of `train` or `valid`, or nothing if the record has none."""
    objective = record.get(f"{split}_objective")
    if objective is None:
        return ""
    accuracy = record.get(f"{split}_accuracy")
    return f"{split} {objective:.4f}" + ("" if accuracy is None else f" ({accuracy:.1%})")


def _describe_work(work: Working) -> str:
    if not work.total:
        return f"{work.text}: {work.done:,} utterances"
    text = f"{work.text}: {work.done:,} of {work.total:,} utterances"
    if work.seconds > 1 and work.done > 1:
        text += f", {clock(work.seconds * max(work.total / work.done - 1, 0))} left"
    return text


class Display:
    """The listener that shows events. Shown or not, its notes and warnings are kept in `notes`."""

    def __init__(self, verbose: bool = True) -> None:
        self.notes: list[str] = []
        self._verbose = verbose
        self._console = Console(
            file=unescaped(sys.stderr),
            markup=False,
            highlight=False,
            emoji=False,
            soft_wrap=True,
            force_jupyter=False,
        )
        self._is_live = verbose and self._console.is_terminal
        self._bar = Progress(
            BarColumn(20),
            TaskProgressColumn(),
            TextColumn("{task.description}", markup=False),
            console=self._console,
            disable=not self._is_live,
            transient=True,
            redirect_stdout=False,  # results must reach stdout, wherever that goes
        )
        self._task = self._bar.add_task("starting", total=1.0)
        self._last_line_time = 0.0
        self._valid_scores = ""
        self._rounds = 0
        self._timing_began = 0.0
        self._progress_when_timing_began = 0.0

    def __enter__(self) -> Self:
        if self._is_live:
            self._bar.start()
        return self

    def __exit__(self, *error: object) -> None:
        if self._is_live:
            self._bar.stop()

    @contextmanager
    def making_way(self) -> Iterator[None]:
        """Leave the terminal to another display for the block."""
        self.__exit__()
        try:
            yield
        finally:
            self.__enter__()

    def say(self, text: str) -> None:
        if text.startswith(_NOTE_PREFIXES):
            self.notes.append(text)
        if self._verbose:
            self._console.print(printable(text))

    def write_result(self, text: str) -> None:
        """Write to stdout, at once. On a terminal, the live line makes way for it."""
        shares_terminal = self._is_live and sys.stdout.isatty()
        if shares_terminal:
            self._bar.stop()
        print(text, end="", flush=True)
        if shares_terminal:
            self._bar.start()

    def advance(self, text: str, share: float) -> None:
        """Show progress that is not counted in utterances or rounds."""
        self._bar.update(self._task, completed=share)
        self._show(text, always=False)

    def __call__(self, event: Event) -> None:
        if isinstance(event, Notice):
            self.say(f"{'warning' if event.fault else 'note'}: {event.text}")
        elif isinstance(event, StageStarted):
            self._show(event.text, always=True)
        elif isinstance(event, Working):
            self._show(_describe_work(event), always=False)
        elif isinstance(event, Started):
            self._show_plan(event)
        elif isinstance(event, RoundDone):
            self._show_round(event.record)

    def _show_plan(self, start: Started) -> None:
        self._rounds = 0
        self._last_line_time = 0.0
        lines = describe_plan(start.run)
        if start.first_round > 0:
            lines.append(f"resuming at round {start.first_round}, {start.progress:.0%} done")
        self.say("\n".join(lines))

    def _show_round(self, record: dict[str, Any]) -> None:
        progress = record["progress"]
        self._valid_scores = describe_scores(record, "valid") or self._valid_scores
        parts = [
            f"round {record['round']}",
            describe_scores(record, "train"),
            self._valid_scores,
            f"{record['frames_per_second']:,.0f} frames/s",
            self._time_left(progress),
        ]
        self._bar.update(self._task, completed=progress)
        self._show("  ".join(filter(None, parts)), always=progress == 1)

    def _time_left(self, progress: float) -> str:
        self._rounds += 1
        if self._rounds <= _SLOW_ROUNDS:
            self._timing_began = time.monotonic()
            self._progress_when_timing_began = progress
            return ""
        elapsed = time.monotonic() - self._timing_began
        return f"{clock(elapsed * (1 - progress) / (progress - self._progress_when_timing_began))} left"

    def _show(self, text: str, always: bool) -> None:
        if self._is_live:
            self._bar.update(self._task, description=printable(text))
        elif always or time.monotonic() - self._last_line_time >= _SECONDS_BETWEEN_LINES:
            self._last_line_time = 0.0 if always else time.monotonic()
            self.say(text)
