"""Experiment files: YAML whose keys are the flags of `descant train`."""

import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from runner.settings import Settings
from storage.errors import InputError, error_context
from storage.io.folder import Folder
from storage.io.streams import file_stamp, is_command, is_s3, open_input

MAX_BYTES = 1 << 20
_MAX_DEPTH = 2


def load_settings(path: str | Path | None, flags: Mapping[str, Any]) -> Settings:
    """Flags win over the file. Relative paths start from the current folder, as they do in Kaldi."""
    values, given = _read(path) if path else {}, {}
    for name, value in flags.items():
        if value is not None:
            given[name.replace("_", "-")] = str(value) if isinstance(value, Path) else value
    settings = Settings.parse(values | given)
    is_local = path and not is_s3(path) and file_stamp(str(path))
    if not is_local and not ("allow-commands" in given and settings.allow_commands):
        _refuse_commands(path, {name: value for name, value in values.items() if name not in given}, settings)
    return settings


def _refuse_commands(path: str | Path | None, values: Mapping[str, Any], settings: Settings) -> None:
    """A file that comes from elsewhere may not run a command, nor give itself leave to."""
    for name, value in values.items():
        if (
            settings.allow_commands
            if name == "allow-commands"
            else isinstance(value, str) and is_command(value)
        ):
            raise InputError(
                f"{path}: {name} would run shell commands, and this file is not on the local disk;"
                " if you trust it, pass --allow-commands"
            )


def _read(path: str | Path) -> dict[str, Any]:
    with open_input(path, "an experiment file in YAML") as stream, error_context(path):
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


def _signed(body: bytes) -> bytes:
    return b"# Written by Descant, which replaces it unless it is edited (%08x).\n" % zlib.crc32(body) + body


def write_settings(folder: Folder, name: str, settings: Mapping[str, Any], replaces: bytes = b"") -> bool:
    """False if a user's file has that name, and so stays. `replaces` is unsigned content that is ours."""
    if folder.exists(name):
        found = folder.read(name) if folder.size(name) is not None else None
        if not found or found not in (_signed(found.partition(b"\n")[2]), replaces):
            return False
    folder.write(name, _signed(settings_yaml(settings)))
    return True
