"""Error rate, word delay, flicker and cost over a manifest."""

import time
from collections import Counter
from collections.abc import Iterable
from typing import Any

from streamd.audio import SAMPLE_RATE
from streamd.config import Settings
from streamd.engine.loading import Loaded
from streamd.events import Final, Partial, Revision, Speakers
from streamd.measure.diarization import SpeakerTally
from streamd.measure.manifest import Item
from streamd.measure.replay import SpeakerRequest, replay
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
    speakers: SpeakerRequest | None = None,
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """The figures, and each recording's transcript. `language` overrides the manifest's."""
    tally, revised, transcripts = Tally(), Tally(), []
    revision_delays_s: list[float] = []
    finals: Counter[str] = Counter()
    first_labels, last_labels = SpeakerTally(), SpeakerTally()
    audio_s = cpu_s = 0.0
    for item in items:
        samples, started_s = item.samples(), time.process_time()
        asked = language or item.language or settings.language
        viewing, heard_in = Viewing(), "en"
        newest: dict[int, str] = {}  # Each segment's text, after any revision.
        finals_s: dict[int, float] = {}
        labelled: list[Final] = []
        better_labels: dict[int, int] = {}
        events = replay(
            loaded,
            settings,
            samples,
            asked,
            partials=partials,
            timed=timed,
            second=second,
            better=better,
            speakers=speakers,
        )
        for at_s, event in events:
            if isinstance(event, Partial):
                viewing.partial(at_s, event.text, event.stable)
            elif isinstance(event, Final):
                viewing.final(at_s, event.text)
                heard_in, newest[event.segment], finals_s[event.segment] = event.language, event.text, at_s
                finals[str(event.model)] += bool(event.text)
                if event.speaker is not None:
                    labelled.append(event)
            elif isinstance(event, Speakers):
                better_labels |= event.segments
            elif isinstance(event, Revision):
                newest[event.segment] = event.text
                revision_delays_s.append(at_s - finals_s[event.segment])
        cpu_s += time.process_time() - started_s
        audio_s += len(samples) / SAMPLE_RATE
        spoken = item.language or heard_in
        tally.add(viewing, item.text, spoken, item.words if partials else None)
        texts: dict[str, Any] = {"reference": item.text, "text": viewing.text}
        if second:
            corrected = Viewing(list(newest.values()))
            revised.add(corrected, item.text, spoken, None)
            texts["revised"] = corrected.text
        if speakers:
            first = {final.segment: final.speaker or 0 for final in labelled}
            last = first | better_labels
            texts["labels"] = {"first": len(set(first.values())), "last": len(set(last.values()))}
            texts["segments"] = [
                [each.start, each.end, each.speaker, last[each.segment], each.text] for each in labelled
            ]
            if item.turns:
                first_labels.add(item.turns, labelled, first)
                last_labels.add(item.turns, labelled, last)
        transcripts.append({"audio": str(item.audio), **texts, "language": heard_in})
    figures = {"model": (better or loaded).model.name, "recordings": len(transcripts), **tally.summary()}
    figures["finals"] = dict(finals)
    if second:
        figures |= {"refine_model": second.model.name, "revised_errors": revised.errors}
        figures |= {"revised_error_rate": revised.summary()["error_rate"], "revision_s": percentiles(revision_delays_s)}
    if speakers:
        figures["speakers"] = {"first": first_labels.summary(), "last": last_labels.summary()}
    figures |= {"audio_s": round(audio_s, 1), "cpu_per_audio_s": round(cpu_s / audio_s, 3) if audio_s else 0.0}
    return figures, transcripts
