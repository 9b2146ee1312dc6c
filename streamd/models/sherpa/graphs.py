"""Runs a transducer's three graphs for batches of slots. Only token ids and their probabilities leave the device."""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from streamd.audio import Floats
from streamd.models.sherpa.convolutions import with_planar_convolutions
from streamd.models.sherpa.files import Files
from streamd.models.sherpa.layout import Layout, decoder_states, with_free_batch
from streamd.models.sherpa.links import with_plain_files
from streamd.runtime.graph import Graph, ints
from streamd.runtime.picking import Picker
from streamd.runtime.pools import FRESH, SPARE, StatePool, StateSpec
from streamd.runtime.providers import Range, Runtime
from streamd.runtime.sizes import Sizes
from streamd.runtime.tensors import Array, DeviceTensor

MAX_BATCH = 64
_SMALLER_BATCHES = (1, 4, 16)

Item = TypeVar("Item")


class Joined(NamedTuple):
    """For each frame that was asked about, the best token and its probability. The others' are on the device."""

    tokens: list[int]
    probabilities: list[float]
    table: DeviceTensor


def _padded(items: Sequence[Item], size: int, filler: Item) -> list[Item]:
    return [*items, *[filler] * (size - len(items))]


class Graphs:
    """With fixed shapes, batches are padded with streams that read the fresh slot and write to the spare one."""

    def __init__(self, files: Files, layout: Layout, runtime: Runtime, *, half: bool) -> None:
        self._layout, self._nemo, self._replay = layout, layout.style == "nemo", runtime.fixed_shapes
        self._runtime, self.max_batch = runtime, 1 if layout.single else MAX_BATCH
        self._batches = Sizes.up_to(self.max_batch, *_SMALLER_BATCHES) if runtime.fixed_shapes else Sizes()
        self._length = 1  # the frames that the encoder gives for a window, known after its first run
        encoder = with_plain_files(files.encoder, runtime.cache)
        if not runtime.fixed_shapes:
            encoder = with_planar_convolutions(encoder, runtime.cache)
        # A CUDA graph would replay a copy from the host with whatever has since taken its place there. Zipformer's
        # encoder makes such copies, in its products that broadcast, and so does NeMo's LSTM.
        self._encoder = runtime.encoder(encoder, self.profile(), half=half, captured=False)
        decoder = with_free_batch(files.decoder) if self._nemo else files.decoder
        self._decoder = runtime.session("decoder", decoder, captured=not self._nemo)
        self._joiner = runtime.session("joiner", files.joiner, heavy=True, captured=True)
        self._states = StatePool(
            "encoder state", {name: layout.encoder_inputs[name] for name in layout.encoder_states}, runtime
        )
        self._memory = StatePool("decoder state", decoder_states(files), runtime) if self._nemo else None
        # NeMo keeps time last, even where there is one step of it.
        time_axis = [1] if self._nemo else []
        audio, text = self._joiner.inputs.values()
        prediction = StateSpec((1, text.shape[1] or 0, *time_axis), text.dtype, 0)
        self._prediction = StatePool("prediction", {"text": prediction}, runtime)
        self._pools = [pool for pool in (self._states, self._memory, self._prediction) if pool]
        self.slot_bytes = sum(pool.slot_bytes for pool in self._pools)

        g = Graph()
        frames = g.input("encoded", audio.dtype, ["batch", "first", "second"])
        frames = g("Flatten", g("Transpose", frames, perm=[0, 2, 1]) if self._nemo else frames, axis=2)
        frames = g("Gather", frames, g.input("rows", np.int64, ["rows"]))
        g.output(
            "frames",
            g("Unsqueeze", frames, ints(2)) if self._nemo else frames,
            audio.dtype,
            ["rows", "width", *time_axis],
        )
        self._frames = runtime.session("frames", g.serialised(), captured=True)

        g, (logits,) = Graph(), self._joiner.outputs.values()
        scores = g.input("logits", logits.dtype, [f"axis{axis}" for axis in range(len(logits.shape))])
        scores = g.cast(g("Flatten", scores), np.float32)
        g.output("token", g("ArgMax", scores, axis=1), np.int64, ["rows", 1])
        g.output("table", g("Softmax", scores), np.float32, ["rows", "tokens"])
        g.output("probability", g("GatherElements", "table", "token", axis=1), np.float32, ["rows", 1])
        self._choice = runtime.session("choice", g.serialised(), captured=True)
        self.picker = Picker(runtime)

    def profile(self) -> dict[str, Range]:
        sizes = (1, max(1, self.max_batch // 4), self.max_batch)
        return {name: Range(*map(spec.sized, sizes)) for name, spec in self._layout.encoder_inputs.items()}

    def reserve(self, slots: int) -> None:
        self._runtime.forget_replays()
        for pool in self._pools:
            pool.reserve(slots)
        if self._runtime.fixed_shapes:
            self._runtime.in_turn(lambda: self._run_every_shape(slots))

    def _run_every_shape(self, slots: int) -> None:
        """This grows a GPU's memory arenas and captures its graphs."""
        layout, sizes = self._layout, self._batches.needed_for(slots)
        for size in sizes:
            spare, windows = [SPARE] * size, np.zeros((size, layout.window_frames, layout.mel_bins), np.float32)
            self.predict(spare, [layout.first_context] * size, fresh=True)
            encoded, length = self.encode(spare, [True] * size, windows, [0] * size)
            for rows in (length * each for each in sizes if each <= size):
                self.join(encoded, [0] * rows, [FRESH] * rows)

    def encode(
        self, slots: Sequence[int], fresh: Sequence[bool], windows: Floats, prompts: Sequence[int]
    ) -> tuple[DeviceTensor, int]:
        """Advance each slot by its [window_frames, bins]. Returns the encoder's output and its frames a stream."""
        specs, size = self._layout.encoder_inputs, self._batches.fit(len(slots))
        if size > len(slots):
            windows = np.pad(windows, ((0, size - len(slots)), (0, 0), (0, 0)))
        given: list[Array] = [windows]
        if self._nemo:
            lengths = np.full(size, self._layout.window_frames)
            given = [windows.transpose(0, 2, 1), lengths, np.array(_padded(prompts, size, 0))]
        names = [name for name in specs if name not in self._layout.encoder_states]
        inputs = {
            name: np.ascontiguousarray(array, specs[name].dtype) for name, array in zip(names, given, strict=False)
        }
        sources = [FRESH if new else slot for slot, new in zip(slots, fresh, strict=True)]
        states = self._states.read(_padded(sources, size, FRESH))
        outputs = self._encoder.run({**inputs, **states}, keep=self._encoder.outputs, replay=self._replay)
        encoded, *new_states = outputs.values()
        if self._nemo:
            del new_states[0]  # the encoded lengths
        self._states.write(_padded(slots, size, SPARE), new_states[: len(states)])
        self._length = encoded.shape[2 if self._nemo else 1]
        return encoded, self._length

    def predict(self, slots: Sequence[int], contexts: Sequence[Sequence[int]], *, fresh: bool = False) -> None:
        """Run the decoder on each slot's last tokens, and keep its output for the joiner."""
        ports, size = self._decoder.inputs, self._batches.fit(len(slots))
        given = zip(ports, [np.array(_padded(contexts, size, contexts[0])), np.ones(size)], strict=False)
        inputs: dict[str, Array | DeviceTensor] = {name: array.astype(ports[name].dtype) for name, array in given}
        if self._memory:
            inputs |= self._memory.read(_padded([] if fresh else slots, size, FRESH))
        prediction, *rest = self._decoder.run(inputs, keep=self._decoder.outputs, replay=self._replay).values()
        self._prediction.write(_padded(slots, size, SPARE), [prediction])
        if self._memory:
            self._memory.write(_padded(slots, size, SPARE), rest[1:])

    def join(self, encoded: DeviceTensor, rows: Sequence[int], slots: Sequence[int]) -> Joined:
        """Score each frame, counted through the batch, with its slot's prediction."""
        count, replay = len(rows), self._replay
        size = self._batches.fit(-(-count // self._length)) * self._length if replay else count
        wanted = ints(*_padded(rows, size, 0))
        frames = self._frames.run({"encoded": encoded, "rows": wanted}, keep=["frames"], replay=replay)["frames"]
        text = self._prediction.read(_padded(slots, size, FRESH))["text"]
        inputs = dict(zip(self._joiner.inputs, [frames, text], strict=True))
        (logits,) = self._joiner.run(inputs, keep=self._joiner.outputs, replay=replay).values()
        chosen = self._choice.run({"logits": logits}, keep=["table"], replay=replay)
        return Joined(chosen["token"][:count, 0].tolist(), chosen["probability"][:count, 0].tolist(), chosen["table"])
