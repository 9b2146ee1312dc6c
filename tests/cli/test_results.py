"""A result file is replaced only by a whole one."""

import json
import os
import resource
import signal
import subprocess
import sys
import time

import pytest
from support import RATE, save_wav, silence, streamd

from streamd.measure.local_daemon import local_daemon
from streamd.models.scripted import voice

OLD = "an earlier result\n"


@pytest.fixture
def talk(tmp_path):
    return save_wav(tmp_path / "talk.wav", voice(["baba", "dudu"]), silence(4), voice(["kiki"]))


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "results").mkdir()
    return folder


def held(folder):
    return {path.name: path.read_text(errors="replace") for path in folder.iterdir()}


def command(*arguments):
    return [sys.executable, "-m", "streamd", *map(str, arguments)]


def transcribe(name, folder, **options):
    return streamd("transcribe", name, "--output-dir", folder, "--model", "scripted", **options)


def cut_short(talk):
    talk.write_bytes(talk.read_bytes()[: 2 * 3 * RATE])


async def test_a_wrong_token_changes_nothing(talk, folder):
    (folder / "talk.txt").write_text(OLD)
    async with local_daemon(["--model", "scripted"], {"STREAMD_TOKEN": "the right token"}) as daemon:
        options = ["--output-dir", folder, "--server", daemon.url]
        done = streamd("transcribe", talk, *options, variables={"STREAMD_TOKEN": "a wrong token"})
    assert (done.returncode, held(folder)) == (1, {"talk.txt": OLD})


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_file_changes_nothing(talk, tmp_path, folder, number):
    long = save_wav(tmp_path / "long.wav", *[voice(["baba"]), silence(1)] * 200)
    (folder / "long.txt").write_text(OLD)
    options = ["--output-dir", folder, "--model", "scripted?cost=0.2"]
    with subprocess.Popen(command("transcribe", talk, long, *options)) as process:
        while "kiki" not in held(folder).get("talk.txt", ""):
            assert process.poll() is None
            time.sleep(0.05)
        time.sleep(1)
        process.send_signal(number)
    assert process.returncode
    assert held(folder) == {"long.txt": OLD, "talk.txt": "baba dudu\nkiki\n"}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_feed_keeps_both_texts(talk, folder, number):
    (folder / "stdin.txt").write_text(OLD)
    options = ["--output-dir", folder, "--model", "scripted"]
    with subprocess.Popen(command("transcribe", "-", *options), stdin=subprocess.PIPE) as process:
        process.stdin.write(save_wav(talk, voice(["baba"]), silence(40)).read_bytes()[: -2 * RATE])
        process.stdin.flush()
        while "baba\n" not in held(folder).values():
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(number)
        process.wait()
    assert held(folder) == {"stdin.txt": OLD, "stdin.txt.partial": "baba\n"}


def test_a_feed_that_ends_well_replaces_the_result(talk, folder):
    (folder / "stdin.txt").write_text(OLD)
    assert transcribe("-", folder, stdin=talk.read_bytes()).returncode == 0
    assert held(folder) == {"stdin.txt": "baba dudu\nkiki\n"}


def test_a_damaged_recording_gives_its_text_and_replaces_nothing(talk, folder):
    cut_short(talk)
    assert (transcribe(talk, folder).returncode, held(folder)) == (1, {"talk.txt": "baba dudu\n"})
    (folder / "talk.txt").write_text(OLD)
    (folder / "talk.txt").chmod(0o600)
    for _ in range(2):
        assert "talk.txt.partial" in transcribe(talk, folder).stderr
        assert held(folder) == {"talk.txt": OLD, "talk.txt.partial": "baba dudu\n"}
    assert (folder / "talk.txt.partial").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("unnamed_files", [True, False])
def test_modes_and_links_are_kept(tmp_path, folder, monkeypatch, unnamed_files):
    from streamd.cli.results import save

    if not unnamed_files:
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    (real := tmp_path / "real").write_text(OLD)
    real.chmod(0o662)
    (folder / "link").symlink_to(real)
    (folder / "nowhere").symlink_to(os.devnull)
    (usual := tmp_path / "usual").touch()
    for name in ("link", "new", "nowhere"):
        save(folder / name, b"new")
    assert held(folder) == {"link": "new", "new": "new", "nowhere": ""}
    assert (real.read_text(), real.stat().st_mode & 0o777) == ("new", 0o662)
    assert (folder / "new").stat().st_mode == usual.stat().st_mode


def test_a_write_that_fails_changes_nothing(talk, folder):
    (folder / "talk.json").write_text(OLD)
    done = subprocess.run(
        command("transcribe", talk, "--output-dir", folder, "--model", "scripted", "--format", "json"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, held(folder)) == (1, {"talk.json": OLD})
    assert "talk.json: File too large" in done.stderr


def test_a_soak_that_cannot_run_leaves_no_report(tmp_path, folder):
    (manifest := tmp_path / "bad.jsonl").write_text(json.dumps({"audio": "missing.wav", "text": "baba"}))
    done = streamd("soak", "--manifest", manifest, "--model", "scripted", "--report", folder / "soak.html")
    assert (done.returncode, held(folder)) == (2, {})


@pytest.mark.usefixtures("loaded")
def test_inspecting_a_damaged_recording_replaces_nothing(talk, folder):
    earlier = {"talk.heard.png": OLD, "talk.heard.wav": OLD}
    for name, text in earlier.items():
        (folder / name).write_text(text)
    cut_short(talk)
    assert streamd("inspect", talk, "--output-dir", folder).returncode == 1
    assert earlier.items() < held(folder).items()
    assert (folder / "talk.heard.png.partial").read_bytes().startswith(b"\x89PNG")
