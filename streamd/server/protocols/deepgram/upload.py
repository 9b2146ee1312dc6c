"""Deepgram's pre-recorded API, with the recording as the request's body."""

import asyncio
import math
import uuid
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from streamd.audio.signatures import SNIFF_BYTES
from streamd.errors import SettingsError
from streamd.events import Final, Word
from streamd.server.endpoints import Post
from streamd.server.protocols.deepgram.request import (
    PATH,
    REFUSED,
    DeepgramRequest,
    model_facts,
    refusal,
    speaker_field,
)
from streamd.server.protocols.languages import known, main_language
from streamd.server.protocols.native.request import query_of
from streamd.server.reply import Padding, Reply
from streamd.server.responses import headers_for, respond_json
from streamd.server.uploads.audio import UploadedAudio
from streamd.server.uploads.gathering import Gathering
from streamd.server.uploads.queue import Uploads
from streamd.server.uploads.spool import spooled_body
from streamd.text.channels import channel_name
from streamd.text.scripts import joined
from streamd.text.sentences import ends_sentence

_REFUSED = (*REFUSED, "summarize", "topics", "intents", "sentiment")
_UTTERANCE_PAUSE_S = "0.8"
_PARAGRAPH_PAUSE_S = 2.0
_PARAGRAPH_SENTENCES = 6
_SDK_HEADER = "X-Fern-SDK-Name"
_SDK_QUIET_S = 50  # Deepgram's own SDKs wait 60 s by default.


def deepgram_route(uploads: Uploads) -> Post:
    return Post(PATH, partial(_answer, uploads), refuse=refusal)


class _Recorded(DeepgramRequest):
    """Adds the parameters that only the pre-recorded API has."""

    def __init__(self, query: str) -> None:
        super().__init__(query, _REFUSED)
        # It is either a switch or a list of candidates.
        self.detects_language = self.values.get("detect_language", "false").lower() != "false"
        if self.detects_language:
            self.language = "auto"
        self.utterances = self.wants("utterances")
        self.paragraphs = self.wants("paragraphs") or self.wants("smart_format")
        if self.paragraphs:
            self.wording.punctuated = True
        try:
            self.utterance_pause_s = float(self.values.get("utt_split", _UTTERANCE_PAUSE_S))
        except ValueError:
            self.utterance_pause_s = math.nan
        if not self.utterance_pause_s >= 0:
            raise SettingsError("utt_split must be a number of seconds")


async def _answer(uploads: Uploads, request: Request, reply: Reply) -> Response:
    asked = _Recorded(query_of(request))
    if request.headers.get("Content-Type", "").lower().startswith("application/json"):
        raise SettingsError("streamd fetches no url; send the recording itself as the body")
    padding = Padding({**headers_for("application/json"), "dg-request-id": asked.request_id})
    quiet_s = _SDK_QUIET_S if _SDK_HEADER in request.headers else None
    with uploads.admitted(request):
        async with spooled_body(request) as (file, sha256), reply.padded(padding, quiet_s):
            file.seek(0)
            asked.check_beginning(file.read(SNIFF_BYTES))
            raw = asked.raw.audio_format if asked.raw else None
            audio = UploadedAudio(file, raw=raw, separate=asked.multichannel)
            async with uploads.prepared(audio, asked.options) as upload:
                await uploads.run(request, upload)
            model = upload.driver.best_model_name  # A larger model may have failed to load while the upload waited.
            return await asyncio.to_thread(_whole, asked, upload, model, sha256)


def _whole(asked: _Recorded, upload: Gathering, model: str, sha256: str) -> Response:
    """This runs on a thread, because hours of words take a while to lay out."""
    model_uuid, model_info = model_facts(model)
    metadata = asked.metadata(sha256, upload.duration_s, len(upload.finals))
    metadata |= {"models": [model_uuid], "model_info": {model_uuid: model_info}, **asked.diarize_info}
    channels: list[dict[str, Any]] = []
    utterances: list[dict[str, Any]] = []
    paragraphs: list[dict[str, Any]] = []
    for channel, finals in enumerate(upload.finals):
        described, words = _channel(asked, finals)
        channels.append(described)
        if asked.utterances:
            utterances += _utterances(asked, words, channel)
        if asked.paragraphs:
            own = list(_paragraphs(words))
            described["alternatives"][0]["paragraphs"] = {"transcript": _layout(own), "paragraphs": own}
            paragraphs += [{**paragraph, "channel": channel} for paragraph in own]
    results: dict[str, Any] = {"channels": channels}
    if asked.utterances:
        results["utterances"] = sorted(utterances, key=_start)
    if asked.paragraphs and asked.multichannel:
        paragraphs.sort(key=_start)
        results["paragraphs"] = {"transcript": _layout(paragraphs), "paragraphs": paragraphs}
    return respond_json({"metadata": metadata, "results": results}, {"dg-request-id": asked.request_id})


def _start(described: dict[str, Any]) -> float:
    return float(described["start"])


def _channel(asked: _Recorded, finals: Sequence[Final]) -> tuple[dict[str, Any], list[Word]]:
    apply = asked.wording.apply
    worded = [apply(final.text, final.words, known(final.language) or asked.named_language) for final in finals]
    words = [word for _, each in worded for word in each]
    best = asked.alternative(joined(text for text, _ in worded), words)
    described: dict[str, Any] = {"alternatives": [best]}
    if language := main_language(finals):
        if asked.detects_language:
            described["detected_language"] = language
        elif asked.language == "auto":
            best["languages"] = list(dict.fromkeys([language, *filter(known, (final.language for final in finals))]))
    return described, words


def _runs(words: Sequence[Word], ends_between: Callable[[Word, Word], bool]) -> Iterator[Sequence[Word]]:
    first = 0
    for index in range(1, len(words) + 1):
        if index == len(words) or ends_between(words[index - 1], words[index]):
            yield words[first:index]
            first = index


def _passages(words: Sequence[Word], pause_s: float) -> Iterator[Sequence[Word]]:
    return _runs(words, lambda last, word: word.start - last.end >= pause_s or word.speaker != last.speaker)


def _span(words: Sequence[Word]) -> dict[str, float]:
    return {"start": words[0].start, "end": words[-1].end}


def _text(words: Sequence[Word]) -> str:
    return joined(word.word for word in words)


def _utterances(asked: _Recorded, words: Sequence[Word], channel: int) -> Iterator[dict[str, Any]]:
    for run in _passages(words, asked.utterance_pause_s):
        said = asked.alternative(_text(run), run)
        yield {**_span(run), "channel": channel, **said, **speaker_field(run[0]), "id": str(uuid.uuid4())}


def _paragraphs(words: Sequence[Word]) -> Iterator[dict[str, Any]]:
    for passage in _passages(words, _PARAGRAPH_PAUSE_S):
        sentences = list(_runs(passage, lambda last, _: ends_sentence(last.word)))
        for first in range(0, len(sentences), _PARAGRAPH_SENTENCES):
            group = sentences[first : first + _PARAGRAPH_SENTENCES]
            held = [word for sentence in group for word in sentence]
            listed = [{"text": _text(sentence), **_span(sentence)} for sentence in group]
            yield {"sentences": listed, "num_words": len(held), **_span(held), **speaker_field(held[0])}


def _layout(paragraphs: Sequence[dict[str, Any]]) -> str:
    texts, speaker = [], None
    for paragraph in paragraphs:
        name = f"{channel_name(paragraph['channel'])}: " if "channel" in paragraph else ""
        if not name and paragraph.get("speaker") != speaker:
            speaker = paragraph["speaker"]
            name = f"Speaker {speaker}: "
        texts.append(name + joined(sentence["text"] for sentence in paragraph["sentences"]))
    return "\n" + "\n\n".join(texts)
