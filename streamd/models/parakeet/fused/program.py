"""Parakeet's encoder, predictor and joiner, layer by layer. Only the compiler's process imports this."""

from streamd.kernels.codegen.intrinsics import fma, load, load_halves, sigmoid, silu, splat, store
from streamd.kernels.codegen.language import Vector, entry, kernel
from streamd.kernels.layout import LANES, PANEL, ROW_GAP, Linear, Matrix, Thread
from streamd.kernels.ops.phases import finish, share
from streamd.kernels.ops.products import add_to_residual, expand_with, multiply_tile, product, project, tile_result
from streamd.kernels.ops.spreading import (
    ROWS_PER_ITEM,
    inverse_deviation,
    mean_of,
    put,
    take,
    take_hidden,
    take_normalised,
    take_normalised_row,
    take_row,
)
from streamd.kernels.records import Float32s
from streamd.models.parakeet.fused.attention import attend
from streamd.models.parakeet.fused.convolution import gate, take_convolved
from streamd.models.parakeet.fused.layout import (
    Conformer,
    ConformerBatch,
    ConformerLayer,
    FeedForward,
    Predictions,
    Predictor,
)
from streamd.models.parakeet.fused.subsampling import relu, subsample

_expand = expand_with(silu)


@kernel
def _feed_forward(thread: Thread, module: FeedForward) -> None:
    """Its rows have been taken."""
    _expand(thread, module.expand.matrix)
    take_hidden(thread, module.contract)
    add_to_residual(thread, module.contract.matrix)


@kernel
def _close(thread: Thread, layer: ConformerLayer, following: Linear) -> None:
    """Normalise the residual stream itself, and take its rows for the next layer."""
    width = thread.workspace.width
    for item in share(thread, -(-thread.rows // ROWS_PER_ITEM)):
        for row in range(item * ROWS_PER_ITEM, min(thread.rows, (item + 1) * ROWS_PER_ITEM)):
            line = thread.workspace.residual + row * (width + ROW_GAP)
            mean = mean_of(line, width)
            gain = splat(inverse_deviation(line, width, mean))
            for index in range(0, width, LANES):
                normal = (load(line + index) - mean) * gain
                store(line + index, fma(normal, load(layer.gains + index), load(layer.shifts + index)))
            take_normalised_row(thread, following, row)


@entry
def encode(thread: Thread, batch: ConformerBatch, encoder: Conformer, out: Float32s) -> None:
    subsample(thread, batch, encoder.subsampling)
    take_normalised(thread, encoder.layers[0].before.expand)
    for index in range(encoder.depth):
        layer = encoder.layers[index]
        _feed_forward(thread, layer.before)

        take_normalised(thread, layer.project)
        project(thread, layer.project.matrix, batch.kv, index, True)
        attend(thread, batch, encoder, index)
        take(thread, layer.merge, thread.workspace.mixed, thread.workspace.width + ROW_GAP)
        add_to_residual(thread, layer.merge.matrix)

        take_normalised(thread, layer.gate)
        gate(thread, batch, layer.gate.matrix, index)
        take_convolved(thread, batch, encoder, index)
        add_to_residual(thread, layer.mix.matrix)

        take_normalised(thread, layer.after.expand)
        _feed_forward(thread, layer.after)
        if index + 1 < encoder.depth:
            _close(thread, layer, encoder.layers[index + 1].before.expand)
    # The last closing normalisation is folded into the output's weights.
    take_normalised(thread, encoder.output)
    product(thread, encoder.output.matrix, thread.rows, out, encoder.output.matrix.panels * PANEL)
    finish(thread)


@kernel
def _only_sum(thread: Thread, linear: Linear) -> None:
    for panel in share(thread, linear.matrix.panels):
        end = 0
        while end < thread.rows:
            end = multiply_tile(thread, linear.matrix, panel, end, thread.rows)


@entry
def only_multiply(thread: Thread, encoder: Conformer) -> None:
    """The layers' products with nothing around them, for timing."""
    for index in range(encoder.depth):
        layer = encoder.layers[index]
        _only_sum(thread, layer.before.expand)
        _only_sum(thread, layer.before.contract)
        _only_sum(thread, layer.project)
        _only_sum(thread, layer.merge)
        _only_sum(thread, layer.gate)
        _only_sum(thread, layer.mix)
        _only_sum(thread, layer.after.expand)
        _only_sum(thread, layer.after.contract)
    finish(thread)


@entry
def only_attend(thread: Thread, batch: ConformerBatch, encoder: Conformer) -> None:
    """The layers' attention with nothing around it, for timing."""
    for index in range(encoder.depth):
        attend(thread, batch, encoder, index)
    finish(thread)


@kernel
def _tanh(x: Vector) -> Vector:
    return fma(sigmoid(x + x), splat(2), splat(-1))


@kernel
def _step_cells(thread: Thread, matrix: Matrix, before: Float32s, after: Float32s, stride: int) -> None:
    """One layer of the LSTM. `before` and `after` are the first row's hidden values, which its cells follow."""
    for panel in share(thread, matrix.panels):
        end = 0
        while end < thread.rows:
            first, end = end, multiply_tile(thread, matrix, panel, end, thread.rows)
            for row in range(first, end):
                write = sigmoid(tile_result(thread, matrix, panel, first, row, 0))
                keep = sigmoid(tile_result(thread, matrix, panel, first, row, LANES))
                new = _tanh(tile_result(thread, matrix, panel, first, row, 2 * LANES))
                show = sigmoid(tile_result(thread, matrix, panel, first, row, 3 * LANES))
                hidden = row * stride + panel * LANES
                cells = fma(keep, load(before + hidden + matrix.panels * LANES), write * new)
                store(after + hidden + matrix.panels * LANES, cells)
                store(after + hidden, show * _tanh(cells))


@entry
def predict(thread: Thread, predictor: Predictor, rows: Predictions) -> None:
    width, stride = predictor.width, 2 * predictor.depth * predictor.width
    for layer in range(predictor.depth):
        linear, before, after = predictor.layers[layer], rows.before + 2 * layer * width, rows.after + 2 * layer * width
        for row in share(thread, thread.rows):
            for index in range(0, width, LANES):
                if layer == 0:
                    put(thread, linear, index, load_halves(predictor.embeddings + rows.tokens[row] * width + index))
                else:
                    put(thread, linear, index, load(after + (row * stride - 2 * width + index)))
                put(thread, linear, width + index, load(before + row * stride + index))
            take_row(thread, linear, row)
        _step_cells(thread, linear.matrix, before, after, stride)
    take(thread, predictor.output, rows.after + (stride - 2 * width), stride)
    product(thread, predictor.output.matrix, thread.rows, rows.outputs, width)
    finish(thread)


@entry
def join(thread: Thread, head: Linear, sums: Float32s, logits: Float32s) -> None:
    width = head.matrix.inputs
    for row in share(thread, thread.rows):
        for index in range(0, width, LANES):
            put(thread, head, index, relu(load(sums + row * width + index)))
        take_row(thread, head, row)
    product(thread, head.matrix, thread.rows, logits, head.matrix.panels * PANEL)
    finish(thread)
