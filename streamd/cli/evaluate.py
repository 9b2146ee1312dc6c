"""`streamd eval`"""

import json
from pathlib import Path
from typing import Any

import click
from tqdm import tqdm

from streamd.cli.options import settings_from, shared_options, update_option
from streamd.cli.tables import print_rows, spread


@click.command("eval")
@click.argument("manifest", type=click.Path(path_type=Path))
@click.option("--partials/--no-partials", default=True, help="Decode as a live stream does, or as transcribe does.")
@click.option(
    "--format", "kind", type=click.Choice(["text", "json"]), default="text", help="JSON adds the transcripts."
)
@update_option
@shared_options
def command(manifest: Path, partials: bool, kind: str, **flags: Any) -> None:
    """Measure errors, word delay, flicker and CPU.

    MANIFEST lists the recordings, with their text.
    """
    from streamd.engine.loading import load_second
    from streamd.engine.selection import load_better, load_first
    from streamd.measure.evaluation import evaluate
    from streamd.measure.manifest import read_manifest

    language, settings = flags["language"], settings_from(flags)
    items = read_manifest(manifest)
    loaded = load_first(settings)
    better = load_better(settings, loaded)
    second = load_second(settings) if settings.refine_model else None
    progress = tqdm(items, unit="recording", leave=False, disable=None)
    figures, transcripts = evaluate(
        loaded, settings, progress, partials=partials, language=language, second=second, better=better
    )
    if kind == "json":
        click.echo(json.dumps({**figures, "transcripts": transcripts}, ensure_ascii=False))
        return
    rows = [
        ("recordings", f"{figures['recordings']} ({figures['audio_s']} s)"),
        ("error rate", _errors(figures["error_rate"], figures["errors"], figures["reference_words"])),
        ("finals", ", ".join(f"{count} by {name}" for name, count in figures["finals"].items()) or "none"),
        ("word shown delay", spread(figures["shown_s"])),
        ("word fixed delay", spread(figures["fixed_s"])),
        ("flicker", f"{figures['flicker']} words erased per word"),
    ]
    if second:
        after = _errors(figures["revised_error_rate"], figures["revised_errors"], figures["reference_words"])
        rows += [("after revisions", after), ("revision delay", spread(figures["revision_s"]))]
    print_rows([*rows, ("CPU", f"{figures['cpu_per_audio_s']} s per second of audio")])


def _errors(rate: object, errors: object, words: object) -> str:
    share = "no reference words" if rate is None else f"{rate}%"
    return f"{share} ({errors} errors in {words} words)"
