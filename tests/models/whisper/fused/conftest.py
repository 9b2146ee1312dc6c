"""Small Whispers with random weights, and the kernels of every instruction set that can be run here."""

from functools import cache

import numpy as np
import pytest
from kernel_libraries import best, library, plain  # noqa: F401

from streamd.models.whisper.fused import contest


@pytest.fixture(scope="session")
def random_whisper(tmp_path_factory):
    """Gives the checkpoint and the vocabulary for a seed. An `extreme` one has dead outputs and huge ones."""

    @cache
    def make(seed, extreme=False, head_width=64):
        random = np.random.default_rng(seed)

        def draw(*shape, spread):
            values = random.standard_normal(shape) * spread
            if extreme:
                values *= random.choice([0, 1, 1, 1, 30], (shape[0], *[1] * (len(shape) - 1)))
            return values.astype(np.float32)

        width, hidden = (max(64, head_width) * random.integers(1, 4, 2)).tolist()
        bins, depth, text = int(random.choice([16, 80, 128])), int(random.integers(1, 3)), int(random.integers(70, 300))
        folder = tmp_path_factory.mktemp("whisper")
        return contest.random_whisper(folder, draw, width, head_width, hidden, bins, depth, text)

    return make
