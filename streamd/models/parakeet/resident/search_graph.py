"""The predictor, the joiner and the rules of `GreedySearch` as graphs, with no loop, so that they can be captured.

In each step every stream feeds its last token to the predictor, scores its own frame and moves by its own duration.
Whole numbers and truths have the shape [batch, 1].
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from streamd.audio import Floats
from streamd.models.parakeet.checkpoint import ParakeetCheckpoint
from streamd.models.parakeet.resident.requests import NONE, STEPS, Cursor
from streamd.models.parakeet.resident.rows import SPARE_ROW, RowRings
from streamd.runtime.graph import Graph, Operand, ints

VERSION = 1
"""Raise this when a graph changes, so that caches are rebuilt."""

COLUMNS = (*Cursor._fields, "first_state", "first_frame")
"""Of the input `cursors`. The last two are the slot's first rows in the pools, and `state` has become a row too."""

_ZERO, _ONE, _NEVER = np.int64(0), np.int64(1), np.float32(-np.inf)


class _Decoder(Graph):
    """A state is the predictor's output, and then each layer's hidden and cell values. All its steps share weights."""

    def __init__(self, path: Path, checkpoint: ParakeetCheckpoint, states: RowRings, frames: RowRings) -> None:
        super().__init__(path.with_suffix(".weights"))
        self._path, self._states, self._frames, self.sizes = path, states, frames, checkpoint.sizes
        self._embedding = self.constant(checkpoint["decoder.embedding.weight"])
        self._layers = [self._weights_of(*checkpoint.lstm(layer)) for layer in range(self.sizes.decoder_layers)]
        self._projector = self._weights_of(*checkpoint.linear("decoder.decoder_projector"))
        self._head = self._weights_of(*checkpoint.linear("joint.head"))
        cursors = self.input("cursors", np.int64, ["batch", len(COLUMNS)])
        self.cursor = dict(zip(COLUMNS, self.columns(cursors, len(COLUMNS)), strict=True))
        self._state, self._free = self.look_up(states.declare(self), self.cursor["state"]), self.cursor["free"]
        frames.declare(self)
        self._stored: list[tuple[str, str]] = []

    def columns(self, x: str, parts: int) -> list[str]:
        return self.several(parts, "Split", x, axis=1, num_outputs=parts)

    def look_up(self, table: str, rows: str) -> str:
        return self("Flatten", self("Gather", table, rows))

    def best(self, scores: str) -> str:
        return self("ArgMax", scores, axis=1)

    def feed(self, token: str) -> None:
        """A stream whose token is `NONE` keeps its state."""
        g, is_fed = self, self("Greater", token, np.int64(NONE))
        _, *before = g.columns(self._state, 1 + 2 * len(self._layers))
        x, after = g.look_up(self._embedding, g("Where", is_fed, token, _ZERO)), []
        for weights, hidden, cell in zip(self._layers, before[::2], before[1::2], strict=True):
            write, keep, new, show = g.columns(g("Gemm", g("Concat", x, hidden, axis=1), *weights), 4)
            total = g("Add", g("Mul", g("Sigmoid", keep), cell), g("Mul", g("Sigmoid", write), g("Tanh", new)))
            x = g("Mul", g("Sigmoid", show), g("Tanh", total))
            after += [x, total]
        self._state = g("Where", is_fed, g("Concat", g("Gemm", x, *self._projector), *after, axis=1), self._state)
        row = self._in_ring(self.cursor["first_state"], self._free, self._states)
        self._stored.append((g("Where", is_fed, row, np.int64(SPARE_ROW)), self._state))
        self._free = g("Add", self._free, g.cast(is_fed, np.int64))

    def join(self, moved: Operand) -> tuple[str, str]:
        """The log probabilities of the labels, and the duration, at this many frames after the cursor's."""
        g, sizes = self, self.sizes
        row = self._in_ring(self.cursor["first_frame"], g("Add", self.cursor["frame"], moved), self._frames)
        predicted = g("Slice", self._state, ints(0), ints(sizes.decoder_width), ints(1))
        logits = g("Gemm", g("Relu", g("Add", g.look_up(self._frames.name, row), predicted)), *self._head)
        labels, durations = g.several(2, "Split", logits, ints(sizes.blank + 1, len(sizes.durations)), axis=1)
        return g("LogSoftmax", labels, axis=1), g("Gather", ints(*sizes.durations), g.best(durations))

    def save(self) -> None:
        rows, states = (self("Concat", *each, axis=1) for each in zip(*self._stored, strict=True))
        self._states.store(self, rows, states)
        self._path.write_bytes(self.serialised())

    def _weights_of(self, weight: Floats, bias: Floats) -> tuple[str, str]:
        return self.constant(weight.T), self.constant(bias)

    def _in_ring(self, first: str, position: str, rings: RowRings) -> str:
        return self("Add", first, self("Mod", position, np.int64(rings.cells)))


class _Rules(NamedTuple):
    """What is added to the tokens' scores. The first two hold only until the run has written a token."""

    first_mask: str
    first_bias: str
    bias: str
    nudges: str


def _rules(g: _Decoder) -> _Rules:
    tokens, cursor = g.sizes.blank, g.cursor
    bias = g.look_up(g.input("biases", np.float32, ["biases", tokens]), cursor["bias"])
    mask = g("Where", g("Greater", cursor["opens"], _ZERO), g.input("openings", np.float32, [tokens]), np.float32(0))
    first_bias = g("Where", g("Equal", np.arange(tokens), cursor["refused"]), _NEVER, g("Add", bias, mask))
    return _Rules(mask, first_bias, bias, g.input("nudges", np.float32, [tokens]))


def _choose(g: _Decoder, scores: str, rules: _Rules, has_written: str, is_overdue: str) -> tuple[str, str]:
    """Whether a frame gives a token and not the blank, and which token."""
    tokens, blank = g.several(2, "Split", scores, ints(g.sizes.blank, 1), axis=1)
    best = g.best(g("Add", tokens, g("Where", has_written, np.float32(0), rules.first_mask)))
    nudge = g("Where", is_overdue, g("Gather", rules.nudges, best), np.float32(0))
    is_token = g("Not", g("Greater", blank, g("Add", g("GatherElements", tokens, best, axis=1), nudge)))
    return is_token, g.best(g("Add", tokens, g("Where", has_written, rules.bias, rules.first_bias)))


def _search(g: _Decoder) -> None:
    cursor, rules, steps = g.cursor, _rules(g), []
    forced = g.input("tokens", np.int64, ["batch", STEPS + 1])
    given, is_free = g.columns(forced, STEPS + 1), g.columns(g("Less", forced, _ZERO), STEPS + 1)
    patience, goes_on = g.input("patience", np.int64, [1]), g("Less", cursor["opens"], _ONE)
    token, moved, due, stays = given[0], g("Mul", cursor["frames"], _ZERO), cursor["due"], cursor["stays"]
    has_written = g("Less", moved, _ZERO)
    for step in range(STEPS):
        g.feed(token)
        is_active = g("And", is_free[step + 1], g("Less", moved, cursor["frames"]))
        scores, duration = g.join(moved)
        is_overdue = g("And", g("Or", goes_on, has_written), g("Not", g("Less", moved, due)))
        is_token, chosen = _choose(g, scores, rules, has_written, is_overdue)
        label, writes = g("Where", is_token, chosen, np.int64(g.sizes.blank)), g("And", is_active, is_token)
        # A token may stay at its frame, but only so often. Anything else moves on by a frame at least.
        may_stay = g("And", is_token, g("Less", stays, np.int64(g.sizes.tokens_per_frame - 1)))
        is_still = g("Less", duration, _ONE)
        does_stay = g("And", is_still, may_stay)
        duration = g("Where", does_stay, _ZERO, g("Where", is_still, _ONE, duration))
        stays = g("Where", is_active, g("Where", does_stay, g("Add", stays, _ONE), _ZERO), stays)
        due = g("Where", writes, g("Add", moved, patience), due)
        moved = g("Where", is_active, g("Add", moved, duration), moved)
        token, has_written = g("Where", writes, chosen, given[step + 1]), g("Or", has_written, writes)
        shown = g.cast(g("Where", is_active, g("Add", label, _ONE), _ZERO), np.float32)
        score = g("Where", is_active, g("GatherElements", scores, label, axis=1), np.float32(0))
        fields = shown, score, g.cast(moved, np.float32), g.cast(stays, np.float32)
        steps.append(fields)
    table = g("Concat", *(g("Concat", *field, axis=1) for field in zip(*steps, strict=True)), axis=1)
    g.output("steps", g("Reshape", table, ints(0, -1, STEPS)), np.float32, ["batch", len(fields), STEPS])
    g.save()


def _scale(g: _Decoder) -> None:
    g.feed(g.input("tokens", np.int64, ["batch", 1]))
    scores, duration = g.join(_ZERO)
    g.output("scores", scores, np.float32, ["batch", g.sizes.blank + 1])
    g.output("duration", duration, np.int64, ["batch", 1])
    g.save()


def build_search(folder: Path, checkpoint: ParakeetCheckpoint, states: RowRings, frames: RowRings) -> None:
    """They are float32 in every precision. The predictor would carry its errors from token to token."""
    _search(_Decoder(folder / "search.onnx", checkpoint, states, frames))
    _scale(_Decoder(folder / "weigh.onnx", checkpoint, states, frames))
