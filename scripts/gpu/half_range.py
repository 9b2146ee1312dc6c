"""Print the largest half-precision number inside each of MODELS' graphs on loud speech. The limit is 65,504."""

import tempfile
from pathlib import Path

import click
import numpy as np
import onnx
from onnx import TensorProto, helper

from streamd.audio import SAMPLE_RATE
from streamd.config import Settings
from streamd.measure import SAMPLE_MANIFEST
from streamd.measure.manifest import read_manifest
from streamd.models.contract import Chunk, Guidance
from streamd.models.families import family_in
from streamd.models.hub import fetch
from streamd.runtime.providers import Runtime
from streamd.runtime.session import Session

SPEECH_S = 5
HALF = TensorProto.FLOAT16
WATCHED = ("MatMul", "Add", "Gelu", "LayerNormalization")  # The other operators make no number larger.


class Watched(Session):
    """Notes the largest size of any number in the graph, apart from the bias that hides a cell from attention."""

    def __init__(self, graph: Path | bytes, *arguments: object) -> None:
        self.largest = 0.0
        if not isinstance(graph, Path) or graph.stem == "store":
            super().__init__(graph, *arguments)
            return
        model = onnx.shape_inference.infer_shapes(onnx.load(graph, load_external_data=False))
        halves = {each.name for each in model.graph.value_info if each.type.tensor_type.elem_type == HALF}
        biased = {node.input[0] for node in model.graph.node if node.op_type == "Softmax"}
        made = {node.output[0] for node in model.graph.node if node.op_type in WATCHED}
        for tensor in sorted(made & halves - biased):
            model.graph.node.append(helper.make_node("Abs", [tensor], [f"{tensor}_size"]))
            model.graph.node.append(helper.make_node("ReduceMax", [f"{tensor}_size"], [f"top_{tensor}"], keepdims=0))
            model.graph.output.append(helper.make_tensor_value_info(f"top_{tensor}", HALF, []))
        with tempfile.NamedTemporaryFile(dir=graph.parent, suffix=".onnx") as beside_weights:
            onnx.save(model, beside_weights.name)
            super().__init__(Path(beside_weights.name), *arguments)

    def run(self, inputs: dict, *, keep: tuple = (), **options: object) -> dict:
        tops = [name for name in self.outputs if name.startswith("top_")]
        outputs = super().run(inputs, keep=set(keep) - set(tops), **options)
        self.largest = float(np.max([self.largest, *map(outputs.pop, tops)]))
        return outputs


def largest_activations(name: str, cache: Path) -> dict[str, float]:
    runtime = Runtime("cpu", 1, cache, session_type=Watched)
    model = family_in(folder := fetch(name)).load(Settings(model=name, precision="float16"), folder, runtime)
    model.reserve(1)
    samples = read_manifest(SAMPLE_MANIFEST)[0].samples()[: SPEECH_S * SAMPLE_RATE]
    chunk = Chunk(samples / np.abs(samples).max(), np.ones_like(samples), 0, closes=True)
    model.step([(model.open(0, Guidance("en")), chunk)])
    return {graph: session.largest for graph, session in runtime.sessions.items() if session.largest}


@click.command(help=__doc__)
@click.argument("models", nargs=-1, required=True)
def main(models: tuple[str, ...]) -> None:
    for name in models:
        with tempfile.TemporaryDirectory() as cache:  # Nothing else needs a large model's float graphs.
            sizes = largest_activations(name, Path(cache))
        print(f"{name}: {', '.join(f'{graph} {size:,.0f}' for graph, size in sizes.items())}", flush=True)


if __name__ == "__main__":
    main()
