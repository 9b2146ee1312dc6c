"""Run other Whisper programs beside streamd, on the same weights and audio.

Run it with streamd's Python. The peers are installed in an environment of their own on first use.
"""

import asyncio
import json
import os
import socket
import subprocess
import sys
import sysconfig
import tempfile
import time
import venv
import wave
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import click
import numpy as np
from matplotlib.figure import Figure
from rapidfuzz.distance import Levenshtein

from streamd import Engine, Final, load_settings
from streamd.audio import SAMPLE_RATE
from streamd.engine.loading import load
from streamd.measure.bench import update_costs
from streamd.measure.local_daemon import local_daemon
from streamd.measure.manifest import Item, read_manifest
from streamd.measure.scoring import units
from streamd.measure.soak.call import Destination
from streamd.measure.soak.dialects import DIALECTS, Dialect, Result
from streamd.measure.soak.plan import Plan
from streamd.measure.soak.playlist import Clip
from streamd.measure.soak.run import run_plan
from streamd.measure.soak.verdict import summarise
from streamd.models.vad.detector import Vad, find_silero
from streamd.runtime.cores import usable_cores

HERE = Path(__file__).resolve().parent
ENVIRONMENT = HERE.parents[1] / ".venv-peers"
PACKAGES = ["faster-whisper==1.2.1", "whisperlivekit==0.2.26", "transformers>=5.27,<6", "torch", "python-multipart"]
PACKAGES += ["pywhispercpp==1.5.1", "gguf==0.19.0"]
WYOMING = "wyoming-faster-whisper==3.8.1"
PROGRAMS = "Scripts" if sys.platform == "win32" else "bin"
# As whisper.cpp's own streaming example runs it: greedy, with one short segment, and never a second try.
CPP_STREAMING = {"no_timestamps": True, "single_segment": True, "no_context": True, "max_tokens": 32}
CPP_STREAMING |= {"temperature_inc": 0.0}
UPDATE_SAMPLES = 480 * SAMPLE_RATE // 1000
manifest_argument = click.argument("items", metavar="MANIFEST", type=lambda path: read_manifest(Path(path)))


@dataclass
class Peers:
    folder: Path
    model: str

    def program(self, name: str) -> Path:
        programs = self.folder / PROGRAMS
        if not (any(programs.glob("wlk*")) and any(programs.glob("pwcpp*"))):
            venv.create(self.folder, with_pip=True)
            # Built from source, whisper.cpp uses every instruction that this CPU has.
            install = [programs / "python", "-m", "pip", "install", "--no-binary", "pywhispercpp", *PACKAGES]
            subprocess.run(install, check=True, stdout=sys.stderr)
        return programs / name

    @property
    def wyoming(self) -> Path:
        """It has an environment to itself, because it chooses its own version of faster-whisper."""
        programs = self.folder / "wyoming" / PROGRAMS
        if not any(programs.glob("wyoming-faster-whisper*")):
            venv.create(programs.parent, with_pip=True)
            subprocess.run([programs / "python", "-m", "pip", "install", WYOMING], check=True, stdout=sys.stderr)
        return programs / "wyoming-faster-whisper"

    def ggml(self, quantisation: str) -> Path:
        """The same weights, in whisper.cpp's format."""
        path = self.folder / "models" / f"{Path(self.model).name}-{quantisation}.bin"
        if not path.exists():
            python, draft = self.program("python"), path.with_suffix(".partial")
            path.parent.mkdir(exist_ok=True)
            subprocess.run(
                [python, HERE / "converters" / "whisper_ggml.py", self.model, quantisation, draft], check=True
            )
            draft.rename(path)
        return path

    @property
    def converted(self) -> Path:
        """The same weights, in faster-whisper's format."""
        folder = self.folder / "models" / Path(self.model).name
        if not (folder / "model.bin").exists():
            files = ["--copy_files", "tokenizer.json", "preprocessor_config.json", "--force", "--quantization=int8"]
            converter = self.program("ct2-transformers-converter")
            subprocess.run([converter, "--model", self.model, "--output_dir", folder, *files], check=True)
        return folder

    def run(self, peer: str, clips: list[np.ndarray], languages: list[str], threads: int, **job: object) -> list[dict]:
        with tempfile.TemporaryDirectory() as folder:
            np.savez(path := Path(folder, "clips.npz"), *clips)
            job = {"options": {}, "peer": peer, "clips": str(path), "languages": languages, "threads": threads, **job}
            job["model"] = self.model
            if peer == "faster-whisper":
                job["converted"] = str(self.converted)
            worker = [self.program("python"), HERE / "peer_worker.py"]
            # A source build of pywhispercpp leaves its libraries among the packages, where nothing looks for them.
            variables = os.environ | {"LD_LIBRARY_PATH": sysconfig.get_path("platlib", vars={"platbase": self.folder})}
            output = subprocess.check_output(worker, input=json.dumps(job).encode(), env=variables)
            return json.loads(output.splitlines()[-1])


async def streamd_files(model: str, clips: list[np.ndarray], languages: list[str], **settings: object) -> list[dict]:
    """What `streamd transcribe` does, less reading the file."""
    results = []
    async with Engine(load_settings(model=model, max_streams=1, **settings)) as engine:
        for clip, language in zip(clips, languages, strict=True):
            wall_s, cpu_s = time.perf_counter(), time.process_time()
            async with engine.open(encoding="f32le", language=language, partials=False) as stream:
                await stream.send(clip.tobytes())
                await stream.end()
                text = " ".join([event.text async for event in stream if isinstance(event, Final)])
            results.append({"text": text, "wall_s": time.perf_counter() - wall_s, "cpu_s": time.process_time() - cpu_s})
    return results


def print_files_row(name: str, items: list[Item], clips: list[np.ndarray], results: list[dict]) -> None:
    pairs = [
        (units(item.text, item.language or "en"), units(result["text"], item.language or "en"))
        for item, result in zip(items, results, strict=True)
    ]
    errors = sum(Levenshtein.distance(*pair) for pair in pairs) / max(1, sum(len(pair[0]) for pair in pairs))
    speed = sum(map(len, clips)) / SAMPLE_RATE / sum(result["wall_s"] for result in results)
    print(f"{name:22} errors {errors:6.2%}  {speed:5.1f} times real time", flush=True)


@click.group(help=__doc__)
@click.option("--environment", type=Path, default=ENVIRONMENT)
@click.option("--model", default="openai/whisper-base")
@click.pass_context
def main(context: click.Context, environment: Path, model: str) -> None:
    context.obj = Peers(environment, model)


@main.command()
@manifest_argument
@click.option("--only", multiple=True, help="A row's name. The default is all.")
@click.pass_obj
def files(peers: Peers, items: list[Item], only: tuple[str, ...]) -> None:
    """Errors and speed, given each recording whole."""
    clips, languages, cores = (
        [item.samples() for item in items],
        [item.language or "en" for item in items],
        usable_cores(),
    )
    rows = {
        "streamd": lambda: asyncio.run(streamd_files(peers.model, clips, languages)),
        "faster-whisper": lambda: peers.run("faster-whisper", clips, languages, cores),
        "faster-whisper-greedy": lambda: peers.run("faster-whisper", clips, languages, cores, options={"beam_size": 1}),
        "whisper.cpp": lambda: peers.run(
            "whisper.cpp", clips, languages, cores, ggml=str(peers.ggml("q8_0")), flash_attention=True
        ),
        "transformers": lambda: peers.run("transformers", clips, languages, cores),
    }
    for name in only or rows:
        print_files_row(name, items, clips, rows[name]())


@main.command()
@manifest_argument
@click.option("--clips", "count", default=6, help="Stretches of 7 s, spread over the recordings.")
@click.option("--only", default="", help="Part of the rows' names. The default is all.")
@click.pass_obj
def update(peers: Peers, items: list[Item], count: int, only: str) -> None:
    """CPU for an update that adds 480 ms to 4 to 7 s of audio, on one thread."""
    audio = np.concatenate([item.samples() for item in items])
    clips = [part[: 7 * SAMPLE_RATE] for part in np.array_split(audio, count)]
    loaded = load(load_settings(model=peers.model, threads=1, max_streams=1))
    ends = [end for end in range(0, 7 * SAMPLE_RATE + 1, UPDATE_SAMPLES) if end >= 4 * SAMPLE_RATE]
    prefixes = [clip[:end] for index, clip in enumerate(clips) for end in ends[index % 3 :: 3]]
    set_ups = {
        "faster-whisper, its defaults": {},
        "faster-whisper, word times, as streamers use it": {"options": {"word_timestamps": True}},
        "faster-whisper, greedy": {"options": {"beam_size": 1}},
    }
    for quantisation, flash in product(("q8_0", "q4_0"), (True, False)):
        name = f"whisper.cpp, {quantisation}, reduced context, {'flash' if flash else 'plain'} attention"
        set_ups[name] = {"ggml": str(peers.ggml(quantisation)), "flash_attention": flash, "reduced_context": True}
        set_ups[name]["options"] = CPP_STREAMING
    for name, job in set_ups.items():
        if only in name:
            # Ours is measured again beside each, because a shared machine's speed drifts.
            ours = np.mean(update_costs(loaded, clips, "en", UPDATE_SAMPLES))
            results = peers.run(name.partition(",")[0], prefixes, ["en"] * len(prefixes), 1, **job)
            theirs = np.mean([result["cpu_s"] for result in results])
            words = np.mean([len(result["text"].split()) for result in results])
            costs = f"{1000 * theirs:5.0f} ms, {theirs / ours:.1f} times streamd's {1000 * ours:.1f} ms"
            print(f"{name:52} {words:4.1f} words {costs}", flush=True)


def read_whisperlivekit(message: dict) -> Iterator[Result]:
    if "lines" in message:
        fixed = " ".join(line["text"] or "" for line in message["lines"])
        yield Result("partial", f"{fixed} {message['buffer_transcription']}", fixed)
    if message.get("type") == "ready_to_stop":
        yield Result("done")


async def word_delay(name: str, target: Destination, clips: list[Clip], streams: int, seconds: float) -> list[float]:
    run = await run_plan(target, clips, Plan(streams, seconds), lambda _: None)
    for call in run.calls:
        if call.shown and call.shown[-1][2] is not None:  # whatever it showed last is its transcript
            call.shown.append((*call.shown[-1][:2], None))
    figures = summarise(run)
    shown = figures["delay_s"]["word_shown"] or dict.fromkeys(("p50", "p95"), float("nan"))
    facts = f"errors {figures['error_rate']}%, {figures['connections']['failed']} failed"
    print(
        f"{name:15}{streams:3} streams: shown p50 {shown['p50']:.2f} s, p95 {shown['p95']:.2f} s, {facts}", flush=True
    )
    return [streams, shown["p50"], shown["p95"]]


async def whisperlivekit(peers: Peers, clips: list[Clip], counts: list[int], seconds: float) -> list[list[float]]:
    with tempfile.TemporaryDirectory() as folder, socket.create_server(("127.0.0.1", 0)) as probe:
        port, warm_up = probe.getsockname()[1], Path(folder, "warm-up.wav")
        probe.close()
        with wave.open(str(warm_up), "wb") as file:
            file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
            file.writeframes(clips[0].pcm[: 6 * SAMPLE_RATE])
        flags = "--backend-policy localagreement --backend faster-whisper --buffer_trimming_sec 8 --pcm-input --lan en"
        command = [peers.program("wlk"), "serve", *flags.split(), "--host", "127.0.0.1", "--port", str(port)]
        command += ["--model_dir", peers.converted, "--warmup-file", warm_up]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
            try:
                while server.poll() is None:
                    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                        break
                    await asyncio.sleep(0.5)
                target = Destination(f"ws://127.0.0.1:{port}/asr", Dialect("/asr", b"", read_whisperlivekit))
                return [await word_delay("WhisperLiveKit", target, clips, count, seconds) for count in counts]
            finally:
                server.kill()


@main.command()
@manifest_argument
@click.option("--streams", default="1,4,8,10,12,14")
@click.option("--peer-streams", default="1,2")
@click.option("--seconds", default=60.0)
@click.option("--plot", type=Path)
@click.pass_obj
def live(peers: Peers, items: list[Item], streams: str, peer_streams: str, seconds: float, plot: Path | None) -> None:
    """Word delay against streams. The manifest needs word times."""
    clips = [Clip.of(item, Vad(find_silero(None))) for item in items]
    counts, peer_counts = ([int(each) for each in text.split(",")] for text in (streams, peer_streams))

    async def ours() -> list[list[float]]:
        async with local_daemon(["--model", peers.model, "--max-streams", str(max(counts) + 1)]) as daemon:
            target = Destination(daemon.url, DIALECTS["streamd"])
            return [await word_delay("streamd", target, clips, count, seconds) for count in counts]

    curves = {"streamd": asyncio.run(ours())}
    curves["WhisperLiveKit"] = asyncio.run(whisperlivekit(peers, clips, peer_counts, seconds))
    if plot:
        figure = Figure(figsize=(7, 3.6), layout="constrained")
        axes = figure.subplots()
        for (name, points), colour in zip(curves.items(), ("#0f766e", "#b45309"), strict=True):
            count, p50, p95 = np.array(points).T
            axes.plot(count, p95, "o-", color=colour, label=f"{name} p95")
            axes.plot(count, p50, "o--", color=colour, label=f"{name} p50")
        axes.set(xlabel="streams", ylabel="word shown after, s", yscale="log", xticks=sorted({*counts, *peer_counts}))
        axes.yaxis.set_major_formatter("{x:g}")
        axes.grid(alpha=0.25, which="both")
        axes.legend(frameon=False)
        figure.savefig(plot, dpi=110)


if __name__ == "__main__":
    main()
