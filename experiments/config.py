"""Experiment files: YAML whose keys are the flags of `descant train`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from runner.settings import Settings
from storage.errors import InputError, blame
from storage.io.streams import open_input

MAX_BYTES = 1 << 20
_MAX_DEPTH = 2


def load_settings(path: str | Path | None, flags: Mapping[str, Any]) -> Settings:
    """Flags win over the file. Relative paths start from the current folder, as they do in Kaldi."""
    values = _read(path) if path else {}
    for name, value in flags.items():
        if value is not None:
            values[name.replace("_", "-")] = str(value) if isinstance(value, Path) else value
    return Settings.parse(values)


def _read(path: str | Path) -> dict[str, Any]:
    with open_input(path) as stream, blame(path):
        if len(data := stream.read(MAX_BYTES + 1)) > MAX_BYTES:
            raise InputError(f"an experiment file may not exceed {MAX_BYTES} bytes")
        try:
            # Values stay text until the settings parse them: to YAML 1.1, 2:8 is 128 and `no` is false.
            root = yaml.compose(data.replace(b"\t", b" "), yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError) as error:
            raise InputError(f"not valid YAML: {error}") from None
        if root and not isinstance(root, yaml.MappingNode):
            raise InputError("expected lines of the form `setting: value`")
        values: dict[str, Any] = {}
        for key, value in root.value if root else ():
            if (name := str(key.value).lstrip("-").replace("_", "-")) in values:
                raise InputError(f"line {key.start_mark.line + 1}: {name} is set twice")
            values[name] = _plain(value, 1)
        return {name: value for name, value in values.items() if value is not None}


def _plain(node: yaml.Node, depth: int) -> Any:
    if depth > _MAX_DEPTH:
        raise InputError(f"line {node.start_mark.line + 1}: settings do not nest this deep")
    if isinstance(node, yaml.SequenceNode):
        return [_plain(item, depth + 1) for item in node.value]
    if isinstance(node, yaml.MappingNode):
        return {str(key.value): _plain(value, depth + 1) for key, value in node.value}
    is_quoted = getattr(node, "style", None)
    return None if node.value in ("", "~", "null") and not is_quoted else node.value


def settings_yaml(settings: Mapping[str, Any]) -> bytes:
    """An experiment file that repeats a run."""
    return yaml.safe_dump(
        dict(settings), sort_keys=False, allow_unicode=True, default_flow_style=None
    ).encode()
