"""Parakeet behind the model contract, on a GPU. Its streams follow the same rules as on a CPU."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from streamd.audio import Floats
from streamd.models.contract import Chunk, Guidance, Update
from streamd.models.parakeet.guiding.alphabets import ALPHABETS
from streamd.models.parakeet.model import ParakeetModel
from streamd.models.parakeet.resident.audio import ResidentAudio
from streamd.models.parakeet.resident.decoder import SEARCHES, WEIGHINGS, ResidentDecoder
from streamd.models.parakeet.resident.encoder import ResidentEncoder
from streamd.models.parakeet.resident.every_shape import EveryShape
from streamd.models.parakeet.resident.requests import Advance, EncodeHeard, Weigh
from streamd.models.parakeet.resident.search import ResidentSearch
from streamd.models.parakeet.steering import Steering
from streamd.models.parakeet.transcriber import ParakeetStream
from streamd.models.parakeet.tuning import ParakeetTuning
from streamd.models.streaming.batching import run_together
from streamd.models.weights import Precision
from streamd.runtime.allocation import Allocator
from streamd.runtime.ladder import MAX_BATCH
from streamd.runtime.providers import Runtime


class ResidentParakeet(ParakeetModel):
    max_batch = MAX_BATCH

    def __init__(
        self, name: str, folder: Path, runtime: Runtime, precision: Precision, *, tuning: ParakeetTuning | None = None
    ) -> None:
        super().__init__(name, folder, tuning)
        self.runtime, self.precision, self._slots = runtime, precision, 0
        self._allocator = Allocator(runtime, np.float32, axes=2)
        self.encoder = ResidentEncoder(self.checkpoint, runtime, precision, self.tuning)
        steered, letters = sorted(ALPHABETS.keys() & self.languages), self._knowledge.letters
        biases = [letters.bias(language, names=names) for language in steered for names in (False, True)]
        self.decoder = ResidentDecoder(self.checkpoint, runtime, self.encoder.frames, self.pieces, self.tuning, biases)
        self.slot_bytes = self.encoder.slot_bytes + self.decoder.states.slot_bytes

    def reserve(self, slots: int) -> None:
        self._slots = slots
        self.encoder.reserve(slots, self._allocator)
        self.decoder.states.reserve(slots, self._allocator)
        if self.runtime.on_gpu:
            self.runtime.in_turn(self._every_shape().warm)

    def faulty_shapes(self, samples: Floats) -> list[str]:
        """For the self-test: each graph and shape that makes something else of `samples` than the smallest does."""
        return self.runtime.in_turn(partial(self._every_shape().faults, samples))

    def open(self, slot: int, guidance: Guidance) -> ParakeetStream:
        search = ResidentSearch(self.pieces.pieces, self.decoder.patience, self.decoder.bias_row)
        steering = Steering(search, self._knowledge, guidance)
        return ParakeetStream(slot, ResidentAudio(self.tuning), steering, self._spelt, guidance)

    def step(self, batch: Sequence[tuple[ParakeetStream, Chunk]], threads: int = 1) -> list[Update]:
        routines = {state.slot: state.step(chunk) for state, chunk in batch}
        return self.runtime.in_turn(partial(run_together, routines, self._serve))

    def _every_shape(self) -> EveryShape:
        return EveryShape(self.encoder, self.decoder, self.checkpoint.sizes.blank, self._slots)

    def _serve(self, requests: list[tuple[int, Any]]) -> list[tuple[int, Any]]:
        """Encoding needs no wait, so it comes first, and its streams join the others' next search."""
        if encodes := [(slot, each) for slot, each in requests if isinstance(each, EncodeHeard)]:
            self.encoder.encode(encodes)
            return [(slot, None) for slot, _ in encodes]
        if weighs := [(slot, each) for slot, each in requests if isinstance(each, Weigh)][: WEIGHINGS.allowed[-1]]:
            return list(zip((slot for slot, _ in weighs), self.decoder.weigh(weighs), strict=True))
        searches = [(slot, each) for slot, each in requests if isinstance(each, Advance)][: SEARCHES.allowed[-1]]
        return list(zip((slot for slot, _ in searches), self.decoder.advance(searches), strict=True))
