"""When a stream's words can no longer change, and the pieces that they then become."""

from collections.abc import Sequence
from dataclasses import replace

from streamd.models.contract import Guidance, Piece
from streamd.models.streaming import timing
from streamd.models.streaming.window import Window
from streamd.models.streaming.words import TokenWord
from streamd.models.streaming.writing import Writer


class Settler:
    """Positions count as the window's do."""

    def __init__(self, window: Window, guidance: Guidance) -> None:
        self._window, self.writer = window, Writer(guidance)
        self.draft: list[TokenWord] = []  # Heard in the last update, and not settled.
        self.said = 0  # The end of the last settled word.
        self.last_word: TokenWord | None = None
        self.added_samples = 0  # The model's own silence after earlier segments, which the engine does not count.
        self._fresh: list[Piece] = []  # Settled, and not yet handed out.

    def ripe(self, words: Sequence[TokenWord]) -> int:
        """How many words can settle: enough audio follows them, and the last hypothesis had them too."""
        window, pacing = self._window, self._window.pacing
        hold, hold_unsure = window.span(pacing.hold_ms), window.span(pacing.hold_unsure_ms)
        agreed = True
        for index, word in enumerate(words):
            following = words[index + 1] if index + 1 < len(words) else None
            agreed = agreed and index < len(self.draft) and self.draft[index].letters == word.letters
            sure = agreed and following and word.confidence >= pacing.sure
            age = window.end - timing.word_end(word, following, window)
            # An unsure word waits for an update that has encoded it again with all the audio since.
            if not ((sure and age >= hold) or (window.freezer.is_deep and age >= hold_unsure)):
                return index
        return len(words)

    def settle(
        self, words: Sequence[TokenWord], count: int, language: str, no_speech_probability: float | None
    ) -> tuple[list[TokenWord], list[Piece]]:
        """Settle the first `count` words. Returns those of them that are written, and the tentative rest."""
        timed = timing.pieces(words, self._window, self.said, self.last_word, self.added_samples)
        written = [word for word, piece in zip(words[:count], timed, strict=False) if piece]
        pieces = self.writer.write([piece for piece in timed if piece], language)
        for word, piece in zip(written, pieces, strict=False):
            self.writer.settle(piece)
            self._fresh.append(replace(piece, no_speech_probability=no_speech_probability, language=language))
            self.said, self.last_word = (piece.end_sample + self.added_samples) // self._window.position_samples, word
        self.draft = list(words[count:])
        return written, pieces[len(written) :]

    def hand_out(self) -> list[Piece]:
        """The words that have settled since the last call."""
        fresh, self._fresh = self._fresh, []
        return fresh

    def close(self) -> None:
        self.said = self._window.end
        self.writer.pause()
