"""The part of check_gpu.py that needs no download: a Parakeet of the published size, with random weights."""

import itertools
import string
import sys
import time
import wave
from pathlib import Path

import click
import numpy as np
from reporting import BATCHES, UPDATE_S, in_updates, report_step

from streamd.audio import SAMPLE_RATE
from streamd.errors import ModelError, ProviderError
from streamd.models.contract import Guidance
from streamd.models.parakeet.resident.model import ResidentParakeet
from streamd.models.parakeet.resident.requests import NONE, Cursor, Weigh
from streamd.runtime import nvidia
from streamd.runtime.checked import TOLERANCE, CheckedSession
from streamd.runtime.cores import usable_cores
from streamd.runtime.providers import BEST_FIRST, Runtime, require

ROOT = Path(__file__).resolve().parents[2]
RECORDING = ROOT / "streamd" / "engine" / "self_test.wav"
FULL_SIZE = {"width": 1_024, "heads": 8, "hidden": 4_096, "bins": 128, "channels": 256, "decoder": (2, 640)}
TOKENS = 8_192
FOREIGN_PIECE = "▁אב"  # With it the vocabulary is that of no known language, and needs no lists of words.
COMPARED_STREAMS, COMPARED_UPDATES = 2, 3
SEGMENT_S = 10
SLOT_SHARE = 0.6  # Of the memory that the weights leave. Batches take up to a quarter.
MOST_SLOTS = 1_536
CAPACITY_TRIALS = 4
CAPACITY_MARGIN = 0.95  # Each trial aims this far below the limit that the last one suggests.


def write_checkpoint(folder: Path, layers: int) -> Path:
    sys.path.append(str(ROOT / "tests"))
    import random_parakeet

    spellings = (
        "".join(each) for length in (2, 3) for each in itertools.product(string.ascii_lowercase, repeat=length)
    )
    more = (piece for spelling in spellings for piece in (spelling, f"▁{spelling}"))
    pieces = list(dict.fromkeys([*random_parakeet.PIECES, FOREIGN_PIECE, *more]))[:TOKENS]
    return random_parakeet.write(folder, **FULL_SIZE, layers=layers, biased=False, pieces=pieces, steady=True)


def load(provider: str, folder: Path, cache: Path) -> ResidentParakeet:
    """`auto` takes the first of a GPU's providers that loads."""
    if provider == "auto":
        try:
            return load(BEST_FIRST[0], folder, cache)
        except (ProviderError, ModelError) as error:
            click.echo(f"not using {BEST_FIRST[0]}: {error}")
        return load(BEST_FIRST[1], folder, cache)
    require(provider)
    runtime = Runtime(provider, usable_cores(), cache, fixed_shapes=True, session_type=CheckedSession)
    return ResidentParakeet("random", folder, runtime, "float16")


def compare(model: ResidentParakeet, samples: np.ndarray) -> bool:
    """Whether every graph gives what the CPU makes of the same inputs."""
    sessions, is_right = {name: each for name, each in model.runtime.sessions.items() if name != "allocator"}, True
    model.reserve(COMPARED_STREAMS)
    for session in sessions.values():
        session.checking = True
    states = [model.open(slot, Guidance("en")) for slot in range(COMPARED_STREAMS if model.runtime.on_gpu else 1)]
    chunks = in_updates(samples)
    for step in range(COMPARED_UPDATES):
        model.step([(state, chunks[step + index]) for index, state in enumerate(states)])
    model.runtime.in_turn(lambda: model.decoder.weigh([(0, Weigh(Cursor(NONE, 0, 0), TOKENS))]))
    click.echo("\nEach graph against the CPU, by its worst output:")
    for name, session in sessions.items():
        session.checking, differences = False, session.differences()
        worst = float(np.max(list(differences.values()))) if differences else np.nan
        is_right &= worst <= TOLERANCE
        click.echo(f"  {name:12}{worst:9.5f}  {'ok' if worst <= TOLERANCE else 'WRONG'}")
    return is_right


def find_capacity(model: ResidentParakeet, samples: np.ndarray, slots: int, most_stepped: int) -> int:
    """The most streams that were all given an update within its length, in 19 of 20 rounds."""
    held = 0
    for streams in sorted({min(size, slots, most_stepped) for size in BATCHES}):
        if (p95_s := report_step(model, samples, streams)) > UPDATE_S:
            break
        held = streams
    for _ in range(CAPACITY_TRIALS):
        if (streams := min(int(streams * CAPACITY_MARGIN * UPDATE_S / p95_s), slots)) <= held:
            break
        if (p95_s := report_step(model, samples, streams)) <= UPDATE_S:
            held = streams
    return held


def check(provider: str, folder: Path, layers: int, most_stepped: int) -> bool:
    """Whether the results were right. `folder` takes the checkpoint and all that is built from it."""
    started_s = time.perf_counter()
    with wave.open(str(RECORDING)) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2").astype(np.float32) / 2**15
    model = load(provider, write_checkpoint(folder / "checkpoint", layers), folder)
    runtime = model.runtime
    click.echo(
        f"A random Parakeet of {layers} layers loaded on {runtime.provider} in {time.perf_counter() - started_s:.0f} s"
    )
    is_right = compare(model, samples)
    slots = max(1, min(int(runtime.memory_bytes * SLOT_SHARE / model.slot_bytes), MOST_SLOTS))
    model.reserve(slots)
    if runtime.on_gpu:
        faults = model.faulty_shapes(samples)
        is_right &= not faults
        click.echo(f"Each shape against the smallest: {'WRONG in ' + ', '.join(faults) if faults else 'ok'}")
    ready_bytes = nvidia.used_memory_bytes()
    click.echo(f"\nWith {slots} slots, and {ready_bytes / 2**20:,.0f} MiB of the GPU in use:")
    # A CPU would take minutes over a segment of the usual length.
    segment = np.resize(samples, SEGMENT_S * SAMPLE_RATE) if runtime.on_gpu else samples
    held = find_capacity(model, segment, slots, most_stepped)
    limit = "which is all that the memory holds" if held == slots else "leaving out sockets and voice detection"
    click.echo(f"The model's steps keep up with {held} streams, {limit}")
    grown = (nvidia.used_memory_bytes() - ready_bytes) / 2**20
    click.echo(
        f"They took {grown:,.0f} MiB more of the GPU, and the check took {time.perf_counter() - started_s:.0f} s"
    )
    return is_right
