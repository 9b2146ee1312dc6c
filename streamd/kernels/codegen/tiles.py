"""The fast versions of the loops in `plain`, which keep a tile's sums in registers. Addresses here count in bytes."""

import inspect
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from llvmlite import ir
from numba.core import cgutils

from streamd.kernels.codegen import plain
from streamd.kernels.codegen.emitter import Number, loop, unrolled
from streamd.kernels.codegen.instructions import InstructionSet, Step
from streamd.kernels.codegen.intrinsics import fetch_early, pick, read, repeat, write
from streamd.kernels.codegen.language import I8, I16, I32, I64, Builder, Value, call
from streamd.kernels.layout import (
    HEAD_WIDTHS,
    LANES,
    PANEL,
    RUN,
    SKETCH_STEPS,
    SPIN_SUMS,
    STEP_BYTES,
    STRIPS,
    TILE_ROWS,
    WEIGHT_OFFSET,
    page_words,
)

_VALUE_STEPS, _RUN_STEPS = LANES // 2, RUN // 4
_SPARSE_STEPS = 4
_SKETCH_RUN_LINES = 4  # That is 32 products of at most 3 times 127 in each 16-bit sum.


class _Tile:
    """The sums of a fixed number of rows, for as many strips as the registers hold."""

    def __init__(self, b: Builder, isa: InstructionSet, rows: int) -> None:
        self.b, self.isa, self.rows = b, isa, rows
        self._kind = ir.VectorType(I32, isa.lanes)
        self._parts = range(0, STEP_BYTES, 4 * isa.lanes)
        registers = isa.strips * len(self._parts)
        self._sums = [[cgutils.alloca_once(b, self._kind) for _ in range(registers)] for _ in range(rows)]

    @contextmanager
    def strips(self) -> Iterator[list[Number]]:
        """Go through a panel in as few turns as possible. Gives the numbers of this turn's strips."""
        with loop(self.b, STRIPS // self.isa.strips) as turn:
            yield [turn * self.isa.strips + index for index in range(self.isa.strips)]

    def steps(self, count: Number | int) -> Iterator[Number]:
        return unrolled(self.b, count, self.isa.copies)

    def _four_bytes(self, address: Number) -> Value:
        return repeat(self.b, read(self.b, I32, address.value), self.isa.lanes)

    def clear(self) -> None:
        for sums in self._sums:
            for register in sums:
                self.b.store(self._kind(None), register)

    def start_from(self, left: Number, stride: Number) -> None:
        for row, sums in enumerate(self._sums):
            first = self._four_bytes(left + stride * row)
            for register in sums:
                self.b.store(first, register)

    def add(
        self, step: Step, left: Number, stride: Number | int, strips: Sequence[Number], two_bits_from: int | None = None
    ) -> None:
        b = self.b
        columns = [read(b, self._kind, (strip + part).value) for strip in strips for part in self._parts]
        if two_bits_from is not None:
            shift, mask = (self._kind([each] * self.isa.lanes) for each in (two_bits_from, 0x0303_0303))
            columns = [b.and_(b.lshr(column, shift), mask) for column in columns]
        for row, sums in enumerate(self._sums):
            inputs = self._four_bytes(left + stride * row)
            for column, register in zip(columns, sums, strict=True):
                b.store(step(b, b.load(register), column, inputs), register)

    def _places(self, out: Number, stride: Number | int) -> Iterator[tuple[Value, Value]]:
        for row, sums in enumerate(self._sums):
            for index, register in enumerate(sums):
                yield (out + stride * row + 4 * self.isa.lanes * index).value, self.b.load(register)

    def store(self, out: Number, stride: Number | int) -> None:
        for place, sums in self._places(out, stride):
            write(self.b, place, sums)

    def widen_into(self, out: Number, stride: int) -> None:
        assert self.isa.widen
        for place, sums in self._places(out, stride):
            # Widening comes before the load, or AVX2 would need one register more than it has.
            widened = self.isa.widen(self.b, sums)
            write(self.b, place, self.b.add(widened, read(self.b, self._kind, place)))


def _multiply_bytes(tile: _Tile, *arguments: Number) -> None:
    """Among many rows each tile has little to prefetch, and is faster without the instructions that would repeat."""
    if tile.rows < TILE_ROWS:
        _multiply_bytes_fetching(tile, 1, *arguments)
        return
    is_slow = tile.b.icmp_signed("<=", arguments[-1].value, I64(STEP_BYTES // _SPARSE_STEPS))
    with tile.b.if_else(is_slow) as branches:
        for branch, every in zip(branches, (_SPARSE_STEPS, 1), strict=True):
            with branch:
                _multiply_bytes_fetching(tile, every, *arguments)


def _multiply_bytes_fetching(tile: _Tile, every: int, *arguments: Number) -> None:
    """It prefetches at one in `every` of the steps of the strips."""
    levels, stride, panel, size, sums, ahead, pace = arguments
    b, steps, offsets, written = tile.b, size // 4, levels + size, itertools.count()

    def add(step: Number) -> None:
        for index in range(len(strips)):
            if next(written) % every == 0:
                fetch_early(b, (ahead + (strips[0] * steps + step * len(strips) + index) * pace).value)
        columns = [panel + (strip * steps + step) * STEP_BYTES for strip in strips]
        tile.add(tile.isa.add_bytes, levels + step * 4, stride, columns)

    with tile.strips() as strips:
        out = sums + strips[0] * STEP_BYTES
        if not tile.isa.widen:
            tile.start_from(offsets, stride)
            for step in tile.steps(steps):
                add(step)
            tile.store(out, 4 * PANEL)
            return
        tile.clear()
        tile.store(out, 4 * PANEL)
        with loop(b, size // RUN) as run:
            tile.start_from(offsets + run * 4, stride)
            for step in tile.steps(_RUN_STEPS):
                add(run * _RUN_STEPS + step)
            tile.widen_into(out, 4 * PANEL)


def _multiply_sketch(
    tile: _Tile, levels: Number, stride: Number, panel: Number, size: Number, sums: Number, ahead: Number, pace: Number
) -> None:
    b, lines = tile.b, size // (4 * SKETCH_STEPS)

    def add(line: Number) -> None:
        for strip in strips:
            fetch_early(b, (ahead + (strip * lines + line) * pace).value)
        columns = [panel + (strip * lines + line) * STEP_BYTES for strip in strips]
        for step in range(SKETCH_STEPS):
            inputs = levels + (line * SKETCH_STEPS + step) * 4
            tile.add(tile.isa.add_bytes, inputs, stride, columns, two_bits_from=2 * step)

    with tile.strips() as strips:
        out = sums + strips[0] * STEP_BYTES
        tile.clear()
        if not tile.isa.widen:
            with loop(b, lines) as line:
                add(line)
            tile.store(out, 4 * PANEL)
            return
        tile.store(out, 4 * PANEL)
        with loop(b, lines // _SKETCH_RUN_LINES) as run:
            tile.clear()
            with loop(b, _SKETCH_RUN_LINES) as line:
                add(run * _SKETCH_RUN_LINES + line)
            tile.widen_into(out, 4 * PANEL)


def _multiply_words(
    tile: _Tile, levels: Number, stride: Number, panel: Number, size: Number, sums: Number, ahead: Number, pace: Number
) -> None:
    steps = size // 2
    with tile.strips() as strips:
        tile.clear()
        for step in tile.steps(steps):
            for strip in strips:
                fetch_early(tile.b, (ahead + (strip * steps + step) * pace).value)
            columns = [panel + (strip * steps + step) * STEP_BYTES for strip in strips]
            tile.add(tile.isa.add_words, levels + step * 4, stride * 2, columns)
        tile.store(sums + strips[0] * STEP_BYTES, 4 * PANEL)


def _page_offset(b: Builder, pages: Number, index: Number, words: Number | int) -> Number:
    return Number(b, read(b, I64, (pages + index * 8).value)) * (words * 2)


def _multiply_keys(tile: _Tile, queries: Number, width: Number, *rest: Number) -> None:
    """Each width of head gets its own loop, as constant strides are faster."""
    for known in HEAD_WIDTHS:
        with tile.b.if_then(tile.b.icmp_signed("==", width.value, I64(known))):
            _multiply_keys_of(tile, queries, known, *rest)


def _multiply_keys_of(
    tile: _Tile,
    queries: Number,
    width: int,
    head: Number,
    pages: Number,
    page_count: Number,
    scores: Number,
    stride: Number,
) -> None:
    """Each page is a strip. Its values and scales are prefetched meanwhile."""
    b, at_once, values_at = tile.b, tile.isa.strips, 2 * LANES * width
    with loop(b, (page_count + (at_once - 1)) // at_once) as turn:
        indices = [(turn * at_once + index).at_most(page_count + -1) for index in range(at_once)]
        strips = [head + _page_offset(b, pages, index, page_words(width)) for index in indices]
        for strip in strips:
            for line in (0, STEP_BYTES):
                fetch_early(b, (strip + 2 * values_at + line).value)
        tile.clear()
        for step in tile.steps(width // 2):
            columns = [strip + step * STEP_BYTES for strip in strips]
            for column in columns:
                fetch_early(b, (column + values_at).value)
            tile.add(tile.isa.add_words, queries + step * 4, 2 * width, columns)
        tile.store(scores + turn * at_once * STEP_BYTES, stride * 4)


def _multiply_values(
    tile: _Tile,
    weights: Number,
    stride: Number,
    panel: Number,
    words: Number,
    pages: Number,
    page_count: Number,
    sums: Number,
    ahead: Number,
) -> None:
    b = tile.b
    with tile.strips() as strips:
        tile.clear()
        with loop(b, page_count) as index:
            page = _page_offset(b, pages, index, words)
            for step in tile.steps(_VALUE_STEPS):
                offsets = [page + (strip * _VALUE_STEPS + step) * STEP_BYTES for strip in strips]
                for offset in offsets:
                    fetch_early(b, (ahead + offset).value)
                columns = [panel + offset for offset in offsets]
                tile.add(tile.isa.add_words, weights + (index * _VALUE_STEPS + step) * 4, stride * 2, columns)
        tile.store(sums + strips[0] * STEP_BYTES, 4 * PANEL)


def _prepare_row(b: Builder, isa: InstructionSet, levels: Number, size: Number) -> None:
    """Sums start from minus WEIGHT_OFFSET times the levels that they cover: a whole row's, or half a run's."""
    words, ints = ir.VectorType(I16, RUN), ir.VectorType(I32, RUN)
    row_sums = cgutils.alloca_once_value(b, ints(None))
    with loop(b, size // RUN) as run:
        inputs = read(b, ir.VectorType(I8, RUN), (levels + run * RUN).value)
        if isa.widen:
            sums = b.sext(inputs, words)
            for count in (16, 8, 4):
                sums = b.add(pick(b, sums, range(count)), pick(b, sums, range(count, 2 * count)))
            sums = b.add(pick(b, sums, (0, 2)), pick(b, sums, (1, 3)))
            write(b, (levels + size + run * 4).value, b.mul(sums, sums.type([-WEIGHT_OFFSET] * 2)))
        else:
            b.store(b.add(b.load(row_sums), b.sext(inputs, ints)), row_sums)
    if not isa.widen:
        whole = call(b, f"llvm.vector.reduce.add.v{RUN}i32", I32, b.load(row_sums))
        write(b, (levels + size).value, b.mul(whole, I32(-WEIGHT_OFFSET)))


def _spin(b: Builder, isa: InstructionSet, turns: Number, out: Number) -> None:
    """The multiply-adds of `multiply_bytes` on registers alone."""
    kind = ir.VectorType(I32, isa.lanes)
    starts = [read(b, kind, (out + STEP_BYTES * index).value) for index in range(SPIN_SUMS + 1)]
    operand, registers = starts[0], [cgutils.alloca_once_value(b, start) for start in starts[1:]]
    with loop(b, turns * (LANES // isa.lanes)):
        for register in registers:
            b.store(isa.add_bytes(b, b.load(register), operand, operand), register)
    for index, register in enumerate(registers):
        write(b, (out + STEP_BYTES * index).value, b.load(register))


def _begin(module: ir.Module, specification: Callable[..., None]) -> tuple[Builder, list[Number]]:
    """Start a function that has the name and the arguments of a plain one."""
    *kinds, _ = inspect.get_annotations(specification).values()
    signature = ir.FunctionType(ir.VoidType(), [I64 if kind is int else I8.as_pointer() for kind in kinds])
    function = ir.Function(module, signature, specification.__name__)
    function.attributes.add("noinline")
    b = ir.IRBuilder(function.append_basic_block())
    return b, [Number(b, argument) for argument in function.args]


def fast_loops(isa: InstructionSet) -> ir.Module:
    module = ir.Module()
    products: dict[Callable[..., None], Callable[..., None]] = {
        plain.multiply_bytes: _multiply_bytes,
        plain.multiply_sketch: _multiply_sketch,
        plain.multiply_words: _multiply_words,
        plain.multiply_keys: _multiply_keys,
        plain.multiply_values: _multiply_values,
    }
    for specification, emit in products.items():
        b, (rows, *arguments) = _begin(module, specification)
        for count in range(1, TILE_ROWS + 1):
            with b.if_then(b.icmp_signed("==", rows.value, I64(count))):
                emit(_Tile(b, isa, count), *arguments)
        b.ret_void()
    others: dict[Callable[..., None], Callable[..., None]] = {plain.prepare_row: _prepare_row, plain.spin: _spin}
    for specification, emit in others.items():
        b, arguments = _begin(module, specification)
        emit(b, isa, *arguments)
        b.ret_void()
    return module
