"""Progress on stderr: a live line on a terminal, and plain lines anywhere else."""

import sys
import time
from datetime import timedelta
from typing import Any, Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from runner.events import Event, Notice, RoundDone, StageStarted, Started, Working
from runner.objectives.base import FRAMES_PER_HOUR

_SECONDS_BETWEEN_LINES = 5.0
_SLOW_ROUNDS = 2  # they compile and plan, which says nothing of the time left


def describe_plan(run: dict[str, Any]) -> list[str]:
    """What was chosen, in a few lines."""
    facts, chosen = run["facts"], run["chosen"]
    widths, hours = ",".join(map(str, chosen["chunk-width"])), facts["frames"] / FRAMES_PER_HOUR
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
    if (objective := record.get(f"{split}_objective")) is None:
        return ""
    accuracy = record.get(f"{split}_accuracy")
    return f"{split} {objective:.4f}" + ("" if accuracy is None else f" ({accuracy:.1%})")


def _describe_work(work: Working) -> str:
    if not work.total:
        return f"{work.text}: {work.done:,} utterances"
    left = timedelta(seconds=round(work.seconds * max(work.total / max(work.done, 1) - 1, 0)))
    return f"{work.text}: {work.done:,} of {work.total:,} utterances" + f", {left} left" * (
        work.seconds > 1 and work.done > 1
    )


class Display:
    def __init__(self) -> None:
        self._console = Console(file=sys.stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._bar = Progress(
            BarColumn(20),
            TaskProgressColumn(),
            TextColumn("{task.description}", markup=False),
            console=self._console,
            disable=not self._console.is_terminal,
            transient=True,
            redirect_stdout=False,  # results must reach stdout, wherever that goes
        )
        self._task = self._bar.add_task("starting", total=1.0)
        self._shown, self._valid = 0.0, ""
        self._rounds, self._began, self._first_progress = 0, 0.0, 0.0

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._bar.start()
        return self

    def __exit__(self, *error: object) -> None:
        if self._console.is_terminal:
            self._bar.stop()

    def say(self, text: str) -> None:
        self._console.print(text)

    def write_result(self, text: str) -> None:
        """To stdout, at once. On a terminal, the live line makes way for it."""
        shares_terminal = self._console.is_terminal and sys.stdout.isatty()
        if shares_terminal:
            self._bar.stop()
        print(text, end="", flush=True)
        if shares_terminal:
            self._bar.start()

    def advance(self, text: str, share: float) -> None:
        """Progress that is not counted in utterances or rounds."""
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
            self._rounds, self._shown = 0, 0.0
            resumed = [f"resuming at round {event.first_round}, {event.progress:.0%} done"] * (
                event.first_round > 0
            )
            self.say("\n".join([*describe_plan(event.run), *resumed]))
        elif isinstance(event, RoundDone):
            self._round(event.record)

    def _round(self, record: dict[str, Any]) -> None:
        progress, self._valid = record["progress"], describe_scores(record, "valid") or self._valid
        parts = [
            f"round {record['round']}",
            describe_scores(record, "train"),
            self._valid,
            f"{record['frames_per_second']:,.0f} frames/s",
            self._time_left(progress),
        ]
        self._bar.update(self._task, completed=progress)
        self._show("  ".join(filter(None, parts)), always=progress == 1)

    def _time_left(self, progress: float) -> str:
        self._rounds += 1
        if self._rounds <= _SLOW_ROUNDS:
            self._began, self._first_progress = time.monotonic(), progress
            return ""
        left = (time.monotonic() - self._began) * (1 - progress) / (progress - self._first_progress)
        return f"{timedelta(seconds=round(left))} left"

    def _show(self, text: str, always: bool) -> None:
        if self._console.is_terminal:
            self._bar.update(self._task, description=text)
        elif always or time.monotonic() - self._shown >= _SECONDS_BETWEEN_LINES:
            self._shown = 0.0 if always else time.monotonic()
            self.say(text)
