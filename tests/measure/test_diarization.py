import itertools
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from rig import script
from support import save_wav, silence, streamd

from streamd import Final, Word
from streamd.measure.diarization import SpeakerTally, best_match
from streamd.models.scripted import voice


@given(
    arrays(np.int64, array_shapes(min_dims=2, max_dims=2, max_side=5), elements=st.integers(0, 50), fill=st.nothing())
)
def test_the_match_is_the_best_of_all(gains):
    wide = gains if len(gains) <= len(gains.T) else gains.T
    choices = itertools.permutations(range(len(wide.T)), len(wide))
    assert best_match(gains) == max(wide[range(len(wide)), columns].sum() for columns in choices)


def final(segment, start, end):
    return Final(segment, "", start, end, "en", tuple(Word("a", at, at + 1, 1) for at in range(start, end)))


def test_overlap_counts_as_an_error_in_time_but_not_in_words():
    tally = SpeakerTally()
    finals = [final(0, 0, 6), final(1, 6, 8), final(2, 8, 11)]
    tally.add([("ana", 0, 6), ("bo", 4, 10)], finals, {0: 7, 1: 2, 2: 7})
    # Of 12 s, 2 are missed in the overlap, 2 have the wrong voice, and 1 more is invented.
    assert tally.summary() == {"words": 8, "wrong_words": 2, "wrong_word_rate": 25.0, "der": pytest.approx(41.67)}


def test_speech_with_no_words_is_all_missed():
    tally = SpeakerTally()
    tally.add([("ana", 0, 6)], [], {})
    assert tally.summary() == {"words": 0, "wrong_words": 0, "wrong_word_rate": None, "der": 100.0}


def test_eval_scores_the_labels(tmp_path):
    words = script(12)
    save_wav(tmp_path / "call.wav", voice(words), silence(1.16), 0.5 * voice(words), silence(1.16), voice(words))
    turns = [["ana", 0, 4, "text"], ["bo", 5, 9, None], ["cy", 10, 14]]
    (tmp_path / "calls.jsonl").write_text(json.dumps({"audio": "call.wav", "text": "", "turns": turns}))
    assert (
        "33.33% of 36 words have the wrong speaker"
        in streamd("eval", tmp_path / "calls.jsonl", "--model", "scripted", "--speakers", "auto").stdout
    )
