"""Measure what restarts of the daemon cost a talk's words, on daemons that this script starts on loopback.

python scripts/benchmarks/check_restarts.py MANIFEST [--model base] [--cuts 20] [--seed 0] [--kill]

The manifest's recordings are spoken in real time into a room, once undisturbed and once while the daemon is stopped at
seeded moments and started again. The script exits with 1 if the rooms differ by over one word for every four cuts.
"""

import asyncio
import random
import sys
import time
from contextlib import AsyncExitStack
from tempfile import TemporaryDirectory

import numpy as np
from playing import free_port, paced, parser_for
from rapidfuzz.distance import Levenshtein

import streamd
from streamd.audio import SAMPLE_RATE
from streamd.measure.local_daemon import LocalDaemon, local_daemon
from streamd.measure.manifest import read_manifest
from streamd.measure.scoring import units
from streamd.measure.scrape import http_get

FRAME_S = 0.04
SECONDS_PER_CUT = 12
CUTS_PER_WORD = 4


async def room_words(samples: np.ndarray, model: str, moments_s: list[float], signal: str) -> list[str]:
    arguments = ["--model", model, "--port", str(free_port())]
    async with AsyncExitStack() as stack:
        variables = {"STREAMD_DATA_DIR": stack.enter_context(TemporaryDirectory())}

        async def start() -> LocalDaemon:
            return await stack.enter_async_context(local_daemon(arguments, variables))

        async def speak() -> None:
            await paced(stream.send, samples.tobytes(), FRAME_S, samples.itemsize * SAMPLE_RATE)
            await stream.end()

        async def listen() -> None:
            async for _ in stream:
                pass

        daemon = await start()
        async with streamd.connect(daemon.url, encoding="f32le", language="en", room="talk") as stream:
            started_s, talking = time.monotonic(), asyncio.gather(speak(), listen())
            for moment_s in moments_s:
                await asyncio.sleep(started_s + moment_s - time.monotonic())
                getattr(daemon.process, signal)()
                await daemon.process.wait()
                daemon = await start()
            await talking
        return units((await http_get(daemon.url, "/v1/rooms/talk.txt"))[1], "en")


async def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--cuts", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--kill", action="store_true", help="send SIGKILL in place of SIGTERM")
    arguments = parser.parse_args()
    speech = np.concatenate([item.samples() for item in read_manifest(arguments.manifest)])
    samples = np.resize(speech, (arguments.cuts + 1) * SECONDS_PER_CUT * SAMPLE_RATE)
    generator = random.Random(arguments.seed)
    moments_s = [SECONDS_PER_CUT * (cut + generator.uniform(0.5, 1)) for cut in range(arguments.cuts)]
    signal = "kill" if arguments.kill else "terminate"
    calm, cut = await asyncio.gather(*(room_words(samples, arguments.model, each, signal) for each in ([], moments_s)))
    for change in Levenshtein.opcodes(calm, cut):
        if change.tag != "equal":
            before = " ".join(calm[max(0, change.src_start - 3) : change.src_start])
            old, new = calm[change.src_start : change.src_end], cut[change.dest_start : change.dest_end]
            print(f"after {before!r}: {old} -> {new}")
    changed = Levenshtein.distance(calm, cut)
    print(f"{changed} of {len(calm)} words differ after {arguments.cuts} cuts")
    sys.exit(changed * CUTS_PER_WORD > arguments.cuts)


if __name__ == "__main__":
    asyncio.run(main())
