"""Recordings, and small clients, that several test files use."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import time
import wave
from contextlib import suppress
from ctypes.util import find_library
from pathlib import Path

import numpy as np
import pytest
from rapidfuzz.distance import Levenshtein
from websockets import ConnectionClosed
from websockets.asyncio.client import connect

from streamd.measure import SAMPLE_MANIFEST
from streamd.measure.manifest import read_manifest
from streamd.measure.scoring import units

ROOT = Path(__file__).parent.parent
FIXTURES = ROOT / "tests" / "fixtures"
RATE = 16_000
ITEMS = {
    item.audio.stem: item
    for manifest in (FIXTURES / "speech" / "manifest.jsonl", SAMPLE_MANIFEST)
    for item in read_manifest(manifest)
}


def speech(name):
    return ITEMS[name].samples()


def trimmed(name, level=0.02):
    """With no quiet at either end."""
    samples = speech(name)
    loud = np.flatnonzero(np.abs(samples) > level)
    return samples[loud[0] : loud[-1] + 1]


def said(*names):
    return " ".join(ITEMS[name].text for name in names)


def silence(seconds):
    return np.zeros(int(seconds * RATE), np.float32)


def pcm(*parts):
    return (np.concatenate(parts).clip(-1, 1) * 32767).astype("<i2").tobytes()


def save_wav(path, *parts):
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        file.writeframes(pcm(*parts))
    return path


def words(text):
    return units(text, "en")


def errors(text, reference):
    return Levenshtein.distance(words(text), words(reference))


def need(thing):
    """Skip without a program, a library or a folder, except in CI, which installs them all."""
    if not (Path(thing).exists() or shutil.which(thing) or find_library(thing)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {thing}")


def fails_because(cause):
    return pytest.mark.xfail(reason=cause, raises=AssertionError, strict=True)


def converted(name, options):
    need("ffmpeg")
    return subprocess.check_output(["ffmpeg", "-v", "error", "-i", ITEMS[name].audio, *options.split(), "-"])


def streamd(*arguments, stdin=b"", variables=None):
    command = [sys.executable, "-m", "streamd", *map(str, arguments)]
    done = subprocess.run(command, input=stdin, capture_output=True, env=os.environ | (variables or {}), check=False)
    return subprocess.CompletedProcess(command, done.returncode, done.stdout.decode(), done.stderr.decode())


async def converse(url, frames, *, pace=0.0, **options):
    """Send `frames`, a frame every `pace` seconds. Returns the messages and the close code."""

    async def send():
        started = time.monotonic()
        with suppress(ConnectionClosed):
            for index, frame in enumerate(frames):
                await asyncio.sleep(started + index * pace - time.monotonic())
                await connection.send(json.dumps(frame) if isinstance(frame, dict) else frame)

    connection = await connect(url, proxy=None, **options)
    sending = asyncio.create_task(send())
    messages = await rest(connection)
    await sending
    return messages, connection.close_code


async def rest(connection):
    messages = []
    with suppress(ConnectionClosed):
        while True:
            messages.append(json.loads(await connection.recv()))
    return messages


async def until(connection, kind):
    messages = [json.loads(await connection.recv())]
    while messages[-1]["type"] != kind:
        messages.append(json.loads(await connection.recv()))
    return messages


def cut(data, size):
    return [data[first : first + size] for first in range(0, len(data), size)]


def transcript(messages):
    """Also checks the protocol's promises about segments."""
    segment, stable, end, texts = 0, "", 0, []
    for message in messages:
        if message["type"] == "partial":
            assert message["segment"] == segment
            assert message["stable"].startswith(stable)
            assert message["text"].startswith(stable := message["stable"])
        elif message["type"] == "final":
            assert message["segment"] == segment
            assert message["text"].startswith(stable)
            assert "".join(word["word"] for word in message["words"]).replace(" ", "") == message["text"].replace(
                " ", ""
            )
            for word in message["words"]:
                assert end <= word["start"] <= (end := word["end"]) <= message["end"]
                assert 0 <= word["confidence"] <= 1
            segment, stable = segment + 1, ""
            texts.append(message["text"])
    assert not stable
    return " ".join(filter(None, texts))


END, FLUSH = {"type": "end"}, {"type": "flush"}
