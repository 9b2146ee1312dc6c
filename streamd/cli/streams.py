"""What the commands that run streams share."""

import asyncio
import signal
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

import streamd
from streamd.cli.options import for_one_stream
from streamd.config import Settings
from streamd.urls import socket_url

if TYPE_CHECKING:
    from streamd import RemoteStream, Stream

Opener = Callable[[], "Stream | RemoteStream"]


@asynccontextmanager
async def stream_opener(
    settings: Settings, server: str | None, *, partials: bool, room: str | None = None
) -> AsyncIterator[Opener]:
    """Opens streams of f32le audio, on the daemon at `server` or else on an engine of our own."""
    if server is None:
        async with streamd.Engine(for_one_stream(settings)) as engine:
            yield lambda: engine.open(encoding="f32le", partials=partials)
        return
    chosen = settings.model_fields_set
    url = socket_url(server, parameters={"endpointing": settings.endpointing if "endpointing" in chosen else None})
    language = settings.language if "language" in chosen else None
    yield lambda: streamd.connect(
        url, encoding="f32le", language=language, prompt=settings.prompt or None, room=room, token=settings.secret
    )


def on_signals(handler: Callable[[], object]) -> None:
    """For Ctrl-C and SIGTERM."""
    loop = asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM):
        try:
            loop.add_signal_handler(number, handler)
        except NotImplementedError:  # Windows
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(handler))
