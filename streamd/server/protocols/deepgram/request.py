"""What Deepgram's live and pre-recorded APIs have in common: parameters, refusals, and the form of a result."""

import json
import re
import uuid
from collections.abc import Sequence
from datetime import UTC, datetime
from http import HTTPStatus
from typing import Any

from starlette.responses import Response

from streamd.audio.pcm import AudioFormat
from streamd.audio.signatures import container_name
from streamd.config import Fillers
from streamd.engine.stream.intake import Declared
from streamd.engine.stream.options import StreamOptions
from streamd.errors import AudioError, CapacityError, SettingsError
from streamd.events import Word
from streamd.server.access import Refusal
from streamd.server.channels import MAX_SEPARATE_CHANNELS
from streamd.server.protocols.deepgram.wording import Wording, plain
from streamd.server.protocols.native.request import boolean, query_pairs, whole_number
from streamd.server.responses import respond
from streamd.text.numerals.redaction import redactions

PATH = "/v1/listen"
REFUSED = ("search", "detect_entities", "dictation", "callback")

_RAW = {"linear16": "s16le", "linear32": "f32le", "mulaw": "mulaw", "alaw": "alaw"}
_CONTAINED = ("", "flac", "opus", "ogg-opus")
_REDACTIONS = {"true": "numbers", "aggressive_numbers": "numbers", "credit_card": "pci"}


def refusal(refused: Refusal) -> Response:
    request_id = str(uuid.uuid4())
    status = HTTPStatus.TOO_MANY_REQUESTS if refused.reason == CapacityError.code else refused.status
    body = json.dumps({"err_code": status.phrase, "err_msg": refused.message, "request_id": request_id})
    headers = {"dg-request-id": request_id, "dg-error": re.sub(r"[^ -~]", "?", refused.message).strip()}
    return respond(status, body, "application/json", headers)


def model_facts(model: str) -> tuple[str, dict[str, str]]:
    """Its `model_uuid` and its `model_info`."""
    return str(uuid.uuid5(uuid.NAMESPACE_URL, model)), {"name": model, "version": "1", "arch": "streamd"}


def mean_confidence(words: Sequence[Word]) -> float:
    return round(sum(word.confidence for word in words) / max(len(words), 1), 3)


def speaker_field(word: Word) -> dict[str, int]:
    return {} if word.speaker is None else {"speaker": word.speaker}


class DeepgramRequest:
    """One request's query string. Raises `SettingsError`."""

    def __init__(self, query: str, refused: Sequence[str] = REFUSED) -> None:
        self._pairs = [(name, value) for name, value in query_pairs(query) if value]
        self.values = dict(self._pairs)
        for name, value in self._pairs:
            if name in refused and value.lower() != "false":
                raise SettingsError(f"streamd cannot honour {name}; leave it out")
        self.request_id = str(uuid.uuid4())
        self.created = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        self.channels = whole_number("channels", self.values.get("channels", "1"))
        self.multichannel = self.wants("multichannel")
        if self.multichannel and self.channels > MAX_SEPARATE_CHANNELS:
            raise SettingsError(f"multichannel takes {MAX_SEPARATE_CHANNELS} channels at most")
        self.raw = self._raw()
        language = self.values.get("language")
        self.language = "auto" if language in ("multi", "und") else language
        boosted = [re.sub(r":[0-9.]+$", "", value) for value in self.all("keywords") if ":-" not in value]
        self.terms = [*self.all("keyterm"), *boosted] or None
        self.fillers: Fillers | None = None
        if "filler_words" in self.values:
            self.fillers = "keep" if self.wants("filler_words") else "drop"
        self.diarize = self.wants("diarize") or "diarize_model" in self.values
        self.numerals: bool | None = None
        if self.values.keys() & {"numerals", "smart_format"}:
            self.numerals = self.wants("numerals") or self.wants("smart_format")
        hidden = [name.lower() for value in self.all("redact") for name in value.split(",")]
        self.redact = redactions(_REDACTIONS.get(name, name) for name in hidden if name != "false")
        self.wording = Wording(
            punctuated=self.wants("punctuate") or self.wants("smart_format"),
            masks_profanity=self.wants("profanity_filter"),
            replacements=self.all("replace"),
        )

    @property
    def named_language(self) -> str | None:
        """It guides the wording where the model cannot name its own."""
        return None if self.language == "auto" else self.language

    @property
    def options(self) -> StreamOptions:
        return StreamOptions(
            self.language,
            terms=self.terms,
            fillers=self.fillers,
            speakers="auto" if self.diarize else None,
            numerals=self.numerals,
            redact=self.redact,
        )

    @property
    def diarize_info(self) -> dict[str, Any]:
        """What the metadata gains if there are labels."""
        return {"diarize_info": {"model_uuid": model_facts("speakers")[0], "arch": "streamd"}} if self.diarize else {}

    def wants(self, name: str) -> bool:
        return boolean(name, self.values.get(name, "false"))

    def all(self, wanted: str) -> list[str]:
        return [value for name, value in self._pairs if name == wanted]

    def check_beginning(self, head: bytes) -> None:
        """A container states its own rate, whatever the `encoding`. Raw audio does not."""
        if not self.raw and (encoding := self.values.get("encoding")) in _RAW and not container_name(head):
            raise AudioError(f"encoding {encoding} needs sample_rate, unless the audio is in a container")

    def alternative(self, text: str, words: Sequence[Word]) -> dict[str, Any]:
        """Takes what `wording` has been applied to. It gives the words as an iterator, since there can be hours."""
        return {"transcript": text, "confidence": mean_confidence(words), "words": map(self._described, words)}

    def metadata(self, sha256: str, duration_s: float, channels: int) -> dict[str, Any]:
        facts = {"transaction_key": "deprecated", "request_id": self.request_id, "sha256": sha256}
        return {**facts, "created": self.created, "duration": duration_s, "channels": channels}

    def _described(self, word: Word) -> dict[str, Any]:
        described = {"word": word.word, "start": word.start, "end": word.end, "confidence": word.confidence}
        if self.wording.punctuated:
            described |= {"word": plain(word.word), "punctuated_word": word.word}
        return described | speaker_field(word)

    def _raw(self) -> Declared | None:
        """None stands for a container."""
        encoding = self.values.get("encoding", "")
        if encoding in _CONTAINED:
            return None
        if encoding not in _RAW:
            raise SettingsError(f"encoding {encoding[:40]!r} is not supported; use {', '.join(_RAW)}, or a container")
        if "sample_rate" not in self.values:
            return None
        rate = whole_number("sample_rate", self.values["sample_rate"])
        return Declared(AudioFormat(rate, _RAW[encoding], self.channels))
