"""Hears one window: encodes it, finds its language, decodes it, and judges whether it was speech."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from rapidfuzz.distance import Levenshtein

from streamd.audio import Floats
from streamd.models.contract import Chunk, Guidance, Piece
from streamd.models.streaming.recovery import Recovery, Trust
from streamd.models.streaming.words import Token, TokenWord, split_words
from streamd.models.vad.voicing import Voicing
from streamd.models.whisper.decoding import gate, punctuation
from streamd.models.whisper.decoding.hypothesis import Hypothesis
from streamd.models.whisper.decoding.language import Language
from streamd.models.whisper.decoding.search import Search
from streamd.models.whisper.decoding.terms import Terms
from streamd.models.whisper.requests import Decode, Prediction, Routine
from streamd.models.whisper.tuning import SECOND, Tuning
from streamd.models.whisper.vocabulary import Task, Vocabulary
from streamd.models.whisper.window import PaddedWindow
from streamd.text.letters import letters_of

_OWN_WINDOW_S = 1.0  # This much speech in what seems a new language is heard without the speech before it.
_PHRASE = SECOND  # In positions that the voice detector took for speech.
_AUDITION_TOKENS = 24
# A new language is turned down if its words' mean log probability is this far below the usual one's.
_CLEARLY_WORSE = 0.25
_UNLIKE = 0.5  # Two hearings that share less than this of their letters are not spellings of the same words.
_COPIED_LETTERS = 10  # A shorter stretch of the prompt may be a name that it has rightly brought out.


@dataclass
class Recogniser:
    """The parts of a stream's state, and the routines that transcribing and translating share."""

    vocabulary: Vocabulary
    tuning: Tuning
    task: Task
    max_tokens: int
    window: PaddedWindow
    text: Hypothesis
    recovery: Recovery
    language: Language
    terms: Terms
    voicing: Voicing = field(default_factory=Voicing)
    no_speech_probability: float | None = None  # Of the audio that was last heard. Live streams do not pay for it.
    former_terms: Terms | None = None  # Those of the last step, if they have changed since.
    text_misleads: bool = False

    def append(self, chunk: Chunk) -> None:
        if self.former_terms and self.terms.corrects(self.former_terms, self.text.recent):
            self.text_misleads = True  # Whisper copies its own spelling more strongly than any term is favoured.
        self.former_terms = None
        # Only between segments is there no word for a restart to cut.
        if self.text_misleads and self.text.said >= self.window.end:
            self.restart(self.window.end, forget=True)
            self.text_misleads = False
        self.window.append(chunk.samples, chunk.speech, live=chunk.live)
        if not self.tuning.knows_no_speech:
            self.voicing.hear(chunk)

    def hand_out(self) -> list[Piece]:
        """The words that have settled since the last call."""
        return self.voicing.judged(self.text.hand_out())

    def retune(self, guidance: Guidance) -> None:
        """Every update weighs the terms afresh for the words that have not settled."""
        self.former_terms = self.former_terms or self.terms
        self.terms = Terms(guidance.terms, self.vocabulary)
        self.text.writer.retune(guidance)

    def hear(self, closes: bool, *, encoded: bool = False, gated: bool = True) -> Routine[list[TokenWord]]:
        """The words after the settled ones. Unless `gated`, the sound is already known to be speech."""
        window, text, recovery = self.window, self.text, self.recovery
        if not text.draft and not recovery.speech_is_waiting:
            return []
        if not encoded:
            yield window.encode(deep=closes)
        probe = (yield from self._find_language(closes)) if self.language.is_open else None

        search, first = yield from self._decode(closes, [token for word in text.draft for token in word.tokens])
        if self._prompt_may_mislead(search):
            search, first = yield from self._doubt_prompt(search)
        if gated and recovery.trust is Trust.DOUBTED and not (yield from self._passes_gate(search, first, probe)):
            return []
        if closes:
            yield from punctuation.drop_false_ending(search)
        tokens = yield from self.terms.favour(search)
        if tokens != search.found:
            text.note_cached(len(search.forced))
        if tokens and not window.is_live:
            self.no_speech_probability = float((yield from self.probe(recovery.since)).no_speech_probability)
        return split_words(tokens)

    def hear_until(self, end: int, *, keeps_rest: bool = False) -> Routine[None]:
        """Settle the words of a fresh window as if its audio stopped at `end`, and go on from there.

        With `keeps_rest`, go on from any speech that the words stopped short of.
        """
        with self.window.cut_at(end):
            words = yield from self.hear(closes=True)
            self.settle(words, len(words))
            rest = self.recovery.find_loss([], closes=True, has_context=True) if keeps_rest and words else None
        self.begin(rest.start if rest else end, forget=False)

    def settle(self, words: list[TokenWord], count: int) -> list[Piece]:
        """Settle the first `count` words, and return the rest."""
        written, tentative = self.text.settle(words, count, self.language.code, self.no_speech_probability)
        self.text.force(words[:count])
        for word in written:
            self.recovery.believe(word)
        return tentative

    def close(self) -> None:
        """A segment has ended, so nothing is known of the sound that comes next."""
        self.text.close()
        self.recovery.close()
        self.language.reopen(self.window.end)

    def begin(self, position: int, *, forget: bool) -> None:
        """Hear what follows `position` as if it came after a pause, in a window of its own."""
        self.restart(position, forget=forget)
        self.text.draft = []
        self.recovery.doubt(self.window.start)
        self.language.reopen(self.window.start)

    def restart(self, position: int, *, kept: int = 0, forget: bool = False) -> None:
        """Start the window at `position`, with the last `kept` settled tokens. The others become context."""
        self.text.move_on(kept=kept, forget=forget)
        self.window.restart(position)
        self.recovery.account_for(self.window.start)

    def _search(self, forced: list[int], closes: bool, max_tokens: int) -> Search:
        return Search(
            self.vocabulary,
            self.tuning,
            self.window,
            forced,
            self.text.settled,
            self.recovery.since,
            closes,
            max_tokens,
            asked=self.terms.asked.tokens,
            in_order=self.task is Task.TRANSCRIBE,
            unmarked=self.text.unmarked_words,
        )

    def _decode(self, closes: bool, draft: Sequence[Token]) -> Routine[tuple[Search, Prediction]]:
        """A finished search, which the decoder's cache holds, and its first word's prediction."""
        text, opening = self.text, self.vocabulary.opening(self.language.code, self.task)
        forced, cached = text.forced(opening)
        search = self._search(forced, closes, self.max_tokens)
        if text.prompt and not text.settled:
            (search.unprompted,) = yield Decode([*text.before(), *opening], 0, 1, self.window.view(), keep=False)
        first = yield from search.run(cached, [token.id for token in draft])
        text.note_cached(len(forced) + max(0, len(search.found) - 1))
        return search, first

    def _prompt_may_mislead(self, search: Search) -> bool:
        """Whether the prompt has changed how a window's text begins. With a word or two, that is what it is for."""
        if search.unprompted is None or len(self.window.voiced(search.since, self.window.end)) < _PHRASE:
            return False
        return not (search.found and self.vocabulary.begin_alike(search.found[0].id, search.unprompted.token))

    def _doubt_prompt(self, prompted: Search) -> Routine[tuple[Search, Prediction]]:
        """Whisper goes on in its prompt's language. So this window has none if it gives other, better words without."""
        text = self.text
        prompt, text.prompt = text.prompt, []
        text.note_cached(0)
        plain, first = yield from self._decode(prompted.closes, prompted.found)
        written = TokenWord(prompted.found).letters
        # A copy of the prompt is fluent, whatever was said.
        is_copy = len(written) >= _COPIED_LETTERS and written in letters_of(self.vocabulary.decode(prompt))
        is_unlike = Levenshtein.normalized_similarity(TokenWord(plain.found).letters, written) < _UNLIKE
        if is_unlike and (is_copy or plain.fluency > prompted.fluency - _CLEARLY_WORSE):
            return plain, first
        text.prompt = prompt
        text.note_cached(0)
        return (yield from self._decode(prompted.closes, prompted.found))

    def probe(self, since: int, until: int | None = None) -> Routine[Prediction]:
        """Whisper's guesses at the language of the audio after `since`, and at whether it is speech."""
        (probe,) = yield Decode([self.vocabulary.start], 0, 1, self.window.view(since, until), keep=False)
        return probe

    def identify(self, samples: Floats) -> Routine[Floats]:
        """The probability of each language for a first stretch of audio. What may be no speech has none."""
        self.window.append(samples, np.ones_like(samples))
        yield self.window.encode(deep=True)
        probe = yield from self.probe(0)
        return self.language.judge.credible(probe.language_probabilities) * (1 - probe.no_speech_probability)

    def _passes_gate(self, search: Search, first: Prediction, probe: Prediction | None) -> Routine[bool]:
        """Clear speech can be hard to translate, so a doubted translation is judged by the words that were said."""
        if (yield from self._is_speech(search, first, probe)):
            return True
        if self.task is Task.TRANSCRIBE or not search.found:
            return False
        said, first = yield from self.audition(self.language.code)
        is_speech = yield from self._is_speech(said, first, probe)
        if is_speech:
            yield from self._decode(search.closes, search.found)  # The trials of terms need it in the cache again.
        return is_speech

    def _is_speech(self, search: Search, first: Prediction, probe: Prediction | None) -> Routine[bool]:
        doubt_from = self.recovery.doubt_from
        evidence = gate.weigh(split_words(search.found), first, len(self.window.voiced(doubt_from, self.window.end)))
        # Asking for the probability of no speech costs a call, and seldom changes the verdict.
        verdict = gate.is_speech(evidence, 0, self.tuning)
        if verdict == gate.is_speech(evidence, 1, self.tuning):
            return verdict
        probe = probe or (yield from self.probe(doubt_from))
        return gate.is_speech(evidence, probe.no_speech_probability, self.tuning)

    def _find_language(self, closes: bool) -> Routine[Prediction]:
        window, text, language = self.window, self.text, self.language
        probe = yield from self.probe(language.open_from)
        speech_s = len(window.voiced(language.open_from, window.end)) / SECOND * (1 - probe.no_speech_probability)
        start = max(language.open_from, text.said)
        differs = language.judge.doubts(language.code, probe.language_probabilities)
        if differs and speech_s >= _OWN_WINDOW_S and window.start < start < window.end:
            # Encoded after another language, new speech sounds half like it. So it gets a window of its own.
            self.restart(start)
            yield window.encode(deep=True)
            return (yield from self._find_language(closes))
        verdict = language.judge.weigh(probe.language_probabilities, speech_s, last_call=closes)
        if verdict.is_decided and verdict.rival and not text.settled:
            # An accent misleads the guess much more than it does the words.
            (new, _), (usual, _) = (yield from self.audition(verdict.code)), (yield from self.audition(verdict.rival))
            if new.fluency < usual.fluency - _CLEARLY_WORSE:
                verdict = verdict._replace(code=verdict.rival)
        if language.follow(verdict, probe.language_probabilities):
            text.change_language()
            if text.settled:
                self.restart(text.said, forget=True)
                yield window.encode(deep=True)
        return probe

    def audition(self, code: str, tokens: int = _AUDITION_TOKENS) -> Routine[tuple[Search, Prediction]]:
        """Transcribe the window's first words in a language, with no earlier text. Nothing of them is kept."""
        opening = self.vocabulary.opening(code)
        search = self._search(opening, True, min(len(opening) + tokens, self.max_tokens))
        search.in_order = True
        first = yield from search.run(0, [])
        self.text.note_cached(0)
        return search, first
