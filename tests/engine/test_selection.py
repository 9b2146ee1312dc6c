"""`model: auto` with the real models."""

import logging
from dataclasses import replace
from itertools import groupby

import numpy as np
import pytest
from support import errors, pcm, said, silence, speech, streamd

from streamd import Engine, Final, Settings
from streamd.engine import loading, selection
from streamd.errors import ModelError
from streamd.measure.replay import replay

BASE, PARAKEET = "openai/whisper-base", "nvidia/parakeet-tdt-0.6b-v3"


@pytest.fixture(scope="module")
def auto(settings):
    return settings.model_copy(update={"model": Settings().model, "max_streams": 1})


@pytest.fixture(scope="module")
def first(auto):
    """As on two ordinary cores, whatever this machine is doing."""
    return replace(selection.load_first(auto), stream_cost=0.12)


@pytest.fixture(scope="module")
def better(auto, first):
    return selection.load_better(auto.model_copy(update={"threads": 2}), first)


@pytest.mark.parametrize(
    ("changed", "stream_cost", "chosen"),
    [
        ({}, 0.12, ["parakeet", "small"]),
        ({"language": "de"}, 0.02, ["parakeet", "turbo", "small"]),
        ({}, 0.8, []),
        ({"language": "zh-TW"}, 0.12, ["small"]),
        ({"language": "ja"}, 0.02, ["turbo", "small"]),
        ({"translate": True}, 0.02, ["small"]),
        ({"refine_model": "parakeet"}, 0.12, ["small"]),
        ({"model": "base"}, 0.02, []),
    ],
)
def test_the_choice_follows_the_speed_the_language_and_the_task(auto, first, changed, stream_cost, chosen):
    own = auto.model_copy(update={"threads": 2, **changed})
    assert [model.name for model in selection.candidates(own, replace(first, stream_cost=stream_cost))] == chosen


def test_a_small_memory_rules_out_a_model(auto, first, monkeypatch):
    monkeypatch.setattr(type(first.runtime), "memory_bytes", 1e9)
    assert selection.candidates(auto, first) == []


def test_the_speed_is_measured_once(auto, first, monkeypatch):
    monkeypatch.setattr(loading, "_probe", lambda *_: pytest.fail("it was measured again"))
    assert selection.load_first(auto).stream_cost == selection.load_first(auto).stream_cost


@pytest.mark.parametrize("live", [True, False])
def test_mandarin_between_english_sentences_goes_to_base(auto, first, better, live):
    parts = [speech("sentence"), silence(1), speech("chinese"), *[silence(1), speech("before")] * 2]
    events = replay(first, auto, np.concatenate(parts), "auto", partials=live, timed=False, better=better)
    finals = [event for _, event in events if isinstance(event, Final) and event.text]
    written = [key for key, _ in groupby((final.model, final.language) for final in finals)]
    assert written == [(PARAKEET, "en"), (BASE, "zh"), (BASE, "en"), (PARAKEET, "en")]
    assert (
        errors(" ".join(final.text for final in finals if final.language == "en"), said("sentence", "before", "before"))
        == 0
    )
    assert finals[1].text.startswith("你好")


@pytest.mark.parametrize(("here", "used"), [({"openai/whisper-small"}, "openai/whisper-small"), (set(), None)])
def test_with_no_network_it_takes_the_best_that_is_here_and_says_so_once(auto, first, monkeypatch, caplog, here, used):
    def load(settings, name):
        if name not in here:
            raise ModelError(f"cannot download {name}")
        return first

    monkeypatch.setattr(selection, "is_here", here.__contains__)
    monkeypatch.setattr(selection, "load", load)
    assert selection.load_better(auto.model_copy(update={"threads": 2}), first) is (used and first)
    (warning,) = (record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING)
    assert warning.startswith(f"using {'small' if used else 'base'}, as parakeet cannot be had")


async def test_a_recording_waits_for_the_better_model(auto, better, monkeypatch):
    monkeypatch.setattr(selection, "_QUICK_SHARE", 100)
    async with Engine(auto) as engine, engine.open(partials=False) as stream:
        await stream.send(pcm(speech("sentence")))
        await stream.end()
        (final,) = [event async for event in stream if isinstance(event, Final)]
    assert (final.text, final.model) == (said("sentence"), PARAKEET)


def test_the_models_are_listed_with_the_reason_for_each():
    rows = {line.split()[0]: line for line in streamd("models", "--translate").stdout.splitlines() if line}
    assert list(rows) == ["model", "parakeet", "turbo", "small", "base", "tiny"]
    assert "no: it does not translate" in rows["parakeet"]
    assert sum("yes: the best" in row for row in rows.values()) == 1
