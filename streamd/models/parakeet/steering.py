"""Keeps one stream's search to its language, and favours its terms."""

from collections.abc import Collection, Sequence

from streamd.models.contract import Guidance, language_code
from streamd.models.parakeet.guiding.alphabets import ALPHABETS
from streamd.models.parakeet.guiding.identifying import Identifier, Nonsense
from streamd.models.parakeet.guiding.lexicon import Lexicon
from streamd.models.parakeet.guiding.prompts import names_in
from streamd.models.parakeet.guiding.slips import Letters, Slips
from streamd.models.parakeet.guiding.terms import ParakeetTerms
from streamd.models.parakeet.guiding.trails import as_heard, place_words, rewritten, words_of
from streamd.models.parakeet.requests import Frames, Routine
from streamd.models.parakeet.search import ParakeetSearch, Point
from streamd.models.parakeet.vocabulary import Pieces
from streamd.models.streaming.words import TokenWord


class Knowledge:
    """What all of a model's streams steer by."""

    def __init__(self, pieces: Pieces, languages: Collection[str]) -> None:
        self.pieces, self.lexicon, self.letters = pieces, Lexicon(languages), Letters(pieces)


class Steering:
    def __init__(self, search: ParakeetSearch, knowledge: Knowledge, guidance: Guidance) -> None:
        self._search, self._knowledge, self._guidance = search, knowledge, guidance
        self._given = None if (code := language_code(guidance.language)) == "auto" else code
        self._identifier, self._nonsense = Identifier(knowledge.lexicon), Nonsense(knowledge.lexicon)
        self._terms: ParakeetTerms | None = None
        self._tentative: list[TokenWord] = []
        self._language: str | None = None  # It is found again whenever the words have changed.
        self._lacks_language = False  # Whether the newest words were withheld for that reason.

    @property
    def language(self) -> str:
        if self._language is None:
            self._language = self._given or self._identifier.likeliest(self._tentative)
        return self._language

    def retune(self, guidance: Guidance) -> None:
        """Take new terms. This runs on the event loop."""
        self._guidance, self._terms = guidance, None

    def begin(self, frame: int, after: Sequence[int] = ()) -> Routine[list[Point]]:
        """The trail of a text that starts at this frame, or that goes on there after some tokens."""
        return [(yield from self._search.begin(frame, after))]

    def extend(self, trail: list[Point], frames: Frames, first: int) -> Routine[list[Point]]:
        """The trail as far as `frames` reach, which begin with frame `first`. Any step but its first may change."""
        self._prepare_terms()
        trail = yield from self._in_language(as_heard(trail), frames, first)
        if not self._given:
            self._withhold_nonsense(trail)
        if self._terms:
            trail = yield from self._terms.favour(trail, frames, first, self.language)
        return trail

    def keep_whole(self, words: Sequence[TokenWord], count: int) -> int:
        """The most words, up to `count`, that can settle without splitting a term."""
        return self._terms.glossary.keep_whole(words, count) if self._terms else count

    def learn(self, words: Sequence[TokenWord]) -> None:
        """Take note of words that are settling."""
        if not self._given:
            self._identifier.learn(words)
            self._nonsense.learn(words)
            del self._tentative[: len(words)]
            self._language = None

    def pause(self) -> None:
        """A segment has ended, and its language has been reported."""
        self._identifier.pause()
        self._nonsense.pause(after_nonsense=self._lacks_language)
        self._tentative, self._language = [], None

    def _prepare_terms(self) -> None:
        guidance, knowledge = self._guidance, self._knowledge
        if self._terms is None and (guidance.terms or guidance.prompt):
            terms = [*guidance.terms, *names_in(guidance.prompt, knowledge.lexicon, self._given or "")]
            self._terms = ParakeetTerms(list(dict.fromkeys(terms)), self._search, knowledge.pieces, knowledge.lexicon)

    def _is_term(self, word: TokenWord) -> bool:
        return self._terms is not None and self._terms.has(word)

    def _in_language(self, trail: list[Point], frames: Frames, first: int) -> Routine[list[Point]]:
        search, knowledge = self._search, self._knowledge
        # More audio may show that a word was only unfinished, or that the speaker has changed language.
        steered = (index for index, point in enumerate(trail) if index and point.is_steered)
        trail = trail[: next((index for index in steered if trail[index - 1].frame >= first), None)]
        language, since = self._given or self._identifier.established, len(trail)
        if language not in ALPHABETS or language not in knowledge.lexicon.languages:
            return trail + (yield from search.run(trail[-1], frames, first, None))
        slips = Slips(search, knowledge.lexicon, knowledge.letters, language)
        trail += yield from search.run(trail[-1], frames, first, slips.bias if self._given else None)
        if not self._given:
            if (slip := slips.find(trail)) is None or trail[slip - 1].frame < first:
                return trail
            since, (head, *rest) = slip, (yield from search.run(trail[slip - 1], frames, first, slips.bias))
            trail[slip:] = [head._replace(is_steered=True), *rest]
        return (yield from slips.mend(trail, since, frames, first, self._is_term))

    def _withhold_nonsense(self, trail: list[Point]) -> None:
        if self._guidance.is_screened:
            self._tentative, self._language = [word for word in words_of(trail) if word.letters], None
            return
        placed = place_words(trail)
        words = [each.word for each in placed]
        language = self._identifier.likeliest(words)
        verdicts = self._nonsense.find(words, language)
        self._tentative = [word for word, is_nonsense in zip(words, verdicts, strict=True) if not is_nonsense]
        self._language = None if any(verdicts) else language
        for each, is_nonsense in zip(placed, verdicts, strict=True):
            self._lacks_language = is_nonsense
            if is_nonsense:
                steps = trail[each.start : each.end]
                trail[each.start : each.end] = [rewritten(step, None) if step.token else step for step in steps]
