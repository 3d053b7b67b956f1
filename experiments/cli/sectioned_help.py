"""Plain help in sections. Typer's own boxes cut flags short on a narrow terminal."""

import textwrap
from typing import Any

from typer.core import TyperCommand

_COLUMN = 30


class SectionedCommand(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                usual = "Arguments" if parameter.param_type_name == "argument" else "Options"
                sections.setdefault(getattr(parameter, "rich_help_panel", None) or usual, []).append(record)
        for heading, records in sections.items():
            formatter.write(f"\n{heading}:\n")
            for term, text in records:
                formatter.write(_entry(f"  {term}  ", text, formatter.width))


def _entry(term: str, text: str, width: int) -> str:
    """Lines never break at a hyphen, which would split the flags that a text mentions."""
    lines = textwrap.wrap(text, max(width - _COLUMN, _COLUMN), break_on_hyphens=False)
    beside = lines.pop(0) if lines and len(term) <= _COLUMN else ""
    return "".join(
        f"{line.rstrip()}\n"
        for line in [term.ljust(_COLUMN) + beside, *(" " * _COLUMN + line for line in lines)]
    )
