"""A voice that reaches another speaker's microphone is written once."""

import asyncio
import json

import httpx
import numpy as np
import pytest
from services import authority
from serving import wav
from support import RATE, converse, cut, errors, pcm, said, speech, streamd, trimmed

from streamd.audio.leakage import LeakageFilter

TURNS = [(0, "sentence"), (1, "before"), (0, "after"), (1, "name")]
ROOMS = {
    "plain": {},
    "quiet first": {"gains_db": (-12, 0)},
    "quiet second": {"gains_db": (0, -22)},
    "leakage louder than the voice": {"gains_db": (-22, 0), "delay_ms": 3},
    "reverberant": {"gains_db": (0, -8), "delay_ms": 5, "reverberation": 0.7, "noise": 0.0005},
}


def talk(turns=TURNS, channels=2):
    parts = []
    for channel, name in turns:
        parts.append(part := np.zeros((len(trimmed(name)) + RATE, channels), np.float32))
        part[RATE // 2 : -RATE // 2, channel] = trimmed(name)
    return np.concatenate(parts)


def in_room(voices, gains_db=0, delay_ms=0, reverberation=0.0, noise=0.0):
    """Each microphone hears the other voices 18 dB down."""
    random, heard = np.random.default_rng(0), voices.astype(float)
    for channel in range(voices.shape[1]):
        response = random.normal(size=RATE // 3) * np.logspace(0, -3, RATE // 3)
        response *= reverberation / np.linalg.norm(response)
        response[0] = 1
        response = np.pad(response / np.linalg.norm(response) / 8, (delay_ms * RATE // 1_000, 0))
        others, size = voices.sum(axis=1) - voices[:, channel], 2 ** (len(voices) + RATE).bit_length()
        heard[:, channel] += np.fft.irfft(np.fft.rfft(others, size) * np.fft.rfft(response, size))[: len(voices)]
    return ((heard + random.normal(size=heard.shape) * noise) * 10 ** (np.array(gains_db) / 20)).astype(np.float32)


def filtered(audio):
    return LeakageFilter(audio.shape[1]).filtered(audio)


def kept(audio, where):
    """For each channel, the share of these samples that passes unchanged."""
    return ((filtered(audio) == audio) & where).sum(axis=0) / where.sum(axis=0)


@pytest.mark.parametrize("room", ROOMS)
def test_each_voice_stays_on_its_own_channel(room):
    heard, speaks = in_room(talk(), **ROOMS[room]), np.abs(talk()) > 0.02
    assert kept(heard, speaks).min() > 0.99
    assert kept(heard, speaks[:, ::-1]).max() < 0.06


def test_three_microphones():
    voices = talk([*TURNS, (2, "phone")], channels=3)
    heard, speaks = in_room(voices, gains_db=(0, -6, 3), delay_ms=4), np.abs(voices) > 0.02
    assert kept(heard, speaks).min() > 0.99
    assert kept(heard, speaks.any(axis=1, keepdims=True) & ~speaks).max() < 0.06


@pytest.mark.parametrize("level", [1, 0.02])
def test_clean_channels_pass_unchanged_while_both_speak(level):
    both = np.stack([speech("story"), np.roll(speech("story"), 7 * RATE) * level], axis=1)
    assert np.array_equal(filtered(both), both)


def test_two_who_speak_at_once_are_both_kept_despite_leakage():
    story = speech("story")[: 12 * RATE]
    voices = np.concatenate([talk(), np.stack([story, np.roll(story, 5 * RATE)], axis=1)])
    assert kept(in_room(voices, gains_db=(0, -10), delay_ms=3), np.abs(voices) > 0.02).min() > 0.97


def test_a_voice_that_is_alike_on_both_channels_is_not_lost():
    both = np.stack([speech("sentence")] * 2, axis=1)
    assert np.array_equal(filtered(both), both)


def test_how_the_audio_is_cut_does_not_matter():
    heard, leakage = in_room(talk(), **ROOMS["reverberant"]), LeakageFilter(2)
    blocks = np.split(heard, np.sort(np.random.default_rng(0).integers(len(heard), size=900)))
    assert np.array_equal(np.concatenate([leakage.filtered(block) for block in blocks]), filtered(heard))


def assert_said_once(texts):
    for channel, text in enumerate(texts):
        assert errors(text, said(*(name for speaker, name in TURNS if speaker == channel))) <= 2, texts


@pytest.mark.usefixtures("loaded")
def test_split_channels_writes_each_sentence_once():
    audio = wav(in_room(talk(), **ROOMS["reverberant"]))
    done = streamd("transcribe", "-", "--split-channels", "--format", "json", stdin=audio)
    segments = json.loads(done.stdout)["segments"]
    assert_said_once([" ".join(each["text"] for each in segments if each["channel"] == side) for side in (0, 1)])


async def test_multichannel_writes_each_sentence_once_live_and_uploaded(daemon):
    audio = pcm(in_room(talk()))
    target = f"{authority(daemon)}/v1/listen?multichannel=true&encoding=linear16&sample_rate={RATE}&channels=2"
    response = await asyncio.to_thread(httpx.post, f"http://{target}", content=audio, timeout=120, trust_env=False)
    assert_said_once([each["alternatives"][0]["transcript"] for each in response.json()["results"]["channels"]])
    messages, _ = await converse(f"ws://{target}", [*cut(audio, 2_560), {"type": "CloseStream"}])
    texts = ["", ""]
    for final in filter(lambda message: message.get("is_final"), messages):
        texts[final["channel_index"][0]] += " " + final["channel"]["alternatives"][0]["transcript"]
    assert_said_once(texts)
