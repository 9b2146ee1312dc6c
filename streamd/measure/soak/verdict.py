"""Turns a run into figures, and the figures into a verdict."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import get_args

import numpy as np

from streamd.measure.scoring import Tally, Viewing, percentiles
from streamd.measure.soak import trends
from streamd.measure.soak.call import Call, Outcome
from streamd.measure.soak.plan import LONG_RUN_S, Limits
from streamd.measure.soak.playlist import FRAME_S, Playlist
from streamd.measure.soak.run import Run
from streamd.measure.soak.trends import Figures
from streamd.measure.soak.upload import Upload

MAX_BEHIND_S = 0.1
TOO_SHORT = "too short to judge"

_DRIFT_PERCENT, _GROWTH_MB_PER_HOUR = 20, 10
_REASONS_SHOWN = 5


def _outcomes(attempts: Sequence[Call | Upload]) -> dict[str, int]:
    counts = Counter(attempt.outcome for attempt in attempts)
    return {outcome: counts[outcome] for outcome in get_args(Outcome)}


def _errors(transcripts: Iterable[tuple[Playlist, str]]) -> Figures:
    tally = Tally()
    for script, text in transcripts:
        tally.add(Viewing([text]), script.reference(text), script.language, None)
    scores = tally.summary()
    return {name: scores[name] for name in ("errors", "reference_words", "error_rate")}


def _revisions(run: Run) -> Figures:
    """Revisions are few, so their drift is that of the median."""
    calls = [call for call in run.calls if call.is_scored]
    timed = [(call.began_s - run.began_s + at_s, wait_s) for call in run.calls for at_s, wait_s in call.revision_s]
    times_s, delays_s = np.array(timed, np.float64).reshape(-1, 2).T
    return {
        "finals": sum(len(call.finals) for call in run.calls),
        "revised": len(timed),
        "outcomes": run.second_pass,
        **_errors((call.script, " ".join(text for _, text in call.finals.values())) for call in calls),
        "delay_s": percentiles(delays_s),
        "drift": trends.drift(times_s, delays_s, run.plan.duration_s, percentile=50),
    }


def _uploads(run: Run) -> Figures:
    done = [upload for upload in run.uploads if upload.outcome == "done"]
    audio_s = sum(upload.script.frames for upload in done) * FRAME_S
    return {
        "requests": _outcomes(run.uploads),
        "audio_s": round(audio_s, 1),
        "times_real_time": round(audio_s / run.plan.duration_s, 2),
        "wait_s": percentiles([upload.lasted_s for upload in done]),
        **_errors((upload.script, upload.text) for upload in done),
    }


def summarise(run: Run) -> Figures:
    """No transcript is part of it."""
    tally, duration_s, calls = Tally(), run.plan.duration_s, run.calls
    for call in calls:
        if call.is_scored:
            viewing = call.viewing()
            tally.add(viewing, call.script.reference(viewing.text), call.script.language, call.script.words())
    scores = tally.summary()
    waits = [call.speech_waits() for call in calls]
    sent_s = [call.began_s - run.began_s + due_s for call, (due_s, _) in zip(calls, waits, strict=True)]
    delays_s = np.concatenate([waits_s for _, waits_s in waits])
    wordless_frames = sum(len(call.speech_s) for call in calls) - len(delays_s)
    refusals_s = [call.lasted_s for call in calls if call.outcome == "refused"]
    attempts: list[Call | Upload] = [*calls, *run.uploads]
    failures = Counter(attempt.reason for attempt in attempts if attempt.outcome == "failed")
    return {
        "plan": asdict(run.plan),
        "delay_s": {
            "speech": percentiles(delays_s),
            "partial": percentiles(np.concatenate([call.partial_s for call in calls])),
            "word_shown": scores.pop("shown_s"),
            "word_fixed": scores.pop("fixed_s"),
            "final": percentiles(np.concatenate([call.final_s for call in calls])),
            "turn": percentiles(np.concatenate([call.turn_s for call in calls])),
        },
        "drift": trends.drift(np.concatenate(sent_s), delays_s, duration_s, percentile=95),
        **scores,
        "models": dict(sum((call.models for call in calls), Counter[str]())),
        "revisions": _revisions(run) if run.plan.revisions else None,
        "uploads": _uploads(run) if run.plan.uploads else None,
        "lost_audio_s": round(sum(call.lost_s() for call in calls), 2),
        "wordless_s": round(wordless_frames * FRAME_S, 2),
        "connections": _outcomes(calls),
        "failures": dict(failures.most_common(_REASONS_SHOWN)),
        "slowest_refusal_s": round(max(refusals_s), 3) if refusals_s else None,
        "cpu": trends.cpu(run.server["cpu_s"]),
        "memory": trends.memory(run.server["memory_bytes"], duration_s),
        "gpu_memory": trends.memory(run.server["gpu_memory_bytes"], duration_s),
        "generator_behind_s": round(run.behind_s, 3),
    }


def _check(name: str, value: float | None, unit: str, limit: float | None, note: str = "") -> Figures:
    """A limit on a figure that could not be measured is missed."""
    passed = None if limit is None else bool(value is not None and value <= limit)
    return {"name": name, "value": value, "unit": unit, "limit": limit, "passed": passed, "note": note}


def judge(figures: Figures, limits: Limits) -> Figures:
    """The first check is always that of the speech delay."""
    is_long = figures["plan"]["duration_s"] >= LONG_RUN_S

    def trend(name: str, value: float | None, unit: str, limit: float | None, default: float) -> Figures:
        if limit is not None or value is None:
            return _check(name, value, unit, limit)
        return _check(name, value, unit, default) if is_long else _check(name, None, unit, None, TOO_SHORT)

    def growth(name: str, memory: Figures | None) -> Figures:
        return trend(name, trends.hourly_growth(memory), "MB/h", limits.growth_mb_per_hour, _GROWTH_MB_PER_HOUR)

    most_refused = None if limits.refusals_allowed else 0
    checks = [
        _check("speech delay p95", (figures["delay_s"]["speech"] or {}).get("p95"), "s", limits.p95_s),
        trend("drift of p95", figures["drift"]["percent"], "%", limits.drift_percent, _DRIFT_PERCENT),
        growth("memory growth", figures["memory"]),
    ]
    if figures["gpu_memory"]:
        checks.append(growth("GPU memory growth", figures["gpu_memory"]))
    checks += [
        _check("lost audio", figures["lost_audio_s"], "s", 0),
        _check("error rate", figures["error_rate"], "%", limits.error_percent),
        _check("failed streams", figures["connections"]["failed"], "", 0),
        _check("refused streams", figures["connections"]["refused"], "", most_refused),
    ]
    if revisions := figures["revisions"]:
        checks += [
            _check("revision delay p95", (revisions["delay_s"] or {}).get("p95"), "s", limits.revision_p95_s),
            trend("drift of revision p50", revisions["drift"]["percent"], "%", limits.drift_percent, _DRIFT_PERCENT),
            _check("error rate, revised", revisions["error_rate"], "%", limits.error_percent),
        ]
    elif limits.revision_p95_s is not None:
        checks.append(_check("revision delay p95", None, "s", limits.revision_p95_s))
    if uploads := figures["uploads"]:
        checks += [
            _check("failed uploads", uploads["requests"]["failed"], "", 0),
            _check("refused uploads", uploads["requests"]["refused"], "", most_refused),
        ]
    verdict = "fail" if any(each["passed"] is False for each in checks) else "pass"
    if figures["generator_behind_s"] >= MAX_BEHIND_S:
        verdict = "not valid"
    return {"verdict": verdict, "checks": checks, "limits": asdict(limits)}
