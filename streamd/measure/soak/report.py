"""A soak's result as tables, and as one HTML file that loads nothing."""

import io
from collections.abc import Sequence
from html import escape

import numpy as np

from streamd.measure.soak.verdict import Figures

Rows = list[list[str]]

_DELAYS = {
    "speech": "speech to first result",
    "partial": "partial",
    "word_shown": "word shown",
    "word_fixed": "word fixed",
    "final": "final",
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


def tables(result: Figures) -> list[Rows]:
    """Each begins with its heading."""
    checks = [["check", "measured", "limit", ""]]
    for each in result["checks"]:
        limit = "none" if each["limit"] is None else _amount(each["limit"], each["unit"])
        outcome = {True: "ok", False: "MISSED", None: ""}[each["passed"]]
        checks.append([each["name"], _amount(each["value"], each["unit"]), limit, outcome])
    delays = [["delay, s", "p50", "p95", "p99", "max"]]
    for name, label in _DELAYS.items():
        if spread := result["delay_s"][name]:
            delays.append([label, *(f"{value:.2f}" for value in spread.values())])
    facts = [
        ["other figures", ""],
        ["connections", ", ".join(f"{count} {name}" for name, count in result["connections"].items())],
        *([f"failed {count} times", reason] for reason, count in result["failures"].items()),
        *([["slowest refusal", _amount(result["slowest_refusal_s"], "s")]] * bool(result["connections"]["refused"])),
        ["flicker", _amount(result["flicker"], "words erased per word")],
        ["server CPU", _amount((result["cpu"] or {}).get("cores"), "cores")],
        ["server memory", _amount((result["memory"] or {}).get("peak_mb"), "MB at most")],
        ["GPU memory", _amount((result["gpu_memory"] or {}).get("peak_mb"), "MB at most")],
        ["generator behind", _amount(result["generator_behind_s"], "s at most")],
    ]
    trials = [[str(streams), _amount(p95, "s"), verdict] for streams, p95, verdict in result.get("trials", [])]
    return [checks, delays, facts, *([[["streams", "p95", "verdict"], *trials]] if trials else [])]


def _plot(title: str, series: Sequence[Sequence[float]], labels: Sequence[str] = (), limit: float | None = None) -> str:
    from matplotlib.figure import Figure

    figure, points = Figure(figsize=(9, 2.6), layout="constrained"), np.array(series)
    axes = figure.subplots()
    axes.plot(points[:, 0] / 60, points[:, 1:], label=list(labels) or None)
    if limit is not None:
        axes.axhline(limit, color="#b3261e", linestyle=":", label="limit on p95")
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
    titles = {"memory": "Server memory, MB", "gpu_memory": "GPU memory, MB", "cpu": "Server CPU, cores"}
    plots += [_plot(title, result[name]["series"]) for name, title in titles.items() if result[name]]
    checks, *rest = map(_table, tables(result))
    plan = ", ".join(f"{name} {value:g}" for name, value in result["plan"].items() if value)
    verdict = escape(result["verdict"])
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        f"<title>Soak: {verdict}</title><style>{_STYLE}</style>"
        f'<h1>Soak test <span class="{verdict}">{verdict}</span></h1>'
        f"<p>{escape(result['server'])}<br>{plan}</p>{checks}{''.join(plots + rest)}</html>"
    )
