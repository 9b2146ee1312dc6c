"""Finds the most streams that hold the limits."""

from collections.abc import Awaitable, Callable

MAX_STREAMS = 4_096


async def find_capacity(holds: Callable[[int], Awaitable[bool]], first: int) -> int:
    """Doubles from `first` until a trial fails, then halves the gap. 0 if not even one stream holds."""
    held, failed, streams = 0, None, first
    while failed is None or failed - held > max(1, held // 50):
        if await holds(streams):
            held = streams
        else:
            failed = streams
        if held == MAX_STREAMS:
            break
        streams = min(2 * held, MAX_STREAMS) if failed is None else (held + failed) // 2
    return held
