"""Builds Whisper's three graphs from a checkpoint.

A row is one encoder position or one token. Rows name their own positions and cells, and read older
cells through a table of KV pages, so the same graphs serve a whole window, a frozen past and any batch.
"""

from itertools import pairwise
from pathlib import Path

import numpy as np

from streamd.models.whisper.checkpoint import Checkpoint, Stack
from streamd.models.whisper.onnx.layers import Layers, blocks_per_page
from streamd.models.whisper.requests import MASKED, PAGE_CELLS, STEM_FRAMES, Precision
from streamd.models.whisper.vocabulary import Vocabulary
from streamd.runtime.graph import ints

VERSION = 6
"""Raise this when a graph changes, so that caches are rebuilt."""

_PEAK_SMOOTHING = 5  # positions
_NEVER = 1 << 20  # a position after every real one


def build_graphs(folder: Path, checkpoint: Checkpoint, vocabulary: Vocabulary, precision: Precision) -> None:
    _encoder(Layers(folder / "encoder.onnx", checkpoint, precision))
    _store(Layers(folder / "store.onnx", checkpoint, precision))
    _decoder(Layers(folder / "decoder.onnx", checkpoint, precision), vocabulary)


def _stem(g: Layers, frames: str, positions: str) -> str:
    """The two convolutions as products, so that rows need not be neighbours."""

    def convolve(taps: str, name: str) -> str:
        weight, bias = g.weights(name)
        return g("Gelu", g.linear(taps, weight.transpose(0, 2, 1).reshape(len(weight), -1), bias, exact=True))

    taps = g("Gather", frames, np.arange(3)[:, None] + np.arange(3), axis=2)
    hidden = convolve(g("Reshape", taps, ints(0, 0, 3, -1)), "encoder.conv1")
    # The second convolution pads its input with a zero before position 0.
    inside = g("Greater", g("Add", g("Unsqueeze", positions, ints(2, 3)), np.arange(3)[:, None]), np.int64(0))
    hidden = g("Mul", hidden, g.cast(inside, g.dtype))
    x = convolve(g("Reshape", hidden, ints(0, 0, -1)), "encoder.conv2")
    return g.enter(x, "encoder", positions)


def _encoder(g: Layers) -> None:
    """Only reads its pool: TensorRT cannot change an input in place, so `store` does that."""
    encoder, decoder = g.checkpoint.encoder, g.checkpoint.decoder
    frames = g.input("frames", np.float32, ["batch", "rows", STEM_FRAMES, g.checkpoint.mel_bins])
    positions = g.input("positions", np.int64, ["batch", "rows"])
    pages = g.page_blocks(g.input("pages", np.int64, ["batch", "pages"]), encoder)
    page_bias = g.input("page_bias", np.float32, ["batch", "pages", PAGE_CELLS])
    row_bias = g.input("row_bias", np.float32, ["batch", "rows"])
    bias = g("Concat", g("Reshape", page_bias, ints(0, -1)), row_bias, axis=1)
    bias = g.cast(g("Unsqueeze", bias, ints(1, 2)), g.dtype)

    x = _stem(g, g.cast(frames, g.dtype), positions)
    for index in range(encoder.layers):
        layer, past = f"encoder.layers.{index}", g.read(g.pool("encoder", index, encoder), pages, encoder)
        x, own = g.self_attention(x, layer, encoder, past, bias)
        x = g.feed_forward(x, layer)
        g.output(f"encoder_rows_{index}", own, g.pool_dtype, _rows_shape(encoder))
    names = [f"decoder.layers.{index}.encoder_attn.{kind}_proj" for index in range(decoder.layers) for kind in "kv"]
    cross = g.cast(g.project(x, "encoder.layer_norm", names, decoder), g.pool_dtype)
    g.output("cross_rows", cross, g.pool_dtype, _rows_shape(decoder, decoder.layers))
    g.save()


def _rows_shape(stack: Stack, layers: int = 1) -> list[int | str]:
    return ["batch", layers * blocks_per_page(stack), "rows", stack.head_width]


def _store(g: Layers) -> None:
    encoder, decoder = g.checkpoint.encoder, g.checkpoint.decoder
    cells = g.input("cells", np.int64, ["batch", "rows"])
    own = [g.input(f"encoder_rows_{index}", g.pool_dtype, _rows_shape(encoder)) for index in range(encoder.layers)]
    all_cross = g.input("cross_rows", g.pool_dtype, _rows_shape(decoder, decoder.layers))
    edges = range(0, (decoder.layers + 1) * blocks_per_page(decoder), blocks_per_page(decoder))
    cross = [g("Slice", all_cross, ints(first), ints(end), ints(1)) for first, end in pairwise(edges)]
    for kind, stack, layers in (("encoder", encoder, own), ("cross", decoder, cross)):
        places = g.cell_places(cells, stack)
        for index, rows in enumerate(layers):
            g.pool(kind, index, stack)
            g.write(kind, index, places, rows, stack)
    g.save()


def _causal_bias(g: Layers, positions: str, pages: str) -> str:
    """A row sees the cached tokens before the first row, and the rows up to itself."""
    # A stream's KV pages of tokens are consecutive. Counting from them avoids a Shape node, which runs on the CPU.
    numbers = g("Unsqueeze", g("Sub", pages, g("Slice", pages, ints(0), ints(1), ints(1))), ints(2))
    cached = g("Flatten", g("Add", g("Mul", numbers, np.int64(PAGE_CELLS)), ints(*range(PAGE_CELLS))))
    stale = g("GreaterOrEqual", cached, g("Slice", positions, ints(0), ints(1), ints(1)))
    keys = g("Concat", g("Where", stale, np.int64(_NEVER), cached), positions, axis=1)
    hidden = g("Greater", g("Unsqueeze", keys, ints(1, 2)), g("Unsqueeze", positions, ints(1, 3)))
    return g("Mul", g.cast(hidden, g.dtype), g.dtype(MASKED))


def _decoder(g: Layers, vocabulary: Vocabulary) -> None:
    checkpoint, stack = g.checkpoint, g.checkpoint.decoder
    tokens, positions, cells = (g.input(name, np.int64, ["batch", "rows"]) for name in ("tokens", "positions", "cells"))
    pages = g.input("pages", np.int64, ["batch", "pages"])
    audio_pages = g.page_blocks(g.input("audio_pages", np.int64, ["batch", "audio_pages"]), stack)
    audio_bias = g.input("audio_bias", np.float32, ["batch", "audio_pages", PAGE_CELLS])
    audio_bias = g.cast(g("Reshape", audio_bias, ints(0, 1, 1, -1)), g.dtype)
    wanted = g.input("wanted", np.int64, ["wanted"])  # the rows to score, counted through the batch
    bias, places = _causal_bias(g, positions, pages), g.cell_places(cells, stack)
    blocks = g.page_blocks(pages, stack)

    embeddings = checkpoint["decoder.embed_tokens.weight"][: vocabulary.no_timestamps + 1]
    x = g.cast(g("Gather", embeddings.astype(g.pool_dtype), tokens), g.dtype)
    x = g.enter(x, "decoder", positions)
    aligned = []
    for index in range(stack.layers):
        layer = f"decoder.layers.{index}"
        x, own = g.self_attention(x, layer, stack, g.read(g.pool("decoder", index, stack), blocks, stack), bias)
        # The write may come before the read, which does no harm: the cells that it changes are hidden.
        g.write("decoder", index, places, own, stack)
        queries = g.project(x, f"{layer}.encoder_attn_layer_norm", [f"{layer}.encoder_attn.q_proj"], stack)
        audio = g.read(g.pool("cross", index, stack), audio_pages, stack)
        x, weights = g.attend(x, f"{layer}.encoder_attn", queries, audio, audio_bias)
        x = g.feed_forward(x, layer)
        if heads := [head for at, head in checkpoint.alignment_heads if at == index]:
            aligned.append(g("Gather", weights, ints(*heads), axis=1))

    if "proj_out.weight" in checkpoint:
        embeddings = checkpoint["proj_out.weight"][: len(embeddings)]
    # Softmax ignores what all tokens share, and int8 has more range for the rest without it.
    embeddings = embeddings - embeddings.mean(axis=0)
    x = g("Gather", g("Flatten", x, axis=2), wanted)
    logits = g.normed_linear(x, "decoder.layer_norm", embeddings, np.zeros(len(embeddings), np.float32))
    _scores(g, g.cast(logits, np.float32), vocabulary)
    _peaks(g, aligned, audio_bias, wanted)
    g.save()


def _scores(g: Layers, logits: str, vocabulary: Vocabulary) -> None:
    """Reduce the logits on the device: the best text token, and a few probabilities. `probabilities` stays there."""
    probabilities = g("Softmax", logits, axis=-1)
    allowed = np.arange(vocabulary.no_timestamps + 1) < vocabulary.end
    allowed[vocabulary.suppressed] = False
    text = g("Mul", probabilities, allowed.astype(np.float32))
    token = g("ArgMax", text, axis=1)
    sound = g("ReduceSum", g("Gather", probabilities, ints(*vocabulary.sound_marks), axis=1), ints(1))
    g.output("token", token, np.int64, ["wanted", 1])
    g.output("probability", g("GatherElements", text, "token", axis=1), np.float32, ["wanted", 1])
    g.output("sound", sound, np.float32, ["wanted", 1])
    watched = vocabulary.watched
    g.output("watched", g("Gather", probabilities, ints(*watched), axis=1), np.float32, ["wanted", len(watched)])
    g.output("probabilities", probabilities, np.float32, ["wanted", len(allowed)])


def _peaks(g: Layers, aligned: list[str], audio_bias: str, wanted: str) -> None:
    """The audio cell that the alignment heads look at most."""
    weights = g("ReduceSum", g("Concat", *aligned, axis=1), ints(1))
    # A folded cell counts for a whole run of positions, and would win every peak unless that is divided out.
    weights = g("Div", weights, g("Exp", g("Relu", audio_bias)))
    weights = g("Unsqueeze", g("Gather", g("Flatten", weights, axis=3), wanted), ints(1))
    pads = [_PEAK_SMOOTHING // 2] * 2
    weights = g("AveragePool", weights, kernel_shape=[_PEAK_SMOOTHING], pads=pads, count_include_pad=1)
    g.output("peak", g("ArgMax", weights, axis=2, keepdims=0), np.int64, ["wanted", 1])
