"""report.html: one file with a run's curves, faults and settings, which needs nothing else to open."""

import io
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from importlib import resources
from typing import Any

import jinja2
import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from components.rounding import ceil_div
from experiments.progress import describe_plan
from runner.training.run_folder import Record, read_metrics, read_run
from storage.io.folder import Folder

_MAX_POINTS = 600
_MAX_FAULTS = 200
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.family": "sans-serif",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


def _thin(records: Sequence[Record]) -> Sequence[Record]:
    return records[::-1][:: ceil_div(len(records), _MAX_POINTS) or 1][::-1]


def _lines(axes: Axes, records: Sequence[Record], names: dict[str, str], log: bool = False) -> bool:
    for name, label in names.items():
        points = _thin([record for record in records if record.get(name) is not None])
        if any(record[name] for record in points):
            marker = "o" if len(points) < 30 else None
            axes.plot(
                [r["epoch"] for r in points], [r[name] for r in points], label=label, marker=marker, ms=3
            )
    if log and axes.lines:
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter("")
    if len(axes.lines) > 1:
        axes.legend()
    return bool(axes.lines)


def _objective(axes: Axes, records: Sequence[Record]) -> bool:
    drawn = _lines(axes, records, {"train_objective": "train", "valid_objective": "valid"})
    # The first rounds are so much worse that they would flatten the rest.
    later = [
        r[name]
        for r in records[len(records) // 16 :]
        for name in ("train_objective", "valid_objective")
        if r.get(name)
    ]
    if len(set(later)) > 1:
        margin = 0.08 * (max(later) - min(later))
        axes.set_ylim(min(later) - margin, max(later) + margin)
    return drawn


def _time_split(axes: Axes, records: Sequence[Record]) -> bool:
    points, names = _thin(records), list(records[0]["seconds"])
    names.sort(key=lambda name: name != "step")
    seconds = np.array([[record["seconds"][name] for record in points] for name in names])
    axes.stackplot([record["epoch"] for record in points], 100 * seconds / seconds.sum(axis=0), labels=names)
    axes.legend(loc="lower right", ncols=3, frameon=True)
    return True


def _by_layer(name: str, log: bool) -> Callable[[Axes, Sequence[Record]], bool]:
    def draw(axes: Axes, records: Sequence[Record]) -> bool:
        points, layers = _thin(records), list(records[0][name])
        values = np.array([[record[name].get(layer) or 0 for record in points] for layer in layers], float)
        if not values.any():
            return False
        extent = (0, points[-1]["epoch"], len(layers) - 0.5, -0.5)
        image = axes.imshow(
            values,
            aspect="auto",
            extent=extent,
            norm="log" if log else None,
            cmap="Blues",
            interpolation="nearest",
        )
        ticks = range(0, len(layers), ceil_div(len(layers), 12))
        axes.set_yticks(ticks, [layers[tick] for tick in ticks], fontsize=7)
        bar = axes.figure.colorbar(image, format="{x:g}")
        bar.minorticks_off()
        return True

    return draw


def _named(log: bool = False, **names: str) -> Callable[[Axes, Sequence[Record]], bool]:
    return lambda axes, records: _lines(axes, records, names, log)


_CHARTS = {
    "Objective per frame": _objective,
    "Frame accuracy": _named(train_accuracy="train", valid_accuracy="valid"),
    "Cross-entropy branch": _named(train_xent="train", valid_xent="valid"),
    "Learning rate": _named(learning_rate="rate"),
    "Frames a second": _named(frames_per_second="frames"),
    "Time split, %": _time_split,
    "Replica drift": _named(drift="drift"),
    "Relative change a round": _by_layer("layer_change", log=True),
    "Share of steps that hit max-change": _by_layer("max_change", log=False),
    "Workers": lambda axes, records: (
        len({r["workers"] for r in records}) > 1 and _lines(axes, records, {"workers": ""})
    ),
}


def _charts(records: Sequence[Record]) -> Iterator[tuple[str, str]]:
    for title, draw in _CHARTS.items():
        with rc_context(_STYLE):
            figure = Figure((4.6, 2.7), layout="constrained")
            axes = figure.subplots()
            if draw(axes, records):
                axes.set_xlabel("epoch")
                figure.savefig(svg := io.StringIO(), format="svg", metadata={"Date": None, "Creator": None})
                yield title, svg.getvalue()[svg.getvalue().index("<svg") :]


def training_seconds(records: Sequence[Record]) -> float:
    return sum(sum(record["seconds"].values()) for record in records)


def write_report(folder: Folder) -> None:
    run, records = read_run(folder), read_metrics(folder)
    if not run or not records:
        return
    scores = {name: value for name, value in (run["result"] or {}).items() if name.startswith("valid_")}
    seconds = training_seconds(records)
    headline = {
        **{name.replace("_", " "): f"{value:.4f}" for name, value in scores.items() if value is not None},
        "rounds": f"{len(records):,}",
        "frames a second": f"{sum(record['frames'] for record in records) / seconds:,.0f}",
        "training time": str(timedelta(seconds=round(seconds))),
    }
    faults = [(record["round"], fault) for record in records for fault in record["faults"]]
    source = resources.files("experiments").joinpath("report.html.jinja").read_text()
    page = jinja2.Template(source, autoescape=True).render(
        name=folder.url.rpartition("/")[2],
        run=run,
        progress=records[-1]["progress"],
        plan=describe_plan(run),
        headline=headline,
        charts=list(_charts(records)),
        faults=faults[-_MAX_FAULTS:],
        fault_count=len(faults),
    )
    folder.write("report.html", page.encode())
