import pytest

from streamd import Word
from streamd.server.protocols.deepgram.wording import Wording


def reworded(text, language="en", *, punctuated=True, masks=False, replace=()):
    words = [Word(word, index, index + 1, 1.0) for index, word in enumerate(text.split())]
    wording = Wording(punctuated=punctuated, masks_profanity=masks, replacements=replace)
    return wording.apply(text, words, language)


@pytest.mark.parametrize(
    ("text", "language", "masked"),
    [
        ("Oh, shit! That fucking thing.", "en", "Oh, ****! That ******* thing."),
        ("Dick's class in Scunthorpe assesses cocktails.", "en", "Dick's class in Scunthorpe assesses cocktails."),
        ("Damn it.", None, "**** it."),
        ("So eine Scheiße.", "de", "So eine *******."),
        ("Det är slut.", "sv", "Det är slut."),
    ],
)
def test_profanity_is_masked_and_innocent_words_are_not(text, language, masked):
    assert reworded(text, language, masks=True)[0] == masked


def test_the_longest_phrase_is_replaced_in_its_own_time_and_marks():
    text, words = reworded("Um, call “Monika Jon”, Monika.", replace=["monika:Mo", "monika jon:Dr M John", "um"])
    assert text == "call “Dr M John”, Mo."
    assert [(word.start, word.end) for word in words[1:4]] == [(2, 2.667), (2.667, 3.333), (3.333, 4)]


def test_without_punctuation_only_a_replacement_has_capitals():
    assert reworded("Hello, Monika. Shit!", punctuated=False, masks=True, replace=["monika:Mo"])[0] == "hello Mo ****"


def test_a_phrase_is_found_across_characters():
    assert reworded("我 在 北 京。", "zh", replace=["北京:上海"])[0] == "我在上海。"
