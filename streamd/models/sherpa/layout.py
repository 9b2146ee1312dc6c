"""How each kind of transducer lays out its tensors and runs its search, read from its graphs."""

import json
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from streamd.audio.fbank import Style
from streamd.errors import ModelError, one_line
from streamd.models.sherpa.files import Files
from streamd.runtime.pools import StateSpec


@dataclass(frozen=True)
class Layout:
    style: Style
    mel_bins: int
    window_frames: int
    shift_frames: int
    blank: int
    first_context: tuple[int, ...]
    tokens_per_frame: int
    skipped: frozenset[int]  # tokens that count as blank
    encoder_inputs: dict[str, StateSpec]  # all of them, for one stream
    encoder_states: list[str]
    single: bool  # whether the encoder was exported for a batch of one
    prompts: dict[str, int] = field(default_factory=dict)  # for a model that is told its language


def read_graph(path: Path) -> onnx.ModelProto:
    try:
        return onnx.load(path, load_external_data=False)
    except (OSError, DecodeError) as error:
        raise ModelError(f"cannot read {path}; fetch it again ({one_line(error)})") from error


def _inputs(model: onnx.ModelProto) -> dict[str, tuple[list[int], np.dtype[np.generic]]]:
    """Shapes have 0 for a size that can vary."""
    weights = {tensor.name for tensor in model.graph.initializer}
    types = {port.name: port.type.tensor_type for port in model.graph.input if port.name not in weights}
    return {
        name: ([size.dim_value for size in kind.shape.dim], onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type))
        for name, kind in types.items()
    }


def read_layout(files: Files, symbols: dict[int, str]) -> Layout:
    encoder, decoder = read_graph(files.encoder), read_graph(files.decoder)
    facts = {entry.key: entry.value for model in (decoder, encoder) for entry in model.metadata_props}
    try:
        if facts.get("model_type") == "zipformer2" and "T" in facts and facts.get("feature") != "whisper":
            return _zipformer2(encoder, facts, symbols)
        if len(decoder.graph.output) > 1 and "window_size" in facts and "streaming_model_type" not in facts:
            return _nemo(encoder, facts)
    except (KeyError, ValueError, IndexError) as error:
        raise ModelError(f"the metadata of {files.encoder} is not whole ({error}); use sherpa-onnx's export") from error
    kind = facts.get("streaming_model_type") or facts.get("model_type") or "unknown"
    raise ModelError(
        f"{files.encoder} ({kind}) is not a streaming Zipformer2 with fbank features or a cache-aware NeMo model"
    )


def _zipformer2(encoder: onnx.ModelProto, facts: dict[str, str], symbols: dict[int, str]) -> Layout:
    inputs, specs = _inputs(encoder), {}
    for index, (name, (shape, dtype)) in enumerate(inputs.items()):
        # After the features come six states for each layer, of which the first four have their batch second.
        axis = int(0 < index < len(inputs) - 2 and (index - 1) % 6 < 4)
        specs[name] = StateSpec((*shape[:axis], 1, *shape[axis + 1 :]), dtype, axis)
    (batch, _, bins), _ = next(iter(inputs.values()))
    return Layout(
        style="icefall",
        mel_bins=bins,
        window_frames=int(facts["T"]),
        shift_frames=int(facts["decode_chunk_len"]),
        blank=0,
        first_context=(*[-1] * (int(facts["context_size"]) - 1), 0),
        tokens_per_frame=1,
        skipped=frozenset(token for token, symbol in symbols.items() if symbol == "<unk>"),
        encoder_inputs=specs,
        encoder_states=list(inputs)[1:],
        single=batch == 1,
    )


def _nemo(encoder: onnx.ModelProto, facts: dict[str, str]) -> Layout:
    inputs, window = _inputs(encoder), int(facts["window_size"])
    (batch, bins, _), _ = next(iter(inputs.values()))
    bins = bins or int(facts.get("feat_dim", 80))
    caches = [tuple(int(facts[f"cache_last_{kind}_dim{axis}"]) for axis in (1, 2, 3)) for kind in ("channel", "time")]
    shapes = [(bins, window), (), *caches, (), ()]
    prompts = {}
    if len(inputs) == len(shapes):
        prompts = {**json.loads(facts["prompt_dictionary"]), "auto": int(facts["auto_prompt_id"])}
    blank = int(facts["vocab_size"])
    return Layout(
        style="nemo",
        mel_bins=bins,
        window_frames=window,
        shift_frames=int(facts["chunk_shift"]),
        blank=blank,
        first_context=(blank,),
        tokens_per_frame=10,
        skipped=frozenset(),
        encoder_inputs={
            name: StateSpec((1, *shape), inputs[name][1], 0) for name, shape in zip(inputs, shapes, strict=False)
        },
        encoder_states=list(inputs)[2:5],
        single=batch == 1,
        prompts={language.lower(): number for language, number in prompts.items()},
    )


def decoder_states(files: Files) -> dict[str, StateSpec]:
    """The two states of NeMo's LSTM, or none."""
    inputs = list(_inputs(read_graph(files.decoder)).items())
    if len(inputs) < 4:
        return {}
    (layers, _, hidden), dtype = inputs[2][1]
    return {name: StateSpec((layers, 1, hidden), dtype, 1) for name, _ in inputs[2:]}


def with_free_batch(path: Path) -> bytes:
    """NeMo's exporter declares a batch of one for the decoder's second state, though it works for any."""
    model = onnx.load(path)
    del model.graph.value_info[:]
    for port in [*model.graph.input[2:], *model.graph.output[2:]]:
        if len(sizes := port.type.tensor_type.shape.dim) == 3:
            sizes[1].dim_param = "batch"
    return bytes(model.SerializeToString())
