"""Plays a recording to the engine on a simulated clock, which advances by the real time of each step."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from streamd import Settings
from streamd.audio import SAMPLE_RATE
from streamd.audio.containers import Recording
from streamd.engine.core import Core
from streamd.engine.scheduling.ensemble import Role
from streamd.engine.selection import load_better, load_first
from streamd.engine.stream.options import StreamOptions
from streamd.measure.replay import play

FRAME_SAMPLES = 320


def parser_for(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--model", default="auto")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--lines", default=":", help="a slice of the manifest, such as 1::2")
    return parser


def rows_of(arguments: argparse.Namespace) -> list[dict]:
    rows = [json.loads(line) for line in arguments.manifest.read_text().splitlines()]
    return rows[slice(*(int(each) if each else None for each in arguments.lines.split(":")))]


def samples_of(path: Path, silence_s: float) -> np.ndarray:
    with path.open("rb") as file, Recording(file) as recording:
        return np.concatenate([*recording, np.zeros(round(silence_s * SAMPLE_RATE), np.float32)])


class Player:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self._settings = Settings(model=arguments.model, threads=arguments.threads, max_streams=1)
        self._first = load_first(self._settings)
        self._better = load_better(self._settings, self._first)

    def play(self, samples: np.ndarray, *, timed: bool = True, **options: object) -> Iterator[tuple[float, object]]:
        """Each event, with the time at which it would arrive. Unless `timed`, steps take no time, and runs repeat."""
        core = Core(self._first, self._settings)
        if self._better:
            core.start(Role.BETTER, self._better)
        return play(core, StreamOptions(**options), samples, FRAME_SAMPLES, timed=timed)
