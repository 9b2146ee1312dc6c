"""Verify the GPU path, then print its speed beside the `transformers` pipeline and the streams that it holds."""

import asyncio
import json
import subprocess
import sys
from pathlib import Path

import click
import numpy as np
from peers import HERE, Peers, streamd_files

from streamd.audio import SAMPLE_RATE
from streamd.measure.manifest import Item
from streamd.runtime.cores import usable_cores

SENTENCE = Item(audio=HERE.parent / "tests" / "fixtures" / "speech" / "sentence.ogg", text="")
WARM_RUNS = 3
UPDATE_S = 0.32


@click.command(help=__doc__)
@click.option("--provider", type=click.Choice(["tensorrt", "cuda", "cpu"]), default="tensorrt")
@click.option("--model", default="openai/whisper-base")
@click.option("--environment", type=Path, default=HERE.parent / ".venv-peers", help="The peers'.")
@click.option("--repeats", default=60, help="Of the sentence.")
@click.option("--streams", default=64, help="Where the search starts.")
@click.option("--duration", default="30s", help="Of each trial.")
def main(provider: str, model: str, environment: Path, repeats: int, streams: int, duration: str) -> None:
    streamd, flags = [sys.executable, "-m", "streamd"], ["--provider", provider, "--model", model]
    if subprocess.call([*streamd, "doctor", "--verify", *flags]):
        sys.exit("The path is not sound, so nothing was measured.")

    clips, languages = [np.tile(SENTENCE.samples(), repeats)] * (1 + WARM_RUNS), ["en"] * (1 + WARM_RUNS)
    ours = asyncio.run(streamd_files(model, clips, languages, provider=provider))
    theirs = Peers(environment, model).run("transformers", clips, languages, usable_cores(), gpu=provider != "cpu")
    ours_s, theirs_s = (np.median([run["wall_s"] for run in runs[1:]]) for runs in (ours, theirs))
    print(f"\nOne sentence {repeats} times ({len(clips[0]) / SAMPLE_RATE:.0f} s), median of {WARM_RUNS} warm runs:")
    for name, seconds, runs in (("streamd", ours_s, ours), ("transformers", theirs_s, theirs)):
        print(f"  {name:13}{seconds:7.2f} s, wrote it {runs[-1]['text'].lower().count('folder')} times")
    print(f"  streamd is {theirs_s / ours_s:.1f} times as fast (the target on an H100 is 5)\n", flush=True)

    # Speech waits up to one update for its step, so this limit holds only while no update is skipped.
    search = ["--find-capacity", "--streams", str(streams), "--duration", duration, "--max-p95", f"{2 * UPDATE_S}s"]
    done = subprocess.run([*streamd, "soak", *search, "--format", "json", *flags], stdout=subprocess.PIPE)
    if not done.stdout:
        sys.exit(done.returncode)
    print(f"{json.loads(done.stdout)['capacity']} streams at an update every 320 ms (the target on an H100 is 500)")


if __name__ == "__main__":
    main()
