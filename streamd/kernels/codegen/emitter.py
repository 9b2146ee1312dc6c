"""A thin layer over LLVM's builder, so that `tiles` can write loops and addresses as Python would."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from numba.core import cgutils

from streamd.kernels.codegen.language import I64, Builder, Value


class Number:
    """A 64-bit number, or an address that counts in bytes. Arithmetic on it writes instructions."""

    def __init__(self, b: Builder, value: Value) -> None:
        self._b, self.value = b, value

    def __add__(self, other: "Number | int") -> "Number":
        if self.value.type.is_pointer:
            return Number(self._b, self._b.gep(self.value, [_value(other)]))
        return Number(self._b, self._b.add(self.value, _value(other)))

    def __mul__(self, other: "Number | int") -> "Number":
        return Number(self._b, self._b.mul(self.value, _value(other)))

    def __floordiv__(self, other: int) -> "Number":
        return Number(self._b, self._b.udiv(self.value, _value(other)))

    def at_most(self, other: "Number") -> "Number":
        smaller = self._b.icmp_signed("<", self.value, other.value)
        return Number(self._b, self._b.select(smaller, self.value, other.value))


def _value(number: Number | int) -> Any:
    return number.value if isinstance(number, Number) else I64(number)


@contextmanager
def loop(b: Builder, count: Number | int) -> Iterator[Number]:
    """What is written inside runs `count` times."""
    with cgutils.for_range(b, _value(count)) as turn:
        yield Number(b, turn.index)


def unrolled(b: Builder, count: Number | int, copies: int) -> Iterator[Number]:
    """A loop whose body is written `copies` times, which must divide `count`. That saves counting instructions."""
    with loop(b, count // copies) as turn:
        for copy in range(copies):
            yield turn * copies + copy
