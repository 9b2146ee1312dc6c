"""OpenAI's `diarized_json`, through its own SDK. The scripted model's voices are its tones at different levels."""

import base64

import numpy as np
import openai
import pytest
from openai.types import audio
from pydantic import TypeAdapter
from rig import script
from serving import daemon_here, wav
from support import silence

from streamd.models.scripted import voice
from streamd.server.uploads import spool

LEVELS = [1.0, 0.5, 2.0, 1.0]
TEXTS = [" ".join(script(12, first)) for first in range(len(LEVELS))]
MEETING = wav(
    np.concatenate(
        [
            part
            for level, text in zip(LEVELS, TEXTS, strict=True)
            for part in (level * voice(text.split()), silence(0.3))
        ]
    )
)


@pytest.fixture(scope="module")
async def daemon(tmp_path_factory):
    async with daemon_here(tmp_path_factory.mktemp("data")) as running:
        yield running


def reference(level=1.0, words=30):
    return "data:audio/wav;base64," + base64.b64encode(wav(level * voice(script(words)))).decode()


def known(**references):
    return {"known_speaker_names": list(references), "known_speaker_references": list(references.values())}


async def transcribe(daemon, **options):
    client = openai.AsyncOpenAI(api_key="any", base_url=f"{daemon.http}/v1", max_retries=0)
    asked = {"model": "gpt-4o-transcribe-diarize", "response_format": "diarized_json", "chunking_strategy": "auto"}
    return await client.audio.transcriptions.create(file=("meeting.wav", MEETING), **asked | options)


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({}, ["A", "B", "C", "A"]),
        (known(Ana=reference(0.5)), ["A", "Ana", "B", "A"]),
        (known(A=reference(2.0), Bo=reference(1.0)), ["Bo", "B", "A", "Bo"]),
    ],
    ids=["letters", "known", "a name that is a letter"],
)
async def test_segments_have_names_or_letters(daemon, options, names):
    result = await transcribe(daemon, **options)
    result = audio.TranscriptionDiarized.model_validate(result.to_dict(), strict=True)
    assert [(each.speaker, each.text) for each in result.segments] == list(zip(names, TEXTS, strict=True))
    assert result.text == " ".join(TEXTS) and [each.id for each in result.segments][:2] == ["seg_001", "seg_002"]


async def test_a_streamed_answer_has_each_segment_after_its_delta(daemon):
    kinds = TypeAdapter(audio.TranscriptionStreamEvent)
    stream = await transcribe(daemon, stream=True, **known(Ana=reference(0.5)))
    *events, done = [kinds.validate_python(event.to_dict(), strict=True) async for event in stream]
    deltas, segments = events[::2], events[1::2]
    assert [(each.speaker, each.text) for each in segments] == list(zip(["A", "Ana", "B", "A"], TEXTS, strict=True))
    assert [each.segment_id for each in deltas] == [each.id for each in segments]
    assert done.text == "".join(each.delta for each in deltas) == " ".join(TEXTS)


async def test_the_labelling_models_other_formats_have_no_labels(daemon):
    assert (await transcribe(daemon, response_format="json")).text == " ".join(TEXTS)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"known_speaker_names": ["Ana"]}, "same number"),
        (known(**dict.fromkeys("abcde", reference(words=8))), "4 known speakers at most"),
        (known(**{"a" * 101: reference()}), "longer than 100"),
        (known(Ana="ana.wav"), "must be a data URL"),
        (known(Ana="data:audio/wav;base64,é"), "must be a data URL"),
        (known(Ana=reference(), Bo="data:audio/wav;base64," + "AAAA" * 99), "entry 2 of"),
        (known(Ana=reference(words=3)), "from 2 to 10 s"),
        (known(Ana=reference(words=40)), "from 2 to 10 s"),
        (known(Ana=reference()) | {"response_format": "json"}, "need response_format diarized_json"),
        ({"prompt": "a" * 20_000}, "longer than 16 KiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_bad_known_speakers_get_a_400_that_names_the_cause(daemon, options, cause):
    with pytest.raises(openai.BadRequestError, match=cause):
        await transcribe(daemon, **options)


async def test_the_fields_of_a_form_have_one_limit_together(daemon, monkeypatch):
    monkeypatch.setattr(spool, "_MAX_TEXT_BYTES", 1 << 20)
    with pytest.raises(openai.BadRequestError, match="more than 1 MiB"):
        await transcribe(daemon, **known(**dict.fromkeys("abc", reference())))


async def test_without_the_speaker_model_a_request_gets_the_remedy_and_no_text(tmp_path):
    async with daemon_here(tmp_path, speaker_model=str(tmp_path / "missing.pt")) as daemon:
        with pytest.raises(openai.InternalServerError, match="set speaker_model to that file"):
            await transcribe(daemon)
        assert (await transcribe(daemon, response_format="json")).text == " ".join(TEXTS)
