"""Operations on vectors of 16 floats, written as LLVM instructions that belong to no one processor.

Each one rounds as IEEE 754 says and adds in a fixed order, so it gives the same bits on every instruction set.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, cast

from llvmlite import ir

from streamd.kernels.codegen.language import (
    F32,
    FLOATS,
    I8,
    I16,
    I32,
    I64,
    INTS,
    Builder,
    Integer,
    Scalar,
    Value,
    Vector,
    call,
    primitive,
)
from streamd.kernels.layout import BITS_PER_NAT, LANES
from streamd.kernels.records import Float16s, Float32s, Int8s, Int16s, Int32s, Int64s
from streamd.kernels.targets import NAP

LOWEST = -1e30

_HALVES = ir.VectorType(ir.HalfType(), LANES)
_ROUNDER = 1.5 * 2**23  # Adding this leaves the nearest whole number in a float's lowest bits.
_MANTISSA_BITS = 23
_LEAST_POWER = -60.0  # Smaller powers of two count as zero, which keeps slow denormal numbers out of later products.
_GREATEST_POWER = 30.0  # Where a sigmoid stops falling, for the same reason.
_GELU_REACH = 6.0  # Beyond this, GELU is max(x, 0).
# Minimax fits, highest power first. Both leave errors below 1e-4, which is a hundredth of an 8-bit level.
_EXP2_FIT = (0.055171874, 0.24261164, 0.693261, 0.99992804)  # 2^x from -0.5 to 0.5
_TAIL_FIT = (-0.025485123, -0.49650477, -1.1318134, -1.0027514)  # log2 of the normal distribution's tail from 0 to 6


def read(b: Builder, kind: Any, address: Value) -> Value:
    return b.load(b.bitcast(address, kind.as_pointer()), align=1)


def write(b: Builder, address: Value, value: Value) -> None:
    b.store(value, b.bitcast(address, value.type.as_pointer()), align=1)


def pick(b: Builder, vector: Value, lanes: Iterable[int]) -> Value:
    chosen = list(lanes)
    return b.shuffle_vector(vector, vector, ir.VectorType(I32, len(chosen))(chosen))


def repeat(b: Builder, value: Value, count: int = LANES) -> Value:
    return pick(b, b.insert_element(ir.VectorType(value.type, count)(ir.Undefined), value, I32(0)), [0] * count)


def fetch_early(b: Builder, address: Value) -> None:
    """Ask for a line to be read into the second-level cache. The address need not be valid."""
    call(b, "llvm.prefetch.p0", ir.VoidType(), b.bitcast(address, I8.as_pointer()), I32(0), I32(2), I32(1))


def _floats(value: float) -> Value:
    return FLOATS([value] * LANES)


def _fma(b: Builder, x: Value, y: Value, z: Value) -> Value:
    return call(b, "llvm.fma.v16f32", FLOATS, x, y, z)


def _larger(b: Builder, x: Value, y: Value) -> Value:
    return b.select(b.fcmp_ordered(">", x, y), x, y)


def _across(b: Builder, x: Value, combine: Callable[[Value, Value], Value]) -> Value:
    while half := x.type.count // 2:
        x = combine(pick(b, x, range(half)), pick(b, x, range(half, 2 * half)))
    return b.extract_element(x, I32(0))


def _polynomial(b: Builder, x: Value, terms: tuple[float, ...]) -> Value:
    result = _floats(terms[0])
    for term in terms[1:]:
        result = _fma(b, result, x, _floats(term))
    return result


def _power_of_two(b: Builder, x: Value) -> Value:
    """A polynomial gives the power of x's fraction, and x's whole part is added to that number's exponent."""
    rounded = b.fadd(x, _floats(_ROUNDER))
    power = _polynomial(b, b.fsub(x, b.fsub(rounded, _floats(_ROUNDER))), _EXP2_FIT)
    exponent = b.shl(b.bitcast(rounded, INTS), INTS([_MANTISSA_BITS] * LANES))
    return b.bitcast(b.add(b.bitcast(power, INTS), exponent), FLOATS)


def _levels(b: Builder, x: Value, gain: Value, kind: Any) -> Value:
    return b.trunc(b.bitcast(_fma(b, x, gain, _floats(_ROUNDER)), INTS), ir.VectorType(kind, LANES))


@primitive
def single(b: Builder, x: float) -> Scalar:
    """A number in single precision. Numba takes a bare constant for a double, and then computes in doubles."""
    return x


@primitive
def splat(b: Builder, x: float) -> Vector:
    return repeat(b, x)


@primitive
def load(b: Builder, source: Float32s) -> Vector:
    return read(b, FLOATS, source)


@primitive
def load_sums(b: Builder, source: Int32s) -> Vector:
    return b.sitofp(read(b, INTS, source), FLOATS)


@primitive
def load_bytes(b: Builder, source: Int8s) -> Vector:
    return b.sitofp(read(b, ir.VectorType(I8, LANES), source), FLOATS)


@primitive
def load_halves(b: Builder, source: Float16s) -> Vector:
    return b.fpext(read(b, _HALVES, source), FLOATS)


@primitive
def store(b: Builder, target: Float32s, x: Vector) -> None:
    write(b, target, x)


@primitive
def store_halves(b: Builder, target: Float16s, x: Vector) -> None:
    write(b, target, b.fptrunc(x, _HALVES))


@primitive
def store_bytes(b: Builder, target: Int8s, x: Vector, gain: Vector) -> None:
    """Store the nearest whole numbers to x times gain, which must fit."""
    write(b, target, _levels(b, x, gain, I8))


@primitive
def store_words(b: Builder, target: Int16s, x: Vector, gain: Vector) -> None:
    write(b, target, _levels(b, x, gain, I16))


@primitive
def store_alternate_words(b: Builder, target: Int16s, odd: int, x: Vector, gain: Vector) -> None:
    """Store levels in the even or the odd ones of 32 words, and keep the others."""
    shift = repeat(b, b.trunc(b.mul(odd, I64(16)), I32))
    kept = b.and_(read(b, INTS, target), b.lshr(INTS([-1 << 16] * LANES), shift))
    write(b, target, b.or_(kept, b.shl(b.zext(_levels(b, x, gain, I16), INTS), shift)))


@primitive
def fma(b: Builder, x: Vector, y: Vector, z: Vector) -> Vector:
    """x * y + z, rounded once."""
    return _fma(b, x, y, z)


@primitive
def larger(b: Builder, x: Vector, y: Vector) -> Vector:
    """Where x is not a number, the result is y."""
    return _larger(b, x, y)


@primitive
def magnitude(b: Builder, x: Vector) -> Vector:
    return call(b, "llvm.fabs.v16f32", FLOATS, x)


@primitive
def total(b: Builder, x: Vector) -> Scalar:
    return _across(b, x, b.fadd)


@primitive
def largest(b: Builder, x: Vector) -> Scalar:
    return _across(b, x, partial(_larger, b))


@primitive
def root(b: Builder, x: float) -> Scalar:
    return call(b, "llvm.sqrt.f32", F32, x)


@primitive
def pair_totals(b: Builder, x: Vector) -> Vector:
    """In each lane, the sum of the eight lanes that are in the same half of their group of four."""
    for distance in (8, 4, 1):
        x = b.fadd(x, pick(b, x, (lane ^ distance for lane in range(LANES))))
    return x


@primitive
def keep_first(b: Builder, x: Vector, count: int) -> Vector:
    """Make every lane from `count` on hugely negative."""
    return b.select(b.icmp_signed("<", INTS(list(range(LANES))), repeat(b, b.trunc(count, I32))), x, _floats(LOWEST))


@primitive
def exp2(b: Builder, x: Vector) -> Vector:
    """For x up to 0. A hidden cell gets exactly zero, so that whatever it holds leaves no trace."""
    return b.select(b.fcmp_ordered(">", x, _floats(_LEAST_POWER)), _power_of_two(b, x), _floats(0))


@primitive
def gelu(b: Builder, x: Vector) -> Vector:
    """GELU is max(x, 0) less |x| times the normal distribution's tail beyond |x|."""
    size = call(b, "llvm.fabs.v16f32", FLOATS, x)
    size = b.select(b.fcmp_ordered("<", size, _floats(_GELU_REACH)), size, _floats(_GELU_REACH))
    return _fma(b, b.fneg(size), _power_of_two(b, _polynomial(b, size, _TAIL_FIT)), _larger(b, x, _floats(0)))


def _over_logistic(b: Builder, numerator: Value, x: Value) -> Value:
    power = _larger(b, b.fmul(x, _floats(-float(BITS_PER_NAT))), _floats(_LEAST_POWER))
    power = b.select(b.fcmp_ordered("<", power, _floats(_GREATEST_POWER)), power, _floats(_GREATEST_POWER))
    return b.fdiv(numerator, b.fadd(_power_of_two(b, power), _floats(1)))


@primitive
def sigmoid(b: Builder, x: Vector) -> Vector:
    return _over_logistic(b, _floats(1), x)


@primitive
def silu(b: Builder, x: Vector) -> Vector:
    return _over_logistic(b, x, x)


@primitive
def prefetch(b: Builder, source: Float32s) -> None:
    fetch_early(b, source)


@primitive
def prefetch_bytes(b: Builder, source: Int8s) -> None:
    fetch_early(b, source)


@primitive
def bytes_of_floats(b: Builder, source: Float32s) -> Int8s:
    return cast(Int8s, b.bitcast(source, I8.as_pointer()))


@primitive
def bytes_of_halves(b: Builder, source: Float16s) -> Int8s:
    return cast(Int8s, b.bitcast(source, I8.as_pointer()))


@primitive
def as_words(b: Builder, source: Int8s) -> Int16s:
    return cast(Int16s, b.bitcast(source, I16.as_pointer()))


@primitive
def as_pairs(b: Builder, source: Int16s) -> Int32s:
    return cast(Int32s, b.bitcast(source, I32.as_pointer()))


@primitive
def as_floats(b: Builder, source: Int16s) -> Float32s:
    return cast(Float32s, b.bitcast(source, F32.as_pointer()))


@primitive
def observe(b: Builder, counter: Int64s) -> Integer:
    """Read a shared counter, and see all that its writers did before they raised it."""
    return b.load_atomic(counter, "acquire", 8)


@primitive
def increment(b: Builder, counter: Int64s) -> None:
    b.atomic_rmw("add", counter, I64(1), "release")


@primitive
def increment_from(b: Builder, counter: Int64s, expected: int) -> bool:
    """Raise a shared counter by one, unless another thread has changed it."""
    return cast(bool, b.extract_value(b.cmpxchg(counter, expected, b.add(expected, I64(1)), "acq_rel", "acquire"), 1))


@primitive
def nap(b: Builder) -> None:
    """Give up the core for as short a time as the system allows."""
    call(b, NAP, I32, I32(1))
