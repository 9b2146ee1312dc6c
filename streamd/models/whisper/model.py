"""Whisper behind the model contract: loads a checkpoint, and runs many streams' requests as batches."""

import logging
from collections.abc import Sequence
from pathlib import Path

from streamd.audio import Floats
from streamd.audio.mel import Features, LogMel, PlannedFeatures
from streamd.models.contract import Chunk, Guidance, Model, Threading, Update, language_code
from streamd.models.diagnostics import Diagnostics
from streamd.models.streaming.batching import run_together
from streamd.models.streaming.recovery import Recovery
from streamd.models.whisper.backends import load_backend
from streamd.models.whisper.checkpoint import Checkpoint
from streamd.models.whisper.decoding.hypothesis import Hypothesis
from streamd.models.whisper.decoding.language import Language
from streamd.models.whisper.decoding.recogniser import Recogniser
from streamd.models.whisper.decoding.terms import Terms
from streamd.models.whisper.decoding.transcriber import Transcriber
from streamd.models.whisper.decoding.translator import Translator
from streamd.models.whisper.requests import Decode, Encode, Kernels, Precision, Prediction
from streamd.models.whisper.tuning import CAUTIOUS, MEASURED, Tuning
from streamd.models.whisper.vocabulary import Task, Vocabulary
from streamd.models.whisper.window import PaddedWindow, audio_cells
from streamd.runtime.providers import Runtime

log = logging.getLogger(__name__)

State = Transcriber | Translator


class Whisper(Model[State]):
    live_cost = 3.4  # updates encode the newest audio again, even at the widest cadence worth having
    detects_language = True

    def __init__(
        self,
        name: str,
        folder: Path,
        runtime: Runtime,
        precision: Precision,
        *,
        kernels: Kernels = "auto",
        graph_features: bool = False,
        tuning: Tuning | None = None,
    ) -> None:
        self.name, self.runtime, self.precision, self.kernels = name, runtime, precision, kernels
        self.checkpoint = checkpoint = Checkpoint(folder)
        self.tuning = tuning or MEASURED.get(checkpoint.measured_as or "", CAUTIOUS)
        self.vocabulary = vocabulary = Vocabulary(checkpoint)
        if not checkpoint.is_aligned:
            log.warning("%s has no usable alignment_heads in generation_config.json, so word times will be rough", name)
        cells = audio_cells(checkpoint.encoder.positions, self.tuning)
        self.backend = load_backend(checkpoint, vocabulary, runtime, precision, kernels, cells)
        self.slot_bytes, self.max_batch = self.backend.slot_bytes, self.backend.max_batch
        self.languages, self.translates = list(vocabulary.languages), checkpoint.translates
        self.threading = Threading.FIXED if self.backend.name == "onnx" else Threading.PER_STEP
        self.features: Features
        if graph_features:
            from streamd.models.whisper.onnx.features import GraphFeatures  # It imports `onnx`, which is slow to load.

            self.features = GraphFeatures(checkpoint.mel_bins, runtime)
        else:
            self.features = PlannedFeatures(checkpoint.mel_bins)

    def reserve(self, slots: int) -> None:
        self.backend.reserve(slots)

    def claim_memory(self) -> None:
        self.backend.claim_memory()

    def open(self, slot: int, guidance: Guidance) -> State:
        checkpoint, vocabulary, tuning = self.checkpoint, self.vocabulary, self.tuning
        codes = list(self.languages)
        language = Language(codes[0] if len(codes) == 1 else language_code(guidance.language), codes)
        window = PaddedWindow(LogMel(checkpoint.mel_bins, self.features), checkpoint.encoder.positions, tuning)
        recogniser = Recogniser(
            vocabulary,
            tuning,
            Task.TRANSLATE if guidance.translate else Task.TRANSCRIBE,
            checkpoint.decoder.positions,
            window,
            Hypothesis(vocabulary, tuning, window, guidance),
            Recovery(window),
            language,
            Terms(guidance.terms, vocabulary),
        )
        if guidance.translate:
            return Translator(slot, recogniser)
        return Transcriber(slot, recogniser, is_aligned=checkpoint.is_aligned)

    def identify(self, slot: int, samples: Floats, threads: int = 1) -> dict[str, float]:
        recogniser = self.open(slot, Guidance()).recogniser
        (guess,) = run_together({slot: recogniser.identify(samples)}, lambda requests: self._answer(requests, threads))
        return dict(zip(self.languages, guess.tolist(), strict=True))

    def disagreement(self, samples: Floats, text: str) -> float:
        from streamd.models.whisper.reference import disagreement

        return disagreement(self, samples, text, self.runtime.cache)

    def diagnostics(self) -> Diagnostics:
        from streamd.models.whisper.diagnostics import WhisperDiagnostics

        return WhisperDiagnostics(self)

    def retune(self, state: State, guidance: Guidance) -> None:
        state.recogniser.retune(guidance)

    def move(self, state: State, slot: int) -> None:
        state.move(slot)

    def step(self, batch: Sequence[tuple[State, Chunk]], threads: int = 1) -> list[Update]:
        routines = {state.slot: state.step(chunk) for state, chunk in batch}
        return run_together(routines, lambda requests: self._answer(requests, threads))

    def _answer(
        self, requests: Sequence[tuple[int, Encode | Decode]], threads: int
    ) -> list[tuple[int, list[Prediction]]]:
        """Serve the encoder's requests before any of the decoder's, so that the streams decode together."""
        if encodes := [(slot, request) for slot, request in requests if isinstance(request, Encode)]:
            self.backend.encode(encodes, threads)
            return [(slot, []) for slot, _ in encodes]
        decodes = [(slot, request) for slot, request in requests if isinstance(request, Decode)]
        return list(zip((slot for slot, _ in decodes), self.backend.decode(decodes, threads), strict=True))
