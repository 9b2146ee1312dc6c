"""The rooms' logs and their speakers' leases in Redis. Every change is one script, and so is all or nothing."""

import json
import secrets
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, cast

from pydantic import TypeAdapter
from redis import RedisError
from redis.asyncio import BlockingConnectionPool, Redis
from redis.exceptions import (
    AuthenticationError,
    ClusterCrossSlotError,
    ClusterDownError,
    MovedError,
    NoPermissionError,
    OutOfMemoryError,
    ReadOnlyError,
    ResponseError,
)

from streamd.errors import SettingsError, StorageError, one_line
from streamd.server.rooms.captions import FIRST_EPOCH, Caption, Entry, Head
from streamd.server.rooms.store import Listing, digest

TIMEOUT_S = 2
LEASE_MS = 6_000
FORMAT_1_FINALS = "streamd:1:finals:"

_LEASE = "streamd:1:speaker:"  # Both formats use one key, so a fleet that runs both has one speaker in a room.
_ROOMS, _EPOCHS = "streamd:2:rooms", "streamd:2:epochs"
_IMPORTED = "imported"
_CAPTION = TypeAdapter(Caption)

_HOLD = """
local holder = redis.call('get', KEYS[1])
if holder and string.match(holder, '%S*') ~= string.match(ARGV[1], '%S*') then return holder end
if ARGV[2] == '0' then redis.call('del', KEYS[1]) else redis.call('set', KEYS[1], ARGV[1], 'px', ARGV[2]) end
return ARGV[1]"""
_HEAD = "return {redis.call('hget', KEYS[2], ARGV[2]), redis.call('hget', KEYS[1], ARGV[1]), redis.call('hget', KEYS[6], ARGV[2])}"
_ENTRIES = """
local places, found = redis.call('zrangebyscore', KEYS[4], ARGV[3], '+inf', 'withscores', 'limit', 0, ARGV[4]), {}
for i = 1, #places, 2 do
    table.insert(found, {places[i + 1], redis.call('hget', KEYS[3], string.match(places[i], '%d+'))})
end
return found"""
_SAVE = """
local reach = redis.call('hget', KEYS[1], ARGV[1])
local epoch = redis.call('hget', KEYS[2], ARGV[2]) or ARGV[3]
if epoch ~= ARGV[4] or (reach and cjson.decode(reach).seq or 0) ~= tonumber(ARGV[5]) then return 0 end
redis.call('hset', KEYS[1], ARGV[1], ARGV[6])
if ARGV[8] ~= '' then redis.call('hset', KEYS[3], ARGV[7], ARGV[8]) end
for i = 9, #ARGV, 4 do
    redis.call('hset', KEYS[3], ARGV[i], ARGV[i + 1])
    redis.call('zadd', KEYS[4], ARGV[i + 2], 'final:' .. ARGV[i])
    if ARGV[i + 3] ~= '' then redis.call('zadd', KEYS[4], ARGV[i + 3], 'revision:' .. ARGV[i]) end
end
return 1"""
_DELETE = """
local found = redis.call('del', KEYS[3], KEYS[4], KEYS[5]) + redis.call('hdel', KEYS[1], ARGV[1])
redis.call('hset', KEYS[2], ARGV[2], ARGV[3])
redis.call('hdel', KEYS[6], ARGV[2])
return found"""


class RedisSetupError(StorageError):
    """Redis answers, and will refuse us until someone changes its settings or ours."""


def explained(error: RedisError | OSError) -> StorageError:
    said = one_line(error)
    if isinstance(error, AuthenticationError):
        return RedisSetupError("Redis refused the password in rooms.store")
    if isinstance(error, NoPermissionError) or "ACL" in said or "user executing the script" in said:
        remedy = "allow its user the keys and channels streamd:*, and scripts"
        return RedisSetupError(f"Redis's access rules (ACL) refuse streamd ({said}); {remedy}")
    if isinstance(error, MovedError | ClusterDownError | ClusterCrossSlotError):
        return RedisSetupError("rooms.store is a Redis Cluster, which streamd cannot use; name a single primary")
    if isinstance(error, ReadOnlyError):
        return StorageError("Redis is a read-only replica; rooms.store must lead to the primary")
    if isinstance(error, OutOfMemoryError):
        return StorageError("Redis is out of memory; raise its maxmemory, or delete old rooms")
    if isinstance(error, ResponseError):
        return StorageError(f"Redis refused a command ({said})")
    return StorageError(f"Redis cannot be reached ({said}); try again soon")


class RedisLog:
    def __init__(self, url: str) -> None:
        options = {"socket_timeout": TIMEOUT_S, "socket_connect_timeout": TIMEOUT_S, "decode_responses": True}
        try:
            self._pool = BlockingConnectionPool.from_url(url, max_connections=16, protocol=2, **options)
        except ValueError:
            raise SettingsError("rooms.store must look like redis://HOST:PORT/DB") from None
        self.client: Any = Redis.from_pool(self._pool)
        self.database = self._pool.connection_kwargs.get("db", 0)

    async def command(self, *words: object) -> Any:
        try:
            return await self.client.execute_command(*words)
        except (RedisError, OSError) as error:
            raise explained(error) from error

    async def reconnect(self) -> None:
        """After a failover the address leads to the new primary, while open connections stay with the old one."""
        with suppress(RedisError, OSError):
            await self._pool.disconnect(inuse_connections=False)

    async def _script(self, script: str, room: str, *arguments: object) -> Any:
        """Every script gets the same five keys, and then the room's name and its digest."""
        keys = (
            _ROOMS,
            _EPOCHS,
            f"streamd:2:captions:{room}",
            f"streamd:2:log:{room}",
            FORMAT_1_FINALS + room,
            "streamd:3:salts",
        )
        return await self.command("EVAL", script, len(keys), *keys, room, digest(room), *arguments)

    async def hold(self, room: str, holder: str, lease_ms: int = LEASE_MS) -> str:
        """Take or renew the room's lease, or end it with 0, unless it is another daemon's. Returns whose it is.

        A holder is a daemon's id, and then a space and the id of its speaker.
        """
        return str(await self.command("EVAL", _HOLD, 1, _LEASE + room, holder, lease_ms))

    async def holder(self, room: str) -> str | None:
        return cast(str | None, await self.command("GET", _LEASE + room))

    async def head(self, room: str) -> Head:
        epoch, reach, salt = await self._script(_HEAD, room)
        fields = json.loads(reach or "{}")
        return Head(epoch or FIRST_EPOCH, fields.get("seq", 0), fields.get("segments", 0), salt or epoch or "")

    async def captions(self, room: str, first: int, end: int) -> list[Caption]:
        found = await self.command("HMGET", f"streamd:2:captions:{room}", *range(first, end)) if first < end else []
        return [_CAPTION.validate_json(each) for each in found if each]

    async def entries(self, room: str, after: int, count: int) -> list[Entry]:
        found = await self._script(_ENTRIES, room, f"({after}", count)
        return [Entry(int(seq), _CAPTION.validate_json(caption)) for seq, caption in found if caption]

    async def rooms(self) -> list[Listing]:
        found = {name: json.loads(reach) for name, reach in (await self.command("HGETALL", _ROOMS)).items()}
        return [Listing(reach["updated_at"], name, reach["segments"]) for name, reach in found.items()]

    async def imported(self, room: str) -> str:
        """The mark that `save` was last given."""
        return await self.command("HGET", f"streamd:2:captions:{room}", _IMPORTED) or ""

    async def save(self, room: str, head: Head, captions: Sequence[Caption], imported: str = "") -> bool:
        """False if the room has moved on from `head`. `imported` marks how much of format 1 the room then holds."""
        new = head.including(captions)
        reach = json.dumps({"seq": new.seq, "segments": new.segments, "updated_at": time.time()})
        rows = [(each.final.segment, _CAPTION.dump_json(each), each.seq, each.revised_seq or "") for each in captions]
        arguments = (FIRST_EPOCH, head.epoch, head.seq, reach, _IMPORTED, imported, *chain.from_iterable(rows))
        return bool(await self._script(_SAVE, room, *arguments))

    async def renew_key(self, room: str) -> None:
        await self.command("HSET", "streamd:3:salts", digest(room), secrets.token_hex(8))

    async def delete(self, room: str) -> bool:
        return bool(await self._script(_DELETE, room, secrets.token_hex(8)))
