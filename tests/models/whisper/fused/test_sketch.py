from dataclasses import replace

import numpy as np
import pytest
from support import speech

from streamd.engine.loading import load
from streamd.kernels.records import Float32s
from streamd.measure.replay import replay


def sketched_and_exact(loaded, settings, samples, language):
    """Every prediction of a live stream, beside the one that is made when every token's logit is computed exactly."""
    backend, pairs = loaded.model.backend, []
    decode, sketched = backend.decode, backend.weights.decoder
    exact = replace(sketched, sketch_error=Float32s(np.float32([1e3])))

    def both_ways(batch, threads):
        answers = []
        for backend.weights.decoder in (sketched, exact):
            answers.append(decode(batch, threads))
        pairs.extend(zip(answers[0][0], answers[1][0], strict=True))
        return answers[0]

    backend.decode = both_ways
    list(replay(loaded, settings, samples, language, partials=True, timed=False))
    backend.weights.decoder = sketched
    del backend.decode
    return pairs


@pytest.mark.usefixtures("best")
def test_the_sketch_of_the_logits_changes_no_token_and_hardly_any_probability(settings):
    settings = settings.model_copy(update={"model": "tiny", "max_streams": 1, "kernels": "fused"})
    pairs = sketched_and_exact(load(settings), settings, speech("story")[:128_000], "auto")
    assert len(pairs) > 50
    assert any(sketched.probability != exact.probability for sketched, exact in pairs)
    assert [sketched.token for sketched, _ in pairs] == [exact.token for _, exact in pairs]
    # The rounding of 8-bit weights moves a probability by about 0.01 on average.
    for field in (
        "probability",
        "end_probability",
        "sound_probability",
        "no_speech_probability",
        "language_probabilities",
    ):
        errors = [np.abs(getattr(sketched, field) - getattr(exact, field)).max() for sketched, exact in pairs]
        assert np.mean(errors) < 0.002, field
        assert max(errors) < 0.03, field
