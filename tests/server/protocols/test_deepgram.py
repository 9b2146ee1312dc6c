"""Deepgram's own SDK against a real daemon."""

import asyncio
import hashlib
import json
import struct
from dataclasses import replace
from itertools import product

import pytest
from deepgram import AsyncDeepgramClient, DeepgramClientEnvironment
from deepgram.listen.v1 import types
from services import authority
from serving import FIRST, SECOND, THIRD, call, daemon_here, encode, spoken, wav
from support import converse, cut, pcm, silence, speech, streamd
from websockets import InvalidStatus
from websockets.asyncio.client import connect

from streamd import Final, Word
from streamd.engine.stream.handle import Handle
from streamd.server.adapter import Adapter
from streamd.server.protocols.deepgram.request import DeepgramRequest
from streamd.server.protocols.deepgram.results import LiveChoices, Results

RAW = "encoding=linear16&sample_rate=16000"
CLOSE = {"type": "CloseStream"}


def checked(messages):
    """The SDK's own parsing would accept a missing field."""
    for message in messages:
        getattr(types, f"ListenV1{message['type']}").model_validate_json(json.dumps(message), strict=True)
    return messages


def best(message):
    return message["channel"]["alternatives"][0]


def text(messages):
    return " ".join(best(message)["transcript"] for message in messages if message.get("is_final"))


async def listen(daemon, query, frames, **options):
    messages, code = await converse(f"ws://{authority(daemon)}/v1/listen?{query}", frames, **options)
    return checked(messages), code


async def test_the_sdk_gets_every_kind_of_message(scripted_daemon):
    places = dict.fromkeys(("base", "production", "agent", "agent_rest"), f"ws://{authority(scripted_daemon)}")
    client = AsyncDeepgramClient(api_key="any", environment=DeepgramClientEnvironment(**places))
    options = {
        "interim_results": True,
        "vad_events": True,
        "utterance_end_ms": 1000,
        "punctuate": True,
        "endpointing": 10,
    }
    first, second = pcm(spoken(FIRST, 2)), pcm(spoken(SECOND))

    messages = []

    async def receive(last):
        async for message in socket:
            messages.extend(checked([message.model_dump(mode="json", exclude_unset=True)]))
            if message.type == last:
                return

    async with client.listen.v1.connect(model="nova-3", encoding="linear16", sample_rate=16000, **options) as socket:
        await socket.send_keep_alive()
        await socket.send_media(first[:32_000])
        await receive("Results")
        await socket.send_media(first[32_000:])
        await receive("UtteranceEnd")
        await socket.send_media(second)
        await socket.send_finalize()
        await socket.send_close_stream()
        await receive(None)
    kinds = [each["type"] for each in messages if each.get("is_final", True)]
    assert kinds == ["SpeechStarted", "Results", "UtteranceEnd", "SpeechStarted", "Results", "Metadata"]
    finals = [each for each in messages if each.get("is_final")]
    assert [best(each)["transcript"] for each in finals] == [FIRST, SECOND]
    assert [(each["speech_final"], each["from_finalize"]) for each in finals] == [(True, False), (True, True)]
    assert finals[1]["start"] == pytest.approx(finals[0]["duration"])
    assert not messages[1]["is_final"] and best(messages[1])["words"]
    assert messages[-1]["sha256"] == hashlib.sha256(first + second).hexdigest()
    assert messages[-1]["duration"] == len(first + second) / 32_000


@pytest.mark.parametrize(
    ("query", "conversion"),
    [
        ("encoding=mulaw&sample_rate=8000", "-ar 8000 -f mulaw"),
        (RAW, "-ar 44100 -ac 2 -f wav"),
        ("", "-c:a pcm_s24le -f wav"),
        ("encoding=opus", "-c:a libopus -f ogg"),
        ("", "-c:a libopus -live 1 -f webm"),
        ("encoding=flac", "-f flac"),
        ("", "-id3v2_version 0 -f mp3"),
        ("", "-c:a aac -movflags frag_keyframe+empty_moov -f mp4"),
    ],
)
async def test_encodings_and_containers_cut_anywhere(scripted_daemon, query, conversion):
    data = encode(spoken(0.3, FIRST, 0.3), conversion)
    messages, code = await listen(scripted_daemon, query, [data[:3], *cut(data[3:], 777), CLOSE])
    assert (text(messages).strip(), code) == (FIRST, 1000)
    assert all(each.get("is_final", True) for each in messages)


@pytest.mark.parametrize("chunk", [b"LIST", b"id3 "])
@pytest.mark.parametrize("extensible", [False, True])
async def test_a_float_wav_with_a_tag_after_its_samples(scripted_daemon, chunk, extensible):
    samples = spoken(FIRST).tobytes()
    data = b"RIFF\0\0\0\0WAVEfmt " + struct.pack("<IHHIIHH", 16, 3, 1, 16_000, 64_000, 4, 32) + b"data"
    data = (
        encode(spoken(FIRST), "-c:a pcm_f32le -f wav")
        if extensible
        else data + len(samples).to_bytes(4, "little") + samples
    )
    data += chunk + (40).to_bytes(4, "little") + b"\xff" * 40
    data = data[:4] + (len(data) - 8).to_bytes(4, "little") + data[8:]
    messages, code = await listen(scripted_daemon, "", [*cut(data, 777), CLOSE])
    assert (text(messages).strip(), code) == (FIRST, 1000)


@pytest.mark.parametrize("query", ["encoding=linear16", "encoding=mulaw&multichannel=true"])
async def test_only_raw_audio_needs_a_sample_rate(scripted_daemon, query):
    data = wav(spoken(FIRST))
    messages, code = await listen(scripted_daemon, query, [data[:3], *cut(data[3:], 777), CLOSE])
    assert (text(messages).strip(), code) == (FIRST, 1000)
    async with connect(f"ws://{authority(scripted_daemon)}/v1/listen?{query}", proxy=None) as socket:
        await socket.send(pcm(spoken(FIRST)))
        await socket.wait_closed()
    assert socket.close_code == 1008 and "needs sample_rate" in socket.close_reason


@pytest.mark.parametrize("form", ["raw", "wav", "flac"])
async def test_each_channel_of_a_call_is_heard_alone(scripted_daemon, form):
    data = {"raw": pcm, "wav": wav, "flac": lambda both: encode(both, "-ar 8000 -f flac")}[form](call())
    query = f"multichannel=true&interim_results=true&{f'{RAW}&channels=2' if form == 'raw' else ''}"
    frames = [*cut(data, 777), {"type": "Finalize", "channel": 1}, CLOSE]
    (*results, metadata), code = await listen(scripted_daemon, query, frames)
    by_channel = [[each for each in results if each["channel_index"] == [channel, 2]] for channel in (0, 1)]
    assert [text(each).split() for each in by_channel] == [f"{FIRST} {THIRD}".split(), SECOND.split()]
    assert [each["channel_index"] for each in results if each["from_finalize"]] == [[1, 2]]
    assert (metadata["type"], metadata["channels"], code) == ("Metadata", 2, 1000)


async def test_a_call_takes_all_its_streams_or_none(tmp_path):
    async with daemon_here(tmp_path, max_streams=1) as daemon:
        for query, data in ((f"{RAW}&channels=2", pcm(call())), ("", wav(call()))):
            assert await listen(daemon, f"multichannel=true&{query}", [data, CLOSE]) == ([], 1013)
            assert daemon.service.driver.streams == 0


async def test_speech_is_announced_at_once_and_an_utterance_ends_only_at_a_real_gap(tmp_path):
    audio = pcm(spoken(FIRST, 0.7, SECOND, 1.5, THIRD))
    async with daemon_here(tmp_path, model="scripted?cost=0.3") as daemon:
        messages, _ = await listen(daemon, f"{RAW}&vad_events=true&utterance_end_ms=1000", [audio, CLOSE])
    kinds = ["SpeechStarted"] * 3 + ["Results", "Results", "UtteranceEnd", "Results", "Metadata"]
    assert [each["type"] for each in messages] == kinds


async def test_the_filter_and_replacements_apply_and_an_unknown_language_is_left_out(scripted_daemon):
    query = f"{RAW}&profanity_filter=true&replace={FIRST[:4]}:shit&replace={FIRST[5:9]}:Ben"
    messages, _ = await listen(scripted_daemon, query, [pcm(spoken(FIRST)), CLOSE])
    assert text(messages) == f"**** Ben{FIRST[9:]}"
    asked = DeepgramRequest("language=multi")
    for language, listed in (("und", None), ("de", ["de"])):
        (message,) = Results(asked, LiveChoices(asked), "model", 0, 1).render([Final(0, "", 0, 1, language, ())])
        assert best(json.loads(message.text)).get("languages") == listed


def test_the_filter_follows_the_language_asked_for_when_the_model_names_none():
    asked, final = (
        DeepgramRequest("language=de&profanity_filter=true"),
        Final(0, "arsch", 0, 1, "und", (Word("arsch", 0, 1, 1),)),
    )
    (message,) = Results(asked, LiveChoices(asked), "model", 0, 1).render([final])
    assert best(json.loads(message.text))["transcript"] == "*****"


@pytest.mark.parametrize("multichannel", ["false", "true"])
async def test_configure_changes_nothing_but_the_terms(tmp_path, monkeypatch, multichannel):
    retunes = []
    monkeypatch.setattr(Handle, "retune", lambda _, options: retunes.append(options))
    frames = [*({"type": "Configure", "keyterms": [term]} for term in ("one", "two")), CLOSE]
    async with daemon_here(tmp_path) as daemon:
        await listen(daemon, f"{RAW}&language=de&keyterm=none&multichannel={multichannel}", frames)
    opened = replace(Adapter.options, language="de", pause_ms=400)
    assert retunes == [replace(opened, terms=[term]) for term in ("one", "two")]


async def test_key_terms_at_the_start_and_by_configure(daemon):
    audio, finalize = pcm(speech("name"), silence(3)), {"type": "Finalize"}
    too_many = {"type": "Configure", "keyterms": [f"word {number}" for number in range(501)]}
    frames = [audio, finalize, finalize, too_many, {"type": "Configure", "keyterms": ["Kathryn Smyth"]}, audio, b""]
    messages, _ = await listen(daemon, f"{RAW}&keyterm=Cathryn+Smith", frames)
    assert [each["type"] for each in messages if "Configure" in each["type"]] == [
        "ConfigureFailure",
        "ConfigureSuccess",
    ]
    assert [word for word in text(messages).split() if word.endswith("thryn")] == ["cathryn", "kathryn"]
    assert sum(each.get("from_finalize", False) for each in messages) == 2


@pytest.mark.parametrize(
    "query",
    [
        "search=anything",
        "redact=pii",
        "multichannel=true&channels=21",
        "encoding=speex",
        "language=klingon",
    ],
)
async def test_what_cannot_be_honoured_is_refused_before_the_upgrade(scripted_daemon, query):
    with pytest.raises(InvalidStatus, match="400") as caught:
        await listen(scripted_daemon, f"{RAW}&{query}", [])
    assert query.split("=")[0] in caught.value.response.headers["dg-error"]


async def test_bad_messages_and_bad_audio(scripted_daemon):
    messages, code = await listen(scripted_daemon, f"{RAW}&diarize=false&unheard_of=1", [pcm(spoken(FIRST)), "{"])
    assert (text(messages), messages[-1]["variant"], code) == (FIRST, "SchemaError", 1008)
    for query, junk in product(("", "multichannel=true"), (pcm(spoken(FIRST)), b"OggS\0" + bytes(200_000))):
        async with connect(f"ws://{authority(scripted_daemon)}/v1/listen?{query}", proxy=None) as connection:
            await connection.send(junk)
            await connection.send(json.dumps(CLOSE))
            await connection.wait_closed()
        assert (connection.close_code, connection.close_reason[:9]) == (1008, "DATA-0000")


async def test_soak_drives_it(daemon):
    arguments = ["soak", authority(daemon), "--protocol", "deepgram", "--duration", "6s", "--format", "json"]
    result = json.loads((await asyncio.to_thread(streamd, *arguments)).stdout)
    assert (result["connections"]["done"], result["lost_audio_s"]) == (1, 0)
    assert result["errors"] <= 2 and result["delay_s"]["partial"]
