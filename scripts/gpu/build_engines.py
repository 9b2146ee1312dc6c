"""Build each of MODELS' encoders with TensorRT-RTX, with the profile that TensorRT is given. It needs no GPU.

TensorRT-RTX shares TensorRT's parser and checks of shapes, and leaves the choice of kernels to the first run on a card.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import click
import tensorrt_rtx_libs  # noqa: F401  (It loads the libraries that the bindings need.)

# isort: split
import tensorrt_rtx_bindings as trt

from streamd.config import load_settings
from streamd.models.families import family_in
from streamd.models.hub import fetch
from streamd.runtime.providers import Range, Runtime

CARD_BYTES = 24 << 30


@dataclass
class Planning(Runtime):
    """It chooses shapes as for TensorRT on a card, notes the encoder and its profile, and loads graphs on the CPU."""

    on_gpu, memory_bytes = False, CARD_BYTES

    def encoder(self, graph: Path, profile: Mapping[str, Range], **options: bool) -> None:
        self.planned = graph, profile


def build(graph: Path, profile: Mapping[str, Range]) -> int:
    """The engine's size in bytes. Raises `click.ClickException` if there is none."""
    logger = trt.Logger(trt.Logger.ERROR)
    builder = trt.Builder(logger)
    network = builder.create_network()
    parser = trt.OnnxParser(network, logger)
    if not parser.parse_from_file(str(graph)):
        raise click.ClickException(f"{graph} does not parse: {parser.get_error(0)}")
    shapes, config = builder.create_optimization_profile(), builder.create_builder_config()
    for name, bounds in profile.items():
        shapes.set_shape(name, *bounds)
    config.add_optimization_profile(shapes)
    engine = builder.build_serialized_network(network, config)
    if engine is None:
        raise click.ClickException(f"{graph} does not build")
    return engine.nbytes


@click.command(help=__doc__)
@click.argument("models", nargs=-1, required=True)
def main(models: tuple[str, ...]) -> None:
    for name in models:
        folder, runtime = fetch(name), Planning("tensorrt", 1, load_settings().cache_dir, fixed_shapes=True)
        family = family_in(folder)
        family.load(load_settings(model=name, precision="float16" if family.builds_graphs else "auto"), folder, runtime)
        print(f"{name}: built an engine of {build(*runtime.planned) / 1e6:.1f} MB", flush=True)


if __name__ == "__main__":
    main()
