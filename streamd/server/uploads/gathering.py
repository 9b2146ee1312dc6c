"""An upload as a conversation: the link is its decoded audio, and the adapter gathers its finals."""

import asyncio
from bisect import bisect_left
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from streamd.audio import SAMPLE_RATE
from streamd.engine.driver import Driver
from streamd.engine.stream.notices import Notice, ScoredFinal
from streamd.engine.stream.options import Passes, StreamOptions
from streamd.errors import AudioError, StreamdError
from streamd.events import Final, Speakers
from streamd.server.adapter import Adapter, Farewell, Message
from streamd.server.channels import Channels
from streamd.server.uploads.audio import UploadedAudio

Tell = Callable[[str], Awaitable[None]]
"""Takes the text of each final as soon as it is known."""


class Gathering(Adapter):
    """`handle` is the first channel's."""

    def __init__(self, audio: UploadedAudio, options: StreamOptions) -> None:
        self.audio = audio
        self.options = replace(
            options, endpointing=True, partials=False, notices=True, passes=Passes.BEST, relabels=True
        )
        self.finals: list[list[ScoredFinal]] = [[] for _ in range(audio.channels)]
        self.fault: StreamdError | None = None

    @property
    def duration_s(self) -> float:
        return round(self.audio.samples / SAMPLE_RATE, 3)

    def open(self, driver: Driver) -> None:
        self.driver = driver
        self._channels = Channels(driver, self.options, self.audio.channels)
        self.begin(self._channels.handles[0], driver.model_name)

    def batches(self) -> AsyncIterator[list[Notice]]:
        return self._channels.batches()

    async def end(self) -> None:
        await self._channels.end()

    def close(self) -> None:
        self._channels.close()

    async def take(self, frame: bytes | str) -> list[str]:
        assert isinstance(frame, bytes)
        await self._channels.send(np.frombuffer(frame, np.float32).reshape(-1, self.audio.channels))
        return []

    def render(self, notices: Sequence[Notice]) -> Iterator[Message]:
        for notice in notices:
            if isinstance(notice, Final) and notice.text:
                assert isinstance(notice, ScoredFinal)
                # A lone channel goes unnamed.
                self.finals[notice.channel or 0].append(
                    notice if len(self.finals) > 1 else replace(notice, channel=None)
                )
                yield Message(notice.text)
            elif isinstance(notice, Speakers):
                self._relabel(self.finals[notice.channel or 0], notice.segments)

    def _relabel(self, finals: list[ScoredFinal], labels: Mapping[int, int]) -> None:
        for segment, speaker in labels.items():
            final = finals[index := bisect_left(finals, segment, key=lambda each: each.segment)]
            words = tuple(replace(word, speaker=speaker) for word in final.words)
            finals[index] = replace(final, speaker=speaker, words=words)

    def farewell(self, error: StreamdError) -> Farewell:
        """The route reports it, because only the route knows whether its response has begun."""
        self.fault = error
        return Farewell()


class UploadLink:
    """The route ends this link, when the client goes away, by cancelling the conversation's `attach`."""

    closed_by_client = False

    def __init__(self, audio: UploadedAudio, finish: Callable[[StreamdError | None], None], tell: Tell | None) -> None:
        self._audio, self._finish, self._tell = audio, finish, tell
        self._aborted = asyncio.Event()

    async def receive(self) -> bytes | None:
        try:
            if (block := await self._audio.read()) is not None:
                return block.tobytes()
            self._finish(None)
        except AudioError as fault:
            self._finish(fault)
        await self._aborted.wait()
        return None

    async def send(self, text: str) -> None:
        if self._tell:
            await self._tell(text)

    async def is_alive(self) -> bool:
        return not self._aborted.is_set()

    async def close(self, code: int, reason: str) -> bool:
        return True

    def abort(self) -> None:
        self._aborted.set()
