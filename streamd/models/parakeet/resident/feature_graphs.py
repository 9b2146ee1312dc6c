"""The small graphs on either side of the encoder. They compute what `features.py` and `normalised` do on a CPU."""

import numpy as np
from numpy.typing import DTypeLike

from streamd.audio.mel import FRAME_SAMPLES as COLUMN_SAMPLES
from streamd.audio.mel import HOP_SAMPLES, slaney_filters
from streamd.models.parakeet.encoding import DEVIATION_GUARD
from streamd.models.parakeet.features import FFT_SIZE, LOG_GUARD, PRE_EMPHASIS, WINDOW
from streamd.models.parakeet.onnx.packing import LEAD_MELS
from streamd.models.parakeet.requests import MELS_PER_FRAME
from streamd.models.parakeet.resident.requests import ROW_SAMPLES
from streamd.models.parakeet.resident.rows import EMPTY_ROW, RowRings
from streamd.runtime.graph import Graph, ints

FULL_SCALE = 2**14
"""Of the audio that goes up. In 16 bits that leaves 6 dB of headroom, and the rounding is 25 dB below the dither."""


def listener(mels: RowRings, moments: RowRings, dtype: DTypeLike) -> bytes:
    """Stores each row's log-mel columns, with their mean and the sum of their squared distances from it."""
    g, bins = Graph(), mels.width // MELS_PER_FRAME
    audio, rows = g.input("audio", dtype, ["rows", ROW_SAMPLES]), g.input("rows", np.int64, ["rows"])
    places = HOP_SAMPLES * np.arange(MELS_PER_FRAME)[:, None] + np.arange(COLUMN_SAMPLES)
    audio = g("Div", g.cast(audio, np.float32), np.float32(FULL_SCALE))
    before, now = (g("Gather", audio, places + shift, axis=1) for shift in (0, 1))
    columns = g("Sub", now, g("Mul", before, PRE_EMPHASIS))
    basis = np.fft.rfft(np.diag(WINDOW.astype(float)), FFT_SIZE)
    real, imaginary = (g("MatMul", columns, part.astype(np.float32)) for part in (basis.real, basis.imag))
    power = g("Add", g("Mul", real, real), g("Mul", imaginary, imaginary))
    features = g("Log", g("Add", g("MatMul", power, slaney_filters(bins, FFT_SIZE).T), LOG_GUARD))
    mean = g("ReduceMean", features, ints(1))
    apart = g("Sub", features, mean)
    for rings in (mels, moments):
        rings.declare(g)
    mels.store(g, rows, features)
    moments.store(g, rows, g("Concat", mean, g("ReduceSum", g("Mul", apart, apart), ints(1)), axis=2))
    return g.serialised()


def normaliser(mels: RowRings, moments: RowRings) -> bytes:
    """Makes the encoder's mels from `rows`, which begin with the frame before a request's first.

    A `sample` is the first row of a slot, the cell of the oldest frame to normalise by, and the number of such frames.
    """
    g, bins = Graph(), mels.width // MELS_PER_FRAME
    rows, sample = g.input("rows", np.int64, ["batch", "rows"]), g.input("sample", np.int64, ["batch", 3])
    base, oldest, count = g.several(3, "Split", sample, axis=1, num_outputs=3)
    ages = np.arange(moments.cells)
    counted = g("Less", ages, count)
    ring = g("Add", base, g("Mod", g("Add", oldest, ages), np.int64(moments.cells)))
    both = g("Gather", moments.declare(g), g("Where", counted, ring, np.int64(EMPTY_ROW)))
    means, squares = g.several(2, "Split", both, axis=2, num_outputs=2)
    weights = g("Unsqueeze", g.cast(counted, np.float32), ints(1))
    frames = g("Unsqueeze", g.cast(count, np.float32), ints(2))
    mean = g("Div", g("MatMul", weights, means), frames)
    # Squares about each frame's own mean lose nothing to rounding, as the squares of the features themselves would.
    apart, size = g("Sub", means, mean), np.float32(MELS_PER_FRAME)
    spread = g("MatMul", weights, g("Add", squares, g("Mul", g("Mul", apart, apart), size)))
    deviation = g("Sqrt", g("Div", spread, g("Sub", g("Mul", frames, size), np.float32(1))))
    features = g("Reshape", g("Gather", mels.declare(g), rows), ints(0, -1, bins))
    features = g("Div", g("Sub", features, mean), g("Add", deviation, DEVIATION_GUARD))
    is_heard = g("Unsqueeze", g("Greater", rows, np.int64(EMPTY_ROW)), ints(2))
    features = g("Where", is_heard, g("Reshape", features, ints(0, -1, mels.width)), np.float32(0))
    ends = ints(MELS_PER_FRAME - LEAD_MELS), ints(np.iinfo(np.int32).max)
    features = g("Slice", g("Reshape", features, ints(0, -1, bins)), *ends, ints(1))
    g.output("normalised", features, np.float32, ["batch", "columns", bins])
    return g.serialised()


def keeper(frames: RowRings) -> bytes:
    """Stores what the encoder gave."""
    g = Graph()
    frames.declare(g)
    encoded = g.input("encoded", np.float32, ["batch", "rows", frames.width])
    frames.store(g, g.input("rows", np.int64, ["batch", "rows"]), encoded)
    return g.serialised()
