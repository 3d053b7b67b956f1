"""report.html: one file with a run's curves, faults and settings, which needs nothing else to open."""

from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from components.rounding import ceil_div
from experiments.pages.drawing import chart, frame_later_values, later_values, render, thin
from experiments.progress import describe_plan
from runner.runs.run_folder import Record, read_metrics, read_run, training_seconds
from storage.io.folder import Folder

_MAX_FAULTS = 200


def _lines(axes: Axes, records: Sequence[Record], names: dict[str, str], log: bool = False) -> bool:
    for name, label in names.items():
        points = thin([record for record in records if record.get(name) is not None])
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
    frame_later_values(axes, later_values(records, "train_objective", "valid_objective"))
    return drawn


def _time_split(axes: Axes, records: Sequence[Record]) -> bool:
    points, names = thin(records), list(records[0]["seconds"])
    names.sort(key=lambda name: name != "step")
    seconds = np.array([[record["seconds"][name] for record in points] for name in names])
    axes.stackplot([record["epoch"] for record in points], 100 * seconds / seconds.sum(axis=0), labels=names)
    axes.legend(loc="lower right", ncols=3, frameon=True)
    return True


def _by_layer(name: str, log: bool) -> Callable[[Axes, Sequence[Record]], bool]:
    def draw(axes: Axes, records: Sequence[Record]) -> bool:
        points, layers = thin(records), list(records[0][name])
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


_CHARTS: dict[str, Callable[..., bool]] = {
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
        if svg := chart(partial(draw, records=records)):
            yield title, svg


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
    page = render(
        "report.html.jinja",
        name=folder.url.rpartition("/")[2],
        run=run,
        progress=records[-1]["progress"],
        plan=describe_plan(run),
        headline=headline,
        charts=list(_charts(records)),
        faults=faults[-_MAX_FAULTS:],
        fault_count=len(faults),
    )
    folder.write("report.html", page)
