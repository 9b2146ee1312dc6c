"""Carries rooms' news between the daemons that share a Redis. News may be lost, and `Stirred` then says so."""

import asyncio
import json
import uuid
from contextlib import suppress
from typing import Any, get_args

from pydantic import TypeAdapter
from redis import RedisError

from streamd.rooms.stores.contract import News, OnNews, Stirred
from streamd.rooms.stores.redis.client import TIMEOUT_S, RedisClient

_RETRY_S = 0.5
_KINDS = {kind.__name__: TypeAdapter(kind) for kind in get_args(News)}


class RedisNews:
    def __init__(self, log: RedisClient, on_news: OnNews) -> None:
        self._log, self._on_news = log, on_news
        self.daemon = uuid.uuid4().hex
        self._subscriber: asyncio.Task[None] | None = None
        self._channel = f"streamd:3:news:{log.database}"  # All the databases of one Redis share its channels.

    async def tell(self, room: str, news: News) -> None:
        """This daemon hears at once, and the others through Redis."""
        self._on_news(room, news)
        await self.tell_others(room, news)

    async def tell_others(self, room: str, news: News) -> None:
        kind = type(news).__name__
        message = json.dumps([self.daemon, room, kind, _KINDS[kind].dump_python(news, mode="json", by_alias=True)])
        await self._log.command("PUBLISH", self._channel, message)

    async def check(self) -> None:
        """Raises `StorageError` unless the channel may be used."""
        await self._log.command("PUBLISH", self._channel, "null")

    def resubscribe(self) -> None:
        self.close()
        self._subscriber = asyncio.create_task(self._stay_subscribed())

    def close(self) -> None:
        if self._subscriber:
            self._subscriber.cancel()

    async def _stay_subscribed(self) -> None:
        while True:
            with suppress(RedisError, OSError):
                async with self._log.client.pubsub() as subscription:
                    await subscription.subscribe(self._channel)
                    await self._hear(subscription)
            await asyncio.sleep(_RETRY_S)

    async def _hear(self, subscription: Any) -> None:
        """Returns if the connection has died in silence."""
        pinged = False
        while (message := await subscription.get_message(timeout=TIMEOUT_S)) or not pinged:
            pinged = not message
            if pinged:
                await subscription.ping()
            elif message["type"] == "subscribe":
                self._on_news(None, Stirred())
            elif message["type"] == "message":
                with suppress(ValueError, TypeError, KeyError):  # A later version may send what this one cannot read.
                    daemon, room, kind, fields = json.loads(message["data"])
                    if daemon != self.daemon:
                        self._on_news(room, _KINDS[kind].validate_python(fields))
