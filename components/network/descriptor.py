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

# Given a node and some times, which of them can be computed.
Availability = Callable[[str, np.ndarray], np.ndarray]


class Link(NamedTuple):
    """One place where a descriptor reads a node."""

    source: str
    delay: int | None  # added to the time; None if the time is chosen in any other way
    is_optional: bool


@dataclass(frozen=True)
class Descriptor:
    """A node's name if `function` is empty; otherwise a function of `parts` and `numbers`."""

    function: str = ""
    parts: tuple["Descriptor", ...] = ()
    numbers: tuple[float, ...] = ()
    name: str = ""

    def __str__(self) -> str:
        if not self.function:
            return self.name
        parts, numbers = [str(part) for part in self.parts], [repr(number) for number in self.numbers]
        if self.function == "ReplaceIndex":
            numbers.insert(0, self.name)
        return (
            f"{self.function}({', '.join(numbers + parts if self.function == 'Scale' else parts + numbers)})"
        )

    def nodes(self) -> Iterator[str]:
        if not self.function:
            yield self.name
        for part in self.parts:
            yield from part.nodes()

    @property
    def size(self) -> int:
        return 1 + sum(part.size for part in self.parts)

    def walk(self) -> Iterator["Descriptor"]:
        yield self
        for part in self.parts:
            yield from part.walk()

    def links(self, delay: int | None = 0, is_optional: bool = False) -> Iterator[Link]:
        if not self.function:
            yield Link(self.name, delay, is_optional)
        if self.function in ("Round", "Switch", "Failover") or (self.function, self.name) == (
            "ReplaceIndex",
            "t",
        ):
            delay = None
        if self.function == "Offset" and delay is not None:
            delay += int(self.numbers[0])
        for part in self.parts:
            yield from part.links(delay, is_optional or self.function == "IfDefined")

    def substitute(self, change: Callable[[str], "Descriptor"]) -> "Descriptor":
        """This descriptor with `change(name)` in the place of each node."""
        if not self.function:
            return change(self.name)
        return replace(self, parts=tuple(part.substitute(change) for part in self.parts))

    def dim(self, dims: Mapping[str, int]) -> int:
        if not self.function:
            return dims[self.name]
        if self.function == "Const":
            return int(self.numbers[1])
        sizes = [part.dim(dims) for part in self.parts]
        if self.function == "Append":
            return sum(sizes)
        if len(set(sizes)) > 1:
            raise InputError(
                f"the parts of {str(self)[:200]} have different dimensions: {list(dict.fromkeys(sizes))[:9]}"
            )
        return sizes[0]

    def _moved(self, times: np.ndarray) -> np.ndarray:
        """The times at which the parts are read."""
        if self.function == "Offset":
            return times + int(self.numbers[0])
        if self.function == "Round":
            return times - times % int(self.numbers[0])
        if self.function == "ReplaceIndex" and self.name == "t":
            return np.full_like(times, self.numbers[0])
        return times

    def reads(self, times: np.ndarray, optional: bool = True) -> Iterator[tuple[str, np.ndarray]]:
        """All that it may read to give `times`; without `optional`, only what it cannot do without."""
        if not self.function:
            yield self.name, times
        for index, part in enumerate(self.parts):
            if self.function == "Switch":
                yield from part.reads(times[times % len(self.parts) == index], optional)
            elif optional or self.function not in ("IfDefined", "Failover") or index == 1:
                yield from part.reads(self._moved(times), optional)

    def computable(self, times: np.ndarray, available: Availability) -> np.ndarray:
        if not self.function:
            return available(self.name, times)
        if self.function in ("Const", "IfDefined"):
            return np.ones(len(times), bool)
        masks = np.array([part.computable(self._moved(times), available) for part in self.parts])
        if self.function == "Switch":
            return masks[times % len(self.parts), np.arange(len(times))]
        return np.asarray(masks.any(axis=0) if self.function == "Failover" else masks.all(axis=0))

    def terms(self, times: np.ndarray, available: Availability, dims: Mapping[str, int]) -> list[Term]:
        """The value at `times`, as a flat sum."""

        def expand(node: Descriptor, term: Term) -> Iterator[Term]:
            if not len(term.times):
                return
            if not node.function:
                yield replace(term, node=node.name, dim=dims[node.name])
                return
            if node.function == "Const":
                yield replace(term, scale=term.scale * node.numbers[0], dim=int(node.numbers[1]))
                return
            scale = term.scale * node.numbers[0] if node.function == "Scale" else term.scale
            term = replace(term, times=node._moved(term.times), scale=scale)
            for index, part in enumerate(node.parts):
                if node.function == "Switch":
                    yield from expand(part, term.where(term.times % len(node.parts) == index))
                elif node.function in ("IfDefined", "Failover"):
                    defined = part.computable(term.times, available)
                    yield from expand(part, term.where(defined))
                    term = term.where(~defined)
                else:
                    yield from expand(part, term)
                    if node.function == "Append":
                        term = replace(term, column=term.column + part.dim(dims))

        return list(expand(self, Term(np.arange(len(times)), times)))


def node(name: str) -> Descriptor:
    return Descriptor(name=name)


def _parse_time(text: str) -> int:
    if abs(value := parse_int(text)) > MAX_CONTEXT:
        raise ValueError(f"a time offset may not exceed {MAX_CONTEXT}")
    return value


class _Parser:
    def __init__(self, text: str, shorthand: Callable[[str], Descriptor | None]) -> None:
        self.tokens = re.findall(r"[(),]|[^\s(),]+", text)[::-1]
        self.shorthand = shorthand
        self.parts = 0

    def next(self) -> str:
        if not self.tokens:
            raise ValueError("it ends too early")
        return self.tokens.pop()

    def accept(self, token: str) -> bool:
        return self.tokens[-1:] == [token] and bool(self.tokens.pop())

    def expect(self, token: str) -> None:
        if (found := self.next()) != token:
            raise ValueError(f"expected '{token}', found '{found}'")

    def after_comma(self) -> str:
        self.expect(",")
        return self.next()

    def descriptor(self, depth: int = 0) -> Descriptor:
        if depth > MAX_DEPTH:
            raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
        self.parts += 1
        if self.parts > MAX_PARTS:
            raise ValueError(f"it has more than {MAX_PARTS} parts")
        word = self.next()
        if self.accept("("):
            result = self.arguments(word, depth + 1)
            self.expect(")")
            return result
        if expanded := self.shorthand(word):
            return expanded
        if not NAME.fullmatch(word):
            raise ValueError(f"'{word}' is not a node's name")
        return node(word)

    def arguments(self, function: str, depth: int) -> Descriptor:
        if function == "Const":
            return Descriptor(function, (), (parse_float(self.next()), parse_dim(self.after_comma())))
        if function == "Scale":
            scale = parse_float(self.next())
            self.expect(",")
            return Descriptor(function, (self.descriptor(depth),), (scale,))
        if function not in (
            "Append",
            "Sum",
            "Switch",
            "Failover",
            "IfDefined",
            "Offset",
            "Round",
            "ReplaceIndex",
        ):
            raise ValueError(f"'{function}' is not a descriptor function")
        parts = [self.descriptor(depth)]
        if function == "Offset":
            offset = _parse_time(self.after_comma())
            if self.accept(",") and parse_int(self.next()):
                raise ValueError("an offset of the x index is not supported")
            return Descriptor(function, tuple(parts), (offset,))
        if function == "Round":
            if (modulus := _parse_time(self.after_comma())) <= 0:
                raise ValueError("Round needs a positive modulus")
            return Descriptor(function, tuple(parts), (modulus,))
        if function == "ReplaceIndex":
            index, value = self.after_comma(), _parse_time(self.after_comma())
            if index != "t" and (index, value) != ("x", 0):
                raise ValueError("only the t index can be replaced")
            return Descriptor(function, tuple(parts), (value,), index)
        while function != "IfDefined" and self.accept(","):
            parts.append(self.descriptor(depth))
        if function == "Failover" and len(parts) != 2:
            raise ValueError("Failover takes two descriptors")
        return Descriptor(function, tuple(parts))


def parse_descriptor(
    text: str, shorthand: Callable[[str], Descriptor | None] = lambda word: None
) -> Descriptor:
    """`shorthand` may expand a bare word, as xconfig does with the offsets in Append(-1,0,1)."""
    parser = _Parser(text, shorthand)
    try:
        result = parser.descriptor()
        if parser.tokens:
            raise ValueError(f"unexpected '{parser.next()}'")
    except ValueError as error:
        raise InputError(f"bad descriptor '{text[:200]}': {str(error)[:200]}") from error
    return result
