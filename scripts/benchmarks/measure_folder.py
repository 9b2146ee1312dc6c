"""Compare the rate of `streamd transcribe` on a folder of short recordings with its rate on one file of them all.

python scripts/benchmarks/measure_folder.py MANIFEST [--clips 200] [--seconds 3] [--model base] [--language en]

The clips are cut from the manifest's recordings, and lie in nested folders. Each time includes loading the model.
"""

import argparse
import subprocess
import sys
import tempfile
import time
import wave
from itertools import cycle, islice
from pathlib import Path

import numpy as np

from streamd.audio import SAMPLE_RATE
from streamd.measure.manifest import read_manifest


def save(path: Path, samples: np.ndarray) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        file.writeframes((samples.clip(-1, 1) * 32_767).astype("<i2").tobytes())


def timed(source: Path, results: Path, flags: list[str]) -> float:
    started_s = time.perf_counter()
    subprocess.run([sys.executable, "-m", "streamd", "transcribe", source, "--output-dir", results, *flags], check=True)
    return time.perf_counter() - started_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--clips", type=int, default=200)
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--model", default="base")
    parser.add_argument("--language", default="auto")
    parser.add_argument("--only", choices=["folder", "file"])
    arguments = parser.parse_args()
    size = round(arguments.seconds * SAMPLE_RATE)
    speech = np.concatenate([item.samples() for item in read_manifest(arguments.manifest)])
    clips = list(islice(cycle(speech[: len(speech) // size * size].reshape(-1, size)), arguments.clips))
    audio_s = len(clips) * arguments.seconds
    with tempfile.TemporaryDirectory() as name:
        sources = {"folder": Path(name, "clips"), "file": Path(name, "whole.wav")}
        for number, clip in enumerate(clips):
            save(sources["folder"] / str(number // 50) / str(number // 10) / f"{number % 10}.wav", clip)
        save(sources["file"], np.concatenate(clips))
        rates = {}
        for kind in [arguments.only] if arguments.only else sources:
            results = Path(name, kind)
            seconds = timed(sources[kind], results, ["--model", arguments.model, "--language", arguments.language])
            texts = [path.read_text(encoding="utf-8") for path in results.rglob("*.txt")]
            rates[kind] = audio_s / seconds
            counts = f"{len(texts)} results, {sum(len(text.split()) for text in texts)} words"
            print(f"{kind}: {audio_s:.0f} s of audio in {seconds:.1f} s, {rates[kind]:.1f} times real time; {counts}")
    if not arguments.only:
        print(f"the folder goes at {rates['folder'] / rates['file']:.0%} of the file's rate")


if __name__ == "__main__":
    main()
