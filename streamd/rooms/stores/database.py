"""A versioned SQLite file that only its owner can read, used from a thread of its own."""

import asyncio
import sqlite3
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from streamd.errors import StorageError, one_line

Result = TypeVar("Result")

_APPLICATION_ID = int.from_bytes(b"strd")
_PATIENCE_S = 5
_ASK_AGAIN_S = 0.05


class LockedError(StorageError):
    """Another program has locked the file, and will let it go."""


async def patiently(attempt: Callable[[], Awaitable[Result]]) -> Result:
    """Wait for a lock on the event loop. SQLite would wait on its thread, and so hold up every other query."""
    deadline_s = time.monotonic() + _PATIENCE_S
    while time.monotonic() < deadline_s:
        with suppress(LockedError):
            return await attempt()
        await asyncio.sleep(_ASK_AGAIN_S)
    return await attempt()


def _is_lock(error: Exception) -> bool:
    return getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY")


class Database:
    """The file is made at its first use. `migrations[n]` is the SQL that takes version n to n + 1.

    All the migrations that a file needs run in one transaction, so one that fails leaves the file as it was.
    """

    def __init__(self, path: Path, migrations: list[str]) -> None:
        self.path, self._migrations = path, migrations
        self._thread = ThreadPoolExecutor(1, "streamd-store")
        self._connection: sqlite3.Connection | None = None
        self._holds_old_words = True  # A daemon may have been killed before it could scrub.

    @property
    def exists(self) -> bool:
        """Raises `StorageError` if there is no telling. A link that leads nowhere may be to a disk that is away."""
        try:
            return self._connection is not None or self.path.stat().st_size > 0
        except OSError as error:
            paths = (self.path, *self.path.parents)
            if isinstance(error, FileNotFoundError) and all(not each.is_symlink() or each.exists() for each in paths):
                return False
            raise self._explained(error) from error

    async def run(self, work: Callable[[sqlite3.Connection], Result], *, erases: bool = False) -> Result:
        """As `attempt`, but it waits a few seconds for a lock."""
        return await patiently(lambda: self.attempt(work, erases=erases))

    async def attempt(self, work: Callable[[sqlite3.Connection], Result], *, erases: bool = False) -> Result:
        """In one transaction. Each caller waits for its own, which bounds the queue.

        Work that `erases` leaves the old words in the write-ahead file, until `scrub` succeeds.
        """
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, self._run, work, erases)
        except (sqlite3.Error, OSError) as error:
            raise self._explained(error) from error

    async def scrub(self) -> None:
        """Empty the write-ahead file if it holds erased words. Any reader prevents that, so call this again later."""

        def scrub(db: sqlite3.Connection) -> None:
            self._holds_old_words = bool(db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0])

        if self._holds_old_words and self._connection:
            with suppress(StorageError):
                await self.attempt(scrub)

    def _explained(self, error: Exception) -> StorageError:
        if _is_lock(error):
            return LockedError(f"another program has locked {self.path}; try again when it has finished")
        return StorageError(f"cannot use {self.path} ({one_line(error)}); check it, or set data_dir")

    async def close(self) -> None:
        if self._connection:
            await asyncio.get_running_loop().run_in_executor(self._thread, self._connection.close)

    def _run(self, work: Callable[[sqlite3.Connection], Result], erases: bool) -> Result:
        self._connection = self._connection or self._open()
        self._holds_old_words |= erases
        with self._connection:
            return work(self._connection)

    def _open(self) -> sqlite3.Connection:
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not self.path.exists():
            self.path.touch(0o600)
        connection = sqlite3.connect(self.path, timeout=0)
        try:
            connection.executescript("PRAGMA synchronous=FULL; PRAGMA secure_delete=ON")
            with connection:
                self._begin(connection)
                self._migrate(connection)
            connection.executescript("PRAGMA journal_mode=WAL")
        except BaseException:
            connection.close()
            raise
        return connection

    def _begin(self, connection: sqlite3.Connection) -> None:
        """A file that needs no migration can be opened while it is locked."""
        try:
            connection.execute("BEGIN IMMEDIATE")
        except sqlite3.Error as error:
            if not _is_lock(error) or connection.execute("PRAGMA user_version").fetchone()[0] < len(self._migrations):
                raise

    def _migrate(self, connection: sqlite3.Connection) -> None:
        queries = ("PRAGMA application_id", "PRAGMA user_version", "SELECT count(*) FROM sqlite_master")
        owner, version, tables = (connection.execute(query).fetchone()[0] for query in queries)
        if tables and owner != _APPLICATION_ID:
            raise StorageError(f"{self.path} belongs to another program; set rooms.store to a new file")
        if version > len(self._migrations):
            raise StorageError(f"{self.path} has format {version}, from a newer streamd; upgrade this one")
        for number, script in enumerate(self._migrations[version:], start=version + 1):
            for statement in [*script.split(";"), f"PRAGMA application_id={_APPLICATION_ID}"]:
                connection.execute(statement)
            connection.execute(f"PRAGMA user_version={number}")
