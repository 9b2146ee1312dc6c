"""Compare each channel of a call under `multichannel=true` with that channel sent alone, live and uploaded.

python scripts/benchmarks/check_channels.py MANIFEST [--model base]

Each line of the manifest needs `channels`, the text of each channel. The daemon is started on loopback.
"""

import asyncio
import json
from urllib.parse import urlsplit

import httpx
import numpy as np
from playing import BYTES_PER_S, paced, parser_for
from rapidfuzz.distance import Levenshtein
from websockets.asyncio.client import connect

from streamd.audio import SAMPLE_RATE
from streamd.audio.containers import Recording
from streamd.measure.local_daemon import local_daemon
from streamd.measure.scoring import units

FRAME_S = 0.04


def target(address: str, audio: np.ndarray, language: str) -> str:
    layout = f"encoding=linear16&sample_rate={SAMPLE_RATE}&channels={audio.shape[1]}"
    return f"{address}/v1/listen?{layout}&multichannel={audio.shape[1] > 1}&language={language}&punctuate=true"


async def uploaded(address: str, audio: np.ndarray, language: str) -> list[str]:
    async with httpx.AsyncClient(timeout=None, trust_env=False) as client:
        response = await client.post(f"http://{target(address, audio, language)}", content=audio.tobytes())
    return [each["alternatives"][0]["transcript"] for each in response.raise_for_status().json()["results"]["channels"]]


async def live(address: str, audio: np.ndarray, language: str) -> list[str]:
    texts = [""] * audio.shape[1]
    async with connect(f"ws://{target(address, audio, language)}", proxy=None, max_queue=None) as socket:
        await paced(socket.send, audio.tobytes(), FRAME_S, BYTES_PER_S * audio.shape[1])
        await socket.send('{"type": "CloseStream"}')
        async for message in socket:
            if (result := json.loads(message)).get("is_final"):
                texts[result["channel_index"][0]] += " " + result["channel"]["alternatives"][0]["transcript"]
    return texts


async def main() -> None:
    arguments = parser_for(__doc__).parse_args()
    async with local_daemon(["--model", arguments.model, "--max-streams", "8"]) as daemon:
        address = urlsplit(daemon.url).netloc
        for item in map(json.loads, arguments.manifest.read_text(encoding="utf-8").splitlines()):
            with (arguments.manifest.parent / item["audio"]).open("rb") as file, Recording(file) as recording:
                audio = (np.concatenate(list(recording.separate())).clip(-1, 1) * 32_767).astype("<i2")
            language = item.get("language", "en")
            for way in (uploaded, live):
                together = await way(address, audio, language)
                alone = await asyncio.gather(*(way(address, each[:, None], language) for each in audio.T))
                for channel, text in enumerate(item["channels"]):
                    reference = units(text, language)
                    heard = (together[channel], alone[channel][0])
                    errors = [Levenshtein.distance(reference, units(each, language)) for each in heard]
                    counts = f"{errors[0]} errors in the call and {errors[1]} alone, in {len(reference)} words"
                    print(f"{way.__name__}, channel {channel}: {counts}", flush=True)


if __name__ == "__main__":
    asyncio.run(main())
