import numpy as np
import pytest

from streamd.kernels.layout import PANEL, Matrix
from streamd.kernels.packing import pack_bytes
from streamd.kernels.pool import Capacity, ThreadPool
from streamd.kernels.rates import multiply
from streamd.kernels.records import Float32s, Int8s

CAPACITY = Capacity(rows=32, cells=16, width=64, head_width=64, hidden=5_120)


def product(library, weight, rows):
    scales, biases, levels = pack_bytes(weight)
    matrix = Matrix(Int8s(levels), 8, Float32s(scales), Float32s(biases), weight.shape[1], len(weight) // PANEL)
    return multiply(ThreadPool(library, CAPACITY), matrix, rows)


@pytest.mark.parametrize("seed", range(4))
def test_the_plain_product_is_close_to_the_float_one(plain, seed):
    random = np.random.default_rng(seed)
    outputs, inputs = 64 * random.integers(1, 9, 2)
    weight, rows = (random.standard_normal((count, inputs), np.float32) for count in (outputs, 1 + 7 * seed))
    exact = rows @ weight.T
    assert np.linalg.norm(product(plain, weight, rows) - exact) < 0.02 * np.linalg.norm(exact)


@pytest.mark.parametrize("inputs", [64, 5_120])
def test_no_sum_wraps_when_every_product_is_as_large_as_can_be(library, plain, inputs):
    """Each row has the signs of one output's weights, or their opposites. Some fill only half of each run."""
    random = np.random.default_rng(inputs)
    weight = random.choice(np.float32([-1, 1]), (64, inputs))
    weight[:2] = [[1], [-1]]
    weight[2:4] *= np.resize([1, 1, 0, 0], inputs)
    weight[4:6] *= np.resize([0, 0, 1, 1], inputs)
    weight[6] *= np.arange(inputs) < 4
    rows = np.concatenate([weight[:8], -weight[:8]])
    result = product(library, weight, rows)
    assert result.tobytes() == product(plain, weight, rows).tobytes()
    assert result == pytest.approx(rows @ weight.T, rel=0.03, abs=1e-6)
