"""Measure what other clients cost a live speaker, on a daemon that this script starts on loopback.

python scripts/benchmarks/check_isolation.py MANIFEST [--model base] [--seconds 20] [--only NAME] [--whole-upload]

The manifest's first recording needs word times. It is played alone, and then beside each neighbour in turn. Delays
mean something only on a machine that is otherwise idle. The script exits with 1 if a limit is missed.
"""

import asyncio
import sys
import wave
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

import httpx
import numpy as np
import psutil
from playing import BYTES_PER_S, parser_for, pcm, play
from websockets.asyncio.client import ClientConnection, connect
from websockets.frames import Frame, Opcode

from streamd.audio import SAMPLE_RATE
from streamd.measure.local_daemon import LocalDaemon, local_daemon
from streamd.measure.manifest import read_manifest
from streamd.measure.scoring import Viewing

MAX_RISE_S, MAX_GROWTH_MB = 0.3, 100
FRAME_S = 0.04
CROWD = 100
WRITE_BYTES = 65_536
UPLOAD_HOURS = 3


def open_socket(daemon: LocalDaemon, path: str) -> connect:
    return connect(f"ws://{urlsplit(daemon.url).netloc}{path}", proxy=None, ping_interval=None, open_timeout=60)


async def shown_p95(daemon: LocalDaemon, audio: bytes, words: list) -> float:
    """Infinite if the speaker is not served."""
    viewing = Viewing()
    for at_s, event in await play(await open_socket(daemon, "/v1/stream?language=en"), audio, FRAME_S):
        if event["type"] == "partial":
            viewing.partial(at_s, event["text"], event["stable"])
        elif event["type"] == "final":
            viewing.final(at_s, event["text"])
    delays = [shown for _, shown, _ in viewing.delays(words)]
    return float(np.percentile(delays, 95)) if delays else float("inf")


@asynccontextmanager
async def flood(path: str, opcode: Opcode, data: bytes, daemon: LocalDaemon) -> AsyncIterator[None]:
    """One socket that sends the same frame as fast as it is taken, and reads nothing."""
    burst = Frame(opcode, data).serialize(mask=True) * 30_000

    async def send() -> None:
        with suppress(OSError):
            while not socket.transport.is_closing():
                socket.transport.write(burst)
                await socket.drain()
                await asyncio.sleep(0)

    socket = await open_socket(daemon, path)
    socket.transport.pause_reading()
    sending = asyncio.create_task(send())
    yield
    sending.cancel()
    socket.transport.abort()


@asynccontextmanager
async def crowd(path: str, frame_bytes: int, daemon: LocalDaemon) -> AsyncIterator[None]:
    """Many sockets, which each send one frame of that size, or nothing."""

    async def send(socket: ClientConnection) -> None:
        with suppress(OSError):
            for first in range(0, len(frame), WRITE_BYTES):
                if socket.transport.is_closing():
                    return
                socket.transport.write(frame[first : first + WRITE_BYTES])
                await socket.drain()
                await asyncio.sleep(0)

    # The last byte is held back, so that a server which gathers the frame must keep all of it.
    frame = Frame(Opcode.BINARY, bytes(frame_bytes)).serialize(mask=True)[:-1] if frame_bytes else b""
    sockets = [await open_socket(daemon, path) for _ in range(CROWD)]
    for socket in sockets:
        socket.transport.pause_reading()
    sending = asyncio.gather(*map(send, sockets))
    yield
    for socket in sockets:
        socket.transport.abort()
    await sending


@asynccontextmanager
async def upload(path: Path, whole: bool, daemon: LocalDaemon) -> AsyncIterator[None]:
    async def body() -> AsyncIterator[bytes]:
        with path.open("rb") as file:
            while block := file.read(1 << 18):
                yield block

    async with httpx.AsyncClient(timeout=None, trust_env=False) as client:
        url = f"http://{urlsplit(daemon.url).netloc}/v1/listen?language=en&smart_format=true&utterances=true"
        posting = asyncio.create_task(client.post(url, content=body()))
        yield
        if whole or posting.done():
            (await posting).raise_for_status()
        posting.cancel()


def write_long_recording(path: Path, audio: bytes) -> None:
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        for _ in range(UPLOAD_HOURS * 3_600 * BYTES_PER_S // len(audio) + 1):
            file.writeframes(audio)


@asynccontextmanager
async def watched(process: psutil.Process) -> AsyncIterator[list[int]]:
    """The daemon's resident memory, from before the block until its end."""

    async def watch() -> None:
        while True:
            await asyncio.sleep(0.05)
            sizes.append(process.memory_info().rss)

    sizes = [process.memory_info().rss]
    watching = asyncio.create_task(watch())
    yield sizes
    watching.cancel()


async def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--seconds", type=float, default=20, help="of speech beside each neighbour")
    parser.add_argument("--only", action="append", metavar="NAME", help="a neighbour, as the report names it")
    parser.add_argument("--whole-upload", action="store_true", help="wait until all three hours have been answered")
    arguments = parser.parse_args()
    item = read_manifest(arguments.manifest)[0]
    words = [word for word in item.words or () if word[2] <= arguments.seconds]
    if not words:
        parser.error("the first recording needs word times")
    recording = pcm(item.samples())
    audio, missed = recording[: 2 * int((words[-1][2] + 0.1) * SAMPLE_RATE)], False
    with TemporaryDirectory() as folder:
        long_recording = Path(folder, "long.wav")
        neighbours = {
            "audio-frames": partial(flood, "/v1/stream", Opcode.BINARY, b"\0\0"),
            "pings": partial(flood, "/v1/stream", Opcode.PING, b""),
            "viewer-frames": partial(flood, "/v1/rooms/talk", Opcode.BINARY, b"\0\0"),
            "viewers-16-mib": partial(crowd, "/v1/rooms/talk", 16 << 20),
            "silent-clients": partial(crowd, "/v1/stream", 0),
            "upload": partial(upload, long_recording, arguments.whole_upload),
        }
        chosen = {"alone": nullcontext} | {name: neighbours[name] for name in arguments.only or neighbours}
        if "upload" in chosen:
            write_long_recording(long_recording, recording)
        async with local_daemon(["--model", arguments.model], {"STREAMD_DATA_DIR": folder}) as daemon:
            process, alone_s = psutil.Process(daemon.process.pid), None
            await shown_p95(daemon, audio[: 5 * BYTES_PER_S], words)  # This warms it up.
            for name, neighbour in chosen.items():
                cpu_s = sum(process.cpu_times()[:2])
                async with watched(process) as sizes, neighbour(daemon):
                    p95_s = await shown_p95(daemon, audio, words)
                alone_s = p95_s if alone_s is None else alone_s
                growth_mb, cpu_s = (max(sizes) - sizes[0]) / 1e6, sum(process.cpu_times()[:2]) - cpu_s
                held = p95_s - alone_s < MAX_RISE_S and growth_mb < MAX_GROWTH_MB
                missed |= not held
                figures = f"shown p95 {p95_s:.2f} s ({p95_s - alone_s:+.2f}), memory {growth_mb:+.0f} MB"
                print(f"{name:15} {figures}, CPU {cpu_s:.1f} s: {'held' if held else 'MISSED'}", flush=True)
    sys.exit(missed)


if __name__ == "__main__":
    asyncio.run(main())
