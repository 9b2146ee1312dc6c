"""Rooms in Redis Streams, shared by any number of daemons.

A final first goes to a local outbox, so a speaker never waits for Redis. One courier task then moves
finals to Redis in order, and only after that tells the viewers.
"""

import asyncio
import json
import logging
import sqlite3
import time
import uuid
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, cast

from redis import RedisError, ResponseError
from redis.asyncio import BlockingConnectionPool, Redis
from redis.exceptions import AuthenticationError

from streamd.errors import SettingsError, StorageError, one_line
from streamd.events import Final, Gap, Partial, from_json, to_json
from streamd.server.rooms.database import Database
from streamd.server.rooms.store import Entry, Listener, News, Reset, busy, place, place_passing

log = logging.getLogger(__name__)

OUTBOX_MIGRATIONS = [
    """CREATE TABLE outbox (
        id INTEGER PRIMARY KEY AUTOINCREMENT, room TEXT NOT NULL, speaker TEXT NOT NULL, message TEXT NOT NULL)"""
]
_PREFIX = "streamd:1:"  # the number is the format's version
_LEASE_MS = 6_000
_RENEW_S, _RETRY_S, _TIMEOUT_S = 2, 0.5, 2
_MAX_PASSING = 1_024
_HOLD = """local holder = redis.call('get', KEYS[1])
if holder and holder ~= ARGV[1] then return 0 end
if ARGV[2] == '0' then redis.call('del', KEYS[1]) else redis.call('set', KEYS[1], ARGV[1], 'px', ARGV[2]) end
return 1"""


def _finals_key(room: str) -> str:
    return f"{_PREFIX}finals:{room}"


def _entry(fields: dict[str, str]) -> Entry:
    final = cast(Final, from_json(fields["message"]))
    return Entry(final, fields["speaker"], int(fields["own_segment"]), float(fields["offset_s"]))


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (RedisError, OSError) as error:
        raise StorageError(f"Redis cannot be used ({one_line(error)}); try again soon") from error


class RedisStore:
    def __init__(self, url: str, outbox: Path, retention_s: float | None, listener: Listener) -> None:
        try:
            options = {"socket_timeout": _TIMEOUT_S, "socket_connect_timeout": _TIMEOUT_S, "decode_responses": True}
            pool = BlockingConnectionPool.from_url(url, max_connections=16, protocol=2, **options)
        except ValueError:
            raise SettingsError("rooms.store must look like redis://HOST:PORT/DB") from None
        self._redis: Any = Redis.from_pool(pool)
        self._channel = f"{_PREFIX}news:{pool.connection_kwargs.get('db', 0)}"  # channels are shared by databases
        self._outbox, self._retention_s, self._listener = Database(outbox, OUTBOX_MIGRATIONS), retention_s, listener
        self._id = uuid.uuid4().hex
        self._last: dict[str, Entry | None] = {}  # of each claimed room
        self._passing: deque[tuple[str, str, Partial | Gap]] = deque(maxlen=_MAX_PASSING)
        self._work, self._idle = asyncio.Event(), asyncio.Event()
        self._appended, self._away = True, False
        self._tasks: list[asyncio.Task[None]] = []

    async def start(self) -> None:
        await self._outbox.run(lambda _: None)
        with suppress(RedisError, OSError):
            try:
                await self._redis.ping()
            except AuthenticationError:
                raise SettingsError("Redis refused the password in rooms.store") from None
        self._tasks = [asyncio.create_task(job) for job in (self._carry(), self._listen())]

    async def close(self) -> None:
        await self._caught_up()
        for task in self._tasks:
            task.cancel()
        await self._outbox.close()

    async def _caught_up(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._idle.wait(), 0 if self._away else _TIMEOUT_S)

    async def _hold(self, room: str, lease_ms: int) -> bool:
        return bool(await self._redis.eval(_HOLD, 1, f"{_PREFIX}speaker:{room}", self._id, lease_ms))

    async def claim(self, room: str) -> None:
        """While Redis is away there is no telling, and the speaker is let in."""
        last = None
        with suppress(RedisError, OSError):
            if not self._away:
                if not await self._hold(room, _LEASE_MS):
                    raise busy()
                if (last := await self._newest(room)) is None:
                    await self._tell(room, None)
        self._last[room] = last

    async def release(self, room: str) -> None:
        await self._caught_up()  # or the next speaker's words could pass ours
        del self._last[room]
        with suppress(RedisError, OSError):
            if not self._away:
                await self._hold(room, 0)

    async def append(self, room: str, speaker: str, final: Final) -> None:
        query, row = "INSERT INTO outbox (room, speaker, message) VALUES (?, ?, ?)", (room, speaker, to_json(final))
        self._passing = deque((each for each in self._passing if each[0] != room), _MAX_PASSING)
        await self._outbox.run(lambda db: db.execute(query, row).close())
        self._appended = True
        self._idle.clear()
        self._work.set()

    def announce(self, room: str, speaker: str, event: Partial | Gap) -> None:
        if not self._away:
            self._passing.append((room, speaker, event))
            self._work.set()

    async def read(self, room: str, first: int, count: int) -> list[Final]:
        with _explained():
            entries = await self._redis.xrange(_finals_key(room), f"{first}-1", "+", count)
        return [_entry(fields).final for _, fields in entries]

    async def _newest(self, room: str) -> Entry | None:
        entries = await self._redis.xrevrange(_finals_key(room), count=1)
        return _entry(entries[0][1]) if entries else None

    async def next_segment(self, room: str) -> int:
        with _explained():
            last = await self._newest(room)
        return last.final.segment + 1 if last else 0

    async def delete(self, room: str) -> bool:
        await self._caught_up()
        with _explained():
            found = await self._redis.delete(_finals_key(room))
            await self._outbox.run(lambda db: db.execute("DELETE FROM outbox WHERE room = ?", [room]).close())
            await self._tell(room, None)
        return bool(found)

    async def _tell(self, room: str, event: Final | Partial | Gap | None) -> None:
        await self._redis.publish(self._channel, json.dumps([room, event and to_json(event)]))

    async def _carry(self) -> None:
        renewed_s = 0.0
        while True:
            self._work.clear()
            try:
                if time.monotonic() > renewed_s + _RENEW_S or self._away:
                    await self._redis.ping()
                    for room in list(self._last):
                        if room in self._last:
                            await self._hold(room, _LEASE_MS)
                    renewed_s = time.monotonic()
                await self._empty_outbox()
                while self._passing and not self._appended:
                    room, speaker, event = self._passing.popleft()
                    if room in self._last:
                        last = self._last[room] or await self._newest(room)
                        await self._tell(room, place_passing(last, speaker, event))
            except (RedisError, OSError, StorageError) as error:
                if not self._away:
                    log.warning("Redis is away, so finals wait in %s (%s)", self._outbox.path, one_line(error))
                self._away = self._appended = True
                self._passing.clear()
                await asyncio.sleep(_RETRY_S)
                continue
            if self._away:
                log.info("Redis is back, and the rooms have caught up")
            self._away = False
            if not self._appended:
                self._idle.set()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._work.wait(), _RENEW_S)

    async def _empty_outbox(self) -> None:
        query = "SELECT id, room, speaker, message FROM outbox ORDER BY id LIMIT 1"
        while self._appended:
            self._appended = False
            if row := await self._outbox.run(lambda db: db.execute(query).fetchone()):
                self._appended = True
                await self._store(row[1], row[2], cast(Final, from_json(row[3])))
                await self._outbox.run(partial(_forget, row[0]))

    async def _store(self, room: str, speaker: str, final: Final) -> None:
        """Safe to repeat after a failure at any point."""
        key = _finals_key(room)
        while True:
            # A Redis that restarted may have lost its end, and viewers still expect the numbers to run on.
            known = [entry for entry in (await self._newest(room), self._last.get(room)) if entry]
            entry = last = max(known, key=lambda each: each.final.segment, default=None)
            if entry and entry.speaker == speaker and entry.own_segment >= final.segment:
                break
            entry = place(last, speaker, final)
            fields = {"speaker": speaker, "own_segment": entry.own_segment, "offset_s": entry.offset_s}
            try:
                await self._redis.xadd(key, {"message": to_json(entry.final), **fields}, f"{entry.final.segment}-1")
                break
            except ResponseError as error:
                if "equal or smaller" not in str(error):  # which means that another daemon took the number
                    raise
        await (
            self._redis.pexpire(key, int(self._retention_s * 1000)) if self._retention_s else self._redis.persist(key)
        )
        if room in self._last:
            self._last[room] = entry
        await self._tell(room, entry.final)

    async def _listen(self) -> None:
        while True:
            with suppress(RedisError, OSError):
                async with self._redis.pubsub() as subscription:
                    await subscription.subscribe(self._channel)
                    await self._hear(subscription)
            await asyncio.sleep(_RETRY_S)

    async def _hear(self, subscription: Any) -> None:
        """Returns if the connection has died in silence."""
        pinged = False
        while (message := await subscription.get_message(timeout=_RENEW_S)) or not pinged:
            if pinged := not message:
                await subscription.ping()
            elif message["type"] == "subscribe":
                self._listener(None, None)
            elif message["type"] == "message":
                with suppress(ValueError, TypeError):
                    room, text = json.loads(message["data"])
                    news = Reset() if text is None else from_json(text)
                    if isinstance(news, News):
                        self._listener(room, news)


def _forget(row: int, db: sqlite3.Connection) -> None:
    db.execute("DELETE FROM outbox WHERE id = ?", [row]).close()
