"""One Wyoming utterance as a conversation, from its first audio to its transcript."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any

import numpy as np
from wyoming.asr import Transcript
from wyoming.error import Error
from wyoming.event import Event

from streamd.audio.pcm import AudioFormat
from streamd.config import MAX_TERM_CHARACTERS, MAX_TERMS, Settings
from streamd.engine.stream.notices import Notice
from streamd.engine.stream.options import Passes, StreamOptions
from streamd.errors import AudioError, ProtocolError, StreamdError
from streamd.events import Done, Final
from streamd.server.adapter import SHORTEST_PAUSE_MS, Adapter, Farewell, Message
from streamd.server.protocols.languages import main_language
from streamd.server.protocols.wyoming.wire import Wire, encoded
from streamd.text.scripts import joined

_LAYOUT = ("rate", "width", "channels")
_WIDTHS = (2, 3, 4)


def failure(error: StreamdError) -> str:
    return encoded(Error(str(error).encode(errors="replace").decode(), error.code))


def options_for(asked: dict[str, Any], settings: Settings) -> StreamOptions:
    """Takes the data of `transcribe`. Names past the limits on terms are left out, and fail no command."""
    language, names, terms = (asked.get(name) for name in ("language", "transcript_names", "transcript_terms"))
    if not isinstance(language, str | None) or not all(isinstance(each, list | None) for each in (names, terms)):
        raise ProtocolError("transcribe takes a language, and lists of transcript_names and transcript_terms")
    given = [each for each in [*(names or ()), *(terms or ())] if isinstance(each, str)]
    fit = [each.encode(errors="replace").decode() for each in given if len(each) <= MAX_TERM_CHARACTERS]
    return StreamOptions(
        language,
        terms=list(dict.fromkeys([*settings.terms, *fit]))[:MAX_TERMS],
        endpointing=True,
        # Decoding while the speaker talks leaves only the last words for after `audio-stop`. A second, larger model is
        # too slow for that, and hears each phrase once.
        partials=settings.refine_model is None,
        passes=Passes.BEST,
        # Home Assistant waits 0.7 s before it sends `audio-stop`. After a shorter pause, the text is ready by then.
        pause_ms=SHORTEST_PAUSE_MS,
    )


def _layout(chunk: Event) -> tuple[int, ...]:
    layout = tuple(chunk.data.get(name) for name in _LAYOUT)
    numbers = tuple(each for each in layout if type(each) is int)
    if numbers != layout or numbers[1] not in _WIDTHS:
        raise ProtocolError("audio-chunk needs a rate, a width of 2, 3 or 4 bytes, and channels")
    return numbers


class Utterance(Adapter):
    def __init__(self, options: StreamOptions, first_chunk: Event) -> None:
        rate, self._width, channels = _layout(first_chunk)
        self.source, self.options = AudioFormat(rate, "s16le", channels), options
        self._rest = b""
        self._finals: list[Final] = []
        self.answered = False

    async def take(self, frame: bytes | str) -> list[str]:
        assert isinstance(frame, bytes)
        await self.handle.send(frame if self._width == 2 else self._narrowed(frame))
        return []

    def _narrowed(self, audio: bytes) -> bytes:
        """The two high bytes of each sample."""
        data = self._rest + audio
        whole = len(data) - len(data) % self._width
        self._rest = data[whole:]
        return np.frombuffer(data, np.uint8, whole).reshape(-1, self._width)[:, -2:].tobytes()

    def render(self, notices: Sequence[Notice]) -> Iterator[Message]:
        """Home Assistant ends its turn at the first transcript, so there is exactly one."""
        for notice in notices:
            if isinstance(notice, Final):
                self._finals.append(notice)
            elif isinstance(notice, Done):
                self.answered = True
                text = joined(final.text for final in self._finals)
                yield Message(encoded(Transcript(text, language=main_language(self._finals))))

    def farewell(self, error: StreamdError) -> Farewell:
        return Farewell([failure(error)])


class UtteranceLink:
    """The part of a connection that runs up to `audio-stop`. Other events on the way go to `answer`."""

    closed_by_client = False

    def __init__(
        self,
        wire: Wire,
        first_chunk: Event,
        finish: Callable[[StreamdError | None], None],
        answer: Callable[[Event], Awaitable[None]],
    ) -> None:
        self._wire, self._finish, self._answer = wire, finish, answer
        self._layout = _layout(first_chunk)
        self._unread: Event | None = first_chunk
        self._aborted = asyncio.Event()

    async def receive(self) -> bytes | None:
        try:
            while event := self._unread or await self._wire.read():
                self._unread = None
                if event.type == "audio-stop":
                    break
                if event.type != "audio-chunk":
                    await self._answer(event)
                elif _layout(event) == self._layout:
                    return event.payload or b""
                else:
                    raise AudioError("the audio's rate, width and channels must stay the same until audio-stop")
            else:
                return None
            self._finish(None)
        except ConnectionError:
            return None
        except StreamdError as fault:
            self._finish(fault)
        await self._aborted.wait()  # What follows belongs to the next utterance.
        return None

    async def send(self, text: str) -> None:
        await self._wire.write(text)

    async def is_alive(self) -> bool:
        return not self._aborted.is_set()

    async def close(self, code: int, reason: str) -> bool:
        """The connection stays open for another utterance."""
        return True

    def abort(self) -> None:
        self._aborted.set()
        self._wire.abort()
