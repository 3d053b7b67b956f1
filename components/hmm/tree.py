"""Kaldi's phonetic decision tree: the pdf of each state of a phone in its context."""

import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from storage.errors import InputError, error_context, require
from storage.io.streams import open_input
from storage.kaldi.wire import Reader, Writer

MAX_CONTEXT_WIDTH = 7
MAX_NODES = 1 << 24
PDF_CLASS = -1  # the key of a question about the HMM state. Other keys are places in the window of phones.


class Question(NamedTuple):
    key: int
    yes: frozenset[int] | None  # the values that lead to the first child. With None, the value picks a child
    children: list[int]


Node = Question | int | None  # a question, a pdf, or no answer


class FlatTree(NamedTuple):
    """A tree as arrays, for kernels. A node with no children is a leaf."""

    width: int
    centre: int
    keys: np.ndarray
    is_table: np.ndarray  # whether the value picks a child, and not a yes or no
    pdfs: np.ndarray  # of leaves, or -1
    first_children: np.ndarray  # node n has `children` from first_children[n] up to first_children[n + 1]
    children: np.ndarray
    first_members: np.ndarray  # the same, for `members`
    members: np.ndarray  # each question's values for yes, rising


@dataclass(frozen=True)
class Tree:
    width: int  # phones in a window
    centre: int  # the place in it of the phone itself
    nodes: list[Node]  # the root comes first

    @property
    def pdf_count(self) -> int:
        return 1 + max((node for node in self.nodes if isinstance(node, int)), default=-1)

    @property
    def has_right_context(self) -> bool:
        return self.centre < self.width - 1

    def pdf(self, window: Sequence[int], pdf_class: int) -> int | None:
        """Look up the pdf of a window of phones, in which 0 stands for the utterance's edge."""
        node = self.nodes[0]
        while isinstance(node, Question):
            value = pdf_class if node.key == PDF_CLASS else window[node.key]
            child = value
            if node.yes is not None:
                child = 0 if value in node.yes else 1
            node = self.nodes[node.children[child]] if child < len(node.children) else None
        return node

    def flattened(self) -> FlatTree:
        leaf = Question(key=0, yes=None, children=[])
        questions = [node if isinstance(node, Question) else leaf for node in self.nodes]
        yes_sets = [sorted(question.yes or ()) for question in questions]
        return FlatTree(
            width=self.width,
            centre=self.centre,
            keys=np.array([question.key for question in questions], np.int64),
            is_table=np.array([question.yes is None for question in questions]),
            pdfs=np.array([node if isinstance(node, int) else -1 for node in self.nodes], np.int64),
            first_children=np.cumsum([0, *(len(question.children) for question in questions)]),
            children=np.array([child for question in questions for child in question.children], np.int64),
            first_members=np.cumsum([0, *map(len, yes_sets)]),
            members=np.array([value for values in yes_sets for value in values], np.int64),
        )


class _OpenNode(NamedTuple):
    """A node that has been read, and whose children follow it in the file."""

    node: Node
    child_count: int = 0
    closing_bracket: str = ""


def _read_table_size(reader: Reader) -> int:
    """Read the one unsigned number in the format."""
    return int.from_bytes(reader.bytes(5)[1:], "little") if reader.binary else reader.int()


def _read_node(reader: Reader, width: int) -> _OpenNode:
    token = reader.token()
    if token == "NULL":
        return _OpenNode(None)
    require(token in ("CE", "SE", "TE"), f"expected a node of a tree, found {token[:40]!r}")
    number = reader.int()
    if token == "CE":
        require(number >= 0, f"{number} is not a pdf")
        return _OpenNode(number)
    require(PDF_CLASS <= number < width, f"the tree asks about place {number} in a window of {width} phones")
    if token == "SE":
        yes = frozenset(reader.int_vector().tolist())
        reader.expect("{")
        return _OpenNode(Question(number, yes, []), 2, "}")
    size = _read_table_size(reader)
    reader.expect("(")
    return _OpenNode(Question(number, None, []), size, ")")


def _read_nodes(reader: Reader, width: int) -> Iterator[Node]:
    """Read the nodes without recursion, since a tree may be thousands of questions deep."""
    unfinished: list[tuple[list[int], _OpenNode]] = []  # each with its children so far
    for number in range(MAX_NODES):
        opened = _read_node(reader, width)
        yield opened.node
        if unfinished:
            siblings, _ = unfinished[-1]
            siblings.append(number)
        if isinstance(opened.node, Question):
            unfinished.append((opened.node.children, opened))
        while unfinished:
            children, parent = unfinished[-1]
            if len(children) < parent.child_count:
                break
            reader.expect(parent.closing_bracket)
            unfinished.pop()
        if not unfinished:
            return
    raise InputError(f"the tree has more than {MAX_NODES} nodes")


def read_tree(reader: Reader) -> Tree:
    reader.expect("ContextDependency")
    width = reader.int()
    centre = reader.int()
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
    """Write a tree in Kaldi's text form."""
    stream = io.BytesIO()
    writer = Writer.open(stream, False)
    writer.token("ContextDependency", str(tree.width), str(tree.centre), "ToPdf")
    pending: list[int | str] = ["EndContextDependency", 0]  # nodes, and the tokens that close them
    while pending:
        item = pending.pop()
        if isinstance(item, str):
            writer.token(item)
            writer.newline()
            continue
        node = tree.nodes[item]
        if not isinstance(node, Question):
            writer.token("NULL" if node is None else f"CE {node}")
        elif node.yes is None:
            writer.token("TE", str(node.key), str(len(node.children)), "(")
            pending += [")", *reversed(node.children)]
        else:
            writer.token("SE", str(node.key), "[", *map(str, sorted(node.yes)), "]", "{")
            pending += ["}", *reversed(node.children)]
    return stream.getvalue()


def biphone_tree(pdfs: Mapping[int, Mapping[int, Sequence[int]]], pdf_count: int) -> Tree:
    """Make a tree of lookup tables from pdfs[phone][pdf_class][phone_before]."""
    nodes: list[Node] = []

    def add_subtree(table: Mapping | Sequence | int | None, keys: tuple[int, ...]) -> int:
        number = len(nodes)
        if table is None or isinstance(table, int):
            nodes.append(table)
            return number
        question = Question(keys[0], None, [])
        nodes.append(question)
        entries = map(table.get, range(max(table) + 1)) if isinstance(table, Mapping) else table
        question.children.extend(add_subtree(entry, keys[1:]) for entry in entries)
        return number

    # Tools count a tree's pdfs by the highest, which no biphone need have. A phone that does not exist does.
    add_subtree({**pdfs, max(pdfs) + 1: pdf_count - 1}, keys=(1, PDF_CLASS, 0))
    return Tree(width=2, centre=1, nodes=nodes)


def are_same_tree(path: str, other_path: str) -> bool:
    """Tell whether two files hold the same tree. A file that is no tree is the same only as its copy."""
    with open_input(path) as stream, open_input(other_path) as other_stream:
        data = stream.read()
        other_data = other_stream.read()
    if data == other_data:
        return True
    try:
        return read_tree(Reader.open(io.BytesIO(data))) == read_tree(Reader.open(io.BytesIO(other_data)))
    except InputError:
        return False
