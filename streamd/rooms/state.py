"""What a viewer is told about a room's talk."""

from enum import StrEnum

from streamd.rooms.pulse import INTERRUPTION_S, SILENT_S
from streamd.rooms.stores.contract import Store


class State(StrEnum):
    WAITING = "waiting"
    LIVE = "live"
    INTERRUPTED = "interrupted"
    ENDED = "ended"


async def state_of_talk(store: Store, room: str) -> State | None:
    """None if no talk is under way. The room's captions then tell `WAITING` from `ENDED`."""
    before, has_publisher, pulse = await store.pulse(room), await store.has_publisher(room), await store.pulse(room)
    if has_publisher and (pulse is None or pulse.age_s < SILENT_S):
        return State.LIVE
    # A talk that began or ended between these reads was not interrupted.
    return State.INTERRUPTED if before and pulse and pulse.age_s < INTERRUPTION_S else None


def state_at_rest(segments: int) -> State:
    return State.ENDED if segments else State.WAITING
