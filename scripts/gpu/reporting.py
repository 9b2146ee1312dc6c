"""What both of check_gpu.py's ways of checking share: timing steps, and showing what a command says."""

import subprocess
import time
from pathlib import Path

import click
import numpy as np

from streamd.audio import SAMPLE_RATE
from streamd.models.contract import Chunk, Guidance, Model

BATCHES = (1, 32, 128)
UPDATE_S = 0.32


def shown(command: list[str]) -> int:
    """Run a command, print all that it says, and return its exit status."""
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
    click.echo(done.stdout.replace(str(Path.home()), "~").rstrip())
    return done.returncode


def in_updates(samples: np.ndarray) -> list[Chunk]:
    """One segment of speech."""
    size = int(UPDATE_S * SAMPLE_RATE)
    parts = np.split(samples, range(size, len(samples), size))
    return [Chunk(part, np.ones_like(part), 0, closes=part is parts[-1]) for part in parts]


def update_times_ms(model: Model, samples: np.ndarray, streams: int) -> np.ndarray:
    """How long it takes to give every stream an update, in batches as large as the model takes.

    Streams say the samples over and over, each from another moment. They join in a round that is not timed.
    """
    chunks, states, times_ms = in_updates(samples), {}, []
    for step in range(0 if streams > 1 else len(chunks), 2 * len(chunks)):
        ages = {slot: step - slot * len(chunks) // streams for slot in range(streams)}
        places = {slot: age % len(chunks) for slot, age in ages.items() if age >= 0}
        states |= {slot: model.open(slot, Guidance("en")) for slot, place in places.items() if place == 0}
        batch, started_s = [(states[slot], chunks[place]) for slot, place in places.items()], time.perf_counter()
        for first in range(0, len(batch), model.max_batch):
            model.step(batch[first : first + model.max_batch])
        times_ms.append((time.perf_counter() - started_s) * 1_000)
    return np.array(times_ms[-len(chunks) :])


def report_step(model: Model, samples: np.ndarray, streams: int) -> float:
    """Returns the 95th percentile, in seconds."""
    times_ms = update_times_ms(model, samples, streams)
    mean_ms, p95_ms = times_ms.mean(), np.percentile(times_ms, 95)
    click.echo(f"  an update of {streams:4} streams: mean {mean_ms:7.1f} ms, p95 {p95_ms:7.1f} ms")
    return p95_ms / 1_000
