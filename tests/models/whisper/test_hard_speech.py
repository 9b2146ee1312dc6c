"""Ordinary speech, prompts and terms that mislead Whisper, each tried on the real model."""

import re
from itertools import product

import numpy as np
import pytest
from support import RATE, errors, fails_because, said, silence, speech, trimmed

from streamd import Final
from streamd.measure.replay import replay
from streamd.models.contract import Chunk, Guidance
from streamd.models.families import SHORT_NAMES
from streamd.models.streaming.glossary import may_replace
from streamd.models.whisper.decoding import gate
from streamd.models.whisper.tuning import MEASURED

DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")


@pytest.fixture
def hear(loaded, settings):
    def run(*parts, language="en", live=False, **changes):
        changed = settings.model_copy(update=changes)
        events = replay(loaded, changed, np.concatenate(parts), language, partials=live, timed=False)
        return [event for _, event in events if isinstance(event, Final)]

    return run


def text_of(finals):
    return " ".join(final.text for final in finals)


@pytest.mark.parametrize(
    ("number", "pause_s"),
    [
        *product(["5555 5555 5555 4444", "1234 2899 9999 1111"], [0.4, 0.9]),
        ("4000 0000 0000 0002", 0.4),
        pytest.param("4000 0000 0000 0002", 0.9, marks=fails_because("base writes the first group as one word, 40000")),
    ],
)
def test_a_card_number_keeps_its_digits(hear, number, pause_s):
    groups = [np.concatenate([trimmed(DIGITS[int(digit)], 0.005) for digit in group]) for group in number.split()]
    finals = hear(*(part for group in groups for part in (group, silence(pause_s))))
    text = re.sub("|".join(DIGITS), lambda name: str(DIGITS.index(name[0])), text_of(finals).lower())
    assert re.sub(r"\D", "", text) == number.replace(" ", "")
    assert not any(final.text.startswith("-") for final in finals)


def test_a_change_of_language_inside_one_step_is_followed(loaded):
    """The second pass hears on through such a pause."""
    first, second, pause = trimmed("sentence"), trimmed("spanish")[: 5 * RATE], silence(0.7)
    samples = np.concatenate([first, pause, second])
    voiced = np.concatenate([np.ones_like(first), pause, np.ones_like(second)])
    (update,) = loaded.model.step([(loaded.model.open(0, Guidance()), Chunk(samples, voiced, 0, True, live=False))])
    texts = {code: "".join(each.text for each in update.settled if each.language == code) for code in ("en", "es")}
    assert errors(texts["en"], said("sentence")) == 0
    assert "Buenos días" in texts["es"]


@pytest.mark.parametrize("live", [True, False])
def test_a_prompt_in_another_language_does_not_translate(hear, live):
    prompt = "Write down what is said, with correct capitals and punctuation."
    text = text_of(hear(speech("chinese"), language="zh", live=live, prompt=prompt))
    assert not re.search("[a-z]", text)
    assert "我们一起去学校" in text


@pytest.mark.parametrize("name", ["sentence", "before", "after", "name"])
def test_a_sentence_that_is_also_the_prompt_keeps_its_times(hear, name):
    parts = [silence(0.5), speech(name), silence(1)]
    (plain,), (prompted,) = hear(*parts), hear(*parts, prompt=said(name))
    assert errors(prompted.text, said(name)) == 0
    assert prompted.start == pytest.approx(plain.start, abs=0.15)


def test_the_end_of_a_long_prompt_is_read(hear):
    assert "Smyth" in text_of(hear(speech("name"), prompt=f"{said('story') * 3} Kathryn Smyth"))


def test_a_term_does_not_replace_an_ordinary_word_with_its_letters(hear):
    for audio in speech("story")[-7 * RATE :], speech("plan"):
        assert text_of(hear(audio, terms=("IT", "US", "WHO", "C#", "C++", ".NET"))) == text_of(hear(audio))


def test_a_term_whose_symbol_is_said_is_written(hear):
    assert "F#" in text_of(hear(speech("sharp"), terms=("F#",)))


@pytest.mark.parametrize(
    ("term", "kept", "replaced"),
    [("IT", "It", "I.T."), ("US", "us,", "U S"), ("C#", "C.", "C sharp"), (".NET", "NET", "dot net")],
)
def test_which_words_a_term_may_replace(loaded, term, kept, replaced):
    assert not may_replace(term, kept, loaded.model.vocabulary)
    assert may_replace(term, replaced, loaded.model.vocabulary)
    assert may_replace("CUDA", "Cuda", loaded.model.vocabulary)


def test_a_chinese_term_replaces_characters_that_sound_like_it(hear):
    audio = speech("chinese")
    assert "钟国仁" in text_of(hear(audio, language="zh", terms=("钟国仁",)))
    plain = text_of(hear(audio, language="zh"))
    assert "钟国仁" not in plain
    assert text_of(hear(audio, language="zh", terms=("北京大学", "华为", "李明"))) == plain


@pytest.mark.parametrize(("hertz", "overtones"), [(50, 0), (59.9, 0.3)])
def test_a_loud_mains_hum_changes_no_word(hear, hertz, overtones):
    soft = np.concatenate(
        [part for name in ("sentence", "yes", "before", "stop") for part in (silence(1), speech(name))]
    )
    soft *= 0.01 / soft.std()
    angles = 2 * np.pi * hertz * np.arange(len(soft)) / RATE
    hum = 0.3 * (np.sin(angles) + overtones * (np.sin(2 * angles) + np.sin(3 * angles)))
    assert errors(text_of(hear(soft + hum.astype(np.float32))), said("sentence", "yes", "before", "stop")) == 0


@pytest.mark.parametrize(
    ("opening", "sound", "voiced", "is_speech"),
    [(0.19, 0.01, 12, False), (0.27, 0.22, 43, False), (0.46, 0.05, 12, False), (0.32, 0, 24, True)],
    ids=["a sound effect", "laughter", "a sneeze", "yes"],
)
def test_turbos_gate_on_evidence_that_turbo_gave(opening, sound, voiced, is_speech):
    assert gate.is_speech(gate.Evidence(1, opening, opening, sound, voiced), 0, MEASURED["turbo"]) is is_speech


def test_openais_names_for_its_models_are_known():
    assert SHORT_NAMES["large"] == SHORT_NAMES["large-v3"] == "openai/whisper-large-v3"
    assert SHORT_NAMES["large-v3-turbo"] == SHORT_NAMES["turbo"]
    assert (SHORT_NAMES["base.en"], SHORT_NAMES["large-v1"]) == ("openai/whisper-base.en", "openai/whisper-large")
