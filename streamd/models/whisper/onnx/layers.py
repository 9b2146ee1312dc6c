"""The transformer's parts as ONNX nodes, in int8, float32 or float16."""

from pathlib import Path

import numpy as np

from streamd.audio import Floats
from streamd.models.whisper.checkpoint import Checkpoint, Stack
from streamd.models.whisper.requests import PAGE_CELLS, Precision
from streamd.models.whisper.rotation import residual_rotation
from streamd.runtime.graph import Graph, ints
from streamd.runtime.quantising import int8_product


def pool_dtype(precision: Precision) -> type[np.floating]:
    return np.float32 if precision == "float32" else np.float16


def pool_name(kind: str, layer: int) -> str:
    return f"{kind}_pool_{layer}"


def blocks_per_page(stack: Stack) -> int:
    """A pool is [pages * blocks, PAGE_CELLS, head_width]: a KV page has a block of keys and one of values per head.

    Each layer has a pool of its own. One for them all would outgrow the 32 bits with which GPU kernels count.
    """
    return 2 * stack.heads


class Layers(Graph):
    """A graph that knows a checkpoint. Activations are [batch, rows, width]."""

    def __init__(self, path: Path, checkpoint: Checkpoint, precision: Precision) -> None:
        super().__init__(path.with_suffix(".weights"))
        self._path = path
        self.checkpoint = checkpoint
        self.dtype = np.float16 if precision == "float16" else np.float32
        self.pool_dtype = pool_dtype(precision)
        self._quantised = precision == "int8"
        self._rotation = residual_rotation(checkpoint.width) if self._quantised else None

    def save(self) -> None:
        self._path.write_bytes(self.serialised())

    def linear(self, x: str, weight: Floats, bias: Floats, *, exact: bool = False) -> str:
        """`weight` is [outputs, inputs]. An `exact` layer is never quantised."""
        y = (
            int8_product(self, x, weight)
            if self._quantised and not exact
            else self("MatMul", x, weight.T.astype(self.dtype))
        )
        return self("Add", y, bias.astype(self.dtype))

    def weights(self, name: str) -> tuple[Floats, Floats]:
        weight = self.checkpoint[f"{name}.weight"]
        has_bias = f"{name}.bias" in self.checkpoint
        return weight, self.checkpoint[f"{name}.bias"] if has_bias else np.zeros(len(weight), np.float32)

    def normed_linear(self, x: str, norm: str, weight: Floats, bias: Floats) -> str:
        """Layer normalisation, then a linear layer."""
        gain, shift = self.weights(norm)
        if self._rotation is not None:
            weight, bias = self.turned(weight * gain), bias + weight @ shift
            return self.linear(self("LayerNormalization", x, np.ones_like(gain), epsilon=1e-5), weight, bias)
        x = self("LayerNormalization", x, gain.astype(self.dtype), shift.astype(self.dtype), epsilon=1e-5)
        return self.linear(x, weight, bias)

    def enter(self, x: str, side: str, positions: str) -> str:
        """Start the residual stream from embeddings."""
        x = self(
            "Add", x, self("Gather", self.checkpoint[f"{side}.embed_positions.weight"].astype(self.dtype), positions)
        )
        return x if self._rotation is None else self("MatMul", x, self._rotation)

    def add_linear(self, x: str, hidden: str, name: str) -> str:
        """Add a linear layer's result to the residual stream."""
        weight, bias = self.weights(name)
        return self("Add", x, self.linear(hidden, self.turned(weight.T).T, self.turned(bias)))

    def turned(self, vectors: Floats) -> Floats:
        """Vectors of the checkpoint's residual stream, [..., width], in this graph's basis."""
        return vectors if self._rotation is None else vectors @ self._rotation

    def project(self, x: str, norm: str, names: list[str], stack: Stack) -> str:
        """Several attention projections in one product, as [batch, len(names) * heads, rows, head_width]."""
        scales = [np.float32(stack.head_width**-0.5 if name.endswith("q_proj") else 1) for name in names]
        parts = [self.weights(name) for name in names]
        weight, bias = (np.concatenate([part[i] * s for part, s in zip(parts, scales, strict=True)]) for i in (0, 1))
        y = self.normed_linear(x, norm, weight, bias)
        y = self("Reshape", y, ints(0, 0, len(names) * stack.heads, stack.head_width))
        return self("Transpose", y, perm=[0, 2, 1, 3])

    def pool(self, kind: str, layer: int, stack: Stack) -> str:
        return self.input(pool_name(kind, layer), self.pool_dtype, [f"{kind}_blocks", PAGE_CELLS, stack.head_width])

    def page_blocks(self, pages: str, stack: Stack) -> list[str]:
        """The blocks of the KV pages' keys, and those of their values, each [batch, heads, pages]."""
        first = self("Unsqueeze", self("Mul", pages, np.int64(blocks_per_page(stack))), ints(1))
        return [self("Add", first, heads[:, None]) for heads in np.arange(blocks_per_page(stack)).reshape(2, -1)]

    def read(self, pool: str, page_blocks: list[str], stack: Stack) -> list[str]:
        """The keys and values in the given blocks, each [batch, heads, cells, head_width]."""
        shape = ints(0, 0, -1, stack.head_width)
        return [self("Reshape", self("Gather", pool, blocks), shape) for blocks in page_blocks]

    def cell_places(self, cells: str, stack: Stack) -> str:
        """Where cells lie in a pool, as [batch, blocks, rows, 2]: a block, and a cell within it."""
        blocks, size = blocks_per_page(stack), np.int64(PAGE_CELLS)
        cells = self("Unsqueeze", cells, ints(1, 3))
        page = self("Div", cells, size)
        first, within = self("Mul", page, np.int64(blocks)), self("Sub", cells, self("Mul", page, size))
        return self("Add", self("Concat", first, within, axis=3), np.arange(blocks)[:, None, None] * ints(1, 0))

    def write(self, kind: str, layer: int, places: str, keys_values: str, stack: Stack) -> None:
        """Put [batch, blocks, rows, head_width] in its places. Bind the output to the pool, and nothing is copied."""
        pool, shape = pool_name(kind, layer), (f"{kind}_blocks", PAGE_CELLS, stack.head_width)
        self.output(f"new_{pool}", self("ScatterND", pool, places, keys_values), self.pool_dtype, shape)

    def attend(self, x: str, name: str, queries: str, keys_values: list[str], bias: str) -> tuple[str, str]:
        """Add attention's result to `x`. Also returns its weights, [batch, heads, rows, cells]."""
        keys, values = (self.cast(tensor, self.dtype) for tensor in keys_values)
        scores = self("MatMul", queries, self("Transpose", keys, perm=[0, 1, 3, 2]))
        weights = self("Softmax", self("Add", scores, bias), axis=-1)
        mixed = self("Transpose", self("MatMul", weights, values), perm=[0, 2, 1, 3])
        mixed = self("Reshape", mixed, ints(0, 0, self.checkpoint.width))
        return self.add_linear(x, mixed, f"{name}.out_proj"), weights

    def self_attention(self, x: str, layer: str, stack: Stack, past: list[str], bias: str) -> tuple[str, str]:
        """Attend to the past and to the rows themselves. Also returns the rows' keys and values."""
        names = [f"{layer}.self_attn.{kind}_proj" for kind in "qkv"]
        projected = self.project(x, f"{layer}.self_attn_layer_norm", names, stack)
        queries, *own = self.several(3, "Split", projected, axis=1, num_outputs=3)
        own = [self.cast(tensor, self.pool_dtype) for tensor in own]
        both = [self("Concat", old, new, axis=2) for old, new in zip(past, own, strict=True)]
        return self.attend(x, f"{layer}.self_attn", queries, both, bias)[0], self("Concat", *own, axis=1)

    def feed_forward(self, x: str, layer: str) -> str:
        hidden = self("Gelu", self.normed_linear(x, f"{layer}.final_layer_norm", *self.weights(f"{layer}.fc1")))
        return self.add_linear(x, hidden, f"{layer}.fc2")
