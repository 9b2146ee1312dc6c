"""Sockets and uploads read containers by the same rule as files."""

import struct

import httpx
import pytest
from serving import FIRST, SECOND, THIRD, encode, spoken, wav
from support import END, FLUSH, converse, cut, pcm, transcript

BARE_MP3 = "-f mp3 -id3v2_version 0 -write_xing 0 -b:a 64k"


@pytest.mark.parametrize("size", [37, 1 << 20])
async def test_files_of_other_rates_and_kinds_may_follow_a_wav(scripted_daemon, size):
    data = wav(spoken(FIRST, 1)) + encode(spoken(SECOND, 1), "-f wav -ar 8000") + encode(spoken(THIRD), "-f flac")
    messages, _ = await converse(scripted_daemon.url, [*cut(data, size), END])
    assert (transcript(messages), messages[-1]["type"]) == (f"{FIRST} {SECOND} {THIRD}", "done")


async def test_a_flush_covers_all_of_a_wav(scripted_daemon):
    frames = [encode(spoken(FIRST), "-f wav -ar 8000"), FLUSH, encode(spoken(SECOND), "-f wav -ar 44100"), FLUSH, END]
    messages, _ = await converse(scripted_daemon.url, frames)
    said = [message.get("text", message["type"]) for message in messages[1:] if message["type"] != "partial"]
    assert said == [FIRST, "flushed", SECOND, "flushed", "done"]


@pytest.mark.parametrize("options", [BARE_MP3, "-f mp3 -id3v2_version 0 -b:a 64k", "-f adts"])
async def test_frames_with_no_tag_are_not_taken_for_raw_samples(scripted_daemon, options):
    messages, _ = await converse(scripted_daemon.url, [*cut(encode(spoken(FIRST, 1), options), 100), END])
    assert transcript(messages) == FIRST


async def test_an_mp3_with_no_tag_that_was_called_raw_is_named(scripted_daemon):
    messages, _ = await converse(f"{scripted_daemon.url}?sample_rate=16000", [encode(spoken(FIRST), BARE_MP3), END])
    assert (messages[-1]["code"], "MP3" in messages[-1]["message"]) == ("bad_audio", True)


async def test_raw_samples_that_begin_like_an_mp3_frame_stay_raw(scripted_daemon):
    messages, _ = await converse(scripted_daemon.url, [*cut(b"\xff\xfb\x90\0" + pcm(spoken(1, FIRST)), 100), END])
    assert transcript(messages) == FIRST


async def test_a_destroyed_stretch_is_reported_after_all_the_words(scripted_daemon):
    data = encode(spoken(FIRST, 8, SECOND, 1), BARE_MP3)
    data = data[: len(data) // 2] + bytes(8_000) + data[len(data) // 2 + 8_000 :]
    messages, _ = await converse(scripted_daemon.url, [data, END])
    assert transcript(messages) == f"{FIRST} {SECOND}"
    assert (messages[-1]["code"], "s are missing" in messages[-1]["message"]) == ("bad_audio", True)


async def test_an_mp4_whose_index_comes_last_is_told_to_upload(scripted_daemon):
    messages, _ = await converse(scripted_daemon.url, [*cut(encode(spoken(FIRST), "-f ipod"), 10), END])
    assert "upload it" in messages[-1]["message"]


async def test_an_upload_with_wrong_lengths_gives_all_its_text(scripted_daemon):
    first, second = bytearray(wav(spoken(FIRST, 1))), bytearray(wav(spoken(SECOND, 1)))
    struct.pack_into("<I", first, 40, 8_000)
    struct.pack_into("<I", second, 40, len(second))
    url = scripted_daemon.url.replace("ws:", "http:").replace("/stream", "/audio/transcriptions")
    async with httpx.AsyncClient(trust_env=False, timeout=30) as client:
        response = await client.post(url, files={"file": bytes(first + second)}, data={"model": "any"})
    assert response.json()["text"] == f"{FIRST} {SECOND}"
