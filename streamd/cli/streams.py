"""What the commands that run streams share."""

import asyncio
import signal
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Literal, Protocol

import streamd
from streamd.config import Settings
from streamd.urls import socket_url

if TYPE_CHECKING:
    from streamd import RemoteStream, Stream


class Opener(Protocol):
    def __call__(self, *, mic: str | None = None, revisions: bool = False) -> "Stream | RemoteStream": ...


@asynccontextmanager
async def stream_opener(
    settings: Settings,
    server: str | None,
    *,
    partials: bool,
    room: str | None = None,
    streams: int = 1,
    speakers: int | Literal["auto"] | None = None,
) -> AsyncIterator[Opener]:
    """Opens up to `streams` streams of f32le audio at once, on the daemon at `server` or else on our own engine.

    Without `partials`, the larger model alone writes the finals, if there is a second pass.
    """
    if server is None:
        if settings.refine_model and not partials:
            # None of the first model's words would be used, so it is not even loaded.
            settings = settings.model_copy(update={"model": settings.refine_model, "refine_model": None})
        async with streamd.Engine(settings.model_copy(update={"max_streams": streams})) as engine:
            yield lambda *, mic=None, revisions=False: engine.open(
                encoding="f32le", partials=partials, revisions=revisions, speakers=speakers
            )
        return
    chosen = settings.model_fields_set
    endpointing = settings.endpointing if "endpointing" in chosen else None
    url = socket_url(server, parameters={"endpointing": endpointing, "partials": None if partials else "false"})
    language = settings.language if "language" in chosen else None
    yield lambda *, mic=None, revisions=False: streamd.connect(
        url,
        encoding="f32le",
        language=language,
        prompt=settings.prompt or None,
        terms=settings.terms or None,
        translate=settings.translate if "translate" in chosen else None,
        fillers=settings.fillers if "fillers" in chosen else None,
        numerals=settings.numerals if "numerals" in chosen else None,
        revisions=revisions,
        speakers=speakers,
        room=room,
        mic=mic if room else None,
        token=settings.secret,
    )


def on_signals(handler: Callable[[], object]) -> None:
    """For Ctrl-C and SIGTERM."""
    loop = asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM):
        try:
            loop.add_signal_handler(number, handler)
        except NotImplementedError:  # Windows has no signal handlers in its event loop.
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(handler))
