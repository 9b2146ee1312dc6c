"""Runs a transducer's three graphs for batches of slots. Only token ids and their chances leave the device."""

from collections.abc import Sequence

import numpy as np

from streamd.audio import Floats
from streamd.models.transducer.convolutions import with_planar_convolutions
from streamd.models.transducer.files import Files
from streamd.models.transducer.layout import Layout, decoder_states, with_free_batch
from streamd.runtime.graph import Graph, ints
from streamd.runtime.pools import FRESH, StatePool, StateSpec
from streamd.runtime.providers import Range, Runtime
from streamd.runtime.session import Array, DeviceTensor

MAX_BATCH = 64


class Network:
    def __init__(self, files: Files, layout: Layout, runtime: Runtime, *, half: bool) -> None:
        self._layout, self._nemo = layout, layout.style == "nemo"
        self.max_batch = 1 if layout.single else MAX_BATCH
        encoder = files.encoder if runtime.on_gpu else with_planar_convolutions(files.encoder, runtime.cache)
        self._encoder = runtime.encoder(encoder, self.profile(), half=half)
        self._decoder = runtime.session("decoder", with_free_batch(files.decoder) if self._nemo else files.decoder)
        self._joiner = runtime.session("joiner", files.joiner, heavy=True)
        self._states = StatePool(
            "encoder state", {name: layout.encoder_inputs[name] for name in layout.encoder_states}, runtime
        )
        self._memory = StatePool("decoder state", decoder_states(files), runtime) if self._nemo else None
        # NeMo keeps time last, even where there is one step of it.
        audio, text = self._joiner.inputs.values()
        self._prediction = StatePool(
            "prediction", {"text": StateSpec((1, text.shape[1] or 0, *[1] * self._nemo), text.dtype, 0)}, runtime
        )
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
            ["rows", "width", *[1] * self._nemo],
        )
        self._frames = runtime.session("frames", g.serialised())

        g, (logits,) = Graph(), self._joiner.outputs.values()
        scores = g.input("logits", logits.dtype, [f"axis{axis}" for axis in range(len(logits.shape))])
        scores = g.cast(g("Flatten", scores), np.float32)
        g.output("token", g("ArgMax", scores, axis=1), np.int64, ["rows", 1])
        g.output("chance", g("GatherElements", g("Softmax", scores), "token", axis=1), np.float32, ["rows", 1])
        self._choice = runtime.session("choice", g.serialised())

    def profile(self) -> dict[str, Range]:
        sizes = (1, max(1, self.max_batch // 4), self.max_batch)
        return {name: Range(*map(spec.sized, sizes)) for name, spec in self._layout.encoder_inputs.items()}

    def reserve(self, slots: int) -> None:
        for pool in self._pools:
            pool.reserve(slots)

    def encode(
        self, slots: Sequence[int], fresh: Sequence[bool], windows: Floats, prompts: Sequence[int]
    ) -> tuple[DeviceTensor, int]:
        """Advance each slot by its [window_frames, bins]. Returns the encoder's output and its frames a stream."""
        specs, count = self._layout.encoder_inputs, len(slots)
        given: list[Array] = [windows]
        if self._nemo:
            given = [windows.transpose(0, 2, 1), np.full(count, self._layout.window_frames), np.array(prompts)]
        names = [name for name in specs if name not in self._layout.encoder_states]
        inputs = {
            name: np.ascontiguousarray(array, specs[name].dtype) for name, array in zip(names, given, strict=False)
        }
        states = self._states.read([FRESH if new else slot for slot, new in zip(slots, fresh, strict=True)])
        encoded, *rest = self._encoder.run({**inputs, **states}, keep=self._encoder.outputs).values()
        self._states.write(slots, rest[self._nemo :][: len(states)])
        return encoded, encoded.shape[2 if self._nemo else 1]

    def predict(self, slots: Sequence[int], contexts: Sequence[Sequence[int]], *, fresh: bool = False) -> None:
        """Run the decoder on each slot's last tokens, and keep its output for the joiner."""
        ports = self._decoder.inputs
        given = zip(ports, [np.array(contexts), np.ones(len(slots))], strict=False)
        inputs: dict[str, Array | DeviceTensor] = {name: array.astype(ports[name].dtype) for name, array in given}
        if self._memory:
            inputs |= self._memory.read([FRESH] * len(slots) if fresh else slots)
        prediction, *rest = self._decoder.run(inputs, keep=self._decoder.outputs).values()
        self._prediction.write(slots, [prediction])
        if self._memory:
            self._memory.write(slots, rest[1:])

    def join(self, encoded: DeviceTensor, rows: Sequence[int], slots: Sequence[int]) -> list[tuple[int, float]]:
        """The best token and its chance for each frame, counted through the batch, with its slot's prediction."""
        frames = self._frames.run({"encoded": encoded, "rows": ints(*rows)}, keep=["frames"])["frames"]
        inputs = dict(zip(self._joiner.inputs, [frames, self._prediction.read(slots)["text"]], strict=True))
        (logits,) = self._joiner.run(inputs, keep=self._joiner.outputs).values()
        chosen = self._choice.run({"logits": logits})
        return list(zip(chosen["token"].ravel().tolist(), chosen["chance"].ravel().tolist(), strict=True))
