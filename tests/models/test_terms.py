"""Terms on the real Whisper: changing them in a running stream, and the memory that they take."""

import gc
import random
import string
import tracemalloc
from itertools import cycle

import numpy as np
import pytest
from support import RATE, cut, said, silence, speech, words

from streamd.models.contract import Chunk, Guidance
from streamd.models.streaming.glossary import Glossary

NAME = ("Kathryn Smyth",)
ALPHABETS = {"latin": string.ascii_lowercase + "   ", "chinese": [chr(code) for code in range(0x4E00, 0x9000)]}


def most_terms(seed, alphabet="latin"):
    choices = random.Random(seed).choices
    return tuple("".join(choices(ALPHABETS[alphabet], k=100)) for _ in range(500))


def chunks(samples, size=RATE // 2):
    parts = cut(samples, size)
    return [Chunk(part, np.ones_like(part), 0, closes=part is parts[-1]) for part in parts]


def run(model, state, steps, terms=None):
    """`terms` maps a step's number to the terms that come just before it."""
    updates = []
    for number, chunk in enumerate(steps):
        if number in (terms or {}):
            model.retune(state, Guidance(terms=terms[number]))
        updates += model.step([(state, chunk)])
    return updates


def text(updates):
    return "".join(piece.text for update in updates for piece in update.settled)


def test_terms_come_and_go_in_the_middle_of_a_segment(loaded):
    model, steps = loaded.model, chunks(np.concatenate([speech("sentence"), speech("name")]))
    middle = len(chunks(speech("sentence"))) - 1
    added = text(run(model, model.open(0, Guidance()), steps, {middle: NAME}))
    removed = text(run(model, model.open(0, Guidance(terms=NAME)), steps, {middle: ()}))
    assert NAME[0] in added and NAME[0] not in removed
    assert added == text(run(model, model.open(0, Guidance(terms=NAME)), steps))
    assert removed == text(run(model, model.open(0, Guidance()), steps))


def test_the_language_and_the_context_outlast_new_terms(loaded):
    """The sentence is cut into two segments, and its end is too short to tell much on its own."""
    model, german = loaded.model, speech("german")
    first, second = chunks(german[: -RATE * 3 // 2]), chunks(german[-RATE * 3 // 2 :])
    steady = run(model, model.open(0, Guidance(terms=NAME)), first + second)[len(first) :]
    retuned = run(model, model.open(0, Guidance()), first + second, {len(first): NAME})[len(first) :]
    afresh = run(model, model.open(0, Guidance(terms=NAME)), second)
    assert retuned == steady
    assert {update.language for update in retuned} == {"de"}
    assert text(afresh) != text(steady)


def test_new_terms_at_every_step_lose_and_double_no_word(loaded):
    model, steps = loaded.model, chunks(speech("story"), RATE)
    changing = dict(zip(range(len(steps)), cycle([NAME, (), ("Kubernetes", "Spokane"), most_terms(0)])))
    steady = run(model, model.open(0, Guidance()), steps)
    assert len(words(text(steady))) > 0.9 * len(words(said("story")))
    assert text(run(model, model.open(0, Guidance()), steps, changing)) == text(steady)


def test_new_terms_choose_the_chinese_script(loaded):
    model, steps = loaded.model, chunks(speech("chinese"), 60 * RATE)
    state = model.open(0, Guidance("zh"))
    assert "气" in text(run(model, state, steps))
    model.retune(state, Guidance("zh", terms=("臺灣電腦",)))
    assert "氣" in text(run(model, state, steps))


@pytest.mark.parametrize("alphabet", ALPHABETS)
def test_terms_are_prepared_by_a_step_take_little_memory_and_go_with_their_stream(loaded, alphabet):
    model, steps, terms = loaded.model, chunks(silence(0.2)), most_terms(1, alphabet)
    run(model, model.open(0, Guidance(terms=most_terms(2, alphabet)[:5])), steps)
    gc.disable()  # A collection may be long in coming, so the memory must go without one.
    tracemalloc.start()
    try:
        state = model.open(0, Guidance(terms=terms))
        model.retune(state, Guidance(terms=terms[1:]))
        _, peak_on_the_loop = tracemalloc.get_traced_memory()
        run(model, state, steps)
        held, _ = tracemalloc.get_traced_memory()
        del state
        left, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        gc.enable()
    assert peak_on_the_loop < 100_000 < held < 2_000_000
    assert left < held / 3  # Python keeps some freed objects for reuse.


def test_a_glossary_knows_the_words_of_its_terms(loaded):
    glossary = Glossary(["New York Times", "newark", "...", "東京 Tower"], loaded.model.vocabulary)
    assert glossary.joins("new", "york") and glossary.joins("york", "times") and glossary.joins("京", "tower")
    assert not glossary.joins("new", "ark") and not glossary.joins("new", "times")


def test_a_corrected_term_is_not_overruled_by_its_old_spelling_in_the_text(loaded):
    model, steps = loaded.model, chunks(speech("name"))
    written = text(run(model, model.open(0, Guidance("en", terms=("Cathryn Smith",))), steps * 2, {len(steps): NAME}))
    assert [word for word in written.split() if word.endswith("thryn")] == ["Cathryn", "Kathryn"]


def test_correcting_a_term_just_after_it_has_settled_loses_no_word(loaded):
    model, steps = loaded.model, chunks(np.concatenate([speech("name"), speech("sentence")]))
    for number in (9, 10):
        written = text(run(model, model.open(0, Guidance("en", terms=("Cathryn Smith",))), steps, {number: NAME}))
        assert written.endswith(f"about the project. {said('sentence')}")
