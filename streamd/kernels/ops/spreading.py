"""Spreads a row's large channels over all the others with a Hadamard transform, and then quantises it.

The weights are spread in the same way, so the product is unchanged. The transform mixes blocks whose length is the
largest power of two that divides the row's. A program gives `put` each vector of a row, and then calls `take_row`.
"""

from collections.abc import Callable

from streamd.kernels.codegen.intrinsics import (
    bytes_of_halves,
    fma,
    load,
    load_halves,
    pick,
    prefetch_bytes,
    read,
    root,
    single,
    splat,
    store,
    total,
    write,
)
from streamd.kernels.codegen.language import FLOATS, I64, Builder, Scalar, Vector, call, entry, kernel, primitive
from streamd.kernels.layout import LANES, ROW_GAP, Linear, Thread
from streamd.kernels.ops.phases import share
from streamd.kernels.ops.quantising import NORM_EPSILON, quantise_row, quantise_wide_row
from streamd.kernels.records import Float32s

ROWS_PER_ITEM = 2


@primitive
def _mix_lanes(b: Builder, x: Vector) -> Vector:
    for distance in (1, 2, 4, 8):
        signs = FLOATS([-1.0 if lane & distance else 1.0 for lane in range(LANES)])
        x = call(b, "llvm.fma.v16f32", FLOATS, x, signs, pick(b, x, (lane ^ distance for lane in range(LANES))))
    return x


def _pass_of(radix: int) -> Callable[[Float32s, int, int], int]:
    """Make a kernel that mixes blocks of `span` floats, `radix` at a time, while it can. It returns their new span."""

    @primitive
    def butterflies(b: Builder, first: Float32s, span: int) -> None:
        places = [b.gep(first, [b.mul(span, I64(index))]) for index in range(radix)]
        vectors = [read(b, FLOATS, place) for place in places]
        for _ in range(radix.bit_length() - 1):
            pairs = list(zip(vectors[::2], vectors[1::2], strict=True))
            vectors = [combine(*pair) for combine in (b.fadd, b.fsub) for pair in pairs]
        for place, vector in zip(places, vectors, strict=True):
            write(b, place, vector)

    @kernel
    def mix(line: Float32s, size: int, span: int) -> int:
        while size & (radix * span - 1) == 0:
            block = 0
            while block < size:
                for index in range(block, block + span, LANES):
                    butterflies(line + index, span)
                block += radix * span
            span *= radix
        return span

    return mix


_mix_eights, _mix_fours, _mix_twos = _pass_of(8), _pass_of(4), _pass_of(2)


@kernel
def _mix_vectors(line: Float32s, size: int) -> None:
    _mix_twos(line, size, _mix_fours(line, size, _mix_eights(line, size, LANES)))


@kernel
def put(thread: Thread, linear: Linear, index: int, x: Vector) -> None:
    store(thread.scratch.spread + index, _mix_lanes(x * load(linear.gains + index)))


@kernel
def take_row(thread: Thread, linear: Linear, row: int) -> None:
    line, size = thread.scratch.spread, linear.matrix.inputs
    _mix_vectors(line, size)
    if linear.matrix.bits == 16:
        quantise_wide_row(thread.workspace, row, line, size)
    else:
        quantise_row(thread.workspace, row, line, size, False)


@kernel
def mean_of(source: Float32s, size: int) -> Vector:
    even = odd = splat(0)
    for index in range(0, size, 2 * LANES):
        even, odd = even + load(source + index), odd + load(source + index + LANES)
    return splat(total(even + odd) / single(size))


@kernel
def inverse_deviation(source: Float32s, size: int, mean: Vector) -> Scalar:
    even = odd = splat(0)
    for index in range(0, size, 2 * LANES):
        first, second = load(source + index) - mean, load(source + index + LANES) - mean
        even, odd = fma(first, first, even), fma(second, second, odd)
    return single(1) / root(total(even + odd) / single(size) + single(NORM_EPSILON))


@kernel
def take_normalised_row(thread: Thread, linear: Linear, row: int) -> None:
    """From the residual stream. Layer normalisation's gain and bias are folded into `linear`."""
    width = thread.workspace.width
    source = thread.workspace.residual + row * (width + ROW_GAP)
    mean = mean_of(source, width)
    gain, line = splat(inverse_deviation(source, width, mean)), thread.scratch.spread
    for index in range(0, width, LANES):
        normal = (load(source + index) - mean) * gain
        store(line + index, _mix_lanes(fma(normal, load(linear.gains + index), load(linear.shifts + index))))
    take_row(thread, linear, row)


@kernel
def take_normalised(thread: Thread, linear: Linear) -> None:
    for item in share(thread, -(-thread.rows // ROWS_PER_ITEM)):
        for row in range(item * ROWS_PER_ITEM, min(thread.rows, (item + 1) * ROWS_PER_ITEM)):
            take_normalised_row(thread, linear, row)


@kernel
def take(thread: Thread, linear: Linear, source: Float32s, stride: int) -> None:
    for item in share(thread, -(-thread.rows // ROWS_PER_ITEM)):
        for row in range(item * ROWS_PER_ITEM, min(thread.rows, (item + 1) * ROWS_PER_ITEM)):
            for index in range(0, linear.matrix.inputs, LANES):
                put(thread, linear, index, load(source + row * stride + index))
            take_row(thread, linear, row)


@kernel
def take_hidden(thread: Thread, linear: Linear) -> None:
    size = linear.matrix.inputs
    for item in share(thread, -(-thread.rows // ROWS_PER_ITEM)):
        for row in range(item * ROWS_PER_ITEM, min(thread.rows, (item + 1) * ROWS_PER_ITEM)):
            source = thread.workspace.hidden + row * (size + ROW_GAP)
            for index in range(0, size, 2 * LANES):
                prefetch_bytes(bytes_of_halves(source + (size + ROW_GAP + index)))
                put(thread, linear, index, load_halves(source + index))
                put(thread, linear, index + LANES, load_halves(source + index + LANES))
            take_row(thread, linear, row)


@entry
def spread_weights(weights: Float32s, outputs: int, size: int, gains: Float32s) -> None:
    """Give each input its gain, and spread each output's weights where they lie."""
    for output in range(outputs):
        line = weights + output * size
        for index in range(0, size, LANES):
            store(line + index, _mix_lanes(load(line + index) * load(gains + index)))
        _mix_vectors(line, size)
