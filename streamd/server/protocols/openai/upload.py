"""OpenAI's transcriptions, translations and list of models."""

import asyncio
import io
import json
import math
import time
import zlib
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from functools import partial
from http import HTTPStatus
from typing import IO, Any, Literal
from urllib.parse import unquote

from starlette.datastructures import FormData, UploadFile
from starlette.requests import Request
from starlette.responses import Response

from streamd.engine.stream.notices import ScoredFinal
from streamd.engine.stream.options import StreamOptions
from streamd.errors import CapacityError, SettingsError, StreamdError
from streamd.server.access import Refusal
from streamd.server.endpoints import Http, Post, refusal_for
from streamd.server.protocols.deepgram.wording import bare
from streamd.server.protocols.languages import main_language
from streamd.server.protocols.native.request import boolean
from streamd.server.protocols.openai.diarized import DiarizedSegments, check_known, known_voices
from streamd.server.reply import Padding, Reply
from streamd.server.responses import headers_for, respond, respond_json
from streamd.server.uploads.audio import UploadedAudio
from streamd.server.uploads.gathering import Gathering
from streamd.server.uploads.queue import Uploads
from streamd.server.uploads.spool import spooled_form
from streamd.text.formats import Transcript
from streamd.text.languages import ENGLISH_NAMES
from streamd.text.scripts import joined, joint, primary_tag

_FORMATS = {
    "json": Padding(headers_for("application/json")),
    "text": Padding(headers_for("text/plain")),
    "srt": Padding(headers_for("text/plain"), b"\n"),
    "verbose_json": Padding(headers_for("application/json")),
    "diarized_json": Padding(headers_for("application/json")),
    "vtt": Padding(headers_for("text/plain"), b"\n", opening=b"WEBVTT"),
}
_EVENTS = Padding(headers_for("text/event-stream"), b":\n")  # A line that begins with a colon is a comment.
_GRANULARITIES = ("word", "segment")
_REFERENCES = "known_speaker_references"
_CHECKED_FIRST_BYTES = 32 << 20  # A streamed answer cannot take back its status, so a small file is read through first.
_LEAST_CONFIDENCE = 1e-4


def openai_routes(uploads: Uploads) -> list[Http | Post]:
    created = int(time.time())

    async def model(request: Request) -> Response:
        """Any name means the loaded model."""
        name = unquote(request.path_params.get("name", "")) or await uploads.offered_model()
        described = {"id": name, "object": "model", "created": created, "owned_by": "streamd"}
        return respond_json(described if request.path_params else {"object": "list", "data": [described]})

    return [
        Post("/v1/audio/transcriptions", partial(_answer, uploads, "transcribe"), refuse=refusal),
        Post("/v1/audio/translations", partial(_answer, uploads, "translate"), refuse=refusal),
        Http("/v1/models", model, refuse=refusal),
        Http("/v1/models/{name:path}", model, refuse=refusal),
    ]


def _error(refused: Refusal) -> dict[str, Any]:
    kind = "server_error" if refused.status >= HTTPStatus.INTERNAL_SERVER_ERROR else "invalid_request_error"
    code = "invalid_api_key" if refused.status is HTTPStatus.UNAUTHORIZED else refused.reason
    return {"error": {"message": refused.message, "type": kind, "param": None, "code": code}}


def refusal(refused: Refusal) -> Response:
    if refused.reason == CapacityError.code:
        refused = refused._replace(status=HTTPStatus.TOO_MANY_REQUESTS)
    return respond(refused.status, json.dumps(_error(refused)), "application/json")


@dataclass(frozen=True)
class _UploadForm:
    task: Literal["transcribe", "translate"]
    file: IO[bytes]
    size: int
    options: StreamOptions
    response_format: str
    granularities: Sequence[str]
    stream: bool
    known_names: Sequence[str]
    references: Sequence[str]


def _parse(form: FormData, task: Literal["transcribe", "translate"]) -> _UploadForm:
    def listed(name: str) -> list[str]:
        return [each for each in [*form.getlist(name), *form.getlist(f"{name}[]")] if isinstance(each, str) and each]

    def single(name: str, default: str = "") -> str:
        return next(reversed(listed(name)), default)

    if not isinstance(file := form.get("file"), UploadFile):
        raise SettingsError("the form has no file, or is cut short; send the recording as -F file=@PATH")
    response_format, granularities = single("response_format", "json"), listed("timestamp_granularities")
    stream = boolean("stream", single("stream", "false"))
    is_diarized, names, references = (
        response_format == "diarized_json",
        listed("known_speaker_names"),
        listed(_REFERENCES),
    )
    check_known(names, references)
    if names and not is_diarized:
        raise SettingsError("known speakers need response_format diarized_json")
    if is_diarized and task == "translate":
        raise SettingsError("a translation cannot label speakers; choose another response_format")
    if listed("include"):
        raise SettingsError("streamd cannot honour include; leave it out")
    if response_format not in _FORMATS:
        raise SettingsError(f"response_format must be one of {', '.join(_FORMATS)}, not {response_format[:40]!r}")
    if not set(granularities) <= set(_GRANULARITIES):
        raise SettingsError("timestamp_granularities may hold word and segment")
    if stream and response_format not in ("json", "text", "diarized_json"):
        raise SettingsError(f"stream gives only text, and cannot go with response_format {response_format}")
    languages = listed("language") or listed("languages")
    options = StreamOptions(
        language="auto" if len(languages) > 1 else next(iter(languages), None),
        prompt=single("prompt") or None,
        terms=listed("keywords") or None,
        translate=True if task == "translate" else None,
        speakers="auto" if is_diarized else None,
    )
    granularities = granularities or ["segment"]
    return _UploadForm(
        task, file.file, file.size or 0, options, response_format, granularities, stream, names, references
    )


async def _answer(
    uploads: Uploads, task: Literal["transcribe", "translate"], request: Request, reply: Reply
) -> Response | None:
    with uploads.admitted(request):
        async with spooled_form(request, long_field=_REFERENCES) as form:
            asked = _parse(form, task)
            options = asked.options
            if asked.references:
                options = replace(options, known_voices=await asyncio.to_thread(known_voices, asked.references))
            async with reply.padded(_EVENTS if asked.stream else _FORMATS[asked.response_format]):
                if asked.stream and asked.size <= _CHECKED_FIRST_BYTES:
                    async with aclosing(UploadedAudio(asked.file)) as audio:
                        while await audio.read() is not None:
                            pass
                async with uploads.prepared(UploadedAudio(asked.file), options) as upload:
                    if asked.stream:
                        await _stream(uploads, request, asked, upload, reply)
                        return None
                    await uploads.run(request, upload)
                return await asyncio.to_thread(_whole, asked, upload)


async def _stream(uploads: Uploads, request: Request, asked: _UploadForm, upload: Gathering, reply: Reply) -> None:
    """Server-sent events, with a delta for each final, and then its segment if speakers are labelled."""
    deltas: list[str] = []
    segments = DiarizedSegments(asked.known_names) if asked.response_format == "diarized_json" else None

    async def emit(data: object) -> None:
        await reply.write(f"data: {data if isinstance(data, str) else json.dumps(data)}\n\n".encode())

    async def tell(text: str) -> None:
        deltas.append(joint(deltas[-1] if deltas else "", text) + text)
        delta = {"type": "transcript.text.delta", "delta": deltas[-1]}
        if segments:
            segment = segments.next(upload.finals[0][len(deltas) - 1])
            await emit(delta | {"segment_id": segment["id"]})
            await emit(segment)
        else:
            await emit(delta)

    await reply.begin()
    try:
        await uploads.run(request, upload, tell)
        await emit({"type": "transcript.text.done", "text": "".join(deltas)})
        await emit("[DONE]")
    except StreamdError as error:
        await emit(_error(refusal_for(error)))


def _whole(asked: _UploadForm, upload: Gathering) -> Response:
    """This runs on a thread, because laying out hours of subtitles takes seconds."""
    (finals,) = upload.finals
    text = joined(final.text for final in finals)
    usage = (
        {"usage": {"type": "duration", "seconds": math.ceil(upload.duration_s)}} if asked.task == "transcribe" else {}
    )
    match asked.response_format:
        case "text":
            return respond(HTTPStatus.OK, f"{text}\n")
        case "json":
            return respond_json({"text": text, **usage})
        case "diarized_json":
            segments = list(map(DiarizedSegments(asked.known_names).next, finals))
            return respond_json(
                {"task": asked.task, "duration": upload.duration_s, "text": text, "segments": segments, **usage}
            )
        case "srt" | "vtt" as kind:
            transcript = Transcript(out := io.StringIO(), kind, "")
            for final in finals:
                transcript.add(final)
            transcript.close()
            return respond(HTTPStatus.OK, out.getvalue())
    written = main_language(finals) if finals else upload.options.language
    language = "en" if asked.task == "translate" else primary_tag(written or "")
    body = {
        "task": asked.task,
        "language": ENGLISH_NAMES.get(language, "unknown"),
        "duration": upload.duration_s,
        "text": text,
    }
    if "segment" in asked.granularities:
        body["segments"] = [_segment(number, final) for number, final in enumerate(finals)]
    if "word" in asked.granularities:
        words = (word for final in finals for word in final.words)
        body["words"] = [{"word": bare(word.word), "start": word.start, "end": word.end} for word in words]
    return respond_json(body | usage)


def _segment(number: int, final: ScoredFinal) -> dict[str, Any]:
    """The SDK requires every field. Decoding is greedy, so the temperature is 0. No tokens or windows are kept."""
    logprobs = [math.log(max(word.confidence, _LEAST_CONFIDENCE)) for word in final.words]
    encoded = final.text.encode(errors="replace")
    return {
        "id": number,
        "seek": 0,
        "start": final.start,
        "end": final.end,
        "text": joint(final.text, final.text) + final.text,  # Whisper's segments begin with their space.
        "tokens": [],
        "temperature": 0.0,
        "avg_logprob": round(sum(logprobs) / max(len(logprobs), 1), 4),
        "compression_ratio": round(len(encoded) / len(zlib.compress(encoded)), 4),
        "no_speech_prob": final.no_speech_probability,
    }
