"""What a soak does, and what it must hold."""

from dataclasses import dataclass

MAX_STREAMS = 4_096
LONG_RUN_S = 1_800
"""A shorter run is too noisy to show a trend, so it is judged on drift and memory only when limits are given."""


@dataclass(frozen=True)
class Plan:
    streams: int = 1
    duration_s: float = 600
    churn_s: float | None = None  # This is the mean life of a connection.
    jitter_s: float = 0
    burst_s: float = 0
    silence_s: float = 0.5  # This lies between recordings.
    drops: float = 0  # This share of the connections ends abruptly.
    deaf: int = 0  # These further clients never read.
    drain_s: float = 40  # A server may take this long to finish after the last audio.
    seed: int = 0
    revisions: bool = False  # Whether the streams ask for a second pass.
    turns: bool = False  # Whether they ask for the ends of turns.
    uploads: int = 0  # These further clients upload one recording after another.
    upload_s: float = 60  # This is the length of each upload.


@dataclass(frozen=True)
class Limits:
    p95_s: float = 2.0
    drift_percent: float | None = None
    growth_mb_per_hour: float | None = None
    error_percent: float | None = None
    refusals_allowed: bool = False
    revision_p95_s: float | None = None
