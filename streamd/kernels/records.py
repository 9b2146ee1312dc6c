"""How Python hands memory to compiled code: typed pointers, and records of pointers and whole numbers.

In Python each of these objects keeps alive what it points to. Inside a kernel it is just the address.
"""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, SupportsIndex, TypeVar, dataclass_transform

import numpy as np
from numpy.typing import NDArray

Element = TypeVar("Element")


class Pointer(Generic[Element]):
    """The start of an array. Kernels index it, and add to it, by whole elements."""

    __slots__ = ("_address", "array")
    dtype: ClassVar[type[np.generic]]

    def __init__(self, values: NDArray[Any]) -> None:
        if values.dtype != self.dtype or not values.flags.c_contiguous:
            raise TypeError(f"a kernel needs a contiguous array of {self.dtype.__name__}, not of {values.dtype}")
        self.array, self._address = values, values.ctypes.data

    def __index__(self) -> int:
        return self._address

    if TYPE_CHECKING:

        def __add__(self, elements: int) -> Self: ...
        def __getitem__(self, index: int) -> Element: ...
        def __setitem__(self, index: int, value: Element) -> None: ...


class Int8s(Pointer[int]):
    dtype = np.int8


class Int16s(Pointer[int]):
    dtype = np.int16


class Int32s(Pointer[int]):
    dtype = np.int32


class Int64s(Pointer[int]):
    dtype = np.int64


class Float16s(Pointer[float]):
    dtype = np.float16


class Float32s(Pointer[float]):
    dtype = np.float32


@dataclass_transform()
class Record:
    """A subclass lists its fields as a dataclass does. Each takes 8 bytes, and kernels can only read them."""

    def __init_subclass__(cls) -> None:
        dataclass(cls, eq=False, repr=False)

    def __post_init__(self) -> None:
        self._fields = array("q", vars(self).values())

    def __index__(self) -> int:
        return self._fields.buffer_info()[0]


Row = TypeVar("Row", bound=SupportsIndex)


class Table(Generic[Row]):
    """A list of records, or of pointers."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self._rows = rows
        self._addresses = array("q", [row.__index__() for row in rows])

    def __index__(self) -> int:
        return self._addresses.buffer_info()[0]

    def __getitem__(self, index: int) -> Row:
        return self._rows[index]
