"""Publishers, viewers and editors for the tests of rooms. They use the scripted model, so every word is exact."""

import json
import resource
from contextlib import asynccontextmanager, contextmanager
from urllib.parse import quote

import httpx
import psutil
from services import authority
from support import END, FLUSH, converse, pcm, until
from websockets.asyncio.client import connect

from streamd import Final, Settings, Word
from streamd.errors import ShutdownError
from streamd.measure.local_daemon import local_daemon
from streamd.models.scripted import voice
from streamd.server.rooms.hub import Hub

KEY = "k" * 16


def node(folder, redis_port=None, *arguments, **variables):
    variables["STREAMD_DATA_DIR"] = str(folder)
    if redis_port:
        variables["STREAMD_ROOMS_STORE"] = f"redis://127.0.0.1:{redis_port}"
    return local_daemon(["--model", "scripted", *arguments], variables)


@asynccontextmanager
async def open_hub(folder, redis_port=None, **rooms):
    if redis_port:
        rooms["store"] = f"redis://127.0.0.1:{redis_port}"
    hub = Hub(Settings(data_dir=folder, rooms=rooms))
    await hub.start()
    try:
        yield hub
    finally:
        await hub.close(ShutdownError("the test is over"))


@contextmanager
def full_disk(daemon):
    """The system refuses every write to a file."""
    process = psutil.Process(daemon.process.pid)
    limits = process.rlimit(resource.RLIMIT_FSIZE)
    process.rlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        yield
    finally:
        process.rlimit(resource.RLIMIT_FSIZE, limits)


def audio(text):
    return pcm(voice(text.split()))


def final(segment, text, start=None):
    """Its words take a second each, from `start` on. By default that is ten seconds for each earlier segment."""
    start = 10 * segment if start is None else start
    words = tuple(Word(word, start + index, start + index + 1, 1) for index, word in enumerate(text.split()))
    return Final(segment, text, start, start + len(words), "en", words)


async def publish(hub, room, *events, key=None):
    publisher = await hub.speak(room, key)
    await publisher.publish(events)
    await publisher.leave()


async def stored(hub, room):
    return [caption.final for caption in await hub.store.captions(room, 0, (await hub.store.head(room)).segments)]


def join(daemon, room, query=""):
    return connect(f"{daemon.url}?room={quote(room)}&{query}", proxy=None, max_queue=None)


def watch(daemon, room, query="", **options):
    options = {"proxy": None, "max_queue": None, **options}
    return connect(f"ws://{authority(daemon)}/v1/rooms/{quote(room, safe='')}?{query}", **options)


async def speak(daemon, room, *texts, query=""):
    """A whole stream, with a final for each text. Returns its messages."""
    frames = [frame for text in texts for frame in (audio(text), FLUSH)]
    return (await converse(f"{daemon.url}?room={quote(room)}&{query}", [*frames, END]))[0]


async def say(publisher, text):
    """Returns the messages up to the answer to a flush."""
    await publisher.send(audio(text))
    await publisher.send(json.dumps(FLUSH))
    return await until(publisher, "flushed")


async def next_of(connection, kind):
    return (await until(connection, kind))[-1]


async def finals(viewer, count):
    return [await next_of(viewer, "final") for _ in range(count)]


def texts(messages, kind="final"):
    return [message["text"] for message in messages if message["type"] == kind]


async def call(daemon, method, path, **options):
    async with httpx.AsyncClient(trust_env=False, verify=False, timeout=60) as client:
        return await client.request(method, f"http://{authority(daemon)}{path}", **options)


async def fetch(daemon, room, rest, method="GET", **options):
    return await call(daemon, method, f"/v1/rooms/{quote(room, safe='')}{rest}", **options)


async def correct(daemon, room, segment, text, query=""):
    return await fetch(daemon, room, f"/segments/{segment}?{query}", "PATCH", json={"text": text})
