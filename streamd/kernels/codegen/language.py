"""Teaches Numba our pointers, records and vectors, and makes kernels out of annotated Python functions."""

import inspect
import operator
from collections.abc import Callable, Iterator
from functools import cache
from typing import Annotated, Any, Concatenate, ParamSpec, TypeAlias, TypeVar, cast, get_args, get_origin

import numba
import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import RefType, iternext_impl
from numba.core.typing.templates import AttributeTemplate, infer_getattr, infer_global, make_concrete_template
from numba.extending import lower_builtin, lower_getattr_generic, models, register_model

from streamd.kernels.layout import LANES
from streamd.kernels.records import Float16s, Pointer, Record, Table

Builder: TypeAlias = Any
Value: TypeAlias = Any
"""A value in LLVM's intermediate representation."""

Vector: TypeAlias = Annotated[Any, "16 floats"]
Scalar: TypeAlias = Annotated[Any, "one float"]
Integer: TypeAlias = Annotated[Any, "one whole number"]

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Source = TypeVar("Source", bound=Record)

I8, I16, I32, I64, F32 = ir.IntType(8), ir.IntType(16), ir.IntType(32), ir.IntType(64), ir.FloatType()
FLOATS, INTS = ir.VectorType(F32, LANES), ir.VectorType(I32, LANES)

_OPTIONS = {"error_model": "numpy", "_nrt": False}  # Kernels neither raise nor allocate.

exported: dict[str, Any] = {}
"""Compiled functions with C's calling convention, by name."""

entries: dict[str, int] = {}
"""Those that Python may call, and how many arguments each takes."""


class _VectorType(types.Type):  # type: ignore[misc]
    pass


class _ItemsType(types.SimpleIteratorType):  # type: ignore[misc]
    pass


class _RecordType(types.Type):  # type: ignore[misc]
    def __init__(self, record: type) -> None:
        super().__init__(record.__name__)
        self.fields = {name: _numba_type(kind) for name, kind in inspect.get_annotations(record).items()}


register_model(_VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, FLOATS))
register_model(_RecordType)(models.OpaqueModel)
register_model(_ItemsType)(models.OpaqueModel)
_SIMPLE: dict[Any, Any] = {None: types.void, bool: types.boolean, int: types.int64, float: types.float32}
_SIMPLE |= {Integer: types.int64, Scalar: types.float32, Vector: _VectorType("Vector")}
_SIMPLE |= {Iterator[int]: _ItemsType("Items", types.int64)}


@cache
def _numba_type(annotation: Any) -> Any:
    if annotation in _SIMPLE:
        return _SIMPLE[annotation]
    if get_origin(annotation) is Table:
        return types.CPointer(_numba_type(*get_args(annotation)))
    if issubclass(annotation, Record):
        return _RecordType(annotation)
    # Numba has no half-precision floats, so only the intrinsics know what these 16 bits mean.
    return types.CPointer(types.uint16 if annotation is Float16s else numba.from_dtype(np.dtype(annotation.dtype)))


def _signature(function: Callable[..., Any], skipped: int = 0) -> Any:
    *parameters, result = inspect.get_annotations(function).values()
    return _numba_type(result)(*map(_numba_type, parameters[skipped:]))


@infer_getattr
class _Fields(AttributeTemplate):  # type: ignore[misc]
    key = _RecordType

    def generic_resolve(self, record: _RecordType, name: str) -> Any:
        return record.fields.get(name)


def _read_field(context: Any, b: Builder, record: _RecordType, address: Value, name: str) -> Value:
    place = b.gep(b.bitcast(address, I64.as_pointer()), [I64(list(record.fields).index(name))])
    value = b.load(b.bitcast(place, context.get_value_type(record.fields[name]).as_pointer()))
    value.set_metadata("invariant.load", b.module.add_metadata([]))
    return value


lower_getattr_generic(_RecordType)(_read_field)


def _define(key: Any, signature: Any, emit: Callable[..., Value]) -> None:
    """Make kernels that call `key` get the instructions that `emit` writes."""

    def lower(context: Any, b: Builder, _: Any, values: list[Value]) -> Value:
        value = emit(b, *values)
        return context.get_dummy_value() if signature.return_type == types.void else value

    infer_global(key, types.Function(make_concrete_template(key.__name__, key, [signature])))
    lower_builtin(key, *signature.args)(lower)


def kernel(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Compile a function for other kernels to call. Its `int`s have 64 bits, and its `float`s 32."""
    compile_now = numba.njit(_signature(function), no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)
    return cast(Callable[Arguments, Result], compile_now(function))


def _export(function: Callable[..., Any]) -> str:
    if function.__name__ not in exported:
        exported[function.__name__] = numba.cfunc(_signature(function), **_OPTIONS)(function)
    return function.__name__


def entry(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Compile a function for Python to call."""
    entries[_export(function)] = len(_signature(function).args)
    return function


def replaceable(function: Callable[Arguments, None]) -> Callable[Arguments, None]:
    """Compile a function that kernels call by name, so that an instruction set can put its own in its place."""
    name = _export(function)
    binding.add_symbol(name, exported[name].address)
    _define(function, _signature(function), lambda b, *values: call(b, name, ir.VoidType(), *values))
    return function


def primitive(emit: Callable[Concatenate[Builder, Arguments], Result]) -> Callable[Arguments, Result]:
    """Let kernels call a function that writes LLVM instructions. They leave out its first argument."""
    _define(emit, _signature(emit, skipped=1), emit)
    return cast(Callable[Arguments, Result], emit)


def until_negative(step: Callable[[Source], int]) -> Callable[[Source], Iterator[int]]:
    """Let kernels loop over what the kernel `step` returns for a record. Numba's own generators would allocate."""
    signature = _signature(step)

    def advance(context: Any, b: Builder, _: Any, values: list[Value], result: Any) -> None:
        item = context.get_function(numba.typeof(step), signature)(b, values)
        result.set_valid(b.icmp_signed(">=", item, I64(0)))
        result.yield_(item)

    def items(source: Source) -> Iterator[int]:
        return iter(lambda: step(source), -1)

    lower_builtin("iternext", _ItemsType)(iternext_impl(RefType.UNTRACKED)(advance))
    _define(items, _numba_type(Iterator[int])(*signature.args), lambda b, source: source)
    return items


def call(b: Builder, name: str, result: Any, *values: Value) -> Value:
    kind = ir.FunctionType(result, [value.type for value in values])
    return b.call(cgutils.get_or_insert_function(b.module, kind, name), values)


def _define_operators() -> None:
    vector = _numba_type(Vector)
    for symbol, emit in (
        (operator.add, ir.IRBuilder.fadd),
        (operator.sub, ir.IRBuilder.fsub),
        (operator.mul, ir.IRBuilder.fmul),
    ):
        _define(symbol, vector(vector, vector), emit)
    for pointer in map(_numba_type, cast(list[Any], Pointer.__subclasses__())):
        _define(operator.add, pointer(pointer, types.int64), lambda b, start, count: b.gep(start, [count]))


_define_operators()
