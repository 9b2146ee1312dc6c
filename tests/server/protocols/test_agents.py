"""What a telephone agent asks of each protocol, checked with the protocol's own client."""

import asyncio
import base64
import json

import numpy as np
import pytest
import soxr
from deepgram import AsyncDeepgramClient, DeepgramClientEnvironment
from deepgram.listen.v1 import types as v1
from deepgram.listen.v2 import types as v2
from deepgram.types import ListenV1Response
from english import in_english, said
from httpx import AsyncClient
from openai import AsyncOpenAI
from services import authority
from serving import daemon_here, wav
from support import converse, cut, pcm
from websockets import InvalidStatus
from websockets.asyncio.client import connect

import streamd
from streamd.cli.streams import stream_opener
from streamd.dictation.text.guidance import guided
from streamd.models.scripted import Scripted

RAW = "encoding=linear16&sample_rate=16000"
CLOSE = {"type": "CloseStream"}
CALL = ("My account number is", 1.3, "one two three,", 1.3, "four five six. Can you help?", 1, "Thanks.", 1)
SENTENCE = "This is what one of the two people here has said."


@pytest.fixture
async def daemon(tmp_path, monkeypatch):
    async with daemon_here(tmp_path) as running:
        step = Scripted.step
        monkeypatch.setattr(Scripted, "step", lambda *given: [in_english(update) for update in step(*given)])
        yield running


def deepgram(daemon):
    places = dict.fromkeys(("production", "agent", "agent_rest"), f"ws://{authority(daemon)}")
    return AsyncDeepgramClient(api_key="any", environment=DeepgramClientEnvironment(base=daemon.http, **places))


async def flux(daemon, query, frames):
    """The SDK's own parsing would accept a missing field."""
    messages, code = await converse(f"ws://{authority(daemon)}/v2/listen?model=flux-general-en&{RAW}&{query}", frames)
    for message in messages:
        kind = getattr(v2, f"ListenV2{message['type'].replace('Error', 'FatalError')}")
        kind.model_validate_json(json.dumps(message), strict=True)
    numbers = [message["sequence_id"] for message in messages]
    assert numbers == sorted(set(numbers))
    return messages, code


def story(messages):
    return [(m.get("event", m["type"]), m.get("turn_index")) for m in messages if m.get("event") != "Update"]


async def test_the_sdk_holds_a_conversation_with_flux(daemon):
    options = {"model": "flux-general-en", "encoding": "linear16", "sample_rate": "16000", "numerals": "true"}
    ends = []
    async with deepgram(daemon).listen.v2.connect(**options) as connection:
        assert isinstance(await connection.recv(), v2.ListenV2Connected)
        for part in (CALL[:6], CALL[6:]):
            await connection.send_media(pcm(said(*part)))
            while (message := await connection.recv()).event != "EndOfTurn":
                assert isinstance(message, v2.ListenV2TurnInfo)
            ends.append(message)
        await connection.send_close_stream()
    assert [(end.turn_index, end.trigger, end.transcript) for end in ends] == [
        (0, "model", "My account number is 123456. Can you help?"),
        (1, "model", "Thanks."),
    ]
    assert ends[0].end_of_turn_confidence >= 0.7
    assert ends[0].words[-1].end < ends[0].audio_window_end == ends[1].audio_window_start < ends[1].words[0].start


async def test_an_eager_end_is_resumed_or_confirmed(daemon):
    audio = pcm(said("Yes.", 0.6, "Thanks.", 3))
    messages, _ = await flux(daemon, "eot_threshold=0.95&eager_eot_threshold=0.5", [*cut(audio, 2_560), CLOSE])
    events = ["StartOfTurn", "EagerEndOfTurn", "TurnResumed", "EagerEndOfTurn", "EndOfTurn"]
    assert story(messages) == [("Connected", None), *((event, 0) for event in events)]
    texts = [message["transcript"] for message in messages if message.get("event", "").endswith("EndOfTurn")]
    assert texts == ["Yes.", "Yes. Thanks.", "Yes. Thanks."]
    assert sum(message.get("event") == "Update" for message in messages) >= 10


async def test_forcing_and_closing(daemon):
    force, audio = {"type": "ForceEndTurn"}, pcm(said("Pay a"))
    messages, code = await flux(daemon, "", [audio, force, force, audio, CLOSE])
    assert story(messages)[1:] == [("StartOfTurn", 0), ("EndOfTurn", 0), ("Warning", None), ("StartOfTurn", 1)]
    assert [message["trigger"] for message in messages if "trigger" in message] == ["manual"]
    assert (messages[-1]["transcript"], code) == ("Pay a", 1000)


async def test_configure_changes_all_or_nothing(daemon):
    good = {"type": "Configure", "thresholds": {"eot_threshold": 1, "eot_timeout_ms": 900}, "keyterms": "Acme"}
    bad = {"type": "Configure", "thresholds": {"eot_threshold": 0.6, "eot_timeout_ms": "soon"}, "numerals": True}
    messages, _ = await flux(daemon, "", [good, bad, pcm(said("Two.", 2)), CLOSE])
    assert (messages[1]["thresholds"], messages[1]["keyterms"]) == (good["thresholds"], ["Acme"])
    assert "eot_timeout_ms must be a number from 500" in messages[2]["description"]
    assert [(each["transcript"], each["trigger"]) for each in messages if "trigger" in each] == [("Two.", "timeout")]


async def test_a_bad_message_is_fatal_and_loses_no_words(daemon):
    messages, code = await flux(daemon, "", [pcm(said("Pay a")), {"type": "Finalize"}])
    assert (story(messages)[-2:], code) == ([("EndOfTurn", 0), ("Error", None)], 1008)


@pytest.mark.parametrize("query", ["eot_threshold=nan", "eager_eot_threshold=0.8", "redact=pii", "diarize=true"])
async def test_flux_refuses_before_the_upgrade(daemon, query):
    with pytest.raises(InvalidStatus) as refusal:
        await connect(f"ws://{authority(daemon)}/v2/listen?{RAW}&{query}")
    assert refusal.value.response.status_code == 400
    assert query.partition("=")[0] in refusal.value.response.headers["dg-error"]


async def listened(daemon, query, audio):
    messages, _ = await converse(f"ws://{authority(daemon)}/v1/listen?{RAW}&{query}", [*cut(pcm(audio), 3_200), CLOSE])
    results = [message for message in messages if message["type"] == "Results"]
    return [v1.ListenV1Results.model_validate_json(json.dumps(each), strict=True) for each in results]


@pytest.mark.parametrize(
    ("query", "expected"),
    [("smart_format=true", "123456. Can you help?"), ("numerals=true", "123456 can you help")]
    + [(f"redact={kind}&interim_results=true", "[REDACTED] can you help") for kind in ("true", "pci")],
)
async def test_a_number_is_one_result_that_ends_the_speech(daemon, query, expected):
    results = await listened(daemon, query, said(*CALL[2:6]))
    assert [(each.channel.alternatives[0].transcript, each.speech_final) for each in results if each.is_final] == [
        (expected, True)
    ]
    assert not any("three" in each.model_dump_json() for each in results)


def dialogue():
    return np.concatenate([said(SENTENCE, 0.4), said(SENTENCE, 0.4) / 2, said(SENTENCE, 1)])


async def test_diarize_labels_live_words(daemon):
    results = [
        each for each in await listened(daemon, "diarize=true&interim_results=true", dialogue()) if each.is_final
    ]
    assert [{word.speaker for word in each.channel.alternatives[0].words} for each in results] == [{0}, {1}, {0}]
    assert results[0].metadata.diarize_info.arch == "streamd"


async def test_diarize_labels_an_upload(daemon):
    options = {"diarize": True, "smart_format": True, "utterances": True}
    answer = await deepgram(daemon).listen.v1.media.transcribe_file(request=wav(dialogue()), **options)
    best, text = answer.results.channels[0].alternatives[0], SENTENCE
    assert [word.speaker for word in best.words] == [0] * 11 + [1] * 11 + [0] * 11
    assert [each.speaker for each in answer.results.utterances] == [0, 1, 0]
    assert [each.speaker for each in best.paragraphs.paragraphs] == [0, 1, 0]
    assert best.paragraphs.transcript == f"\nSpeaker 0: {text}\n\nSpeaker 1: {text}\n\nSpeaker 0: {text}"
    async with AsyncClient() as client:
        raw = await client.post(f"{daemon.http}/v1/listen", params=options, content=wav(dialogue()))
    assert ListenV1Response.model_validate_json(raw.content).metadata.diarize_info.arch == "streamd"


async def test_an_upload_is_redacted(daemon):
    answer = await deepgram(daemon).listen.v1.media.transcribe_file(request=wav(said(*CALL[:6])), redact="numbers")
    assert answer.results.channels[0].alternatives[0].transcript == "my account number is [REDACTED] can you help"


async def test_semantic_vad_commits_when_the_caller_has_finished(daemon):
    client = AsyncOpenAI(api_key="any", base_url=f"{daemon.http}/v1", websocket_base_url=f"ws://{authority(daemon)}/v1")
    session = {"type": "transcription", "audio": {"input": {"turn_detection": {"type": "semantic_vad"}}}}
    audio = base64.b64encode(pcm(soxr.resample(said(*CALL), 16_000, 24_000))).decode()
    events = []
    async with asyncio.timeout(20), client.realtime.connect(extra_query={"intent": "transcription"}) as connection:
        await connection.session.update(session=session)
        await connection.input_audio_buffer.append(audio=audio)
        while len(texts := [event.transcript for event in events if event.type.endswith("completed")]) < 2:
            events.append(await connection.recv())
    assert texts == ["My account number is one two three, four five six. Can you help?", "Thanks."]
    buffer = [event for event in events if event.type.startswith("input_audio_buffer")]
    assert [event.type.split(".")[1] for event in buffer] == ["speech_started", "speech_stopped", "committed"] * 2
    assert len({event.item_id for event in buffer[:3]}) == 1


async def heard(stream, audio):
    async with stream:
        await stream.send(audio)
        await stream.end()
        return [event async for event in stream]


async def test_our_client_gets_turns_and_a_room_stores_no_card(daemon, tmp_path):
    audio = pcm(said("My card is four one one one,", 1.3, "two two two two. Can you help?", 1, "Thanks.", 1))
    events = await heard(streamd.connect(daemon.url, room="call", redact=["pci"], turns=True), audio)
    texts = [event.text for event in events if isinstance(event, streamd.Turn) and event.state == "ended"]
    assert texts == ["My card is [REDACTED]. Can you help?", "Thanks."]
    stored = b"".join(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    assert b"[REDACTED]" in stored
    assert b"two two" not in stored and b"41112222" not in stored and b'"four"' not in stored


@pytest.mark.parametrize("is_remote", [False, True])
async def test_dictation_has_its_own_setting(daemon, is_remote):
    audio = said("Pay forty two dollars.", 1).tobytes()
    for numerals, text in {True: "Pay $42.", False: "Pay forty two dollars."}.items():
        settings = guided(streamd.Settings(model="scripted", numerals=not numerals, dictation={"numerals": numerals}))
        async with stream_opener(settings, daemon.url if is_remote else None, partials=True) as open_stream:
            events = await heard(open_stream(), audio)
        assert [event.text for event in events if isinstance(event, streamd.Final)] == [text]
