"""Ramp from one speaker to a crowd and back, and show which model wrote what: `check_ramp.py MANIFEST --crowd N`.

The manifest needs word times. Further arguments are for `streamd serve`.
"""

import asyncio
import time
from itertools import groupby
from pathlib import Path

import click
import numpy as np

from streamd.measure.local_daemon import local_daemon
from streamd.measure.manifest import read_manifest
from streamd.measure.soak.call import Destination
from streamd.measure.soak.dialects import DIALECTS
from streamd.measure.soak.plan import Plan
from streamd.measure.soak.playlist import Clip
from streamd.measure.soak.run import run_plan
from streamd.measure.soak.server import await_better_model, metrics_of
from streamd.measure.soak.verdict import summarise
from streamd.models.vad.detector import Vad, find_silero

ALONE_S, RISE_S, HOLD_S, FALL_S, AFTER_S = 5, 20, 20, 10, 35
FINALS = "streamd_finals_total:"


async def ramp(clips: list[Clip], crowd: int, arguments: tuple[str, ...]) -> None:
    async with local_daemon(arguments) as daemon:
        target = Destination(daemon.url, DIALECTS["streamd"])
        await await_better_model(target)
        gone_s, began_s = ALONE_S + RISE_S + HOLD_S + FALL_S, time.monotonic()

        async def speak(index: int, start_s: float, end_s: float) -> dict:
            await asyncio.sleep(start_s)
            own = clips[index % len(clips) :] + clips[: index % len(clips)]
            return summarise(await run_plan(target, own, Plan(1, end_s - start_s, seed=index), lambda _: None))

        shares = np.linspace(0, 1, crowd - 1)
        others = [speak(n, ALONE_S + RISE_S * at, gone_s - FALL_S * at) for n, at in enumerate(shares, start=1)]
        speaking, before, seconds = asyncio.gather(speak(0, 0, gone_s + AFTER_S), *others), {}, []
        while not speaking.done():
            await asyncio.sleep(1)
            counts = {name: count for name, count in (await metrics_of(target)).items() if name.startswith(FINALS)}
            wrote = sorted(name.removeprefix(FINALS) for name in counts if counts[name] > before.get(name, 0))
            before, seconds = counts, [*seconds, (round(time.monotonic() - began_s), wrote)]
    results = speaking.result()
    for models, run in groupby((each for each in seconds if each[1] and each[0] > gone_s), key=lambda each: each[1]):
        print(f"from {next(run)[0] - gone_s} s after the crowd had left: {', '.join(models)}")
    worst = max(each["delay_s"]["word_shown"]["p95"] for each in results if each["delay_s"]["word_shown"])
    errors, words = (sum(each[name] for each in results) for name in ("errors", "reference_words"))
    refused = sum(each["connections"]["refused"] for each in results)
    print(f"{refused} refused; the slowest speaker's p95 is {worst} s; {errors} errors in {words} words")
    print("finals:", {name.removeprefix(FINALS): round(count) for name, count in before.items()})


@click.command(help=__doc__, context_settings={"ignore_unknown_options": True})
@click.argument("manifest", type=Path)
@click.option("--crowd", type=click.IntRange(2, 500), required=True)
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def main(manifest: Path, crowd: int, arguments: tuple[str, ...]) -> None:
    vad = Vad(find_silero(None))
    asyncio.run(ramp([Clip.of(item, vad) for item in read_manifest(manifest)], crowd, arguments))


if __name__ == "__main__":
    main()
