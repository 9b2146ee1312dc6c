"""Deepgram's Flux protocol, whose every message is about a turn."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from enum import Enum, auto
from itertools import count
from typing import Any

from starlette.datastructures import Headers

from streamd.audio.signatures import SNIFF_BYTES, is_undecided
from streamd.engine.stream.notices import Draft, EndCause, JudgedTurn, Notice, TurnMayEnd
from streamd.errors import ProtocolError, SettingsError, StreamdError
from streamd.events import Final, Flushed, Word
from streamd.models.turns.judge import TurnPolicy
from streamd.server.adapter import Adapter, Farewell, Message, close_code
from streamd.server.protocols.deepgram.request import REFUSED, DeepgramRequest
from streamd.server.protocols.languages import known
from streamd.server.protocols.native.request import parse_json
from streamd.text.scripts import joined

PATH = "/v2/listen"

_UPDATE_S = 0.25
_RANGES = {"eot_threshold": (0.5, 1.0), "eager_eot_threshold": (0.3, 0.9), "eot_timeout_ms": (500, 60_000)}
_TRIGGERS = {EndCause.JUDGED: "model", EndCause.TIMEOUT: "timeout", EndCause.FLUSH: "manual", EndCause.DONE: "timeout"}


class FluxPhase(Enum):
    BETWEEN_TURNS = auto()
    SPEAKING = auto()
    EAGER = auto()  # The client has been told that the turn may have ended.


def _policy(old: TurnPolicy, given: Mapping[str, Any]) -> TurnPolicy:
    """What is not given stays. Raises `SettingsError`."""
    values = _thresholds(old)
    for name, (least, most) in _RANGES.items():
        if given.get(name) is not None:
            try:
                values[name] = float(given[name])
            except (TypeError, ValueError, OverflowError):
                values[name] = -1
            if not least <= values[name] <= most:
                raise SettingsError(f"{name} must be a number from {least} to {most}")
    if values.get("eager_eot_threshold", 0) > values["eot_threshold"]:
        raise SettingsError("eager_eot_threshold must not be above eot_threshold")
    return TurnPolicy(values["eot_threshold"], values.get("eager_eot_threshold"), values["eot_timeout_ms"] / 1000)


def _thresholds(policy: TurnPolicy) -> dict[str, float]:
    eager = {} if policy.eager_threshold is None else {"eager_eot_threshold": policy.eager_threshold}
    return {"eot_threshold": policy.threshold, **eager, "eot_timeout_ms": round(1000 * policy.timeout_s)}


def _strings(name: str, given: object) -> list[str]:
    if not isinstance(given, list | str):
        raise SettingsError(f"{name} must be a list of strings")
    return [str(each).encode(errors="replace").decode() for each in (given if isinstance(given, list) else [given])]


def _language(hints: Sequence[str]) -> str:
    return hints[0] if len(hints) == 1 else "auto"


class Flux(Adapter):
    def __init__(self, query: str, headers: Headers) -> None:
        self._asked = asked = DeepgramRequest(query, (*REFUSED, "multichannel", "diarize", "diarize_model"))
        asked.wording.punctuated = True
        model = asked.values.get("model", "")
        self._hints = asked.all("language_hint") if model.endswith("-multi") else None
        language = (
            ("en" if model.endswith("-en") else asked.language) if self._hints is None else _language(self._hints)
        )
        self.source = asked.raw or "container"
        policy = _policy(TurnPolicy(), asked.values)
        self.options = replace(
            asked.options, language=language, endpointing=True, notices=True, turns=True, turn_policy=policy
        )
        self._sequence = count()
        self._head = b""  # It grows until it shows whether the audio is in a container.
        self._phase, self._turn = FluxPhase.BETWEEN_TURNS, 0
        self._settled: list[Word] = []  # These are the turn's words that are in finals.
        self._open: list[Word] = []
        self._languages: Counter[str] = Counter()
        self._start_s = self._end_s = self._told_s = self._probability = 0.0
        self._was_forced = False  # Whether the flush that is being answered ended a turn.

    def _message(self, kind: str, **fields: object) -> str:
        head = {"type": kind, "request_id": self._asked.request_id, "sequence_id": next(self._sequence)}
        return json.dumps(head | fields, ensure_ascii=False)

    def greeting(self) -> list[str]:
        return [self._message("Connected")]

    async def take(self, frame: bytes | str) -> list[str]:
        if isinstance(frame, bytes):
            return await self._take_audio(frame)
        match parse_json(frame):
            case {"type": "KeepAlive"}:
                pass
            case {"type": "ForceEndTurn"}:
                await self.handle.flush()
            case {"type": "CloseStream"}:
                self.ended = True
                await self.end()
            case {"type": "Configure"} as message:
                try:
                    return [self._message("ConfigureSuccess", **self._configure(message))]
                except SettingsError as error:
                    return [self._message("ConfigureFailure", **_fault(error))]
            case _:
                raise ProtocolError("unknown message; send Configure, ForceEndTurn or CloseStream")
        return []

    async def _take_audio(self, audio: bytes) -> list[str]:
        if is_undecided(self._head):
            self._head += audio[:SNIFF_BYTES]
            if not is_undecided(self._head):
                self._asked.check_beginning(self._head)
        await self.handle.send(audio)
        self._end_s = max(self._end_s, self.handle.received_s - self.handle.lag_s)
        return [self._info("Update")] if self.handle.received_s >= self._told_s + _UPDATE_S else []

    def _configure(self, message: dict[str, Any]) -> dict[str, Any]:
        """A message with any fault changes nothing."""
        thresholds, options, hints = message.get("thresholds") or {}, self.options, self._hints
        if not isinstance(thresholds, dict):
            raise SettingsError("thresholds must be an object")
        options = replace(options, turn_policy=_policy(options.turn_policy, thresholds))
        if message.get("keyterms") is not None:
            options = replace(options, terms=_strings("keyterms", message["keyterms"]))
        if message.get("numerals") is not None:
            options = replace(options, numerals=bool(message["numerals"]))
        if message.get("language_hints") is not None and hints is not None:
            hints = _strings("language_hints", message["language_hints"])
            options = replace(options, language=_language(hints))
        self.handle.retune(options)
        self.options, self._hints = options, hints
        answer = {"thresholds": _thresholds(options.turn_policy), "keyterms": list(options.terms or ())}
        return answer | {"numerals": bool(options.numerals)} | ({} if hints is None else {"language_hints": hints})

    def render(self, notices: Sequence[Notice]) -> Iterator[Message]:
        for notice in notices:
            if isinstance(notice, Draft | Final):
                yield from self._heard(notice)
            elif isinstance(notice, TurnMayEnd) and self._phase is FluxPhase.SPEAKING and self._settled:
                self._phase, self._probability = FluxPhase.EAGER, notice.probability
                self._end_s = max(self._end_s, notice.at)
                yield Message(self._info("EagerEndOfTurn"))
            elif isinstance(notice, JudgedTurn) and notice.cause and self._phase is not FluxPhase.BETWEEN_TURNS:
                yield from self._ended(notice, notice.cause)
            elif isinstance(notice, Flushed):
                if not self._was_forced:
                    idle = {"code": "FORCE_END_TURN_NO_ACTIVE_TURN", "description": "there is no turn to end"}
                    yield Message(self._message("Warning", **idle))
                self._was_forced = False

    def _heard(self, said: Draft | Final) -> Iterator[Message]:
        language = known(said.language) if isinstance(said, Final) else None
        _, words = self._asked.wording.apply(said.text, said.words, language or self.options.language)
        if isinstance(said, Final):
            self._settled, self._open, self._end_s = self._settled + words, [], max(self._end_s, said.end)
            self._languages.update([language] * len(words) if language else [])
        else:
            self._open, self._end_s = words, max(self._end_s, said.audio_end)
        if not words:
            return
        phase, self._phase, self._probability = self._phase, FluxPhase.SPEAKING, 0.0
        if phase is FluxPhase.SPEAKING:
            yield Message(self._info("Update"), interim=True)
        else:
            yield Message(self._info("TurnResumed" if phase is FluxPhase.EAGER else "StartOfTurn"))

    def _ended(self, turn: JudgedTurn, cause: EndCause) -> Iterator[Message]:
        """As in the original, `CloseStream` ends no turn. A daemon that stops does, or a client would drop words."""
        # Audio that came in a burst may already reach into the next turn.
        self._end_s, self._probability = turn.audio_end, turn.probability
        if cause is EndCause.DONE and self.ended:
            return
        yield Message(self._info("EndOfTurn", trigger=_TRIGGERS[cause]))
        self._phase, self._turn, self._was_forced = FluxPhase.BETWEEN_TURNS, self._turn + 1, cause is EndCause.FLUSH
        self._settled, self._open, self._languages = [], [], Counter()
        self._start_s, self._probability = turn.audio_end, 0.0

    def _info(self, event: str, **more: object) -> str:
        self._told_s, words = self.handle.received_s, self._settled + self._open
        if self._hints is not None:
            more |= {"languages": [each for each, _ in self._languages.most_common()], "languages_hinted": self._hints}
        return self._message(
            "TurnInfo",
            event=event,
            turn_index=self._turn,
            audio_window_start=self._start_s,
            audio_window_end=round(self._end_s, 3),
            transcript=joined(word.word for word in words),
            words=[{"word": w.word, "confidence": w.confidence, "start": w.start, "end": w.end} for w in words],
            end_of_turn_confidence=round(self._probability, 3),
            **more,
        )

    def farewell(self, error: StreamdError) -> Farewell:
        return Farewell([self._message("Error", **_fault(error))], close_code(error), error.code)


def _fault(error: StreamdError) -> dict[str, str]:
    """Pipecat reads the second pair of names, which Deepgram's own SDK does not have."""
    return {"code": error.code, "description": str(error), "error_code": error.code, "error": str(error)}
