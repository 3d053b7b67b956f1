"""Knowing that what an earlier start stored is still good, without making it again."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from storage.errors import DamageError, InputError
from storage.io.folder import Folder
from storage.io.json_files import read_json, write_json
from storage.io.streams import file_stamp, is_command, is_s3
from storage.kaldi.specifiers import existing_folder, parse_place, parse_rspecifier
from storage.kaldi.tables import read_lines

MADE = "made.json"  # written last, with the stamp of all that went into the folder


def _content(name: str) -> str | None:
    if name == "-" or is_command(name) or not (stamp := file_stamp(name)):
        return None
    if is_s3(name):
        return stamp
    with Path(name).open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _pointed_to(script: str) -> list[str | None]:
    """The sizes and times of the files that an scp file names."""
    base = str(Path.cwd())
    with suppress(InputError):  # reading the table reports it, with its line
        paths = {parse_place(rest, base, allow_commands=False).path for _, _, rest in read_lines(script)}
        return [file_stamp(path) for path in sorted(paths)]
    return [None]


def files_stamp(paths: Iterable[str], *others: object) -> str | None:
    contents = [_content(path) for path in paths]
    return hashlib.sha256(repr((*contents, others)).encode()).hexdigest() if all(contents) else None


def table_stamp(source: str, *others: object) -> str | None:
    """Names a table or an alignment folder without parsing it. None if only reading it can tell."""
    form: object
    if folder := existing_folder(source):
        form = names = [n for n in folder.names() if n.startswith("ali.") or n in ("final.mdl", "num_jobs")]
        contents = [_content(folder.url_of(name)) for name in names]
    else:
        is_script, name, form = parse_rspecifier(source)
        contents = [_content(name)]
        contents += _pointed_to(name) if is_script and contents[0] else []
    return hashlib.sha256(repr((*contents, form, others)).encode()).hexdigest() if all(contents) else None


def recall(folder: Folder, stamp: str | None) -> dict[str, Any] | None:
    """What was noted when `folder` was made from the same inputs. With None, it is to be made again."""
    with suppress(FileNotFoundError, DamageError):
        if stamp and (made := read_json(folder, MADE)).get("stamp") == stamp:
            return made
    folder.delete(MADE)
    return None


def remember(folder: Folder, stamp: str | None, **notes: Any) -> dict[str, Any]:
    write_json(folder, MADE, made := {"stamp": stamp, **notes})
    return made
