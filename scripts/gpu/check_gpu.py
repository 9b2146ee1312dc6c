"""Check streamd on this machine's GPU and measure it. Paste everything that this prints into a report.

It uses only the built-in sample, so the output holds none of your audio or text.
"""

import gc
import shutil
import sys
import tempfile
from pathlib import Path

import click

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(1, str(ROOT))  # With random weights, streamd need not be installed.


def check_random(provider: str, layers: int, streams: int) -> None:
    import on_random_weights

    with tempfile.TemporaryDirectory() as folder:
        if not on_random_weights.check(provider, Path(folder), layers, streams):
            raise click.ClickException("the results are WRONG, so the times above mean nothing")
    click.echo("The results are right")


@click.command(help=__doc__)
@click.option("--provider", type=click.Choice(["auto", "tensorrt", "cuda", "cpu"]), default="auto")
@click.option("--model", default="parakeet")
@click.option("--random-weights", is_flag=True, help="Make up a Parakeet of full size. This needs no network.")
@click.option("--layers", default=24, type=click.IntRange(1), help="Of that Parakeet.")
@click.option("--streams", default=128, help="The largest step, and where the search for capacity starts.")
@click.option("--duration", default="30s", help="Of each trial in that search.")
@click.option("--capacity/--no-capacity", default=True, help="With real weights, the search takes several minutes.")
@click.option("--transformers", is_flag=True, help="Also compare a Whisper with its pipeline. This installs PyTorch.")
@click.option("--environment", type=Path, default=ROOT / ".venv-peers", help="Where that is installed.")
@click.option("--repeats", default=60, help="Of the sentence in that comparison.")
def main(
    provider: str,
    model: str,
    random_weights: bool,
    layers: int,
    streams: int,
    duration: str,
    capacity: bool,
    transformers: bool,
    environment: Path,
    repeats: int,
) -> None:
    from reporting import shown

    from streamd.errors import StreamdError
    from streamd.runtime import nvidia

    if shutil.which("nvidia-smi"):
        shown(["nvidia-smi", "--query-gpu=name,driver_version,compute_cap,memory.total,memory.used", "--format=csv"])
    if provider == "auto" and not nvidia.has_driver():
        raise click.ClickException("there is no NVIDIA driver, so nothing was measured")
    try:
        if random_weights:
            check_random(provider, layers, streams)
            return
        import on_real_weights

        on_real_weights.verify(provider, model)
        used = on_real_weights.report_steps(provider, model, streams)
    except StreamdError as error:
        raise click.ClickException(str(error)) from error
    gc.collect()  # The daemon needs the memory that the model took.
    if capacity:
        on_real_weights.report_capacity(["--provider", used, "--model", model], streams, duration)
    if transformers:
        on_real_weights.report_transformers(used, model, environment, repeats)


if __name__ == "__main__":
    main()
