"""Builds Parakeet's four graphs from a checkpoint, with one weight in memory at a time."""

from pathlib import Path

import numpy as np

from streamd.models.parakeet.checkpoint import ParakeetCheckpoint
from streamd.models.parakeet.onnx.encoder import build_encoder, build_store
from streamd.models.parakeet.onnx.layers import ConformerLayers
from streamd.models.weights import Precision
from streamd.runtime.graph import ints

VERSION = 3
"""Raise this when a graph changes, so that caches are rebuilt."""


def build_graphs(folder: Path, checkpoint: ParakeetCheckpoint, precision: Precision, cells: int) -> None:
    build_encoder(ConformerLayers(folder / "encoder.onnx", checkpoint, precision), cells)
    build_store(ConformerLayers(folder / "store.onnx", checkpoint, precision))
    # The predictor would carry its errors from token to token, and half precision would round the logits.
    _predictor(ConformerLayers(folder / "predictor.onnx", checkpoint, "float32"))
    _joiner(ConformerLayers(folder / "joiner.onnx", checkpoint, "float32" if precision == "float16" else precision))


def _predictor(g: ConformerLayers) -> None:
    layers, width = g.sizes.decoder_layers, g.sizes.decoder_width
    x = g("Gather", g.checkpoint["decoder.embedding.weight"], g.input("tokens", np.int64, ["rows"]))
    before, after = g.split(g("Flatten", g.input("states", np.float32, ["rows", layers, 2, width])), 2 * layers), []
    for layer, (hidden, cell) in enumerate(zip(before[::2], before[1::2], strict=True)):
        write, keep, new, show = g.split(g.linear(g("Concat", x, hidden, axis=1), *g.checkpoint.lstm(layer)), 4)
        total = g("Add", g("Mul", g("Sigmoid", keep), cell), g("Mul", g("Sigmoid", write), g("Tanh", new)))
        x = g("Mul", g("Sigmoid", show), g("Tanh", total))
        after += [x, total]
    predicted = g.linear(x, *g.checkpoint.linear("decoder.decoder_projector"))
    g.output("predicted", predicted, np.float32, ["rows", width])
    states = g("Reshape", g("Concat", *after, axis=1), ints(-1, layers, 2, width))
    g.output("new_states", states, np.float32, ["rows", layers, 2, width])
    g.save()


def _joiner(g: ConformerLayers) -> None:
    frames, predicted = (g.input(name, np.float32, ["rows", g.sizes.decoder_width]) for name in ("frames", "predicted"))
    logits = g.linear(g("Relu", g("Add", frames, predicted)), *g.checkpoint.linear("joint.head"))
    g.output("logits", logits, np.float32, ["rows", g.sizes.logits])
    g.save()
