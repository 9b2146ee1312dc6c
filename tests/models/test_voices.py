"""Phrases and their clusters, on embeddings that are made like CAM++'s: a voice, and noise that fades with time."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamd.models.contract import Piece
from streamd.models.speakers.clustering import REMEMBERED_PHRASES, Voices
from streamd.models.speakers.embedding import WIDTH, unit
from streamd.models.speakers.phrases import PhraseCutter


class Crowd:
    """Any two of its people are as alike as `likeness` says."""

    def __init__(self, count=None, likeness=0.3):
        self._random, self.voices, self.first = np.random.default_rng(0), Voices(count), []
        common, *own = np.eye(WIDTH)[:9]
        self._people = [likeness**0.5 * common + (1 - likeness) ** 0.5 * each for each in own]

    def _direction(self):
        return unit(self._random.normal(size=WIDTH))

    def say(self, who, *lengths_s):
        for index, seconds in enumerate(lengths_s):
            embedding = unit(self._people[who] + (1.4 / seconds) ** 0.5 * self._direction()).astype(np.float32)
            self.first += self.voices.hear(embedding, seconds, 0.01 if index else 0.5)
        self.first += self.voices.close()


def test_a_newcomers_first_short_words_get_a_better_label_later():
    crowd = Crowd()
    crowd.say(0, 2, 2)
    crowd.say(1, 0.9)
    crowd.say(0, 2)
    crowd.say(1, 2, 2)
    assert (crowd.first, crowd.voices.changes()) == ([0, 0, 0, 0, 1, 1], {2: 1})
    assert crowd.voices.changes() == {}


def test_nods_make_no_voice_and_a_first_nod_takes_no_label_away():
    crowd = Crowd()
    crowd.say(1, 0.4)
    for _ in range(20):
        crowd.say(0, 2, 2)
        crowd.say(1, 0.4)
    assert set(crowd.first) == {0}


@pytest.mark.parametrize(("count", "likeness"), [(None, 0.3), (None, 0.5), (4, 0.6)])
def test_labels_hold_and_memory_is_flat_long_after_the_first_phrases_are_forgotten(count, likeness):
    crowd, sizes = Crowd(count, likeness), []
    turns = [0, 1, 2, 3, *[0, 1, 2] * (REMEMBERED_PHRASES // 4), 3]
    for who in turns:
        crowd.say(who, 2, 2, 2)
        sizes.append(len(pickle.dumps(crowd.voices)))
    assert np.mean(np.array(crowd.first) == np.repeat(turns, 3)) > 0.98
    assert crowd.first[-3:] == [3, 3, 3]
    assert max(sizes[-50:]) < 1.05 * sizes[len(sizes) // 2]


@given(st.integers(1, 4), st.lists(st.tuples(st.integers(0, 7), st.floats(0.01, 3)), min_size=1, max_size=30))
def test_every_phrase_gets_a_label_below_the_count(count, phrases):
    crowd = Crowd(count)
    for who, seconds in phrases:
        crowd.say(who, seconds)
    assert len(crowd.first) == len(phrases)
    assert {*crowd.first, *crowd.voices.changes().values()} <= set(range(count))


def test_phrases_end_at_sentences_and_pauses_and_long_ones_at_a_comma():
    cutter, phrases, at = PhraseCutter(), [], 0
    for word in ["Yes.", "Well", None, "we", "ran", "home,", "and", "then", "we", "ate", "it"]:
        phrases += cutter.push(Piece(word, at, at + 6_400, 1)) if word else []
        at += 6_400
    phrases += cutter.close()
    texts = [" ".join(piece.text for piece in phrase.pieces) for phrase in phrases]
    assert texts == ["Yes.", "Well", "we ran home,", "and then we ate it"]
    changes = [phrase.change for phrase in phrases]
    assert changes == sorted(set(changes), reverse=True)
