"""`streamd forward`"""

import asyncio
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from streamd.cli.options import settings_from
from streamd.cli.streams import on_signals


@click.command("forward")
@click.argument("room_url")
@click.option("--zoom", metavar="URL", envvar="ZOOM_CAPTION_URL", show_envvar=True, help="A meeting's API token.")
@click.option(
    "--youtube", metavar="URL", envvar="YOUTUBE_CAPTION_URL", show_envvar=True, help="A stream's caption ingestion URL."
)
@click.option("--config", type=click.Path(path_type=Path), help="A settings file, for the token and the log.")
def command(room_url: str, zoom: str | None, youtube: str | None, **flags: Any) -> None:
    """Post a room's captions to Zoom or YouTube, until Ctrl-C.

    ROOM_URL is the room's link for viewers.
    """
    if not zoom and not youtube:
        raise click.UsageError("say where the captions go, with --zoom URL or --youtube URL")
    asyncio.run(_forward(room_url, settings_from(flags).secret, zoom, youtube))


async def _forward(room_url: str, token: str | None, zoom: str | None, youtube: str | None) -> None:
    from streamd.rooms.forwarding.forwarder import Forwarder
    from streamd.rooms.forwarding.services import YouTube, Zoom

    services = [service(url) for service, url in ((Zoom, zoom), (YouTube, youtube)) if url]
    forwarding = asyncio.create_task(Forwarder(room_url, token, services).run())
    on_signals(forwarding.cancel)
    with suppress(asyncio.CancelledError):
        await forwarding
