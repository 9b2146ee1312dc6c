"""Times short pieces of work on a machine that may be busy."""

import math
import time
from collections.abc import Callable


def least_seconds(*actions: Callable[[], object], repeats: int) -> list[float]:
    """The time of each of the actions, which run in turn. Noise only ever adds, so each one's quickest run counts."""
    least_s = [math.inf] * len(actions)
    for _ in range(repeats):
        for index, action in enumerate(actions):
            started_s = time.perf_counter()
            action()
            least_s[index] = min(least_s[index], time.perf_counter() - started_s)
    return least_s
