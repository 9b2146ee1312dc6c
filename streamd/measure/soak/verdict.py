"""Turns a run into figures, and the figures into a verdict."""

from collections import Counter
from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamd.measure.scoring import Tally, percentiles
from streamd.measure.soak.plan import LONG_RUN_S, Limits
from streamd.measure.soak.run import Run

MAX_BEHIND_S = 0.1
_DRIFT_PERCENT, _GROWTH_MB_PER_HOUR = 20, 10
_PARTS = 6  # the first is the warm-up; drift compares it with the last
_POINTS = 60

Series = NDArray[np.float64]
Figures = dict[str, Any]


def _p95(values: Series) -> float | None:
    return round(float(np.percentile(values, 95)), 3) if len(values) else None


def _speech_delays(run: Run) -> tuple[Series, Series]:
    """When each frame of speech was due, and its delay."""
    sent = [call.began_s - run.began_s + call.due_s[call.script.voiced[: len(call.speech_s)]] for call in run.calls]
    return np.concatenate(sent), np.concatenate([call.speech_s for call in run.calls])


def _memory(samples: list[tuple[float, float]], duration_s: float) -> Figures | None:
    if not samples:
        return None
    times_s, megabytes = (np.array(samples) / (1, 1e6)).T
    warm = (times_s >= duration_s / _PARTS) & (times_s <= duration_s)
    growth = round(np.polyfit(times_s[warm], megabytes[warm], 1)[0] * 3600, 1) if warm.sum() > 2 else None
    series = np.c_[times_s, megabytes].round(1).tolist()
    return {"peak_mb": round(megabytes.max(), 1), "growth_mb_per_hour": growth, "series": series}


def _cpu(samples: list[tuple[float, float]]) -> Figures | None:
    if len(samples) < 2:
        return None
    times_s, used_s = np.array(samples).T
    series = np.c_[times_s[1:], np.diff(used_s) / np.diff(times_s)].round(2).tolist()
    return {"cores": round(np.ptp(used_s) / np.ptp(times_s), 2), "series": series}


def summarise(run: Run) -> Figures:
    """No transcript is part of it."""
    tally, duration_s = Tally(), run.plan.duration_s
    for call in run.calls:
        if call.manner == "polite" and call.outcome != "refused":
            viewing = call.viewing()
            tally.add(viewing, call.script.reference(viewing.text), call.script.language, call.script.words())
    sent_s, delays_s = _speech_delays(run)
    first, last = _p95(delays_s[sent_s < duration_s / _PARTS]), _p95(delays_s[sent_s > duration_s * (1 - 1 / _PARTS)])
    step_s = max(1, duration_s / _POINTS)
    bins = (sent_s // step_s).astype(int)
    outcomes = Counter(call.outcome for call in run.calls)
    refusals_s = [call.lasted_s for call in run.calls if call.outcome == "refused"]
    scores = tally.summary()
    return {
        "plan": asdict(run.plan),
        "delay_s": {
            "speech": percentiles(delays_s),
            "partial": percentiles(np.concatenate([call.partial_s for call in run.calls])),
            "word_shown": scores.pop("shown_s"),
            "word_fixed": scores.pop("fixed_s"),
            "final": percentiles(np.concatenate([call.final_s for call in run.calls])),
        },
        "drift": {
            "first_p95_s": first,
            "last_p95_s": last,
            "percent": round(100 * (last / first - 1), 1) if first and last else None,
            "series": [
                [(part + 0.5) * step_s, *np.percentile(delays_s[bins == part], [50, 95, 100]).round(3).tolist()]
                for part in np.unique(bins).tolist()
            ],
        },
        **scores,
        "lost_audio_s": round(sum(call.lost_s() for call in run.calls), 2),
        "connections": {name: outcomes[name] for name in ("done", "abandoned", "refused", "failed")},
        "failures": dict(Counter(call.reason for call in run.calls if call.outcome == "failed").most_common(5)),
        "slowest_refusal_s": round(max(refusals_s), 3) if refusals_s else None,
        "cpu": _cpu(run.server["cpu_s"]),
        "memory": _memory(run.server["memory_bytes"], duration_s),
        "gpu_memory": _memory(run.server["gpu_memory_bytes"], duration_s),
        "generator_behind_s": round(run.behind_s, 3),
    }


def judge(figures: Figures, limits: Limits) -> Figures:
    """A limit that was asked for, on a figure that could not be measured, is missed."""
    long, checks = figures["plan"]["duration_s"] >= LONG_RUN_S, []

    def check(name: str, value: float | None, unit: str, limit: float | None, default: float | None = None) -> None:
        if limit is None and long and value is not None:
            limit = default
        passed = None if limit is None else bool(value is not None and value <= limit)
        checks.append({"name": name, "value": value, "unit": unit, "limit": limit, "passed": passed})

    check("speech delay p95", (figures["delay_s"]["speech"] or {}).get("p95"), "s", limits.p95_s)
    check("drift of p95", figures["drift"]["percent"], "%", limits.drift_percent, _DRIFT_PERCENT)
    for name in ("memory", "gpu_memory")[: 1 + bool(figures["gpu_memory"])]:
        growth = (figures[name] or {}).get("growth_mb_per_hour")
        check(f"{name.replace('gpu_', 'GPU ')} growth", growth, "MB/h", limits.growth_mb_per_hour, _GROWTH_MB_PER_HOUR)
    check("lost audio", figures["lost_audio_s"], "s", 0)
    check("error rate", figures["error_rate"], "%", limits.error_percent)
    check("failed streams", figures["connections"]["failed"], "", 0)
    check("refused streams", figures["connections"]["refused"], "", None if limits.refusals_allowed else 0)
    verdict = "fail" if any(each["passed"] is False for each in checks) else "pass"
    return {"verdict": "not valid" if figures["generator_behind_s"] >= MAX_BEHIND_S else verdict, "checks": checks}
