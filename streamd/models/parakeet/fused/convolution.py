"""The convolution module, whose gated inputs are kept in each stream's ring."""

from streamd.kernels.codegen.intrinsics import fma, load, load_halves, sigmoid, silu, store, store_halves
from streamd.kernels.codegen.language import kernel
from streamd.kernels.layout import LANES, PANEL, Matrix, Thread
from streamd.kernels.ops.phases import share
from streamd.kernels.ops.products import multiply_tile, tile_result
from streamd.kernels.ops.spreading import ROWS_PER_ITEM, put, take_row
from streamd.kernels.records import Float16s
from streamd.models.parakeet.fused.layout import Conformer, ConformerBatch, ConformerMember

_HALF_PANEL = PANEL // 2


@kernel
def _gated(thread: Thread, member: ConformerMember, layer: int, cell: int) -> Float16s:
    return member.gated + (layer * member.seen.head_pages * LANES + cell) * thread.workspace.width


@kernel
def gate(thread: Thread, batch: ConformerBatch, matrix: Matrix, layer: int) -> None:
    for panel in share(thread, matrix.panels):
        end = 0
        while end < thread.rows:
            first, end = end, multiply_tile(thread, matrix, panel, end, thread.rows)
            for row in range(first, end):
                out = _gated(thread, batch.members[batch.kv.owners[row]], layer, batch.kv.cells[row])
                for column in range(0, _HALF_PANEL, LANES):
                    values = tile_result(thread, matrix, panel, first, row, column)
                    gates = tile_result(thread, matrix, panel, first, row, _HALF_PANEL + column)
                    store_halves(out + panel * _HALF_PANEL + column, values * sigmoid(gates))


@kernel
def _take_convolved_row(thread: Thread, batch: ConformerBatch, encoder: Conformer, layer: int, row: int) -> None:
    member, width, sums = batch.members[batch.kv.owners[row]], thread.workspace.width, thread.scratch.spare
    filters, mix = encoder.layers[layer].depthwise, encoder.layers[layer].mix
    earliest, so_far = member.first + row - member.first_row - encoder.taps // 2, filters.biases
    for frame in range(max(earliest, member.sees), min(earliest + encoder.taps, member.first + member.rows)):
        inputs = _gated(thread, member, layer, member.seen.pages[frame // LANES] * LANES + frame % LANES)
        taps = filters.taps + (frame - earliest) * width
        for index in range(0, width, LANES):
            store(sums + index, fma(load_halves(inputs + index), load(taps + index), load(so_far + index)))
        so_far = sums
    for index in range(0, width, LANES):
        put(thread, mix, index, silu(load(sums + index)))
    take_row(thread, mix, row)


@kernel
def take_convolved(thread: Thread, batch: ConformerBatch, encoder: Conformer, layer: int) -> None:
    for item in share(thread, -(-thread.rows // ROWS_PER_ITEM)):
        for row in range(item * ROWS_PER_ITEM, min(thread.rows, (item + 1) * ROWS_PER_ITEM)):
            _take_convolved_row(thread, batch, encoder, layer, row)
