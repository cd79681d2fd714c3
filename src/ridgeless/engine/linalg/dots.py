"""The processors' instructions that multiply small whole numbers, and add the products in 32 bits."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from llvmlite import ir

from ridgeless.engine.linalg import jit
from ridgeless.engine.linalg.jit import Register


class Dot(NamedTuple):
    """One such instruction. Its operands are vectors of 32-bit words, each with two or four numbers."""

    bits: int  # Numbers of 16 bits have a sign, and those of 8 have none.
    lanes: int
    vectors: int  # The registers have room for the sums of a few rows with this many vectors.
    speedup: float  # This compares its rate with that of float32 products.
    add: Callable[[Register, Register, Register], Register]  # It takes the sums, the left words and the right ones.
    bias: int = 0  # The right numbers are given less this.
    sums_each_word: int = 1

    @property
    def panel(self) -> int:
        """The rows whose words are read side by side."""
        return self.lanes * self.vectors


def add_neighbours(vector: Register) -> Register:
    count = vector.type.count
    return vector.pick(range(0, count, 2)) + vector.pick(range(1, count, 2))


def _products_of_shorts(left: Register, right: Register) -> Register:
    return left.viewed_as(jit.INT16).to("sext", jit.INT32) * right.viewed_as(jit.INT16).to("sext", jit.INT32)


def _x86_shorts(sums: Register, left: Register, right: Register) -> Register:
    """LLVM makes this vpmaddwd and an addition, or vpdpwssd."""
    return sums + add_neighbours(_products_of_shorts(left, right))


def _x86_bytes(sums: Register, left: Register, right: Register) -> Register:
    name = f"llvm.x86.avx512.vpdpbusd.{32 * sums.type.count}"
    return sums.code.intrinsic(name, sums.type, sums, left, right)


def _arm_shorts(sums: Register, left: Register, right: Register) -> Register:
    """LLVM makes this smlal and smlal2."""
    return sums + _products_of_shorts(left, right)


def _arm_bytes(sums: Register, left: Register, right: Register) -> Register:
    byte = ir.IntType(8)
    name = "llvm.aarch64.neon.udot.v4i32.v16i8"
    return sums.code.intrinsic(name, sums.type, sums, left.viewed_as(byte), right.viewed_as(byte))


@cache
def dots_of(processor: jit.Processor) -> dict[int, Dot]:
    """Return the instructions that are worth using, by the bits of their numbers."""
    has = processor.has
    dots = []
    if has("avx512vnni"):
        dots = [Dot(16, 16, 4, 2, _x86_shorts), Dot(8, 16, 4, 4, _x86_bytes, bias=128)]
    elif has("avx512bw"):  # The addition takes the place of a product.
        dots = [Dot(16, 16, 4, 1, _x86_shorts)]
    elif has("avxvnni"):
        dots = [Dot(16, 8, 2, 2, _x86_shorts), Dot(8, 8, 2, 4, _x86_bytes, bias=128)]
    elif has("avx2"):
        dots = [Dot(16, 8, 2, 1.7, _x86_shorts)]
    elif processor.triple.startswith(("aarch64", "arm64")):
        if "apple" not in processor.triple:  # There float32 products run on a matrix unit.
            dots.append(Dot(16, 4, 2, 1, _arm_shorts, sums_each_word=2))
        if has("dotprod"):
            dots.append(Dot(8, 4, 4, 4, _arm_bytes))
    return {dot.bits: dot for dot in dots}
