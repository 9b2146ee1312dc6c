"""`streamd devices`"""

import asyncio

import click

from streamd.cli.tables import print_rows
from streamd.errors import DeviceError


@click.command("devices")
def command() -> None:
    """List the microphones. --device takes a number or part of a name."""
    from streamd.audio.microphone.input import list_devices

    if not (devices := asyncio.run(list_devices())):
        raise DeviceError("no microphone was found; plug one in, and check that the sound server runs")
    columns = ["number", "name", "rate", "channels", "system"]
    rows = [[*(each[name] for name in columns), "default" if each["default"] else ""] for each in devices]
    print_rows([columns, *rows])
