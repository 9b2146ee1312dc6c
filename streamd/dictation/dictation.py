"""Dictation: from a start to a stop, once or as often as a hotkey asks."""

import asyncio
import logging
import math
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from streamd.audio import Floats
from streamd.audio.microphone.input import Microphone
from streamd.audio.microphone.relay import relay
from streamd.config import DictationSettings
from streamd.dictation.display import Display
from streamd.dictation.outputs import Output
from streamd.errors import StreamdError
from streamd.events import Event, Final, Gap, Partial
from streamd.text.scripts import joint

if TYPE_CHECKING:
    from streamd import RemoteStream, Stream

log = logging.getLogger(__name__)

_TAIL_S = 0.1  # The last word takes this long to come through a microphone that stays open.
_OVERTAKEN_S = 0.25  # A key's press and its release each start a process, and the later may arrive this much sooner.


class Dictation:
    def __init__(
        self,
        open_stream: Callable[[], "Stream | RemoteStream"],
        microphone: Microphone,
        output: Output,
        settings: DictationSettings,
        announce: Callable[[str], None],
    ) -> None:
        """`announce` is told `idle` or `listening` at each change."""
        self._open_stream, self._microphone, self._output, self._settings = open_stream, microphone, output, settings
        self._announce = announce
        self._display = Display()
        self._turn = asyncio.Lock()
        self._stopped_at_s = -math.inf
        self._pre_roll_s = 0.0
        self.running: asyncio.Task[None] | None = None

    async def stand_by(self) -> None:
        self._pre_roll_s = self._settings.pre_roll_ms / 1000
        if self._pre_roll_s:
            self._microphone.keep_only(self._pre_roll_s)
            await self._microphone.open()
        else:
            await self._microphone.prepare()

    async def obey(self, verb: str, arrived_s: float) -> str:
        """Verbs take turns. `start` returns once audio flows, and `stop` once the last word is out."""
        if verb == "untyped":
            return self._output.untyped.kept.rstrip("\n")
        async with self._turn:
            if verb == "stop":
                self._stopped_at_s = arrived_s
            is_overtaken = verb == "hold" and arrived_s < self._stopped_at_s + _OVERTAKEN_S
            await self._obey("status" if is_overtaken else verb)
            return "listening" if self.running else "idle"

    async def _obey(self, verb: str) -> None:
        if self.running and self.running.done():
            with suppress(StreamdError):  # It was logged when it happened.
                await self._finish()
        if verb in ("start", "hold", "toggle") and not self.running:
            await self.start(key_held=verb == "hold")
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

    async def start(self, *, key_held: bool = False) -> None:
        self._output.begin(key_held=key_held)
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
            self._output.note(news)
        else:
            self._display.level(news)

    async def _run(self, opened: asyncio.Event) -> None:
        try:
            async with self._open_stream() as stream:
                opened.set()
                self._announce("listening")
                relaying = asyncio.create_task(relay(self._microphone, stream, self._tell))
                try:
                    await self._write(stream)
                finally:
                    relaying.cancel()
                    await asyncio.gather(relaying, return_exceptions=True)
        finally:
            self._announce("idle")
            self._display.clear()
            if self._pre_roll_s:
                self._microphone.keep_only(self._pre_roll_s)
            else:
                self._microphone.close()

    async def _write(self, stream: AsyncIterator[Event]) -> None:
        try:
            async for event in stream:
                await self._take(event)
        except StreamdError:
            await self._finish_output()
            raise
        await self._finish_output()

    async def _take(self, event: Event) -> None:
        if isinstance(event, Partial):
            self._show(event.text, event.stable)
            await self._output.take(event)
        elif isinstance(event, Final):
            self._display.clear()
            await self._output.take(event)
            self._show("", "")

    async def _finish_output(self) -> None:
        self._display.clear()
        await self._output.finish()

    def _show(self, text: str, stable: str) -> None:
        before = self._output.unseen + joint(self._output.unseen, text)
        self._display.show(before + text, before + stable)
