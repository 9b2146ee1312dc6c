"""The session object of OpenAI's Realtime protocol, in its current and its beta form."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError

from streamd.audio.pcm import AudioFormat
from streamd.errors import SettingsError
from streamd.models.turns.judge import TurnPolicy

_FORMATS = {
    "audio/pcm": ("pcm16", AudioFormat(24_000)),
    "audio/pcmu": ("g711_ulaw", AudioFormat(8_000, "mulaw")),
    "audio/pcma": ("g711_alaw", AudioFormat(8_000, "alaw")),
}
_EAGERNESS = {
    "low": TurnPolicy(0.85, timeout_s=8),
    "medium": TurnPolicy(timeout_s=4),
    "auto": TurnPolicy(timeout_s=4),
    "high": TurnPolicy(0.55, timeout_s=2),
}


class Format(BaseModel):
    type: Literal["audio/pcm", "audio/pcmu", "audio/pcma"] = "audio/pcm"
    rate: Literal[24_000] | None = None


class Transcription(BaseModel):
    model: str | None = None
    language: str | None = None
    languages: list[str] | None = None
    prompt: str | None = None
    keywords: list[str] | None = None


class TurnDetection(BaseModel):
    type: Literal["server_vad", "semantic_vad"] = "server_vad"
    silence_duration_ms: int | None = Field(None, ge=0, le=30_000)
    eagerness: Literal["low", "medium", "high", "auto"] | None = None


class _Input(BaseModel):
    format: Format | None = None
    transcription: Transcription | None = None
    turn_detection: TurnDetection | None = None


class _Audio(BaseModel):
    input: _Input = _Input()


class _SessionUpdate(BaseModel):
    type: Literal["transcription"] = "transcription"
    include: list[str] | None = None
    audio: _Audio = _Audio()


def _encodable(text: str) -> str:
    """JSON can hold half of a surrogate pair, which no tokenizer takes."""
    return text.encode(errors="replace").decode()


def _from_beta(session: dict[str, Any]) -> dict[str, Any]:
    names = {"input_audio_transcription": "transcription", "turn_detection": "turn_detection"}
    given = {new: session[old] for old, new in names.items() if old in session}
    if kind := session.get("input_audio_format"):
        given["format"] = {"type": next((name for name, (old, _) in _FORMATS.items() if old == kind), kind)}
    return {"include": session.get("include"), "audio": {"input": given}}


@dataclass(frozen=True)
class RealtimeSession:
    format: str = "audio/pcm"
    transcription: Transcription = field(default_factory=Transcription)
    turns: TurnDetection | None = field(default_factory=lambda: TurnDetection(silence_duration_ms=500))

    @property
    def audio_format(self) -> AudioFormat:
        return _FORMATS[self.format][1]

    @property
    def language(self) -> str | None:
        listed = self.transcription.languages or []
        return self.transcription.language or ("auto" if len(listed) > 1 else listed[0] if listed else None)

    @property
    def prompt(self) -> str | None:
        return _encodable(self.transcription.prompt or "").strip() or None

    @property
    def terms(self) -> tuple[str, ...] | None:
        return tuple(map(_encodable, self.transcription.keywords or ())) or None

    @property
    def is_semantic(self) -> bool:
        """Whether the engine judges the ends of turns, and not a timer or the client."""
        return self.turns is not None and self.turns.type == "semantic_vad"

    @property
    def turn_policy(self) -> TurnPolicy:
        return _EAGERNESS[(self.turns and self.turns.eagerness) or "auto"]

    @property
    def pause_ms(self) -> int:
        return 500 if not self.turns or self.turns.silence_duration_ms is None else self.turns.silence_duration_ms

    def updated(self, session: object) -> "RealtimeSession":
        """What an update leaves out stays as it was. Raises `SettingsError`."""
        if isinstance(session, dict) and not session.keys() & {"type", "audio"}:
            session = _from_beta(session)
        try:
            update = _SessionUpdate.model_validate(session)
        except ValidationError as error:
            fault = error.errors()[0]
            raise SettingsError(f"{'.'.join(map(str, ['session', *fault['loc']]))}: {fault['msg']}") from None
        given, result = update.audio.input, self
        if update.include:
            raise SettingsError("session.include: streamd has no token logprobs; leave it out")
        if given.format:
            result = replace(result, format=given.format.type)
        if asked := given.transcription:
            if "diarize" in (asked.model or ""):
                raise SettingsError("session.audio.input.transcription.model: streamd cannot label speakers")
            changes = asked.model_dump(exclude_unset=True)
            changes = {"language": None, "languages": None} | changes if asked.language or asked.languages else changes
            result = replace(result, transcription=self.transcription.model_copy(update=changes))
        return replace(result, turns=given.turn_detection) if "turn_detection" in given.model_fields_set else result

    def described(self, model: str, *, beta: bool) -> dict[str, Any]:
        transcription = {**self.transcription.model_dump(exclude_none=True), "model": model}
        turns = self.turns and self.turns.model_dump(exclude_none=True)
        if beta:
            transcription = {name: transcription[name] for name in ("language", "prompt") if name in transcription}
            return {
                "client_secret": {"value": "", "expires_at": 0},  # The SDK requires the field, and none is issued.
                "input_audio_format": _FORMATS[self.format][0],
                "input_audio_transcription": transcription,
                "turn_detection": turns,
            }
        layout = {"type": self.format, **({"rate": 24_000} if self.format == "audio/pcm" else {})}
        given = {"format": layout, "transcription": transcription, "turn_detection": turns, "noise_reduction": None}
        return {"type": "transcription", "audio": {"input": given}}
