"""The connection to Redis, and what its refusals mean."""

import logging
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl, urlsplit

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
from streamd.rooms.stores.contract import digest

log = logging.getLogger(__name__)

TIMEOUT_S = 2

_URL = "rooms.store must look like redis://HOST:PORT/DB, or rediss://HOST:PORT/DB for TLS"
_OPTIONS = {"socket_timeout": TIMEOUT_S, "socket_connect_timeout": TIMEOUT_S, "decode_responses": True}
_MAX_CONNECTIONS = 16
# The library hands any option of a URL to its connection. Only these can take their value from text.
_URL_OPTIONS = frozenset(
    """db username password client_name lib_name lib_version protocol timeout max_connections health_check_interval
    retry_on_timeout socket_timeout socket_connect_timeout socket_keepalive socket_read_size ssl_keyfile ssl_certfile
    ssl_password ssl_cert_reqs ssl_ca_certs ssl_ca_data ssl_ca_path ssl_check_hostname ssl_ciphers ssl_min_version
    ssl_include_verify_flags ssl_exclude_verify_flags""".split()  # noqa: SIM905
)
_SCAN_KEYS = 1_000


class RedisSetupError(StorageError):
    """Redis answers, and is of no use until someone changes its settings or ours."""


def explained(error: RedisError | OSError) -> StorageError:
    said = one_line(error)
    if isinstance(error, AuthenticationError):
        return RedisSetupError("Redis refused the password in rooms.store")
    if isinstance(error, NoPermissionError) or "ACL" in said or "user executing the script" in said:
        remedy = "allow its user the keys and channels streamd:*, and scripts"
        return RedisSetupError(f"Redis's access rules (ACL) refuse streamd ({said}); {remedy}")
    if isinstance(error, MovedError | ClusterDownError | ClusterCrossSlotError):
        return RedisSetupError("rooms.store is a Redis Cluster, which streamd cannot use; name a single primary")
    if "DB index" in said:
        return RedisSetupError("Redis has no database with the number in rooms.store")
    if isinstance(error, ReadOnlyError):
        return StorageError("Redis is a read-only replica; rooms.store must lead to the primary")
    if isinstance(error, OutOfMemoryError):
        return StorageError("Redis is out of memory; raise its maxmemory, or delete old rooms")
    if isinstance(error, ResponseError):
        return StorageError(f"Redis refused a command ({said})")
    return StorageError(f"Redis cannot be reached ({said}); try again soon")


def _pool(url: str) -> Any:
    """It makes a connection without opening it, because that is where the library first looks at most options."""
    pool: Any = BlockingConnectionPool.from_url(url, max_connections=_MAX_CONNECTIONS, protocol=2, **_OPTIONS)
    connection = pool.make_connection()
    if tls := getattr(connection, "ssl_context", None):
        tls.get()
    return pool


def _checked_pool(url: str) -> Any:
    """No error quotes the URL or the library's words about it, as a password with ? or / may be in any part of it."""
    address, _, query = url.partition("?")
    try:
        parts = urlsplit(url)
        _pool(address)
    except ValueError:
        raise SettingsError(_URL) from None
    if "@" in parts.fragment or (parts.scheme != "unix" and not (parts.path.strip("/") or "0").isdigit()):
        raise SettingsError(_URL)
    for number, (name, value) in enumerate(parse_qsl(query), start=1):
        if name not in _URL_OPTIONS:
            which = name if name in ("ssl", "tls") else f"number {number}"
            raise SettingsError(f"option {which} in the URL of Redis is unknown; {_URL}")
        if not _is_usable(name, value):
            raise SettingsError(f"option {name} in rooms.store has a bad value")
    try:
        return _pool(url)
    except (TypeError, ValueError, OSError, RedisError):
        names = ", ".join(name for name, _ in parse_qsl(query))
        remedy = "check their values, and use rediss:// with those for TLS"
        raise SettingsError(f"the options in rooms.store ({names}) cannot be used; {remedy}") from None


def _is_usable(name: str, value: str) -> bool:
    """The library takes these values, and fails on them only when it is first used."""
    if name == "protocol":
        return value == "2"
    if name in ("timeout", "socket_timeout", "socket_connect_timeout", "socket_read_size", "max_connections"):
        return value.replace(".", "", 1).isdecimal() and float(value) > 0
    return True


class RedisClient:
    def __init__(self, url: str) -> None:
        self._pool = _checked_pool(url)
        self.client: Any = Redis.from_pool(self._pool)
        options = self._pool.connection_kwargs
        self.database = options.get("db", 0)
        self.identity = digest(repr([self.database, *map(options.get, ("host", "port", "path"))]))
        self._may_ask_policy = True

    async def command(self, *words: object) -> Any:
        try:
            return await self.client.execute_command(*words)
        except (RedisError, OSError) as error:
            raise explained(error) from error

    async def reconnect(self) -> None:
        """After a failover the address leads to the new primary, while open connections stay with the old one."""
        with suppress(RedisError, OSError):
            await self._pool.disconnect(inuse_connections=False)

    async def names(self, prefix: str) -> set[str]:
        """What follows `prefix` in every key that has it."""
        cursor, found = None, set[str]()
        while cursor != 0:
            cursor, keys = await self.command("SCAN", cursor or 0, "MATCH", f"{prefix}*", "COUNT", _SCAN_KEYS)
            found.update(key.removeprefix(prefix) for key in keys)
        return found

    async def check_policy(self) -> None:
        """A volatile policy is safe, because a room's keys never expire."""
        if not self._may_ask_policy:
            return
        try:
            policy = (await self.command("INFO", "memory")).get("maxmemory_policy", "")
        except StorageError as error:
            if not isinstance(error.__cause__, ResponseError):
                raise
            self._may_ask_policy = False
            log.warning("Redis does not answer INFO, so its maxmemory-policy is unknown; it must not be allkeys-*")
            return
        if policy.startswith("allkeys"):
            raise RedisSetupError(f"Redis's maxmemory-policy is {policy}, which evicts rooms; set it to noeviction")
