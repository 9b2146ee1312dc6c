"""Compare this tree's warm start and idle memory with those of another checkout of streamd.

Run it with streamd's Python. Arguments after `--` go to both daemons.
"""

import asyncio
import statistics
import time
from pathlib import Path

import click
import psutil

from streamd.measure.local_daemon import local_daemon

HERE = Path(__file__).resolve().parents[2]
SETTLING_S = 3  # A daemon claims its working memory just after it is ready.


async def start(tree: Path, arguments: tuple[str, ...]) -> tuple[float, float, float, float]:
    """Seconds and CPU seconds until it is ready, and then its resident and its unshareable megabytes."""
    started_s = time.perf_counter()
    async with local_daemon(arguments, {"PYTHONPATH": str(tree), "PYTHONSAFEPATH": "1"}) as daemon:
        ready_s, process = time.perf_counter() - started_s, psutil.Process(daemon.process.pid)
        cpu_s = sum(process.cpu_times()[:2])
        await asyncio.sleep(SETTLING_S)
        memory = process.memory_info()
        return ready_s, cpu_s, memory.rss / 1e6, (memory.rss - getattr(memory, "shared", 0)) / 1e6


@click.command(help=__doc__)
@click.argument("other", type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path))
@click.argument("arguments", nargs=-1)
@click.option("--runs", type=click.IntRange(1), default=3, help="Of each, after one that warms the caches.")
def main(other: Path, arguments: tuple[str, ...], runs: int) -> None:
    rounds = [[asyncio.run(start(tree, arguments)) for tree in (HERE, other)] for _ in range(1 + runs)]
    ours, theirs = ([*map(statistics.median, zip(*runs, strict=True))] for runs in zip(*rounds[1:], strict=True))
    for tree, (ready_s, cpu_s, resident, own) in ((HERE, ours), (other, theirs)):
        print(
            f"{tree}: ready in {ready_s:.2f} s ({cpu_s:.2f} s of CPU); idle at {resident:.0f} MB, {own:.0f} MB its own"
        )
    print(f"this tree takes {ours[0] / theirs[0]:.2f} times as long, and {ours[1] / theirs[1]:.2f} times the CPU")


if __name__ == "__main__":
    main()
