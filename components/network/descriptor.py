"""nnet3 descriptors: expressions that say which nodes, at which times, make up a node's input."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from components.layers.base.options import parse_dim, parse_float, parse_int
from components.steps.term import Term
from storage.errors import InputError

MAX_DEPTH = 64
MAX_PARTS = 2048  # names and functions in one descriptor
MAX_CONTEXT = 10_000  # frames, in one offset and in a whole network
NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]{0,255}")

_FUNCTIONS_OF_DESCRIPTORS = ("Append", "Sum", "Switch", "Failover")  # these take nothing but a list of them

# Given a node's name and some times, returns a mask of those at which the node can be computed.
Availability = Callable[[str, np.ndarray], np.ndarray]


class Link(NamedTuple):
    """One place where a descriptor reads a node."""

    source: str
    delay: int | None  # added to the time; None if the time is chosen in any other way
    is_optional: bool  # whether the read is inside an IfDefined


@dataclass(frozen=True)
class Descriptor:
    """A descriptor as a tree: a node's name, or a function of other descriptors and of numbers.

    `Offset(x, -1)` has the function "Offset", the one part `x` and the one number -1.
    """

    function: str = ""  # empty for a node's name
    parts: tuple["Descriptor", ...] = ()
    numbers: tuple[float, ...] = ()
    name: str = ""  # of the node; in ReplaceIndex, of the index that is replaced

    def __str__(self) -> str:
        if not self.function:
            return self.name
        parts = [str(part) for part in self.parts]
        numbers = [repr(number) for number in self.numbers]
        if self.function == "Scale":
            arguments = numbers + parts
        elif self.function == "ReplaceIndex":
            arguments = [*parts, self.name, *numbers]
        else:
            arguments = parts + numbers
        return f"{self.function}({', '.join(arguments)})"

    def nodes(self) -> Iterator[str]:
        """Yield the name of each node that is read, once for every place where it appears."""
        if not self.function:
            yield self.name
        for part in self.parts:
            yield from part.nodes()

    @property
    def size(self) -> int:
        """The number of names and functions in the descriptor."""
        return 1 + sum(part.size for part in self.parts)

    @property
    def replaces_time(self) -> bool:
        """Whether this is ReplaceIndex(x, t, n), which reads the same time for every frame."""
        return self.function == "ReplaceIndex" and self.name == "t"

    def walk(self) -> Iterator["Descriptor"]:
        """Yield this descriptor, and then every descriptor within it."""
        yield self
        for part in self.parts:
            yield from part.walk()

    def periods(self) -> list[int]:
        """Return the number of frames after which each Round and each Switch repeats."""
        periods = []
        for part in self.walk():
            if part.function == "Round":
                periods.append(int(part.numbers[0]))
            elif part.function == "Switch":
                periods.append(len(part.parts))
        return periods

    def links(self, delay: int | None = 0, is_optional: bool = False) -> Iterator[Link]:
        """Yield a link for each place where a node is read.

        The arguments carry the effect of the enclosing functions down the tree.
        """
        if not self.function:
            yield Link(self.name, delay, is_optional)
        elif self.function in ("Round", "Switch", "Failover") or self.replaces_time:
            delay = None
        elif self.function == "Offset" and delay is not None:
            delay += int(self.numbers[0])
        elif self.function == "IfDefined":
            is_optional = True
        for part in self.parts:
            yield from part.links(delay, is_optional)

    def substitute(self, change: Callable[[str], "Descriptor"]) -> "Descriptor":
        """Return this descriptor with `change(name)` in the place of each node's name."""
        if not self.function:
            return change(self.name)
        return replace(self, parts=tuple(part.substitute(change) for part in self.parts))

    def dim(self, dims: Mapping[str, int]) -> int:
        """Return the dimension of the value, given those of the nodes. Parts that disagree are an error."""
        if not self.function:
            return dims[self.name]
        if self.function == "Const":
            return int(self.numbers[1])
        part_dims = [part.dim(dims) for part in self.parts]
        if self.function == "Append":
            return sum(part_dims)
        distinct_dims = list(dict.fromkeys(part_dims))
        if len(distinct_dims) > 1:
            raise InputError(f"the parts of {str(self)[:200]} have different dimensions: {distinct_dims[:9]}")
        return part_dims[0]

    def part_times(self, times: np.ndarray) -> np.ndarray:
        """Return the times at which the parts are read, to give the value at `times`."""
        if self.function == "Offset":
            return times + int(self.numbers[0])
        if self.function == "Round":
            return times - times % int(self.numbers[0])
        if self.replaces_time:
            return np.full_like(times, self.numbers[0])
        return times

    def reads(self, times: np.ndarray, optional: bool = True) -> Iterator[tuple[str, np.ndarray]]:
        """Yield each node that may be read to give `times`, with the times at which it is read.

        If `optional` is false, the first argument of IfDefined and of Failover is left out.
        """
        if not self.function:
            yield self.name, times
        for index, part in enumerate(self.parts):
            is_optional = self.function in ("IfDefined", "Failover") and index == 0
            if self.function == "Switch":
                yield from part.reads(times[times % len(self.parts) == index], optional)
            elif optional or not is_optional:
                yield from part.reads(self.part_times(times), optional)

    def computable(self, times: np.ndarray, available: Availability) -> np.ndarray:
        """Return a mask of the `times` at which the value can be computed from what is `available`."""
        if not self.function:
            return available(self.name, times)
        if self.function in ("Const", "IfDefined"):
            return np.ones(len(times), bool)
        masks = np.array([part.computable(self.part_times(times), available) for part in self.parts])
        if self.function == "Switch":
            return masks[times % len(self.parts), np.arange(len(times))]
        if self.function == "Failover":
            return np.asarray(masks.any(axis=0))
        return np.asarray(masks.all(axis=0))

    def terms(self, times: np.ndarray, available: Availability, dims: Mapping[str, int]) -> list[Term]:
        """Flatten the value at `times` into a sum of terms, each a scaled read of one node or a constant."""
        whole = Term(positions=np.arange(len(times)), times=times)
        return list(_flatten(self, whole, available, dims))


def _flatten(
    descriptor: Descriptor, term: Term, available: Availability, dims: Mapping[str, int]
) -> Iterator[Term]:
    """Yield a descriptor's terms. `term` has the times, scale and column that enclosing functions gave it."""
    if not len(term.times):
        return
    function = descriptor.function
    if not function:
        yield replace(term, node=descriptor.name, dim=dims[descriptor.name])
        return
    if function == "Const":
        value, dim = descriptor.numbers
        yield replace(term, scale=term.scale * value, dim=int(dim))
        return
    if function == "Scale":
        term = replace(term, scale=term.scale * descriptor.numbers[0])
    term = replace(term, times=descriptor.part_times(term.times))
    for index, part in enumerate(descriptor.parts):
        if function == "Switch":
            is_chosen = term.times % len(descriptor.parts) == index
            yield from _flatten(part, term.where(is_chosen), available, dims)
        elif function in ("IfDefined", "Failover"):
            is_defined = part.computable(term.times, available)
            yield from _flatten(part, term.where(is_defined), available, dims)
            term = term.where(~is_defined)
        else:
            yield from _flatten(part, term, available, dims)
            if function == "Append":
                term = replace(term, column=term.column + part.dim(dims))


def node(name: str) -> Descriptor:
    """Return the descriptor that reads one node as it is."""
    return Descriptor(name=name)


def delayed(descriptor: Descriptor, frames: int) -> Descriptor:
    """Return Offset(descriptor, frames), or the descriptor itself if `frames` is 0."""
    return Descriptor("Offset", (descriptor,), (frames,)) if frames else descriptor


def _parse_time(text: str) -> int:
    time = parse_int(text)
    if abs(time) > MAX_CONTEXT:
        raise ValueError(f"a time offset may not exceed {MAX_CONTEXT}")
    return time


class _Parser:
    """A recursive-descent parser of one descriptor. It raises ValueError at the first mistake."""

    def __init__(self, text: str, shorthand: Callable[[str], Descriptor | None]) -> None:
        self._tokens = re.findall(r"[(),]|[^\s(),]+", text)[::-1]  # the next token is the last
        self._shorthand = shorthand
        self._part_count = 0

    def parse(self) -> Descriptor:
        descriptor = self._descriptor(depth=0)
        if self._tokens:
            raise ValueError(f"unexpected '{self._next()}'")
        return descriptor

    def _next(self) -> str:
        if not self._tokens:
            raise ValueError("it ends too early")
        return self._tokens.pop()

    def _accept(self, token: str) -> bool:
        """Consume the next token if it is `token`, and return whether it was."""
        if not self._tokens or self._tokens[-1] != token:
            return False
        self._tokens.pop()
        return True

    def _expect(self, token: str) -> None:
        actual = self._next()
        if actual != token:
            raise ValueError(f"expected '{token}', found '{actual}'")

    def _next_argument(self) -> str:
        self._expect(",")
        return self._next()

    def _descriptor(self, depth: int) -> Descriptor:
        if depth > MAX_DEPTH:
            raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
        self._part_count += 1
        if self._part_count > MAX_PARTS:
            raise ValueError(f"it has more than {MAX_PARTS} parts")
        word = self._next()
        if self._accept("("):
            descriptor = self._function(word, depth + 1)
            self._expect(")")
            return descriptor
        if expanded := self._shorthand(word):
            return expanded
        if not NAME.fullmatch(word):
            raise ValueError(f"'{word}' is not a node's name")
        return node(word)

    def _function(self, function: str, depth: int) -> Descriptor:
        """Parse what lies between a function's parentheses."""
        if function in _FUNCTIONS_OF_DESCRIPTORS:
            parts = [self._descriptor(depth)]
            while self._accept(","):
                parts.append(self._descriptor(depth))
            if function == "Failover" and len(parts) != 2:
                raise ValueError("Failover takes two descriptors")
            return Descriptor(function, tuple(parts))
        if function == "IfDefined":
            return Descriptor(function, (self._descriptor(depth),))
        if function == "Const":
            value = parse_float(self._next())
            dim = parse_dim(self._next_argument())
            return Descriptor(function, (), (value, dim))
        if function == "Scale":
            scale = parse_float(self._next())
            self._expect(",")
            return Descriptor(function, (self._descriptor(depth),), (scale,))
        if function == "Offset":
            part = self._descriptor(depth)
            offset = _parse_time(self._next_argument())
            if self._accept(",") and parse_int(self._next()) != 0:
                raise ValueError("an offset of the x index is not supported")
            return Descriptor(function, (part,), (offset,))
        if function == "Round":
            part = self._descriptor(depth)
            modulus = _parse_time(self._next_argument())
            if modulus <= 0:
                raise ValueError("Round needs a positive modulus")
            return Descriptor(function, (part,), (modulus,))
        if function == "ReplaceIndex":
            part = self._descriptor(depth)
            index = self._next_argument()
            value = _parse_time(self._next_argument())
            if index != "t" and (index, value) != ("x", 0):  # x is always 0, so that one changes nothing
                raise ValueError("only the t index can be replaced")
            return Descriptor(function, (part,), (value,), name=index)
        raise ValueError(f"'{function}' is not a descriptor function")


def parse_descriptor(
    text: str, shorthand: Callable[[str], Descriptor | None] = lambda word: None
) -> Descriptor:
    """Parse a descriptor, or raise an InputError that says what is wrong with it.

    `shorthand` may expand a bare word, as xconfig does with the offsets in Append(-1,0,1).
    """
    try:
        return _Parser(text, shorthand).parse()
    except ValueError as error:
        raise InputError(f"bad descriptor '{text[:200]}': {str(error)[:200]}") from error
