"""`streamd serve`"""

import asyncio
import signal
from typing import Any

import click

from streamd.cli.options import settings_from, shared_options, update_option
from streamd.config import Settings


@click.command("serve")
@click.option("--host", help="The address to listen on.  [default: 127.0.0.1]")
@click.option("--port", type=int, help="0 takes any free port.  [default: 8765]")
@click.option("--max-streams", type=int, help="Streams to admit at once.  [default: what the machine holds]")
@click.option("--allow-anonymous", is_flag=True, default=None, help="Serve other machines with no STREAMD_TOKEN.")
@click.option("--tls-cert", metavar="FILE", help="A PEM certificate chain, for wss:// and https://.")
@click.option("--tls-key", metavar="FILE", help="Its PEM key.")
@click.option("--log-format", type=click.Choice(["text", "json"]))
@update_option
@shared_options
def command(**flags: Any) -> None:
    """Caption live audio over a WebSocket."""
    asyncio.run(_serve(settings_from(flags)))


async def _serve(settings: Settings) -> None:
    from streamd.server.daemon import Daemon

    daemon, loop = Daemon(settings), asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM):
        try:
            loop.add_signal_handler(number, daemon.stop)
        except NotImplementedError:  # Windows
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(daemon.stop))
    await daemon.run()
