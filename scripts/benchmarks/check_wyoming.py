"""Time Wyoming's `audio-stop` to `transcript`, beside wyoming-faster-whisper on the same weights.

python scripts/benchmarks/check_wyoming.py MANIFEST [--model openai/whisper-base] [--count 8]

The peer is installed in an environment of its own on first use. Both servers are started on loopback.

The manifest's shortest recordings of over 1.5 s are sent in real time, in Home Assistant's order. Each is sent twice:
followed by the 0.7 s of quiet after which Home Assistant stops by default, and with `audio-stop` straight after it.
"""

import asyncio
import subprocess
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
from peers import ENVIRONMENT, Peers
from playing import free_port, paced, parser_for, pcm
from rapidfuzz.distance import Levenshtein
from wyoming.asr import Transcribe, Transcript
from wyoming.audio import AudioChunk, AudioStart, AudioStop
from wyoming.client import AsyncTcpClient
from wyoming.info import Describe, Info

from streamd.audio import SAMPLE_RATE
from streamd.measure.local_daemon import local_daemon
from streamd.measure.manifest import read_manifest
from streamd.measure.scoring import units
from streamd.runtime.cores import usable_cores

FRAME_S = 0.02
SHORTEST_S = 1.5
QUIET_S = (0.7, 0.0)
SPEECH_LEVEL = 0.05  # This is a share of the recording's peak.


async def describe(port: int) -> Info:
    async with asyncio.timeout(120):
        while True:
            try:
                async with AsyncTcpClient("127.0.0.1", port) as client:
                    await client.write_event(Describe().event())
                    return Info.from_event(await client.read_event())
            except OSError:
                await asyncio.sleep(0.5)


async def utter(port: int, samples: np.ndarray, language: str) -> tuple[float, str]:
    async with AsyncTcpClient("127.0.0.1", port) as client:
        await client.write_event(Transcribe(language=language).event())
        await client.write_event(AudioStart(SAMPLE_RATE, 2, 1).event())
        await paced(
            lambda frame: client.write_event(AudioChunk(SAMPLE_RATE, 2, 1, frame).event()), pcm(samples), FRAME_S
        )
        stopped = time.monotonic()
        await client.write_event(AudioStop().event())
        text = Transcript.from_event(await client.read_event()).text
        return time.monotonic() - stopped, text


def up_to_last_sound(samples: np.ndarray) -> np.ndarray:
    """A tenth of a second is kept after it, for a last consonant."""
    last = np.flatnonzero(np.abs(samples) > SPEECH_LEVEL * np.abs(samples).max())[-1]
    return samples[: last + SAMPLE_RATE // 10]


async def main() -> None:
    parser = parser_for(__doc__, "openai/whisper-base")
    parser.add_argument("--environment", type=Path, default=ENVIRONMENT)
    parser.add_argument("--count", type=int, default=8)
    arguments = parser.parse_args()
    clips = [(up_to_last_sound(item.samples()), item) for item in read_manifest(arguments.manifest)]
    clips = sorted((clip for clip in clips if len(clip[0]) > SHORTEST_S * SAMPLE_RATE), key=lambda clip: len(clip[0]))
    ports = {"streamd": free_port(), "wyoming-faster-whisper": free_port()}
    ours, theirs = ports.values()
    peers = Peers(arguments.environment, arguments.model)
    with TemporaryDirectory() as folder:
        peer = [peers.wyoming, "--uri", f"tcp://127.0.0.1:{theirs}", "--model", peers.converted]
        peer += ["--data-dir", folder, "--local-files-only", "--stt-library", "faster-whisper"]
        peer += ["--compute-type", "int8", "--cpu-threads", str(usable_cores())]
        with subprocess.Popen(peer, stderr=subprocess.DEVNULL) as process:
            try:
                async with local_daemon(["--model", arguments.model, "--wyoming-port", str(ours)]):
                    for port in ports.values():
                        assert (await describe(port)).asr
                        await utter(port, clips[0][0], "en")  # This warms it up.
                    for quiet_s in QUIET_S:
                        await compare(ports, clips[: arguments.count], quiet_s)
            finally:
                process.terminate()


async def compare(ports: dict[str, int], clips: list, quiet_s: float) -> None:
    waits, errors, total = {name: [] for name in ports}, dict.fromkeys(ports, 0), 0
    for samples, item in clips:
        language = item.language or "en"
        total += len(reference := units(item.text, language))
        for name, port in ports.items():
            wait_s, text = await utter(port, np.pad(samples, (0, int(quiet_s * SAMPLE_RATE))), language)
            waits[name].append(wait_s)
            errors[name] += Levenshtein.distance(reference, units(text, language))
    print(f"With {quiet_s} s of quiet before audio-stop:")
    for name, each in waits.items():
        times = f"median {1000 * median(each):.0f} ms, longest {1000 * max(each):.0f} ms"
        print(f"  {name:23} {times}, {errors[name]} errors in {total} words")
    ours, theirs = map(median, waits.values())
    print(f"  The ratio of the medians is {theirs / ours:.1f}.", flush=True)


if __name__ == "__main__":
    asyncio.run(main())
