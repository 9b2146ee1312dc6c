"""Takes a batch from audio to encoded frames. Nothing comes down, so the host never waits for it."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from streamd.errors import SettingsError
from streamd.models.parakeet.checkpoint import ParakeetCheckpoint
from streamd.models.parakeet.encoding import CELLS, MOST_NEW_FRAMES
from streamd.models.parakeet.onnx.backend import OnnxEncoder
from streamd.models.parakeet.onnx.packing import SPAN_FIELDS, tables
from streamd.models.parakeet.onnx.shapes import Shape
from streamd.models.parakeet.requests import FRAME_MS, FRAME_SAMPLES, MELS_PER_FRAME
from streamd.models.parakeet.resident import feature_graphs
from streamd.models.parakeet.resident.requests import FRAME_CELLS, ROW_SAMPLES, EncodeHeard, Heard
from streamd.models.parakeet.resident.rows import EMPTY_ROW, SPARE_ROW, RowRings
from streamd.models.parakeet.tuning import ParakeetTuning
from streamd.models.weights import Precision
from streamd.runtime.allocation import Allocator
from streamd.runtime.ladder import groups
from streamd.runtime.providers import Runtime
from streamd.runtime.sizes import Sizes

AUDIO_ROWS = Sizes((8, 32, 128, 256))
"""Frames of new audio in one run, whichever streams they come from."""

_LOUDEST = np.iinfo(np.int16).max
_CLOSING_FRAMES = 2  # Apart from its silence, a step may complete the frames at both of its ends.


class ResidentEncoder:
    """Only the device's thread may use it."""

    def __init__(
        self, checkpoint: ParakeetCheckpoint, runtime: Runtime, precision: Precision, tuning: ParakeetTuning
    ) -> None:
        sizes, self._audio_dtype = checkpoint.sizes, np.float32 if precision == "float32" else np.int16
        cells = (tuning.statistics_ms + tuning.closing_silence_ms) // FRAME_MS + MOST_NEW_FRAMES + _CLOSING_FRAMES
        self.network = OnnxEncoder(checkpoint, runtime, precision, CELLS)
        self._mels = RowRings("mels", cells, MELS_PER_FRAME * sizes.mel_bins)
        self._moments = RowRings("moments", cells, 2 * sizes.mel_bins)
        self.frames = RowRings("frames", FRAME_CELLS, sizes.decoder_width)
        self._rings = (self._mels, self._moments, self.frames)
        self.slot_bytes = self.network.slot_bytes + sum(each.slot_bytes for each in self._rings)
        graphs = {
            "features": feature_graphs.listener(self._mels, self._moments, self._audio_dtype),
            "normaliser": feature_graphs.normaliser(self._mels, self._moments),
            "frame store": feature_graphs.keeper(self.frames),
        }
        self._listener, self._normaliser, self._keeper = (
            runtime.session(name, graph, captured=True) for name, graph in graphs.items()
        )

    def reserve(self, slots: int, allocator: Allocator) -> None:
        if slots > (most := min(each.most_slots for each in self._rings)):
            raise SettingsError(f"a GPU can hold {most} streams of this model; lower max_streams")
        self.network.reserve(slots)
        for rings in self._rings:
            rings.reserve(slots, allocator)

    def encode(self, batch: Sequence[tuple[int, EncodeHeard]]) -> None:
        if heard := [(slot, request.heard) for slot, request in batch if request.heard.frames]:
            self.listen(heard)
        for group in groups(batch, self.network.shapes.encoder):
            self.run(group, self.network.shapes.fit([request for _, request in group]))

    def listen(self, batch: Sequence[tuple[int, Heard]], size: int | None = None) -> None:
        """Compute and store the features of new audio. `size` is for a test of one shape."""
        slots, firsts, counts, lengths = np.array([(slot, *each[1:], len(each.samples)) for slot, each in batch]).T
        signal = np.concatenate([each.samples for _, each in batch])
        signal *= feature_graphs.FULL_SCALE
        if self._audio_dtype is np.int16:
            signal = np.rint(signal, out=signal).clip(-_LOUDEST, _LOUDEST, out=signal).astype(np.int16)
        owners = np.repeat(np.arange(len(batch)), counts)
        within = np.arange(len(owners)) - (counts.cumsum() - counts)[owners]
        starts = (lengths.cumsum() - lengths)[owners] + FRAME_SAMPLES * within
        rows = self._mels.rows_of(slots[owners], firsts[owners] + within)
        windows, most = sliding_window_view(signal, ROW_SAMPLES), size or AUDIO_ROWS.allowed[-1]
        pools, written = self._mels.read | self._moments.read, self._mels.written | self._moments.written
        for first in range(0, len(rows), most):
            count = min(most, len(rows) - first)
            padded = np.zeros((2, size or AUDIO_ROWS.fit(count)), np.int64)
            padded[:, :count] = starts[first : first + count], rows[first : first + count]
            padded[1, count:] = SPARE_ROW
            self._listener.run({"audio": windows[padded[0]], "rows": padded[1], **pools}, into=written, replay=True)

    def run(self, batch: Sequence[tuple[int, EncodeHeard]], shape: Shape) -> None:
        """Encode a batch in this shape. An empty one changes no stream's state."""
        spans = np.zeros((shape.batch, len(EncodeHeard._fields)), np.int64)
        for index, (slot, request) in enumerate(batch):
            spans[index] = (slot, *request[1:])
        slots, _, first, end, has_lead, source, source_end, since = spans.T[:, :, None]
        mels, sources = self._mels, source + np.arange(-1, shape.rows)
        since = np.maximum(since, source_end - mels.cells)
        is_heard = (sources >= np.maximum(source - has_lead, since)) & (sources < source_end)
        inputs = {
            "rows": np.where(is_heard, mels.rows_of(slots, sources), EMPTY_ROW),
            "sample": np.hstack([mels.firsts(slots), since % mels.cells, np.maximum(source_end - since, 1)]),
        }
        features = self._normaliser.run({**inputs, **mels.read, **self._moments.read}, keep=["normalised"], replay=True)
        packed = tables(spans[:, :SPAN_FIELDS], shape, self.network.rings)
        encoded, own = self.network.run(packed, mels=features["normalised"]), first + np.arange(shape.rows)
        rows = np.where(own < end, self.frames.rows_of(slots, own), SPARE_ROW)
        self._keeper.run({"encoded": encoded, "rows": rows, **self.frames.read}, into=self.frames.written, replay=True)
