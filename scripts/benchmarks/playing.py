"""What the scripts that play a talk to a daemon have in common."""

import argparse
import asyncio
import json
import socket
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
from websockets import ConnectionClosed
from websockets.asyncio.client import ClientConnection

from streamd.audio import SAMPLE_RATE

BYTES_PER_S = 2 * SAMPLE_RATE


def parser_for(description: str, model: str = "base") -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--model", default=model)
    return parser


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def pcm(samples: np.ndarray) -> bytes:
    return (samples.clip(-1, 1) * 32_767).astype("<i2").tobytes()


async def paced(send: Callable[[bytes], Awaitable], audio: bytes, frame_s: float, rate: int = BYTES_PER_S) -> None:
    """Send each frame when a microphone would have finished it. `rate` is in bytes a second."""
    started_s, size = time.monotonic(), round(frame_s * rate)
    for first in range(0, len(audio), size):
        await asyncio.sleep(started_s + (first + size) / rate - time.monotonic())
        await send(audio[first : first + size])


async def play(connection: ClientConnection, audio: bytes, frame_s: float) -> list[tuple[float, dict]]:
    """Speak to `/v1/stream` until it closes. Each event comes with the seconds since the audio began."""

    async def send() -> None:
        with suppress(ConnectionClosed):
            await paced(connection.send, audio, frame_s)
            await connection.send('{"type": "end"}')

    events, started_s, sending = [], time.monotonic(), asyncio.create_task(send())
    try:
        with suppress(ConnectionClosed):
            async for message in connection:
                events.append((time.monotonic() - started_s, json.loads(message)))
    finally:
        sending.cancel()
        connection.transport.abort()
    return events
