"""A streaming transducer behind the model contract, with greedy search over a batch of streams."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from streamd.audio import SAMPLE_RATE, Floats
from streamd.audio.fbank import Fbank
from streamd.audio.mel import HOP_SAMPLES
from streamd.errors import SettingsError
from streamd.models.contract import Chunk, Guidance, Model, Piece, Update
from streamd.models.diagnostics import Diagnostics
from streamd.models.sherpa.files import find_files, read_symbols, symbol_bytes
from streamd.models.sherpa.graphs import Graphs, Joined
from streamd.models.sherpa.languages import stated_languages
from streamd.models.sherpa.layout import read_layout
from streamd.models.streaming.boosting import Spellings, TermBoost
from streamd.models.streaming.languages import check_script, unwritable_languages
from streamd.models.streaming.words import Token, split_words
from streamd.models.streaming.writing import Writer
from streamd.models.vad.voicing import Voicing
from streamd.runtime.providers import Runtime
from streamd.text.languages import UNDETERMINED
from streamd.text.scripts import primary_tag

_TAIL_SAMPLES = SAMPLE_RATE * 66 // 100  # of silence after a segment, as in sherpa-onnx's examples
_LAST_TOKEN_SAMPLES = SAMPLE_RATE // 5  # how long a word is taken to last after its last token
_MAX_WORD_TOKENS = 64
_RECENT_TOKENS = 32  # New terms are matched against this much of the text, in case one of them has begun.


@dataclass
class Decoding:
    """One stream's state on the host. Positions are samples."""

    slot: int
    language: str
    prompt: int
    context: tuple[int, ...]
    fbank: Fbank
    frames: Floats  # features that wait for a whole window
    new_terms: tuple[str, ...]  # They wait for the next step to prepare them.
    writer: Writer | None  # It is for a stream that asks for one script of Chinese.
    terms: TermBoost | None = None
    position: int = 0  # of the first of them
    heard: int = 0
    fresh: bool = True  # whether the slot still holds another stream's state
    tokens: list[Token] = field(default_factory=list)  # not yet settled
    recent: deque[bytes] = field(default_factory=lambda: deque(maxlen=_RECENT_TOKENS))
    voicing: Voicing = field(default_factory=Voicing)


class Transducer(Model[Decoding]):
    def __init__(self, name: str, folder: Path, runtime: Runtime, precision: str) -> None:
        self.name, self._runtime = name, runtime
        self.files = files = find_files(folder, precision, on_gpu=runtime.on_gpu)
        self._symbols = read_symbols(files.tokens)
        pieces = {token: symbol_bytes(symbol) for token, symbol in self._symbols.items()}
        self._spellings, self._unwritable = Spellings(pieces), unwritable_languages(pieces.values())
        self.layout = read_layout(files, self._symbols)
        self.languages = () if self.layout.prompts else stated_languages(name, folder)
        self.graphs = Graphs(files, self.layout, runtime, half=precision == "float16")
        self.slot_bytes, self.max_batch = self.graphs.slot_bytes, self.graphs.max_batch
        # The last real frame must reach the start of a window that is then filled.
        self.tail_samples = max(_TAIL_SAMPLES, (self.layout.window_frames + 1) * HOP_SAMPLES)

    def reserve(self, slots: int) -> None:
        self.graphs.reserve(slots)

    def check(self, guidance: Guidance) -> None:
        super().check(guidance)
        if self.layout.prompts:
            self._told(guidance.language)
        elif not self.languages:
            check_script(self.name, guidance.language, self._unwritable)

    def open(self, slot: int, guidance: Guidance) -> Decoding:
        """No transducer can use a prompt. Asking for a language changes nothing in one that cannot be told it."""
        if self.layout.prompts:
            tag, number = self._told(guidance.language)
        else:
            tag, number = next(iter(self.languages)) if len(self.languages) == 1 else UNDETERMINED, 0
        names_script = primary_tag(guidance.language) == "zh" and guidance.language.strip().lower() != "zh"
        writer = Writer(guidance) if names_script else None
        return Decoding(slot, tag, number, self.layout.first_context, *self._front_end(), guidance.terms, writer)

    def diagnostics(self) -> Diagnostics:
        from streamd.models.sherpa.diagnostics import TransducerDiagnostics

        return TransducerDiagnostics(self)

    def _told(self, language: str) -> tuple[str, int]:
        """For a model that is told its language, the tag to report and the number to give it."""
        prompts, wanted = self.layout.prompts, language.lower().replace("_", "-")
        known = [each for each in prompts if primary_tag(each) == primary_tag(wanted)]
        if not known:
            raise SettingsError(
                f"{self.name} has no language {language[:40]!r}; use one of {' '.join(sorted(prompts))}"
            )
        return UNDETERMINED if wanted == "auto" else primary_tag(wanted), prompts.get(wanted, prompts[known[0]])

    def retune(self, state: Decoding, guidance: Guidance) -> None:
        state.new_terms, state.terms = guidance.terms, None

    def move(self, state: Decoding, slot: int) -> None:
        """The model starts afresh there, as for a new stream."""
        state.slot, state.fresh, state.context = slot, True, self.layout.first_context

    def _front_end(self) -> tuple[Fbank, Floats]:
        return Fbank(self.layout.style, self.layout.mel_bins), np.zeros((0, self.layout.mel_bins), np.float32)

    def step(self, batch: Sequence[tuple[Decoding, Chunk]], threads: int = 1) -> list[Update]:
        for state, chunk in batch:
            if state.new_terms:
                state.terms, state.new_terms = TermBoost(state.new_terms, self._spellings), ()
                for piece in state.recent:
                    state.terms.follow(piece)
            tail = [state.fbank.push(chunk.samples)]
            if chunk.closes:
                tail.append(state.fbank.finish(self.tail_samples)[:-1])  # sherpa-onnx never uses the very last frame
            state.frames = np.concatenate([state.frames, *tail])
            state.heard += len(chunk.samples)
            state.voicing.hear(chunk)
        while ready := [state for state, _ in batch if len(state.frames) >= self.layout.window_frames]:
            for first in range(0, len(ready), self.max_batch):
                self._runtime.in_turn(partial(self._advance, ready[first : first + self.max_batch]))
        return [self._update(state, chunk.closes) for state, chunk in batch]

    def _advance(self, states: list[Decoding]) -> None:
        """Encode one window of each stream, and search it."""
        layout, graphs = self.layout, self.graphs
        if fresh := [state for state in states if state.fresh]:
            graphs.predict([state.slot for state in fresh], [state.context for state in fresh], fresh=True)
        windows = np.stack([state.frames[: layout.window_frames] for state in states])
        slots, prompts = [state.slot for state in states], [state.prompt for state in states]
        encoded, length = graphs.encode(slots, [state.fresh for state in states], windows, prompts)

        # The prediction changes only with a token, so all of a stream's remaining frames are scored at once.
        places = dict.fromkeys(range(len(states)), (0, 0))  # each stream's frame, and the tokens that it has given
        while places:
            pairs = [(index, frame) for index, (first, _) in places.items() for frame in range(first, length)]
            joined = graphs.join(
                encoded, [index * length + frame for index, frame in pairs], [slots[index] for index, _ in pairs]
            )
            rows: dict[int, int] = {}  # for each stream, the first that gives a token
            for row, ((index, _), token) in enumerate(zip(pairs, joined.tokens, strict=True)):
                if token != layout.blank and token not in layout.skipped:
                    rows.setdefault(index, row)
            self._favour_terms(joined, [(row, states[index].terms) for index, row in rows.items()])
            emitted: dict[int, tuple[int, int]] = {}
            for index, row in rows.items():
                frame = pairs[row][1]
                given = 1 + (places[index][1] if frame == places[index][0] else 0)
                emitted[index] = (frame, given) if given < layout.tokens_per_frame else (frame + 1, 0)
                offset = frame * layout.shift_frames * HOP_SAMPLES // length
                self._emit(states[index], joined.tokens[row], joined.probabilities[row], offset)
            if emitted:
                graphs.predict([slots[index] for index in emitted], [states[index].context for index in emitted])
            places = {index: place for index, place in emitted.items() if place[0] < length}
        for state in states:
            state.frames, state.fresh = state.frames[layout.shift_frames :], False
            state.position += layout.shift_frames * HOP_SAMPLES

    def _favour_terms(self, joined: Joined, rows: Sequence[tuple[int, TermBoost | None]]) -> None:
        """Let each stream's terms change the token in its row."""
        guided = [(row, terms) for row, terms in rows if terms]
        picked = self.graphs.picker.pick(joined.table, [(row, terms.asked) for row, terms in guided])
        for (row, terms), probabilities in zip(guided, picked, strict=True):
            joined.tokens[row], joined.probabilities[row] = terms.choose(
                joined.tokens[row], joined.probabilities[row], probabilities
            )

    def _emit(self, state: Decoding, token: int, probability: float, offset: int) -> None:
        state.context = (*state.context[1:], token)
        symbol, at = self._symbols.get(token, ""), state.position + offset
        if piece := symbol_bytes(symbol):
            state.tokens.append(Token(token, piece, probability, at, at))
            state.recent.append(piece)
            if state.terms:
                state.terms.follow(piece)
        elif symbol[1:-1].lower() in self.layout.prompts:
            state.language = primary_tag(symbol[1:-1])

    def _update(self, state: Decoding, closes: bool) -> Update:
        """Tokens are never revised, but the last word may still grow."""
        words = split_words(state.tokens)
        ends = [*(word.start for word in words[1:]), state.heard]
        pieces = [
            Piece(word.text, word.start, min(word.last_peak + _LAST_TOKEN_SAMPLES, end), word.confidence)
            for word, end in zip(words, ends, strict=False)
        ]
        count = len(words)
        if words and not closes and len(words[-1].tokens) < _MAX_WORD_TOKENS:
            count -= 1
        state.tokens = [token for word in words[count:] for token in word.tokens]
        if state.writer:
            pieces = state.writer.write(pieces, "zh")
            for piece in pieces[:count]:
                state.writer.settle(piece)
        if closes:
            (state.fbank, state.frames), state.position = self._front_end(), state.heard
        settled = state.voicing.judged([piece for piece in pieces[:count] if piece.text.strip()])
        return Update(settled, pieces[count:], state.language)
