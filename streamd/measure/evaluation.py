"""Error rate, word delay, flicker and cost over a manifest."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from streamd.audio import SAMPLE_RATE
from streamd.config import Settings
from streamd.engine.loading import Loaded
from streamd.engine.stream.notices import Notice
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
) -> tuple[dict[str, object], list[dict[str, str]]]:
    """The figures, and each recording's transcript. `language` overrides the manifest's."""
    tally, revised, transcripts = Tally(), Tally(), []
    revision_delays_s: list[float] = []
    audio_s = cpu_s = 0.0
    for item in items:
        samples, started_s = item.samples(), time.process_time()
        asked = language or item.language or settings.language
        watched = _Watched()
        for at_s, event in replay(loaded, settings, samples, asked, partials=partials, second=second):
            watched.take(at_s, event)
        cpu_s += time.process_time() - started_s
        audio_s += len(samples) / SAMPLE_RATE
        spoken = item.language or watched.language
        tally.add(watched.viewing, item.text, spoken, item.words if partials else None)
        texts = {"reference": item.text, "text": watched.viewing.text}
        if second:
            newest = Viewing(list(watched.newest.values()))
            revised.add(newest, item.text, spoken, None)
            revision_delays_s += watched.revision_delays_s
            texts["revised"] = newest.text
        transcripts.append({"audio": str(item.audio), **texts, "language": watched.language})
    figures = {"model": loaded.model.name, "recordings": len(transcripts), **tally.summary()}
    if second:
        figures |= {"refine_model": second.model.name, "revised_errors": revised.errors}
        figures |= {"revised_error_rate": revised.summary()["error_rate"], "revision_s": percentiles(revision_delays_s)}
    figures |= {"audio_s": round(audio_s, 1), "cpu_per_audio_s": round(cpu_s / audio_s, 3) if audio_s else 0.0}
    return figures, transcripts


@dataclass
class _Watched:
    """What one recording's events came to."""

    viewing: Viewing = field(default_factory=Viewing)
    language: str = "en"
    newest: dict[int, str] = field(default_factory=dict)  # Each segment's text, after any revision.
    revision_delays_s: list[float] = field(default_factory=list)
    _finals_s: dict[int, float] = field(default_factory=dict)

    def take(self, at_s: float, event: Notice) -> None:
        if isinstance(event, Partial):
            self.viewing.partial(at_s, event.text, event.stable)
        elif isinstance(event, Final):
            self.viewing.final(at_s, event.text)
            self.language, self.newest[event.segment], self._finals_s[event.segment] = event.language, event.text, at_s
        elif isinstance(event, Revision):
            self.newest[event.segment] = event.text
            self.revision_delays_s.append(at_s - self._finals_s[event.segment])
