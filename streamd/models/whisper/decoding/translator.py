"""Whisper's own translation into English. Words change their order in it, so only whole phrases are decoded."""

from dataclasses import replace

from streamd.models.contract import Chunk, Update
from streamd.models.whisper.decoding.recogniser import Recogniser
from streamd.models.whisper.requests import Routine
from streamd.models.whisper.tuning import SECOND

_SHORTEST_PHRASE = 6 * SECOND  # Of those that are cut from speech with no pause.
_SHORTEST_REST = 2 * SECOND


class Translator:
    """The state of one stream. It gives no tentative words."""

    def __init__(self, slot: int, recogniser: Recogniser) -> None:
        self.slot, self.recogniser = slot, recogniser

    def move(self, slot: int) -> None:
        """Nothing is kept in a slot between segments."""
        self.slot = slot

    def step(self, chunk: Chunk) -> Routine[Update]:
        recogniser, window = self.recogniser, self.recogniser.window
        recogniser.append(replace(chunk, live=False))
        while window.end - window.start > window.capacity:
            latest = min(window.start + window.capacity, window.end - _SHORTEST_REST)
            yield from self._translate(window.clearest_pause(window.start + _SHORTEST_PHRASE, latest))
        if chunk.closes:
            yield from self._translate(window.end)
        return Update(recogniser.hand_out(), [], "en")

    def _translate(self, end: int) -> Routine[None]:
        yield from self.recogniser.hear_until(end)
        # Given its last translation, Whisper is apt to repeat it or to leave out what is like it.
        self.recogniser.begin(end, forget=True)
