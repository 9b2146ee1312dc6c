import re
import subprocess
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import need, said

from streamd import Final, Word
from streamd.text.subtitles import Subtitles
from streamd.text.subtitles.timing import MAX_HELD_UNITS


class Cue(NamedTuple):
    start: float
    end: float
    lines: list[str]


def final(texts, start=0.0, step=0.3, joiner=" ", language="en"):
    texts = texts.split() if isinstance(texts, str) else texts
    words = tuple(Word(text, start + index * step, start + (index + 1) * step, 1) for index, text in enumerate(texts))
    return Final(0, joiner.join(texts), start, words[-1].end, language, words)


def written(*finals, kind="vtt"):
    subtitles = Subtitles(kind)
    return subtitles.header + "".join(map(subtitles.add, finals)) + subtitles.close()


def parsed(text):
    def seconds(time):
        parts = time.replace(",", ".").split(":")
        return round(sum(float(part) * 60**place for place, part in enumerate(reversed(parts))), 3)

    found = re.findall(r"^(\S+) --> (\S+)\n(.+?)(?:\n\n|\n?\Z)", text, re.MULTILINE | re.DOTALL)
    return [Cue(seconds(start), seconds(end), lines.split("\n")) for start, end, lines in found]


def cues(*finals, kind="vtt"):
    return parsed(written(*finals, kind=kind))


@given(
    st.lists(st.text("abc,.字", min_size=1, max_size=50), min_size=1, max_size=30),
    st.sampled_from([0, 0.05, 0.3, 4, 9]),
)
def test_cues_fit_last_never_overlap_and_hold_every_character(texts, step):
    first = final(texts, step=step)
    found = cues(first, final(texts, first.end, step))
    assert all(after.start - before.end >= 0.083 for before, after in pairwise(found))
    assert all(0.833 <= cue.end - cue.start <= 7.0001 for cue in found)
    assert all(1 <= len(cue.lines) <= 2 and max(map(len, cue.lines)) <= 42 for cue in found)
    assert "".join(line for cue in found for line in cue.lines).replace(" ", "") == "".join(texts) * 2


def test_breaks_fall_at_phrases():
    assert [cue.lines for cue in cues(final(said("sample").split()[:30]))] == [
        ["Good morning, and welcome to the talk."],
        ["These captions appear", "while I am still speaking."],
        ["A word may change at first, but once", "it is stable, it never changes again."],
    ]


@given(st.sets(st.integers(1, 299), max_size=40))
def test_cues_do_not_depend_on_where_finals_end(cuts):
    texts = (said("sample", "story").split() * 9)[:300]
    whole = final(texts)
    parts = [whole.words[first:last] for first, last in pairwise([0, *sorted(cuts), 300])]
    finals = [Final(0, " ".join(w.word for w in part), part[0].start, part[-1].end, "en", part) for part in parts]
    assert written(*finals) == written(whole)


@pytest.mark.parametrize("title", ["Mr.", "Mrs.", "Dr.", "Prof.", "Miss", "J."])
def test_a_title_stays_with_its_name_even_across_a_pause(title):
    for count in range(1, 25):
        first = final(["word"] * count + [title])
        found = cues(first, final("Smith came in and sat down by the fire.", first.end + 2))
        assert any(f"{title} Smith" in line for cue in found for line in cue.lines)


def test_a_word_that_is_a_final_by_itself_joins_its_sentence():
    found = cues(final("We went down to the"), final("river.", 2.3), final("Yes.", 6))
    assert [cue.lines for cue in found] == [["We went down to the river."], ["Yes."]]


def test_a_fast_cue_takes_its_time_from_the_silence_around_it():
    text = "This sentence is spoken much faster than anybody could read it."
    (alone,) = cues(final(text, 5, step=0.15))
    assert (alone.start, alone.end) == (5, 5 + len(text) / 20)
    hurried, following = cues(final(text, 5, step=0.15), final("And then there comes another, more slowly.", 7.9, 0.5))
    assert (hurried.end, following.start) == (7.816, 7.9)
    assert hurried.end - hurried.start == pytest.approx(len(text) / 20)


def test_words_are_not_held_without_bound():
    subtitles, out = Subtitles("srt"), ""
    for index in range(100):
        out += subtitles.add(final(["word"] * 10, index * 3))
        assert out.count("word") >= (index + 1) * 10 - MAX_HELD_UNITS


def test_corrected_text_wins_over_its_words():
    heard = final("their going too the see", 10)
    (cue,) = cues(Final(0, "They're going\nto the sea.", heard.start, heard.end, "en", heard.words))
    assert cue == (10, 12, ["They're going to the sea."])
    assert cues(Final(0, "", 0, 1, "en", heard.words)) == []


def test_markup_stays_text():
    marked = final(["<i>", "a", "-->", "b&c", "{\\an8}", "1", "<", "2"])
    assert cues(marked)[0].lines == ["&lt;i&gt; a --&gt; b&amp;c {\\an8} 1 &lt; 2"]
    assert cues(marked, kind="srt")[0].lines == ["＜i＞ a --＞ b&c ｛\\an8｝ 1 < 2"]


@pytest.mark.parametrize("kind", ["srt", "vtt"])
def test_ffmpeg_reads_the_cues_back_unchanged(kind):
    need("ffmpeg")
    finals = [final(said("sample")), final("1984", 30), final("Is 1 < 2 & 3?", 40), final("你好。", 50)]
    if kind == "srt":
        finals.append(final("<b>bold</b> <font color=red> {\\an8} C:\\new a --> b", 60))
    command = ["ffmpeg", "-v", "error", "-f", {"vtt": "webvtt"}.get(kind, kind), "-i", "-", "-f", "srt", "-"]
    back = subprocess.check_output(command, input=written(*finals, kind=kind), encoding="utf-8")
    assert parsed(back) == cues(*finals, kind="srt")


def test_chinese_has_short_lines_no_spaces_and_no_mark_at_a_lines_start():
    text = "今天我们来讨论一下语音识别的最新进展，以及它在实时字幕中的应用。首先，请大家看屏幕上的这张图表。"
    found = cues(final(list(text[:9]), joiner=""), final(list(text[9:]), 2.7, joiner=""))
    lines = [line for cue in found for line in cue.lines]
    assert "".join(lines) == text
    assert max(map(len, lines)) <= 16
    assert not any(line[0] in "，。" for line in lines)


def test_each_channel_has_its_own_cues_in_one_order():
    subtitles = Subtitles("vtt")
    turns = [(final("How can I help you today?"), 0), (final("Hello.", 1), 1), (final("I lost my card.", 20), 1)]
    before_the_end = "".join(subtitles.add(replace(said, channel=channel)) for said, channel in turns)
    assert len(parsed(before_the_end)) == 2
    assert [(cue.start, *cue.lines) for cue in parsed(before_the_end + subtitles.close())] == [
        (0, "[Channel 0] How can I help you today?"),
        (1, "[Channel 1] Hello."),
        (20, "[Channel 1] I lost my card."),
    ]
