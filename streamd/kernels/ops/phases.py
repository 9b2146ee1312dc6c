"""Shares a call among threads.

Every thread runs the whole call, which is a series of phases, each made of independent items:

    for item in share(thread, count):
        ...

Items come from one shared counter, so nobody waits for a thread that is late or asleep unless it holds an item.
The number of items in a phase must depend only on the call's records, because a late thread must count the same.
"""

from collections.abc import Iterator

from streamd.kernels.codegen.intrinsics import increment, increment_from, nap, observe
from streamd.kernels.codegen.language import kernel, until_negative
from streamd.kernels.layout import FINISHED, HOLDING, PHASE_END, PHASE_START, TAKEN, Thread

# About a tenth of a millisecond. A longer wait suggests that the other thread has lost its core and could use ours.
_PATIENCE = 300_000


@kernel
def _wait(thread: Thread, items: int) -> None:
    looks = 0
    while observe(thread.shared + FINISHED) < items:
        looks += 1
        if looks > _PATIENCE:
            nap()


@kernel
def _take(thread: Thread) -> int:
    """Report the last item done, and return the next one of this phase, or -1 if all have been taken."""
    own, shared = thread.counters, thread.shared
    if own[HOLDING]:
        increment(shared + FINISHED)
    else:
        _wait(thread, own[PHASE_START])
    item: int = observe(shared + TAKEN)
    while item < own[PHASE_END]:
        if increment_from(shared + TAKEN, item):
            own[HOLDING] = 1
            return item - own[PHASE_START]
        item = observe(shared + TAKEN)
    own[HOLDING] = 0
    return -1


_items = until_negative(_take)


@kernel
def share(thread: Thread, count: int) -> Iterator[int]:
    """Begin a phase, and give this thread's part of its items. The loop must run to its end."""
    thread.counters[PHASE_START] = thread.counters[PHASE_END]
    thread.counters[PHASE_END] += count
    return _items(thread)


@kernel
def finish(thread: Thread) -> None:
    """Every entry point ends with this."""
    if thread.leads:
        _wait(thread, thread.counters[PHASE_END])
