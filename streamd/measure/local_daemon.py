"""Runs `streamd serve` as a child process, on a free loopback port."""

import asyncio
import re
import sys
from collections import deque
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from os import environ

from streamd.errors import ServerError

_READY = re.compile(rb"ready at (wss?://[^\s\"]+)")


@dataclass
class LocalDaemon:
    url: str
    process: asyncio.subprocess.Process
    log: deque[str] = field(default_factory=lambda: deque(maxlen=1_000))  # its latest lines since it was ready


@asynccontextmanager
async def local_daemon(arguments: Sequence[str] = (), variables: Mapping[str, str] = {}) -> AsyncIterator[LocalDaemon]:
    """Until it is ready, what it writes is passed on to standard error, so that a download shows its progress."""
    command = [sys.executable, "-m", "streamd", "serve", "--host", "127.0.0.1", "--port", "0", *arguments]
    variables = {**environ, "STREAMD_LOG_LEVEL": "info", **variables}
    if sys.stderr.isatty():
        variables["TQDM_POSITION"] = "-1"  # the hub client's way to ask for progress bars on a pipe
    process = await asyncio.create_subprocess_exec(*command, stderr=asyncio.subprocess.PIPE, env=variables)
    assert process.stderr
    output, seen, draining = process.stderr, b"", None

    async def drain(daemon: LocalDaemon) -> None:
        async for line in output:
            daemon.log.append(line.decode(errors="replace").rstrip())

    try:
        while not (ready := _READY.search(seen)):
            if not (data := await output.read(65_536)):
                raise ServerError("the daemon did not start")
            sys.stderr.write(data.decode(errors="replace"))
            seen = seen[-200:] + data
        daemon = LocalDaemon(ready[1].decode(), process)
        draining = asyncio.create_task(drain(daemon))
        yield daemon
    finally:
        with suppress(ProcessLookupError):
            process.terminate()
        await process.wait()
        if draining:
            await draining
