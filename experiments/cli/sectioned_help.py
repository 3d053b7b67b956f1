"""Plain help in sections. Typer's own boxes cut flags short on a narrow terminal."""

import textwrap
from typing import Any

from typer.core import TyperCommand

_TEXT_COLUMN = 30


class SectionedCommand(TyperCommand):
    """A command whose --help lists its flags under the headings that `rich_help_panel` gives them."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                default_heading = "Arguments" if parameter.param_type_name == "argument" else "Options"
                heading = getattr(parameter, "rich_help_panel", None) or default_heading
                sections.setdefault(heading, []).append(record)
        for heading, records in sections.items():
            formatter.write(f"\n{heading}:\n")
            for term, text in records:
                formatter.write(_format_entry(f"  {term}  ", text, formatter.width))


def _format_entry(term: str, text: str, width: int) -> str:
    """Return a flag with its help beside it, or below it if the flag is long."""
    text_width = max(width - _TEXT_COLUMN, _TEXT_COLUMN)
    # A break at a hyphen would split the flags that a text mentions.
    text_lines = textwrap.wrap(text, text_width, break_on_hyphens=False)
    first_line = term.ljust(_TEXT_COLUMN)
    if text_lines and len(term) <= _TEXT_COLUMN:
        first_line += text_lines.pop(0)
    lines = [first_line] + [" " * _TEXT_COLUMN + line for line in text_lines]
    return "".join(f"{line.rstrip()}\n" for line in lines)
