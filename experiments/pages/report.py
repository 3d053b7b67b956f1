"""report.html: one file with a run's curves, faults and settings, which needs nothing else to open."""

from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from components.rounding import ceil_div
from experiments.pages import REPORT_FILE
from experiments.pages.drawing import (
    chart_svg,
    fit_y_axis,
    later_values,
    plot_curve,
    points_with,
    render,
    subsample,
)
from experiments.progress import describe_plan
from runner.recognition.verdict import Verdict, is_score
from runner.runs.run_folder import Record, last_judgement, read_metrics, read_run, status_of, training_seconds
from storage.io.folder import Folder

_MAX_FAULTS = 200
_MAX_LAYER_LABELS = 12


def _draw_curves(axes: Axes, records: Sequence[Record], labels: dict[str, str]) -> bool:
    """Draw each metric in `labels` by epoch, unless it is always zero or absent."""
    for metric, label in labels.items():
        points = points_with(records, metric)
        if any(point[metric] for point in points):
            plot_curve(axes, points, "epoch", metric, label=label)
    if len(axes.lines) > 1:
        axes.legend()
    return bool(axes.lines)


def _draw_objective(axes: Axes, records: Sequence[Record]) -> bool:
    has_curves = _draw_curves(axes, records, {"train_objective": "train", "valid_objective": "valid"})
    fit_y_axis(axes, later_values(records, "train_objective", "valid_objective"))
    return has_curves


def _draw_workers(axes: Axes, records: Sequence[Record]) -> bool:
    """Draw the number of workers, if it ever changed."""
    if len({record["workers"] for record in records}) == 1:
        return False
    return _draw_curves(axes, records, {"workers": ""})


def _draw_time_split(axes: Axes, records: Sequence[Record]) -> bool:
    """Draw each phase's share of a round's time, stacked with the step at the bottom."""
    points = subsample(records)
    phases = sorted(records[0]["seconds"], key=lambda phase: phase != "step")
    seconds = np.array([[point["seconds"][phase] for point in points] for phase in phases])
    axes.stackplot([point["epoch"] for point in points], 100 * seconds / seconds.sum(axis=0), labels=phases)
    axes.legend(loc="lower right", ncols=3, frameon=True)
    return True


def _draw_layer_heat_map(axes: Axes, records: Sequence[Record], metric: str, log_scale: bool) -> bool:
    """Draw a metric that has a value for each layer, unless all are zero."""
    points = subsample(records)
    layers = list(records[0][metric])
    values = np.array([[point[metric].get(layer) or 0 for point in points] for layer in layers], float)
    if not values.any():
        return False
    image = axes.imshow(
        values,
        aspect="auto",
        extent=(0, points[-1]["epoch"], len(layers) - 0.5, -0.5),
        norm="log" if log_scale else None,
        cmap="Blues",
        interpolation="nearest",
    )
    ticks = range(0, len(layers), ceil_div(len(layers), _MAX_LAYER_LABELS))
    axes.set_yticks(ticks, [layers[tick] for tick in ticks], fontsize=7)
    colour_bar = axes.figure.colorbar(image, format="{x:g}")
    colour_bar.minorticks_off()
    return True


# A chart's title -> a function of the axes and the records, which returns whether it drew anything.
_CHARTS: dict[str, Callable[..., bool]] = {
    "Objective per frame": _draw_objective,
    "Frame accuracy": partial(_draw_curves, labels={"train_accuracy": "train", "valid_accuracy": "valid"}),
    "Cross-entropy branch": partial(_draw_curves, labels={"train_xent": "train", "valid_xent": "valid"}),
    "Learning rate": partial(_draw_curves, labels={"learning_rate": "rate"}),
    "Frames a second": partial(_draw_curves, labels={"frames_per_second": "frames"}),
    "Time split, %": _draw_time_split,
    "Replica drift": partial(_draw_curves, labels={"drift": "drift"}),
    "Relative change a round": partial(_draw_layer_heat_map, metric="layer_change", log_scale=True),
    "Share of steps that hit max-change": partial(_draw_layer_heat_map, metric="max_change", log_scale=False),
    "Workers": _draw_workers,
}


def _charts(records: Sequence[Record]) -> Iterator[tuple[str, str]]:
    """Yield the title and the SVG of each chart that has something to show."""
    for title, draw in _CHARTS.items():
        if svg := chart_svg(partial(draw, records=records)):
            yield title, svg


def _headline(run: Record, records: Sequence[Record], has_verdict: bool) -> dict[str, str]:
    """Return the figures for the top of the page, by their labels."""
    headline = {}
    for name, value in (run["result"] or {}).items():
        is_shown_above = has_verdict and is_score(name) and "keep" not in name
        if name.startswith("valid_") and value is not None and not is_shown_above:
            headline[name.replace("_", " ")] = f"{value:.4f}"
    seconds = training_seconds(records)
    frames = sum(record["frames"] for record in records)
    headline["rounds"] = f"{len(records):,}"
    headline["frames a second"] = f"{frames / seconds:,.0f}"
    headline["training time"] = str(timedelta(seconds=round(seconds)))
    return headline


def report_page(name: str, run: Record, records: Sequence[Record]) -> bytes:
    """Render the report of a run that has finished some rounds."""
    faults = [(record["round"], fault) for record in records for fault in record["faults"]]
    judgement = last_judgement(run)
    verdict = Verdict.of_record(judgement["verdict"]) if "verdict" in judgement else None
    return render(
        "report.html.jinja",
        name=name,
        run=run,
        status=status_of(run),
        judgement=judgement,
        verdict=verdict,
        progress=records[-1]["progress"],
        plan=describe_plan(run),
        headline=_headline(run, records, has_verdict=verdict is not None),
        charts=list(_charts(records)),
        faults=faults[-_MAX_FAULTS:],
        fault_count=len(faults),
    )


def write_report(folder: Folder) -> None:
    """Write report.html in a run folder, if the run has finished any round."""
    run = read_run(folder)
    records = read_metrics(folder)
    if run and records:
        folder.write(REPORT_FILE, report_page(folder.url.rpartition("/")[2], run, records))
