"""Writes a Parakeet TDT checkpoint as a quantised transcribe.cpp model, in the peers' environment.

Usage: parakeet_gguf.py MODEL q8_0|q4_0 OUTPUT
"""

import re
import sys

import numpy as np
from gguf import GGMLQuantizationType, GGUFWriter, LlamaFileType, TokenType, quants
from transformers import AutoProcessor, ParakeetForTDT

# From the names of `transformers` to those of transcribe.cpp. They are applied in this order.
RENAMINGS = [
    (r"^encoder\.subsampling\.layers", "enc.pre_encode.conv"),
    (r"^encoder\.subsampling\.linear", "enc.pre_encode.out"),
    (r"^encoder\.layers", "enc.blocks"),
    ("feed_forward", "ff"),
    ("self_attn?", "attn"),
    ("relative_k_proj", "linear_pos"),
    ("o_proj", "linear_out"),
    (r"([qkv])_proj", r"linear_\1"),
    (r"bias_([uv])", r"pos_bias_\1"),
    ("wise_conv", "wise"),
    (r"conv\.norm", "conv.bn"),
    (r"^decoder\.embedding", "pred.embed"),
    (r"^decoder\.lstm\.weight_ih_l(\d+)", r"pred.lstm.\1.Wx"),
    (r"^decoder\.lstm\.weight_hh_l(\d+)", r"pred.lstm.\1.Wh"),
    (r"^decoder\.lstm\.bias_ih_l(\d+)", r"pred.lstm.\1.bias"),
    ("^encoder_projector", "joint.enc"),
    (r"^decoder\.decoder_projector", "joint.pred"),
    (r"^joint\.head", "joint.out"),
]


def settings(config, features) -> dict[str, dict]:
    encoder = config.encoder_config
    return {
        "parakeet.encoder": {
            "n_layers": encoder.num_hidden_layers,
            "d_model": encoder.hidden_size,
            "n_heads": encoder.num_attention_heads,
            "d_ff": encoder.intermediate_size,
            "conv_kernel": encoder.conv_kernel_size,
            "subsampling_factor": encoder.subsampling_factor,
            "subsampling_channels": encoder.subsampling_conv_channels,
            "pos_emb_max_len": encoder.max_position_embeddings,
            "use_bias": encoder.attention_bias,
            "xscaling": encoder.scale_input,
        },
        "parakeet.predictor": {
            "hidden": config.decoder_hidden_size,
            "n_layers": config.num_decoder_layers,
            "vocab": config.vocab_size,
        },
        "parakeet.joint": {
            "hidden": config.decoder_hidden_size,
            "num_extra_outputs": len(config.durations),
            "activation": config.hidden_act,
        },
        "parakeet.tdt": {"durations": list(config.durations), "max_symbols": config.max_symbols_per_step},
        "frontend": {
            "type": "mel",
            "num_mels": features.feature_size,
            "sample_rate": features.sampling_rate,
            "n_fft": features.n_fft,
            "win_length": features.win_length,
            "hop_length": features.hop_length,
            "window": "hann",
            "normalize": "per_feature",
            "dither": 0.0,
            "pre_emphasis": features.preemphasis,
            "f_min": 0.0,
            "f_max": features.sampling_rate / 2,
        },
    }


def kind_of(name: str, values: np.ndarray, quantised: GGMLQuantizationType) -> GGMLQuantizationType:
    """The same choice as transcribe.cpp's own quantiser makes."""
    if "pointwise" in name and values.ndim > 1:
        return GGMLQuantizationType.F16
    return quantised if values.ndim == 2 and "pos_bias" not in name else GGMLQuantizationType.F32


def main(checkpoint: str, quantisation: str, output: str) -> None:
    model, processor = ParakeetForTDT.from_pretrained(checkpoint), AutoProcessor.from_pretrained(checkpoint)
    writer = GGUFWriter(output, "parakeet")
    writer.add_file_type(LlamaFileType[f"MOSTLY_{quantisation.upper()}"])
    adders = {int: writer.add_uint32, float: writer.add_float32, bool: writer.add_bool}
    adders |= {str: writer.add_string, list: writer.add_array}
    for group, values in settings(model.config, processor.feature_extractor).items():
        for key, value in values.items():
            adders[type(value)](f"stt.{group}.{key}", value)

    pieces = processor.tokenizer.convert_ids_to_tokens(list(range(model.config.vocab_size)))
    writer.add_tokenizer_model("bpe")
    writer.add_token_list(pieces)
    writer.add_token_scores([0.0] * len(pieces))
    writer.add_token_types([TokenType.CONTROL if re.fullmatch("<.+>", each) else TokenType.NORMAL for each in pieces])
    writer.add_uint32("tokenizer.ggml.blank_token_id", model.config.blank_token_id)

    weights = {name: values.numpy() for name, values in model.state_dict().items() if "num_batches" not in name}
    for name in [name for name in weights if "bias_hh" in name]:
        weights[name.replace("hh", "ih")] += weights.pop(name)
    for name, values in weights.items():
        for old, new in RENAMINGS:
            name = re.sub(old, new, name)
        kind = kind_of(name, values, GGMLQuantizationType[quantisation.upper()])
        writer.add_tensor(name, quants.quantize(values, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
