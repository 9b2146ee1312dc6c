import subprocess
import sys

import numpy as np
from support import silence, speech

from streamd.models.vad.detector import BLOCK_SAMPLES, Vad, VadState, find_silero
from streamd.models.vad.silero import AllAtOnce, BlockByBlock


def test_our_graph_over_ragged_batches_gives_the_probabilities_of_the_makers_graph():
    ours, makers = Vad(find_silero(None)), Vad(find_silero(None).with_name("silero_vad.onnx"))
    assert (type(ours._silero), type(makers._silero)) == (AllAtOnce, BlockByBlock)
    clips = [np.concatenate([speech(name), silence(3), speech("yes")]) for name in ("sentence", "german", "phone")]
    clips = [clip[: len(clip) // BLOCK_SAMPLES * BLOCK_SAMPLES] for clip in clips]
    probability, states, probabilities = np.random.default_rng(0), [VadState() for _ in clips], [[] for _ in clips]
    while rows := [row for row, clip in enumerate(clips) if len(probabilities[row]) * BLOCK_SAMPLES < len(clip)]:
        parts = [
            clips[row][len(probabilities[row]) * BLOCK_SAMPLES :][: probability.integers(1, 33) * BLOCK_SAMPLES]
            for row in rows
        ]
        for row, found in zip(
            rows, ours.detect(list(zip([states[row] for row in rows], parts, strict=True))), strict=True
        ):
            probabilities[row].extend(found)
    for clip, found in zip(clips, probabilities, strict=True):
        (wanted,) = makers.detect([(VadState(), clip)])
        assert wanted.max() > 0.9
        assert np.abs(wanted - found).max() < 1e-3


def test_a_warm_start_takes_our_graph_from_the_cache_and_does_not_import_onnx(tmp_path):
    assert type(Vad(find_silero(None), tmp_path)._silero) is AllAtOnce
    assert type(Vad(find_silero(None).with_name("silero_vad.onnx"), tmp_path)._silero) is BlockByBlock
    program = f"""
import pathlib, sys, streamd.server.daemon
from streamd.models.vad.detector import Vad, find_silero
vad = Vad(find_silero(None), pathlib.Path({str(tmp_path)!r}))
print(type(vad._silero).__name__, "onnx" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "AllAtOnce False\n"
