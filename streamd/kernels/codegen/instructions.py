"""How each instruction set adds one step of a strip, times four bytes of a row, to a register of sums."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from llvmlite import ir

from streamd.kernels.codegen.intrinsics import pick
from streamd.kernels.codegen.language import I8, I16, Builder, Value, call

Step = Callable[[Builder, Value, Value, Value], Value]
"""Takes the sums, the columns' bytes, and the row's bytes repeated in every lane. Returns the new sums."""


class InstructionSet(NamedTuple):
    lanes: int  # The 32-bit sums in a register.
    strips: int  # How many strips the registers can hold a tile's sums for.
    copies: int  # How many steps each turn of a loop takes. Small steps would be slowed by the loop itself.
    add_bytes: Step
    add_words: Step
    # Present where `add_bytes` keeps two 16-bit sums in each lane. It turns them into one of 32 bits.
    widen: Callable[[Builder, Value], Value] | None = None


def _assembly(text: str, constraints: str, b: Builder, *values: Value) -> Value:
    """x86 steps are assembly because LLVM would split or reorder them, and then run out of registers."""
    kind = ir.FunctionType(values[0].type, [value.type for value in values])
    return b.asm(kind, text, constraints, values, side_effect=True)


def _vnni(instruction: str, register: str) -> Step:
    return partial(_assembly, f"{instruction} $3, $2, $0", f"={register},0,{register},{register}")


def _avx2(multiply: str, add: str) -> Step:
    return partial(_assembly, f"{multiply} $3, $2, %ymm15\n{add} %ymm15, $0, $0", "=x,0,x,x,~{ymm15}")


def _avx2_widen(b: Builder, sums: Value) -> Value:
    pairs_of_ones = sums.type([0x0001_0001] * sums.type.count)
    return _assembly("vpmaddwd $2, $1, $0", "=x,x,x", b, sums, pairs_of_ones)


def _arm_bytes(b: Builder, sums: Value, columns: Value, row: Value) -> Value:
    operands = (b.bitcast(each, ir.VectorType(I8, 16)) for each in (columns, row))
    return call(b, "llvm.aarch64.neon.sdot.v4i32.v16i8", sums.type, sums, *operands)


def _arm_words(b: Builder, sums: Value, columns: Value, row: Value) -> Value:
    """ARM has no dot product of words, so the first and the second of each pair get a widening multiply each."""
    words = [b.bitcast(each, ir.VectorType(I16, 8)) for each in (columns, row)]
    for first in (0, 1):
        left, right = (b.sext(pick(b, each, range(first, 8, 2)), sums.type) for each in words)
        sums = b.add(sums, b.mul(left, right))
    return sums


INSTRUCTION_SETS = {
    "avx512-vnni": InstructionSet(16, 4, 4, _vnni("vpdpbusd", "v"), _vnni("vpdpwssd", "v")),
    "avx-vnni": InstructionSet(8, 1, 4, _vnni("{vex} vpdpbusd", "x"), _vnni("{vex} vpdpwssd", "x")),
    # The same loops in AVX-512's encoding, so that a processor without AVX-VNNI can test them.
    "avx-vnni-evex": InstructionSet(8, 1, 4, _vnni("vpdpbusd", "x"), _vnni("vpdpwssd", "x")),
    "avx2": InstructionSet(8, 1, 8, _avx2("vpmaddubsw", "vpaddw"), _avx2("vpmaddwd", "vpaddd"), _avx2_widen),
    "arm-dot": InstructionSet(4, 1, 1, _arm_bytes, _arm_words),
}
