"""Kaldi's phonetic decision tree, read only so far as to tell whether two are the same."""

import io
from collections.abc import Iterator
from contextlib import suppress

from storage.errors import InputError, require
from storage.io.streams import open_input
from storage.kaldi.wire import Reader

_BRACKETS = ("(", ")", "{", "}", "NULL", "ToPdf")


def _table_size(reader: Reader) -> int:
    """The one unsigned number in the format."""
    return int.from_bytes(reader.bytes(5)[1:], "little") if reader.binary else reader.int()


def _questions(data: bytes) -> Iterator[object]:
    """The same for a tree's binary and text forms."""
    reader = Reader.open(io.BytesIO(data))
    reader.expect("ContextDependency")
    yield reader.int(), reader.int()
    while (token := reader.token()) != "EndContextDependency":
        require(token in ("CE", "SE", "TE", *_BRACKETS), "it is not a tree")
        yield token if token in _BRACKETS else (token, reader.int())
        if token == "SE":
            yield reader.int_vector().tolist()
        elif token == "TE":
            yield _table_size(reader)


def are_same_tree(one: str, other: str) -> bool:
    """A file that is no tree is the same only as its own copy."""
    with open_input(one) as first, open_input(other) as second:
        both = first.read(), second.read()
    with suppress(InputError):
        return both[0] == both[1] or list(_questions(both[0])) == list(_questions(both[1]))
    return False
