"""The part of check_gpu.py that needs a downloaded model, and the whole of streamd."""

import asyncio
import json
import subprocess
import sys
import time
from pathlib import Path

import click
import numpy as np
from reporting import BATCHES, UPDATE_S, report_step, shown

from streamd.audio import SAMPLE_RATE
from streamd.config import load_settings
from streamd.engine.loading import load
from streamd.measure import SAMPLE_MANIFEST
from streamd.measure.manifest import Item, read_manifest
from streamd.runtime import nvidia
from streamd.runtime.cores import usable_cores

ROOT = Path(__file__).resolve().parents[2]
SENTENCE = Item(audio=ROOT / "tests" / "fixtures" / "speech" / "sentence.ogg", text="")
STREAMD = [sys.executable, "-m", "streamd"]
WARM_RUNS = 3


def verify(provider: str, model: str) -> None:
    if shown([*STREAMD, "doctor", "--verify", "--provider", provider, "--model", model]):
        raise click.ClickException("the check above found a problem, so nothing was measured")


def report_steps(provider: str, model: str, most: int) -> str:
    """Returns the provider that was used."""
    before_bytes, started_s = nvidia.used_memory_bytes(), time.perf_counter()
    loaded = load(load_settings(model=model, provider=provider))
    ready_bytes, start_s = nvidia.used_memory_bytes(), time.perf_counter() - started_s
    click.echo(f"\n{model} started on {loaded.runtime.provider} in {start_s:.0f} s, with {loaded.slots} slots")
    for streams in sorted({min(size, loaded.slots, most) for size in BATCHES}):
        report_step(loaded.model, read_manifest(SAMPLE_MANIFEST)[0].samples(), streams)
    taken, grown = (ready_bytes - before_bytes) / 2**20, (nvidia.used_memory_bytes() - ready_bytes) / 2**20
    click.echo(f"  GPU memory: {taken:,.0f} MiB when ready, and {grown:,.0f} MiB more after those steps")
    return loaded.runtime.provider


def report_capacity(flags: list[str], streams: int, duration: str) -> None:
    # Speech waits up to one update for its step, so this limit holds only while no update is skipped.
    search = ["--find-capacity", "--streams", str(streams), "--duration", duration, "--max-p95", f"{2 * UPDATE_S}s"]
    command = [*STREAMD, "soak", *search, "--format", "json", *flags]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if not done.stdout:
        raise click.ClickException(f"the search for capacity failed: {done.stderr.strip()[-500:]}")
    click.echo(f"\nThe daemon holds {json.loads(done.stdout)['capacity']} streams at an update every 320 ms")


def report_transformers(provider: str, model: str, environment: Path, repeats: int) -> None:
    sys.path.append(str(ROOT / "scripts" / "benchmarks"))
    from peers import Peers, streamd_files

    clips, languages = [np.tile(SENTENCE.samples(), repeats)] * (1 + WARM_RUNS), ["en"] * (1 + WARM_RUNS)
    ours = asyncio.run(streamd_files(model, clips, languages, provider=provider))
    theirs = Peers(environment, model).run("transformers", clips, languages, usable_cores(), gpu=provider != "cpu")
    ours_s, theirs_s = (np.median([run["wall_s"] for run in runs[1:]]) for runs in (ours, theirs))
    click.echo(
        f"\nOne sentence {repeats} times ({len(clips[0]) / SAMPLE_RATE:.0f} s), median of {WARM_RUNS} warm runs:"
    )
    for name, seconds, runs in (("streamd", ours_s, ours), ("transformers", theirs_s, theirs)):
        click.echo(f"  {name:13}{seconds:7.2f} s, wrote it {runs[-1]['text'].lower().count('folder')} times")
    click.echo(f"  streamd is {theirs_s / ours_s:.1f} times as fast")
