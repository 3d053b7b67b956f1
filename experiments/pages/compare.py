"""Several runs on one page, with their curves overlaid."""

from collections.abc import Sequence
from functools import partial

from matplotlib.axes import Axes

from experiments.comparison import Comparison
from experiments.pages.drawing import chart_svg, fit_y_axis, later_values, plot_curve, points_with, render
from runner.runs.run_folder import Record, training_seconds

_MINUTES = "minutes of training"
# A chart's title -> its metric and its x axis.
_CHARTS = {
    "Validation objective": ("valid_objective", "epoch"),
    "Validation objective, by time": ("valid_objective", _MINUTES),
    "Validation accuracy": ("valid_accuracy", "epoch"),
    "Training objective": ("train_objective", "epoch"),
    "Training objective, by time": ("train_objective", _MINUTES),
    "Training accuracy": ("train_accuracy", "epoch"),
    "Learning rate": ("learning_rate", "epoch"),
    "Frames a second": ("frames_per_second", "epoch"),
}
_COLOUR_COUNT = 10  # in Matplotlib's cycle
_LINE_STYLES = ("-", "--", ":", "-.")
_MAX_LABEL_LENGTH = 32


def _with_minutes(rounds: Sequence[Record]) -> list[Record]:
    """Return the rounds, each with the minutes of training up to its end."""
    timed_rounds = []
    minutes = 0.0
    for record in rounds:
        minutes += training_seconds([record]) / 60
        timed_rounds.append({**record, _MINUTES: minutes})
    return timed_rounds


def _legend_label(run_name: str) -> str:
    """Return the end of a run's name, after a space: Matplotlib hides a label that starts with `_`."""
    if len(run_name) > _MAX_LABEL_LENGTH:
        return f" …{run_name[-_MAX_LABEL_LENGTH:]}"
    return f" {run_name}"


def _draw_overlay(axes: Axes, comparison: Comparison, metric: str, x_key: str) -> bool:
    """Draw a metric's curve for every run that has it. Returns whether any has."""
    labels = []
    y_values = []
    for number, (run_name, rounds) in enumerate(zip(comparison.names, comparison.rounds, strict=True)):
        points = points_with(_with_minutes(rounds), metric)
        if not points:
            continue
        # The style follows from the run's number, so that it is the same in every chart.
        colour = f"C{number % _COLOUR_COUNT}"
        line_style = _LINE_STYLES[number // _COLOUR_COUNT % len(_LINE_STYLES)]
        plot_curve(axes, points, x_key, metric, color=colour, linestyle=line_style)
        labels.append(_legend_label(run_name))
        y_values += later_values(rounds, metric)
    if not labels:
        return False
    if metric.endswith("objective"):
        fit_y_axis(axes, y_values)
    axes.legend(axes.lines, labels, fontsize=7).set_in_layout(False)
    return True


def comparison_page(comparison: Comparison) -> bytes:
    """Return the HTML page of a comparison."""
    charts = []
    for title, (metric, x_key) in _CHARTS.items():
        draw = partial(_draw_overlay, comparison=comparison, metric=metric, x_key=x_key)
        if svg := chart_svg(draw, x_label=x_key):
            charts.append((title, svg))
    return render("compare.html.jinja", name="Comparison", comparison=comparison, charts=charts)
