"""Builds a graph of Silero VAD that takes any number of blocks in one call. Raise `silero.VERSION` when it changes."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from streamd.audio import Floats
from streamd.models.vad.silero import FRAMES, HOP_SAMPLES, MEMORY_WIDTH
from streamd.runtime.graph import Graph, ints

_STRIDES = (1, 2, 2, 1)
_TAPS = 3
_BASIS = "model.stft.forward_basis_buffer"
_GATE_ORDER = [0, 3, 1, 2]  # PyTorch keeps an LSTM's gates as i, f, g, o, and ONNX as i, o, f, g.


def build(path: Path) -> bytes | None:
    """None if the weights cannot be read from the makers' graph at `path`."""
    tensors = onnx.load(path).graph.initializer
    if not any(tensor.name == _BASIS and list(tensor.dims[1:]) == [1, 2 * HOP_SAMPLES] for tensor in tensors):
        return None
    g, weights = Graph(), {tensor.name: numpy_helper.to_array(tensor) for tensor in tensors}
    features = _features(g, g.input("hops", np.float32, ["blocks", FRAMES + 1, HOP_SAMPLES]), weights)
    _recur(g, g("Gather", features, g.input("places", np.int64, ["steps", "streams"])), weights)
    return g.serialised()


def _features(g: Graph, hops: str, weights: Mapping[str, Floats]) -> str:
    """The STFT's magnitude and four convolutions, each as one product over all the blocks."""

    def windows(x: str, count: int, stride: int, width: int) -> str:
        taps = g("Gather", x, stride * np.arange(count)[:, None] + np.arange(width), axis=1)
        return g("Reshape", taps, ints(0, 0, -1))

    spectrum = g("MatMul", windows(hops, FRAMES, 1, 2), weights[_BASIS][:, 0].T)
    real, imaginary = g.several(2, "Split", g("Mul", spectrum, spectrum), axis=2, num_outputs=2)
    x, frames = g("Sqrt", g("Add", real, imaginary)), FRAMES
    for index, stride in enumerate(_STRIDES):
        weight, bias = (weights[f"model.encoder.{index}.reparam_conv.{kind}"] for kind in ("weight", "bias"))
        frames = -(-frames // stride)
        x = windows(g("Pad", x, ints(0, 1, 0, 0, 1, 0)), frames, stride, _TAPS)
        x = g("Relu", g("Add", g("MatMul", x, weight.transpose(2, 1, 0).reshape(-1, len(weight))), bias))
    return g("Flatten", x)


def _recur(g: Graph, features: str, weights: Mapping[str, Floats]) -> None:
    def gates(name: str) -> Floats:
        parts = np.split(weights[f"model.decoder.rnn.{name}"], len(_GATE_ORDER))
        return np.concatenate([parts[gate] for gate in _GATE_ORDER])[None]

    counts = g.input("counts", np.int32, ["streams"])
    memory = g.several(2, "Split", g.input("memory", np.float32, [2, "streams", MEMORY_WIDTH]), num_outputs=2)
    layer = gates("weight_ih"), gates("weight_hh"), np.concatenate([gates("bias_ih"), gates("bias_hh")], axis=1)
    hidden, *new_memory = g.several(3, "LSTM", features, *layer, counts, *memory, hidden_size=MEMORY_WIDTH)
    weight, bias = weights["model.decoder.decoder.2.weight"][0], weights["model.decoder.decoder.2.bias"]
    probabilities = g("Sigmoid", g("Add", g("MatMul", g("Relu", hidden), weight), bias))
    g.output("probabilities", probabilities, np.float32, ["steps", 1, "streams", 1])
    g.output("new_memory", g("Concat", *new_memory, axis=0), np.float32, [2, "streams", MEMORY_WIDTH])
