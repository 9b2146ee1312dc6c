"""`streamd eval`"""

import json
from pathlib import Path
from typing import Any, Literal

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
@click.option("--speakers", metavar="auto|N", help="Label the voices, and score them against the manifest's turns.")
@update_option
@shared_options
def command(manifest: Path, partials: bool, kind: str, speakers: str | None, **flags: Any) -> None:
    """Measure errors, word delay, flicker and CPU.

    MANIFEST lists the recordings, with their text.
    """
    from streamd.engine.loading import load_second
    from streamd.engine.selection import load_better, load_first
    from streamd.engine.stream.options import StreamOptions
    from streamd.measure.evaluation import evaluate
    from streamd.measure.manifest import read_manifest
    from streamd.measure.replay import SpeakerRequest
    from streamd.models.speakers.embedding import load_embedder

    language, settings = flags["language"], settings_from(flags)
    items = read_manifest(manifest)
    labels = None
    if speakers is not None:
        count: int | Literal["auto"] = "auto" if speakers == "auto" else int(speakers) if speakers.isdecimal() else 0
        StreamOptions(speakers=count).check_speakers()
        labels = SpeakerRequest(count, load_embedder(settings))
    loaded = load_first(settings)
    better = load_better(settings, loaded)
    second = load_second(settings) if settings.refine_model else None
    progress = tqdm(items, unit="recording", leave=False, disable=None)
    figures, transcripts = evaluate(
        loaded, settings, progress, partials=partials, language=language, second=second, better=better, speakers=labels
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
    if labels:
        rows += [(f"{when} labels", _wrong_labels(figures["speakers"][when])) for when in ("first", "last")]
    print_rows([*rows, ("CPU", f"{figures['cpu_per_audio_s']} s per second of audio")])


def _wrong_labels(figures: dict[str, Any]) -> str:
    if not figures["words"]:
        return "no words lie in the manifest's turns"
    words = f"{figures['wrong_word_rate']}% of {figures['words']} words have the wrong speaker"
    return f"{words}; diarization error rate {figures['der']}%"


def _errors(rate: object, errors: object, words: object) -> str:
    share = "no reference words" if rate is None else f"{rate}%"
    return f"{share} ({errors} errors in {words} words)"
