"""Fuzzes the parsers: any input gives a result or a `StreamdError`, and nothing else."""

import json
from contextlib import suppress
from urllib.parse import urlencode

from hypothesis import given, settings
from hypothesis import strategies as st
from starlette.datastructures import Headers

from streamd import Settings, StreamdError
from streamd.audio.pcm import SAMPLE_BYTES, AudioFormat, PcmDecoder, plain_wav
from streamd.server.access import Access, Needs
from streamd.server.protocols.deepgram.live import live
from streamd.server.protocols.native.request import _PARAMETERS, parse_command, parse_query
from streamd.server.protocols.openai.session import RealtimeSession

names = st.sampled_from(_PARAMETERS)
values = st.text() | st.integers().map(str) | st.sampled_from(["8000", "2", "alaw", "false", "²", "9" * 5000])
documents = st.recursive(
    st.none() | st.floats() | st.sampled_from(["flush", "end"]) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.just("type") | st.text(), inner),
)


@settings(max_examples=400)
@given(st.text() | st.lists(st.tuples(names, values)).map(urlencode))
def test_queries(query):
    with suppress(StreamdError):
        assert 8_000 <= getattr(parse_query(query).source, "sample_rate", 16_000) <= 192_000


@settings(max_examples=400)
@given(st.text() | documents.map(json.dumps) | st.just("9" * 5000))
def test_commands(text):
    with suppress(StreamdError):
        assert parse_command(text) == json.loads(text)["type"]


@settings(max_examples=200)
@given(st.lists(st.binary(max_size=64)), st.sampled_from(list(SAMPLE_BYTES)), st.integers(1, 3))
def test_audio(frames, encoding, channels):
    decoder = PcmDecoder(AudioFormat(8_000, encoding, channels))
    with suppress(StreamdError):
        assert all(abs(sample) < 1e12 for frame in frames for sample in decoder.push(frame, drain=True))


@settings(max_examples=200)
@given(
    st.lists(st.tuples(st.sampled_from(["Host", "Origin", "Authorization"]), st.from_regex("[ -~]*", fullmatch=True))),
    st.text(),
)
def test_no_headers_stand_in_for_the_token(headers, query):
    raw = [(name.lower().encode(), value.encode()) for name, value in headers]
    assert Access(Settings(token="sesame")).check(Headers(raw=raw), query, Needs.TOKEN)


@settings(max_examples=200)
@given(st.lists(st.tuples(names | st.sampled_from(["keywords", "utterance_end_ms", "punctuate"]), values)))
def test_deepgram_queries(pairs):
    with suppress(StreamdError):
        assert live(urlencode(pairs), Headers()).source


@settings(max_examples=200)
@given(st.dictionaries(st.sampled_from(["format", "transcription", "turn_detection", "input_audio_format"]), documents))
def test_openai_sessions(given):
    for session in (given, {"audio": {"input": given}}):
        with suppress(StreamdError):
            assert json.dumps(RealtimeSession().updated(session).described("model", beta=False))


@settings(max_examples=200)
@given(st.lists(st.tuples(st.sampled_from([b"fmt ", b"data", b"LIST"]), st.integers(0, 40), st.binary(max_size=40))))
def test_wav_headers(chunks):
    head = b"RIFF\0\0\0\0WAVE" + b"".join(name + size.to_bytes(4, "little") + body for name, size, body in chunks)
    found = plain_wav(head)
    assert found is None or found[1] <= len(head)
