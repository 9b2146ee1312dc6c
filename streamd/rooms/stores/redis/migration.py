"""Moves rooms of formats 1 and 2 into format 3, each in one transaction that also deletes its old keys."""

import json
from typing import cast

from streamd.events import Final, from_json
from streamd.rooms.captions import Caption, Head
from streamd.rooms.holes import appended, made_whole
from streamd.rooms.stores.redis.log import CAPTION, KEYS, RedisLog, new_salt

_FORMAT = "streamd:format"  # It is set once every room has been moved.
_FINALS_1 = "streamd:1:finals:"
_ROOMS_2, _EPOCHS_2, _CAPTIONS_2, _LOG_2 = (f"streamd:2:{name}" for name in ("rooms", "epochs", "captions:", "log:"))
_MOVE_EPOCHS = """
local epochs = redis.call('hgetall', KEYS[1])
for i = 1, #epochs, 2 do redis.call('hsetnx', KEYS[2], epochs[i], ARGV[1] .. ' ' .. epochs[i + 1]) end
redis.call('del', KEYS[1])"""


async def migrate(log: RedisLog) -> None:
    if await log.command("EXISTS", _FORMAT):
        return
    await log.command("EVAL", _MOVE_EPOCHS, 2, _EPOCHS_2, KEYS, new_salt())
    rooms = {*await log.command("HKEYS", _ROOMS_2), *await log.names(_CAPTIONS_2), *await log.names(_FINALS_1)}
    for room in rooms:
        while not await _move(log, room):
            pass
    await log.command("SET", _FORMAT, 3)


async def _move(log: RedisLog, room: str) -> bool:
    """False if the room has changed meanwhile. Another daemon may be moving it too, so the head is read first."""
    if (head := await log.head(room)).segments:
        return True
    reach = json.loads(await log.command("HGET", _ROOMS_2, room) or "{}")
    fields = await log.command("HGETALL", _CAPTIONS_2 + room)
    finals = await _format_1(log, room, fields.pop("imported", ""))
    old_head = Head(seq=reach.get("seq", 0), segments=reach.get("segments", 0))
    captions = made_whole(map(CAPTION.validate_json, fields.values()), old_head)
    captions += appended(finals, old_head.including(captions), captions[-1] if captions else None)
    if not captions:
        return True
    old_keys = (_ROOMS_2, _CAPTIONS_2 + room, _LOG_2 + room, _FINALS_1 + room)
    updated_at = None if finals else reach.get("updated_at")
    return await log.save(room, head, captions, head.including(captions), updated_at=updated_at, old_keys=old_keys)


async def _format_1(log: RedisLog, room: str, last_copied: str) -> list[Caption]:
    """The finals that format 2 had not copied. It named the last one by its id and its `speaker`."""
    rows = await log.command("XRANGE", _FINALS_1 + room, "-", "+")
    names = [f"{number} {fields['speaker']}" for number, fields in rows]
    captions = []
    for _, fields in rows[names.index(last_copied) + 1 if last_copied in names else 0 :]:
        final, offset_s = cast(Final, from_json(fields["message"])), float(fields["offset_s"])
        span = (round(final.start - offset_s, 3), round(final.end - offset_s, 3))
        captions.append(Caption(final, 0, None, fields["speaker"], int(fields["own_segment"]), span, offset_s, span[1]))
    return captions
