"""Recordings posted by OpenAI's and Deepgram's own SDKs, and by curl."""

import asyncio
import hashlib
import json
import threading
import tracemalloc
from types import SimpleNamespace

import httpx
import numpy as np
import openai
import psutil
import pytest
from deepgram import AsyncDeepgramClient, DeepgramClientEnvironment
from deepgram.types import ListenV1Response
from openai.types import Model, audio
from pydantic import TypeAdapter
from services import eventually
from serving import FIRST, SECOND, THIRD, call, daemon_here, encode, reaches, request_head, spoken, wav
from support import END, FIXTURES, converse, need, pcm, silence, speech, transcript, until
from websockets.asyncio.client import connect

from streamd.errors import ModelError
from streamd.events import Final, Word
from streamd.measure.scrape import scrape
from streamd.models.scripted import Scripted
from streamd.server.protocols.deepgram import upload as deepgram
from streamd.server.uploads import audio as uploaded_audio
from streamd.server.uploads import queue, spool

SPEECH, TEXT = spoken(FIRST, 3, SECOND), f"{FIRST} {SECOND}"
WAV = wav(SPEECH)
FILE = ("talk.wav", WAV)
LONG = wav(spoken(*[FIRST, 1] * 40))
ROUTES = ["/v1/audio/transcriptions", "/v1/listen"]


@pytest.fixture(scope="module")
async def daemon(tmp_path_factory):
    async with daemon_here(tmp_path_factory.mktemp("data"), max_streams=4) as running:
        yield running


def sdk(daemon):
    return openai.AsyncOpenAI(api_key="any", base_url=f"{daemon.http}/v1", max_retries=0)


async def post(daemon, route, body, **options):
    sent = {"content": body} if route.startswith("/v1/listen") else {"files": {"file": ("talk", body)}}
    async with httpx.AsyncClient(timeout=60, trust_env=False) as client:
        return await client.post(daemon.http + route, **sent, **options)


def cause(response):
    """From the error format of the route that was asked."""
    return response.json()["err_msg"] if "listen" in response.url.path else response.json()["error"]["message"]


async def prerecorded(daemon, body, **options):
    places = dict.fromkeys(("base", "production", "agent", "agent_rest"), daemon.http)
    client = AsyncDeepgramClient(api_key="any", environment=DeepgramClientEnvironment(**places))
    answer = await client.listen.v1.media.transcribe_file(request=body, model="nova-3", **options)
    return ListenV1Response.model_validate(answer.model_dump(exclude_unset=True), strict=True)


async def test_openais_sdk_gets_every_response_format(daemon):
    async def create(kind, api="transcriptions", **options):
        raw = getattr(sdk(daemon).audio, api).with_raw_response
        return (await raw.create(file=FILE, model="whisper-1", response_format=kind, **options)).text

    assert audio.Transcription.model_validate_json(await create("json"), strict=True).text == TEXT
    assert await create("text") == f"{TEXT}\n"
    assert (await create("srt")).startswith("1\n00:00:00,") and SECOND in await create("srt")
    assert (await create("vtt")).startswith("WEBVTT") and SECOND in await create("vtt")
    body = await create("verbose_json", timestamp_granularities=["word", "segment"], language="de", keywords=["x"])
    verbose = audio.TranscriptionVerbose.model_validate_json(body, strict=True)
    assert (verbose.language, verbose.duration) == ("german", len(SPEECH) / 16_000)
    assert [segment.text for segment in verbose.segments] == [f" {FIRST}", f" {SECOND}"]
    assert [word.word for word in verbose.words] == TEXT.split()
    assert verbose.words[5].start == pytest.approx(4.6, abs=0.01)
    assert audio.Translation.model_validate_json(await create("json", "translations"), strict=True).text == TEXT
    translated = audio.TranslationVerbose.model_validate_json(await create("verbose_json", "translations"), strict=True)
    assert (translated.language, len(translated.segments)) == ("english", 2)
    assert [Model.model_validate(each.to_dict()).id async for each in sdk(daemon).models.list()] == ["scripted"]


async def test_a_streamed_answers_deltas_add_up(daemon):
    stream = await sdk(daemon).audio.transcriptions.create(file=FILE, model="any", stream=True)
    schema = TypeAdapter(audio.TranscriptionStreamEvent)
    *deltas, done = [schema.validate_python(event.to_dict(), strict=True) async for event in stream]
    assert ([each.delta for each in deltas], done.text) == ([FIRST, f" {SECOND}"], TEXT)
    with pytest.raises(openai.BadRequestError, match="cut short"):
        await sdk(daemon).audio.transcriptions.create(file=("cut.wav", WAV[:-9_000]), model="any", stream=True)


async def test_curl_posts_an_mp4_whose_index_is_at_the_end(daemon, tmp_path):
    need("curl")
    (tmp_path / "talk.m4a").write_bytes(mp4 := encode(SPEECH, "-c:a aac -f mp4"))
    assert mp4.index(b"moov") > mp4.index(b"mdat")
    form = ["-H", "Content-Type: multipart/form-data", "-F", f"file=@{tmp_path}/talk.m4a", "-F", "model=whisper-1"]
    url = f"{daemon.http}/v1/audio/transcriptions"
    curl = await asyncio.create_subprocess_exec("curl", "-s", "--noproxy", "*", url, *form, stdout=-1)
    assert json.loads((await curl.communicate())[0])["text"] == TEXT
    assert (await prerecorded(daemon, mp4)).results.channels[0].alternatives[0].transcript == TEXT


async def test_deepgrams_sdk_gets_words_utterances_and_paragraphs(daemon):
    options = {"smart_format": True, "utterances": True, "detect_language": True, "replace": f"{FIRST[:9]}:Big Ben"}
    answer = await prerecorded(daemon, WAV, **options)
    (channel,), first = answer.results.channels, f"Big Ben{FIRST[9:]}"
    assert (channel.alternatives[0].transcript, channel.detected_language) == (f"{first} {SECOND}", "en")
    assert [each.transcript for each in answer.results.utterances] == [first, SECOND]
    assert channel.alternatives[0].paragraphs.transcript == f"\n{first}\n\n{SECOND}"
    assert (answer.metadata.sha256, answer.metadata.channels) == (hashlib.sha256(WAV).hexdigest(), 1)


def test_a_long_answer_takes_little_more_memory_than_its_own_bytes():
    def sentence(index):
        words = tuple(Word("“Word”", start, start + 1, 0.9) for start in range(30 * index, 30 * index + 20))
        return Final(index, " ".join(word.word for word in words), words[0].start, words[-1].end, "en", words)

    job = SimpleNamespace(duration_s=9_000, finals=[[sentence(index) for index in range(300)]])
    tracemalloc.start()
    try:
        body = deepgram._whole(deepgram._Recorded("smart_format=true&utterances=true"), job, "base", "").body
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert sum(len(each["words"]) for each in json.loads(body)["results"]["utterances"]) == 6_000
    assert peak < 3 * len(body)


async def test_only_raw_audio_needs_a_sample_rate(daemon):
    route = "/v1/listen?encoding=linear16"
    for body in (WAV, encode(SPEECH, "-ar 44100 -f flac")):
        assert TEXT in (await post(daemon, route, body)).text
    response = await post(daemon, route, pcm(SPEECH))
    assert response.status_code == 400 and "needs sample_rate" in cause(response)


@pytest.mark.parametrize("raw", [False, True])
async def test_each_channel_of_a_call_is_heard_alone(daemon, raw):
    layout = {"encoding": "linear16", "sample_rate": 16_000, "channels": 2} if raw else {}
    body = pcm(call()) if raw else encode(call(), "-ar 44100 -f flac")
    options = {"request_options": {"additional_query_parameters": layout}}
    results = (await prerecorded(daemon, body, multichannel=True, utterances=True, **options)).results
    assert [each.alternatives[0].transcript for each in results.channels] == [f"{FIRST} {THIRD}", SECOND]
    assert [(each.channel, each.transcript) for each in results.utterances] == [(0, FIRST), (1, SECOND), (0, THIRD)]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    ("body", "named"),
    [(b"", "empty"), (WAV[:-9_000], "cut short"), (b"Dear Sir,\n" * 999, "not audio")],
    ids=["empty", "cut", "text"],
)
async def test_a_bad_recording_gets_a_400_that_names_the_cause(daemon, route, body, named):
    response = await post(daemon, route, body)
    assert response.status_code == 400 and named in cause(response)


@pytest.mark.parametrize(
    ("route", "options", "named"),
    [
        ("/v1/audio/translations", {"data": {"response_format": "diarized_json"}}, "speakers"),
        (ROUTES[0], {"data": {"response_format": "pdf"}}, "response_format"),
        (ROUTES[0], {"data": {"include[]": "logprobs"}}, "include"),
        (ROUTES[0], {"data": {"language": "klingon"}}, "no language"),
        (ROUTES[0], {"headers": {"Content-Type": "application/json"}}, "multipart"),
        (ROUTES[1], {"headers": {"Content-Type": "application/json"}}, "url"),
        (f"{ROUTES[1]}?summarize=v2", {}, "summarize"),
    ],
)
async def test_what_cannot_be_honoured_is_refused(daemon, route, options, named):
    response = await post(daemon, route, WAV, **options)
    assert response.status_code == 400 and named in cause(response)


@pytest.mark.parametrize("route", ROUTES)
async def test_the_limits_of_size_and_length(daemon, route, monkeypatch):
    reader, writer = await request_head(daemon, f"POST {route}", f"Content-Length: {spool.MAX_UPLOAD_BYTES + 1}")
    assert b" 413 " in await reader.readline()
    writer.close()
    monkeypatch.setattr(uploaded_audio, "MAX_UPLOAD_HOURS", 0.001)
    assert "too long" in cause(await post(daemon, route, WAV))


async def test_a_body_of_unknown_length_is_refused_once_it_is_too_large(daemon, monkeypatch):
    async def chunks():
        for _ in range(8):
            yield LONG

    monkeypatch.setattr(spool, "MAX_UPLOAD_BYTES", len(WAV))
    response = await post(daemon, "/v1/listen", chunks())
    assert response.status_code == 413 and "too large" in cause(response)


async def test_uploads_wait_for_live_streams_and_past_the_limit_are_refused(daemon, monkeypatch):
    monkeypatch.setattr(queue, "MAX_UPLOADS", 2)
    live = [await connect(daemon.url, proxy=None) for _ in range(4)]
    await asyncio.gather(*(until(each, "ready") for each in live))
    waiting = [asyncio.create_task(post(daemon, route, WAV)) for route in ROUTES]
    await reaches(daemon, uploads=2)
    for route in ROUTES:
        response = await post(daemon, route, LONG)
        assert response.status_code == 429 and "too many uploads" in cause(response)
    await asyncio.gather(*(each.close() for each in live))
    assert all(TEXT in response.text for response in await asyncio.gather(*waiting))


@pytest.mark.parametrize(("route", "data"), [(ROUTES[0], {}), (ROUTES[0], {"stream": "true"}), (ROUTES[1], None)])
async def test_a_client_that_goes_away_stops_its_work_and_leaves_no_file(tmp_path, monkeypatch, route, data):
    monkeypatch.setattr(spool.tempfile, "tempdir", str(tmp_path))
    async with daemon_here(tmp_path, model="scripted?cost=0.2") as daemon:
        descriptors = psutil.Process().num_fds()
        posting = asyncio.create_task(post(daemon, route, LONG, data=data))
        await reaches(daemon, streams=1)
        assert not list(tmp_path.iterdir())
        posting.cancel()
        await reaches(daemon, streams=0, uploads=0)
        assert (await scrape(daemon.url))["streamd_streams_ended_total:dropped"] == 1
        await eventually(lambda: psutil.Process().num_fds() <= descriptors)


async def test_live_speech_is_served_beside_uploads_and_a_shutdown_answers_them(tmp_path):
    async with daemon_here(tmp_path, model="scripted?cost=0.1", max_streams=2) as daemon:
        posting = [asyncio.create_task(post(daemon, route, LONG)) for route in ROUTES]
        await reaches(daemon, uploads=2, streams=1)
        assert transcript((await converse(daemon.url, [pcm(spoken(FIRST)), END]))[0]) == FIRST
        daemon.stop()
        for response in await asyncio.gather(*posting):
            assert response.status_code == 503 and "shutting down" in cause(response)


async def test_the_larger_model_writes_and_access_rules_hold(tmp_path):
    settings = {"refine_model": "scripted?upper=true", "token": "sesame", "allowed_origins": ["https://app.test"]}
    async with daemon_here(tmp_path, **settings) as daemon:
        for route in (ROUTES[0], f"{ROUTES[1]}?punctuate=true"):
            refused = await post(daemon, route, LONG)
            assert refused.status_code == 401 and "token" in cause(refused)
            headers = {"Authorization": "Token sesame", "Origin": "https://other.test"}
            assert (await post(daemon, route, WAV, headers=headers)).status_code == 403
            allowed = await post(daemon, route, WAV, headers={**headers, "Origin": "https://app.test"})
            assert TEXT.upper() in allowed.text
            assert allowed.headers["Access-Control-Allow-Origin"] == "https://app.test"


async def test_a_larger_model_that_fails_to_load_is_not_named(tmp_path, monkeypatch):
    may_fail, load = threading.Event(), Scripted.__init__

    def failing(self, name):
        if "upper" in name:
            may_fail.wait(60)
            raise ModelError("it is broken")
        load(self, name)

    async def listed():
        return [each.id async for each in sdk(daemon).models.list()]

    monkeypatch.setattr(Scripted, "__init__", failing)
    async with daemon_here(tmp_path, refine_model="scripted?upper=true") as daemon:
        assert await listed() == ["scripted?upper=true"]
        waiting = asyncio.create_task(prerecorded(daemon, WAV, punctuate=True))
        await reaches(daemon, streams=1)
        may_fail.set()
        for answer in (await waiting, await prerecorded(daemon, WAV, punctuate=True)):
            assert answer.results.channels[0].alternatives[0].transcript == TEXT
            assert [each["name"] for each in answer.metadata.model_info.values()] == ["scripted"]
        assert await listed() == ["scripted"]


async def verbose(daemon, samples, route=ROUTES[0], **fields):
    return (await post(daemon, route, wav(samples), data={"response_format": "verbose_json", **fields})).json()


async def test_whisper_gives_each_segment_its_own_probability_of_no_speech(tmp_path):
    clear, faint = speech("sentence"), speech("yes")
    faint = faint + np.random.default_rng(0).standard_normal(len(faint)).astype(np.float32) * faint.std() / 2
    async with daemon_here(tmp_path, model="base", max_streams=1, provider="cpu") as daemon:
        for route in (ROUTES[0], "/v1/audio/translations"):
            answer = await verbose(daemon, np.concatenate([clear, silence(3), faint]), route, language="en")
            first, second = answer["segments"]
            assert 0 < 2 * first["no_speech_prob"] < second["no_speech_prob"] < 1
            assert second["avg_logprob"] < first["avg_logprob"] < 0


async def test_a_transducer_takes_the_voice_detectors_probability_and_claims_no_language(tmp_path):
    async with daemon_here(tmp_path, model=str(FIXTURES / "zipformer2"), max_streams=1) as daemon:
        answer = await verbose(daemon, speech("sample"), language="de")
    assert answer["language"] == "unknown"
    assert answer["segments"] and all(0 < each["no_speech_prob"] < 0.5 for each in answer["segments"])
