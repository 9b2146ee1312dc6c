"""A stream's text as the decoder reads it, and how much of it the decoder has cached."""

from collections.abc import Sequence

from streamd.models.contract import Guidance
from streamd.models.streaming.settling import Settler
from streamd.models.streaming.window import Window
from streamd.models.streaming.words import Token, TokenWord, is_spoken
from streamd.models.whisper.tuning import Tuning
from streamd.models.whisper.vocabulary import Vocabulary

MAX_PROMPT_TOKENS = 223
"""All that Whisper was trained to read before the start token."""


class Hypothesis(Settler):
    def __init__(self, vocabulary: Vocabulary, tuning: Tuning, window: Window, guidance: Guidance) -> None:
        super().__init__(window, guidance)
        self._vocabulary, self._tuning = vocabulary, tuning
        self._given_prompt = vocabulary.encode(guidance.prompt)[-MAX_PROMPT_TOKENS:]
        self.prompt = self._given_prompt  # It is empty in a window that it would mislead.
        self.context: list[int] = []  # Settled before the window.
        self.settled: list[Token] = []  # Settled in the window.
        self.unmarked_words = 0  # How many have settled since the last punctuation mark.
        self._cached = 0  # How many of the forced tokens the decoder's cache holds.

    def forced(self, opening: list[int]) -> tuple[list[int], int]:
        """The tokens that come before the open text, and how many of them need not be fed again."""
        before = self.before(self.prompt)
        forced = [*before, *opening, *(token.id for token in self.settled)]
        # Cached keys go stale as the encoder's output changes. The text before the start token hardly looks at it.
        is_deep = self._window.freezer.is_deep
        fresh = len(before) if is_deep else max(0, len(forced) - 1 - self._tuning.refeed_tokens)
        return forced, min(self._cached, fresh)

    def before(self, prompt: Sequence[int] = ()) -> list[int]:
        """The tokens before the start token. If there are too many, the newest are kept."""
        tokens = [*prompt, *self.context][-MAX_PROMPT_TOKENS:]
        return [self._vocabulary.previous, *tokens] if tokens else []

    @property
    def recent(self) -> str:
        """The settled text that the decoder still reads."""
        return self._vocabulary.decode([*self.context, *(token.id for token in self.settled)])

    def note_cached(self, tokens: int) -> None:
        self._cached = tokens

    def force(self, words: Sequence[TokenWord]) -> None:
        """These words have settled, so the decoder reads them from now on."""
        for word in words:
            self.settled += word.tokens
            self.unmarked_words = self.unmarked_words + 1 if is_spoken(word.tokens[-1].piece) else 0

    def move_on(self, *, kept: int, forget: bool) -> None:
        """The window has restarted with the last `kept` settled tokens. The others become context."""
        dropped = len(self.settled) - kept
        context = [] if forget else [*self.context, *(token.id for token in self.settled[:dropped])]
        self.context = context[max(0, len(context) - self._tuning.context_tokens) :]
        self.settled, self._cached = self.settled[dropped:], 0
        if not kept:
            self.prompt = self._given_prompt
        if forget:
            self.unmarked_words = 0

    def change_language(self) -> None:
        self.draft, self.context, self._cached = [], [], 0
        self.prompt = self._given_prompt
