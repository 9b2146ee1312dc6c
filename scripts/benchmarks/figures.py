"""Measure the figures of docs/performance.md, and print each command with its output.

FOLDER holds the manifests that the page names. Name sections to run only those. All of them take about three hours,
and the times mean something only on a machine that does nothing else.
"""

import shlex
import subprocess
import sys
from pathlib import Path

import click

from streamd.measure.soak.context import machine

ROOT = Path(__file__).resolve().parents[2]
CORPORA = ("real", "meetings", "longform", "clean", "other", "telephone", "accented", "multilingual")
BESIDE_GREEDY = "--only streamd --only faster-whisper-greedy"
LIVE = "--manifest aligned.jsonl --language en"
REVISED = "--manifest real.jsonl --language en"

SECTIONS = {
    "accuracy": [
        *(f"streamd eval {corpus}.jsonl" for corpus in (*CORPORA, "nonspeech")),
        *(f"scripts/benchmarks/peers.py files {corpus}.jsonl {BESIDE_GREEDY}" for corpus in CORPORA),
    ],
    "delay": [
        "scripts/benchmarks/peers.py live aligned.jsonl --streams 1,6,24,36,50,58 --peer-streams 1 "
        "--seconds 90 --plot delay.png",
    ],
    "sizes": [
        f"streamd soak {LIVE} --model small --duration 90s",
        f"streamd soak {LIVE} --model turbo --duration 5m --max-p95 3s",
    ],
    "second-pass": [
        "streamd eval real.jsonl --refine turbo",
        "streamd eval real.jsonl --model turbo --no-partials",
        f"streamd soak {REVISED} --refine turbo --streams 2 --duration 150s",
        f"streamd soak {REVISED} --refine turbo --streams 6 --duration 4m",
        f"streamd soak {REVISED} --refine small --streams 4 --duration 150s",
    ],
    "cost": [
        "scripts/benchmarks/peers.py update longform.jsonl --clips 3",
        f"scripts/benchmarks/peers.py files longform.jsonl {BESIDE_GREEDY}",
        "streamd bench --manifest aligned.jsonl --seconds 10",
        "streamd bench --model scripted",
    ],
    "daemon": [
        "scripts/benchmarks/check_isolation.py aligned.jsonl --whole-upload",
        "scripts/benchmarks/check_neighbours.py real.jsonl --seconds 40",
        "scripts/benchmarks/check_restarts.py longform.jsonl",
        "scripts/benchmarks/measure_rooms.py",
        "scripts/benchmarks/check_wyoming.py clean.jsonl",
    ],
    "dictation": ["scripts/benchmarks/measure.py toggles clean.jsonl"],
    "soak": [f"streamd soak {REVISED} --refine turbo --duration 1h --churn 2m"],
}


def run(command: str, folder: Path) -> bool:
    """Returns whether it succeeded."""
    program, *arguments = shlex.split(command)
    start = ["-m", "streamd"] if program == "streamd" else [str(ROOT / program)]
    print(f"\n$ {command}", flush=True)
    return subprocess.call([sys.executable, *start, *arguments], cwd=folder) == 0


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("sections", nargs=-1, type=click.Choice(list(SECTIONS)))
def main(folder: Path, sections: tuple[str, ...]) -> None:
    print(machine())
    commands = [command for section in sections or SECTIONS for command in SECTIONS[section]]
    failed = [command for command in commands if not run(command, folder)]
    if failed:
        raise click.ClickException("these failed, or missed a limit:\n" + "\n".join(failed))


if __name__ == "__main__":
    main()
