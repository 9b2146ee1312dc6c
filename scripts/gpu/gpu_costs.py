"""What the GPU path asks of a card and of its host, counted on the stand-ins. It needs no GPU."""

import json
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import click
import numpy as np
import stand_ins

from streamd.audio import SAMPLE_RATE
from streamd.config import load_settings
from streamd.engine.loading import Loaded, load
from streamd.measure import SAMPLE_MANIFEST
from streamd.measure.manifest import read_manifest
from streamd.models import parakeet, whisper
from streamd.models.contract import Chunk, Guidance, Model
from streamd.models.parakeet.requests import MELS_PER_FRAME, EncodeFrames
from streamd.models.whisper.requests import MAX_ASKED, PAGE_CELLS, STEM_FRAMES, Decode, Encode, View

UPDATE_S = 0.32
TRIALS = 25
MOST_STEPPED = 20
MOST_JOINED = 6  # Rows for each stream.
CONTEXT_GIB = 1.0  # Left for what the stand-ins do not count: CUDA's context, its libraries and the captured graphs.
PER_STEP = ("launches", "kernels", "synchronisations", "bytes_up", "bytes_down")


@click.group(help=__doc__)
@click.pass_context
def main(context: click.Context) -> None:
    folder = context.with_resource(tempfile.TemporaryDirectory())
    sys.path.insert(0, str(stand_ins.build(Path(folder))))


def on_stand_ins(model: str, streams: int | None) -> Loaded:
    """Start as the daemon does, but without the self-test, which kernels that compute nothing cannot pass."""
    with patch("streamd.engine.loading.self_test"):
        return load(load_settings(model=model, provider="cuda", max_streams=streams))


def up_to(random: np.random.Generator, most: int) -> int:
    """Small sizes are as likely as large ones, and the largest comes up too."""
    return min(most, int(2 ** random.uniform(0, np.log2(most) + 1)))


def strain_whisper(model: Model, slots: int, random: np.random.Generator) -> None:
    """A batch of requests of any sizes, since the decoding logic stops at once when nothing is computed."""
    pages, tokens = model.backend.pages.per_slot["encoder"], model.checkpoint.decoder.positions
    most_rows, most_pages, most_tokens = (up_to(random, most) for most in (pages * PAGE_CELLS, pages, tokens))
    encodes, decodes = [], []
    for slot in range(up_to(random, slots)):
        seen, rows, fed = (up_to(random, most) for most in (most_pages, most_rows, most_tokens))
        view, cells = View(np.arange(seen), np.zeros((seen, PAGE_CELLS), np.float32)), np.arange(rows)
        frames = np.zeros((rows, STEM_FRAMES, model.checkpoint.mel_bins), np.float32)
        encodes.append((slot, Encode(frames, cells, cells, np.zeros(rows, np.float32), view)))
        cached, asked = up_to(random, tokens - fed + 1) - 1, np.arange(up_to(random, MAX_ASKED))
        decodes.append((slot, Decode([0] * fed, cached, up_to(random, fed), view, asked=asked)))
    model.backend.encode(encodes)
    model.backend.decode(decodes)


def strain_parakeet(model: Model, slots: int, random: np.random.Generator) -> None:
    cells, sizes, encodes = model.backend.rings.cells, model.checkpoint.sizes, []
    most_rows, most_past = up_to(random, cells), up_to(random, cells)
    for slot in range(up_to(random, slots)):
        rows = up_to(random, most_rows)
        past, mels = min(up_to(random, most_past), cells - rows), np.zeros((rows * MELS_PER_FRAME, sizes.mel_bins))
        encodes.append((slot, EncodeFrames(mels.astype(np.float32), 0, past, past + rows)))
    model.backend.encode(encodes)
    states = np.zeros((up_to(random, slots), sizes.decoder_layers, 2, sizes.decoder_width), np.float32)
    model.backend.predict(np.zeros(len(states), np.int64), states)
    frames = np.zeros((up_to(random, slots * MOST_JOINED), sizes.decoder_width), np.float32)
    model.backend.join(frames, frames)


@main.command()
@click.argument("models", nargs=-1, required=True)
@click.option("--gib", default=80.0, help=f"The card's memory, of which {CONTEXT_GIB} is kept back.")
@click.option("--streams", type=int, help="The default is the daemon's.")
def start(models: tuple[str, ...], gib: float, streams: int | None) -> None:
    """Start MODELS on one card, and run batches of all sizes. Prints a line of JSON for each."""
    random, running = np.random.default_rng(0), []
    samples = read_manifest(SAMPLE_MANIFEST)[0].samples()[: SAMPLE_RATE // 2]
    chunk = Chunk(samples, np.ones_like(samples), 0, closes=False)
    with patch.dict("os.environ", STAND_IN_GIB=str(gib - CONTEXT_GIB)):
        for name in models:
            before = stand_ins.counts()
            running.append(loaded := on_stand_ins(name, streams))
            model, ready = loaded.model, stand_ins.counts()
            for _ in range(TRIALS):
                if loaded.family is whisper.FAMILY:
                    strain_whisper(model, loaded.slots, random)
                elif loaded.family is parakeet.FAMILY:
                    strain_parakeet(model, loaded.slots, random)
                guidance = Guidance("en", terms=("babe",))
                count = up_to(random, min(loaded.slots, MOST_STEPPED))
                model.step([(model.open(slot, guidance), chunk) for slot in range(count)])
            after = stand_ins.counts()
            figures = {
                "model": name,
                "slots": loaded.slots,
                "used_gib": round(after["used_bytes"] / 2**30, 2),
                "captures": ready["captures"] - before["captures"],
                "faults": after["faults"] - before["faults"],
                "when_ready": {key: after[key] - ready[key] for key in ("allocations", "captures", *PER_STEP[:2])},
            }
            print(json.dumps(figures), flush=True)


def record(model: Model, chunks: list[Chunk]) -> list[list]:
    """What the decoder answers to each request of one stream."""
    answers, decode, state = [], model.backend.decode, model.open(0, Guidance("en"))

    def noting(batch: list, threads: int = 1) -> list:
        answers.extend(found := decode(batch, threads))
        return found

    with patch.object(model.backend, "decode", noting):
        for chunk in chunks:
            model.step([(state, chunk)])
    return answers


def step_costs(model: Model, chunks: list[Chunk], answers: list[list], streams: int) -> dict[str, float]:
    """Streams say the sample over and over, each from another moment. The decoder's answers are the recorded ones."""
    decode, scripts = model.backend.decode, {}

    def answering(batch: list, threads: int = 1) -> list:
        decode(batch, threads)
        return [next(scripts[slot]) for slot, _ in batch]

    def speaker(slot: int) -> Iterator[tuple | None]:
        yield from [None] * (slot * len(chunks) // streams)
        while True:
            state, scripts[slot] = model.open(slot, Guidance("en")), iter(answers)
            yield from ((state, chunk) for chunk in chunks)

    speakers = [speaker(slot) for slot in range(streams)]
    with patch.object(model.backend, "decode", answering):
        for _ in range(2):  # In the first round they join.
            before, started_s = stand_ins.counts(), time.process_time()
            for _ in chunks:
                model.step([entry for entry in map(next, speakers) if entry])
    costs = {key: stand_ins.counts()[key] - before[key] for key in PER_STEP}
    costs["host_ms"] = (time.process_time() - started_s) * 1_000
    return {key: round(total / len(chunks), 1) for key, total in costs.items()}


@main.command()
@click.option("--model", default="base")
@click.option("--streams", "counts", default="1,32,128")
def steps(model: str, counts: str) -> None:
    """Print the mean cost of a Whisper step, in which every stream brings 320 ms of speech."""
    samples, size = read_manifest(SAMPLE_MANIFEST)[0].samples(), int(UPDATE_S * SAMPLE_RATE)
    parts = np.split(samples, range(size, len(samples), size))
    chunks = [Chunk(part, np.ones_like(part), 0, closes=part is parts[-1]) for part in parts]
    answers = record(load(load_settings(model=model, provider="cpu", max_streams=1)).model, chunks)
    sizes = [int(count) for count in counts.split(",")]
    loaded = on_stand_ins(model, max(sizes))
    for streams in sizes:
        costs = step_costs(loaded.model, chunks, answers, streams)
        host_limit = round(streams * UPDATE_S * 1_000 / costs["host_ms"])
        print(json.dumps({"streams": streams, **costs, "streams_that_fill_a_core": host_limit}), flush=True)


if __name__ == "__main__":
    main()
