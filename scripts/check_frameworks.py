"""Send a recording to a running daemon through LiveKit's Deepgram plugin and Pipecat's Deepgram service.

python scripts/check_frameworks.py http://127.0.0.1:8765 speech.wav

The file is 16-bit mono. Run it in an environment of its own:
pip install livekit-plugins-deepgram "pipecat-ai[deepgram]"
"""

import asyncio
import sys
import wave

FRAME_S = 0.05


async def livekit(url: str, frames: list[bytes], rate: int) -> tuple[list[str], list[str]]:
    import aiohttp
    from livekit import rtc
    from livekit.agents.stt import SpeechEventType
    from livekit.plugins import deepgram

    async def send() -> None:
        for frame in frames:
            stream.push_frame(rtc.AudioFrame(frame, rate, 1, len(frame) // 2))
            await asyncio.sleep(FRAME_S)
        stream.end_input()

    async with aiohttp.ClientSession() as session:
        stream = deepgram.STT(api_key="any", base_url=f"{url}/v1/listen", http_session=session).stream()
        sending = asyncio.create_task(send())
        events = [event async for event in stream]
        await sending
    kinds = (SpeechEventType.INTERIM_TRANSCRIPT, SpeechEventType.FINAL_TRANSCRIPT)
    return tuple([event.alternatives[0].text for event in events if event.type == kind] for kind in kinds)


async def pipecat(url: str, frames: list[bytes], rate: int) -> tuple[list[str], list[str]]:
    from pipecat.frames.frames import InputAudioRawFrame, InterimTranscriptionFrame, TranscriptionFrame
    from pipecat.services.deepgram.stt import DeepgramSTTService
    from pipecat.tests.utils import SleepFrame, run_test

    script = [SleepFrame(1)]
    for frame in frames:
        script += [InputAudioRawFrame(frame, rate, 1), SleepFrame(FRAME_S)]
    service = DeepgramSTTService(api_key="any", base_url=url, sample_rate=rate)
    received, _ = await run_test(service, frames_to_send=[*script, SleepFrame(3)])
    kinds = (InterimTranscriptionFrame, TranscriptionFrame)
    return tuple([frame.text for frame in received if isinstance(frame, kind)] for kind in kinds)


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    with wave.open(sys.argv[2]) as file:
        rate = file.getframerate()
        frames = list(iter(lambda: file.readframes(round(rate * FRAME_S)), b""))
    for framework in (livekit, pipecat):
        interims, finals = asyncio.run(framework(sys.argv[1], frames, rate))
        print(f"{framework.__name__}: {len(interims)} interim results, and the finals {finals}")
        if not (interims and finals):
            sys.exit(1)


if __name__ == "__main__":
    main()
