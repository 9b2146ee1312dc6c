"""Answers Whisper's requests with the fused kernels.

The kernels trust every number that they are given, so each request is checked here before any of its batch runs.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from streamd.audio import Floats
from streamd.kernels.layout import BITS_PER_NAT, HEAD_WIDTHS, LANES, PANEL, ROW_GAP, KvBatch, KvView, page_words
from streamd.kernels.library import Library
from streamd.kernels.memory import zeros
from streamd.kernels.pool import Capacity, ThreadPool
from streamd.kernels.rates import peak_rate, product_rate
from streamd.kernels.records import Float32s, Int16s, Int64s, Table
from streamd.models.whisper.checkpoint import Checkpoint
from streamd.models.whisper.fused.layout import ANSWER_HEAD, SCORED_ROWS, STEM_TAPS, Batch, Member
from streamd.models.whisper.fused.weights import Weights
from streamd.models.whisper.requests import (
    MASKED,
    PAGE_CELLS,
    STEM_FRAMES,
    Decode,
    Encode,
    Ints,
    Prediction,
    View,
    pages_for,
)
from streamd.models.whisper.vocabulary import Vocabulary

assert PAGE_CELLS == LANES

PROGRAM = "streamd.models.whisper.fused.program"

Request = TypeVar("Request", Encode, Decode)

_BATCH_STREAMS = 4  # A larger batch saves little more, and its first stream waits for its last.
_BATCH_ROWS = 384  # With more, the rows no longer stay in the cache while the weights pass.
_TIMED_LAYERS = 6  # Their weights are too many for the core's own cache, as in a real call.
_NO_INTS, _NO_FLOATS = Int64s(np.zeros(0, np.int64)), Float32s(np.zeros(0, np.float32))


class _Slot(NamedTuple):
    """Keys and values, each as [layers, heads, pages, page_words]."""

    encoder: Int16s
    audio: Int16s
    tokens: Int16s  # The second half of its pages takes the tokens that are not kept.


def unsupported(checkpoint: Checkpoint) -> str | None:
    """Why the kernels cannot run this checkpoint. They can run all of OpenAI's."""
    head_width = checkpoint.encoder.head_width
    if head_width not in HEAD_WIDTHS or checkpoint.decoder.head_width != head_width or checkpoint.width % head_width:
        return f"its attention heads are not all {' or all '.join(map(str, HEAD_WIDTHS))} wide"
    if checkpoint.mel_bins % LANES:
        return f"its mel bins are not a multiple of {LANES}"
    if any(len(checkpoint[f"{side}.layers.0.fc1.bias"]) % PANEL for side in ("encoder", "decoder")):
        return f"its feed-forward width is not a multiple of {PANEL}"
    return None


def _indices(name: str, values: Ints | list[int], limit: int, count: int | None = None) -> Ints:
    """A copy that is known to be in range."""
    indices = np.array(values, np.int64)
    if indices.ndim != 1 or count not in (None, len(indices)):
        raise ValueError(f"a request's {name} have the shape {indices.shape}")
    # Read as unsigned, a negative number is larger than any limit.
    if len(indices) and indices.view(np.uint64).max() >= limit:
        raise ValueError(f"a request's {name} must be from 0 to {limit - 1}")
    return indices


def _view(state: Int16s, pages: Ints, bias: Floats, first_sees: int | None = None) -> tuple[KvView, Float32s]:
    view = KvView(state, state.array.shape[2], Int64s(pages), len(pages), first_sees or len(pages) * PAGE_CELLS)
    return view, Float32s(bias * BITS_PER_NAT)


def _batch(members: list[Member], positions: list[Ints], cells: list[Ints]) -> Batch:
    owners = Int64s(np.arange(len(members)).repeat([member.rows for member in members]))
    all_cells = Int64s(np.concatenate(cells))
    return Batch(
        members=Table(members),
        member_count=len(members),
        wanted=sum(member.wanted for member in members),
        positions=Int64s(np.concatenate(positions)),
        own=KvBatch(Table([member.own for member in members]), owners, all_cells),
        audio=KvBatch(Table([member.audio for member in members]), owners, all_cells),
    )


def _groups(batch: Sequence[tuple[int, Request]]) -> Iterator[list[tuple[int, Request]]]:
    """Rows are laid end to end with no padding, so requests of any sizes run together."""
    group: list[tuple[int, Request]] = []
    rows = 0
    for slot, request in batch:
        if group and rows + request.rows > _BATCH_ROWS:
            yield group
            group, rows = [], 0
        group.append((slot, request))
        rows += request.rows
    if group:
        yield group


class FusedBackend:
    name = "fused"
    max_batch = _BATCH_STREAMS

    def __init__(
        self, checkpoint: Checkpoint, vocabulary: Vocabulary, library: Library, cache_dir: Path, audio_cells: int
    ) -> None:
        self.library = library
        self.weights = weights = Weights(checkpoint, vocabulary, cache_dir)
        self._checkpoint, encoder, decoder = checkpoint, checkpoint.encoder, checkpoint.decoder
        self._audio_pages, self._token_pages = pages_for(audio_cells), pages_for(decoder.positions)
        self._shapes = [
            (stack.layers, stack.heads, pages, page_words(stack.head_width))
            for stack, pages in (
                (encoder, self._audio_pages),
                (decoder, self._audio_pages),
                (decoder, 2 * self._token_pages),
            )
        ]
        self.slot_bytes = int(sum(2 * np.prod(shape) for shape in self._shapes))
        self._slots: list[_Slot | None] = []
        self._owes_touch = False
        cells = max(self._audio_pages, 2 * self._token_pages) * PAGE_CELLS
        hidden = max(side.layers[0].contract.inputs for side in (weights.encoder, weights.decoder))
        rows, width = max(cells, _BATCH_ROWS), checkpoint.width
        wide_inputs = [(rows * STEM_TAPS, STEM_TAPS * checkpoint.mel_bins), (rows, STEM_TAPS * width)]
        taps, looks = rows * STEM_TAPS * width, decoder.heads * cells
        logits = SCORED_ROWS * (weights.decoder.sketch.panels * PANEL + ROW_GAP)
        # Only a request for hundreds of predictions would reach the later rows of looks.
        buffers = [(taps, taps), (rows * looks, SCORED_ROWS * looks), (logits, logits)]
        self.pool = ThreadPool(library, Capacity(rows, cells, width, encoder.head_width, hidden, wide_inputs, buffers))

    def reserve(self, slots: int) -> None:
        """A slot gets its memory when a stream first uses it."""
        self._slots = [None] * slots

    def claim_memory(self) -> None:
        """Left to rare words and long steps, the process's memory would rise for hours, and look like a leak.

        So the next stream takes it all. An idle daemon needs none of it.
        """
        self._owes_touch = True
        self.pool.commit_memory()

    def rates(self, rows: int = 384) -> tuple[float, float]:
        """Multiply-adds a second on one core: the registers' peak, and the feed-forward products' for `rows` rows."""
        encoder = self.weights.encoder
        matrices = [encoder.layers[index].expand for index in range(min(encoder.depth, _TIMED_LAYERS))]
        return peak_rate(self.library), product_rate(self.pool, matrices, rows)

    def _slot(self, index: int) -> _Slot:
        if not 0 <= index < len(self._slots):
            raise ValueError(f"slot {index} is not one of the {len(self._slots)} that were reserved")
        slot = self._slots[index]
        if slot is None:
            # A window soon fills the audio's cells, but most of the tokens' cells are never used.
            encoder, audio = (zeros(Int16s, *shape, huge_pages=True) for shape in self._shapes[:2])
            slot = self._slots[index] = _Slot(encoder, audio, zeros(Int16s, *self._shapes[2]))
        return slot

    def _checked(self, view: View) -> View:
        pages = _indices("pages", view.pages, self._audio_pages)
        if view.bias.shape != (len(pages), PAGE_CELLS) or len(pages) > self._audio_pages:
            raise ValueError(f"a view of {len(pages)} pages has a bias of the shape {view.bias.shape}")
        return View(pages, view.bias)

    def encode(self, batch: Sequence[tuple[int, Encode]], threads: int = 1) -> None:
        if self._owes_touch:
            self._owes_touch = False
            self.weights.file.touch()
        for plan, frames in [self._plan_encode(group) for group in _groups(batch)]:
            self.pool.run("encode", len(frames.array), threads, plan, self.weights.encoder, frames)

    def _plan_encode(self, batch: list[tuple[int, Encode]]) -> tuple[Batch, Float32s]:
        members: list[Member] = []
        positions, cells, first_row = [], [], 0
        for index, request in batch:
            slot, past, rows = self._slot(index), self._checked(request.past), request.rows
            shape = (rows, STEM_FRAMES, self._checkpoint.mel_bins)
            if request.frames.shape != shape or not 0 < rows <= self._audio_pages * PAGE_CELLS:
                raise ValueError(f"a request for {rows} rows has frames of the shape {request.frames.shape}")
            positions.append(_indices("positions", request.positions, self._checkpoint.encoder.positions, rows))
            cells.append(_indices("cells", request.cells, self._audio_pages * PAGE_CELLS, rows))
            # The rows are stored before they attend, so they and the past make one view.
            bias = np.full((self._audio_pages, PAGE_CELLS), MASKED, np.float32)
            bias[past.pages] = past.bias
            bias.reshape(-1)[cells[-1]] = request.bias
            shown = np.zeros(self._audio_pages, bool)
            shown[past.pages] = shown[cells[-1] // PAGE_CELLS] = True
            own = _view(slot.encoder, np.flatnonzero(shown), bias[shown])
            audio = KvView(slot.audio, self._audio_pages, _NO_INTS, 0, 0)
            members.append(Member(first_row, rows, *own, audio, _NO_FLOATS, 0, 0, _NO_INTS, 0, _NO_FLOATS))
            first_row += rows
        frames = np.concatenate([request.frames for _, request in batch], dtype=np.float32)
        return _batch(members, positions, cells), Float32s(np.ascontiguousarray(frames))

    def decode(self, batch: Sequence[tuple[int, Decode]], threads: int = 1) -> list[list[Prediction]]:
        answers: list[list[Prediction]] = []
        for plan, tokens in [self._plan_decode(group) for group in _groups(batch)]:
            self.pool.run("decode", len(tokens.array), threads, plan, self.weights.decoder, tokens)
            answers += (self._predictions(plan.members[index].answers.array) for index in range(plan.member_count))
        return answers

    def _plan_decode(self, batch: list[tuple[int, Decode]]) -> tuple[Batch, Int64s]:
        members: list[Member] = []
        positions, cells, first_row, first_wanted = [], [], 0, 0
        for index, request in batch:
            slot, view = self._slot(index), self._checked(request.audio)
            rows, cached, wanted = request.rows, request.cached, request.wanted
            if not (0 <= cached < cached + rows <= self._checkpoint.decoder.positions and 0 <= wanted <= rows):
                raise ValueError(f"cannot feed {rows} tokens after {cached}, and predict after {wanted} of them")
            if not len(view.pages):
                view = View(np.zeros(1, np.int64), np.full((1, PAGE_CELLS), MASKED, np.float32))
            positions.append(np.arange(cached, cached + rows))
            own, first_cell = self._token_view(slot, request)
            cells.append(np.arange(first_cell, first_cell + rows))
            asked = Int64s(_indices("asked tokens", request.asked, self.weights.tokens))
            columns = ANSWER_HEAD + self.weights.decoder.watched_count + len(asked.array)
            answers, audio = Float32s(np.empty((wanted, columns), np.float32)), _view(slot.audio, *view)
            members.append(
                Member(first_row, rows, *own, *audio, first_wanted, wanted, asked, len(asked.array), answers)
            )
            first_row, first_wanted = first_row + rows, first_wanted + wanted
        tokens = _indices("tokens", [token for _, request in batch for token in request.tokens], self.weights.tokens)
        return _batch(members, positions, cells), Int64s(tokens)

    def _token_view(self, slot: _Slot, request: Decode) -> tuple[tuple[KvView, Float32s], int]:
        """What the request's tokens attend to, and the cell that the first of them is stored in."""
        if request.keep:
            pages = np.arange(pages_for(request.cached + request.rows))
            bias = np.zeros(len(pages) * PAGE_CELLS, np.float32)
            return _view(slot.tokens, pages, bias, request.cached + 1), request.cached
        kept_pages = pages_for(request.cached)
        pages = np.arange(kept_pages + pages_for(request.rows))
        pages[kept_pages:] += self._token_pages - kept_pages
        bias = np.zeros(len(pages) * PAGE_CELLS, np.float32)
        bias[request.cached : kept_pages * PAGE_CELLS] = MASKED
        return _view(slot.tokens, pages, bias, kept_pages * PAGE_CELLS + 1), self._token_pages * PAGE_CELLS

    def _predictions(self, answers: Floats) -> list[Prediction]:
        """The watched tokens are the end of text, no speech, and then the languages."""
        languages, asked = ANSWER_HEAD + 2, ANSWER_HEAD + self.weights.decoder.watched_count
        return [
            Prediction(int(token), probability, int(peak), end, sound, no_speech, row[languages:asked], row[asked:])
            for (token, probability, peak, sound, end, no_speech), row in zip(
                answers[:, :languages].tolist(), answers, strict=True
            )
        ]
