"""A stream's text: what has settled, what may still change, and how much of it the decoder has cached."""

from collections.abc import Sequence
from dataclasses import replace

from streamd.models.contract import Piece
from streamd.models.streaming.words import Token, TokenWord, is_spoken
from streamd.models.whisper import timing
from streamd.models.whisper.tuning import POSITION_SAMPLES, Tuning
from streamd.models.whisper.vocabulary import Vocabulary
from streamd.models.whisper.window import Window
from streamd.models.whisper.writing import Writer

MAX_PROMPT_TOKENS = 223
"""All that Whisper was trained to read before the start token."""


class Hypothesis:
    """Positions count as the window's do."""

    def __init__(
        self, vocabulary: Vocabulary, tuning: Tuning, window: Window, prompt: list[int], writer: Writer
    ) -> None:
        self._vocabulary, self._tuning, self._window, self._prompt = vocabulary, tuning, window, prompt
        self.context: list[int] = []  # Settled before the window.
        self.settled: list[Token] = []  # Settled in the window.
        self.draft: list[TokenWord] = []  # Heard in the last update, and not settled.
        self.said = 0  # The end of the last settled word.
        self.unmarked_words = 0  # How many have settled since the last punctuation mark.
        self.writer = writer
        self._cached = 0  # How many of the forced tokens the decoder's cache holds.
        self.last_word: TokenWord | None = None
        self._fresh: list[Piece] = []  # Settled, and not yet handed out.

    def forced(self, opening: list[int]) -> tuple[list[int], int]:
        """The tokens that come before the open text, and how many of them need not be fed again."""
        before = [*self._prompt, *self.context][:MAX_PROMPT_TOKENS]
        if before:
            before.insert(0, self._vocabulary.previous)
        forced = [*before, *opening, *(token.id for token in self.settled)]
        # Cached keys go stale as the encoder's output changes. The text before the start token hardly looks at it.
        fresh = len(before) if self._window.is_deep else max(0, len(forced) - 1 - self._tuning.refeed_tokens)
        return forced, min(self._cached, fresh)

    @property
    def recent(self) -> str:
        """The settled text that the decoder still reads."""
        tokens = [*self.context, *(token.id for token in self.settled)]
        return b"".join(self._vocabulary.pieces[token] for token in tokens).decode(errors="ignore")

    def note_cached(self, tokens: int) -> None:
        self._cached = tokens

    def ripe(self, words: Sequence[TokenWord]) -> int:
        """How many words can settle: enough audio follows them, and the last hypothesis had them too."""
        window, tuning = self._window, self._tuning
        agreed = True
        for index, word in enumerate(words):
            following = words[index + 1] if index + 1 < len(words) else None
            agreed = agreed and index < len(self.draft) and self.draft[index].letters == word.letters
            sure = agreed and following and word.confidence >= tuning.sure
            age = window.end - timing.word_end(word, following, window)
            # An unsure word waits for an update that has encoded it again with all the audio since.
            if not ((sure and age >= tuning.hold) or (window.is_deep and age >= tuning.hold_unsure)):
                return index
        return len(words)

    def settle(
        self, words: Sequence[TokenWord], count: int, language: str, no_speech_probability: float | None
    ) -> tuple[list[TokenWord], list[Piece]]:
        """Settle the first `count` words. Returns those of them that are written, and the tentative rest."""
        timed = timing.pieces(words, self._window, self.said, self.last_word)
        written = [word for word, piece in zip(words[:count], timed, strict=False) if piece]
        pieces = self.writer.write([piece for piece in timed if piece], language)
        for word in words[:count]:
            self.settled += word.tokens
            self.unmarked_words = self.unmarked_words + 1 if is_spoken(word.tokens[-1].piece) else 0
        for word, piece in zip(written, pieces, strict=False):
            self.writer.settle(piece)
            self._fresh.append(replace(piece, no_speech_probability=no_speech_probability))
            self.said, self.last_word = piece.end_sample // POSITION_SAMPLES, word
        self.draft = list(words[count:])
        return written, pieces[len(written) :]

    def hand_out(self) -> list[Piece]:
        """The words that have settled since the last call."""
        fresh, self._fresh = self._fresh, []
        return fresh

    def close(self) -> None:
        self.said = self._window.end
        self.writer.pause()

    def move_on(self, *, kept: int, forget: bool) -> None:
        """The window has restarted with the last `kept` settled tokens. The others become context."""
        dropped = len(self.settled) - kept
        context = [] if forget else [*self.context, *(token.id for token in self.settled[:dropped])]
        self.context = context[max(0, len(context) - self._tuning.context_tokens) :]
        self.settled, self._cached = self.settled[dropped:], 0
        if forget:
            self.unmarked_words = 0

    def change_language(self) -> None:
        self.draft, self.context, self._cached = [], [], 0
