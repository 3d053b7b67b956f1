"""A .cu file as a compiler sees it, and the checking of arguments against its kernels' signatures."""

import operator
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from components.backends.arguments import BFLOAT16, Control
from components.matrix.arrays import Array

KERNELS = Path(__file__).parent / "kernels"
COMPILER_OPTIONS = ("--std=c++17",)

_KERNEL = re.compile(r'extern "C" __global__ void\s+(?:__launch_bounds__\([^)]*\)\s+)?(\w+)\(([^)]*)\)')
_INCLUDE = re.compile(r'^#include "(\w+\.cuh)"$', re.MULTILINE)
_TYPES: dict[str, Any] = {
    "float": np.float32,
    "double": np.float64,
    "int": np.int32,
    "unsigned": np.uint32,
    "long long": np.int64,
    "unsigned char": np.uint8,
}


def read_source(path: Path) -> str:
    return path.read_text(encoding="utf-8")


class CudaSource:
    """A .cu file, ready to compile, and the signatures of its kernels.

    `text` is the file with its own headers pasted in, after the definitions and the prelude.
    """

    def __init__(self, path: Path, activations: np.dtype, pack: int) -> None:
        self.name = path.name
        definitions = {"BF16": int(activations == BFLOAT16), "PACK": pack}
        definitions |= {f"CONTROL_{slot.name}": slot.value for slot in Control}
        body = _INCLUDE.sub(lambda match: read_source(path.parent / match[1]), read_source(path))
        head = "".join(f"#define {name} {value}\n" for name, value in definitions.items())
        self.text = head + read_source(KERNELS / "prelude.cuh") + body
        self.signatures = {name: _parameters(listed) for name, listed in _KERNEL.findall(body)}
        self._types = {**_TYPES, "act_t": activations}

    def convert(self, kernel: str, arguments: Sequence[Any], address: Callable[[Array], int]) -> tuple:
        """Return the arguments as scalars of exactly the declared types, since CUDA checks nothing."""
        parameters = self.signatures[kernel]
        if len(arguments) != len(parameters):
            raise TypeError(f"{kernel} takes {len(parameters)} arguments, not {len(arguments)}")
        values = []
        for (kind, name), argument in zip(parameters, arguments, strict=True):
            if not kind.endswith("*"):
                exact = argument if kind in ("float", "double") else _whole(argument)
                values.append(_TYPES[kind](exact))
            elif argument is None:
                values.append(np.uint64(0))
            elif argument.dtype != self._types.get(kind[:-1], argument.dtype):  # void and structs take any
                raise TypeError(f"{kernel} takes {kind} {name}, not an array of {argument.dtype}")
            else:
                values.append(np.uint64(address(argument)))
        return tuple(values)


def _whole(number: Any) -> int:
    return int(number) if isinstance(number, np.bool_) else operator.index(number)


def _parameters(listed: str) -> list[tuple[str, str]]:
    """Parse a kernel's parameter list into each parameter's type and name."""
    plain = re.sub(r"\bconst\b|__restrict__|//.*", "", listed).replace("*", "* ")
    words = (parameter.split() for parameter in plain.split(","))
    return [(" ".join(kind).replace(" *", "*"), name) for *kind, name in words]
