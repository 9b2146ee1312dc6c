"""`serve --mic`: this machine's microphone as a room's publisher."""

import asyncio
import logging
from contextlib import suppress

from streamd.audio import Floats
from streamd.audio.microphone.input import Microphone
from streamd.audio.microphone.relay import relay
from streamd.audio.pcm import AudioFormat
from streamd.engine.stream.handle import Handle
from streamd.engine.stream.options import Passes, StreamOptions
from streamd.errors import StreamdError, one_line
from streamd.events import Gap
from streamd.rooms.publisher import Publisher
from streamd.server.service import Service

log = logging.getLogger(__name__)

_RETRY_S = 5


async def caption_microphone(service: Service, room: str) -> None:
    """Until the daemon stops, and the last words are stored. A failure is logged, and the daemon goes on."""
    reported = None
    while not service.stopping.is_set():
        try:
            await _caption(service, room)
        except Exception as error:
            if one_line(error) != reported and not service.stopping.is_set():
                reported = one_line(error)
                message = "the microphone is not being captioned, and is tried again every %d s: %s"
                log.error(message, _RETRY_S, reported, exc_info=not isinstance(error, StreamdError))
        with suppress(TimeoutError):
            await asyncio.wait_for(service.stopping.wait(), _RETRY_S)


async def _caption(service: Service, room: str) -> None:
    driver = await service.engine()
    async with Microphone(service.settings.dictation.device) as microphone:
        await microphone.open()
        publisher = await service.rooms.speak(room, may_hold=True)
        publisher.on_ousted = lambda _: microphone.close()
        publisher.is_interrupted = True  # It stops only for a failure, a restart or another speaker.
        try:
            async with driver.open(
                AudioFormat(encoding="f32le"), options := StreamOptions(passes=Passes.BOTH)
            ) as handle:
                publisher.guide(handle, lambda: options)
                log.info("captioning the microphone %s", microphone.name)
                await _carry(service, microphone, handle, publisher)
        finally:
            await publisher.leave()


async def _carry(service: Service, microphone: Microphone, handle: Handle, publisher: Publisher) -> None:
    def tell(news: Gap | Floats) -> None:
        if isinstance(news, Gap):
            service.metrics.lost(news.end - news.start)
            publisher.announce(news)
        else:
            publisher.note_audio()

    async def listen() -> None:
        try:
            await relay(microphone, handle, tell)
        except Exception:
            with suppress(StreamdError):
                await handle.end()  # The words that were heard before the failure still reach the room.
            raise

    async def close_at_stop() -> None:
        await service.stopping.wait()
        microphone.close()

    listening, closing = asyncio.create_task(listen()), asyncio.create_task(close_at_stop())
    try:
        async for notices in handle.batches():
            await publisher.publish(notices)
        await listening
    finally:
        listening.cancel()
        closing.cancel()
        await asyncio.gather(listening, closing, return_exceptions=True)
