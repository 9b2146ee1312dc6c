"""From bytes to features. Only `microphone` starts a process or reads a clock."""

import numpy as np
from numpy.typing import NDArray

SAMPLE_RATE = 16_000
"""The rate of all audio inside the engine."""

Floats = NDArray[np.float32]
