"""Builds the graph of CAM++ (Wang et al., 2023). Raise `embedding.VERSION` when it changes.

The model's masks look at the mean of the whole input, and at that of each 2 s. Inputs are never longer than that, so
the two are one.
"""

from collections.abc import Mapping

import numpy as np

from streamd.audio import Floats
from streamd.runtime.graph import Graph, ints

_BLOCKS = ((12, 1), (24, 2), (16, 2))  # Each dense block has this many layers, with this dilation.


class _Builder:
    def __init__(self, weights: Mapping[str, Floats]) -> None:
        self.g, self._weights = Graph(), weights

    def conv(self, x: str, name: str, stride: int = 1, dilation: int = 1, gain: float = 1) -> str:
        """The stride is along the first axis after the channels."""
        weight = self._weights[f"{name}.weight"] * np.float32(gain)
        bias = [self._weights[f"{name}.bias"]] if f"{name}.bias" in self._weights else []
        kernel = weight.shape[2:]
        pads, strides = 2 * [size // 2 * dilation for size in kernel], [stride, 1][: len(kernel)]
        return self.g("Conv", x, weight, *bias, pads=pads, strides=strides, dilations=[dilation] * len(kernel))

    def norm(self, x: str, name: str) -> str:
        mean, variance = self._weights[f"{name}.running_mean"], self._weights[f"{name}.running_var"]
        scale = self._weights.get(f"{name}.weight", np.ones_like(mean))
        shift = self._weights.get(f"{name}.bias", np.zeros_like(mean))
        return self.g("BatchNormalization", x, scale, shift, mean, variance)

    def activate(self, x: str, name: str) -> str:
        return self.g("Relu", self.norm(x, name))

    def front_end(self, features: str) -> str:
        """Residual convolutions over frequency and time, from [batch, frames, bins] to [batch, channels, frames]."""
        x = self.g("Unsqueeze", self.g("Transpose", features, perm=[0, 2, 1]), ints(1))
        x = self.activate(self.conv(x, "head.conv1"), "head.bn1")
        for layer in (1, 2):
            for block, stride in enumerate((2, 1)):
                name = f"head.layer{layer}.{block}"
                y = self.activate(self.conv(x, f"{name}.conv1", stride), f"{name}.bn1")
                y = self.norm(self.conv(y, f"{name}.conv2"), f"{name}.bn2")
                if stride > 1:
                    x = self.norm(self.conv(x, f"{name}.shortcut.0", stride), f"{name}.shortcut.1")
                x = self.g("Relu", self.g("Add", y, x))
        x = self.activate(self.conv(x, "head.conv2", 2), "head.bn2")
        return self.g("Reshape", x, ints(0, self._weights["xvector.tdnn.linear.weight"].shape[1], -1))

    def masked_layer(self, x: str, name: str, dilation: int) -> str:
        y = self.conv(self.activate(x, f"{name}.nonlinear1.batchnorm"), f"{name}.linear1")
        y = self.activate(y, f"{name}.nonlinear2.batchnorm")
        context = self.conv(self.g("GlobalAveragePool", y), f"{name}.cam_layer.linear1", gain=2)
        mask = self.g("Sigmoid", self.conv(self.g("Relu", context), f"{name}.cam_layer.linear2"))
        return self.g("Mul", self.conv(y, f"{name}.cam_layer.linear_local", dilation=dilation), mask)

    def statistics(self, x: str) -> str:
        """Each channel's mean and unbiased deviation over time."""
        g = self.g
        mean, frames = g("GlobalAveragePool", x), g.cast(g("Shape", x, start=2), np.float32)
        variance = g("Div", g("ReduceSumSquare", g("Sub", x, mean), ints(2)), g("Sub", frames, np.float32(1)))
        return g("Concat", mean, g("Sqrt", variance), axis=1)


def build(weights: Mapping[str, Floats], bins: int) -> bytes:
    """Raises `KeyError` for a weight that is missing."""
    b = _Builder(weights)
    x = b.front_end(b.g.input("features", np.float32, ["batch", "frames", bins]))
    x = b.activate(b.conv(x, "xvector.tdnn.linear", 2), "xvector.tdnn.nonlinear.batchnorm")
    for block, (layers, dilation) in enumerate(_BLOCKS, 1):
        for layer in range(1, layers + 1):
            x = b.g("Concat", x, b.masked_layer(x, f"xvector.block{block}.tdnnd{layer}", dilation), axis=1)
        x = b.conv(b.activate(x, f"xvector.transit{block}.nonlinear.batchnorm"), f"xvector.transit{block}.linear")
    x = b.statistics(b.activate(x, "xvector.out_nonlinear.batchnorm"))
    x = b.norm(b.conv(x, "xvector.dense.linear"), "xvector.dense.nonlinear.batchnorm")
    b.g.output("embeddings", b.g("Flatten", x), np.float32, ["batch", "width"])
    return b.g.serialised()
