"""Error rate, word delay, flicker and cost over a manifest."""

import time
from collections import Counter
from collections.abc import Iterable
from typing import Any

from streamd.audio import SAMPLE_RATE
from streamd.config import Settings
from streamd.engine.loading import Loaded
from streamd.events import Final, Partial, Revision
from streamd.measure.manifest import Item
from streamd.measure.replay import replay
from streamd.measure.scoring import Tally, Viewing, percentiles


def evaluate(
    loaded: Loaded,
    settings: Settings,
    items: Iterable[Item],
    *,
    partials: bool,
    language: str | None,
    second: Loaded | None = None,
    better: Loaded | None = None,
    timed: bool = True,
) -> tuple[dict[str, Any], list[dict[str, str]]]:
    """The figures, and each recording's transcript. `language` overrides the manifest's."""
    tally, revised, transcripts = Tally(), Tally(), []
    revision_delays_s: list[float] = []
    finals: Counter[str] = Counter()
    audio_s = cpu_s = 0.0
    for item in items:
        samples, started_s = item.samples(), time.process_time()
        asked = language or item.language or settings.language
        viewing, heard_in = Viewing(), "en"
        newest: dict[int, str] = {}  # Each segment's text, after any revision.
        finals_s: dict[int, float] = {}
        events = replay(loaded, settings, samples, asked, partials=partials, timed=timed, second=second, better=better)
        for at_s, event in events:
            if isinstance(event, Partial):
                viewing.partial(at_s, event.text, event.stable)
            elif isinstance(event, Final):
                viewing.final(at_s, event.text)
                heard_in, newest[event.segment], finals_s[event.segment] = event.language, event.text, at_s
                finals[str(event.model)] += bool(event.text)
            elif isinstance(event, Revision):
                newest[event.segment] = event.text
                revision_delays_s.append(at_s - finals_s[event.segment])
        cpu_s += time.process_time() - started_s
        audio_s += len(samples) / SAMPLE_RATE
        spoken = item.language or heard_in
        tally.add(viewing, item.text, spoken, item.words if partials else None)
        texts = {"reference": item.text, "text": viewing.text}
        if second:
            corrected = Viewing(list(newest.values()))
            revised.add(corrected, item.text, spoken, None)
            texts["revised"] = corrected.text
        transcripts.append({"audio": str(item.audio), **texts, "language": heard_in})
    figures = {"model": (better or loaded).model.name, "recordings": len(transcripts), **tally.summary()}
    figures["finals"] = dict(finals)
    if second:
        figures |= {"refine_model": second.model.name, "revised_errors": revised.errors}
        figures |= {"revised_error_rate": revised.summary()["error_rate"], "revision_s": percentiles(revision_delays_s)}
    figures |= {"audio_s": round(audio_s, 1), "cpu_per_audio_s": round(cpu_s / audio_s, 3) if audio_s else 0.0}
    return figures, transcripts
