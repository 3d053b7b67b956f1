"""The innermost loop of a bf16 product, on Intel's tile registers.

Registers 0 to 3 hold 32 by 32 sums, 4 and 5 the left rows, and 6 and 7 the right panel.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from components.backends.cpu.jit import intrinsic
from components.backends.cpu.products.fetching import write_turn
from components.backends.cpu.products.processor import IS_X86, WIDTH
from components.backends.cpu.products.vector_code import LONG, Code, inline

SIDE = 32
WORDS = 16  # of depth in one instruction; a register also has so many rows

# Palette 1, and eight registers of 16 rows of 64 bytes.
SHAPES = np.array([1, *[0] * 15, *[64, 0] * 8, *[0] * 16, *[WORDS] * 8, *[0] * 8], np.uint8)


def _assemble(code: Code, text: str, *operands: ir.Value) -> None:
    if IS_X86:
        code.assemble(text, "r," * len(operands) + "~{memory}", ir.VoidType(), *operands)


@intrinsic
def configure(typing_context: Any, arguments: Any) -> Any:
    """Load the tile shapes, given (the address of SHAPES,). Each thread must do so before it multiplies."""
    return inline(WIDTH, [arguments], lambda code, at: _assemble(code, "ldtilecfg ($0)", at[0]))


@intrinsic
def release(typing_context: Any) -> Any:
    """Release the tile registers."""
    return inline(WIDTH, [], lambda code: _assemble(code, "tilerelease"))


def _load(code: Code, register: int, address: ir.Value, down: ir.Value, hint: str = "") -> None:
    _assemble(code, f"tileloadd{hint} ($0,$1,1), %tmm{register}", address, down)


def _corner(code: Code, address: ir.Value, down: ir.Value, register: int) -> ir.Value:
    """Return the address of the quarter of a 32 by 32 tile that a register holds."""
    return code.at(code.at(address, down, register // 2 * WORDS), register % 2 * 64)


@intrinsic
def multiply(typing_context: Any, c: Any, operands: Any, queue: Any) -> Any:
    """target = addend + left right, for one tile of 32 by 32.

    c is (target, down, addend or 0, down), and `operands` is (left rows, down, right panel, words of depth).
    """

    def write(code: Code, c: list, operands: list, queue: list) -> None:
        builder = code.builder
        target, target_down, addend, addend_down = c
        left, left_down, panel, words = operands
        with builder.if_else(builder.icmp_signed("==", addend, LONG(0))) as (fresh, onto):
            with fresh:
                _assemble(code, "; ".join(f"tilezero %tmm{register}" for register in range(4)))
            with onto:
                for register in range(4):
                    _load(code, register, _corner(code, addend, addend_down, register), addend_down)
        with cgutils.for_range_slice(builder, LONG(0), words, LONG(WORDS)) as (first, turn):
            rows = code.at(left, 4, first)
            line = code.at(panel, 4 * SIDE, first)
            for down in range(2):
                _load(code, 4 + down, code.at(rows, left_down, WORDS * down), left_down)
                for across in range(2):
                    if not down:  # the hint keeps the panel from pushing the left rows out of the first cache
                        _load(code, 6 + across, code.at(line, 64, across), LONG(4 * SIDE), "t1")
                    _assemble(code, f"tdpbf16ps %tmm{6 + across}, %tmm{4 + down}, %tmm{2 * down + across}")
            write_turn(code, queue, turn)
        for register in range(4):
            corner = _corner(code, target, target_down, register)
            _assemble(code, f"tilestored %tmm{register}, ($0,$1,1)", corner, target_down)

    return inline(WIDTH, [c, operands, queue], write)
