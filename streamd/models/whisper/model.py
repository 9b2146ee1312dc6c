"""Whisper behind the model contract: loads a checkpoint, and runs many streams' requests as batches."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from streamd.errors import SettingsError
from streamd.models.contract import Chunk, Update
from streamd.models.languages import primary_tag
from streamd.models.whisper import graphs
from streamd.models.whisper.checkpoint import Checkpoint
from streamd.models.whisper.layers import Precision
from streamd.models.whisper.network import Network
from streamd.models.whisper.requests import Decode, Encode, Prediction
from streamd.models.whisper.transcriber import MAX_PROMPT_TOKENS, Transcriber
from streamd.models.whisper.tuning import Tuning
from streamd.models.whisper.vocabulary import Vocabulary
from streamd.models.whisper.window import audio_cells
from streamd.runtime.cache import built_folder, fingerprint

log = logging.getLogger(__name__)

Request = TypeVar("Request", Encode, Decode)

_PADDING_ROWS = 6  # on a CPU, about what one more call costs


class Whisper:
    def __init__(
        self,
        name: str,
        folder: Path,
        cache: Path,
        *,
        precision: Precision,
        slots: int,
        threads: int,
        tuning: Tuning | None = None,
    ) -> None:
        self.name = name
        self.tuning = tuning or Tuning()
        self.checkpoint = checkpoint = Checkpoint(folder)
        self.vocabulary = vocabulary = Vocabulary(checkpoint)
        if not checkpoint.is_aligned:
            log.warning("%s has no usable alignment_heads in generation_config.json, so word times will be rough", name)

        def build(draft: Path) -> None:
            log.info("building %s graphs for %s, once", precision, name)
            graphs.build_graphs(draft, checkpoint, vocabulary, precision)

        key = fingerprint(graphs.VERSION, checkpoint.identity(), vocabulary.suppressed, vocabulary.watched)
        self.graphs = built_folder(cache / f"whisper-{precision}-{key}", build)
        cells = audio_cells(checkpoint.encoder.positions, self.tuning)
        self.network = Network(self.graphs, checkpoint, precision, slots=slots, audio_cells=cells, threads=threads)

    def open(self, slot: int, language: str, prompt: str) -> Transcriber:
        language, languages = primary_tag(language), self.vocabulary.languages
        if language != "auto" and language not in languages:
            raise SettingsError(
                f"{self.name} has no language {language[:40]!r}; use auto or one of {' '.join(sorted(languages))}"
            )
        if len(languages) == 1:
            (language,) = languages
        tokens = self.vocabulary.encode(prompt)
        if len(tokens) > MAX_PROMPT_TOKENS:
            raise SettingsError(
                f"the prompt has {len(tokens)} tokens, and Whisper reads {MAX_PROMPT_TOKENS}; shorten it"
            )
        return Transcriber(slot, self.checkpoint, self.vocabulary, self.tuning, language, tokens)

    def step(self, batch: Sequence[tuple[Transcriber, Chunk]]) -> list[Update]:
        routines = {state.slot: state.step(chunk) for state, chunk in batch}
        requests: dict[int, Encode | Decode] = {}
        updates: dict[int, Update] = {}
        answers: Sequence[tuple[int, list[Prediction] | None]] = [(slot, None) for slot in routines]
        while answers:
            for slot, answer in answers:
                try:
                    requests[slot] = next(routines[slot]) if answer is None else routines[slot].send(answer)
                except StopIteration as finished:
                    updates[slot] = finished.value
                    requests.pop(slot, None)
            answers = self._answer(requests) if requests else []
        return [updates[state.slot] for state, _ in batch]

    def _answer(self, requests: dict[int, Encode | Decode]) -> list[tuple[int, list[Prediction]]]:
        """Serve the encoder's requests before any of the decoder's, so that the streams decode together."""
        if encodes := [(slot, request) for slot, request in requests.items() if isinstance(request, Encode)]:
            for group in _similar(encodes):
                self.network.encode(group)
            return [(slot, []) for slot, _ in encodes]
        decodes = [(slot, request) for slot, request in requests.items() if isinstance(request, Decode)]
        return [
            (slot, answer)
            for group in _similar(decodes)
            for (slot, _), answer in zip(group, self.network.decode(group), strict=True)
        ]


def _similar(requests: list[tuple[int, Request]]) -> Iterator[list[tuple[int, Request]]]:
    """Groups in which padding to the longest request costs less than a call of its own."""
    group: list[tuple[int, Request]] = []
    for entry in sorted(requests, key=lambda entry: -entry[1].rows):
        if group and group[0][1].rows - entry[1].rows > _PADDING_ROWS:
            yield group
            group = []
        group.append(entry)
    yield group
