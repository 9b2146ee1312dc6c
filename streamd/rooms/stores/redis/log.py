"""The rooms' logs and their publishers' leases in Redis. Every change is one script, and so is all or nothing."""

import json
import secrets
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, cast

from pydantic import TypeAdapter

from streamd.rooms.captions import FIRST_EPOCH, Caption, Entry, Head
from streamd.rooms.notes import Notes
from streamd.rooms.pulse import PULSE, Pulse
from streamd.rooms.stores.contract import Listing, digest, unread
from streamd.rooms.stores.redis.client import RedisClient

LEASE_MS = 6_000
CAPTION = TypeAdapter(Caption)
KEYS = "streamd:3:keys"

_ROOMS = "streamd:3:rooms"
_CAPTIONS, _LOG, _NOTES, _LEASE = (f"streamd:3:{name}:" for name in ("captions", "log", "notes", "speaker"))
_PULSE = "streamd:3:talk:"
_PULSE_S = 3_600  # A pulse expires this long after its audio, so its age needs no two daemons' clocks to agree.
_READ_PULSE = "return {redis.call('pttl', KEYS[1]), redis.call('get', KEYS[1])}"

_HOLD = """
local holder = redis.call('get', KEYS[1])
if holder and string.match(holder, '%S*') ~= string.match(ARGV[1], '%S*') then return holder end
if ARGV[2] == '0' then redis.call('del', KEYS[1]) else redis.call('set', KEYS[1], ARGV[1], 'px', ARGV[2]) end
return ARGV[1]"""
_RESTORE_KEYS = """
for i = 1, #ARGV, 2 do
    local stored = redis.call('hget', KEYS[1], ARGV[i]) or '0000000000000'
    if tonumber(string.sub(stored, 1, 13)) < tonumber(string.sub(ARGV[i + 1], 1, 13)) then
        redis.call('hset', KEYS[1], ARGV[i], ARGV[i + 1])
    end
end"""
# The scripts that follow are about one room, and begin with these names.
_ROOM = f"""
local rooms, keys, captions, log, notes, name, digest = KEYS[1], KEYS[2], KEYS[3], KEYS[4], KEYS[5], ARGV[1], ARGV[2]
local salt, epoch = string.match(redis.call('hget', keys, digest) or ' {FIRST_EPOCH}', '(%S*) (%S*)')
local function set_key(new_salt, new_epoch)
    local ms = math.max(tonumber(string.sub(new_salt, 1, 13)), (tonumber(string.sub(salt, 1, 13)) or 0) + 1)
    redis.call('hset', keys, digest, string.format('%013.0f', ms) .. string.sub(new_salt, 14) .. ' ' .. new_epoch)
end
"""
_HEAD = "return {salt, epoch, redis.call('hget', rooms, name), redis.call('hlen', captions), redis.call('zcard', log)}"
_ENTRIES = """
local places, found = redis.call('zrangebyscore', log, ARGV[3], '+inf', 'withscores', 'limit', 0, ARGV[4]), {}
for i = 1, #places, 2 do
    table.insert(found, {places[i + 1], redis.call('hget', captions, string.match(places[i], '%d+'))})
end
return found"""
_SAVE = """
local reach = redis.call('hget', rooms, name)
if epoch ~= ARGV[3] or (reach and cjson.decode(reach).seq or 0) ~= tonumber(ARGV[4]) then return 'moved' end
local function revision(caption) return tonumber(caption.revised_seq) or 0 end
local function is_mark(caption) return caption.hole == 'captions' and caption.final.text == '' end
for i = 6, #ARGV, 4 do
    local stored = redis.call('hget', captions, ARGV[i])
    if stored then
        local old, new = cjson.decode(stored), cjson.decode(ARGV[i + 1])
        local is_later_copy = old.seq == new.seq and old.speaker == new.speaker and revision(old) <= revision(new)
        if not (is_later_copy or is_mark(old)) then return is_mark(new) and 'moved' or 'unread' end
    end
end
redis.call('hset', rooms, name, ARGV[5])
for i = 6, #ARGV, 4 do
    redis.call('hset', captions, ARGV[i], ARGV[i + 1])
    redis.call('zadd', log, ARGV[i + 2], 'final:' .. ARGV[i])
    if ARGV[i + 3] == '' then
        redis.call('zrem', log, 'revision:' .. ARGV[i])
    else
        redis.call('zadd', log, ARGV[i + 3], 'revision:' .. ARGV[i])
    end
end
if KEYS[6] then
    redis.call('hdel', KEYS[6], name)
    redis.call('del', unpack(KEYS, 7))
end
return 'saved'"""
_DELETE = """
local found = redis.call('del', captions, log, notes) + redis.call('hdel', rooms, name)
set_key(ARGV[3], ARGV[4])
return found"""
_SET_NOTE = """
if ARGV[4] == '' then redis.call('hdel', notes, ARGV[3]) else redis.call('hset', notes, ARGV[3], ARGV[4]) end
if redis.call('exists', captions) == 0 then redis.call('hsetnx', rooms, name, ARGV[5]) end"""
_RENEW_KEY = "set_key(ARGV[3], epoch)"


def packed(caption: Caption) -> bytes:
    return CAPTION.dump_json(caption, by_alias=True)


def new_salt() -> str:
    """It begins with 13 digits of milliseconds, so that of two salts the later is the greater."""
    return f"{time.time_ns() // 1_000_000:013}{secrets.token_hex(8)}"


class RedisLog(RedisClient):
    async def _script(self, script: str, room: str, *arguments: object, more_keys: Sequence[str] = ()) -> Any:
        keys = (_ROOMS, KEYS, _CAPTIONS + room, _LOG + room, _NOTES + room, *more_keys)
        return await self.command("EVAL", _ROOM + script, len(keys), *keys, room, digest(room), *arguments)

    async def hold(self, room: str, holder: str, lease_ms: int = LEASE_MS) -> str:
        """Take or renew the room's lease, or end it with 0, unless it is another daemon's. Returns whose it is.

        A holder is a daemon's id, and then a space and the id of its publisher.
        """
        return str(await self.command("EVAL", _HOLD, 1, _LEASE + room, holder, lease_ms))

    async def holder(self, room: str) -> str | None:
        return cast(str | None, await self.command("GET", _LEASE + room))

    async def pulse(self, room: str) -> Pulse | None:
        left_ms, found = await self.command("EVAL", _READ_PULSE, 1, _PULSE + room)
        return replace(PULSE.validate_json(found), heard_at=time.time() - _PULSE_S + left_ms / 1_000) if found else None

    async def keep_pulse(self, room: str, pulse: Pulse | None) -> None:
        if pulse is None:
            await self.command("DEL", _PULSE + room)
        else:
            left_ms = max(round((_PULSE_S - max(0, pulse.age_s)) * 1_000), LEASE_MS)
            await self.command("SET", _PULSE + room, PULSE.dump_json(pulse), "PX", left_ms)

    async def notes(self, room: str) -> Notes:
        return Notes.of(await self.command("HGETALL", _NOTES + room))

    async def set_note(self, room: str, key: str, value: str) -> None:
        """A room that has only notes is listed too, so that retention finds it."""
        reach = {"seq": 0, "segments": 0, "holes": 0, "updated_at": time.time()}
        await self._script(_SET_NOTE, room, key, value, json.dumps(reach))

    async def inspect(self, room: str) -> tuple[Head, bool]:
        """The head, and whether the room's keys agree with it."""
        salt, epoch, reach, captions, entries = await self._script(_HEAD, room)
        seq, segments, holes = (json.loads(reach or "{}").get(name, 0) for name in ("seq", "segments", "holes"))
        return Head(epoch, seq, segments, salt, holes), captions == segments <= entries

    async def head(self, room: str) -> Head:
        return (await self.inspect(room))[0]

    async def captions(self, room: str, first: int, end: int) -> list[Caption]:
        found = await self.command("HMGET", _CAPTIONS + room, *range(first, end)) if first < end else []
        return [CAPTION.validate_json(each) for each in found if each]

    async def all_captions(self, room: str) -> dict[int, Caption]:
        found = await self.command("HGETALL", _CAPTIONS + room)
        return {int(segment): CAPTION.validate_json(each) for segment, each in found.items()}

    async def entries(self, room: str, after: int, count: int) -> list[Entry]:
        found = await self._script(_ENTRIES, room, f"({after}", count)
        return [Entry(int(seq), CAPTION.validate_json(caption)) for seq, caption in found if caption]

    async def rooms(self) -> list[Listing]:
        found = {name: json.loads(reach) for name, reach in (await self.command("HGETALL", _ROOMS)).items()}
        return [Listing(reach["updated_at"], name, reach["segments"]) for name, reach in found.items()]

    async def traces(self) -> set[str]:
        """The rooms of which anything is left."""
        return {*await self.command("HKEYS", _ROOMS), *await self.names(_CAPTIONS)}

    async def save(
        self,
        room: str,
        head: Head,
        captions: Sequence[Caption],
        new_head: Head,
        *,
        updated_at: float | None = None,
        old_keys: Sequence[str] = (),
    ) -> bool:
        """False if the room has moved on from `head`. A caption gives way only to a later copy of itself.

        The room is also taken out of the hash that is the first of `old_keys`, and the others are deleted.
        """
        reach = {"seq": new_head.seq, "segments": new_head.segments, "holes": new_head.holes}
        rows = [(each.final.segment, packed(each), each.seq, each.revised_seq or "") for each in captions]
        arguments = (head.epoch, head.seq, json.dumps({**reach, "updated_at": updated_at or time.time()}))
        outcome = await self._script(_SAVE, room, *arguments, *chain.from_iterable(rows), more_keys=old_keys)
        if outcome == "unread":
            raise unread()
        return bool(outcome == "saved")

    async def delete(self, room: str) -> bool:
        await self.keep_pulse(room, None)
        return bool(await self._script(_DELETE, room, new_salt(), secrets.token_hex(8)))

    async def renew_key(self, room: str) -> None:
        await self._script(_RENEW_KEY, room, new_salt())

    async def keys(self) -> dict[str, Head]:
        """The salt and the epoch of each room that has a salt, by the digest of its name."""
        found = {key: value.split() for key, value in (await self.command("HGETALL", KEYS)).items()}
        return {key: Head(epoch, salt=salt) for key, (salt, epoch) in found.items()}

    async def restore_keys(self, heads: Mapping[str, Head]) -> None:
        """Takes what `keys` gave. A later salt stays."""
        pairs = ((key, f"{head.salt} {head.epoch}") for key, head in heads.items())
        await self.command("EVAL", _RESTORE_KEYS, 1, KEYS, *chain.from_iterable(pairs))
