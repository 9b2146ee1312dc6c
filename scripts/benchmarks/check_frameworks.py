"""Send a recording to streamd through LiveKit's and Pipecat's own plugins, and Deepgram's SDK.

python scripts/benchmarks/check_frameworks.py http://127.0.0.1:8765 speech.wav [--streamd PROGRAM]

The file is 16-bit mono speech. Most checks use the running daemon. Two need a daemon of their own, which is started on
loopback with the `streamd` program. Run the script in an environment of its own:
pip install livekit-plugins-deepgram livekit-plugins-openai "pipecat-ai[deepgram]"
"""

import argparse
import asyncio
import logging
import shutil
import socket
import sys
import wave
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from itertools import chain, cycle, repeat
from pathlib import Path
from urllib.parse import urlsplit

import aiohttp
from deepgram import AsyncDeepgramClient, DeepgramClientEnvironment
from livekit import rtc
from livekit.agents.stt import SpeechEventType
from livekit.agents.utils import http_context
from livekit.plugins import deepgram, openai
from loguru import logger
from pipecat.frames.frames import (
    InputAudioRawFrame,
    InterimTranscriptionFrame,
    ProposedUserStartedSpeakingFrame,
    ProposedUserStoppedSpeakingFrame,
    TranscriptionFrame,
)
from pipecat.services.deepgram.flux.stt import DeepgramFluxSTTService
from pipecat.services.deepgram.stt import DeepgramSTTService
from pipecat.tests.utils import SleepFrame, run_test

ROOT = Path(__file__).resolve().parents[2]
FRAME_S = 0.05
LIMIT_S = 300
TURN_S = 3


@dataclass
class Trial:
    url: str
    frames: list[bytes]
    rate: int
    program: str

    @property
    def socket_url(self) -> str:
        return self.url.replace("http", "ws", 1)

    @property
    def twice(self) -> list[bytes]:
        """The speech twice, each time with enough silence after it to end any turn."""
        return [*self.frames, *[bytes(len(self.frames[0]))] * round(TURN_S / FRAME_S)] * 2

    def for_livekit(self, frame: bytes) -> rtc.AudioFrame:
        return rtc.AudioFrame(frame, self.rate, 1, len(frame) // 2)

    async def say_to_livekit(self, stream, frames: list[bytes]) -> None:
        for frame in frames:
            stream.push_frame(self.for_livekit(frame))
            await asyncio.sleep(FRAME_S)
        stream.end_input()


def require(condition: object, failure: str) -> None:
    if not condition:
        raise RuntimeError(failure)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@asynccontextmanager
async def own_daemon(trial: Trial, port: int, *arguments: str) -> AsyncIterator[str]:
    command = [trial.program, "serve", "--host", "127.0.0.1", "--port", str(port), "--max-streams", "4", *arguments]
    process = await asyncio.create_subprocess_exec(*command, stderr=asyncio.subprocess.PIPE)
    try:
        await process.stderr.readuntil(b"ready at")
        yield f"http://127.0.0.1:{port}"
    finally:
        if process.returncode is None:
            process.terminate()
        await process.communicate()


async def through_pipecat(trial: Trial, url: str, **settings: object) -> tuple[list[str], list[str]]:
    """The interim results and the finals."""
    script = [SleepFrame(1)]
    for frame in trial.frames:
        script += [InputAudioRawFrame(frame, trial.rate, 1), SleepFrame(FRAME_S)]
    chosen = DeepgramSTTService.Settings(**settings)
    service = DeepgramSTTService(api_key="any", base_url=url, sample_rate=trial.rate, settings=chosen)
    received, _ = await run_test(service, frames_to_send=[*script, SleepFrame(4)])
    kinds = (InterimTranscriptionFrame, TranscriptionFrame)
    return tuple([frame.text for frame in received if isinstance(frame, kind)] for kind in kinds)


async def livekit_deepgram(trial: Trial) -> list[str]:
    async with aiohttp.ClientSession() as session:
        stream = deepgram.STT(api_key="any", base_url=f"{trial.url}/v1/listen", http_session=session).stream()
        sending = asyncio.create_task(trial.say_to_livekit(stream, trial.frames))
        events = [event async for event in stream]
        await sending
    require(any(event.type == SpeechEventType.INTERIM_TRANSCRIPT for event in events), "no interim results")
    return [event.alternatives[0].text for event in events if event.type == SpeechEventType.FINAL_TRANSCRIPT]


async def livekit_uploads(trial: Trial) -> list[str]:
    whole = trial.for_livekit(b"".join(trial.frames))
    async with aiohttp.ClientSession() as session:
        services = [
            deepgram.STT(api_key="any", base_url=f"{trial.url}/v1/listen", http_session=session),
            openai.STT(api_key="any", base_url=f"{trial.url}/v1", model="whisper-1", use_realtime=False),
        ]
        return [(await service.recognize(whole)).alternatives[0].text for service in services]


async def pipecat_deepgram(trial: Trial) -> list[str]:
    interims, finals = await through_pipecat(trial, trial.url)
    require(interims, "no interim results")
    return finals


async def pipecat_with_profanity_filter(trial: Trial) -> list[str]:
    """Older versions always ask for the filter. The first word is replaced by one that it must mask."""
    first = (await through_pipecat(trial, trial.url))[1][0].split()[0]
    finals = (await through_pipecat(trial, trial.url, profanity_filter=True, replace=f"{first}:shit"))[1]
    require(finals and finals[0].startswith("****"), f"nothing was masked in {finals}")
    return finals


async def pipecat_with_an_unknown_language(trial: Trial) -> list[str]:
    """A transducer cannot name its language. This one has random weights, so its words mean nothing."""
    async with own_daemon(trial, free_port(), "--model", str(ROOT / "tests" / "fixtures" / "zipformer2")) as url:
        return [final[:40] for final in (await through_pipecat(trial, url, language="multi"))[1]]


async def livekit_openai_across_a_shutdown(trial: Trial) -> list[str]:
    """A relay stands in for a load balancer. When one daemon stops, the plugin must reach the other by itself."""

    async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        far_reader, far_writer = await asyncio.open_connection(*next(daemons))
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer), return_exceptions=True)

    async def copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer):
            while data := await reader.read(65_536):
                writer.write(data)

    async def send() -> None:
        for frame in cycle([*trial.frames, *[bytes(len(trial.frames[0]))] * round(2 / FRAME_S)]):
            stream.push_frame(trial.for_livekit(frame))
            await asyncio.sleep(FRAME_S)

    async def next_final() -> str:
        while (event := await anext(stream)).type != SpeechEventType.FINAL_TRANSCRIPT:
            pass
        return event.alternatives[0].text

    port, running = free_port(), urlsplit(trial.url)
    daemons = chain([("127.0.0.1", port)], repeat((running.hostname, running.port)))
    with closing(await asyncio.start_server(relay, "127.0.0.1", 0)) as balancer:
        url = f"http://127.0.0.1:{balancer.sockets[0].getsockname()[1]}/v1"
        async with http_context.open():
            service = openai.STT(api_key="any", base_url=url, use_realtime=True)
            async with own_daemon(trial, port):
                stream = service.stream()
                sending = asyncio.create_task(send())
                finals = [await next_final()]
            try:
                # The first daemon may have completed one more turn as it stopped, but not two.
                return [*finals, await next_final(), await next_final()]
            finally:
                sending.cancel()
                await stream.aclose()


def require_turns(edges: list[str]) -> None:
    count = len(edges) // 3
    require(count >= 2 and edges == ["start", "text", "end"] * count, f"the turns went {edges}")


async def sdk_flux(trial: Trial) -> list[str]:
    places = dict.fromkeys(("production", "agent", "agent_rest"), trial.socket_url)
    client = AsyncDeepgramClient(api_key="any", environment=DeepgramClientEnvironment(base=trial.url, **places))
    options = {"model": "flux-general-en", "encoding": "linear16", "sample_rate": str(trial.rate)}

    async def send() -> None:
        for frame in trial.twice:
            await connection.send_media(frame)
            await asyncio.sleep(FRAME_S)
        await connection.send_close_stream()

    async with client.listen.v2.connect(**options) as connection:
        sending = asyncio.create_task(send())
        infos = [message async for message in connection if message.type == "TurnInfo"]
        await sending
    names = {"StartOfTurn": ["start"], "EndOfTurn": ["text", "end"]}
    require_turns([name for info in infos for name in names.get(info.event, [])])
    return [info.transcript for info in infos if info.event == "EndOfTurn"]


async def livekit_flux(trial: Trial) -> list[str]:
    async with aiohttp.ClientSession() as session:
        url = f"{trial.socket_url}/v2/listen"
        stream = deepgram.STTv2(api_key="any", base_url=url, http_session=session, eager_eot_threshold=0.4).stream()
        sending = asyncio.create_task(trial.say_to_livekit(stream, trial.twice))
        events = [event async for event in stream]
        await sending
    kinds = SpeechEventType
    names = {kinds.START_OF_SPEECH: "start", kinds.FINAL_TRANSCRIPT: "text", kinds.END_OF_SPEECH: "end"}
    require_turns([names[event.type] for event in events if event.type in names])
    require(any(event.type == kinds.PREFLIGHT_TRANSCRIPT for event in events), "no eager end of a turn")
    return [event.alternatives[0].text for event in events if event.type == kinds.FINAL_TRANSCRIPT]


async def pipecat_flux(trial: Trial) -> list[str]:
    script = [SleepFrame(1)]
    for frame in trial.twice:
        script += [InputAudioRawFrame(frame, trial.rate, 1), SleepFrame(FRAME_S)]
    service = DeepgramFluxSTTService(api_key="any", url=f"{trial.socket_url}/v2/listen", sample_rate=trial.rate)
    received, _ = await run_test(service, frames_to_send=[*script, SleepFrame(1)])
    names = {
        ProposedUserStartedSpeakingFrame: "start",
        TranscriptionFrame: "text",
        ProposedUserStoppedSpeakingFrame: "end",
    }
    require_turns([names[type(frame)] for frame in received if type(frame) in names])
    return [frame.text for frame in received if type(frame) is TranscriptionFrame]


CHECKS = (
    sdk_flux,
    livekit_flux,
    pipecat_flux,
    livekit_deepgram,
    livekit_uploads,
    livekit_openai_across_a_shutdown,
    pipecat_deepgram,
    pipecat_with_profanity_filter,
    pipecat_with_an_unknown_language,
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("url")
    parser.add_argument("recording")
    parser.add_argument("--streamd", default=shutil.which("streamd") or str(ROOT / ".venv" / "bin" / "streamd"))
    parser.add_argument("--only", default="", help="run the checks whose names hold this, such as flux")
    arguments = parser.parse_args()
    logger.remove()
    logging.disable(logging.CRITICAL)
    with wave.open(arguments.recording) as file:
        rate = file.getframerate()
        frames = list(iter(lambda: file.readframes(round(rate * FRAME_S)), b""))
    trial, failed = Trial(arguments.url, frames, rate, arguments.streamd), False
    for check in (each for each in CHECKS if arguments.only in each.__name__):
        try:
            finals = asyncio.run(asyncio.wait_for(check(trial), LIMIT_S))
            require(finals and all(finals), "no final results")
            print(f"{check.__name__}: {finals}", flush=True)
        except Exception as error:
            print(f"{check.__name__} FAILED: {error!r}", flush=True)
            failed = True
    sys.exit(failed)


if __name__ == "__main__":
    main()
