"""From bytes to features. Nothing here opens a file, starts a thread or reads a clock."""

import numpy as np
from numpy.typing import NDArray

SAMPLE_RATE = 16_000
"""The rate of all audio inside the engine."""

Floats = NDArray[np.float32]
