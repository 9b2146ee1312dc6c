# /// script
# requires-python = ">=3.11"
# dependencies = ["torch", "transformers>=5", "soundfile"]
# ///
"""Record what `transformers` makes of the sample, so that the tests need no PyTorch.

Run `uv run scripts/record_reference.py` after the sample changes.
"""

from pathlib import Path

import numpy as np
import soundfile
import torch
from transformers import WhisperFeatureExtractor, WhisperForConditionalGeneration, WhisperProcessor

ROOT = Path(__file__).resolve().parent.parent
CLIPS_S = (3, 30)
FRAME_STRIDE = 13  # keeps the file small
PROMPT = "Live captions, Zürich, 字幕"


def main() -> None:
    audio, rate = soundfile.read(ROOT / "streamd" / "measure" / "sample.flac", dtype="float32")
    record = {"frame_stride": np.array(FRAME_STRIDE), "prompt": np.array(PROMPT)}
    for bins in (80, 128):
        features = WhisperFeatureExtractor(feature_size=bins)(audio, sampling_rate=rate).input_features[0]
        record[f"features_{bins}"] = features.T[::FRAME_STRIDE]
    for size in ("tiny", "base"):
        processor = WhisperProcessor.from_pretrained(f"openai/whisper-{size}")
        model = WhisperForConditionalGeneration.from_pretrained(f"openai/whisper-{size}").eval()
        record["prompt_tokens"] = processor.get_prompt_ids(PROMPT)[1:]
        for seconds in CLIPS_S:
            features = processor(audio[: seconds * rate], sampling_rate=rate, return_tensors="pt").input_features
            with torch.no_grad():
                tokens = model.generate(features, language="en", task="transcribe")[0].numpy()
            record[f"tokens_{size}_{seconds}"] = tokens[tokens < model.config.eos_token_id]
    np.savez_compressed(ROOT / "tests" / "fixtures" / "whisper_reference.npz", **record)


if __name__ == "__main__":
    main()
