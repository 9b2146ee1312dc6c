"""Runs the search's graphs for a batch of streams. Each run is one copy up, one launch, one copy down and one wait."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamd.audio import Floats
from streamd.models.parakeet.checkpoint import ParakeetCheckpoint
from streamd.models.parakeet.requests import FRAME_MS
from streamd.models.parakeet.resident import search_graph
from streamd.models.parakeet.resident.requests import NONE, STATE_CELLS, STEPS, Advance, Cursor, Weigh
from streamd.models.parakeet.resident.rows import EMPTY_ROW, RowRings
from streamd.models.parakeet.tuning import ParakeetTuning
from streamd.models.parakeet.vocabulary import Pieces
from streamd.runtime.cache import built_folder, fingerprint
from streamd.runtime.ladder import MAX_BATCH
from streamd.runtime.providers import Runtime
from streamd.runtime.sizes import Sizes
from streamd.runtime.tensors import DeviceTensor

log = logging.getLogger(__name__)

SEARCHES = Sizes((1, 8, 32, MAX_BATCH))
WEIGHINGS = Sizes((1, 8, 32))


class ResidentDecoder:
    """Only the device's thread may run it."""

    def __init__(
        self,
        checkpoint: ParakeetCheckpoint,
        runtime: Runtime,
        frames: RowRings,
        pieces: Pieces,
        tuning: ParakeetTuning,
        biases: Sequence[Floats],
    ) -> None:
        """`biases` are all the arrays that a search may be given."""

        def build(draft: Path) -> None:
            log.info("building the search's graphs, once")
            checkpoint.verify()
            search_graph.build_search(draft, checkpoint, self.states, frames)

        sizes, self._frames = checkpoint.sizes, frames
        self.states = RowRings("states", STATE_CELLS, (1 + 2 * sizes.decoder_layers) * sizes.decoder_width)
        self.patience = -(-tuning.patience_ms // FRAME_MS)
        key = fingerprint(search_graph.VERSION, checkpoint.identity(), STEPS, STATE_CELLS, frames.cells)
        folder = built_folder(runtime.cache / f"parakeet-search-{key}", build)
        self._search, self._scale = (
            runtime.session(name, folder / f"{name}.onnx", heavy=True, captured=True) for name in ("search", "weigh")
        )
        self._biases = [None, *biases]  # This keeps them alive, and so their identities their own.
        self._bias_rows = {id(bias): row for row, bias in enumerate(self._biases)}
        tables = {
            "biases": np.array([np.zeros(sizes.blank), *biases], np.float32),
            "openings": np.where(pieces.goes_on, -np.inf, 0).astype(np.float32),
            "nudges": pieces.opens_word * np.float32(tuning.nudge),
            "patience": np.array([self.patience], np.int64),
        }
        self._tables = {name: DeviceTensor.of(table, runtime.device) for name, table in tables.items()}

    def bias_row(self, bias: Floats | None) -> int:
        return self._bias_rows[id(bias)]

    def advance(self, batch: Sequence[tuple[int, Advance]], size: int | None = None) -> list[list[list[float]]]:
        """At most `MAX_BATCH` requests. `size` is for a test of one shape."""
        tokens = np.full((size or SEARCHES.fit(len(batch)), STEPS + 1), NONE, np.int64)
        for index, (_, request) in enumerate(batch):
            if request.tokens:
                tokens[index, : len(request.tokens)] = request.tokens[: STEPS + 1]
        inputs = {**self._inputs(batch, tokens), **self._tables}
        steps = self._search.run(inputs, into=self.states.written, replay=True)["steps"][: len(batch)]
        return steps.tolist()  # type: ignore[no-any-return]

    def weigh(self, batch: Sequence[tuple[int, Weigh]], size: int | None = None) -> list[tuple[Floats, int]]:
        """At most as many requests as the largest of `WEIGHINGS`."""
        tokens = np.full((size or WEIGHINGS.fit(len(batch)), 1), NONE, np.int64)
        tokens[: len(batch), 0] = [request.token for _, request in batch]
        outputs = self._scale.run(self._inputs(batch, tokens), into=self.states.written, replay=True)
        return list(zip(outputs["scores"][: len(batch)], outputs["duration"][:, 0].tolist(), strict=False))

    def _inputs(self, batch: Sequence[tuple[int, Advance | Weigh]], tokens: NDArray[np.int64]) -> dict[str, Any]:
        """Padding has no frames and no tokens, so it writes nothing."""
        cursors = np.zeros((len(tokens), len(search_graph.COLUMNS)), np.int64)
        if batch:
            slots, own = np.array([slot for slot, _ in batch]), cursors[: len(batch)]
            own[:, : len(Cursor._fields)] = [request.cursor for _, request in batch]
            own[:, -2], own[:, -1] = self.states.firsts(slots), self._frames.firsts(slots)
            own[:, 0] = np.where(own[:, 0] == NONE, EMPTY_ROW, own[:, -2] + own[:, 0])
        return {"cursors": cursors, "tokens": tokens, **self.states.read, **self._frames.read}
