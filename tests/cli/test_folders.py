"""Folders of recordings, several formats, and runs that go on where they stopped."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress

import numpy as np
import pytest
from support import ITEMS, RATE, converted, save_wav, silence, streamd

from streamd.cli import cli
from streamd.models.scripted import WORDS, voice


def scripted(*arguments):
    return streamd("transcribe", *arguments, "--model", "scripted")


def record(path, *words):
    path.parent.mkdir(parents=True, exist_ok=True)
    return save_wav(path, voice(words), silence(1))


def held(folder):
    return {path.relative_to(folder).as_posix(): path.read_text() for path in folder.rglob("[!.]*") if path.is_file()}


@pytest.fixture
def top(tmp_path):
    return tmp_path / "top"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def test_only_recordings_are_taken_and_each_keeps_its_path(tmp_path, top, out):
    record(top / "a.wav", "baba")
    record(top / "x" / "y" / "a.wav", "dudu")
    record(top / "x" / "no suffix", "kiki")
    record(top / "misnamed.pdf", "gugu")
    record(tmp_path / "elsewhere" / "far.wav", "lolo")
    for name in ("../beside.wav", "._a.wav", ".trash/a.wav", "a.heard.wav", "a.heard.wav.partial2"):
        record(top / name, "zozo")
    for name in ("notes.txt", "README", "a.srt", "a.json", "a.txt.partial", "list.m3u"):
        (top / name).write_text("#EXTM3U\na.wav\n" * 99)
    (top / "empty").touch()
    (top / "archive.zip").write_bytes(np.random.default_rng(0).bytes(9_000) + converted("yes", "-f mp3"))
    for name in ("cover.png", "mute.mp4"):
        subprocess.run(["ffmpeg", "-v", "error", "-f", "lavfi", "-i", "color", "-frames", "1", top / name], check=True)
    os.mkfifo(top / "pipe.wav")
    links = {"x/loop": top, "up": "..", "self": "self", "alias": "x", "linked": tmp_path / "elsewhere"}
    for name, target in links.items():
        (top / name).symlink_to(target)
    done = scripted(top, "--output-dir", out)
    assert (done.returncode, done.stderr.count("\n")) == (0, 1)  # That line is the model's, which loads once.
    texts = {"a": "baba", "x/y/a": "dudu", "x/no suffix": "kiki", "misnamed": "gugu", "linked/far": "lolo"}
    assert held(out) == {f"{name}.txt": f"{text}\n" for name, text in texts.items()}


def test_recordings_of_one_name_lose_nothing(tmp_path, out):
    results = {
        "one/a.wav": "a.wav",
        "one/a.mp3": "a.mp3",
        "one/a.wav.ogg": "a.wav.ogg",
        "one/B.wav": "B.wav",
        "one/b.mp3": "b.mp3",
        "one/sub/c.wav": "one/sub/c",
        "two/sub/c.wav": "two/sub/c",
        "may/talk.wav": "may/talk",
        "june/talk.wav": "june/talk",
        "june/alone.wav": "alone",
    }
    paths = [record(tmp_path / name, word) for name, word in zip(results, WORDS, strict=False)]
    assert scripted(tmp_path / "one", tmp_path / "two", *paths[-3:], paths[0], "--output-dir", out).returncode == 0
    assert held(out) == {f"{name}.txt": f"{word}\n" for name, word in zip(results.values(), WORDS, strict=False)}


def test_a_folder_is_printed_in_order_though_a_later_file_ends_first(top):
    top.mkdir()
    save_wav(top / "a.wav", *[voice(["baba"]), silence(2)] * 40)
    record(top / "b.wav", "dudu")
    record(top / "c" / "a.wav", "kiki")
    expected = [
        f"==> {top}/a.wav <==",
        *["baba"] * 40,
        f"==> {top}/b.wav <==",
        "dudu",
        f"==> {top}/c/a.wav <==",
        "kiki",
    ]
    assert scripted(top).stdout.splitlines() == expected


def test_several_formats_beside_the_recordings_and_only_the_missing_ones(top):
    record(top / "a.wav", "baba")
    assert scripted(top, "--output-dir", top, "--format", "txt", "--format", "text", "--format", "json").returncode == 0
    assert (top / "a.txt").read_text() == json.loads((top / "a.json").read_text())["text"] + "\n" == "baba\n"
    (top / "a.txt").write_text("corrected")
    flags = [top, "--output-dir", top, "--format", "txt", "--format", "srt", "--skip-existing"]
    assert scripted(*flags).returncode == 0
    assert ((top / "a.txt").read_text(), (top / "a.srt").read_text().split()[-1]) == ("corrected", "baba")
    done = streamd("transcribe", *flags, "--model", "./nowhere")  # With nothing to do, no model is loaded.
    assert (done.returncode, done.stderr, len(list(top.iterdir()))) == (0, "", 4)


def test_a_damaged_recording_is_reported_on_every_run(top, out):
    record(top / "good.wav", "baba")
    (top / "empty.mp3").touch()
    cut = save_wav(top / "cut.wav", voice(["dudu"]), silence(9))
    cut.write_bytes(cut.read_bytes()[: 2 * 3 * RATE])
    for flags in ([], ["--skip-existing"]):
        done = scripted(top, "--output-dir", out, *flags)
        assert (done.returncode, held(out)) == (1, {"good.txt": "baba\n", "cut.txt.partial": "dudu\n"})
        assert all(name in done.stderr for name in ("empty.mp3: ", "cut.wav: ", "cut.txt.partial"))


def test_a_killed_run_goes_on_where_it_stopped(top, out):
    for number, word in enumerate(WORDS[:40]):
        record(top / str(number % 3) / f"{word}.wav", word)
    flags = [top, "--output-dir", out, "--skip-existing"]
    slowly = ["--model", "scripted?cost=1", "--threads", "1"]
    with subprocess.Popen([sys.executable, "-m", "streamd", "transcribe", *flags, *slowly]) as process:
        while not (out.is_dir() and held(out)):
            assert process.poll() is None
            time.sleep(0.05)
        process.kill()
    before = held(out)
    assert len(before) < 40
    assert streamd("transcribe", *flags, "--model", "scripted?upper=true").returncode == 0
    rest = {f"{number % 3}/{word}.txt": f"{word.upper()}\n" for number, word in enumerate(WORDS[:40])}
    assert held(out) == rest | before


@pytest.mark.usefixtures("loaded")
def test_a_result_is_the_same_bytes_as_alone(top, out):
    top.mkdir()
    for name in ("sentence", "german", "phone", "yes", "before"):
        (top / f"{name}.ogg").symlink_to(ITEMS[name].audio)
    assert streamd("transcribe", top, "--output-dir", out, "--format", "json").returncode == 0
    for name in ("sentence", "german"):
        assert streamd("transcribe", top / f"{name}.ogg", "--format", "json").stdout == held(out)[f"{name}.json"]


def test_a_terminal_is_shown_the_progress_of_the_whole_run(top, out):
    pty, termios = pytest.importorskip("pty"), pytest.importorskip("termios")
    for word in WORDS[:3]:
        record(top / f"{word}.wav", word)
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    command = [sys.executable, "-m", "streamd", "transcribe", top, "--output-dir", out, "--model", "scripted"]
    shown = b""
    with subprocess.Popen(command, stderr=terminal), suppress(OSError):
        os.close(terminal)
        while data := os.read(screen, 4_096):
            shown += data
    os.close(screen)
    assert all(part in shown for part in (b"0/3 files", b"3/3 files: 100%", b"4/4 s"))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "no recordings in"),
        ("--skip-existing", "needs --output-dir"),
        ("--format srt --format md", "need --output-dir"),
    ],
)
def test_what_cannot_be_done_is_one_line(tmp_path, flags, message):
    done = scripted(tmp_path, *flags.split())
    (line,) = done.stderr.splitlines()
    assert message in line
    assert done.returncode


def test_help_gives_each_commands_whole_first_sentence():
    shown = streamd("--help", variables={"COLUMNS": "80"}).stdout
    for command in cli.commands.values():
        assert command.get_short_help_str(limit=1_000) in shown
