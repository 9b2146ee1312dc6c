"""`streamd serve`"""

import asyncio
import sys
from typing import Any

import click

from streamd.cli.options import (
    device_option,
    fillers_option,
    numerals_option,
    settings_from,
    shared_options,
    update_option,
)
from streamd.cli.streams import on_signals
from streamd.config import Settings


@click.command("serve")
@click.option("--host", help="The address to listen on.  [default: 127.0.0.1]")
@click.option("--port", type=int, help="0 takes any free port.  [default: 8765]")
@click.option("--max-streams", type=int, help="Streams to admit at once.  [default: what the machine holds]")
@click.option("--allow-anonymous", is_flag=True, default=None, help="Open everything, rooms too, with no token.")
@click.option("--tls-cert", metavar="FILE", help="A PEM certificate chain, for wss:// and https://.")
@click.option("--tls-key", metavar="FILE", help="Its PEM key.")
@click.option("--log-format", type=click.Choice(["text", "json"]))
@click.option("--sherpa-port", type=int, help="Also listen here for sherpa-onnx clients that cannot set a path.")
@click.option("--wyoming-port", type=int, help="Also listen here for Home Assistant.")
@click.option("--wyoming-host", help="The address of that port alone, which needs no token.  [default: --host]")
@click.option("--mic", is_flag=True, help="Caption this machine's microphone for --room.")
@click.option("--room", metavar="NAME")
@device_option
@fillers_option
@numerals_option
@update_option
@shared_options
def command(mic: bool, room: str | None, device: str | None, **flags: Any) -> None:
    """Run the daemon.

    It captions live audio over a WebSocket, and serves the caption pages.
    """
    if mic != (room is not None):
        raise click.UsageError("--mic and --room go together")
    settings = settings_from({**flags, "dictation": {"device": device}})
    with asyncio.Runner(loop_factory=_event_loop) as runner:
        runner.run(_serve(settings, room))


def _event_loop() -> asyncio.AbstractEventLoop:
    """uvloop takes about a quarter less CPU for each stream, and has no Windows build."""
    if sys.platform == "win32":
        return asyncio.new_event_loop()
    import uvloop

    return uvloop.new_event_loop()


async def _serve(settings: Settings, room: str | None) -> None:
    from streamd.server.daemon import Daemon
    from streamd.server.protocols.native.request import room_name

    daemon = Daemon(settings, None if room is None else room_name(room))
    on_signals(daemon.stop)
    await daemon.run()
