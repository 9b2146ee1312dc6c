"""`streamd bench`"""

import json
from pathlib import Path
from typing import Any

import click
from tqdm import tqdm

from streamd.cli.options import settings_from, shared_options, update_option
from streamd.cli.tables import print_rows
from streamd.config import Settings
from streamd.measure import SAMPLE_MANIFEST


def _sizes(text: str) -> list[int]:
    sizes = [int(each) for each in text.split(",") if each.strip().isdecimal() and 1 <= int(each) <= 1_024]
    if len(sizes) != text.count(",") + 1:
        raise ValueError("give numbers from 1 to 1024, such as 1,8,32")
    return sizes


@click.command("bench")
@click.option("--manifest", type=click.Path(path_type=Path), default=SAMPLE_MANIFEST, help="[default: the sample]")
@click.option("--seconds", type=click.IntRange(1, 600), default=15, show_default=True, help="Of its audio, at most.")
@click.option("--streams", type=_sizes, metavar="N,N", help="Batch sizes.  [default: 1,2,4,8; a transducer's 1,8,32]")
@click.option("--format", "kind", type=click.Choice(["text", "json"]), default="text")
@update_option
@shared_options
def command(manifest: Path, seconds: int, streams: list[int] | None, kind: str, **flags: Any) -> None:
    """Time each stage of the work by batch size.

    It runs on one worker, and compares with the floor or with sherpa-onnx.

    With --model scripted, time the engine alone, by default with 10, 100 and 1,000 streams.
    """
    from streamd.engine.selection import pinned
    from streamd.measure.engine_cost import STREAMS, engine_cost_s
    from streamd.models.families import built_in

    settings = pinned(settings_from(flags))
    if built_in(settings.model):
        figures: dict[str, Any] = {"engine": {size: engine_cost_s(size) for size in streams or STREAMS}}
    else:
        figures = _measure(settings, manifest, seconds, streams)
        figures["engine"] = {STREAMS[0]: engine_cost_s(STREAMS[0])}
    if kind == "json":
        click.echo(json.dumps(figures))
        return
    if "stages" in figures:
        _print(figures)
    click.echo("The engine's own CPU, without its models, for each second of a stream's audio:\n")
    print_rows([["streams", "ms"], *([size, f"{1000 * each:.2f}"] for size, each in figures["engine"].items())])


def _measure(settings: Settings, manifest: Path, seconds: int, sizes: list[int] | None) -> dict[str, Any]:
    import numpy as np

    from streamd.audio import SAMPLE_RATE
    from streamd.engine.loading import load
    from streamd.measure import bench
    from streamd.measure.manifest import read_manifest
    from streamd.models.diagnostics import Benchmark
    from streamd.models.families import family_in
    from streamd.models.hub import fetch
    from streamd.models.vad.detector import BLOCK_SAMPLES

    items = read_manifest(manifest)
    sizes = sizes or [*family_in(fetch(settings.model)).batch_sizes]
    threads, samples = settings.threads or 1, np.zeros(0, np.float32)
    loaded = load(settings.model_copy(update={"threads": threads, "max_streams": max(sizes)}), bench.TimedSession, 1)
    for item in items:
        if len(samples) < seconds * SAMPLE_RATE:
            samples = np.concatenate([samples, item.samples()])[: seconds * SAMPLE_RATE]
    model, update = loaded.model, settings.update_ms * SAMPLE_RATE // 1000 // BLOCK_SAMPLES * BLOCK_SAMPLES
    language = items[0].language or "auto" if settings.language == "auto" else settings.language
    runs = {
        size: bench.stage_times(loaded, samples, language, size, update)
        for size in tqdm(sizes, leave=False, disable=None)
    }
    figures: dict[str, Any] = {"model": model.name, "provider": loaded.runtime.provider, "threads": threads}
    figures |= {"update_ms": update * 1000 // SAMPLE_RATE, "stages": {size: run[0] for size, run in runs.items()}}
    return figures | model.diagnostics().figures(Benchmark(samples, runs[sizes[0]][1], update, sizes, threads))


def _print(figures: dict[str, Any]) -> None:
    stages, floor = figures["stages"], figures.get("floor")
    click.echo("{model} on {provider}, {threads} thread(s), an update every {update_ms} ms".format(**figures))
    click.echo("Milliseconds for each second of audio:\n")
    rows: list[list[object]] = [["streams", *next(iter(stages.values())), "total/floor" if floor else ""]]
    for size, times in stages.items():
        distance = f"{times['total'] / floor:.1f}" if floor else ""
        rows.append([size, *(f"{1000 * each:.1f}" for each in times.values()), distance])
    print_rows([*rows, []])
    if floor:
        click.echo(f"floor: {1000 * floor:.1f} ms, at {figures['matrix_rate'] / 1e9:.0f} G multiply-adds a second")
    if features := figures.get("features"):
        times = ", ".join(f"{name} {1e6 * each:.0f} µs" for name, each in features.items())
        click.echo(f"features for one update: {times}\n")
    if encoder := figures.get("encoder"):
        click.echo("Milliseconds for one call of the encoder:\n")
        rows = [[count, *(f"{1000 * each:.1f}" for each in parts.values())] for count, parts in encoder.items()]
        print_rows([["rows", *next(iter(encoder.values()))], *rows, []])
    if kernels := figures.get("kernels"):
        peak = kernels["peak"]
        click.echo(f"Products on one core, whose peak with {kernels['target']} is {peak / 1e9:.0f} G a second:\n")
        rows = [[count, f"{rate / 1e9:.0f}", f"{rate / peak:.0%}"] for count, rate in kernels["products"].items()]
        print_rows([["rows", "G multiply-adds a second", "of the peak"], *rows, []])
    if throughput := figures.get("throughput"):
        click.echo("Seconds of audio a second:\n")
        rows = [[size, f"{ours:.1f}", f"{peer:.1f}", f"{ours / peer:.2f}"] for size, (ours, peer) in throughput.items()]
        print_rows([["streams", "streamd", "sherpa-onnx (CPU)", "ratio"], *rows, []])
