"""What the pages share: charts as inline SVG, and the templates."""

import io
from collections.abc import Callable, Sequence
from typing import Any

import jinja2
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from components.rounding import ceil_div
from runner.runs.run_folder import Record

_MAX_POINTS = 600
_MAX_MARKED_POINTS = 29
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.family": "sans-serif",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


def subsample(records: Sequence[Record]) -> Sequence[Record]:
    """Return few enough of the records to plot, evenly spaced and ending with the last."""
    step = max(1, ceil_div(len(records), _MAX_POINTS))
    return records[::-step][::-1]


def points_with(records: Sequence[Record], metric: str) -> Sequence[Record]:
    """Return the records to plot for a metric, which some rounds may lack."""
    return subsample([record for record in records if record.get(metric) is not None])


def plot_curve(axes: Axes, points: Sequence[Record], x_key: str, metric: str, **style: Any) -> None:
    """Plot a metric as a line, with a mark at each point if they are few."""
    axes.plot(
        [point[x_key] for point in points],
        [point[metric] for point in points],
        marker="o" if len(points) <= _MAX_MARKED_POINTS else None,
        markersize=3,
        **style,
    )


def later_values(records: Sequence[Record], *metrics: str) -> list[float]:
    """Return the metrics' values after the first sixteenth of a run.

    The first rounds are so much worse that a y axis which covered them would flatten the rest.
    """
    later_records = records[len(records) // 16 :]
    return [record[metric] for record in later_records for metric in metrics if record.get(metric)]


def fit_y_axis(axes: Axes, values: Sequence[float]) -> None:
    """Limit the y axis to the range of these values, with a margin."""
    if len(set(values)) > 1:
        margin = 0.08 * (max(values) - min(values))
        axes.set_ylim(min(values) - margin, max(values) + margin)


def chart_svg(draw: Callable[[Axes], bool], x_label: str = "epoch") -> str | None:
    """Return what `draw` draws as an <svg> element, or None if it returns that it drew nothing."""
    stream = io.StringIO()
    with rc_context(_STYLE):
        figure = Figure((4.6, 2.7), layout="constrained")
        axes = figure.subplots()
        if not draw(axes):
            return None
        axes.set_xlabel(x_label)
        figure.savefig(stream, format="svg", metadata={"Date": None, "Creator": None})
    document = stream.getvalue()
    return document[document.index("<svg") :]


def render(template: str, **values: Any) -> bytes:
    """Fill in one of this folder's templates, escaping the values."""
    templates = jinja2.Environment(loader=jinja2.PackageLoader("experiments.pages", "."), autoescape=True)
    return templates.get_template(template).render(**values).encode(errors="replace")
