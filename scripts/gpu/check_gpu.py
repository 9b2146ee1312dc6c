"""Check streamd on this machine's GPU and measure it. Paste everything that this prints into a report.

It uses only the built-in sample, so the output holds none of your audio or text.
"""

import asyncio
import gc
import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import click
import numpy as np

from streamd.audio import SAMPLE_RATE
from streamd.config import load_settings
from streamd.engine.loading import Loaded, load
from streamd.errors import StreamdError
from streamd.measure import SAMPLE_MANIFEST
from streamd.measure.manifest import Item, read_manifest
from streamd.models.contract import Chunk, Guidance
from streamd.runtime import nvidia
from streamd.runtime.cores import usable_cores

ROOT = Path(__file__).resolve().parents[2]
SENTENCE = Item(audio=ROOT / "tests" / "fixtures" / "speech" / "sentence.ogg", text="")
STREAMD = [sys.executable, "-m", "streamd"]
BATCHES = (1, 32, 128)
WARM_RUNS = 3
UPDATE_S = 0.32


def shown(command: list[str]) -> int:
    """Run a command, print all that it says, and return its exit status."""
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
    click.echo(done.stdout.replace(str(Path.home()), "~").rstrip())
    return done.returncode


def step_times_ms(loaded: Loaded, streams: int) -> np.ndarray:
    """Streams say the sample over and over, each from another moment. They join in a round that is not timed."""
    samples, size = read_manifest(SAMPLE_MANIFEST)[0].samples(), int(UPDATE_S * SAMPLE_RATE)
    parts = np.split(samples, range(size, len(samples), size))
    chunks = [Chunk(part, np.ones_like(part), 0, closes=part is parts[-1]) for part in parts]
    states, times_ms = {}, []
    for step in range(2 * len(chunks)):
        ages = {slot: step - slot * len(chunks) // streams for slot in range(streams)}
        places = {slot: age % len(chunks) for slot, age in ages.items() if age >= 0}
        states |= {slot: loaded.model.open(slot, Guidance("en")) for slot, place in places.items() if place == 0}
        started_s = time.perf_counter()
        loaded.model.step([(states[slot], chunks[place]) for slot, place in places.items()])
        times_ms.append((time.perf_counter() - started_s) * 1_000)
    return np.array(times_ms[len(chunks) :])


def report_steps(provider: str, model: str, most: int) -> str:
    """Returns the provider that was used."""
    before_bytes, started_s = nvidia.used_memory_bytes(), time.perf_counter()
    loaded = load(load_settings(model=model, provider=provider))
    ready_bytes, start_s = nvidia.used_memory_bytes(), time.perf_counter() - started_s
    click.echo(f"\n{model} started on {loaded.runtime.provider} in {start_s:.0f} s, with {loaded.slots} slots")
    for streams in sorted({min(size, loaded.slots, most) for size in BATCHES}):
        times_ms = step_times_ms(loaded, streams)
        click.echo(
            f"  a step of {streams:3}: mean {times_ms.mean():6.1f} ms, p95 {np.percentile(times_ms, 95):6.1f} ms"
        )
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


@click.command(help=__doc__)
@click.option("--provider", type=click.Choice(["auto", "tensorrt", "cuda", "cpu"]), default="auto")
@click.option("--model", default="openai/whisper-base")
@click.option("--streams", default=128, help="The largest step, and where the search for capacity starts.")
@click.option("--duration", default="30s", help="Of each trial in that search.")
@click.option("--capacity/--no-capacity", default=True, help="The search takes several minutes.")
@click.option("--transformers", is_flag=True, help="Also compare with its pipeline. This installs PyTorch.")
@click.option("--environment", type=Path, default=ROOT / ".venv-peers", help="Where that is installed.")
@click.option("--repeats", default=60, help="Of the sentence in that comparison.")
def main(
    provider: str,
    model: str,
    streams: int,
    duration: str,
    capacity: bool,
    transformers: bool,
    environment: Path,
    repeats: int,
) -> None:
    if shutil.which("nvidia-smi"):
        shown(["nvidia-smi", "--query-gpu=name,driver_version,compute_cap,memory.total,memory.used", "--format=csv"])
    if shown([*STREAMD, "doctor", "--verify", "--provider", provider, "--model", model]):
        raise click.ClickException("the check above found a problem, so nothing was measured")
    if provider == "auto" and not nvidia.has_driver():
        raise click.ClickException("there is no NVIDIA driver, so nothing was measured")
    try:
        used = report_steps(provider, model, streams)
    except StreamdError as error:
        raise click.ClickException(str(error)) from error
    gc.collect()  # The daemon needs the memory that the model took.
    if capacity:
        report_capacity(["--provider", used, "--model", model], streams, duration)
    if transformers:
        report_transformers(used, model, environment, repeats)


if __name__ == "__main__":
    main()
