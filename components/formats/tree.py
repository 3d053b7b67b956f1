"""Kaldi's phonetic decision tree, read only so far as to tell whether two are the same."""

import hashlib

from storage.errors import blame, require
from storage.io.streams import open_input
from storage.kaldi.wire import Reader

_BRACKETS = ("(", ")", "{", "}", "NULL", "ToPdf")


def _table_size(reader: Reader) -> int:
    """The one unsigned number in the format."""
    return int.from_bytes(reader.bytes(5)[1:], "little") if reader.binary else reader.int()


def tree_digest(path: str) -> str:
    """The same for a tree's binary and text forms."""
    with open_input(path, "a tree") as stream, blame(path):
        reader = Reader.open(stream)
        reader.expect("ContextDependency")
        digest = hashlib.sha256(repr((reader.int(), reader.int())).encode())
        while (token := reader.token()) != "EndContextDependency":
            require(token in ("CE", "SE", "TE", *_BRACKETS), f"{token[:40]!r} has no place in a tree")
            numbers = [] if token in _BRACKETS else [reader.int()]
            if token == "SE":
                numbers += reader.int_vector().tolist()
            elif token == "TE":
                numbers.append(_table_size(reader))
            digest.update(repr((token, numbers)).encode())
    return digest.hexdigest()
