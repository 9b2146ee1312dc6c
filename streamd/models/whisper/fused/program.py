"""Whisper's encoder and decoder, layer by layer. Only the compiler's process imports this."""

from streamd.kernels.codegen.intrinsics import gelu, load, load_halves, splat, store
from streamd.kernels.codegen.language import entry, kernel
from streamd.kernels.layout import LANES, ROW_GAP, Thread
from streamd.kernels.ops.phases import finish, share
from streamd.kernels.ops.products import add_to_residual, expand_with, product, product_with, project
from streamd.kernels.ops.quantising import quantise, quantise_hidden, quantise_wide_row
from streamd.kernels.records import Float32s, Int64s
from streamd.models.whisper.fused.attention import attend_to_audio, attend_to_own
from streamd.models.whisper.fused.layout import STEM_TAPS, TAPS, Attention, Batch, Decoder, Encoder, Layer
from streamd.models.whisper.fused.scoring import predict

_product_gelu, _expand = product_with(gelu), expand_with(gelu)


@kernel
def _stem(thread: Thread, batch: Batch, encoder: Encoder, frames: Float32s) -> None:
    """The two convolutions as products, so that rows need not be neighbours. Each row brings its five frames."""
    rows, positions, workspace = thread.rows, batch.positions, thread.workspace
    width, bins, stride = workspace.width, encoder.mel_bins, workspace.width + ROW_GAP
    for row in share(thread, rows):
        for tap in range(STEM_TAPS):
            source = frames + (row * (2 * STEM_TAPS - 1) + tap) * bins
            quantise_wide_row(workspace, row * STEM_TAPS + tap, source, STEM_TAPS * bins)
    _product_gelu(thread, encoder.first_convolution, rows * STEM_TAPS, workspace.buffers[TAPS], width)
    for row in share(thread, rows):
        taps = workspace.buffers[TAPS] + row * STEM_TAPS * width
        # The second convolution pads its input with a zero before position 0.
        if positions[row] == 0:
            for column in range(0, width, LANES):
                store(taps + column, splat(0))
        quantise_wide_row(workspace, row, taps, STEM_TAPS * width)
    _product_gelu(thread, encoder.second_convolution, rows, workspace.mixed, stride)
    for row in share(thread, rows):
        quantise_wide_row(workspace, row, workspace.mixed + row * stride, width)
    product(thread, encoder.rotation, rows, workspace.residual, stride)
    for row in share(thread, rows):
        out, place = workspace.residual + row * stride, encoder.places + positions[row] * width
        for column in range(0, width, LANES):
            store(out + column, load(out + column) + load(place + column))


@kernel
def _embed(thread: Thread, batch: Batch, decoder: Decoder, tokens: Int64s) -> None:
    width = thread.workspace.width
    for row in share(thread, thread.rows):
        token, place = decoder.embeddings + tokens[row] * width, decoder.places + batch.positions[row] * width
        out = thread.workspace.residual + row * (width + ROW_GAP)
        for column in range(0, width, LANES):
            store(out + column, load_halves(token + column) + load(place + column))


@kernel
def _self_attention(thread: Thread, batch: Batch, attention: Attention, layer: int) -> None:
    quantise(thread, thread.workspace.residual, True)
    project(thread, attention.project, batch.own, layer, True)
    attend_to_own(thread, batch, layer)
    quantise(thread, thread.workspace.mixed, False)
    add_to_residual(thread, attention.merge)


@kernel
def _cross_attention(thread: Thread, batch: Batch, attention: Attention, layer: int, alignment: Int64s) -> None:
    quantise(thread, thread.workspace.residual, True)
    project(thread, attention.project, batch.own, layer, True)
    attend_to_audio(thread, batch, layer, alignment)
    quantise(thread, thread.workspace.mixed, False)
    add_to_residual(thread, attention.merge)


@kernel
def _feed_forward(thread: Thread, layer: Layer) -> None:
    quantise(thread, thread.workspace.residual, True)
    _expand(thread, layer.expand)
    quantise_hidden(thread, layer.contract.inputs)
    add_to_residual(thread, layer.contract)


@entry
def encode(thread: Thread, batch: Batch, encoder: Encoder, frames: Float32s) -> None:
    _stem(thread, batch, encoder, frames)
    for index in range(encoder.depth):
        _self_attention(thread, batch, encoder.layers[index].attention, index)
        _feed_forward(thread, encoder.layers[index])
    quantise(thread, thread.workspace.residual, True)
    project(thread, encoder.cross, batch.audio, 0, False)
    finish(thread)


@entry
def decode(thread: Thread, batch: Batch, decoder: Decoder, tokens: Int64s) -> None:
    _embed(thread, batch, decoder, tokens)
    for index in range(decoder.depth):
        _self_attention(thread, batch, decoder.layers[index].attention, index)
        _cross_attention(thread, batch, decoder.cross[index], index, decoder.alignment)
        _feed_forward(thread, decoder.layers[index])
    predict(thread, batch, decoder)
    finish(thread)
