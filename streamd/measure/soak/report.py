"""A soak's result as tables, and as one HTML file that loads nothing."""

import io
from collections.abc import Mapping, Sequence
from html import escape

import numpy as np

from streamd.measure.soak.trends import Figures

Rows = list[list[str]]

_DELAYS = {
    "speech": "speech to first result",
    "partial": "partial",
    "word_shown": "word shown",
    "word_fixed": "word fixed",
    "final": "final",
    "turn": "speech to end of turn",
}
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 52rem; margin: 2rem auto; padding: 0 1rem; color: #1b2230 }
table { border-collapse: collapse; margin: 1.5rem 0; width: 100% } svg { width: 100%; height: auto }
td, th { text-align: left; padding: .3rem .8rem .3rem 0; border-bottom: 1px solid #dde1e8 }
h1 span { color: #fff; background: #b3261e; border-radius: .4rem; padding: .1rem .7rem }
h1 .pass { background: #17753c }
"""


def _amount(value: float | None, unit: str = "") -> str:
    return "not measured" if value is None else f"{value:g} {unit}".strip()


def _listed(values: Mapping[str, object]) -> str:
    """Names with their values, without those that are not set."""
    return ", ".join(name if value is True else f"{name} {value}" for name, value in values.items() if value)


def _counted(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.items())


def _checks(result: Figures) -> Rows:
    rows = [["check", "measured", "limit", ""]]
    for each in result["checks"]:
        limit = "none" if each["limit"] is None else _amount(each["limit"], each["unit"])
        outcome = {True: "ok", False: "MISSED", None: ""}[each["passed"]]
        rows.append([each["name"], each["note"] or _amount(each["value"], each["unit"]), limit, outcome])
    return rows


def _delays(result: Figures) -> Rows:
    spreads = {label: result["delay_s"][name] for name, label in _DELAYS.items()}
    spreads["final to revision"] = (result["revisions"] or {}).get("delay_s")
    spreads["upload to answer"] = (result["uploads"] or {}).get("wait_s")
    rows = [[label, *(f"{value:.2f}" for value in spread.values())] for label, spread in spreads.items() if spread]
    return [["delay, s", "p50", "p95", "p99", "max"], *rows]


def _second_pass(result: Figures) -> Rows:
    revisions = result["revisions"]
    early, late = (_amount(revisions["drift"][name], "s") for name in ("first_p50_s", "last_p50_s"))
    rows = [
        ["second pass", ""],
        ["errors", f"{result['errors']} before and {revisions['errors']} after, in {result['reference_words']} words"],
        ["finals revised", f"{revisions['revised']} of {revisions['finals']}"],
        ["median delay", f"{early} in the first sixth, {late} in the last"],
    ]
    if revisions["outcomes"]:
        rows.append(["the server's count", _counted(revisions["outcomes"])])
    return rows


def _uploads(uploads: Figures) -> Rows:
    return [
        ["uploads", ""],
        ["requests", _counted(uploads["requests"])],
        ["audio transcribed", f"{uploads['audio_s']:g} s, {uploads['times_real_time']:g} times real time"],
        ["error rate", _amount(uploads["error_rate"], "%")],
    ]


def _other_figures(result: Figures) -> Rows:
    rows = [["other figures", ""], ["connections", _counted(result["connections"])]]
    rows += [[f"failed {count} times", reason] for reason, count in result["failures"].items()]
    if result["connections"]["refused"]:
        rows.append(["slowest refusal", _amount(result["slowest_refusal_s"], "s")])
    return [
        *rows,
        ["finals", ", ".join(f"{count} by {name}" for name, count in result["models"].items()) or "no model is named"],
        ["flicker", _amount(result["flicker"], "words erased per word")],
        ["wordless sounds", _amount(result["wordless_s"], "s, left out of the speech delay")],
        ["server CPU", _amount((result["cpu"] or {}).get("cores"), "cores")],
        ["server memory", _amount((result["memory"] or {}).get("peak_mb"), "MB at most")],
        ["GPU memory", _amount((result["gpu_memory"] or {}).get("peak_mb"), "MB at most")],
        ["generator behind", _amount(result["generator_behind_s"], "s at most")],
    ]


def _circumstances(result: Figures) -> Rows:
    machine, speech, plan = result["machine"], result["speech"], dict(result["plan"])
    if not plan["uploads"]:
        del plan["upload_s"]
    hardware = "{processor}, {cores} cores, {memory_gb} GB, {system}, Python {python}".format(**machine)
    rows = [
        ["this run", ""],
        ["started", f"{result['started']}, by streamd {result['version']}"],
        ["machine" if result["settings"] else "generator's machine", hardware],
        ["server", f"{result['server']} ({result['protocol']} protocol)"],
        ["the server says", _listed(result["server_facts"]) or "nothing about itself"],
    ]
    if settings := result["settings"]:
        rows.append(["settings", _listed({**settings, "no endpointing": not settings["endpointing"]})])
    return [
        *rows,
        ["speech", f"{speech['manifest']}: {speech['recordings']} recordings, {speech['seconds']} s"],
        ["plan", _listed(plan)],
    ]


def tables(result: Figures) -> list[Rows]:
    """Each begins with its heading. The first gives the circumstances, and the second the checks."""
    found = [_circumstances(result), _checks(result), _delays(result)]
    if result["revisions"]:
        found.append(_second_pass(result))
    if result["uploads"]:
        found.append(_uploads(result["uploads"]))
    found.append(_other_figures(result))
    if trials := result.get("trials"):
        rows = [[str(streams), _amount(p95_s, "s"), verdict] for streams, p95_s, verdict in trials]
        found.append([["streams", "p95", "verdict"], *rows])
    return found


def _plot(title: str, series: Sequence[Sequence[float]], labels: Sequence[str] = (), limit: float | None = None) -> str:
    from matplotlib.figure import Figure

    figure, points = Figure(figsize=(9, 2.6), layout="constrained"), np.array(series)
    axes = figure.subplots()
    axes.plot(points[:, 0] / 60, points[:, 1:], label=list(labels) or None)
    if limit is not None:
        axes.axhline(limit, color="#b3261e", linestyle=":", label="limit on p95")
    if labels:
        axes.legend(ncols=4, frameon=False)
    axes.set(title=title, xlabel="minutes", ylim=(0, 1.25 * max(points[:, 1:].max(), limit or 0.01)))
    axes.spines[["top", "right"]].set_visible(False)
    out = io.StringIO()
    figure.savefig(out, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    return out.getvalue()[out.getvalue().index("<svg") :]


def _table(rows: Rows) -> str:
    lines = (
        "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row)
        for row, tag in zip(rows, ["th", *["td"] * len(rows)], strict=False)
    )
    return f"<table><tr>{'</tr><tr>'.join(lines)}</tr></table>"


def render(result: Figures) -> str:
    plots = []
    if series := result["drift"]["series"]:
        plots.append(_plot("Speech to first result, s", series, ["p50", "p95", "max"], result["checks"][0]["limit"]))
    if result["revisions"] and (series := result["revisions"]["drift"]["series"]):
        plots.append(_plot("Final to revision, s", series, ["p50", "p95", "max"], result["limits"]["revision_p95_s"]))
    titles = {"memory": "Server memory, MB", "gpu_memory": "GPU memory, MB", "cpu": "Server CPU, cores"}
    plots += [_plot(title, result[name]["series"]) for name, title in titles.items() if result[name]]
    circumstances, checks, *rest = map(_table, tables(result))
    verdict = escape(result["verdict"])
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        f"<title>Soak: {verdict}</title><style>{_STYLE}</style>"
        f'<h1>Soak test <span class="{verdict}">{verdict}</span></h1>'
        f"{checks}{circumstances}{''.join(plots + rest)}</html>"
    )
