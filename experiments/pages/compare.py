"""Several runs on one page, with their curves overlaid."""

from functools import partial
from itertools import accumulate

from matplotlib.axes import Axes

from experiments.comparison import Comparison
from experiments.pages.drawing import chart, frame_later_values, later_values, render, thin
from runner.runs.run_folder import training_seconds

_MINUTES = "minutes of training"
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
_COLOURS, _DASHES = 10, ("-", "--", ":", "-.")
_LABEL_LENGTH = 32


def _overlay(comparison: Comparison, name: str, across: str, axes: Axes) -> bool:
    labels, later = [], []
    for number, (label, rounds) in enumerate(zip(comparison.names, comparison.rounds, strict=True)):
        minutes = accumulate(training_seconds([record]) / 60 for record in rounds)
        timed = ({**record, _MINUTES: at} for record, at in zip(rounds, minutes, strict=True))
        if points := thin([record for record in timed if record.get(name) is not None]):
            axes.plot(
                [point[across] for point in points],
                [point[name] for point in points],
                color=f"C{number % _COLOURS}",  # a run has one look in every chart
                linestyle=_DASHES[number // _COLOURS % len(_DASHES)],
                marker="o" if len(points) < 30 else None,
                ms=3,
            )
            labels.append(label if len(label) <= _LABEL_LENGTH else f"…{label[-_LABEL_LENGTH:]}")
            later += later_values(rounds, name)
    if name.endswith("objective"):
        frame_later_values(axes, later)
    if labels:
        axes.legend(axes.lines, [f" {label}" for label in labels], fontsize=7).set_in_layout(False)
    return bool(labels)


def comparison_page(comparison: Comparison) -> bytes:
    drawn = {title: chart(partial(_overlay, comparison, *axes), axes[1]) for title, axes in _CHARTS.items()}
    charts = [(title, svg) for title, svg in drawn.items() if svg]
    return render("compare.html.jinja", name="Comparison", comparison=comparison, charts=charts)
