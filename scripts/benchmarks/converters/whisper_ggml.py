"""Writes a Whisper checkpoint as a quantised whisper.cpp model, in the peers' environment, for peers.py.

Usage: whisper_ggml.py MODEL q8_0|q5_0|q4_0 OUTPUT
"""

import re
import struct
import sys
from pathlib import Path

import numpy as np
from gguf import GGML_QUANT_VERSION, GGMLQuantizationType, LlamaFileType, quants
from transformers import WhisperForConditionalGeneration, WhisperProcessor
from transformers.convert_slow_tokenizer import bytes_to_unicode

# From the names of `transformers` to OpenAI's, which whisper.cpp keeps. They are applied in this order.
RENAMINGS = [
    (r"^encoder\.layer_norm", "encoder.ln_post"),
    (r"^decoder\.layer_norm", "decoder.ln"),
    (r"embed_positions\.weight", "positional_embedding"),
    ("embed_tokens", "token_embedding"),
    ("layers", "blocks"),
    ("final_layer_norm", "mlp_ln"),
    ("_layer_norm", "_ln"),
    ("self_attn", "attn"),
    ("encoder_attn", "cross_attn"),
    *zip(("q_proj", "k_proj", "v_proj", "out_proj"), ("query", "key", "value", "out"), strict=True),
    ("fc1", "mlp.0"),
    ("fc2", "mlp.2"),
]


def ints(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}i", *values)


def tensor(name: str, values: np.ndarray, quantised: GGMLQuantizationType) -> bytes:
    for old, new in RENAMINGS:
        name = re.sub(old, new, name)
    if "conv" in name and values.ndim == 1:
        values, kind = values[:, None], GGMLQuantizationType.F32
    elif "conv" in name:
        kind = GGMLQuantizationType.F16
    else:
        kind = quantised if values.ndim == 2 and name.endswith("weight") else GGMLQuantizationType.F32
    header = ints(values.ndim, len(name), kind, *reversed(values.shape)) + name.encode()
    return header + quants.quantize(values, kind).tobytes()


def main(name: str, quantisation: str, output: str) -> None:
    model, processor = WhisperForConditionalGeneration.from_pretrained(name), WhisperProcessor.from_pretrained(name)
    config, filters = model.config, processor.feature_extractor.mel_filters.T.astype(np.float32)
    byte_of = {character: byte for byte, character in bytes_to_unicode().items()}
    pieces = processor.tokenizer.convert_ids_to_tokens(list(range(processor.tokenizer.eos_token_id)))
    with Path(output).open("wb") as file:
        file.write(b"lmgg" + ints(config.vocab_size))
        file.write(ints(config.max_source_positions, config.d_model, config.encoder_attention_heads))
        file.write(ints(config.encoder_layers, config.max_target_positions, config.d_model))
        file.write(ints(config.decoder_attention_heads, config.decoder_layers, config.num_mel_bins))
        file.write(ints(1_000 * GGML_QUANT_VERSION + LlamaFileType[f"MOSTLY_{quantisation.upper()}"]))
        file.write(ints(*filters.shape) + filters.tobytes() + ints(len(pieces)))
        for piece in pieces:
            file.write(ints(len(piece)) + bytes(map(byte_of.get, piece)))
        for key, values in model.model.state_dict().items():
            file.write(tensor(key, values.float().numpy(), GGMLQuantizationType[quantisation.upper()]))


if __name__ == "__main__":
    main(*sys.argv[1:])
