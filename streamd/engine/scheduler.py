"""Which streams step next, and together. A policy only: no I/O, threads or clock.

A step takes all the audio that its stream has waiting. Under load streams wait longer for a worker,
so their updates grow longer and fewer, which costs less for each second of audio: the cadence widens
and lag stays bounded.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from streamd.audio import SAMPLE_RATE

Owner = TypeVar("Owner")

_FINAL_HEAD_START_S = 0.5  # bounded, so that a client that flushes without end cannot starve the partials
_LONG_STEP_SAMPLES = 4 * SAMPLE_RATE


@dataclass(frozen=True, slots=True)
class Claim(Generic[Owner]):
    """A stream that is due a step."""

    owner: Owner
    samples: int
    closes: bool
    since_s: float
    ahead: bool  # whether it has had more than real time's share


def next_batch(claims: Sequence[Claim[Owner]], *, free_workers: int, max_batch: int, spare: bool) -> list[Claim[Owner]]:
    """The batch for one free worker. Streams that are ahead get it only if it is `spare`."""
    queue = sorted(claims, key=lambda claim: claim.since_s - _FINAL_HEAD_START_S * claim.closes)
    live = [claim for claim in queue if not claim.ahead]
    if not live:
        return queue[: min(max_batch, -(-len(queue) // free_workers))] if spare else []
    # A batch returns as a whole, so a long step would hold up the short ones.
    is_long = live[0].samples > _LONG_STEP_SAMPLES
    alike = [claim for claim in live if (claim.samples > _LONG_STEP_SAMPLES) == is_long]
    return alike[: min(max_batch, -(-len(alike) // free_workers))]
