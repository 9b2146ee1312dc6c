"""Plays a recording to the engine at its own pace, on a simulated clock.

The clock advances by the real time of each step, so the delays are those of one live stream.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal, NamedTuple

from streamd.audio import SAMPLE_RATE, Floats
from streamd.config import Settings
from streamd.engine.core import Core
from streamd.engine.loading import Loaded
from streamd.engine.scheduling.ensemble import Role
from streamd.engine.stream.notices import Notice
from streamd.engine.stream.options import Passes, StreamOptions
from streamd.events import Done
from streamd.measure.simulation import Simulation, no_time, real_time
from streamd.models.speakers.embedding import Embedder

FRAME_SAMPLES = 640


class SpeakerRequest(NamedTuple):
    voices: int | Literal["auto"]
    embedder: Embedder


def replay(
    loaded: Loaded,
    settings: Settings,
    samples: Floats,
    language: str,
    *,
    partials: bool,
    timed: bool = True,
    second: Loaded | None = None,
    better: Loaded | None = None,
    speakers: SpeakerRequest | None = None,
) -> Iterator[tuple[float, Notice]]:
    """Each event, with the time at which it would arrive. Unless `timed`, steps take no time, and runs repeat.

    With a `second` model, the finals are revised. A `better` one writes all that it can.
    """
    core = Core(loaded, settings)
    for role, further in {Role.REFINE: second, Role.BETTER: better}.items():
        if further:
            core.start(role, further)
    options = StreamOptions(language, partials=partials, passes=Passes.BOTH if second else Passes.FIRST)
    if speakers:
        core.start_labelling(speakers.embedder)
        options = replace(options, speakers=speakers.voices, relabels=True)
    yield from play(core, options, samples, FRAME_SAMPLES if partials else SAMPLE_RATE, timed=timed)


def play(
    core: Core, options: StreamOptions, samples: Floats, frame_samples: int, *, timed: bool
) -> Iterator[tuple[float, Notice]]:
    """The same for any kind of stream, on a core that has its models."""
    simulation = Simulation(core, real_time if timed else no_time)
    stream, arrived = core.open(options, 0), 0
    while not stream.is_closed:
        arrived += frame_samples
        for _, event in simulation.run_until(arrived / SAMPLE_RATE):
            if not isinstance(event, Done):
                yield simulation.now_s, event
        while (first := stream.received_samples) < min(arrived, len(samples)) and stream.has_room_for_audio():
            core.write(stream, samples[first : first + frame_samples])
        if stream.received_samples == len(samples):
            core.mark(stream, Done())
    if stream.error:
        raise stream.error
