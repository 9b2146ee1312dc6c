"""Holds a resuming client to the table of cases, and to whole talks in which its link and its daemon fail.

A client is any object with these coroutines:

    start(address, room, takeover)  Begins to connect to HOST:PORT, and does not wait for `ready`.
    speak(audio)                    Adds 16 kHz s16le audio.
    terms(terms)                    Replaces the stream's terms.
    end()                           Says that there is no more audio.
    outcome()                       Waits for the end. Returns the finals that its user got, as dicts, and the code of
                                    the error that ended it, or None.
"""

import asyncio
import json
import os
import random
from contextlib import AsyncExitStack, suppress
from urllib.parse import parse_qsl, urlsplit

import numpy as np
from services import authority
from support import FIXTURES, RATE, cut, pcm, silence
from websockets.asyncio.server import serve

from streamd.measure.local_daemon import local_daemon
from streamd.measure.scrape import http_get
from streamd.models.scripted import WORDS, voice

CASES = json.loads((FIXTURES / "resume_cases.json").read_text(encoding="utf-8"))["cases"]
SEEDS = range(int(os.environ.get("RESUME_SEEDS", "2")))

_PATIENCE_S = 60
_FRAME_BYTES = 3_200
_FRAME_PACE_S = 0.02
_DISTURBANCES = 4


class _Stage:
    """Each public method is a step of a case."""

    def __init__(self, client):
        self._client = client
        self._audio = np.arange(10 * RATE).astype("<i2").tobytes()  # Each sample says where it belongs.
        self._spoken = 0
        self._arrivals, self._connection, self._key = asyncio.Queue(), None, None

    async def accept(self, connection):
        self._arrivals.put_nowait(connection)
        await connection.wait_closed()

    async def _say(self, kind, **fields):
        given = {name: value for name, value in fields.items() if value is not None}
        await self._connection.send(json.dumps({"type": kind, **given}))

    async def speak(self, seconds):
        first, self._spoken = self._spoken, self._spoken + 2 * RATE * seconds
        for frame in cut(self._audio[first : self._spoken], _FRAME_BYTES):
            await self._client.speak(frame)

    async def terms(self, terms):
        await self._client.terms(terms)

    async def end(self, _):
        await self._client.end()

    async def connect(self, expected):
        self._connection = await self._arrivals.get()
        given = dict(parse_qsl(urlsplit(self._connection.request.path).query))
        self._key = self._key or given["resume"]
        assert {name: given.get(name) for name in ("resume", *expected)} == {"resume": self._key, **expected}

    async def send_audio(self, span):
        wanted, received = self._audio[slice(*span)], b""
        while len(received) < len(wanted):
            received += await self._connection.recv()
        assert received == wanted

    async def send(self, message):
        assert json.loads(await self._connection.recv()) == message

    async def ready(self, received):
        await self._say("ready", stream="s", model="scripted", received=received)

    async def ack(self, received):
        await self._say("ack", received=received)

    async def final(self, fields):
        segment, start, end = fields
        await self._say("final", segment=segment, text=f"s{segment}", start=start, end=end, language="en", words=[])

    async def error(self, fields):
        code, retry_after = fields
        await self._say("error", code=code, message=f"refused with {code}", retry_after=retry_after)
        await self._connection.close(1008)

    async def cut(self, _):
        await (await self._connection.ping())  # The client then has everything that was sent before the cut.
        self._connection.transport.abort()

    async def done(self, _):
        await self._say("done")
        await self._connection.close()


async def play(case, client):
    """Be the daemon of one of `CASES`, and fail if the client does anything else than the case says."""
    stage = _Stage(client)
    async with serve(stage.accept, "127.0.0.1", 0, max_queue=None) as server, asyncio.timeout(_PATIENCE_S):
        await client.start(f"127.0.0.1:{server.sockets[0].getsockname()[1]}", "talk", case.get("takeover", False))
        for step in case["steps"]:
            [(name, value)] = step.items()
            await getattr(stage, name)(value)
        finals, code = await client.outcome()
    assert [(final["segment"], final["text"]) for final in finals] == [(n, f"s{n}") for n in case["finals"]]
    assert code == case.get("fails")


class _Relay:
    """A link to a daemon that can move, be cut, or die in the direction of the client alone."""

    def __init__(self, target):
        self.target, self.swallows_answers = target, False
        self.ready = asyncio.Event()
        self._ends = []

    def cut(self, *, tell_server):
        for client, server in self._ends:
            client.transport.abort()
            if tell_server:
                server.transport.abort()
        self.swallows_answers = False

    async def relay(self, client_reader, client):
        try:
            server_reader, server = await asyncio.open_connection(*self.target.split(":"))
        except OSError:
            client.close()
            return
        self._ends.append((client, server))

        async def upward():
            with suppress(OSError):
                while data := await client_reader.read(65_536):
                    if not server.is_closing():
                        server.write(data)

        sending = asyncio.create_task(upward())
        with suppress(OSError):
            while data := await server_reader.read(65_536):
                if not self.swallows_answers and not client.is_closing():
                    client.write(data)
                if b'"ready"' in data:
                    self.ready.set()
        client.close()
        server.close()
        await sending


async def disturbed_talk(seed, client, folder, variables=None):
    """Speak through cuts, SIGTERMs and kills, and fail unless the room and the client each have every word once."""
    dice = random.Random(seed)
    sentences = [dice.sample(WORDS, dice.randint(2, 12)) for _ in range(12)]
    frames = cut(pcm(*(part for words in sentences for part in (voice(words), silence(1)))), _FRAME_BYTES)
    moments = set(dice.sample(range(1, len(frames)), _DISTURBANCES))
    variables = {"STREAMD_DATA_DIR": str(folder), **(variables or {})}

    async with AsyncExitStack() as stack:

        async def start_daemon():
            return await stack.enter_async_context(local_daemon(["--model", "scripted"], variables))

        async def disturb():
            """The link may be dead already when the daemon stops, so that the client misses its last finals."""
            nonlocal daemon
            kind = dice.choice(["cut", "terminate", "kill"])
            wire.swallows_answers = dice.random() < 0.5
            await asyncio.sleep(dice.uniform(0, 1))
            if kind != "cut":
                getattr(daemon.process, kind)()
                await daemon.process.wait()
                daemon = await start_daemon()
                wire.target = authority(daemon)
            wire.cut(tell_server=dice.random() < 0.5)
            await asyncio.sleep(dice.uniform(0, 1))

        daemon = await start_daemon()
        wire = _Relay(authority(daemon))
        listener = await asyncio.start_server(wire.relay, "127.0.0.1", 0)
        stack.callback(listener.close)
        await client.start(f"127.0.0.1:{listener.sockets[0].getsockname()[1]}", "talk", False)
        await asyncio.wait_for(wire.ready.wait(), _PATIENCE_S)
        disturbing = asyncio.create_task(asyncio.sleep(0))
        for index, frame in enumerate(frames):
            if index in moments:
                await disturbing
                disturbing = asyncio.create_task(disturb())
            await client.speak(frame)
            await asyncio.sleep(_FRAME_PACE_S)
        await client.end()
        await disturbing
        finals, code = await asyncio.wait_for(client.outcome(), _PATIENCE_S)
        _, stored = await http_get(daemon.url, "/v1/rooms/talk.txt")
        wire.cut(tell_server=True)

    spoken = [word for words in sentences for word in words]
    assert code is None
    assert stored.split() == spoken
    assert [word for final in finals for word in final["text"].split()] == spoken
    assert [final["segment"] for final in finals] == list(range(len(finals)))
