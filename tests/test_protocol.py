"""Fuzzes the parsers: any input gives a result or a `StreamdError`, and nothing else."""

import json
from contextlib import suppress
from urllib.parse import urlencode

from hypothesis import given, settings
from hypothesis import strategies as st
from websockets.datastructures import Headers

from streamd import Settings, StreamdError
from streamd.audio.pcm import SAMPLE_BYTES, AudioFormat, PcmDecoder
from streamd.server.access import Access
from streamd.server.protocol import parse_command, parse_query

names = st.sampled_from(["sample_rate", "encoding", "channels", "language", "prompt", "endpointing", "token"])
values = st.text() | st.integers().map(str) | st.sampled_from(["8000", "2", "alaw", "false", "²", "9" * 5000])
documents = st.recursive(
    st.none() | st.floats() | st.sampled_from(["flush", "end"]) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.just("type") | st.text(), inner),
)


@settings(max_examples=400)
@given(st.text() | st.lists(st.tuples(names, values)).map(urlencode))
def test_queries(query):
    with suppress(StreamdError):
        assert 8_000 <= parse_query(query).audio_format.sample_rate <= 192_000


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
    assert Access(Settings(token="sesame")).check(Headers(headers), query, needs_token=True)
