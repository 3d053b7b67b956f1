"""Flags that are made from the settings."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any

from typer import Option

from runner.settings import Settings
from storage.errors import require


def _flag(name: str, heading: str, text: str | None) -> inspect.Parameter:
    """Values go to the settings as text, so that a flag and a key of the file are parsed alike."""
    field = Settings.model_fields[name]
    is_switch, flag = field.annotation is bool, f"--{field.alias}"
    kinds = getattr(field.annotation, "__args__", (field.annotation,))
    choices = [word for kind in kinds for word in getattr(kind, "__args__", (kind,)) if isinstance(word, str)]
    has_default = not field.is_required() and field.default not in (None, (), {})
    option = Option(
        f"{flag}/--no-{field.alias}" if is_switch else flag,
        help=text
        or (
            f"{field.description} Default: {str(field.default).lower()}."
            if has_default
            else field.description
        ),
        metavar=None
        if is_switch
        else "|".join(choices) or ("N" if int in kinds else "X" if float in kinds else "TEXT"),
        rich_help_panel=heading,
        show_default=False,
    )
    annotation = Annotated[bool | None if is_switch else str | None, option]  # type: ignore[valid-type]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def add_flags(command: Callable, sections: Mapping[str, Iterable[str]], **texts: str) -> None:
    """In place of its `**flags`. `sections` has their names by heading, and `texts` any other help."""
    own = [each for each in inspect.signature(command).parameters.values() if each.kind != each.VAR_KEYWORD]
    flags = [_flag(name, heading, texts.get(name)) for heading, names in sections.items() for name in names]
    command.__signature__ = inspect.Signature(own + flags)  # type: ignore[attr-defined]
    command.__annotations__ = {each.name: each.annotation for each in own + flags}


def given_flags(flags: Mapping[str, Any]) -> dict[str, Any]:
    """As the settings name them."""
    return {name.replace("_", "-"): value for name, value in flags.items() if value is not None}


def check_named(**paths: str | None) -> None:
    for name, path in paths.items():
        require(path is None or path.strip(), f"--{name} is empty; is a shell variable unset?")
