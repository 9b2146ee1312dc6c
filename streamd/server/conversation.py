"""One connection to /v1/stream, from `ready` to the close."""

import asyncio
from contextlib import suppress

from websockets import CloseCode, ConnectionClosed, State
from websockets.asyncio.server import ServerConnection

from streamd.engine.stream import Stream
from streamd.errors import (
    AudioError,
    CapacityError,
    ClosedError,
    ModelError,
    ProtocolError,
    ShutdownError,
    StreamdError,
)
from streamd.events import Done, Error, Ready, to_json
from streamd.server.protocol import parse_command

_CLOSE_CODES = {
    CapacityError: CloseCode.TRY_AGAIN_LATER,
    ShutdownError: CloseCode.GOING_AWAY,
    ModelError: CloseCode.INTERNAL_ERROR,
}


async def report(connection: ServerConnection, error: StreamdError) -> None:
    """Send an error and close."""
    with suppress(ConnectionClosed):
        await connection.send(to_json(Error(error.code, str(error), error.retry_after_s)))
    await _close(connection, _CLOSE_CODES.get(type(error), CloseCode.POLICY_VIOLATION), error.code)


async def _close(connection: ServerConnection, code: CloseCode, reason: str = "") -> None:
    async def discard() -> None:
        # The client's answer to our close lies behind whatever audio it is still sending.
        with suppress(ConnectionClosed):
            while True:
                await connection.recv(decode=False)

    if connection.state is not State.CLOSED:
        await asyncio.gather(connection.close(code, reason), discard())


class Conversation:
    def __init__(self, connection: ServerConnection, stream: Stream) -> None:
        self._connection, self._stream = connection, stream
        self._fault: StreamdError | None = None
        self._ended_by_client = False

    async def run(self, model: str) -> str:
        """Returns the outcome: `done`, `dropped`, or an error's code."""
        reader = asyncio.create_task(self._read())
        done = False
        try:
            await self._connection.send(to_json(Ready(self._stream.id, model)))
            async for event in self._stream:
                done = isinstance(event, Done)
                if not (done and self._fault):
                    await self._connection.send(to_json(event))
        except ConnectionClosed:
            return "dropped"
        except StreamdError as error:
            self._fault = error
        finally:
            self._stream.close()
            reader.cancel()
            await asyncio.wait([reader])
        if self._fault:
            await report(self._connection, self._fault)
            return self._fault.code
        await _close(self._connection, CloseCode.NORMAL_CLOSURE)
        return "done" if done else "dropped"

    async def finish(self, fault: StreamdError) -> None:
        """Take no more audio, send the words of what has come, and then report `fault`."""
        if not self._ended_by_client and self._fault is None:
            self._fault = fault
            with suppress(ClosedError, ModelError):
                await self._stream.end()

    async def _read(self) -> None:
        try:
            async for frame in self._connection:
                if self._ended_by_client or self._fault:
                    continue  # reading goes on, so that pings are answered and a lost client is noticed
                try:
                    await self._take(frame)
                except (AudioError, ProtocolError) as fault:
                    await self.finish(fault)
                except (ClosedError, ModelError):
                    pass  # the stream's events tell how it ended
        except ConnectionClosed:
            pass
        finally:
            self._stream.close()

    async def _take(self, frame: bytes | str) -> None:
        if isinstance(frame, bytes):
            await self._stream.send(frame)
        elif parse_command(frame) == "flush":
            await self._stream.flush()
        else:
            self._ended_by_client = True
            await self._stream.end()
