"""What the GPU path asks of a card and of its host, counted on the stand-ins. It needs no GPU."""

import json
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from unittest.mock import patch

import click
import numpy as np
import stand_ins
from reporting import UPDATE_S, in_updates

from streamd.audio import SAMPLE_RATE
from streamd.config import load_settings
from streamd.engine import selection
from streamd.engine.loading import Loaded, load
from streamd.measure import SAMPLE_MANIFEST
from streamd.measure.manifest import read_manifest
from streamd.models import parakeet, whisper
from streamd.models.contract import Chunk, Guidance, Model
from streamd.models.families import family_in
from streamd.models.hub import fetch
from streamd.models.parakeet.encoding import CELLS
from streamd.models.parakeet.requests import FRAME_SAMPLES
from streamd.models.parakeet.resident.decoder import WEIGHINGS
from streamd.models.parakeet.resident.requests import NONE, ROW_SAMPLES, Advance, Cursor, EncodeHeard, Heard, Weigh
from streamd.models.whisper.requests import MAX_ASKED, PAGE_CELLS, STEM_FRAMES, Decode, Encode, View
from streamd.runtime.providers import Runtime

TRIALS = 25
MOST_STEPPED = 20
MOST_WEIGHED = WEIGHINGS.allowed[-1]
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
    most_rows, most_past, most_heard, encodes = up_to(random, CELLS), up_to(random, CELLS), up_to(random, 128), []
    for slot in range(up_to(random, slots)):
        rows, frames = up_to(random, most_rows), up_to(random, most_heard)
        past = min(up_to(random, most_past), CELLS - rows)
        heard = Heard(np.zeros(ROW_SAMPLES + (frames - 1) * FRAME_SAMPLES, np.float32), 0, frames)
        encodes.append((slot, EncodeHeard(heard, 0, past, past + rows, False, 0, rows, 0)))
    model.encoder.encode(encodes)
    cursor = Cursor(NONE, 0, 0)
    model.decoder.advance([(slot, Advance(cursor, ())) for slot in range(up_to(random, min(slots, model.max_batch)))])
    model.decoder.weigh([(slot, Weigh(cursor, NONE)) for slot in range(up_to(random, min(slots, MOST_WEIGHED)))])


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
                    model.runtime.in_turn(partial(strain_parakeet, model, loaded.slots, random))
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


@main.command()
@click.option("--gib", default=80.0, help=f"The card's memory, of which {CONTEXT_GIB} is kept back.")
@click.option("--start/--no-start", "starts", default=True, help="Whether to start the better model too.")
def auto(gib: float, starts: bool) -> None:
    """Print what `model: auto` makes of a card."""
    settings = load_settings(model="auto", provider="cuda")
    with patch.dict("os.environ", STAND_IN_GIB=str(gib - CONTEXT_GIB)), patch("streamd.engine.loading.self_test"):
        first = selection.load_first(settings)
        figures = {
            "fallback_slots": first.slots,
            "better": [each.name for each in selection.candidates(settings, first)],
        }
        if starts and (better := selection.load_better(settings, first)):
            figures["better_slots"] = better.slots
    print(json.dumps(figures | {"used_gib": round(stand_ins.counts()["used_bytes"] / 2**30, 2)}))


def decoder_calls(model: Model, instead: Callable[..., list]) -> ExitStack:
    """Meanwhile each call that brings results down is `instead(the real one, its batch, ...)`."""
    owner, names = (model.decoder, ("advance", "weigh")) if hasattr(model, "decoder") else (model.backend, ("decode",))
    patches = ExitStack()
    for name in names:
        patches.enter_context(patch.object(owner, name, partial(instead, getattr(owner, name))))
    return patches


def record(name: str, guidance: Guidance, chunks: list[Chunk]) -> list:
    """What the decoder answers to each request of one stream, on the CPU. Only Parakeet asks otherwise on a GPU."""
    family = family_in(folder := fetch(name))
    as_on_a_gpu, answers = family is parakeet.FAMILY, []
    settings = load_settings(model=name, precision="float32" if as_on_a_gpu else "auto")
    model = family.load(settings, folder, Runtime("cpu", 1, settings.cache_dir, fixed_shapes=as_on_a_gpu))
    model.reserve(1)

    def noting(call: Callable[..., list], *arguments: object) -> list:
        answers.extend(found := call(*arguments))
        return found

    with decoder_calls(model, noting):
        state = model.open(0, guidance)
        for chunk in chunks:
            model.step([(state, chunk)])
    return answers


def step_costs(model: Model, guidance: Guidance, chunks: list[Chunk], answers: list, streams: int) -> dict[str, float]:
    """Streams say the sample over and over, each from another moment. The decoder's answers are the recorded ones."""
    # Neighbours that said the same at the same moment would find each other's words in a cache.
    scripts, costs, places = {}, [], np.random.default_rng(0).permutation(streams)

    def answering(call: Callable[..., list], batch: list, *arguments: object) -> list:
        call(batch, *arguments)
        return [next(scripts[slot]) for slot, _ in batch]

    def speaker(slot: int) -> Iterator[tuple | None]:
        yield from [None] * (places[slot] * len(chunks) // streams)
        while True:
            state, scripts[slot] = model.open(slot, guidance), iter(answers)
            yield from ((state, chunk) for chunk in chunks)

    speakers = [speaker(slot) for slot in range(streams)]
    with decoder_calls(model, answering):
        for _ in range(2 * len(chunks)):
            before, started_s = stand_ins.counts(), time.process_time()
            model.step([entry for entry in map(next, speakers) if entry])
            host_ms, after = (time.process_time() - started_s) * 1_000, stand_ins.counts()
            costs.append({key: after[key] - before[key] for key in PER_STEP} | {"host_ms": host_ms})
    costs = costs[len(chunks) :]  # In the first round they join.
    means = {key: round(float(np.mean([each[key] for each in costs])), 1) for key in costs[0]}
    return means | {f"most_{key}": max(each[key] for each in costs) for key in ("synchronisations", "bytes_up")}


@main.command()
@click.option("--model", default="parakeet", help="A Parakeet or a Whisper.")
@click.option("--streams", "counts", default="1,32,128")
@click.option("--language", default="en")
@click.option("--term", "terms", multiple=True, help="Every stream favours it.")
def steps(model: str, counts: str, language: str, terms: tuple[str, ...]) -> None:
    """Print the mean cost of a step, in which every stream brings 320 ms of speech."""
    chunks, guidance = in_updates(read_manifest(SAMPLE_MANIFEST)[0].samples()), Guidance(language, terms=terms)
    answers, sizes = record(model, guidance, chunks), [int(count) for count in counts.split(",")]
    loaded = on_stand_ins(model, max(sizes))
    for streams in sizes:
        costs = step_costs(loaded.model, guidance, chunks, answers, streams)
        host_limit = round(streams * UPDATE_S * 1_000 / costs["host_ms"])
        print(json.dumps({"streams": streams, **costs, "streams_that_fill_a_core": host_limit}), flush=True)


if __name__ == "__main__":
    main()
