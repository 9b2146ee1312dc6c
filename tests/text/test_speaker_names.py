"""Who speaks, in every format."""

import html
import io
import json
import re
import subprocess
from dataclasses import replace
from itertools import pairwise

import pytest
from serving import wav
from support import need, streamd
from talks import final

from streamd.text.formats import Transcript
from streamd.text.subtitles.limits import LINE_WIDTH, width
from tests.engine.test_speakers import TURNS, meeting

HOSTILE = "<i>R&D</i> --> {\\an8}"
LONG = "This answer is long enough to need more than one cue on the screen."
TALK = [
    replace(final(0, "Is it ready?", 0), speaker=0, speaker_name="Ana Li"),
    replace(final(1, LONG, 3), speaker=1),
    replace(final(2, "Good.", 17), speaker=2, speaker_name=HOSTILE),
    replace(final(3, "Thanks.", 18), speaker=3, speaker_name=HOSTILE),
]


def written(kind, finals=TALK):
    transcript = Transcript(out := io.StringIO(), kind, "my talk.wav")
    for each in finals:
        transcript.add(each)
    transcript.close()
    return out.getvalue()


def cues(srt):
    blocks = [block.split("\n") for block in srt.strip().split("\n\n")]
    return [(*times.split(" --> "), " ".join(lines)) for _, times, *lines in blocks]


def test_text_and_markdown_start_a_named_paragraph_at_each_change():
    assert written("text") == f"Ana Li: Is it ready?\n\nSpeaker 2: {LONG}\n\n{HOSTILE}: Good.\nThanks.\n"
    assert written("md").split("\n\n")[1:] == [
        "**[0:00:00] Ana Li:** Is it ready?",
        f"**[0:00:03] Speaker 2:** {LONG}",
        "**[0:00:17] \\<i\\>R\\&D\\</i\\> --\\> {\\\\an8}:** Good. Thanks.\n",
    ]


def test_only_a_turns_first_cue_is_labelled_and_turns_do_not_overlap():
    found = cues(written("srt"))
    assert [bool(text.startswith("[")) for _, _, text in found] == [True, True, False, True, False]
    assert all(end < start for (_, end, _), (start, _, _) in pairwise(found))
    voices = re.findall(r"^<v ([^>\n]+)>[^<]+</v>$", written("vtt"), re.MULTILINE)
    assert list(map(html.unescape, voices)) == ["Ana Li", "Speaker 2", "Speaker 2", HOSTILE, HOSTILE]


def test_an_interjection_gets_a_cue_beside_the_sentence_and_a_long_name_leaves_room():
    talk = [replace(final(0, LONG, 0), speaker_name="A" * 60), replace(final(1, "Yes.", 5), speaker_name="Bo")]
    found = cues(written("srt", talk))
    assert found == sorted(found) and ("00:00:05,000", "00:00:06,500", "[Bo] Yes.") in found
    assert found[-1][1] == "00:00:14,000"
    assert max(width(line) for line in written("srt", talk).splitlines()) <= LINE_WIDTH


@pytest.mark.parametrize("kind", ["srt", "vtt"])
def test_ffmpeg_reads_every_word_and_name_back(kind, tmp_path):
    need("ffmpeg")
    (path := tmp_path / f"talk.{kind}").write_text(
        written(kind, [*TALK[:2], replace(TALK[2], speaker_name="R&D --> Bo")]), "utf-8"
    )
    read = subprocess.check_output(["ffmpeg", "-v", "error", "-i", path, "-f", "srt", "-"], text=True)
    text = " ".join(text for _, _, text in cues(read)).replace("＞", ">")
    assert text == f"[Ana Li] Is it ready? [Speaker 2] {LONG} [R&D --> Bo] Good."


def test_rttm_has_ten_fields_whatever_the_names():
    assert written("rttm").splitlines()[:2] == [
        "SPEAKER my_talk 1 0.000 3.000 <NA> <NA> Ana_Li <NA> <NA>",
        "SPEAKER my_talk 1 3.000 14.000 <NA> <NA> Speaker_2 <NA> <NA>",
    ]


def test_transcribe_labels_a_file(tmp_path):
    (path := tmp_path / "meeting.wav").write_bytes(wav(meeting()[0]))
    formats = ["--format", "json", "--format", "rttm", "--output-dir", tmp_path]
    done = streamd("transcribe", path, "--model", "scripted", "--speakers", "auto", *formats)
    assert done.returncode == 0, done.stderr
    assert [each["speaker"] for each in json.loads((tmp_path / "meeting.json").read_text())["segments"]] == TURNS
    assert [line.split()[7] for line in (tmp_path / "meeting.rttm").read_text().splitlines()] == [
        f"Speaker_{who + 1}" for who in TURNS
    ]
