"""Count a live speaker's partials and revisions beside other work, on a daemon that this script starts on loopback.

python scripts/benchmarks/check_neighbours.py MANIFEST [--model base] [--refine small] [--seconds 45] [--only NAME]

The manifest's first recording is spoken into a room alone, and then beside each neighbour in turn. The counts mean
something only on a machine that is otherwise idle. The script exits with 1 if the speaker keeps under 80% of either.
"""

import asyncio
import json
import random
import sqlite3
import string
import sys
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import psutil
from playing import BYTES_PER_S, parser_for, pcm, play
from websockets import ConnectionClosed
from websockets.asyncio.client import connect

from streamd.measure.local_daemon import LocalDaemon, local_daemon
from streamd.measure.manifest import read_manifest
from streamd.measure.scrape import scrape

LEAST_KEPT = 0.8
FRAME_S = 0.1
HEAD_START_S = 4
LOCKED_S = 30

Neighbour = Callable[[LocalDaemon], Awaitable[object]]


async def stream(daemon: LocalDaemon, query: str, audio: bytes, first: Iterable[str] = ()) -> Counter[str]:
    """Send the messages `first`, and then the audio in real time. Returns how many messages of each type came."""
    socket = await connect(f"{daemon.url}?language=en&{query}", proxy=None, ping_interval=None)
    with suppress(ConnectionClosed):
        for message in first:
            await socket.send(message)
    return Counter(event["type"] for _, event in await play(socket, audio, FRAME_S))


async def crowd(count: int, query: str, audio: bytes, daemon: LocalDaemon) -> None:
    await asyncio.gather(*(stream(daemon, query, audio) for _ in range(count)))


async def uploads(audio: bytes, daemon: LocalDaemon) -> None:
    url = daemon.url.replace("ws:", "http:").replace(
        "/stream", "/listen?language=en&encoding=linear16&sample_rate=16000"
    )
    async with httpx.AsyncClient(timeout=None, trust_env=False) as client:
        for answer in await asyncio.gather(*(client.post(url, content=audio) for _ in range(8))):
            answer.raise_for_status()


async def many_terms(audio: bytes, daemon: LocalDaemon) -> None:
    """36 short streams, three at a time, each with 500 terms of its own."""
    generator = random.Random(0)

    def terms() -> list[str]:
        names = ["".join(generator.choices(string.ascii_lowercase, k=12)).title() for _ in range(1_000)]
        return [json.dumps({"type": "terms", "terms": [" ".join(names[at : at + 2]) for at in range(0, 1_000, 2)]})]

    for _ in range(12):
        await asyncio.gather(*(stream(daemon, "", audio, terms()) for _ in range(3)))


async def lock(database: Path, statement: str, daemon: LocalDaemon) -> None:
    with closing(sqlite3.connect(database, isolation_level=None)) as connection:
        connection.execute(statement)
        connection.execute("SELECT count(*) FROM rooms").fetchall()
        await asyncio.sleep(HEAD_START_S + LOCKED_S)


async def beside(neighbour: Neighbour, daemon: LocalDaemon, audio: bytes) -> Counter[str]:
    working = asyncio.ensure_future(neighbour(daemon))
    await asyncio.sleep(HEAD_START_S)
    counts = await stream(daemon, "room=talk&revisions=true", audio)
    working.cancel()
    with suppress(asyncio.CancelledError):
        await working
    while (await scrape(daemon.url))["streamd_streams"]:
        await asyncio.sleep(0.5)
    return counts


async def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--refine", default="small", help="the second pass's model, or '' for none")
    parser.add_argument("--seconds", type=int, default=45, help="of speech beside each neighbour")
    parser.add_argument("--only", action="append", metavar="NAME", help="a neighbour, as the report names it")
    arguments = parser.parse_args()
    recording = pcm(read_manifest(arguments.manifest)[0].samples())
    audio, sentence = recording[: arguments.seconds * BYTES_PER_S], recording[BYTES_PER_S : 3 * BYTES_PER_S]
    with TemporaryDirectory() as folder:
        neighbours: dict[str, Neighbour] = {
            "many-terms": partial(many_terms, sentence),
            "short-sentences": partial(crowd, 40, "partials=false", (sentence + bytes(BYTES_PER_S)) * 100),
            "uploads": partial(uploads, audio * 20),
            "zeros": partial(crowd, 8, "endpointing=false", bytes(300 * BYTES_PER_S)),
            "write-lock": partial(lock, Path(folder, "rooms.db"), "BEGIN IMMEDIATE"),
            "open-reader": partial(lock, Path(folder, "rooms.db"), "BEGIN"),
        }
        variables = {"STREAMD_DATA_DIR": folder, "STREAMD_REFINE_MODEL": arguments.refine}
        async with local_daemon(["--model", arguments.model], variables) as daemon:
            while (await scrape(daemon.url))["streamd_second_pass:loading"]:
                await asyncio.sleep(0.5)
            process, missed = psutil.Process(daemon.process.pid), False
            alone = await beside(lambda _: asyncio.sleep(0), daemon, audio)
            for name in arguments.only or neighbours:
                size = process.memory_info().rss
                counts = await beside(neighbours[name], daemon, audio)
                held = all(counts[kind] >= LEAST_KEPT * alone[kind] for kind in ("partial", "revision", "done"))
                missed |= not held
                kept = ", ".join(f"{counts[kind]} {kind}s of {alone[kind]}" for kind in ("partial", "revision"))
                left_mb = (process.memory_info().rss - size) / 1e6
                print(f"{name:16} {kept}, memory {left_mb:+.0f} MB: {'held' if held else 'MISSED'}", flush=True)
    sys.exit(missed)


if __name__ == "__main__":
    asyncio.run(main())
