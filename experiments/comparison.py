"""Runs side by side: the settings that differ, and the results."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Self

from experiments.wording import brief
from runner.runs.run_folder import (
    Record,
    latest_scores,
    read_metrics,
    read_run,
    status_of,
    training_seconds,
)
from storage.errors import InputError, require
from storage.io.locations import open_folder

MAX_RUNS = 100

Table = dict[str, list[Any]]  # a value for each run, or None


def _table(columns: Sequence[Mapping[str, Any]]) -> Table:
    names = dict.fromkeys(name for column in columns for name in column)
    return {name: [column.get(name) for column in columns] for name in names}


def _results(run: Record, rounds: Sequence[Record]) -> Record:
    """An unfinished run has its latest scores."""
    scores = latest_scores([*rounds, run["result"] or {}])
    seconds = training_seconds(rounds)
    return {
        "status": status_of(run),
        **dict(sorted(scores.items(), key=lambda item: not item[0].startswith("valid_"))),
        "rounds": len(rounds),
        "training_seconds": seconds,
        "frames_per_second": round(sum(record["frames"] for record in rounds) / seconds) if seconds else None,
        "faults": sum(len(record["faults"]) for record in rounds),
    }


def _cell(name: str, value: Any) -> str:
    if value in (None, [], {}):
        return "-"
    return str(timedelta(seconds=round(value))) if name == "training_seconds" else brief(value)


@dataclass(frozen=True)
class Comparison:
    names: list[str]
    rounds: list[list[Record]]
    settings: Table  # those that differ
    results: Table

    @classmethod
    def of(cls, names: Sequence[str]) -> Self:
        require(len(names) <= MAX_RUNS, f"at most {MAX_RUNS} runs can be compared")
        settings, results, rounds = [], [], []
        for name in names:
            if not (run := read_run(folder := open_folder(name))):
                raise InputError(f"{name} is not a run folder: it has no run.json")
            rounds.append(read_metrics(folder))
            results.append(_results(run, rounds[-1]))
            # The same name may have held other content.
            digests = {"network": run["identity"].get("the network"), **run["digests"]}
            own = {name: value for name, value in run["settings"].items() if name != "out"}
            settings.append(own | {f"digest of {name}": str(digest)[:12] for name, digest in digests.items()})
        # A run from another release lacks some settings, which is no difference.
        differing = {
            name: values
            for name, values in _table(settings).items()
            if len({repr(own[name]) for own in settings if name in own}) > 1
        }
        return cls(list(names), rounds, differing, _table(results))

    def sections(self) -> dict[str, dict[str, list[str]]]:
        tables = {"Settings that differ": self.settings, "Results": self.results}
        return {
            heading: {name: [_cell(name, value) for value in values] for name, values in table.items()}
            for heading, table in tables.items()
        }

    def text(self) -> str:
        rows = [["", *self.names]]
        for heading, table in self.sections().items():
            rows += [
                [heading + ("" if table else ": none")],
                *([f"  {name}", *cells] for name, cells in table.items()),
            ]
        widths = [max(len(row[column]) for row in rows if len(row) > 1) for column in range(len(rows[0]))]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
