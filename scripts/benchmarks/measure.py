"""The measurements of docs/performance.md that no streamd command makes. Needs what the tests need."""

import asyncio
import base64
import json
import os
import sys
import tempfile
import time
from contextlib import suppress
from itertools import islice
from pathlib import Path

import click
import numpy as np
import psutil
import soxr
from websockets import WebSocketException
from websockets.asyncio.client import connect

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests"))

import desk
from services import authority, wire_to
from support import END, FLUSH, RATE, converse, cut, errors, pcm, rest, save_wav, until, words

import streamd
from streamd.measure.local_daemon import local_daemon
from streamd.measure.manifest import read_manifest
from streamd.measure.scoring import percentiles
from streamd.measure.scrape import scrape
from streamd.measure.soak.playlist import Clip
from streamd.models.vad.detector import Vad, find_silero

FRAME_BYTES, FRAME_S = 1_280, 0.04
PATIENT = {"max_queue": None, "ping_interval": None}  # a pong waits behind any audio that is not yet read
main = click.Group(help=__doc__)


def measurement(job):
    """Makes a command of a coroutine that takes a manifest's recordings."""

    @main.command(job.__name__, help=job.__doc__)
    @click.argument("manifest", type=Path)
    def command(manifest):
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            asyncio.run(job(read_manifest(manifest), Path(folder)))


async def paced(send, audio):
    started = time.monotonic()
    for index, frame in enumerate(cut(audio, FRAME_BYTES), start=1):
        await asyncio.sleep(started + index * FRAME_S - time.monotonic())
        await send(frame)


def phrases(item, count, length=9):
    """Stretches cut hard at the edges of their words. The manifest needs word times."""
    samples = item.samples()
    for first in range(0, count * length, length):
        part = item.words[first : first + length]
        yield samples[int(part[0][1] * RATE) : int(part[-1][2] * RATE)], " ".join(word for word, _, _ in part)


@measurement
async def flush(items, folder):
    """From `flush`, sent as a phrase ends, to `flushed`."""
    waits = []
    async with local_daemon() as daemon, connect(daemon.url, proxy=None, max_queue=None) as connection:
        for samples, _ in phrases(items[0], 15):
            await paced(connection.send, pcm(samples))
            started = time.monotonic()
            await connection.send(json.dumps(FLUSH))
            await until(connection, "flushed")
            waits.append(time.monotonic() - started)
    print("flush to final, s:", percentiles(waits))


@measurement
async def vanish(items, folder):
    """What 5,000 connections that open, send and vanish leave behind, after 500 that warm the daemon."""
    audio = pcm(items[0].samples()[: 2 * RATE])

    async def visit(count):
        for _ in range(count):
            with suppress(OSError, WebSocketException):
                connection = await connect(daemon.url, proxy=None)
                await connection.send(audio)
                connection.transport.abort()

    async with local_daemon() as daemon:
        for count in (500, 5_000):
            await asyncio.gather(*(visit(count // 4) for _ in range(4)))
            await asyncio.sleep(3)
            figures = await scrape(daemon.url)
            names = ("process_resident_memory_bytes", "streamd_tasks", "process_open_fds", "streamd_streams")
            print(count, {name: figures[name] for name in (*names, "streamd_streams_ended_total:dropped")})


@measurement
async def viewers(items, folder):
    """1,000 viewers: their delay behind the speaker, and the speaker's own with and without them."""
    audio = pcm(items[0].samples()[: 40 * RATE])

    async def speak(room):
        async with connect(f"{daemon.url}?room={room}", proxy=None) as connection:
            started, lags, finals = time.monotonic(), [], []

            async def send():
                await paced(connection.send, audio)
                await connection.send(json.dumps(END))

            sending = asyncio.create_task(send())
            async for message in connection:
                event = json.loads(message)
                lags += [time.monotonic() - started - event["audio_end"]] if "audio_end" in event else []
                finals += [time.monotonic()] * (event["type"] == "final")
            await sending
        print(f"speaker's partials in room {room}, s:", percentiles(lags))
        return finals

    async def watch(connection, seen):
        async for message in connection:
            if message.startswith('{"type": "final"'):
                seen.append((time.monotonic(), message))

    async with local_daemon([], {"STREAMD_DATA_DIR": str(folder)}) as daemon:
        await speak("empty")
        sockets = [await connect(f"ws://{authority(daemon)}/v1/rooms/full", proxy=None) for _ in range(1_000)]
        seen = [[] for _ in sockets]
        watching = [asyncio.create_task(watch(*pair)) for pair in zip(sockets, seen, strict=True)]
        finals = await speak("full")
        await asyncio.sleep(2)
        await asyncio.gather(*(socket.close() for socket in sockets), *watching)
    whole = sum([json.loads(message)["segment"] for _, message in own] == list(range(len(finals))) for own in seen)
    behind = [at - spoken for own in seen for (at, _), spoken in zip(own, finals, strict=False)]
    print(f"{whole} viewers had all {len(finals)} finals in order; behind the speaker, s:", percentiles(behind))


@measurement
async def cuts(items, folder):
    """Each recording played live twice at once: over a sound connection, and over one that is cut ten times."""

    async def play(item, count):
        async def disturb():
            for index in range(count):
                await asyncio.sleep(len(samples) / RATE / (count + 1) - 1)
                wire.swallows = True
                await asyncio.sleep(1)
                wire.cut(tell_server=index % 2 == 0)

        async def send():
            await paced(stream.send, pcm(samples))
            await stream.end()

        samples = item.samples()
        async with wire_to(daemon) as wire, streamd.connect(wire.address) as stream:
            helpers = asyncio.gather(send(), disturb())
            text = " ".join([event.text async for event in stream if isinstance(event, streamd.Final)])
            await helpers
        rate = errors(text, item.text) / len(words(item.text))
        print(f"{item.audio.name}, {wire.connections - 1} cuts: errors {rate:.2%} of {len(words(item.text))} words")

    async with local_daemon(["--max-streams", str(2 * len(items))]) as daemon:
        await asyncio.gather(*(play(item, count) for item in items for count in (0, 10)))


@measurement
async def protocols(items, folder):
    """Errors through each protocol. Audio goes in 100 ms frames at twice the speed of speech."""

    async def ours(samples):
        messages, _ = await converse(
            f"{base}/stream?language=en", [*cut(pcm(samples), 3_200), END], pace=0.05, **PATIENT
        )
        return [each["text"] for each in messages if each["type"] == "final"]

    async def deepgram(samples):
        url = f"{base}/listen?encoding=linear16&sample_rate=16000&language=en&endpointing=10&punctuate=true"
        messages, _ = await converse(url, [*cut(pcm(samples), 3_200), {"type": "CloseStream"}], pace=0.05, **PATIENT)
        return [each["channel"]["alternatives"][0]["transcript"] for each in messages if each.get("is_final")]

    async def sherpa(samples):
        async with connect(f"{base}/sherpa?language=en", proxy=None, **PATIENT, origin=f"http://{address}") as socket:
            for frame in [*cut(samples.tobytes(), 6_400), "Done"]:
                await asyncio.gather(socket.send(frame), asyncio.sleep(0.05))
            messages = await rest(socket)
        return [each["text"] for each in messages if each["is_final"]]

    async def openai(samples):
        session = {"type": "transcription", "audio": {"input": {"transcription": {"language": "en"}}}}
        frames = [base64.b64encode(frame).decode() for frame in cut(pcm(soxr.resample(samples, RATE, 24_000)), 4_800)]
        events = [{"type": "session.update", "session": session}]
        events += [{"type": "input_audio_buffer.append", "audio": frame} for frame in frames]
        async with connect(f"{base}/realtime", proxy=None, **PATIENT) as socket:
            for event in [*events, {"type": "input_audio_buffer.commit"}, {"type": "input_audio_buffer.clear"}]:
                await asyncio.gather(socket.send(json.dumps(event)), asyncio.sleep(0.05))
            return [each.get("transcript", "") for each in await until(socket, "input_audio_buffer.cleared")]

    async def score(protocol):
        counts = [errors(" ".join(await protocol(item.samples())), item.text) for item in items]
        print(f"{protocol.__name__:9} errors {sum(counts) / sum(len(words(item.text)) for item in items):.2%}")

    async with local_daemon(["--max-streams", "8"]) as daemon:
        base = f"ws://{(address := authority(daemon))}/v1"
        await asyncio.gather(*map(score, (ours, deepgram, openai, sherpa)))


async def cpu_s(process, meanwhile):
    def used():
        family = [parent := psutil.Process(process.pid), *parent.children(recursive=True)]
        return sum(sum(each.cpu_times()[:2]) for each in family)

    before = used()
    await meanwhile
    return used() - before


async def tell(variables, verb):
    command = [sys.executable, "-m", "streamd", "dictate", verb]
    process = await asyncio.create_subprocess_exec(
        *command, env=os.environ | variables, stdout=asyncio.subprocess.DEVNULL
    )
    await process.wait()


def utterances(items, count):
    """Short recordings, without the quiet at their ends."""
    vad = Vad(find_silero(None))
    clips = (Clip.of(item, vad) for item in items)
    for clip in islice((clip for clip in clips if len(clip.voiced) < 4.5 / FRAME_S), count):
        first, last = np.flatnonzero(clip.voiced)[[0, -1]]
        yield clip.item.samples()[max(0, first - 1) * 640 : last * 640], clip.item.text


@measurement
async def toggles(items, folder):
    """20 dictations with speech from the first moment to the last, and the CPU of standby and of listening."""
    variables, waits, faults = desk.variables(folder), [], []
    with desk.sound_server(variables), desk.window(variables) as text:
        async with desk.dictating(variables, "--standby") as (process, _, messages):
            await asyncio.sleep(1)
            print(f"standby: {await cpu_s(process, asyncio.sleep(10)) / 10:.2%} of a core")
            for samples, reference in list(utterances(items, 20)):
                wav, before = save_wav(folder / "phrase.wav", samples), len(text())
                await tell(variables, "toggle")
                await desk.play(variables, wav)
                stopped_s = time.time()
                await tell(variables, "toggle")
                await asyncio.sleep(0.3)
                waits.append((folder / "keys").stat().st_mtime - stopped_s)
                heard, wanted = words(text()[before:]), words(reference)
                faults += [(wanted, heard)] * (heard[:1] + heard[-1:] != wanted[:1] + wanted[-1:])
            await tell(variables, "start")
            await asyncio.sleep(2)
            print(
                f"listening to silence: {await cpu_s(process, asyncio.sleep(10)) / 10:.2%} of a core",
                messages(),
                sep="\n",
            )
    print("stop to last character, s:", percentiles(waits))
    print(f"{len(faults)} of {len(waits)} differ in their first or last word")
    for wanted, heard in faults:
        print("  said ", *wanted, "\n  typed", *heard)


@measurement
async def noise(items, folder):
    """Ten minutes of the recordings, which must hold no speech, with silence between them."""
    parts = [part for item in items for part in (item.samples(), np.zeros(8 * RATE, np.float32))]
    wav, variables = (
        save_wav(folder / "noise.wav", np.resize(np.concatenate(parts), 600 * RATE)),
        desk.variables(folder),
    )
    with desk.sound_server(variables), desk.window(variables) as text:
        async with desk.dictating(variables, "--output", "type") as (process, _, _):
            print(f"{await cpu_s(process, desk.play(variables, wav)) / 600:.2%} of a core; typed {text()!r}")


if __name__ == "__main__":
    main()
