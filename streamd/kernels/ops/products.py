"""Multiplies the quantised rows by a matrix, a panel at a time, and finishes each tile while it is in the cache."""

from collections.abc import Callable

from streamd.kernels.codegen.intrinsics import (
    as_words,
    bytes_of_floats,
    bytes_of_halves,
    fma,
    load,
    load_sums,
    prefetch,
    prefetch_bytes,
    splat,
    store,
    store_halves,
)
from streamd.kernels.codegen.language import Vector, entry, kernel
from streamd.kernels.codegen.plain import multiply_bytes, multiply_sketch, multiply_words
from streamd.kernels.layout import LANES, PANEL, ROW_GAP, STEP_BYTES, TILE_ROWS, KvBatch, Matrix, Thread
from streamd.kernels.ops.kv_cache import head_state, prefetch_half_page, store_key, store_query, store_value
from streamd.kernels.ops.phases import finish, share
from streamd.kernels.ops.quantising import level_stride, quantise_row
from streamd.kernels.records import Float32s, Int8s

Activation = Callable[[Vector], Vector]
"""A kernel or a primitive."""


@kernel
def tile_rows(left: int) -> int:
    """How many of the rows that are left the next tile takes. The last two share, as a thin tile waits on loads."""
    if left >= 2 * TILE_ROWS:
        return TILE_ROWS
    return left if left <= TILE_ROWS else left // 2


@kernel
def _multiply_tile(thread: Thread, matrix: Matrix, panel: int, first: int, rows: int, leap: int) -> int:
    """Matrices lie in the order of their use, so each tile can prefetch its share of the panel `leap` further on."""
    size, count = matrix.inputs, tile_rows(rows - first)
    column_bytes, stride = size * matrix.bits // 8, level_stride(2 * size if matrix.bits == 16 else size)
    levels, weights = thread.workspace.levels + first * stride, matrix.levels + panel * PANEL * column_bytes
    start, end = STEP_BYTES * first // rows, STEP_BYTES * (first + count) // rows
    sums, ahead, pace = thread.scratch.sums, weights + (leap * PANEL + start) * column_bytes, end - start
    if first == 0:
        for column in range(0, PANEL, LANES):
            prefetch(matrix.scales + (panel + leap) * PANEL + column)
            prefetch(matrix.biases + (panel + leap) * PANEL + column)
    if matrix.bits == 8:
        multiply_bytes(count, levels, stride, weights, size, sums, ahead, pace)
    elif matrix.bits == 2:
        multiply_sketch(count, levels, stride, weights, size, sums, ahead, pace)
    else:
        multiply_words(count, as_words(levels), stride // 2, as_words(weights), size, sums, ahead, pace)
    return first + count


@kernel
def multiply_tile(thread: Thread, matrix: Matrix, panel: int, first: int, rows: int) -> int:
    """Sum the tile that starts at the row `first`, and return the row after it."""
    return _multiply_tile(thread, matrix, panel, first, rows, thread.count)


@kernel
def _prefetch_tile(place: Int8s, stride: int, size: int) -> None:
    """The weights have pushed a tile's destination out of the cache, so it is fetched while the tile is summed."""
    for row in range(TILE_ROWS):
        for line in range(0, size, STEP_BYTES):
            prefetch_bytes(place + row * stride + line)


@kernel
def tile_result(thread: Thread, matrix: Matrix, panel: int, first: int, row: int, column: int) -> Vector:
    """Sixteen outputs of the tile that has just been summed."""
    sums, output = load_sums(thread.scratch.sums + (row - first) * PANEL + column), panel * PANEL + column
    return fma(sums * splat(thread.workspace.scales[row]), load(matrix.scales + output), load(matrix.biases + output))


def product_with(activation: Activation) -> Callable[[Thread, Matrix, int, Float32s, int], None]:
    """Make a kernel that stores the activation of a product."""

    @kernel
    def product(thread: Thread, matrix: Matrix, rows: int, out: Float32s, stride: int) -> None:
        for panel in share(thread, matrix.panels):
            end = 0
            while end < rows:
                first, end = end, multiply_tile(thread, matrix, panel, end, rows)
                for row in range(first, end):
                    for column in range(0, PANEL, LANES):
                        result = tile_result(thread, matrix, panel, first, row, column)
                        store(out + row * stride + panel * PANEL + column, activation(result))

    return product


@kernel
def _identity(x: Vector) -> Vector:
    return x


product = product_with(_identity)


@kernel
def add_to_residual(thread: Thread, matrix: Matrix) -> None:
    rows, residual, stride = thread.rows, thread.workspace.residual, thread.workspace.width + ROW_GAP
    for panel in share(thread, matrix.panels):
        end = 0
        while end < rows:
            _prefetch_tile(bytes_of_floats(residual + end * stride + panel * PANEL), 4 * stride, 4 * PANEL)
            first, end = end, multiply_tile(thread, matrix, panel, end, rows)
            for row in range(first, end):
                out = residual + row * stride + panel * PANEL
                for column in range(0, PANEL, LANES):
                    store(out + column, load(out + column) + tile_result(thread, matrix, panel, first, row, column))


def expand_with(activation: Activation) -> Callable[[Thread, Matrix], None]:
    """Make a kernel for the first half of a feed-forward layer."""

    @kernel
    def expand(thread: Thread, matrix: Matrix) -> None:
        rows, hidden, stride = thread.rows, thread.workspace.hidden, matrix.panels * PANEL + ROW_GAP
        for panel in share(thread, matrix.panels):
            end = 0
            while end < rows:
                _prefetch_tile(bytes_of_halves(hidden + end * stride + panel * PANEL), 2 * stride, 2 * PANEL)
                first, end = end, multiply_tile(thread, matrix, panel, end, rows)
                for row in range(first, end):
                    out = hidden + row * stride + panel * PANEL
                    for column in range(0, PANEL, LANES):
                        store_halves(out + column, activation(tile_result(thread, matrix, panel, first, row, column)))

    return expand


@kernel
def project(thread: Thread, matrix: Matrix, batch: KvBatch, first_layer: int, has_queries: bool) -> None:
    """A matrix gives the queries, if it has them, and then any keys and values, for one layer after another."""
    workspace, rows, cells, values = thread.workspace, thread.rows, batch.cells, thread.scratch.values
    heads, width, parts = workspace.heads, workspace.head_width, workspace.head_width // PANEL
    for item in share(thread, matrix.panels // parts):
        tensor, head, end = item // heads - has_queries, item % heads, 0
        layer = first_layer + tensor // 2
        while end < rows:
            first, last = end, min(end + TILE_ROWS, rows) - 1
            if tensor >= 0 and (first == 0 or cells[last] % LANES < TILE_ROWS):
                state = head_state(workspace, batch.views[batch.owners[last]], layer, head)
                prefetch_half_page(workspace, state, cells[last], tensor % 2)
            for part in range(parts):
                leap = 1 if part < parts - 1 else (thread.count - 1) * parts + 1
                end = _multiply_tile(thread, matrix, item * parts + part, first, rows, leap)
                for row in range(first, end):
                    for column in range(0, PANEL, LANES):
                        result = tile_result(thread, matrix, item * parts + part, first, row, column)
                        store(values + (row - first) * width + part * PANEL + column, result)
            for row in range(first, end):
                source = values + (row - first) * width
                if tensor < 0:
                    store_query(workspace, head, row, source)
                    continue
                state = head_state(workspace, batch.views[batch.owners[row]], layer, head)
                if tensor % 2 == 0:
                    store_key(workspace, state, cells[row], source, thread.scratch.words)
                else:
                    store_value(workspace, state, cells[row], source)


@entry
def linear(thread: Thread, matrix: Matrix, source: Float32s, out: Float32s, outputs: int) -> None:
    """One product alone, with its quantising, for measuring its rate and for testing it."""
    for row in share(thread, thread.rows):
        quantise_row(thread.workspace, row, source + row * matrix.inputs, matrix.inputs, False)
    product(thread, matrix, thread.rows, out, outputs)
    finish(thread)
