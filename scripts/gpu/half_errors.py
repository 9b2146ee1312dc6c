"""Transcribe MANIFESTS with Parakeet as a GPU would run it, but on the CPU provider, and with the float model.

The first has the GPU's own graphs: half precision, padded shapes, reused buffers, and the search inside a graph.
"""

from pathlib import Path

import click
from rapidfuzz.distance import Levenshtein

from streamd.config import load_settings
from streamd.engine.loading import Loaded
from streamd.events import Final
from streamd.measure.manifest import Item, read_manifest
from streamd.measure.replay import replay
from streamd.measure.scoring import units
from streamd.models.hub import fetch
from streamd.models.parakeet import FAMILY
from streamd.models.vad.detector import Vad, find_silero
from streamd.runtime.providers import Runtime

STREAM_COST = 0.1  # It only has to let one stream in.


def load_as(precision: str, threads: int) -> Loaded:
    settings = load_settings(model="parakeet", precision=precision)
    runtime = Runtime("cpu", threads, settings.cache_dir, fixed_shapes=precision == "float16")
    model = FAMILY.load(settings, fetch("parakeet"), runtime)
    model.reserve(1)
    return Loaded(model, FAMILY, Vad(find_silero(None), settings.cache_dir), runtime, 1, 1, 1, 1, STREAM_COST)


def transcribe(loaded: Loaded, item: Item, *, live: bool) -> list[str]:
    events = replay(loaded, load_settings(model="parakeet"), item.samples(), "en", partials=live, timed=False)
    return units(" ".join(event.text for _, event in events if isinstance(event, Final)), "en")


def report(items: list[Item], halves: list[list[str]], floats: list[list[str]]) -> None:
    said = [units(item.text, "en") for item in items]
    words = sum(map(len, said))
    for name, texts in (("as on a GPU", halves), ("float32", floats)):
        click.echo(f"{name:12}{sum(map(Levenshtein.distance, said, texts)) / words:7.2%} of {words} words are wrong")
    click.echo(f"They differ from each other in {sum(map(Levenshtein.distance, halves, floats))} words")


@click.command(help=__doc__)
@click.argument("manifests", nargs=-1, required=True, type=Path)
@click.option("--live", is_flag=True, help="With partials, which takes several times as long.")
@click.option("--threads", default=1)
def main(manifests: tuple[Path, ...], live: bool, threads: int) -> None:
    items, texts = [item for path in manifests for item in read_manifest(path)], []
    for precision in ("float16", "float32"):
        loaded = load_as(precision, threads)
        texts.append([transcribe(loaded, item, live=live) for item in items])
    report(items, *texts)


if __name__ == "__main__":
    main()
