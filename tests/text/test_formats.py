import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamd import Final
from streamd.text.channels import Merger
from streamd.text.formats import Transcript
from streamd.text.sentences import ends_sentence


def final(text, start, end, segment=0, channel=None):
    return Final(segment, text, start, end, "en", (), channel=channel)


def written(kind, *turns, name="talk"):
    out = io.StringIO()
    transcript = Transcript(out, kind, name)
    for turn in turns:
        transcript.add(turn)
    transcript.close()
    return out.getvalue()


def test_text_json_and_markdown_name_the_channel():
    turns = [final("Hello.", 0, 1, channel=0), final("", 1, 2, channel=0), final("Hi.", 1, 2, channel=1)]
    assert written("text", *turns) == "Channel 0: Hello.\nChannel 1: Hi.\n"
    assert written("md", *turns) == "# talk\n\n**[0:00:00] Channel 0:** Hello.\n\n**[0:00:01] Channel 1:** Hi.\n"
    result = json.loads(written("json", *turns))
    assert ([segment["channel"] for segment in result["segments"]], result["text"]) == ([0, 0, 1], "Hello. Hi.")
    assert list(result["segments"][0])[-1] == "channel"


def test_json_has_no_channel_unless_there_are_channels():
    result = json.loads(written("json", final("你好。", 0, 1), final("再见。", 2, 3)))
    assert list(result["segments"][0]) == ["segment", "text", "start", "end", "language", "words", "model"]
    assert result["text"] == "你好。再见。"


def test_a_paragraph_ends_at_a_pause_after_a_sentence():
    finals = [final("One.", 0, 1), final("Two and", 1.5, 2), final("three.", 6, 7), final("Four.", 3_725, 3_726)]
    assert written("md", *finals) == "# talk\n\n**[0:00:00]** One. Two and three.\n\n**[1:02:05]** Four.\n"


@pytest.mark.parametrize("text", ["It goes on and on.", "it goes on and on"])
def test_speech_without_a_pause_still_gets_paragraphs(text):
    paragraphs = written("md", *(final(text, index, index + 1) for index in range(300))).split("\n\n")[1:]
    assert len(paragraphs) > 2
    assert max(map(len, paragraphs)) < 1_700


def test_markup_stays_text_in_markdown():
    page = written("md", final("<b>*a*</b>\n# [x](y)", 0, 1), name="a_b\n<i>")
    assert page == "# a\\_b \\<i\\>\n\n**[0:00:00]** \\<b\\>\\*a\\*\\</b\\> \\# \\[x\\](y)\n"


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 5), st.integers(0, 5)), max_size=30))
def test_channels_merge_in_time_order_however_their_finals_arrive(arrivals):
    merger, reached, merged, expected = Merger(3), [0, 0, 0], [], []
    for index, (channel, pause, length) in enumerate(arrivals):
        start = reached[channel] + pause
        reached[channel] = start + length
        expected.append((start, channel, index))
        merged += merger.add(final(str(index), start, start + length, index, channel))
    for channel in range(3):
        merged += merger.finish(channel)
    assert [(each.start, each.channel, int(each.text)) for each in merged] == sorted(expected)
    assert [each.segment for each in merged] == list(range(len(arrivals)))


def test_a_final_is_given_as_soon_as_the_other_channel_has_passed_it():
    merger = Merger(2)
    assert merger.add(final("a", 0, 1, channel=0)) == []
    assert merger.add(final("b", 2, 3, channel=1)) == [final("a", 0, 1, channel=0)]


def test_what_ends_a_sentence():
    assert all(map(ends_sentence, ["done.", 'done."', "Am I?", "So do I.", "好。", "Mr!"]))
    assert not any(map(ends_sentence, ["Mr.", "Prof.", "J.", "to the...", "done,"]))
