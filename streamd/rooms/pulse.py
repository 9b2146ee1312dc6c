"""The sign that a room's talk has begun and has not ended. It outlives the daemon, and holds no words or audio."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from pydantic import TypeAdapter

from streamd.rooms.captions import Span

SILENT_S = 6
"""With no audio for this long, a talk is interrupted."""

INTERRUPTION_S = 602
"""An interrupted talk ends after ten minutes. The pulse of a daemon that was killed is up to a second too old."""


@dataclass(frozen=True, slots=True)
class Handover:
    """What another daemon needs to carry one publisher's talk on."""

    publisher: str
    began_at: float
    muted: tuple[Span, ...] = ()  # These parts of its audio, since its last final, held another microphone's voice.


@dataclass(frozen=True, slots=True)
class Pulse:
    heard_at: float  # This is the Unix time of the newest audio from any publisher.
    seats: Mapping[str, Handover] = field(default_factory=dict)  # The key is a microphone's name, or is empty.

    @property
    def age_s(self) -> float:
        return time.time() - self.heard_at


PULSE = TypeAdapter(Pulse)
