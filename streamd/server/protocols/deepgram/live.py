"""Deepgram's live protocol."""

import hashlib
import json
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from starlette.datastructures import Headers

from streamd.audio import SAMPLE_RATE, Floats
from streamd.audio.signatures import SNIFF_BYTES, is_undecided
from streamd.engine.driver import Driver
from streamd.engine.stream.intake import Intake
from streamd.engine.stream.notices import Notice
from streamd.engine.stream.options import StreamOptions
from streamd.errors import AudioError, ProtocolError, SettingsError, StreamdError
from streamd.events import Done
from streamd.server.adapter import SHORTEST_PAUSE_MS, Adapter, Farewell, Message, close_code
from streamd.server.channels import Channels
from streamd.server.protocols.deepgram.request import REFUSED, DeepgramRequest
from streamd.server.protocols.deepgram.results import LiveChoices, Results
from streamd.server.protocols.native.request import parse_json

_LONGEST_BLOCK_SAMPLES = 10 * SAMPLE_RATE
_FIXED_FEATURES = ("multichannel", "replace", "diarize", "diarize_model", "redact")


def live(query: str, headers: Headers) -> Adapter:
    asked = DeepgramRequest(query)
    return Multichannel(asked) if asked.multichannel else Deepgram(asked)


class Deepgram(Adapter):
    """All channels are mixed into one stream."""

    def __init__(self, asked: DeepgramRequest) -> None:
        self._asked, self._choices = asked, LiveChoices(asked)
        self.source = asked.raw or "container"
        self.options = replace(
            asked.options,
            endpointing=True,
            notices=True,
            pause_ms=max(self._choices.pause_ms, SHORTEST_PAUSE_MS) if self._choices.marks_pauses else None,
            turn_gap_ms=self._choices.utterance_end_ms or None,
        )
        self._digest = hashlib.sha256()
        self._head = b""  # It grows until it shows whether the audio is in a container.
        self._results: dict[int, Results] = {}
        self._streams, self._channels_received = 1, asked.channels

    async def take(self, frame: bytes | str) -> list[str]:
        if isinstance(frame, bytes) and frame:
            if is_undecided(self._head):
                self._head += frame[:SNIFF_BYTES]
                if not is_undecided(self._head):
                    self._asked.check_beginning(self._head)
            self._digest.update(frame)
            await self._send(frame)
            return []
        match parse_json(frame) if isinstance(frame, str) else {"type": "CloseStream"}:
            case {"type": "KeepAlive"}:
                pass
            case {"type": "Finalize"} as message:
                await self._flush(message.get("channel"))
            case {"type": "CloseStream"}:
                self.ended = True
                await self.end()
            case {"type": "Configure"} as message:
                return [json.dumps({**self._configure(message), "request_id": self._asked.request_id})]
            case _:
                raise ProtocolError("unknown message; send KeepAlive, Finalize, CloseStream or Configure")
        return []

    async def _send(self, audio: bytes) -> None:
        await self.handle.send(audio)

    async def _flush(self, channel: object) -> None:
        await self.handle.flush()

    def _retune(self, options: StreamOptions) -> None:
        self.handle.retune(options)

    def _change(self, **changes: Any) -> None:
        options = replace(self.options, **changes)
        self._retune(options)
        self.options = options

    def _configure(self, message: dict[str, Any]) -> dict[str, Any]:
        def failure(code: str, description: str) -> dict[str, Any]:
            return {"type": "ConfigureFailure", "code": f"CONFIGURE_{code}", "description": description}

        terms, features = message.get("keyterms"), message.get("features") or {}
        if not isinstance(features, dict) or not isinstance(terms, list | None):
            raise ProtocolError("Configure takes a list of keyterms and an object of features")
        if refused := [name for name in (*REFUSED, *_FIXED_FEATURES) if features.get(name)]:
            return failure("INTERNAL_ERROR", f"streamd cannot honour {refused[0]} in Configure")
        answer: dict[str, Any] = {"type": "ConfigureSuccess"}
        if terms is not None:
            answer["keyterms"] = [str(term).encode(errors="replace").decode() for term in terms]
            try:
                self._change(terms=answer["keyterms"])
            except SettingsError as error:
                return failure("KEYTERM_LIMIT_EXCEEDED", str(error))
        if "numerals" in features:
            self._change(numerals=bool(features["numerals"]))
        if "profanity_filter" in features:
            self._asked.wording.masks_profanity = bool(features["profanity_filter"])
        return answer

    def render(self, notices: Sequence[Notice]) -> Iterator[Message]:
        channel = (notices and notices[0].channel) or 0
        if channel not in self._results:
            self._results[channel] = Results(self._asked, self._choices, self.model, channel, self._streams)
        yield from self._results[channel].render(notices)
        if notices and isinstance(notices[-1], Done):
            facts = self._asked.metadata(self._digest.hexdigest(), self.handle.received_s, self._channels_received)
            yield Message(json.dumps({"type": "Metadata", **facts}))

    def farewell(self, error: StreamdError) -> Farewell:
        if isinstance(error, ProtocolError):
            message = {"type": "Error", "variant": "SchemaError", "description": str(error), "code": error.code}
            return Farewell([json.dumps(message)], close_code(error), error.code)
        label = "DATA-0000" if isinstance(error, AudioError) else error.code
        return Farewell([], close_code(error), f"{label}: {error}")


class Multichannel(Deepgram):
    """Each channel is a stream of its own. `handle` is the first channel's."""

    def open(self, driver: Driver) -> None:
        self._streams = self._asked.channels if self._asked.raw else 1
        self._channels = Channels(driver, self.options, self._streams)
        self._intake = Intake(self.source, separate=True)
        self.begin(self._channels.handles[0], driver.model_name)

    def batches(self) -> AsyncIterator[list[Notice]]:
        return self._channels.batches()

    async def end(self) -> None:
        try:
            await self._send(b"", drain=True, last=True)
        finally:
            await self._channels.end()

    def close(self) -> None:
        self._intake.close()
        self._channels.close()

    async def _send(self, audio: bytes, *, drain: bool = False, last: bool = False) -> None:
        """A frame is passed on whole where it can be, because its length tells the engine how soon the next is due."""
        blocks: list[Floats] = []
        try:
            async for block in self._intake.samples(audio, drain=drain, last=last):
                blocks.append(block)
                if sum(map(len, blocks)) >= _LONGEST_BLOCK_SAMPLES:
                    await self._pass_on(blocks)
        except AudioError:
            await self._pass_on(blocks)
            raise
        await self._pass_on(blocks)

    async def _pass_on(self, blocks: list[Floats]) -> None:
        if blocks:
            block = np.concatenate(blocks)
            blocks.clear()
            if block.shape[1] != self._streams:
                self._results.clear()  # A container's header has told the true number of channels.
            self._streams = self._channels_received = block.shape[1]
            await self._channels.send(block)

    async def _flush(self, channel: object) -> None:
        await self._send(b"", drain=True)
        handles = self._channels.handles[: self._streams]
        if channel is not None and (type(channel) is not int or not 0 <= channel < len(handles)):
            raise ProtocolError(f"Finalize takes a channel from 0 to {len(handles) - 1}")
        for handle in handles if channel is None else [handles[channel]]:
            await handle.flush()

    def _retune(self, options: StreamOptions) -> None:
        self._channels.retune(options)
