"""What the engine itself costs, apart from its models: the core, with many live streams of the scripted model."""

import time

import numpy as np

from streamd.audio import SAMPLE_RATE
from streamd.config import Settings
from streamd.engine.core import Core
from streamd.engine.loading import load
from streamd.engine.stream.options import StreamOptions
from streamd.measure.replay import FRAME_SAMPLES
from streamd.measure.simulation import Simulation, no_time
from streamd.models import scripted

STREAMS = (10, 100, 1_000)
_WORDS = 10
_PHASES = 8  # The streams start a frame apart, in this many groups, so that they do not all come due together.


def engine_cost_s(streams: int) -> float:
    """The core's CPU time for each second of one stream's audio, while `streams` speak at once."""
    settings = Settings(model=scripted.NAME, max_streams=streams)
    core = Core(load(settings), settings)
    simulation = Simulation(core, no_time, clock=time.process_time)
    audio = np.concatenate([scripted.voice(scripted.WORDS[:_WORDS]), np.zeros(SAMPLE_RATE, np.float32)])
    frames = np.split(audio, range(FRAME_SAMPLES, len(audio), FRAME_SAMPLES))
    states = [core.open(StreamOptions(), 0) for _ in range(streams)]
    started_s = time.process_time()
    for tick in range(len(frames) + _PHASES):
        for number, state in enumerate(states):
            if 0 <= (index := tick - number % _PHASES) < len(frames):
                core.write(state, frames[index])
                core.expect_audio(state, simulation.now_s + 1)
        for _ in simulation.run_until((tick + 1) * FRAME_SAMPLES / SAMPLE_RATE):
            pass
    return (time.process_time() - started_s - simulation.jobs_s) / streams / (len(audio) / SAMPLE_RATE)
