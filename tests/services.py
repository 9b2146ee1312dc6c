"""Real servers for the tests, each on loopback and ended with its test."""

import asyncio
import os
import socket
import subprocess
import time
from contextlib import asynccontextmanager, contextmanager, suppress
from urllib.parse import urlsplit

from support import need


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def authority(daemon):
    return urlsplit(daemon.url).netloc


@contextmanager
def running(*command, variables=None, port=None, **options):
    need(command[0])
    options = {"stdout": subprocess.DEVNULL, "env": os.environ | (variables or {}), **options}
    with subprocess.Popen([*map(str, command)], **options) as process:
        try:
            while port:
                assert process.poll() is None
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.05)
            yield process
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(10)
            process.kill()


def redis_server(port, folder):
    options = f"--bind 127.0.0.1 --port {port} --appendonly yes --appendfsync always --dir"
    return running("redis-server", *options.split(), folder, port=port)


async def eventually(condition, seconds=60):
    async with asyncio.timeout(seconds):
        while not (result := await found if asyncio.iscoroutine(found := condition()) else found):
            await asyncio.sleep(0.05)
    return result


class Wire:
    """A TCP relay that can be cut, or made to swallow everything as a dead link does."""

    def __init__(self, target):
        self.target, self.address, self.connections = target, None, 0
        self.swallows = self.refuses = False
        self._writers = []

    def cut(self, *, tell_server=True):
        for client, server in self._writers:
            client.transport.abort()
            if tell_server:
                server.transport.abort()
        self.swallows = False

    async def relay(self, reader, writer):
        async def copy(source, sink):
            with suppress(OSError):
                while data := await source.read(65_536):
                    if not self.swallows:
                        sink.write(data)
            if sink is writer:
                writer.close()

        try:
            if self.refuses:
                raise ConnectionRefusedError
            host, port = self.target.split(":")
            far_reader, far_writer = await asyncio.open_connection(host, port)
        except OSError:
            writer.close()
            return
        self._writers.append((writer, far_writer))
        self.connections += 1
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))


@asynccontextmanager
async def wire_to(daemon):
    wire = Wire(authority(daemon))
    server = await asyncio.start_server(wire.relay, "127.0.0.1", 0)
    wire.address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
    try:
        yield wire
    finally:
        wire.cut()
        server.close()
