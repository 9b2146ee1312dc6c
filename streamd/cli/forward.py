"""`streamd forward`"""

import asyncio
import math
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from streamd.cli.options import settings_from
from streamd.cli.streams import on_signals

_LONGEST_HOLD_S = 60  # YouTube delays a broadcast by no more than this.


@click.command("forward")
@click.argument("room_url")
@click.option("--zoom", metavar="URL", envvar="ZOOM_CAPTION_URL", show_envvar=True, help="A meeting's API token.")
@click.option(
    "--youtube", metavar="URL", envvar="YOUTUBE_CAPTION_URL", show_envvar=True, help="A stream's caption ingestion URL."
)
@click.option(
    "--hold",
    type=click.FloatRange(0, _LONGEST_HOLD_S),
    default=0,
    metavar="SECONDS",
    help="Wait this long for a caption's revision or correction.  [default: post stable words as they come]",
)
@click.option("--config", type=click.Path(path_type=Path), help="A settings file, for the token and the log.")
def command(room_url: str, zoom: str | None, youtube: str | None, hold: float, **flags: Any) -> None:
    """Post a room's captions to Zoom or YouTube, until Ctrl-C.

    ROOM_URL is the room's link for viewers.
    """
    if not zoom and not youtube:
        raise click.UsageError("say where the captions go, with --zoom URL or --youtube URL")
    if math.isnan(hold):
        raise click.UsageError("--hold takes a number of seconds")
    asyncio.run(_forward(room_url, settings_from(flags).secret, zoom, youtube, hold))


async def _forward(room_url: str, token: str | None, zoom: str | None, youtube: str | None, hold_s: float) -> None:
    from streamd.rooms.forwarding.forwarder import Forwarder
    from streamd.rooms.forwarding.services import YouTube, Zoom

    services = [service(url) for service, url in ((Zoom, zoom), (YouTube, youtube)) if url]
    forwarding = asyncio.create_task(Forwarder(room_url, token, services, hold_s).run())
    on_signals(forwarding.cancel)
    with suppress(asyncio.CancelledError):
        await forwarding
