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
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.family": "sans-serif",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


def thin(records: Sequence[Record]) -> Sequence[Record]:
    return records[::-1][:: ceil_div(len(records), _MAX_POINTS) or 1][::-1]


def frame_later_values(axes: Axes, later: Sequence[float]) -> None:
    """The first rounds are so much worse that they would flatten the rest."""
    if len(set(later)) > 1:
        margin = 0.08 * (max(later) - min(later))
        axes.set_ylim(min(later) - margin, max(later) + margin)


def later_values(records: Sequence[Record], *names: str) -> list[float]:
    return [record[name] for record in records[len(records) // 16 :] for name in names if record.get(name)]


def chart(draw: Callable[[Axes], bool], across: str = "epoch") -> str | None:
    """None if `draw` finds nothing to draw."""
    with rc_context(_STYLE):
        figure = Figure((4.6, 2.7), layout="constrained")
        if not draw(axes := figure.subplots()):
            return None
        axes.set_xlabel(across)
        figure.savefig(svg := io.StringIO(), format="svg", metadata={"Date": None, "Creator": None})
    return svg.getvalue()[svg.getvalue().index("<svg") :]


def render(template: str, **values: Any) -> bytes:
    templates = jinja2.Environment(loader=jinja2.PackageLoader("experiments.pages", "."), autoescape=True)
    return templates.get_template(template).render(**values).encode(errors="replace")
