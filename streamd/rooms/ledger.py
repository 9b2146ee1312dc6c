"""The changes that can be made to a room's log, the same way in every store.

Each reads the log, decides, and puts one caption. It starts again if someone else has written in between.
"""

import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import replace

from streamd.errors import StreamdError
from streamd.events import Final, Gap, Revision, Speakers
from streamd.rooms.captions import Caption, Entry, Head, Write, not_yet_held, placed
from streamd.rooms.changes import added, corrected, relabelled, revised, without_leakage
from streamd.rooms.stores.contract import Reader, Store

MAX_LOOKBACK = 1_024
"""How many of a room's last captions are searched for a publisher's own."""

_CLOCK_SKEW_S = 60
_FRESH_PULSE_S = 2


class ChangedError(StreamdError):
    """A caption's text is no longer the one that an editor began from."""

    def __init__(self, present: Caption) -> None:
        super().__init__("someone else has changed this caption")
        self.present = present


async def newest(log: Reader, room: str, head: Head) -> Caption | None:
    found = await log.captions(room, head.segments - 1, head.segments) if head.segments else []
    return found[0] if found else None


async def _backwards(log: Reader, room: str, head: Head) -> AsyncGenerator[Caption, None]:
    """The first caption is usually the only one wanted, so the reads start small."""
    end, size, floor = head.segments, 1, max(0, head.segments - MAX_LOOKBACK)
    while end > floor:
        first = max(floor, end - size)
        for caption in reversed(await log.captions(room, first, end)):
            yield caption
        end, size = first, min(4 * size, 64)


async def spoken_by(
    log: Reader, room: str, head: Head, publisher: str, began_at: float | None, far_enough: Callable[[Caption], bool]
) -> list[Caption]:
    """A publisher's newest captions, back to one that is `far_enough`, oldest first.

    `began_at` is the Unix time at which the publisher began. It saves searching through earlier talks.
    """
    found: list[Caption] = []
    async with aclosing(_backwards(log, room, head)) as captions:
        async for caption in captions:
            if caption.publisher == publisher:
                found.append(caption)
                if far_enough(caption):
                    break
            elif began_at is not None and not caption.hole and (caption.at or 0) < began_at - _CLOCK_SKEW_S:
                break
    return found[::-1]


async def record(log: Store, write: Write) -> None:
    """It is safe to repeat a write, and to write a final whose audio an earlier one of that publisher has covered."""
    began_at = None if write.at is None else write.at - write.span[0]
    while True:
        head = await log.head(write.room)
        held = await spoken_by(log, write.room, head, write.publisher, began_at, lambda c: c.reach_s <= write.span[0])
        spoken = [each for each in held if each.is_spoken]
        if isinstance(write.event, Final):
            is_last = held and held[-1].final.segment + 1 == head.segments
            last = held[-1] if is_last else await newest(log, write.room, head)
            reach_s = held[-1].reach_s if held else 0.0
            if write.hole:
                if any((each.hole, each.span) == (write.hole, write.span) for each in held):
                    return
                mark = placed(head, last, write, write.event, write.at, reach_s)
                caption = replace(mark, reach_s=reach_s, hole=write.hole)  # A mark covers no audio, so the reach stays.
            elif final := not_yet_held(write.event, spoken):
                at = None if began_at is None else round(began_at + final.start, 3)
                caption = placed(head, last, write, final, at, reach_s)
            else:
                return
        elif changed := _changed_by_model(head, spoken, write.event, write):
            caption = changed
        else:
            return
        if await log.put(write.room, head, caption):
            return


def _changed_by_model(head: Head, own: list[Caption], event: Revision | Speakers | Gap, write: Write) -> Caption | None:
    """A model revises a text once, may relabel it often, and does neither after an editor has."""
    if isinstance(event, Gap):
        leaky = next((each for each in own if each.span == write.span and each.by != "editor"), None)
        return leaky and without_leakage(head, leaky, event)
    segment = event.segment if isinstance(event, Revision) else next(iter(event.segments))
    if not (target := next((each for each in own if (each.own_segment, each.span) == (segment, write.span)), None)):
        return None
    if isinstance(event, Revision):
        return None if target.by else revised(head, target, event)
    if target.voice_by == "editor" or target.final.speaker == event.segments[segment]:
        return None
    return relabelled(head, target, event.segments[segment], "model")


async def correct(
    log: Store, room: str, segment: int, text: str | None, *, was: str | None = None, speaker: int | None = None
) -> Entry | None:
    """None if the room has no such segment. Raises `ChangedError` unless its text is still what it `was`."""
    while True:
        head = await log.head(room)
        if not (found := await log.captions(room, segment, segment + 1)):
            return None
        caption = found[0]
        if was is not None and was.split() != caption.final.text.split():
            raise ChangedError(caption)
        if text is not None:
            caption = corrected(head, caption, text)
        if speaker is not None:
            caption = relabelled(head, caption, speaker, "editor")
        if await log.put(room, head, caption, by="editor"):
            return Entry(caption.last_seq, caption)


async def add(log: Store, room: str, text: str) -> Entry:
    """An editor's own caption, at the room's end."""
    pulse, now = await log.pulse(room), time.time()
    while True:
        last = await newest(log, room, head := await log.head(room))
        heard_at = None
        if pulse:
            # One speaker's times stop with their audio, and those of microphones go on.
            heard_at = now if pulse.age_s < _FRESH_PULSE_S or (last and last.mic) else pulse.heard_at
        if await log.put(room, head, caption := added(head, last, text, now, heard_at), by="editor"):
            return Entry(caption.seq, caption)


async def count_voices(log: Store, room: str) -> int:
    """One more than the highest voice that has a name, or has spoken lately."""
    if not (head := await log.head(room)).segments:
        return 0  # Any names were given for the voices that are about to speak.
    voices = {-1, *(await log.notes(room)).names}
    async with aclosing(_backwards(log, room, head)) as captions:
        voices |= {each.final.speaker async for each in captions if each.final.speaker is not None}
    return max(voices) + 1
