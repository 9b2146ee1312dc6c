"""Parakeet behind the model contract: loads a checkpoint, and runs many streams' requests as batches."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from streamd.audio import Floats
from streamd.models.contract import Chunk, Guidance, Model, Threading, Update
from streamd.models.diagnostics import Diagnostics
from streamd.models.parakeet.backends import load_backend
from streamd.models.parakeet.checkpoint import ParakeetCheckpoint
from streamd.models.parakeet.encoding import CELLS, HostAudio
from streamd.models.parakeet.guiding.alphabets import written_languages
from streamd.models.parakeet.requests import EncodeFrames, Join, Predict, Request
from streamd.models.parakeet.search import GreedySearch, HostPrefix
from streamd.models.parakeet.steering import Knowledge, Steering
from streamd.models.parakeet.transcriber import ParakeetStream
from streamd.models.parakeet.tuning import ParakeetTuning
from streamd.models.parakeet.vocabulary import Pieces
from streamd.models.streaming.batching import run_together
from streamd.models.streaming.languages import check_script, listed_languages, unwritable_languages
from streamd.models.weights import Precision
from streamd.runtime.providers import Runtime


class ParakeetModel(Model[ParakeetStream]):
    """What does not depend on where the features, the frames and the search are kept."""

    live_cost = 3.4
    detects_language = True

    def __init__(self, name: str, folder: Path, tuning: ParakeetTuning | None) -> None:
        self.name, self.checkpoint = name, ParakeetCheckpoint(folder)
        self.tuning, self.pieces = tuning or ParakeetTuning(), Pieces(folder, self.checkpoint.sizes.blank)
        self._spelt = frozenset(self.pieces.pieces)
        self.languages = listed_languages(folder) or written_languages(self.pieces.texts)
        self._knowledge = Knowledge(self.pieces, self.languages)
        self._unwritable = () if self.languages else unwritable_languages(self.pieces.pieces)

    def check(self, guidance: Guidance) -> None:
        super().check(guidance)
        check_script(self.name, guidance.language, self._unwritable)

    def retune(self, state: ParakeetStream, guidance: Guidance) -> None:
        state.retune(guidance)

    def move(self, state: ParakeetStream, slot: int) -> None:
        state.move(slot)


class Parakeet(ParakeetModel):
    """For a CPU."""

    def __init__(
        self,
        name: str,
        folder: Path,
        runtime: Runtime,
        precision: Precision,
        *,
        kernels: str = "auto",
        tuning: ParakeetTuning | None = None,
    ) -> None:
        super().__init__(name, folder, tuning)
        self.runtime, self.precision, self.kernels = runtime, precision, kernels
        self.backend = load_backend(self.checkpoint, runtime, precision, kernels, CELLS)
        self.slot_bytes, self.max_batch = self.backend.slot_bytes, self.backend.max_batch
        self.threading = Threading.FIXED if self.backend.name == "onnx" else Threading.PER_STEP

    def reserve(self, slots: int) -> None:
        self.backend.reserve(slots)
        sizes = self.checkpoint.sizes
        nothing = np.zeros((1, sizes.decoder_layers, 2, sizes.decoder_width), np.float32)
        (output,), (state,) = self.backend.predict(np.array([sizes.blank]), nothing)
        self._opening = HostPrefix(output, state)

    def claim_memory(self) -> None:
        self.backend.claim_memory()

    def open(self, slot: int, guidance: Guidance) -> ParakeetStream:
        sizes, tuning = self.checkpoint.sizes, self.tuning
        search = GreedySearch(sizes, self.pieces, tuning, self._opening)
        steering = Steering(search, self._knowledge, guidance)
        return ParakeetStream(slot, HostAudio(sizes, tuning), steering, self._spelt, guidance)

    def step(self, batch: Sequence[tuple[ParakeetStream, Chunk]], threads: int = 1) -> list[Update]:
        return run_together({state.slot: state.step(chunk) for state, chunk in batch}, partial(self._serve, threads))

    def disagreement(self, samples: Floats, text: str) -> float:
        from streamd.models.parakeet.diagnostics import disagreement

        return disagreement(self, samples)

    def diagnostics(self) -> Diagnostics:
        from streamd.models.parakeet.diagnostics import ParakeetDiagnostics

        return ParakeetDiagnostics(self)

    def _serve(self, threads: int, requests: list[tuple[int, Request]]) -> list[tuple[int, Any]]:
        """The encoder waits until no stream is searching, so that they all share its next pass over the weights."""
        if predicts := {slot: each for slot, each in requests if isinstance(each, Predict)}:
            tokens, states = map(np.array, zip(*predicts.values(), strict=True))
            return list(zip(predicts, zip(*self.backend.predict(tokens, states, threads), strict=True), strict=True))
        if joins := {slot: each for slot, each in requests if isinstance(each, Join)}:
            counts = [len(each.frames) for each in joins.values()]
            frames = np.concatenate([each.frames for each in joins.values()])
            predicted = np.repeat([each.predicted for each in joins.values()], counts, axis=0)
            logits = self.backend.join(frames, predicted, threads)
            return list(zip(joins, np.split(logits, np.cumsum(counts[:-1], dtype=int)), strict=True))
        encodes = [(slot, each) for slot, each in requests if isinstance(each, EncodeFrames)]
        return list(zip((slot for slot, _ in encodes), self.backend.encode(encodes, threads), strict=True))
