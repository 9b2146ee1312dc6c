"""Run other Parakeet programs beside streamd, on the same weights and audio.

Run it with streamd's Python. The peers are installed in an environment of their own on first use.
"""

import asyncio
import json
import subprocess
import sys
import tempfile
import venv
from dataclasses import dataclass
from pathlib import Path

import click
import numpy as np
from peers import HERE, PROGRAMS, UPDATE_SAMPLES, manifest_argument, print_files_row, streamd_files

from streamd import load_settings
from streamd.audio import SAMPLE_RATE
from streamd.engine.loading import load
from streamd.measure.bench import update_costs
from streamd.measure.manifest import Item
from streamd.runtime.cores import usable_cores

MODEL = "nvidia/parakeet-tdt-0.6b-v3"
PACKAGES = ["transformers>=5.27,<6", "torch", "librosa", "gguf", "onnx", "onnxruntime"]
PACKAGES += ["onnx-asr==0.12.0", "sherpa-onnx==2.0.4", "transcribe-cpp==0.4.1"]
PEERS = ["transformers", "onnx-asr", "sherpa-onnx", "transcribe.cpp q8_0", "transcribe.cpp q4_0"]
CONTEXT_S = 10
only_option = click.option("--only", multiple=True, type=click.Choice(PEERS), help="The default is all.")


@dataclass
class ParakeetPeers:
    folder: Path

    @property
    def python(self) -> Path:
        python = self.folder / PROGRAMS / "python"
        if not any(self.folder.glob("**/site-packages/transcribe_cpp")):
            venv.create(self.folder, with_pip=True)
            subprocess.run([python, "-m", "pip", "install", *PACKAGES], check=True, stdout=sys.stderr)
        return python

    def converted(self, converter: str, name: str, *arguments: str) -> str:
        if not (path := self.folder / name).exists():
            draft = path.with_suffix(".partial")
            subprocess.run([self.python, HERE / "converters" / converter, MODEL, *arguments, draft], check=True)
            draft.rename(path)
        return str(path)

    def run(self, name: str, clips: list[np.ndarray], threads: int) -> list[dict]:
        peer, _, quantisation = name.partition(" ")
        job = {"peer": f"parakeet {peer}", "model": MODEL, "threads": threads, "languages": ["en"] * len(clips)}
        if quantisation:
            job["converted"] = self.converted("parakeet_gguf.py", f"{quantisation}.gguf", quantisation)
        elif peer != "transformers":
            job["converted"] = self.converted("parakeet_onnx.py", "onnx")
        with tempfile.TemporaryDirectory() as folder:
            np.savez(path := Path(folder, "clips.npz"), *clips)
            message = json.dumps(job | {"clips": str(path)}).encode()
            output = subprocess.check_output([self.python, HERE / "peer_worker.py"], input=message)
        return json.loads(output.splitlines()[-1])


@click.group(help=__doc__)
@click.option("--environment", type=Path, default=HERE.parents[1] / ".venv-peers" / "parakeet")
@click.pass_context
def main(context: click.Context, environment: Path) -> None:
    context.obj = ParakeetPeers(environment)


@main.command()
@manifest_argument
@only_option
@click.pass_obj
def files(peers: ParakeetPeers, items: list[Item], only: tuple[str, ...]) -> None:
    """Errors and speed on all cores, given each recording whole."""
    clips, languages = [item.samples() for item in items], [item.language or "en" for item in items]
    print_files_row("streamd", items, clips, asyncio.run(streamd_files(MODEL, clips, languages)))
    for name in only or PEERS:
        print_files_row(name, items, clips, peers.run(name, clips, usable_cores()))


@main.command()
@manifest_argument
@only_option
@click.option("--clips", "count", default=3, help="Stretches of 13 s, spread over the recordings.")
@click.pass_obj
def update(peers: ParakeetPeers, items: list[Item], only: tuple[str, ...], count: int) -> None:
    """CPU for an update that adds 480 ms to about 10 s of audio, on one thread.

    A peer has no state to keep, so it hears its whole buffer for each update, as NVIDIA's buffered recipe does.
    """
    clips = np.array_split(np.concatenate([item.samples() for item in items]), count)
    loaded = load(load_settings(model=MODEL, threads=1, max_streams=1))
    for name in only or PEERS:
        # Ours is measured again beside each, because a shared machine's speed drifts.
        ours = np.mean(update_costs(loaded, clips, "en", UPDATE_SAMPLES, (CONTEXT_S - 3, CONTEXT_S + 3)))
        results = peers.run(name, [clip[: CONTEXT_S * SAMPLE_RATE] for clip in clips], 1)
        theirs = np.mean([result["cpu_s"] for result in results])
        words = np.mean([len(result["text"].split()) for result in results])
        costs = f"{1000 * theirs:5.0f} ms, {theirs / ours:.1f} times streamd's {1000 * ours:.1f} ms"
        print(f"{name:22} {words:4.1f} words {costs}", flush=True)


if __name__ == "__main__":
    main()
