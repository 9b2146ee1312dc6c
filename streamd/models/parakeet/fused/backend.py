"""Answers Parakeet's requests with the fused kernels.

The kernels trust every number that they are given, so each request is checked here before any of its batch runs.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamd.audio import Floats
from streamd.kernels.layout import HEAD_WIDTHS, LANES, PANEL, TILE_ROWS, KvBatch, KvView, page_words
from streamd.kernels.library import Library
from streamd.kernels.memory import zeros
from streamd.kernels.pool import Capacity, ThreadPool
from streamd.kernels.rates import peak_rate, product_rate
from streamd.kernels.records import Float16s, Float32s, Int16s, Int64s, Table
from streamd.models.parakeet.checkpoint import Architecture, ParakeetCheckpoint
from streamd.models.parakeet.fused.layout import PIECE_ROWS, SIDE, ConformerBatch, ConformerMember, Predictions
from streamd.models.parakeet.fused.weights import ParakeetWeights
from streamd.models.parakeet.requests import MELS_PER_FRAME, EncodeFrames
from streamd.runtime.timing import least_seconds

PROGRAM = "streamd.models.parakeet.fused.program"

_BATCH_STREAMS = 8  # A larger batch saves little more, and its first stream waits for its last.
_BATCH_ROWS = 192  # With more, the rows no longer stay in the cache while the weights pass.
_TIMINGS = 3


class _Slot(NamedTuple):
    kv: Int16s  # [layers, heads, pages, page_words]
    gated: Float16s  # [layers, cells, width]


_Group = Sequence[tuple[_Slot, EncodeFrames]]


def unsupported(checkpoint: ParakeetCheckpoint) -> str | None:
    """Why the kernels cannot run this checkpoint."""
    sizes = checkpoint.sizes
    if sizes.head_width not in HEAD_WIDTHS or sizes.width % sizes.heads:
        return f"its attention heads are not {' or '.join(map(str, HEAD_WIDTHS))} wide"
    if sizes.mel_bins % MELS_PER_FRAME:
        return f"its mel bins are not a multiple of {MELS_PER_FRAME}"
    if sizes.taps % 2 == 0:
        return "its convolution has an even number of taps"
    for name, width in (
        ("feed-forward", sizes.hidden),
        ("subsampling", sizes.channels),
        ("decoder", sizes.decoder_width),
    ):
        if width % PANEL:
            return f"its {name} width is not a multiple of {PANEL}"
    return None


def _capacity(sizes: Architecture, cells: int) -> Capacity:
    rows, flat = max(cells, _BATCH_ROWS), sizes.mel_bins // MELS_PER_FRAME * sizes.channels
    image_rows = (2 * PIECE_ROWS + 1) * sizes.mel_bins // 4
    image = image_rows * sizes.channels
    # A view's first and last pages may each be partly hidden.
    view_cells = cells + LANES
    first_image, distance_scores = SIDE * sizes.mel_bins // 2 * sizes.channels, TILE_ROWS * (view_cells + 4 * PANEL)
    return Capacity(
        rows,
        view_cells,
        sizes.width,
        sizes.head_width,
        sizes.hidden,
        wide_inputs=[(image_rows, sizes.channels), (rows, max(flat, sizes.width, 2 * sizes.decoder_width))],
        buffers=[(image, image), (rows * flat, _BATCH_ROWS * flat)],
        spare=max(first_image, distance_scores, sizes.width),
    )


def _groups(batch: _Group) -> Iterator[_Group]:
    """Each group reads the weights again, so there are few, and of about equal rows so that none waits on memory."""
    total = sum(request.rows for _, request in batch)
    even_rows = total / max(1, math.ceil(total / _BATCH_ROWS))
    first = rows = 0
    for index, (_, request) in enumerate(batch):
        if rows and (rows >= even_rows or rows + request.rows > _BATCH_ROWS):
            yield batch[first:index]
            first, rows = index, 0
        rows += request.rows
    if rows:
        yield batch[first:]


class FusedParakeet:
    name = "fused"
    max_batch = _BATCH_STREAMS

    def __init__(self, checkpoint: ParakeetCheckpoint, library: Library, cache_dir: Path, cells: int) -> None:
        if cells <= 0 or cells % LANES:
            raise ValueError(f"a slot's cells must be a multiple of {LANES}, and not {cells}")
        self._sizes = sizes = checkpoint.sizes
        self.library, self._cells = library, cells
        self.weights = ParakeetWeights(checkpoint, library, cache_dir, cells)
        self.pool = ThreadPool(library, _capacity(sizes, cells))
        self._kv_shape = sizes.layers, sizes.heads, cells // LANES, page_words(sizes.head_width)
        self._gated_shape = sizes.layers, cells, sizes.width
        self.slot_bytes = 2 * (math.prod(self._kv_shape) + math.prod(self._gated_shape))
        self._slots: list[_Slot | None] = []
        self._owes_touch = False

    def reserve(self, slots: int) -> None:
        """A slot gets its memory when a stream first uses it."""
        self._slots = [None] * slots

    def claim_memory(self) -> None:
        """The next stream takes it all, so that the process's memory does not rise for hours and look like a leak."""
        self._owes_touch = True
        self.pool.commit_memory()

    def rates(self, rows: int = _BATCH_ROWS) -> tuple[float, float]:
        """Multiply-adds a second on one core: the registers' peak, and the feed-forward products' for `rows` rows."""
        encoder = self.weights.encoder
        matrices = [encoder.layers[index].before.expand.matrix for index in range(encoder.depth)]
        return peak_rate(self.library), product_rate(self.pool, matrices, rows)

    def parts(self, rows: int, earlier: int = 256, threads: int = 1) -> dict[str, float]:
        """Where the seconds of a call go, for `rows` rows after `earlier` frames. It uses no stream's slot."""
        earlier, slot, encoder = min(earlier, self._cells - rows), self._new_slot(), self.weights.encoder
        mels = np.random.default_rng(0).standard_normal((rows * MELS_PER_FRAME, self._sizes.mel_bins), np.float32)
        request = EncodeFrames(mels, 0, earlier, earlier + rows)
        self._check(request)
        slot.kv.array.fill(0)  # Memory that was never written is all one page, which would stay in the cache.
        plan, out = self._plan([(slot, request)]), np.empty((rows, self._sizes.decoder_width), np.float32)
        whole_s, attention_s, products_s = least_seconds(
            partial(self.pool.run, "encode", rows, threads, plan, encoder, Float32s(out)),
            partial(self.pool.run, "only_attend", rows, threads, plan, encoder),
            partial(self.pool.run, "only_multiply", rows, threads, encoder),
            repeats=_TIMINGS,
        )
        return {"products": products_s, "attention": attention_s, "rest": max(whole_s - products_s - attention_s, 0)}

    def encode(self, batch: Sequence[tuple[int, EncodeFrames]], threads: int = 1) -> list[Floats]:
        if self._owes_touch:
            self._owes_touch = False
            self.weights.file.touch()
        if len({slot for slot, _ in batch}) < len(batch):
            raise ValueError("a batch has two requests for one slot")
        for _, request in batch:
            self._check(request)
        frames = []
        for group in _groups([(self._slot(slot), request) for slot, request in batch]):
            plan = self._plan(group)
            out = np.empty((len(plan.kv.cells.array), self._sizes.decoder_width), np.float32)
            self.pool.run("encode", len(out), threads, plan, self.weights.encoder, Float32s(out))
            members = (plan.members[index] for index in range(len(group)))
            frames += [out[member.first_row : member.first_row + member.rows] for member in members]
        return frames

    def predict(self, tokens: NDArray[np.int64], states: Floats, threads: int = 1) -> tuple[Floats, Floats]:
        sizes, tokens, states = self._sizes, np.array(tokens, np.int64), np.ascontiguousarray(states, np.float32)
        if tokens.ndim != 1 or states.shape != (len(tokens), sizes.decoder_layers, 2, sizes.decoder_width):
            raise ValueError(f"tokens of the shape {tokens.shape} have states of the shape {states.shape}")
        if not all(0 <= token <= sizes.blank for token in tokens.tolist()):
            raise ValueError(f"tokens must be from 0 to {sizes.blank}")
        outputs, after = np.empty((len(tokens), sizes.decoder_width), np.float32), np.empty_like(states)
        for first in range(0, len(tokens), _BATCH_ROWS):
            part = slice(first, first + _BATCH_ROWS)
            rows = Predictions(Int64s(tokens[part]), *(Float32s(each[part]) for each in (states, after, outputs)))
            self.pool.run("predict", len(rows.tokens.array), threads, self.weights.predictor, rows)
        return outputs, after

    def join(self, frames: Floats, predicted: Floats, threads: int = 1) -> Floats:
        sums, head = np.add(frames, predicted, dtype=np.float32, order="C"), self.weights.joiner
        if sums.shape[1:] != (self._sizes.decoder_width,):
            raise ValueError(f"cannot join rows of the shape {sums.shape}")
        logits = np.empty((len(sums), head.matrix.panels * PANEL), np.float32)
        for first in range(0, len(sums), _BATCH_ROWS):
            part = sums[first : first + _BATCH_ROWS]
            self.pool.run("join", len(part), threads, head, Float32s(part), Float32s(logits[first:]))
        return logits[:, : self._sizes.logits]

    def _check(self, request: EncodeFrames) -> None:
        sees, first, end, shape = request.sees, request.first, request.end, request.mels.shape
        if not 0 <= sees <= first < end <= sees + self._cells:
            raise ValueError(f"a slot of {self._cells} cells cannot encode frames {first} to {end} that see {sees}")
        if shape != ((request.rows + request.has_lead) * MELS_PER_FRAME, self._sizes.mel_bins):
            raise ValueError(f"a request for {request.rows} frames has mels of the shape {shape}")

    def _new_slot(self) -> _Slot:
        kv = zeros(Int16s, *self._kv_shape, huge_pages=True)
        return _Slot(kv, zeros(Float16s, *self._gated_shape, huge_pages=True))

    def _slot(self, index: int) -> _Slot:
        if not 0 <= index < len(self._slots):
            raise ValueError(f"slot {index} is not one of the {len(self._slots)} that were reserved")
        slot = self._slots[index] = self._slots[index] or self._new_slot()
        return slot

    def _plan(self, group: _Group) -> ConformerBatch:
        members: list[ConformerMember] = []
        owners: list[int] = []
        cells: list[int] = []
        ring_pages = self._cells // LANES
        for slot, request in group:
            first_page, sees = divmod(request.sees, LANES)
            pages = np.arange(first_page, -(-request.end // LANES), dtype=np.int64) % ring_pages
            view = KvView(slot.kv, ring_pages, Int64s(pages), len(pages), len(pages) * LANES)
            mels = np.zeros((len(request.mels) + 1, self._sizes.mel_bins + 1), np.float32)
            mels[1:, 1:] = request.mels
            first, rows = request.first - first_page * LANES, request.rows
            members.append(
                ConformerMember(len(cells), rows, Float32s(mels), int(request.has_lead), view, sees, first, slot.gated)
            )
            owners += [len(members) - 1] * rows
            cells += (frame % self._cells for frame in range(request.first, request.end))
        views = Table([member.seen for member in members])
        kv = KvBatch(views, Int64s(np.array(owners, np.int64)), Int64s(np.array(cells, np.int64)))
        return ConformerBatch(Table(members), len(members), kv)
