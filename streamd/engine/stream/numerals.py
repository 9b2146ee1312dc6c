"""Written forms and redaction for a model's pieces. A form takes the time of all the words that it stands for."""

from collections.abc import Sequence
from dataclasses import replace

from streamd.models.contract import Piece
from streamd.text.numerals.writer import NumeralWriter, Written


class Numerals:
    def __init__(self, writer: NumeralWriter) -> None:
        self.writer = writer
        self.language = "en"
        self.waiting: list[Piece] = []  # These have settled, but how they are written depends on the words to come.

    def settle(self, pieces: Sequence[Piece], *, closes: bool) -> list[Piece]:
        """Take settled words, and give those whose form is now fixed."""
        words = [*self.waiting, *pieces]
        stable = self.writer.settle([piece.text for piece in words], self.language, closes=closes)
        self.waiting = words[stable[-1].end :] if stable else words
        return _merged(words, stable)

    def preview(self, tentative: Sequence[Piece]) -> list[Piece]:
        """The words that wait and those after them, as they would be written now."""
        words = [*self.waiting, *tentative]
        return _merged(words, self.writer.preview([piece.text for piece in words], self.language))

    def could_go_on(self) -> bool:
        return self.writer.could_go_on([piece.text for piece in self.waiting], self.language)


def _merged(pieces: Sequence[Piece], forms: Sequence[Written]) -> list[Piece]:
    return [
        replace(
            pieces[first],
            text=text,
            end_sample=pieces[end - 1].end_sample,
            confidence=min(piece.confidence for piece in pieces[first:end]),
        )
        for first, end, text in forms
    ]
