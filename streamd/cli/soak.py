"""`streamd soak`"""

import asyncio
import json
import re
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, fields, replace
from os.path import realpath
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import click
from tqdm import tqdm

from streamd.cli.options import Command, complain, settings_from, shared_options, update_option
from streamd.cli.tables import print_rows
from streamd.errors import StreamdError
from streamd.measure import SAMPLE_MANIFEST
from streamd.measure.soak.capacity import MAX_STREAMS, find_capacity
from streamd.measure.soak.dialects import DIALECTS, Dialect
from streamd.measure.soak.plan import Limits, Plan
from streamd.urls import socket_url, without_secrets

if TYPE_CHECKING:
    from streamd.measure.soak.run import Run
    from streamd.measure.soak.script import Clip

_UNITS_S = {"ms": 0.001, "s": 1, "m": 60, "h": 3_600}
_LONGEST_S = 7 * 24 * 3_600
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
@update_option
@shared_options
def command(url: str | None, manifest: Path, protocol: str, search: bool, report: Path | None, **flags: Any) -> int:
    """Play speech at the server at URL, or at one started for the purpose, and judge how it holds up.

    Exits 0 for a pass, 1 for a missed limit, and 2 if it could not run or the run was not valid.
    """
    kind, flags["duration_s"] = flags.pop("kind"), flags["duration_s"] or (45 if search else None)
    plan, limits = (
        made(**{each.name: value for each in fields(made) if (value := flags.pop(each.name, None)) is not None})
        for made in (Plan, Limits)
    )
    assert isinstance(plan, Plan) and isinstance(limits, Limits)
    try:
        if report:
            if realpath(manifest) in (realpath(report), realpath(report.with_suffix(".json"))):
                raise StreamdError("the report would overwrite the manifest; give it another name")
            report.parent.mkdir(parents=True, exist_ok=True)
            report.touch()  # fail now, not in an hour
        soak = _Soak.prepare(url, DIALECTS[protocol], manifest, limits, flags)
        result = asyncio.run(soak.search(plan) if search else soak.trial(plan, []))
        _publish(result, kind, report)
    except BrokenPipeError:
        raise
    except (StreamdError, OSError) as error:
        complain(f"cannot write {error.filename}: {error.strerror}" if isinstance(error, OSError) else str(error))
        return 2
    return _STATUS[result["verdict"]]


@dataclass
class _Soak:
    url: str | None
    dialect: Dialect
    clips: Sequence["Clip"]
    limits: Limits
    token: str | None
    serve_arguments: list[str]

    @classmethod
    def prepare(cls, url: str | None, dialect: Dialect, manifest: Path, limits: Limits, flags: Any) -> "_Soak":
        from streamd.measure.manifest import read_manifest
        from streamd.measure.soak.script import Clip
        from streamd.models.vad import Vad, find_silero

        given = {name.replace("_", "-"): value for name, value in flags.items() if value is not None}
        arguments = [
            f"--{'no-' * (not value)}{name}" if isinstance(value, bool) else f"--{name}={value}"
            for name, value in given.items()
        ]
        asked = {name: flags[name] for name in ("language", "prompt")}
        url = url and socket_url(url, dialect.path, {**dialect.parameters, **asked})
        settings, items = settings_from(flags), read_manifest(manifest)
        vad = Vad(find_silero(settings.vad_model))
        clips = [Clip.of(item, vad) for item in tqdm(items, "reading", leave=False, disable=None)]
        return cls(url, dialect, clips, limits, settings.secret, arguments)

    @asynccontextmanager
    async def _server(self, arguments: list[str]) -> AsyncIterator[str]:
        from streamd.measure.local_daemon import local_daemon

        if self.url:
            yield self.url
            return
        async with local_daemon([*self.serve_arguments, *arguments]) as daemon:
            address = urlsplit(daemon.url)._replace(path="").geturl()
            yield socket_url(address, self.dialect.path, self.dialect.parameters)

    async def trial(self, plan: Plan, serve_arguments: list[str]) -> dict[str, Any]:
        from streamd.measure.soak.call import Target
        from streamd.measure.soak.run import run_plan
        from streamd.measure.soak.verdict import judge, summarise

        async with self._server(serve_arguments) as url:
            title = f"{plan.streams} streams"
            with tqdm(desc=title, total=plan.duration_s, bar_format=_BAR, leave=False, disable=None) as bar:
                run = await run_plan(
                    Target(url, self.dialect, self.token), self.clips, plan, lambda run: _show(run, bar)
                )
        figures = summarise(run)
        return {"server": without_secrets(url), **judge(figures, self.limits), **figures}

    async def search(self, plan: Plan) -> dict[str, Any]:
        """The result of the largest trial that held, or of one stream if none did."""
        results: dict[int, dict[str, Any]] = {}
        trials = []
        self.limits = replace(self.limits, refusals_allowed=False)

        async def holds(streams: int) -> bool:
            for _ in range(2):
                result = await self.trial(replace(plan, streams=streams), [f"--max-streams={streams + plan.deaf}"])
                results[streams], p95 = result, result["checks"][0]["value"]
                trials.append([streams, p95, result["verdict"]])
                click.echo(f"{streams} streams: p95 {p95} s, {result['verdict']}", err=True)
                if result["verdict"] != "not valid":
                    return bool(result["verdict"] == "pass")
            raise StreamdError(f"the generator cannot keep time with {streams} streams; run it on another machine")

        capacity = await find_capacity(holds, plan.streams)
        refused = any(result["connections"]["refused"] for result in results.values())
        return {**results[max(capacity, 1)], "capacity": capacity, "capped": refused, "trials": trials}


def _show(run: "Run", bar: "tqdm[Any]") -> None:
    recent = run.calls[-4_096:]
    latest = [call for call in recent if call.speech_s][-run.plan.streams :][:32]
    delays_s = sorted(delay for call in latest for delay in call.speech_s[-250:])
    troubles = sum(call.lasted_s > 0 and call.outcome in ("refused", "failed") for call in recent)
    status = f"p95 now {delays_s[len(delays_s) * 95 // 100]:.2f} s" if delays_s else "no result yet"
    status += f", {troubles} refused or failed" * bool(troubles)
    bar.n = min(run.elapsed_s, run.plan.duration_s)
    bar.set_postfix_str(status)
    if bar.disable and int(run.elapsed_s) % 30 == 0:
        click.echo(f"{run.elapsed_s:.0f} of {run.plan.duration_s:.0f} s: {status}", err=True)


def _publish(result: dict[str, Any], kind: str, report: Path | None) -> None:
    from streamd.measure.soak.report import render, tables

    if report:
        report.write_text(render(result), encoding="utf-8")
        report.with_suffix(".json").write_text(json.dumps(result), encoding="utf-8")
    if kind == "json":
        click.echo(json.dumps(result))
        return
    for table in tables(result):
        print_rows([*table, []])
    if result.get("capacity"):
        capped = "; the server refused more, so raise its max_streams and search again" * result["capped"]
        click.echo(f"{result['capacity']} streams hold the limits{capped}. Set max_streams: {result['capacity']}")
    reason = ": the generator itself fell 100 ms behind; give it a quieter machine" * (result["verdict"] == "not valid")
    click.echo(f"{result['verdict'].upper()}{reason}")
