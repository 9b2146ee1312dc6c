"""Builds the encoder's graph, and the one that stores its rows.

A row is one frame. The inputs name the cells to read and the distances between frames, so one graph serves any
stretch of any streams. `packing.py` describes them. The encoder only reads its pools, because TensorRT cannot change
an input in place.
"""

from typing import NamedTuple

import numpy as np

from streamd.models.parakeet.onnx.layers import ConformerLayers
from streamd.models.parakeet.onnx.rings import PARTS, pool_name
from streamd.runtime.graph import ints

_SUBSAMPLING_TAPS = 3
_SUBSAMPLING_STRIDE = 2


class _View(NamedTuple):
    """What every layer needs to know of the batch."""

    keys: str  # [heads, batch, past]: blocks of a pool.
    values: str
    recent: str  # [batch, taps // 2, heads]: the blocks that the convolution reads before the first row.
    distances: str
    places: str  # [batch, rows, past + rows]: where each pair's score lies among one head's scores by distance.
    bias: str
    lengths: str  # Of the past, and of the rows.
    real_rows: str


def _patches(g: ConformerLayers, image: str) -> list[str]:
    """Of [batch, time, bins, channels]. Time needs no padding, as the mels begin before the first row."""
    image, window = g("Pad", image, ints(0, 0, 1, 0, 0, 0, 1, 0)), (_SUBSAMPLING_TAPS, _SUBSAMPLING_STRIDE)
    return [patch for strip in g.shifts(image, 1, *window) for patch in g.shifts(strip, 2, *window)]


def _subsample(g: ConformerLayers) -> str:
    name = "encoder.subsampling.layers"
    mels = g.cast(g.input("mels", np.float32, ["batch", "mels", g.sizes.mel_bins]), g.dtype)
    real = g.cast(g("Unsqueeze", g.input("real_mels", np.float32, ["batch", "mels"]), ints(2, 3)), g.dtype)
    patches = g("Concat", *_patches(g, g("Unsqueeze", mels, ints(3))), axis=3)
    image = g("Relu", g.linear(patches, *g.checkpoint.linear(f"{name}.0"), exact=True))
    for index in (2, 5):
        # Where a request has no lead, each convolution must find zeros, and not what the last one made of zeros.
        real = g("Slice", real, ints(1), ints(-1), ints(1), ints(_SUBSAMPLING_STRIDE))
        taps, bias = g.checkpoint.linear(f"{name}.{index}")
        image = g.depthwise(_patches(g, g("Mul", image, real)), taps.T, bias)
        image = g("Relu", g.linear(image, *g.checkpoint.linear(f"{name}.{index + 1}"), exact=True))
    return g.float_linear(g("Reshape", image, ints(0, 0, -1)), *g.checkpoint.subsampling_output())


def _view(g: ConformerLayers) -> _View:
    blocks = np.arange(PARTS * g.sizes.heads).reshape(PARTS, -1)
    past = g("Mul", g.cast(g.input("past", np.int32, ["batch", "past"]), np.int64), np.int64(blocks.size))
    recent = g("Mul", g.input("recent", np.int64, ["batch", g.sizes.taps // 2]), np.int64(blocks.size))
    row_places = g("Unsqueeze", g.input("row_places", np.int64, ["batch", "rows"]), ints(2))
    key_places = g("Unsqueeze", g.cast(g.input("key_places", np.int32, ["batch", "keys"]), np.int64), ints(1))
    real_rows = g.input("real_rows", np.float32, ["batch", "rows"])
    return _View(
        g("Add", past, blocks[0, :, None, None]),
        g("Add", past, blocks[1, :, None, None]),
        g("Add", g("Unsqueeze", recent, ints(2)), blocks[2]),
        g.input("distances", np.int64, ["distances"]),
        g("Add", row_places, key_places),
        g.cast(g("Unsqueeze", g.input("key_bias", np.float32, ["batch", "keys"]), ints(1)), g.dtype),
        g("Concat", g("Shape", "past", start=1), g("Shape", real_rows, start=1), axis=0),
        g.cast(g("Unsqueeze", real_rows, ints(2)), g.dtype),
    )


def _feed_forward(g: ConformerLayers, x: str, layer: str, which: int) -> str:
    name = f"{layer}.feed_forward{which}"
    hidden = g.normed_linear(x, f"{layer}.norm_feed_forward{which}", *g.checkpoint.linear(f"{name}.linear1"))
    weight, bias = (each * np.float32(0.5) for each in g.checkpoint.linear(f"{name}.linear2"))
    return g.add_linear(x, g.silu(hidden), weight, bias)


def _scores_by_distance(g: ConformerLayers, queries: str, index: int, view: _View, cells: int) -> str:
    """The batch shares one product, of all its rows with all its distances, and each pair picks its score from that."""
    heads, width = g.sizes.heads, g.sizes.head_width
    table = g.checkpoint.distance_keys(index, cells - 1).reshape(-1, heads, width).transpose(1, 0, 2)
    keys = g.cast(g("Gather", table.astype(g.pool_dtype), view.distances, axis=1), g.dtype)
    scores = g("MatMul", g("Reshape", queries, ints(heads, -1, width)), g("Transpose", keys, perm=[0, 2, 1]))
    return g("Gather", g("Reshape", scores, ints(heads, -1)), view.places, axis=1)


def _attend(g: ConformerLayers, x: str, index: int, view: _View, cells: int) -> tuple[str, list[str]]:
    """Also returns the rows' keys and values. Within, tensors are [heads, batch, rows, head width]."""
    layer, sizes = f"encoder.layers.{index}", g.sizes
    name, scale = f"{layer}.self_attn", np.float32(sizes.head_width**-0.5)
    weight, bias = g.checkpoint.linear(*(f"{name}.{kind}_proj" for kind in "qkv"))
    weight[: sizes.width] *= scale
    bias[: sizes.width] *= scale
    projected = g.split(g.normed_linear(x, f"{layer}.norm_self_att", weight, bias), 3)
    queries, own_keys, own_values = (
        g("Transpose", g("Reshape", each, ints(0, 0, sizes.heads, sizes.head_width)), perm=[2, 0, 1, 3])
        for each in projected
    )
    for_content, for_distance = (
        g("Add", queries, (g.checkpoint[f"{name}.bias_{kind}"] * scale)[:, None, None].astype(g.dtype)) for kind in "uv"
    )
    # The past and the rows have products of their own. That saves a copy of the past, and padding comes last in every
    # sum, where it changes no rounding.
    past_keys, past_values = (g.cast(g("Gather", pool_name(index), at), g.dtype) for at in (view.keys, view.values))
    by_content = [g("MatMul", for_content, g("Transpose", keys, perm=[0, 1, 3, 2])) for keys in (past_keys, own_keys)]
    scores = g("Add", g("Concat", *by_content, axis=3), _scores_by_distance(g, for_distance, index, view, cells))
    on_past, on_own = g.several(2, "Split", g("Softmax", g("Add", scores, view.bias), axis=-1), view.lengths, axis=3)
    mixed = g("Add", g("MatMul", on_past, past_values), g("MatMul", on_own, own_values))
    mixed = g("Reshape", g("Transpose", mixed, perm=[1, 2, 0, 3]), ints(0, 0, sizes.width))
    return g.add_linear(x, mixed, *g.checkpoint.linear(f"{name}.o_proj")), projected[1:]


def _convolve(g: ConformerLayers, x: str, index: int, view: _View) -> tuple[str, str]:
    """Also returns what the convolution along time read from the rows."""
    layer, taps = f"encoder.layers.{index}", g.sizes.taps
    both = g.normed_linear(x, f"{layer}.norm_conv", *g.checkpoint.linear(f"{layer}.conv.pointwise_conv1"))
    values, gates = g.split(both, 2)
    own = g("Mul", g("Mul", values, g("Sigmoid", gates)), view.real_rows)
    recent = g.cast(g("Reshape", g("Gather", pool_name(index), view.recent), ints(0, 0, g.sizes.width)), g.dtype)
    padded = g("Pad", g("Concat", recent, own, axis=1), ints(0, 0, 0, 0, taps // 2, 0))
    hidden = g.silu(g.depthwise(g.shifts(padded, 1, taps), *g.checkpoint.depthwise(index)))
    return g.add_linear(x, hidden, *g.checkpoint.linear(f"{layer}.conv.pointwise_conv2")), own


def build_encoder(g: ConformerLayers, cells: int) -> None:
    x, view, sizes = _subsample(g), _view(g), g.sizes
    for index in range(sizes.layers):
        layer = f"encoder.layers.{index}"
        g.input(pool_name(index), g.pool_dtype, ["blocks", sizes.head_width])
        x, keys_values = _attend(g, _feed_forward(g, x, layer, 1), index, view, cells)
        x, convolved = _convolve(g, x, index, view)
        x = g.norm(_feed_forward(g, x, layer, 2), f"{layer}.norm_out")
        rows = g.cast(g("Concat", *keys_values, convolved, axis=2), g.pool_dtype)
        g.output(f"rows_{index}", rows, g.pool_dtype, ["batch", "rows", PARTS * sizes.width])
    frames = g.float_linear(x, *g.checkpoint.linear("encoder_projector"))
    g.output("frames", frames, np.float32, ["batch", "rows", sizes.decoder_width])
    g.save()


def build_store(g: ConformerLayers) -> None:
    """Bind each output to its pool, and nothing is copied."""
    sizes, blocks = g.sizes, PARTS * g.sizes.heads
    first = g("Mul", g("Unsqueeze", g.input("cells", np.int64, ["batch", "rows"]), ints(2, 3)), np.int64(blocks))
    places, shape = g("Add", first, np.arange(blocks)[:, None]), ("blocks", sizes.head_width)
    for index in range(sizes.layers):
        pool = g.input(pool_name(index), g.pool_dtype, shape)
        rows = g.input(f"rows_{index}", g.pool_dtype, ["batch", "rows", PARTS * sizes.width])
        written = g("ScatterND", pool, places, g("Reshape", rows, ints(0, 0, blocks, sizes.head_width)))
        g.output(f"new_{pool}", written, g.pool_dtype, shape)
    g.save()
