import numpy as np
import pytest

from streamd.audio.mel import LogMel
from streamd.models.contract import Guidance, Piece
from streamd.models.streaming import timing
from streamd.models.streaming.words import Token, split_words
from streamd.models.streaming.writing import Writer
from streamd.models.whisper.decoding.language import LanguageJudge
from streamd.models.whisper.decoding.search import Search
from streamd.models.whisper.requests import Prediction
from streamd.models.whisper.tuning import Tuning
from streamd.models.whisper.window import PaddedWindow


@pytest.mark.parametrize(
    ("pieces", "expected"),
    [
        ([b" Well", b",", b" it", b"'s", b" fine", b"."], [" Well,", " it's", " fine."]),
        ([b" Quoi", b" ?", b" Non"], [" Quoi ?", " Non"]),
        ([b"\xe7\x88", b"\xac\xe5", b"\x9d\xa1", b"\xe6\x88\x91", b"\xef\xbc", b"\x8c"], ["爬坡", "我，"]),
        (["用".encode(), b"i", b"Phone", "吧".encode()], ["用", "iPhone", "吧"]),
        ([b" caf", b"\xc3"], [" caf"]),
        ([b" a", b"\n\x1b", b"b"], [" a b"]),
    ],
)
def test_tokens_group_into_whole_words(pieces, expected):
    assert [word.text for word in split_words([Token(0, piece, 1, 0, 0) for piece in pieces])] == expected


@pytest.mark.parametrize(("stride", "expected"), [(0, 2), (20, 10)])
def test_a_loop_is_the_same_words_for_the_same_audio(loaded, stride, expected):
    vocabulary, window = loaded.model.vocabulary, PaddedWindow(LogMel(80), 1500, Tuning())
    window.append(np.zeros(80_000, np.float32), np.ones(80_000, np.float32))
    tokens = vocabulary.encode("go on " * 5)
    search = Search(vocabulary, Tuning(), window, [0], [], 0, closes=True, max_tokens=448)
    routine = search.run(0, [])
    next(routine)
    with pytest.raises(StopIteration):
        for index, token in enumerate(tokens):
            routine.send([Prediction(token, 0.9, 10 + index % 2 * 10 + index // 2 * stride, 0, 0, 0, None, None)])
        routine.send([Prediction(0, 0, 0, 1, 0, 0, None, None)])
    assert len(search.found) == expected


def test_a_segment_does_not_begin_with_the_hyphen_that_would_join_it_to_the_last():
    writer = Writer(Guidance("en"))
    writer.settle(Piece(" 3-4", 0, 1, 1))
    writer.pause()
    assert [writer.write([Piece(text, 1, 2, 1)], "en")[0].text for text in ("-2-8", " -2")] == [" 2-8", " -2"]


def test_one_short_word_does_not_flip_the_language_and_a_sentence_does():
    judge, english, german = LanguageJudge(["en", "de"]), np.array([0.97, 0.03]), np.array([0.03, 0.97])
    assert judge.weigh(german, 0.8, last_call=False)[:2] == ("de", False)
    assert judge.weigh(german, 0.8, last_call=True)[:2] == ("de", True)
    judge.learn(judge.weigh(english, 3, last_call=False))
    assert judge.weigh(german, 0.8, last_call=True)[:2] == ("en", True)
    assert judge.weigh(german, 3, last_call=False)[:2] == ("de", True)


def test_a_doubtful_new_language_has_the_usual_one_for_a_rival():
    judge = LanguageJudge(["en", "de", "cy"])
    assert judge.weigh(np.array([0.2, 0.8, 0]), 3, last_call=True).rival == "en"
    assert judge.weigh(np.array([0.02, 0.98, 0]), 3, last_call=True).rival is None
    assert judge.weigh(np.array([0.3, 0, 0.7]), 3, last_call=True).code == "en"


def written(guidance, language, *updates):
    writer, text = Writer(guidance), ""
    for update in updates:
        for piece in writer.write([Piece(word, 0, 0, 1) for word in update], language):
            writer.settle(piece)
            text += piece.text
    return text


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ([" to...", " review…"], " to review"),
        ([" way.", " then"], " way. Then"),
        ([" way.", " iPhones"], " way. iPhones"),
        ([" 9", " a.m.", " and", " etc.", " too"], " 9 a.m. and etc. too"),
    ],
)
def test_marks_and_capitals_agree(words, expected):
    assert written(Guidance(), "en", *([word] for word in words)) == expected


@pytest.mark.parametrize(
    ("guidance", "expected"),
    [(Guidance("zh"), "头发这个"), (Guidance("zh", prompt="臺灣"), "頭髮這個"), (Guidance("zh-Hans-TW"), "头发这个")],
)
def test_chinese_keeps_to_one_script_across_updates(guidance, expected):
    assert written(guidance, "zh", ["头"], ["发", "這個"]) == expected


@pytest.mark.parametrize(("late", "is_kept"), [("%", True), ("°", True), (".", False)])
def test_a_symbol_that_comes_after_its_word_has_settled_is_kept(late, is_kept):
    window = PaddedWindow(LogMel(80), 1500, Tuning())
    (piece,) = timing.pieces(split_words([Token(0, late.encode(), 1, 0, 0)]), window, 0, None)
    assert (piece is not None) == is_kept


@pytest.mark.parametrize(("step_s", "most_rows"), [(1.6, 110), (2.5, 100)])
def test_long_live_steps_encode_each_second_about_twice(step_s, most_rows):
    window, rows, samples = PaddedWindow(LogMel(80), 1500, Tuning()), [], np.zeros(int(step_s * 16_000), np.float32)
    for _ in range(5):
        window.append(samples, samples + 1, live=True)
        rows.append(window.encode(deep=False).rows)
    assert sum(rows[1:]) / (4 * step_s) <= most_rows
