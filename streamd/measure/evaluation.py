"""Error rate, word delay, flicker and cost over a manifest."""

import time
from collections.abc import Iterable

from streamd.audio import SAMPLE_RATE
from streamd.config import Settings
from streamd.engine.loading import Loaded
from streamd.events import Final, Partial
from streamd.measure.manifest import Item
from streamd.measure.replay import replay
from streamd.measure.scoring import Tally, Viewing


def evaluate(
    loaded: Loaded, settings: Settings, items: Iterable[Item], *, partials: bool, language: str | None
) -> tuple[dict[str, object], list[dict[str, str]]]:
    """The figures, and each recording's transcript. `language` overrides the manifest's."""
    tally, transcripts = Tally(), []
    audio_s = cpu_s = 0.0
    for item in items:
        samples, viewing = item.samples(), Viewing()
        asked, heard = language or item.language or settings.language, "en"
        started_s = time.process_time()
        for at_s, event in replay(loaded, settings, samples, asked, partials=partials):
            if isinstance(event, Partial):
                viewing.partial(at_s, event.text, event.stable)
            elif isinstance(event, Final):
                viewing.final(at_s, event.text)
                heard = event.language
        cpu_s += time.process_time() - started_s
        audio_s += len(samples) / SAMPLE_RATE
        tally.add(viewing, item.text, item.language or heard, item.words if partials else None)
        transcripts.append({"audio": str(item.audio), "reference": item.text, "text": viewing.text, "language": heard})
    cost = {"audio_s": round(audio_s, 1), "cpu_per_audio_s": round(cpu_s / max(audio_s, 1e-9), 3)}
    return {"model": loaded.model.name, "recordings": len(transcripts), **tally.summary(), **cost}, transcripts
