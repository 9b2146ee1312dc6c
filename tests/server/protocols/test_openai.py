"""OpenAI's own SDK against a real daemon."""

import base64
import json
from collections import defaultdict
from dataclasses import replace

import pytest
import soxr
from openai import AsyncOpenAI
from openai.types.beta.realtime import RealtimeServerEvent as BetaEvent
from openai.types.realtime import RealtimeServerEvent
from pydantic import TypeAdapter
from services import authority
from serving import FIRST, SECOND, THIRD, daemon_here, encode, spoken
from support import RATE, cut, pcm, rest, until
from websockets.asyncio.client import connect

from streamd.engine.stream.handle import Handle

COMPLETED = "conversation.item.input_audio_transcription.completed"


def client(daemon):
    return AsyncOpenAI(api_key="any", websocket_base_url=f"ws://{authority(daemon)}/v1")


def session(**given):
    return {"type": "transcription", "audio": {"input": given}}


async def append(connection, *parts, size=4_800):
    for frame in cut(pcm(*(soxr.resample(part, RATE, 24_000) for part in parts)), size):
        await connection.input_audio_buffer.append(audio=base64.b64encode(frame).decode())


async def receive(connection, last, count=1, schema=RealtimeServerEvent):
    """Strictly, which the SDK's own parsing is not."""
    events, adapter = [], TypeAdapter(schema)
    while sum(event["type"] == last for event in events) < count:
        adapter.validate_json(raw := await connection.recv_bytes(), strict=True)
        events.append(json.loads(raw))
    return events


def transcripts(events):
    sums = defaultdict(str)
    for event in events:
        sums[event.get("item_id")] += event.get("delta", "")
    completed = {event["item_id"]: event["transcript"] for event in events if event["type"] == COMPLETED}
    assert all(sums[item] == text for item, text in completed.items())
    return list(completed.values())


async def test_server_voice_detection_makes_an_item_of_each_turn(scripted_daemon):
    async with client(scripted_daemon).realtime.connect(extra_query={"intent": "transcription"}) as connection:
        await connection.session.update(session=session(transcription={"model": "gpt-4o-transcribe", "language": "en"}))
        await append(connection, spoken(1, FIRST, 2))
        events = await receive(connection, COMPLETED)
        await append(connection, spoken(SECOND, 2))
        events += await receive(connection, COMPLETED)
    assert transcripts(events) == [FIRST, SECOND]
    kinds = [event["type"].rpartition(".")[2] for event in events if "delta" not in event]
    assert kinds == [
        "created",
        "updated",
        *["speech_started", "speech_stopped", "committed", "added", "done", "completed"] * 2,
    ]
    assert 500 < events[2]["audio_start_ms"] < 1_300
    first, second = (event for event in events if event["type"].endswith("committed"))
    assert (first["previous_item_id"], second["previous_item_id"]) == (None, first["item_id"])


async def test_new_speech_is_announced_before_earlier_speech_is_decoded(tmp_path):
    async with daemon_here(tmp_path, model="scripted?cost=0.3") as slow, client(slow).realtime.connect() as connection:
        await append(connection, spoken(FIRST, 1, SECOND, 1, THIRD, 1), size=10_000_000)
        events = await receive(connection, COMPLETED, 3)
    assert transcripts(events) == [FIRST, SECOND, THIRD]
    assert [event["type"].rpartition(".")[2] for event in events[1:7]] == ["speech_started", "speech_stopped"] * 3
    assert [event["item_id"] for event in events[1:7:2]] == [
        each["item_id"] for each in events if each["type"] == COMPLETED
    ]


async def test_a_shutdown_completes_the_open_item_and_closes_with_no_error_event(tmp_path):
    async with (
        daemon_here(tmp_path) as leaving,
        connect(f"ws://{authority(leaving)}/v1/realtime", proxy=None) as socket,
    ):
        audio = base64.b64encode(pcm(soxr.resample(spoken(FIRST), RATE, 24_000))).decode()
        await socket.send(json.dumps({"type": "session.update", "session": session(turn_detection=None)}))
        await socket.send(json.dumps({"type": "input_audio_buffer.append", "audio": audio}))
        events = await until(socket, "conversation.item.input_audio_transcription.delta")
        leaving.stop()
        events += await rest(socket)
    assert (transcripts(events), events[-1]["type"], socket.close_code) == ([FIRST], COMPLETED, 1001)


async def test_manual_commit_clear_and_a_change_of_format(scripted_daemon):
    async with client(scripted_daemon).realtime.connect(model="any") as connection:
        buffer = connection.input_audio_buffer
        await connection.session.update(session=session(turn_detection=None))
        await append(connection, spoken(THIRD))
        await buffer.clear()
        await append(connection, spoken(FIRST, 2, SECOND), size=10_000_000)
        await buffer.commit()
        await connection.session.update(session=session(format={"type": "audio/pcmu"}))
        mulaw = encode(spoken(THIRD), "-ar 8000 -f mulaw")
        await buffer.append(audio=base64.b64encode(mulaw).decode())
        await buffer.commit()
        events = await receive(connection, COMPLETED, 2)
    assert transcripts(events) == [f"{FIRST} {SECOND}", THIRD]
    assert not any("speech_st" in event["type"] for event in events)
    assert "input_audio_buffer.cleared" in [event["type"] for event in events]


@pytest.mark.parametrize(
    ("event", "reason"),
    [
        ({"type": "input_audio_buffer.commit"}, "no audio"),
        ({"type": "input_audio_buffer.append", "audio": "é!"}, "base64"),
        ({"type": "response.create"}, "only transcribes"),
        ({"type": "session.update", "session": {"type": "realtime"}}, "session.type"),
        (
            {"type": "session.update", "session": session(transcription={"model": "gpt-4o-transcribe-diarize"})},
            "speakers",
        ),
        ({"type": "session.update", "session": session(transcription={"language": "klingon"})}, "no language"),
        ({"type": "session.update", "session": {"type": "transcription", "include": ["logprobs"]}}, "logprobs"),
    ],
)
async def test_a_bad_event_gets_an_error_and_the_session_goes_on(scripted_daemon, event, reason):
    async with client(scripted_daemon).realtime.connect(model="any") as connection:
        await connection.send({**event, "event_id": "mine"})
        await connection.input_audio_buffer.clear()
        error = (await receive(connection, "input_audio_buffer.cleared"))[1]["error"]
    assert reason in error["message"] and error["event_id"] == "mine"


async def test_the_beta_dialect(scripted_daemon):
    async with client(scripted_daemon).beta.realtime.connect(model="any") as connection:
        assert b"transcription_session.created" in await connection.recv_bytes()  # the SDK has no type for it
        await connection.transcription_session.update(session={"input_audio_format": "pcm16", "turn_detection": None})
        await append(connection, spoken(FIRST))
        await connection.input_audio_buffer.commit()
        events = await receive(connection, COMPLETED, schema=BetaEvent)
    assert events[0]["type"] == "transcription_session.updated"
    assert transcripts(events) == [FIRST]


async def test_a_browser_is_given_its_subprotocol(scripted_daemon):
    offered = ["realtime", "openai-insecure-api-key.any"]
    async with connect(
        f"ws://{authority(scripted_daemon)}/v1/realtime", subprotocols=offered, proxy=None
    ) as connection:
        assert connection.subprotocol == "realtime"
        assert len(await until(connection, "session.created")) == 1


async def test_an_update_of_the_keywords_changes_nothing_but_the_terms(tmp_path, monkeypatch):
    retunes, whole = [], {"language": "de", "prompt": "Ein Vortrag."}
    monkeypatch.setattr(Handle, "retune", lambda _, options: retunes.append(options))
    async with daemon_here(tmp_path) as daemon, client(daemon).realtime.connect(model="any") as connection:
        for given in (whole, {"keywords": ["one"]}, {"keywords": ["one"]}, {**whole, "keywords": ["two"]}):
            await connection.session.update(session=session(transcription=given))
        await receive(connection, "session.updated", 4)
    assert retunes[1:] == [replace(retunes[0], terms=(term,)) for term in ("one", "two")]
