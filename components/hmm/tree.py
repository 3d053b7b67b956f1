"""Kaldi's phonetic decision tree: the pdf of each state of a phone in its context."""

import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from storage.errors import InputError, error_context, require
from storage.io.streams import open_input
from storage.kaldi.wire import Reader, Writer

MAX_CONTEXT_WIDTH = 7
MAX_NODES = 1 << 24
PDF_CLASS = -1  # the key of a question about the state. Other keys are places in the window of phones.


class Question(NamedTuple):
    key: int
    yes: frozenset[int] | None  # None: the value itself picks a child, from a table
    children: list[int]


Node = Question | int | None  # or a pdf, or no answer


@dataclass(frozen=True)
class Tree:
    width: int  # phones in a window
    centre: int  # the place of the phone itself
    nodes: list[Node]  # the root comes first

    @property
    def pdf_count(self) -> int:
        return 1 + max((node for node in self.nodes if isinstance(node, int)), default=-1)

    def pdf(self, window: Sequence[int], pdf_class: int) -> int | None:
        """Phone 0 stands for the utterance's edge."""
        node = self.nodes[0]
        while isinstance(node, Question):
            value = pdf_class if node.key == PDF_CLASS else window[node.key]
            child = value if node.yes is None else value not in node.yes
            node = self.nodes[node.children[child]] if child < len(node.children) else None
        return node


def _table_size(reader: Reader) -> int:
    """The one unsigned number in the format."""
    return int.from_bytes(reader.bytes(5)[1:], "little") if reader.binary else reader.int()


def _read_node(reader: Reader, width: int) -> tuple[Node, int, str]:
    """The node, how many children follow it, and the bracket that closes them."""
    token = reader.token()
    if token == "NULL":
        return None, 0, ""
    require(token in ("CE", "SE", "TE"), f"expected a node of a tree, found {token[:40]!r}")
    number = reader.int()
    if token == "CE":
        require(number >= 0, f"{number} is not a pdf")
        return number, 0, ""
    require(PDF_CLASS <= number < width, f"the tree asks about place {number} in a window of {width} phones")
    if token == "SE":
        yes = frozenset(reader.int_vector().tolist())
        reader.expect("{")
        return Question(number, yes, []), 2, "}"
    size = _table_size(reader)
    reader.expect("(")
    return Question(number, None, []), size, ")"


def _read_nodes(reader: Reader, width: int) -> Iterator[Node]:
    """Without recursion, since a tree may be thousands of questions deep."""
    unfinished: list[tuple[list[int], int, str]] = []
    for number in range(MAX_NODES):
        node, count, bracket = _read_node(reader, width)
        yield node
        if unfinished:
            unfinished[-1][0].append(number)
        if isinstance(node, Question):
            unfinished.append((node.children, count, bracket))
        while unfinished and len(unfinished[-1][0]) >= unfinished[-1][1]:
            reader.expect(unfinished.pop()[2])
        if not unfinished:
            return
    raise InputError(f"the tree has more than {MAX_NODES} nodes")


def read_tree(reader: Reader) -> Tree:
    reader.expect("ContextDependency")
    width, centre = reader.int(), reader.int()
    require(
        0 <= centre < width <= MAX_CONTEXT_WIDTH,
        f"the tree has a window of {width} phones, centred on {centre}; the limit is {MAX_CONTEXT_WIDTH}",
    )
    reader.expect("ToPdf")
    nodes = list(_read_nodes(reader, width))
    reader.expect("EndContextDependency")
    return Tree(width, centre, nodes)


def load_tree(path: str) -> Tree:
    with open_input(path, "a tree") as stream, error_context(path):
        return read_tree(Reader.open(stream))


def tree_bytes(tree: Tree) -> bytes:
    """As text."""
    writer = Writer.open(stream := io.BytesIO(), False)
    writer.token("ContextDependency", str(tree.width), str(tree.centre), "ToPdf")
    pending: list[int | str] = ["EndContextDependency", 0]
    while pending:
        if isinstance(item := pending.pop(), str):
            writer.token(item)
            writer.newline()
        elif not isinstance(node := tree.nodes[item], Question):
            writer.token("NULL" if node is None else f"CE {node}")
        elif node.yes is None:
            writer.token("TE", str(node.key), str(len(node.children)), "(")
            pending += [")", *reversed(node.children)]
        else:
            writer.token("SE", str(node.key), "[", *map(str, sorted(node.yes)), "]", "{")
            pending += ["}", *reversed(node.children)]
    return stream.getvalue()


def biphone_tree(pdfs: Mapping[int, Mapping[int, Sequence[int]]], pdf_count: int) -> Tree:
    """`pdfs` is by phone, pdf class, and the phone before."""
    nodes: list[Node] = []

    def add(value: Mapping | Sequence | int | None, keys: tuple[int, ...]) -> int:
        number = len(nodes)
        if value is None or isinstance(value, int):
            nodes.append(value)
            return number
        nodes.append(question := Question(keys[0], None, []))
        values = map(value.get, range(max(value) + 1)) if isinstance(value, Mapping) else value
        question.children.extend(add(own, keys[1:]) for own in values)
        return number

    # Tools count a tree's pdfs by the highest, which no biphone need have. A phone that does not exist does.
    add({**pdfs, max(pdfs) + 1: pdf_count - 1}, (1, PDF_CLASS, 0))
    return Tree(2, 1, nodes)


def are_same_tree(one: str, other: str) -> bool:
    """A file that is no tree is the same only as its own copy."""
    with open_input(one) as first, open_input(other) as second:
        both = first.read(), second.read()
    with suppress(InputError):
        trees = (read_tree(Reader.open(io.BytesIO(data))) for data in both)
        return both[0] == both[1] or next(trees) == next(trees)
    return False
