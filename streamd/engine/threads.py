"""Threads that never keep the process from exiting, unlike an executor's."""

import asyncio
import os
import queue
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from enum import IntEnum
from typing import Any, TypeVar

Result = TypeVar("Result")


class Priority(IntEnum):
    """What is added to a thread's niceness, on Linux. The threads that it starts inherit it."""

    NORMAL = 0
    # A normal thread then gets nine tenths of a core that they share. At the very lowest priority, a thread that
    # was put aside while it held Python's lock would stall the whole process on a busy machine.
    LOW = 10


class WorkerLostError(Exception):
    """A call ended in something other than an `Exception`, and took its thread along."""


class Workers:
    """Makes calls off the event loop. Callers submit no more calls than there are threads, which bounds the queue."""

    def __init__(self, count: int, name: str, priority: Priority = Priority.NORMAL) -> None:
        self._priority = priority
        self._loop = asyncio.get_running_loop()
        self._calls: queue.SimpleQueue[tuple[Callable[[], Any], asyncio.Future[Any]] | None] = queue.SimpleQueue()
        self._threads = [threading.Thread(target=self._work, name=name, daemon=True) for _ in range(count)]
        for thread in self._threads:
            thread.start()

    def submit(self, call: Callable[[], Result]) -> asyncio.Future[Result]:
        future = self._loop.create_future()
        self._calls.put((call, future))
        return future

    def close(self) -> None:
        """Each thread ends after the call that it has."""
        for _ in self._threads:
            self._calls.put(None)

    def _work(self) -> None:
        if self._priority and sys.platform == "linux":
            os.nice(self._priority)
        while entry := self._calls.get():
            call, future = entry
            try:
                self._resolve(future, future.set_result, call())
            except Exception as error:
                self._resolve(future, future.set_exception, error)
            except BaseException as error:
                self._resolve(future, future.set_exception, WorkerLostError(repr(error)))
                return
            del entry, call, future  # A stream's state would otherwise live until the next call.

    def _resolve(self, future: asyncio.Future[Any], resolve: Callable[[Any], None], outcome: object) -> None:
        def unless_cancelled() -> None:
            if not future.done():
                resolve(outcome)

        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(unless_cancelled)


def in_background(call: Callable[[], Result], priority: Priority = Priority.NORMAL) -> asyncio.Future[Result]:
    """Make one call that may block for long, such as a download or a read from a pipe."""
    workers = Workers(1, "streamd-background", priority)
    future = workers.submit(call)
    workers.close()
    return future
