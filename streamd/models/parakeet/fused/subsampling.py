"""From mels to frames: three convolutions that each halve an image of [lines, bins, channels], and a linear layer."""

from streamd.kernels.codegen.intrinsics import fma, larger, load, splat, store
from streamd.kernels.codegen.language import Vector, kernel
from streamd.kernels.layout import LANES, ROW_GAP, Linear, Thread
from streamd.kernels.ops.phases import share
from streamd.kernels.ops.products import product, product_with
from streamd.kernels.ops.spreading import put, take, take_row
from streamd.kernels.records import Float32s
from streamd.models.parakeet.fused.layout import (
    FLAT,
    IMAGE,
    PIECE_ROWS,
    SIDE,
    ConformerBatch,
    ConformerMember,
    Filters,
    Subsampling,
)


@kernel
def relu(x: Vector) -> Vector:
    return larger(x, splat(0))


_product_relu = product_with(relu)


@kernel
def _add_taps(sums: Vector, taps: Float32s, left: Vector, middle: Vector, right: Vector) -> Vector:
    return fma(right, load(taps + 2 * LANES), fma(middle, load(taps + LANES), fma(left, load(taps), sums)))


@kernel
def _first_line(stages: Subsampling, mels: Float32s, out: Float32s) -> None:
    """One line of the first image, from three padded lines of mels."""
    channels, stride, biases = stages.channels, stages.mel_bins + 1, stages.first.biases
    for column in range(stages.mel_bins // 2):
        above, level, below = mels + 2 * column, mels + 2 * column + stride, mels + 2 * column + 2 * stride
        top = splat(above[0]), splat(above[1]), splat(above[2])
        middle = splat(level[0]), splat(level[1]), splat(level[2])
        bottom = splat(below[0]), splat(below[1]), splat(below[2])
        taps, target = stages.first.taps, out + column * channels
        for channel in range(0, channels, LANES):
            sums = _add_taps(load(biases + channel), taps, *top)
            sums = _add_taps(sums, taps + SIDE * LANES, *middle)
            store(target + channel, relu(_add_taps(sums, taps + 2 * SIDE * LANES, *bottom)))
            taps = taps + SIDE * SIDE * LANES


@kernel
def _take_line(
    thread: Thread, filters: Filters, mix: Linear, image: Float32s, bins: int, top: int, first_row: int
) -> None:
    """Filter three lines of `bins`, of which those before `top` are padding. Each bin of the result is a row."""
    channels = mix.matrix.inputs
    for column in range(bins // 2):
        for channel in range(0, channels, LANES):
            sums = load(filters.biases + channel)
            for line in range(top, SIDE):
                source = image + (line * bins + 2 * column) * channels + channel
                left = load(source + -channels) if column else splat(0)
                taps = filters.taps + (channel * SIDE + line * LANES) * SIDE
                sums = _add_taps(sums, taps, left, load(source), load(source + channels))
            put(thread, mix, channel, sums)
        take_row(thread, mix, first_row + column)


@kernel
def _subsample_piece(thread: Thread, stages: Subsampling, member: ConformerMember, start: int, rows: int) -> None:
    """Line n of each image comes from the lines 2n - 1 to 2n + 1 of the one before, whose line -1 is padding."""
    buffers, channels, bins, frame = thread.workspace.buffers, stages.channels, stages.mel_bins, member.lead + start
    padded, first_image = int(frame == 0), thread.scratch.spare
    lines = 2 * rows + 1 - padded
    for item in share(thread, lines):
        line = 2 * frame - 1 + padded + item
        for index in range(int(line == 0), SIDE):
            mels = member.mels + 2 * (2 * line - 1 + index) * (bins + 1)
            _first_line(stages, mels, first_image + index * (bins // 2) * channels)
        _take_line(thread, stages.second, stages.second_mix, first_image, bins // 2, line == 0, item * (bins // 4))
    line_size = bins // 4 * channels
    _product_relu(thread, stages.second_mix.matrix, lines * (bins // 4), buffers[IMAGE] + padded * line_size, channels)
    for row in share(thread, rows):
        image = buffers[IMAGE] + 2 * row * line_size
        _take_line(thread, stages.third, stages.third_mix, image, bins // 4, frame + row == 0, row * (bins // 8))
    out = buffers[FLAT] + (member.first_row + start) * stages.output.matrix.inputs
    _product_relu(thread, stages.third_mix.matrix, rows * (bins // 8), out, channels)


@kernel
def subsample(thread: Thread, batch: ConformerBatch, stages: Subsampling) -> None:
    workspace = thread.workspace
    for index in range(batch.member_count):
        member = batch.members[index]
        for start in range(0, member.rows, PIECE_ROWS):
            _subsample_piece(thread, stages, member, start, min(PIECE_ROWS, member.rows - start))
    take(thread, stages.output, workspace.buffers[FLAT], stages.output.matrix.inputs)
    product(thread, stages.output.matrix, thread.rows, workspace.residual, workspace.width + ROW_GAP)
