"""Measures rooms from outside, on loopback: corrections to many viewers, and a long room beside a live speaker.

    python scripts/benchmarks/measure_rooms.py [--viewers 1000] [--finals 20000] [--model base]

It needs redis-server, and takes about two minutes.
"""

import argparse
import asyncio
import json
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests"))

from playing import play
from services import free_port, redis_server
from support import RATE, pcm, speech
from talks import correct, fetch, final, join, next_of, node, speak, watch

from streamd.measure.local_daemon import local_daemon
from streamd.rooms.captions import Head, placed
from streamd.rooms.stores.sqlite.log import SqliteLog

PAGE = "revisions=true&status=true&words=false&last=50"
SENTENCE = "We all walked down to the river, and the children threw stones until it grew dark."
FRAME_S = 0.1


async def corrections(label, editor, daemons, count):
    async def arrival(viewer):
        await next_of(viewer, "revision")
        return time.monotonic()

    await speak(editor, "talk", "baba")
    viewers = [await watch(daemons[index % len(daemons)], "talk", PAGE) for index in range(count)]
    await asyncio.gather(*(next_of(viewer, "final") for viewer in viewers))
    slowest = []
    for number in range(10):
        arrivals = asyncio.gather(*map(arrival, viewers))
        await asyncio.sleep(0.1)
        started = time.monotonic()
        await correct(editor, "talk", 0, f"{SENTENCE} {number}")
        slowest.append(max(await arrivals) - started)
    await asyncio.gather(*(viewer.close() for viewer in viewers))
    print(f"{label}: the last of {count} viewers had a correction after {np.median(slowest):.3f} s", end="")
    print(f" (the median of 10; the worst was {max(slowest):.3f} s)")


async def fill(folder, count):
    log = SqliteLog(folder / "rooms.db")
    captions = [placed(Head("0", n, n), None, "", final(n, SENTENCE, 20 * n), None, 0) for n in range(count)]
    await log.save("long", captions)
    await log.database.close()


async def partial_delays(daemon, room):
    """Seconds from a piece of audio's being sent to the partial that covers it, for 20 s of speech in real time."""
    async with join(daemon, room, "language=en") as speaker:
        events = await play(speaker, pcm(speech("story")[: 20 * RATE]), FRAME_S)
    delays = [at_s - event["audio_end"] for at_s, event in events if "audio_end" in event]
    return "median {:.3f} s, 95th percentile {:.3f} s, worst {:.3f} s".format(*np.percentile(delays, [50, 95, 100]))


async def long_room(folder, count, model):
    async def export():
        started = time.monotonic()
        size = len((await fetch(daemon, "long", ".srt")).content)
        return f"{size / 1e6:.1f} MB in {time.monotonic() - started:.0f} s"

    await fill(folder, count)
    async with local_daemon(["--model", model, "--max-streams", "2"], {"STREAMD_DATA_DIR": str(folder)}) as daemon:
        async with watch(daemon, "long", PAGE) as viewer:
            size, message = 0, {}
            while message.get("segment") != count - 1:
                message = json.loads(text := await viewer.recv())
                size += len(text.encode())
        print(f"A viewer of {count} finals had the newest after {size / 1000:.1f} kB")
        print("A speaker's partials, alone:", await partial_delays(daemon, "alone"))
        delays, exported = await asyncio.gather(partial_delays(daemon, "beside"), export())
        print(f"The same during an export of subtitles ({exported}):", delays)


async def main(options, folder):
    async with node(folder / "sqlite") as daemon:
        await corrections("SQLite", daemon, [daemon], options.viewers)
    with redis_server(port := free_port(), folder):
        async with node(folder / "one", port) as one, node(folder / "two", port) as two:
            await corrections("Redis, through another daemon", one, [two], options.viewers)
    await long_room(folder / "long", options.finals, options.model)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--viewers", type=int, default=1_000)
    parser.add_argument("--finals", type=int, default=20_000)
    parser.add_argument("--model", default="base")
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 65_536), most_files))
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(parser.parse_args(), Path(scratch)))
