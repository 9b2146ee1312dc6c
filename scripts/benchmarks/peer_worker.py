"""Runs one peer, in the peers' environment, for peers.py and peers_parakeet.py: a JSON job in, a JSON result out."""

import json
import sys
import time

import numpy as np

POSITION_SAMPLES, PADDING_POSITIONS, ALL_POSITIONS = 320, 32, 1_500


def faster_whisper(job: dict):
    from faster_whisper import WhisperModel

    model = WhisperModel(job["converted"], device="cpu", compute_type="int8", cpu_threads=job["threads"])

    def transcribe(samples: np.ndarray, language: str) -> str:
        return " ".join(each.text for each in model.transcribe(samples, language=language, **job["options"])[0])

    return transcribe


def whisper_cpp(job: dict):
    from pywhispercpp.model import Model

    context = {"use_gpu": False, "flash_attn": job["flash_attention"]}
    model = Model(job["ggml"], context_params=context, redirect_whispercpp_logs_to=None, n_threads=job["threads"])

    def transcribe(samples: np.ndarray, language: str) -> str:
        options = {"language": language, "print_progress": False, **job["options"]}
        if job.get("reduced_context"):
            # The encoder sees only the audio and a little padding, without which Whisper repeats itself.
            options["audio_ctx"] = min(len(samples) // POSITION_SAMPLES + PADDING_POSITIONS, ALL_POSITIONS)
        return " ".join(each.text for each in model.transcribe(samples, **options))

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


def parakeet_transformers(job: dict):
    import torch
    from transformers import AutoProcessor, ParakeetForTDT

    torch.set_num_threads(job["threads"])
    processor, model = AutoProcessor.from_pretrained(job["model"]), ParakeetForTDT.from_pretrained(job["model"]).eval()

    def transcribe(samples: np.ndarray, language: str) -> str:
        output = model.generate(**processor(samples, sampling_rate=16_000, return_tensors="pt"))
        return processor.batch_decode(output.sequences, skip_special_tokens=True)[0]

    return transcribe


def parakeet_onnx_asr(job: dict):
    import onnx_asr
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = job["threads"]
    model = onnx_asr.load_model("nemo-conformer-tdt", job["converted"], quantization="int8", sess_options=options)
    return lambda samples, _: model.recognize(samples)


def parakeet_sherpa(job: dict):
    from sherpa_onnx import OfflineRecognizer

    names = ("encoder-model.int8.onnx", "decoder.int8.onnx", "joiner.int8.onnx", "vocab.txt")
    files = (f"{job['converted']}/{name}" for name in names)
    model = OfflineRecognizer.from_transducer(*files, num_threads=job["threads"], model_type="nemo_transducer")

    def transcribe(samples: np.ndarray, language: str) -> str:
        stream = model.create_stream()
        stream.accept_waveform(16_000, samples)
        model.decode_stream(stream)
        return stream.result.text

    return transcribe


def parakeet_transcribe_cpp(job: dict):
    import transcribe_cpp

    session = transcribe_cpp.Model(job["converted"]).session(n_threads=job["threads"])
    return lambda samples, _: session.run(samples).text


def main() -> None:
    job = json.load(sys.stdin)
    peers = {"faster-whisper": faster_whisper, "whisper.cpp": whisper_cpp, "transformers": transformers}
    peers |= {"parakeet transformers": parakeet_transformers, "parakeet onnx-asr": parakeet_onnx_asr}
    peers |= {"parakeet sherpa-onnx": parakeet_sherpa, "parakeet transcribe.cpp": parakeet_transcribe_cpp}
    transcribe = peers[job["peer"]](job)
    clips, results = np.load(job["clips"]), []
    transcribe(clips["arr_0"][:32_000], "en")
    for name, language in zip(clips, job["languages"], strict=True):
        samples, wall_s, cpu_s = clips[name], time.perf_counter(), time.process_time()
        text = transcribe(samples, language)
        results.append({"text": text, "wall_s": time.perf_counter() - wall_s, "cpu_s": time.process_time() - cpu_s})
    print(json.dumps(results))


if __name__ == "__main__":
    main()
