"""Wyoming's events on a TCP connection.

The library's own reader has no limits, and takes a malformed event for the end of the connection, so it is not used.
"""

import asyncio
import io
import json
from contextlib import suppress
from typing import Any

from wyoming.event import Event, Eventable, write_event

from streamd.errors import ProtocolError
from streamd.server.link import LinkLostError
from streamd.server.protocols.native.request import MAX_FRAME_BYTES
from streamd.server.transport.pacing import Allowance

MAX_HEADER_BYTES = 65_536
_MAX_DATA_BYTES = 1 << 20  # Home Assistant may list the name of everything in a house.
_EVENT_UNITS = 8  # The work of an event, in the units of pacing.py.
_JSON_BYTES_PER_UNIT = 256
_PAYLOAD_BYTES_PER_UNIT = 4_096
_LINGER_S = 5


def encoded(message: Eventable) -> str:
    write_event(message.event(), out := io.BytesIO())
    return out.getvalue().decode()


def _object(data: bytes) -> dict[str, Any]:
    try:
        parsed = json.loads(data)
    except (ValueError, RecursionError):
        parsed = None
    if not isinstance(parsed, dict):
        raise ProtocolError("a Wyoming event's header and data must each be a JSON object")
    return parsed


def _length(header: dict[str, Any], name: str, limit: int) -> int:
    length = header.get(name) or 0
    if type(length) is not int or not 0 <= length <= limit:
        raise ProtocolError(f"{name} must be a whole number of at most {limit}")
    return length


class Wire:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, allowance: Allowance) -> None:
        self._reader, self._writer, self._allowance = reader, writer, allowance

    async def read(self) -> Event | None:
        """None at the end of the connection. Raises `ProtocolError`."""
        try:
            line = await self._reader.readuntil(b"\n")
            header = _object(line)
            kind, data = header.get("type"), header.get("data") or {}
            if not isinstance(kind, str) or not isinstance(data, dict):
                raise ProtocolError("a Wyoming event needs a type, and its data must be a JSON object")
            data_bytes = _length(header, "data_length", _MAX_DATA_BYTES)
            payload_bytes = _length(header, "payload_length", MAX_FRAME_BYTES)
            if data_bytes:
                data |= _object(await self._reader.readexactly(data_bytes))
            payload = await self._reader.readexactly(payload_bytes)
        except asyncio.LimitOverrunError:
            raise ProtocolError(f"a Wyoming event's header may have {MAX_HEADER_BYTES} bytes") from None
        except (asyncio.IncompleteReadError, OSError):
            return None
        units = (len(line) + data_bytes) / _JSON_BYTES_PER_UNIT + payload_bytes / _PAYLOAD_BYTES_PER_UNIT
        await self._rest(_EVENT_UNITS + units)
        return Event(kind, data, payload)

    async def write(self, text: str) -> None:
        """Waits while the client is behind. Raises `LinkLostError`."""
        if self._writer.is_closing():
            raise LinkLostError
        self._writer.write(text.encode())
        try:
            await self._writer.drain()
        except OSError:
            raise LinkLostError from None

    async def close(self) -> None:
        """Closing with audio unread would reset the connection, and the client might never see the last event."""
        try:
            with suppress(OSError):
                if not self._writer.is_closing():
                    self._writer.write_eof()
                async with asyncio.timeout(_LINGER_S):
                    while data := await self._reader.read(MAX_HEADER_BYTES):
                        await self._rest(len(data) / _PAYLOAD_BYTES_PER_UNIT)
        finally:
            self._writer.close()

    def abort(self) -> None:
        self._writer.transport.abort()

    async def _rest(self, units: float) -> None:
        if rest_s := self._allowance.spend(units):
            await asyncio.sleep(rest_s)
