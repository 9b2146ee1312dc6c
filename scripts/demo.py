"""Start a daemon, send it the sample at the speed of speech, and show the captions. Arguments go to `streamd serve`.

`caption` is also a complete example of a client.
"""

import asyncio
import json
import shutil
import sys
import time

from websockets.asyncio.client import ClientConnection, connect

from streamd.errors import StreamdError
from streamd.measure import SAMPLE_MANIFEST
from streamd.measure.local_daemon import local_daemon
from streamd.measure.manifest import read_manifest

BYTES_PER_SECOND = 32_000
FRAME_BYTES = 1_280
DIM, PLAIN, ERASE = "\x1b[2m", "\x1b[0m", "\r\x1b[K"


async def speak(connection: ClientConnection, pcm: bytes) -> None:
    started = time.monotonic()
    for first in range(0, len(pcm), FRAME_BYTES):
        await asyncio.sleep(started + first / BYTES_PER_SECOND - time.monotonic())
        await connection.send(pcm[first : first + FRAME_BYTES])
    await connection.send(json.dumps({"type": "end"}))


def show(event: dict) -> None:
    if event["type"] == "error":
        raise StreamdError(event["message"])
    if event["type"] not in ("partial", "final"):
        return
    if not sys.stdout.isatty():
        print(f"{event['type']:8}{event['text']}", flush=True)
    elif event["type"] == "final":
        print(ERASE + event["text"])
    else:
        hidden = max(0, len(event["text"]) + 1 - shutil.get_terminal_size().columns)
        tentative = event["text"][max(hidden, len(event["stable"])) :]
        print(ERASE + event["stable"][hidden:] + DIM + tentative + PLAIN, end="", flush=True)


async def caption(url: str, pcm: bytes) -> None:
    async with connect(url, proxy=None) as connection:
        speaking = asyncio.create_task(speak(connection, pcm))
        async for message in connection:
            show(json.loads(message))
        await speaking


async def main() -> None:
    pcm = (read_manifest(SAMPLE_MANIFEST)[0].samples() * 32767).astype("<i2").tobytes()
    async with local_daemon(sys.argv[1:]) as daemon:
        await caption(daemon.url, pcm)


if __name__ == "__main__":
    try:
        asyncio.run(main())
    except StreamdError as error:
        sys.exit(f"demo: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
