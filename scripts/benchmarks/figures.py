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
CORPORA = ("unseen", "tuning", "multilingual", "nonspeech")
MODELS = ("tiny", "base", "small", "parakeet", "turbo")
SOAK = "streamd soak --manifest aligned.jsonl"
ALONE = "--model parakeet --language en --duration 90s"
SCRIPTS = "scripts/benchmarks"

SECTIONS = {
    "accuracy": [
        f"streamd eval {name}.jsonl --language auto --model {each}" for name in CORPORA for each in ("auto", "base")
    ],
    "models": [f"streamd eval unseen.jsonl --model {model} --no-partials --threads 1" for model in MODELS],
    "delay": [
        f"{SOAK} --duration 60s",
        *(f"{SOAK} {ALONE} --streams {count} --max-streams {count} --max-p95 3s" for count in (4, 8, 10)),
        f"{SCRIPTS}/check_ramp.py aligned.jsonl --crowd 20",
    ],
    "second-pass": ["streamd eval real.jsonl --model base --refine turbo"],
    "cost": [
        f"{SCRIPTS}/peers_parakeet.py update aligned.jsonl --clips 2",
        f"{SCRIPTS}/peers_parakeet.py files real.jsonl",
        f"{SCRIPTS}/peers.py update longform.jsonl --clips 3",
        "streamd bench --manifest aligned.jsonl --seconds 12 --streams 1,4",
        "streamd bench --model scripted",
    ],
    "daemon": [
        f"{SCRIPTS}/check_isolation.py aligned.jsonl",
        f"{SCRIPTS}/check_neighbours.py real.jsonl",
        f"{SCRIPTS}/check_restarts.py longform.jsonl",
        f"{SCRIPTS}/measure_rooms.py",
        f"{SCRIPTS}/check_wyoming.py clean.jsonl",
    ],
    "dictation": [f"{SCRIPTS}/measure.py toggles clean.jsonl"],
    "soak": ["streamd soak --manifest real.jsonl --duration 30m --churn 1m"],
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
