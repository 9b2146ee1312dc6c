"""Measures dictation, on a desktop of its own. Needs what the tests need."""

import asyncio
import os
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

import click
import numpy as np
import psutil

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests"))

import desk
from support import RATE, save_wav, words

from streamd.measure.manifest import read_manifest
from streamd.measure.scoring import percentiles
from streamd.measure.soak.playlist import FRAME_S, Clip
from streamd.models.vad.detector import Vad, find_silero

main = click.Group(help=__doc__)


def measurement(job):
    """Makes a command of a coroutine that takes a manifest's recordings."""

    @main.command(job.__name__, help=job.__doc__)
    @click.argument("manifest", type=Path)
    def command(manifest):
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            asyncio.run(job(read_manifest(manifest), Path(folder)))


async def cpu_s(process, meanwhile):
    def used():
        family = [parent := psutil.Process(process.pid), *parent.children(recursive=True)]
        return sum(sum(each.cpu_times()[:2]) for each in family)

    before = used()
    await meanwhile
    return used() - before


async def tell(variables, verb):
    command = [sys.executable, "-m", "streamd", "dictate", verb]
    process = await asyncio.create_subprocess_exec(
        *command, env=os.environ | variables, stdout=asyncio.subprocess.DEVNULL
    )
    await process.wait()


def utterances(items, count):
    """Short recordings, without the quiet at their ends."""
    vad = Vad(find_silero(None))
    clips = (Clip.of(item, vad) for item in items)
    for clip in islice((clip for clip in clips if len(clip.voiced) < 4.5 / FRAME_S), count):
        first, last = np.flatnonzero(clip.voiced)[[0, -1]]
        yield clip.item.samples()[max(0, first - 1) * 640 : last * 640], clip.item.text


@measurement
async def toggles(items, folder):
    """20 dictations with speech from the first moment to the last, and the CPU of standby and of listening."""
    variables, waits, faults = desk.variables(folder), [], []
    with desk.sound_server(variables), desk.window(variables) as text:
        async with desk.dictating(variables, "--standby") as (process, _, messages):
            await asyncio.sleep(1)
            print(f"standby: {await cpu_s(process, asyncio.sleep(10)) / 10:.2%} of a core")
            for samples, reference in list(utterances(items, 20)):
                wav, before = save_wav(folder / "phrase.wav", samples), len(text())
                await tell(variables, "toggle")
                await desk.play(variables, wav)
                stopped_s = time.time()
                await tell(variables, "toggle")
                await asyncio.sleep(0.3)
                waits.append((folder / "keys").stat().st_mtime - stopped_s)
                heard, wanted = words(text()[before:]), words(reference)
                faults += [(wanted, heard)] * (heard[:1] + heard[-1:] != wanted[:1] + wanted[-1:])
            await tell(variables, "start")
            await asyncio.sleep(2)
            print(
                f"listening to silence: {await cpu_s(process, asyncio.sleep(10)) / 10:.2%} of a core",
                messages(),
                sep="\n",
            )
    print("stop to last character, s:", percentiles(waits))
    print(f"{len(faults)} of {len(waits)} differ in their first or last word")
    for wanted, heard in faults:
        print("  said ", *wanted, "\n  typed", *heard)


@measurement
async def noise(items, folder):
    """Ten minutes of the recordings, which must hold no speech, with silence between them."""
    parts = [part for item in items for part in (item.samples(), np.zeros(8 * RATE, np.float32))]
    wav, variables = (
        save_wav(folder / "noise.wav", np.resize(np.concatenate(parts), 600 * RATE)),
        desk.variables(folder),
    )
    with desk.sound_server(variables), desk.window(variables) as text:
        async with desk.dictating(variables, "--output", "type") as (process, _, _):
            print(f"{await cpu_s(process, desk.play(variables, wav)) / 600:.2%} of a core; typed {text()!r}")


if __name__ == "__main__":
    main()
