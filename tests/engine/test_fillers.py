import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from serving import daemon_here, wav
from support import converse, pcm, transcript

import streamd
from streamd.cli.streams import stream_opener
from streamd.config import Settings
from streamd.dictation.text.guidance import guided
from streamd.engine.stream.fillers import FillerDropper
from streamd.events import Final
from streamd.models import scripted
from streamd.models.contract import Guidance, Piece, Update

SAID, CLEANED = "Um, we can, uh, meet today, um.", "We can meet today."
AUDIO = scripted.voice(scripted.WORDS[: len(SAID.split())])


def written(text, language="en", step=1, **guidance):
    """The stable text, when words settle `step` at a time and the next is in view."""
    pieces = [Piece(f" {word}", at, at + 1, 1.0) for at, word in enumerate(text.split())]
    dropper, stable = FillerDropper(), []
    for end in range(step, len(pieces) + step, step):
        update = Update(pieces[end - step : end], pieces[end : end + 1], language)
        stable += dropper.apply(update, Guidance(**guidance), closes=end >= len(pieces)).settled
    return "".join(piece.text for piece in stable).strip()


@pytest.mark.parametrize("step", [1, 2, 100])
@pytest.mark.parametrize(
    ("text", "language", "cleaned"),
    [
        (SAID, "en", CLEANED),
        ("Is it uh um? Er... yes. Hmm. Uh, iPhones too.", "en-GB", "Is it? Yes. iPhones too."),
        ("Mm.", "en", ""),
        ("SO UH WE UM WENT TO THE ER", "en", "SO WE WENT TO THE ER"),
        ("Äh, er kommt, ähm, um acht.", "de", "Er kommt um acht."),
        ("Um carro, hmm.", "pt", "Um carro."),
    ],
)
def test_fillers_hand_on_their_capitals_and_stops(text, language, cleaned, step):
    assert written(text, language, step) == cleaned


@pytest.mark.parametrize("step", [1, 100])
@pytest.mark.parametrize("text", ["Mm-hmm. Uh-huh, yes.", "Uh huh. Mm hmm.", "UH HUH", "The ER has 5 mm umbrellas."])
def test_answers_and_words_stay(text, step):
    assert written(text, step=step) == text


def test_a_term_is_no_filler():
    assert written("Ask Dr. Um, uh, today.", terms=("Um",)) == "Ask Dr. Um today."


def test_a_translation_has_english_fillers():
    assert written("Um, yes.", "de", translate=True) == "Yes."


def test_a_word_waits_only_for_a_filler():
    words = [Piece(text, 0, 1, 1.0) for text in (" we", " can,", " uh", " meet")]
    for following, settled in ((words[2], words[:1]), (words[3], words[:2])):
        update = FillerDropper().apply(Update(words[:2], [following], "en"), Guidance(), closes=False)
        assert update.settled == settled


@given(st.lists(st.sampled_from(["um", "Um,", "uh", "uh.", "huh", "we", "can,", "go.", "So"]), max_size=8))
def test_the_text_does_not_depend_on_when_words_settle(words):
    assert written(" ".join(words)) == written(" ".join(words), step=100)


@pytest.fixture
def hesitant(monkeypatch):
    """Gives the scripted model other words for its first tones."""
    monkeypatch.setattr(scripted, "WORDS", [*SAID.split(), *scripted.WORDS[len(SAID.split()) :]])


async def finals(stream, audio):
    async with stream:
        await stream.send(audio)
        await stream.end()
        return " ".join([event.text async for event in stream if isinstance(event, Final)])


async def test_each_protocol_can_ask_for_fillers(hesitant, tmp_path):
    async with daemon_here(tmp_path) as daemon, httpx.AsyncClient(trust_env=False) as client:
        for query, text in (("", CLEANED), ("?fillers=keep", SAID)):
            messages, _ = await converse(daemon.url + query, [pcm(AUDIO), {"type": "end"}])
            assert transcript(messages) == text
        (refusal,), _ = await converse(daemon.url + "?fillers=true", [])
        assert "keep or drop" in refusal["message"]
        assert await finals(streamd.connect(daemon.url, fillers="keep"), pcm(AUDIO)) == SAID
        for query, text in (("", CLEANED), ("&filler_words=true", SAID)):
            answer = await client.post(f"{daemon.http}/v1/listen?punctuate=true{query}", content=wav(AUDIO))
            assert answer.json()["results"]["channels"][0]["alternatives"][0]["transcript"] == text


async def test_dictation_is_given_the_fillers(hesitant, tmp_path):
    async with daemon_here(tmp_path) as daemon:
        for server in (None, daemon.url):
            async with stream_opener(guided(Settings(model="scripted")), server, partials=True) as open_stream:
                assert await finals(open_stream(), AUDIO.tobytes()) == SAID
