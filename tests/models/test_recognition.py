"""The faults of streaming recognisers, each tried on the real model, live and as a file."""

import dataclasses
import json
import re
from pathlib import Path

import numpy as np
import pytest
from support import RATE, errors, fails_because, need, said, silence, speech, transcript, trimmed, words

from streamd.engine.loading import load
from streamd.errors import SettingsError
from streamd.events import to_json
from streamd.measure.manifest import Item
from streamd.measure.replay import replay
from streamd.models.contract import Chunk, Guidance
from streamd.models.vad.detector import Vad
from streamd.models.whisper.checkpoint import Checkpoint

SOUNDS = Path("/usr/share/scratch/Media/Sounds")


def play(loaded, settings, *parts, partials=True, language="en"):
    events = replay(loaded, settings, np.concatenate(parts), language, partials=partials, timed=False)
    return [json.loads(to_json(event)) for _, event in events]


@pytest.fixture(params=[True, False], ids=["live", "file"])
def hear(request, loaded, settings):
    def run(*parts, language="en", **changes):
        return play(loaded, settings.model_copy(update=changes), *parts, partials=request.param, language=language)

    run.is_live = request.param
    return run


def finals(messages):
    return [message for message in messages if message["type"] == "final" and message["text"]]


def noise(seconds, level):
    return (np.random.default_rng(0).standard_normal(int(seconds * RATE)) * level).astype(np.float32)


def sound(name):
    need(str(SOUNDS))
    return Item(audio=next(SOUNDS.glob(f"*/{name}.*")), text="").samples()


@pytest.mark.parametrize("endpointing", [True, False])
def test_a_muted_microphone_and_room_tone_give_no_text(hear, endpointing):
    hum = (0.01 * np.sin(np.arange(8 * RATE) * 2 * np.pi * 50 / RATE)).astype(np.float32)
    parts = [silence(8), silence(4) + 0.1, noise(8, 3e-5), hum + noise(8, 0.003), noise(4, 0.2)]
    assert transcript(hear(*parts, endpointing=endpointing)) == ""


@pytest.mark.parametrize(
    "names",
    [
        "Cough-female Cough-male Sneeze-female Sneeze-male",
        "Laugh-female Laugh-male1 Laugh-male2 Laugh-male3",
        "DoorClose DoorCreak Typing WaterRunning SewingMachine Dog1 Meow",
        "GuitarChords1 Xylo1 Techno Medieval2 Eggs",
    ],
)
def test_coughs_laughter_household_sounds_and_music_give_no_text(hear, names):
    assert transcript(hear(*(part for name in names.split() for part in (sound(name), silence(1))))) == ""


def test_a_cough_between_sentences_adds_nothing(hear):
    messages = hear(speech("sentence"), silence(1), sound("Cough-male"), silence(1), speech("before"))
    assert words(transcript(messages)) == words(said("sentence", "before"))


def test_speech_over_music_is_kept(hear):
    voice = np.concatenate([silence(3), speech("sentence"), silence(2)])
    music = np.resize(sound("GuitarChords1"), len(voice))
    assert words(transcript(hear(voice + music * voice.std() / music.std() / 2))) == words(said("sentence"))


@pytest.mark.parametrize("name", ["sentence", "before", "yes", "stop", "hello"])
def test_the_first_and_last_words_need_no_silence(hear, name):
    # A higher level cuts off the "h", and what is left is as much "below" as "hello", to the float model too.
    assert words(transcript(hear(trimmed(name, level=0.01)))) == words(said(name))


@pytest.mark.parametrize("pause_s", [0.2, 0.7, 1.2, 4])
def test_the_same_word_on_both_sides_of_a_boundary(hear, pause_s):
    messages = hear(trimmed("before"), silence(pause_s), trimmed("after"))
    assert words(transcript(messages)) == words(said("before", "after"))
    last = finals(messages)[-1]["words"][-8]
    assert last["start"] == pytest.approx(len(trimmed("before")) / RATE + pause_s, abs=0.2)


@pytest.mark.parametrize("name", ["yes", "stop"])
def test_one_word_after_other_speech(hear, name):
    names = ["sentence", "before", "after", name]
    assert words(transcript(hear(*(part for each in names for part in (speech(each), silence(1)))))) == words(
        said(*names)
    )


SOUNDS_WHOLE = fails_because("'Please bring the yellow folder' is a sentence, and its stop (0.88) passes sure_stop")


@pytest.mark.parametrize(
    ("at_s", "pause_s"), [(0.6, 1.2), (0.9, 1.2), (0.9, 1.5), (1.2, 1.2), pytest.param(1.5, 1.2, marks=SOUNDS_WHOLE)]
)
def test_a_sentence_goes_on_in_lower_case_after_a_pause_for_thought(hear, at_s, pause_s):
    sentence = speech("sentence")
    starts = [word["start"] for word in finals(hear(sentence))[0]["words"]]
    cut = int(min(starts, key=lambda start: abs(start - at_s)) * RATE)
    first, second = finals(hear(sentence[:cut], silence(pause_s), sentence[cut:]))
    assert first["text"][-1].isalpha()
    assert second["text"].islower()
    assert second["text"].endswith(".")


def test_halting_speech_is_punctuated_and_has_no_ellipsis(hear):
    story = speech("story")
    starts = [word["start"] for final in finals(hear(story)) for word in final["words"]]
    pieces = np.split(story[: int(starts[77] * RATE)], [int(start * RATE) for start in starts[5:77:7]])
    text = transcript(hear(*(part for index, piece in enumerate(pieces) for part in (piece, silence(1 + index % 3)))))
    assert max(len(run.split()) for run in re.split("[.,]", text)) <= 35
    assert not re.search(r"\.\.|\. [a-z]", text)


def test_a_quiet_speaker_between_two_loud_ones_is_heard(hear):
    parts = [trimmed("before"), trimmed("name") / 40, trimmed("sentence")]
    assert re.search("river.* spoke with .* about the project.* Please", transcript(hear(*parts)))


def test_real_repetition_is_kept(hear):
    assert words(transcript(hear(speech("no")))) == words(said("no"))
    assert "".join(words(transcript(hear(speech("phone"))))) == "mynumberis555222288"


@pytest.mark.parametrize(
    ("name", "times", "pause_s"),
    [
        ("sentence", 3, 0.1),
        ("sentence", 4, 0.1),
        ("sentence", 4, 0.5),
        ("sentence", 12, 0.8),
        ("yes", 6, 1),
        ("stop", 5, 1.3),
    ],
)
def test_what_is_said_again_and_again_is_written_each_time(hear, name, times, pause_s):
    assert words(transcript(hear(*[trimmed(name), silence(pause_s)] * times))) == words(said(name)) * times


def test_quiet_speech_is_heard(hear):
    quiet = np.round(speech("sample") * 0.004 * 32768) / np.float32(32768)
    assert errors(transcript(hear(quiet)), said("sample")) <= 1


def test_a_prompt_gives_a_names_spelling(hear):
    assert "Smyth" not in transcript(hear(speech("name")))
    assert "Smyth" in transcript(hear(speech("name"), prompt="Kathryn Smyth"))


def test_a_term_is_written_as_given_and_one_that_was_not_said_changes_nothing(hear):
    unsaid = ("Kubernetes", "Smithsonian", "yesteryear", "projector", "Spokane")
    plain = transcript(hear(speech("name")))
    assert "Kathryn Smyth" not in plain
    assert transcript(hear(speech("name"), terms=unsaid)) == plain
    messages = hear(speech("name"), silence(1), terms=("Kathryn Smyth", *unsaid))
    assert transcript(messages).endswith("I spoke with Kathryn Smyth about the project.")
    partials = [message["text"] for message in messages if message["type"] == "partial"]
    assert "Kathryn Smyth" in partials[-1] if hear.is_live else partials == []


@pytest.mark.parametrize("pause_s", [0.8, 3])
def test_the_language_follows_the_speaker(hear, pause_s):
    names = ["german", "sample", "yes", "german"]
    found = finals(hear(*(part for name in names for part in (speech(name), silence(pause_s))), language="auto"))
    languages = [final["language"] for final in found]
    assert languages == ["de", *["en"] * (len(found) - 2), "de"]
    assert errors(" ".join(final["text"] for final in found[1:-1]), said("sample", "yes")) <= 1
    assert "Damen und Herren" in found[-1]["text"]


def test_a_quick_change_of_language_loses_neither_sentence(hear):
    text = transcript(hear(trimmed("sentence"), silence(0.2), trimmed("german"), language="auto"))
    assert "yellow folder to the meeting" in text
    assert "Damen und Herren" in text


@pytest.mark.parametrize(("language", "written"), [("zh", "气"), ("zh-CN", "气"), ("zh-TW", "氣"), ("zh_Hant", "氣")])
def test_chinese_is_written_in_the_script_asked_for(loaded, settings, language, written):
    text = transcript(play(loaded, settings, speech("chinese"), partials=False, language=language))
    assert set(text) & {"气", "氣"} == {written}


@pytest.mark.parametrize(("tag", "code"), [("nb-NO", "no"), ("fil", "tl"), ("jv", "jw")])
def test_standard_language_codes_are_taken(loaded, tag, code):
    model, nothing = loaded.model, silence(0.1)
    (update,) = model.step([(model.open(0, Guidance(tag)), Chunk(nothing, nothing, 0, closes=True))])
    assert update.language == code


def test_an_english_only_model_reports_english_and_refuses_any_other_language(loaded, monkeypatch):
    monkeypatch.setattr(model := loaded.model, "languages", ["en"])
    german = Chunk(speech("german"), np.ones_like(speech("german")), 0, closes=True)
    assert model.step([(model.open(0, Guidance()), german)])[0].language == "en"
    with pytest.raises(SettingsError, match="has no language 'de'; use auto or one of en"):
        model.check(Guidance("de"))


def test_translation_gives_english_finals_however_long_the_speech(loaded, settings):
    translating = settings.model_copy(update={"translate": True})
    found = finals(play(loaded, translating, speech("spanish"), partials=False, language="es"))
    text = " ".join(final["text"] for final in found).lower()
    assert {final["language"] for final in found} == {"en"}
    assert re.search("good morning.*family.*hospital.*house.*france.*your attention", text)
    assert "buenos" not in text
    assert found[-1]["end"] > len(trimmed("spanish")) / RATE - 1


@pytest.mark.parametrize(
    "times", [2, pytest.param(4, marks=fails_because("base invents text for a window that holds one phrase thrice"))]
)
def test_what_is_said_again_and_again_is_translated_each_time(loaded, settings, times):
    translating = settings.model_copy(update={"translate": True})
    found = finals(play(loaded, translating, *[trimmed("german")] * times, partials=False, language="de"))
    text = " ".join(final["text"] for final in found).lower()
    assert text.count("good morning") == times
    assert {final["language"] for final in found} == {"en"}
    assert "guten" not in text
    assert found[-1]["end"] > (times - 1) * len(trimmed("german")) / RATE


def test_a_model_with_a_cut_down_decoder_refuses_to_translate(loaded, monkeypatch):
    checkpoint = loaded.model.checkpoint
    monkeypatch.setattr(checkpoint, "decoder", dataclasses.replace(checkpoint.decoder, layers=2))
    monkeypatch.setattr(loaded.model, "translates", checkpoint.translates)
    with pytest.raises(SettingsError, match="base was not trained to translate"):
        loaded.model.check(Guidance(translate=True))


def test_only_openais_own_weights_get_the_measured_values(loaded, monkeypatch):
    checkpoint, read = loaded.model.checkpoint, Checkpoint.__getitem__
    assert checkpoint.measured_as == "base"
    monkeypatch.setattr(Checkpoint, "__getitem__", lambda self, name: read(self, name) * 1.01)
    assert checkpoint.measured_as is None


def test_chinese_has_whole_characters_and_no_spaces(hear):
    messages = hear(speech("chinese"), language="zh")
    text = "".join(final["text"] for final in finals(messages))
    assert transcript(messages)
    assert sum("\u4e00" <= character <= "\u9fff" for character in text) >= 8
    assert "\ufffd" not in json.dumps(messages, ensure_ascii=False)
    assert max(len(word["word"]) for final in finals(messages) for word in final["words"]) <= 4


def test_speech_is_recovered_when_the_decoder_gives_up(hear, loaded, monkeypatch):
    backend = type(loaded.model.backend)
    decode = backend.decode

    def give_up_on_long_texts(self, batch, threads):
        """The real decoder, except that it ends every text at 24 tokens."""
        return [
            [
                each._replace(end_probability=1.0, probability=0.0)
                if request.cached + request.rows - back > 24
                else each
                for back, each in zip(reversed(range(request.wanted)), answer, strict=True)
            ]
            for (_, request), answer in zip(batch, decode(self, batch), strict=True)
        ]

    monkeypatch.setattr(backend, "decode", give_up_on_long_texts)
    assert errors(transcript(hear(speech("story"))), said("story")) <= 8


def test_four_minutes_with_no_pause_cost_the_same_throughout(loaded, settings, monkeypatch):
    backend, work = type(loaded.model.backend), []
    encode = backend.encode

    def counted(self, batch, threads):
        work.extend(request.rows * (request.rows + request.past.bias.size) for _, request in batch)
        encode(self, batch)

    monkeypatch.setattr(backend, "encode", counted)
    times = 4 * 60 * RATE // len(trimmed("story")) + 1
    messages = play(loaded, settings.model_copy(update={"update_ms": 2_000}), *[trimmed("story")] * times)
    assert errors(transcript(messages), " ".join([said("story")] * times)) <= 0.03 * times * len(words(said("story")))
    assert max(final["end"] - final["start"] for final in finals(messages)) < 32
    assert sum(work[-40:]) < 1.3 * sum(work[:40])


def test_speech_after_ten_minutes_of_silence(hear):
    first, last = finals(hear(speech("before"), silence(600), speech("sentence")))
    assert words(f"{first['text']} {last['text']}") == words(said("before", "sentence"))
    assert last["start"] == pytest.approx(600 + len(speech("before")) / RATE, abs=0.3)


def test_without_silero_loudness_finds_the_speech(loaded, settings):
    parts = [speech("sentence"), noise(6, 0.002), speech("before")]
    assert words(transcript(play(dataclasses.replace(loaded, vad=Vad(None)), settings, *parts))) == words(
        said("sentence", "before")
    )


@pytest.mark.parametrize("size", ["tiny", "small"])
def test_other_sizes_do_not_loop(settings, size):
    sized = settings.model_copy(update={"model": f"openai/whisper-{size}", "update_ms": 640, "max_streams": 1})
    messages = play(load(sized), sized, speech("yes"), silence(3), speech("no"), silence(3), speech("sample"))
    assert errors(transcript(messages), said("yes", "no", "sample")) <= 2
