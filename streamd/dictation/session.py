"""Dictation: from a start to a stop, once or as often as a hotkey asks."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from streamd.audio import Floats
from streamd.config import DictationSettings
from streamd.dictation.display import Display
from streamd.dictation.microphone import Microphone
from streamd.dictation.outputs import Output
from streamd.dictation.relay import relay
from streamd.errors import StreamdError
from streamd.events import Final, Gap, Partial

if TYPE_CHECKING:
    from streamd import RemoteStream, Stream

log = logging.getLogger(__name__)

_REST_S = 3  # of quiet, after which a sentence is over
_TAIL_S = 0.1  # for the last word to come through a microphone that stays open


class Dictation:
    def __init__(
        self,
        open_stream: Callable[[], "Stream | RemoteStream"],
        microphone: Microphone,
        output: Output,
        settings: DictationSettings,
    ) -> None:
        self._open_stream, self._microphone, self._output, self._settings = open_stream, microphone, output, settings
        self._display = Display()
        self._pre_roll_s = 0.0
        self._gaps: list[Gap] = []
        self.running: asyncio.Task[None] | None = None

    async def stand_by(self) -> None:
        self._pre_roll_s = self._settings.pre_roll_ms / 1000
        if self._pre_roll_s:
            self._microphone.keep_only(self._pre_roll_s)
            await self._microphone.open()
        else:
            await self._microphone.prepare()

    async def obey(self, verb: str) -> str:
        """One call at a time. `start` returns once audio flows, and `stop` once the last word is out."""
        if self.running and self.running.done():
            with suppress(StreamdError):  # it was logged when it happened
                await self._finish()
        if verb in ("start", "toggle") and not self.running:
            await self.start()
            if self._settings.cue:
                self._microphone.beep()
            assert self.running
            self.running.add_done_callback(self._report)
        elif verb in ("stop", "toggle", "cancel") and self.running:
            if verb == "cancel":
                self.running.cancel()
            else:
                await self.stop()
            await self._finish()
        return "listening" if self.running else "idle"

    def _report(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()):
            log.error("dictation stopped: %s", error)

    async def _finish(self) -> None:
        running, self.running = self.running, None
        assert running
        await asyncio.wait([running])
        await self.stand_by()
        if not running.cancelled() and isinstance(error := running.exception(), StreamdError):
            raise error

    async def start(self) -> None:
        self._microphone.keep_only(None)
        await self._microphone.open()
        opened = asyncio.Event()
        running = asyncio.create_task(self._run(opened))
        running.add_done_callback(lambda _: opened.set())
        await opened.wait()
        if running.done():
            running.result()
        self.running = running

    async def stop(self) -> None:
        if self._pre_roll_s:
            await asyncio.sleep(_TAIL_S)
            self._microphone.interrupt()
        else:
            self._microphone.close()

    def _tell(self, news: Gap | Floats) -> None:
        if isinstance(news, Gap):
            log.warning("%.2f s of audio was lost at %.1f s", news.end - news.start, news.start)
            self._gaps = [*self._gaps[-99:], news]
        else:
            self._display.level(news)

    async def _run(self, opened: asyncio.Event) -> None:
        self._output.begin()
        try:
            async with self._open_stream() as stream:
                opened.set()
                relaying = asyncio.create_task(relay(self._microphone, stream, self._tell))
                try:
                    await self._write(stream)
                finally:
                    relaying.cancel()
                    await asyncio.gather(relaying, return_exceptions=True)
        finally:
            self._display.clear()
            if self._pre_roll_s:
                self._microphone.keep_only(self._pre_roll_s)
            else:
                self._microphone.close()

    async def _write(self, stream: "Stream | RemoteStream") -> None:
        in_segment = False
        while True:
            try:
                event = await asyncio.wait_for(anext(stream), _REST_S)
            except TimeoutError:
                event = None
            except (StopAsyncIteration, StreamdError) as ending:
                await self._output.rest(ends=True)
                if isinstance(ending, StreamdError):
                    raise
                return
            while self._gaps:
                await self._output.take(self._gaps.pop(0))
            if isinstance(event, Partial):
                self._display.show(event.text, event.stable)
            elif isinstance(event, Final):
                self._display.clear()
            if event:
                in_segment = isinstance(event, Partial)
                await self._output.take(event)
            elif not in_segment:
                await self._output.rest(ends=False)
