"""Runs one peer, in the peers' environment, for peers.py: a JSON job on standard input, a JSON result out."""

import json
import sys
import time

import numpy as np


def faster_whisper(job: dict):
    from faster_whisper import WhisperModel

    model = WhisperModel(job["converted"], device="cpu", compute_type="int8", cpu_threads=job["threads"])

    def transcribe(samples: np.ndarray, language: str) -> str:
        return " ".join(each.text for each in model.transcribe(samples, language=language, **job["options"])[0])

    return transcribe


def transformers(job: dict):
    import torch
    from transformers import pipeline

    torch.set_num_threads(job["threads"])
    device, dtype = ("cuda", torch.float16) if job.get("gpu") else ("cpu", torch.float32)
    recognise = pipeline("automatic-speech-recognition", job["model"], device=device, dtype=dtype)

    def transcribe(samples: np.ndarray, language: str) -> str:
        options = {"language": language, "task": "transcribe", "num_beams": 1}
        return recognise(samples, return_timestamps=len(samples) > 30 * 16_000, generate_kwargs=options)["text"]

    return transcribe


def main() -> None:
    job = json.load(sys.stdin)
    transcribe = {"faster-whisper": faster_whisper, "transformers": transformers}[job["peer"]](job)
    clips, results = np.load(job["clips"]), []
    transcribe(clips["arr_0"][:32_000], "en")
    for name, language in zip(clips, job["languages"], strict=True):
        samples, wall_s, cpu_s = clips[name], time.perf_counter(), time.process_time()
        text = transcribe(samples, language)
        results.append({"text": text, "wall_s": time.perf_counter() - wall_s, "cpu_s": time.process_time() - cpu_s})
    print(json.dumps(results))


if __name__ == "__main__":
    main()
