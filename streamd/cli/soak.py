"""`streamd soak`"""

import asyncio
import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields
from functools import partial
from os.path import realpath
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, urlencode, urlsplit

import click
from tqdm import tqdm

from streamd.cli.options import Command, complain, settings_from, shared_options, update_option
from streamd.cli.results import check_writable, save
from streamd.cli.tables import print_rows
from streamd.config import Settings
from streamd.errors import StreamdError
from streamd.measure import SAMPLE_MANIFEST
from streamd.measure.soak.dialects import DIALECTS, Dialect
from streamd.measure.soak.plan import MAX_STREAMS, Limits, Plan
from streamd.urls import socket_url

if TYPE_CHECKING:
    from streamd.measure.soak.playlist import Clip
    from streamd.measure.soak.run import Run

_UNITS_S = {"ms": 0.001, "s": 1, "m": 60, "h": 3_600}
_LONGEST_S = 7 * 24 * 3_600
_LONGEST_UPLOAD_S = 24 * 3_600  # A longer one would not fit in a WAV file.
_TRIAL_S = 45
_LOGGED_EVERY_S = 30
_STATUS = {"pass": 0, "fail": 1, "not valid": 2}
_BAR = "{desc}: {percentage:3.0f}%|{bar}| {n:.0f}/{total:.0f} s{postfix}"


def _seconds(text: str | float) -> float:
    text = re.sub(r"(?<=[0-9])$", "s", str(text).replace(" ", ""))
    part = r"([0-9]+\.?[0-9]*|\.[0-9]+)(ms|s|m|h)"
    if not re.fullmatch(f"({part})+", text):
        raise ValueError("give a time such as 250ms, 2s, 10m or 1h30m")
    if (total := sum(float(number) * _UNITS_S[unit] for number, unit in re.findall(part, text))) > _LONGEST_S:
        raise ValueError("the longest time is 168h")
    return float(total)


def _time(flag: str, name: str, text: str) -> Callable[[Command], Command]:
    return click.option(flag, name, type=_seconds, metavar="TIME", help=text)


@click.command("soak")
@click.argument("url", required=False)
@click.option("--manifest", type=click.Path(path_type=Path), default=SAMPLE_MANIFEST, help="[default: the sample]")
@click.option("--protocol", type=click.Choice(list(DIALECTS)), default="streamd", show_default=True)
@click.option("--streams", type=click.IntRange(1, MAX_STREAMS), help="[default: 1]")
@_time("--duration", "duration_s", "Recordings loop, and are cut short.  [default: 10m, or 45s a capacity trial]")
@_time("--max-p95", "p95_s", "From sending speech to the first result that covers it.  [default: 2s]")
@click.option(
    "--max-drift", "drift_percent", type=float, help="Percent by which p95 may rise.  [default: 20, from 30m]"
)
@click.option("--max-growth", "growth_mb_per_hour", type=float, help="Of memory, MB an hour.  [default: 10, from 30m]")
@click.option("--max-errors", "error_percent", type=float, help="The word error rate, in percent.")
@click.option("--allow-refusals", "refusals_allowed", is_flag=True, help="Judge only the admitted streams.")
@_time("--max-revision-p95", "revision_p95_s", "From a final to its revision.")
@click.option("--revisions/--no-revisions", default=None, help="Ask for them.  [default: if there is a second pass]")
@click.option("--turns", is_flag=True, help="Ask for the ends of turns, and report their delay.")
@click.option("--uploads", type=click.IntRange(0, MAX_STREAMS), help="Further clients, which upload files in turn.")
@_time("--upload-length", "upload_s", "Of each uploaded file.  [default: 1m]")
@_time("--churn", "churn_s", "Replace each connection after about this long.")
@_time("--jitter", "jitter_s", "Delay each frame by up to this.")
@_time("--burst", "burst_s", "Hold audio back, and send this much at once.")
@_time("--silence", "silence_s", "Between recordings.  [default: 500ms]")
@click.option("--drops", type=click.FloatRange(0, 1), help="The share of connections that end abruptly.")
@click.option("--deaf", type=click.IntRange(0, MAX_STREAMS), help="Further clients, which never read.")
@click.option("--seed", type=click.IntRange(0))
@click.option("--find-capacity", "search", is_flag=True, help="Find the most streams that hold the limits.")
@click.option("--report", type=click.Path(dir_okay=False, path_type=Path), help="Write HTML here, and JSON beside it.")
@click.option("--format", "kind", type=click.Choice(["text", "json"]), default="text", help="Of standard output.")
@click.option("--max-streams", type=int, help="Streams that its own server admits.  [default: by its load]")
@update_option
@shared_options
def command(
    url: str | None,
    manifest: Path,
    protocol: str,
    revisions: bool | None,
    search: bool,
    report: Path | None,
    kind: str,
    **flags: Any,
) -> int:
    """Play speech at a daemon, and judge how it holds up.

    The daemon is the one at URL, or one that is started for the purpose.

    Exits 0 for a pass, 1 for a missed limit, and 2 if it could not run or the run was not valid.
    """
    from streamd.measure.soak.call import Destination
    from streamd.measure.soak.context import context
    from streamd.measure.soak.trials import Soak

    if search and not flags["duration_s"]:
        flags["duration_s"] = _TRIAL_S
    plan, limits, dialect = Plan(**_taken(flags, Plan)), Limits(**_taken(flags, Limits)), DIALECTS[protocol]
    if revisions and not dialect.has_revisions:
        raise click.UsageError(f"the {protocol} protocol has no revisions")
    if plan.turns and not dialect.has_turns:
        raise click.UsageError(f"--turns needs the streamd protocol, not {protocol}")
    if plan.upload_s > _LONGEST_UPLOAD_S:
        raise click.UsageError("the longest --upload-length is 24h")
    try:
        if report:
            _claim(report, manifest)
        url, arguments = url and _stream_url(url, dialect, flags), _serve_arguments(flags)
        settings = settings_from(flags)
        if revisions is None and settings.refine_model and not url:
            revisions = dialect.has_revisions
        clips = _clips(manifest, settings)
        circumstances = context(manifest, clips, protocol, None if url else settings)
        metrics_token = settings.metrics_token.get_secret_value() if settings.metrics_token else None
        target = Destination(url or "", dialect, settings.secret, metrics_token)
        soak = Soak(target, arguments, revisions, clips, limits, _progress)
        result = asyncio.run(soak.search(plan, partial(click.echo, err=True)) if search else soak.trial(plan))
        _publish(circumstances | result, kind, report)
    except BrokenPipeError:
        raise
    except (StreamdError, OSError) as error:
        complain(f"cannot write {error.filename}: {error.strerror}" if isinstance(error, OSError) else str(error))
        return 2
    return _STATUS[result["verdict"]]


def _taken(flags: dict[str, Any], record: type[Plan | Limits]) -> dict[str, Any]:
    """Remove the flags that are the record's fields, and return those that were given."""
    values = {each.name: flags.pop(each.name, None) for each in fields(record)}
    return {name: value for name, value in values.items() if value is not None}


def _claim(report: Path, manifest: Path) -> None:
    """Fail now, and not in an hour, if the report cannot be written."""
    if realpath(manifest) in (realpath(report), realpath(report.with_suffix(".json"))):
        raise StreamdError("the report would overwrite the manifest; give it another name")
    check_writable(report)
    check_writable(report.with_suffix(".json"))


def _stream_url(address: str, dialect: Dialect, flags: dict[str, Any]) -> str:
    asked = {"language": flags["language"], "prompt": flags["prompt"], "translate": flags["translate"] and "true"}
    parts = urlsplit(socket_url(address, dialect.path, {**dialect.parameters, **asked}))
    query = parse_qsl(parts.query) + [(dialect.term_parameter, term) for term in flags["terms"]]
    return parts._replace(query=urlencode(query)).geturl()


def _serve_arguments(flags: dict[str, Any]) -> list[str]:
    """The flags that are left are those of `streamd serve`, and are spelt as they were given."""
    arguments = []
    for option in command.params:
        value = flags.get(option.name or "")
        if isinstance(value, bool):
            arguments.append(option.opts[0] if value else option.secondary_opts[0])
        elif value is not None:
            arguments += [f"{option.opts[0]}={each}" for each in (value if option.multiple else [value])]
    return arguments


def _clips(manifest: Path, settings: Settings) -> "list[Clip]":
    from streamd.measure.manifest import read_manifest
    from streamd.measure.soak.playlist import Clip
    from streamd.models.families import built_in
    from streamd.models.vad.detector import Vad, find_silero

    items = read_manifest(manifest)
    # The scripted model's words are tones, which Silero does not take for speech.
    vad = Vad(None if built_in(settings.model) else find_silero(settings.vad_model))
    return [Clip.of(item, vad) for item in tqdm(items, "reading", leave=False, disable=None)]


@contextmanager
def _progress(plan: Plan) -> Iterator[Callable[["Run"], None]]:
    with tqdm(desc=f"{plan.streams} streams", total=plan.duration_s, bar_format=_BAR, leave=False, disable=None) as bar:

        def show(run: "Run") -> None:
            status = run.status()
            bar.n = min(run.elapsed_s, plan.duration_s)
            bar.set_postfix_str(status)
            if bar.disable and int(run.elapsed_s) % _LOGGED_EVERY_S == 0:
                click.echo(f"{run.elapsed_s:.0f} of {plan.duration_s:.0f} s: {status}", err=True)

        yield show


def _publish(result: dict[str, Any], kind: str, report: Path | None) -> None:
    from streamd.measure.soak.report import render, tables

    if report:
        save(report, render(result).encode())
        save(report.with_suffix(".json"), json.dumps(result).encode())
    if kind == "json":
        click.echo(json.dumps(result))
        return
    for table in tables(result):
        print_rows([*table, []])
    if capacity := result.get("capacity"):
        advice = f"Set max_streams: {capacity}"
        if result["capped"]:
            advice = "The server refused more, so give it a high max_streams and search again."
        click.echo(f"{capacity} streams hold the limits. {advice}")
    if result["verdict"] == "not valid":
        click.echo("NOT VALID: the generator itself fell 100 ms behind; give it a quieter machine")
    else:
        click.echo(result["verdict"].upper())
