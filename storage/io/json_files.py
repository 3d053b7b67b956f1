"""Small JSON files in a folder."""

import json
from typing import Any

from storage.errors import DamageError
from storage.io.folder import Folder


def write_json(folder: Folder, name: str, value: Any) -> None:
    folder.write(name, json.dumps(value, indent=1).encode())


def read_json(folder: Folder, name: str) -> dict[str, Any]:
    """Read a file that holds a JSON object. Any other content is a DamageError."""
    try:
        value = json.loads(folder.read(name))
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict):
        raise DamageError(f"{folder.url_of(name)} is damaged")
    return value
