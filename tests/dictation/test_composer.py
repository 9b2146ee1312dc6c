import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamd.config import DictationSettings
from streamd.dictation.outputs import Lines, Printed
from streamd.dictation.text.commands import COMMANDS
from streamd.dictation.text.composer import Composer
from streamd.dictation.text.guidance import favoured_words
from streamd.errors import SettingsError
from streamd.events import Final, Partial, Word

any_pace = given(step=st.integers(1, 9))


def events(segment, step=1, language="en"):
    """The segment's stable text grows by `step` words at a time. A | stands for a pause too short to end it."""
    words, now_s = [], 0
    for word in segment.split(" "):
        if word != "|":
            words.append(Word(word, now_s, now_s + 0.3, 1))
        now_s += 0.35
    for count in range(step, len(words) + 1, step):
        stable = " ".join(word.word for word in words[:count])
        yield Partial(0, stable, stable, 0)
    yield Final(0, " ".join(word.word for word in words), 0, now_s, language, tuple(words))


def typed(*segments, step=1, language="en", **settings):
    """What the window holds."""
    composer, edits = Composer(DictationSettings(**settings)), []
    for segment in segments:
        edits += map(composer.hear, events(segment, step, language))
    text = ""
    for edit in [*edits, composer.finish()]:
        assert edit.erase <= len(text) and (not edit.erase or "scratch that" in str(segments).lower())
        text = text[: len(text) - edit.erase] + edit.text
    return text


@pytest.mark.parametrize(
    ("segments", "text"),
    [
        (["It works. Really.", "Does it?", "yes it does."], "It works. Really. Does it? Yes it does."),
        (["ann@example.com is mine."], "ann@example.com is mine."),
        (["I would like to order", "a large pizza."], "I would like to order a large pizza."),
        (["Send it to the", "The office."], "Send it to the the office."),
        (["Send it to", "Maria."], "Send it to Maria."),
        (["That is all.", "next point."], "That is all. Next point."),
        (["So", "...and then."], "So ...and then."),
        (["Dear all,", "I agree."], "Dear all, I agree."),
        (["It costs 3.50 at example.com today."], "It costs 3.50 at example.com today."),
        (["Ask Dr. Lee about .NET, e.g. today."], "Ask Dr. Lee about .NET, e.g. today."),
        (["你好。", "谢谢。"], "你好。谢谢。"),
        (["A new line. Scratch that."], "A new line. Scratch that."),
    ],
)
def test_spacing_capitals_and_pauses_for_thought(segments, text):
    assert typed(*segments) == text


@pytest.mark.parametrize("sentence", ["I need someone to talk to.", "We chose plan A.", "So do I.", "Where from."])
@pytest.mark.parametrize("following", [[], ["That is all."]])
def test_a_real_full_stop_is_kept(sentence, following):
    assert typed(sentence, *following) == " ".join([sentence, *following])


@pytest.mark.parametrize(
    ("segments", "text"),
    [
        (["Hello. New line. how are you?"], "Hello.\nHow are you?"),
        (["Hello. Newline how are you?"], "Hello.\nHow are you?"),
        (["Hello,", "New paragraph.", "Bye."], "Hello,\n\nBye."),
        (["Hello | new line | world"], "Hello\nWorld"),
        (["It is new."], "It is new."),
        (["One.", "Two.", "Scratch that.", "Three."], "One. Three."),
        (["One. Two things, scratch that. Three."], "One. Three."),
        (["One.", "Two.", "Scratch that.", "Scratch that.", "Scratch that.", "Four."], "Four."),
        (["One.", "New line.", "Scratch that.", "Two."], "One. Two."),
        (["Buy:", "Bullet point, milk.", "Bullet point eggs."], "Buy:\n- Milk.\n- Eggs."),
        (["Say comma. Then literal new line."], "Say comma. Then new line."),
    ],
)
@any_pace
def test_commands_however_the_words_arrive(segments, text, step):
    assert typed(*segments, step=step, commands=True) == text


@pytest.mark.parametrize(
    "sentence",
    [
        "We hired new line managers",
        "New line managers start on Monday",
        "We sell a new line of shoes",
        "They launched their new line",
        "Add new paragraph numbers",
        "Please don't scratch that",
        "Scratch that itch",
        "Make each bullet point shorter",
        "Call the next number",
        "The trial period ends today",
        "It needs a comma",
        "Send comma-separated values",
    ],
)
@any_pace
def test_the_words_of_a_command_in_a_sentence_stay_words(sentence, step):
    assert typed("Hello.", f"{sentence}.", step=step, commands=True) == f"Hello. {sentence}."
    spoken = typed("Hello full stop.", f"{sentence} full stop.", step=step, punctuation="spoken")
    assert spoken == f"Hello. {sentence}."


@pytest.mark.parametrize(
    ("segments", "text"),
    [
        (["Dear Maria, comma.", "New paragraph.", "thanks, full stop."], "Dear Maria,\n\nThanks."),
        (["Well, it works. And then?", "We left.", "Maria too."], "Well it works and then we left Maria too"),
        (["Is it done, question mark? yes period thanks exclamation point"], "Is it done? Yes. Thanks!"),
        (["It was an awful trial period full stop"], "It was an awful trial period."),
        (["We chose plan A full stop."], "We chose plan A."),
        (['He said colon, open quote, "Stop full stop" close quote. then left'], 'He said: "Stop." Then left'),
        (["We open bracket all of us close bracket agree semi-colon go"], "We (all of us) agree; go"),
        (["open bracket see above full stop close bracket"], "(See above.)"),
        (["It is well hyphen known dash really"], "It is well-known – really"),
        (["It costs 3.50, at 5 p.m. today or 6 p.m. full stop bye"], "It costs 3.50 at 5 p.m. today or 6 p.m. Bye"),
        (["Best wishes comma new line peter"], "Best wishes,\nPeter"),
        (["Best wishes new line Peter"], "Best wishes\nPeter"),
        (["Buy colon bullet point milk bullet point eggs"], "Buy:\n- Milk\n- Eggs"),
        (["numbered list wash next number dry", "scratch that", "next number fold"], "1. Wash\n2. Fold"),
        (["next number wash", "new paragraph", "next number dry"], "1. Wash\n\n1. Dry"),
        (["One full stop two full stop scratch that", "three"], "One. Three"),
        (["Type literal comma now"], "Type comma now"),
    ],
)
@any_pace
def test_spoken_punctuation(segments, text, step):
    assert typed(*segments, step=step, punctuation="spoken") == text


def test_command_words_for_other_languages():
    german = {"Komma": "comma", "neue Zeile": "new line", "Zitat": "open quote „", "Zitat Ende": "close quote “"}
    settings = {"punctuation": "spoken", "command_words": german | {"dash": "", "句号": "full stop 。"}}
    assert typed("Hallo, Komma. Neue Zeile. Zitat ja Zitat Ende dash", **settings) == "Hallo,\n„Ja“ dash"
    assert typed("你好，句号。谢谢。", **settings) == "你好。谢谢"
    assert favoured_words(DictationSettings(**settings), "de") == [*german, "句号"]


def test_only_the_commands_in_force_are_favoured():
    assert favoured_words(DictationSettings(), "en") == []
    assert "comma" not in favoured_words(DictationSettings(commands=True), "en")
    assert favoured_words(DictationSettings(punctuation="spoken"), "auto") == list(COMMANDS)


def test_a_command_word_with_no_meaning_is_refused():
    with pytest.raises(SettingsError, match="'Komma' stands for 'coma', which is no command; did you mean 'comma'"):
        Composer(DictationSettings(command_words={"Komma": "coma"}))


@pytest.mark.parametrize(
    ("segments", "text"),
    [
        (["Um, we should, uh, go."], "We should go."),
        (["It works. Uh, um... it really does, um."], "It works. It really does."),
        (["Yes.", "Um.", "No."], "Yes. No."),
        (["I, I, I think the the plan is g- good."], "I think the plan is good."),
        (["We should, uh, we should go to the to the shop."], "We should go to the shop."),
        (["Send it to the", "the office."], "Send it to the office."),
    ],
)
def test_fillers_are_dropped(segments, text):
    assert typed(*segments, fillers="drop") == text
    assert typed(*segments) != text


@pytest.mark.parametrize(
    ("sentence", "language"),
    [
        ("He had had a very, very long day, and said that that was it.", "en"),
        ("No, no, it is five, five, two.", "en"),
        ("Uh-oh, the ER has an umbrella at um.edu.", "en"),
        ("If you like it, it is yours.", "en"),
        ("We give plan A a chance, and pre- and post-test it.", "en"),
        ("Er kommt um acht, und die die Zeit haben auch.", "de"),
        ("Um dia ele vem.", "pt"),
    ],
)
def test_words_that_look_like_fillers_are_kept(sentence, language):
    assert typed(sentence, language=language, fillers="drop") == sentence


def test_replacements_and_vocabulary():
    options = {
        "replacements": {"stream d": "streamd", "my mail": r"a\1@b.c", "流地": "streamd"},
        "vocabulary": ["PyTorch", "C++"],
    }
    spoken = ["Stream D, pytorch and c++.", "A stream does.", "Use my mail.", "用流地吧"]
    assert typed(*spoken, **options) == r"streamd, PyTorch and C++. A stream does. Use a\1@b.c. 用streamd吧"
    assert typed("We use pytorch", "and more.", **options) == "We use PyTorch and more."


@given(
    st.lists(st.lists(st.sampled_from([*COMMANDS, "word", "The", "end.", "um,", "|", "你"]), min_size=1)), st.booleans()
)
def test_any_speech_comes_out_the_same_at_any_pace_and_erases_only_itself(segments, spoken):
    texts = [" ".join(words) for words in segments]
    settings = {"commands": True, "punctuation": "spoken" if spoken else "auto"}
    assert typed(*texts, step=1, **settings) == typed(*texts, step=1_000, **settings)


async def test_a_line_that_is_not_yet_printed_can_be_shown(capsys):
    output = Printed(DictationSettings(punctuation="spoken"))
    output.begin(key_held=False)
    *_, final = events("Hi comma new line thanks")
    await output.take(final)
    assert (capsys.readouterr().out, output.unseen) == ("Hi,\n", "Thanks")


@pytest.mark.parametrize(
    ("kind", "segments", "printed"),
    [
        (Lines, ["Um, use pytorch.", "Uh.", "New line."], "Use PyTorch.\nNew line.\n"),
        (Printed, ["Hi comma new paragraph", "um one", "scratch that", "scratch that", "two"], "Hi,\n\nTwo\n"),
    ],
)
async def test_standard_output(capsys, kind, segments, printed):
    output = kind(DictationSettings(punctuation="spoken", fillers="drop", vocabulary=["PyTorch"]))
    output.begin(key_held=False)
    for segment in segments:
        for event in events(segment):
            await output.take(event)
    await output.finish()
    assert capsys.readouterr().out == printed
