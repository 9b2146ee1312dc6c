"""Speech through a real sound server, typed into a real window under X11."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path

import numpy as np
import pytest
from desk import dictating, output, pactl, play, sound_server, tell, variables, window, xterm
from services import authority, eventually
from support import RATE, need, said, save_wav, silence, speech, streamd, trimmed, words

from streamd.audio.microphone.capture import choose
from streamd.audio.microphone.input import Dropout, Microphone
from streamd.config import DictationSettings
from streamd.dictation.desktop.keyboard import find_typist
from streamd.dictation.dictation import Dictation
from streamd.dictation.display import Display
from streamd.dictation.outputs import Lines
from streamd.dictation.typed import Typed
from streamd.events import Final
from streamd.measure.local_daemon import local_daemon
from streamd.measure.scrape import http_get
from streamd.models.scripted import voice


@pytest.fixture
def desk():
    need("portaudio")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        yield variables(folder)


@pytest.fixture
def say(desk, tmp_path):
    return lambda *parts: play(desk, save_wav(tmp_path / "speech.wav", *parts))


def phrase(text, pause_s=0.0):
    """For the scripted model."""
    return np.concatenate([voice(text.split()), silence(pause_s)])


@pytest.mark.usefixtures("loaded")
async def test_speech_is_typed_and_ctrl_c_finishes_the_sentence(desk, say):
    with sound_server(desk), window(desk) as text:
        async with dictating(desk, "--output", "type") as (process, out, _):
            await say(speech("sentence"), silence(1), trimmed("before"))
            process.send_signal(signal.SIGINT)
            assert await process.wait() == 0
        await eventually(lambda: words(text()) == words(said("sentence", "before")), 10)
        assert text().startswith(f"{said('sentence')} ")
        assert out() == ""


@pytest.mark.parametrize("layout", ["us", "de"])
async def test_any_text_is_typed_as_it_is(desk, monkeypatch, layout):
    wanted = "é ü 中文 $(x) --help\nYes, lazy É Ü ß @ `x` ^ 'q' Привет"
    with window(desk, layout) as text:
        for name, value in desk.items():
            monkeypatch.setenv(name, value)
        typist = find_typist("auto")
        typist.type("--help")
        typist.erase(6)
        typist.type(wanted)
        await eventually(lambda: text().endswith("т"), 10)
        assert text() == wanted


async def test_a_busy_window_gets_the_characters_that_the_layout_lacks(desk, monkeypatch):
    wanted = "É `x` 中文 Привет."
    with window(desk, "de") as text:
        for name, value in desk.items():
            monkeypatch.setenv(name, value)
        typist = find_typist("auto")
        text.process.send_signal(signal.SIGSTOP)
        try:
            typist.type(wanted)
        finally:
            text.process.send_signal(signal.SIGCONT)
        await eventually(lambda: text().endswith("."), 10)
        assert text() == wanted


async def test_spare_keys_are_used_again_and_the_layout_is_put_back(desk):
    wanted = "Съешь же ещё этих мягких французских булок, да выпей чаю."
    program = (
        "import sys; from streamd.dictation.desktop.keyboard import find_typist; find_typist('auto').type(sys.argv[1])"
    )
    with window(desk) as text:
        layout = output(desk, "xmodmap", "-pke")
        subprocess.run([sys.executable, "-c", program, wanted], env=os.environ | desk, check=True)
        await eventually(lambda: text().endswith("."), 10)
        assert text() == wanted
        assert "Escape" in layout
        assert output(desk, "xmodmap", "-pke") == layout


async def test_scratch_that_erases_only_in_the_window_that_got_the_text(desk, monkeypatch):
    with window(desk) as first:
        for name, value in desk.items():
            monkeypatch.setenv(name, value)
        typed = Typed(DictationSettings(commands=True), spaced=False)
        typed.begin(key_held=False)
        for text in ("Keep this!", "Not this!", "Scratch that."):
            await typed.take(Final(0, text, 0, 0, "en", ()))
        with xterm(desk, "second") as second:
            find_typist("auto").type("My own words. ")
            for text in ("Scratch that.", "More!"):
                await typed.take(Final(0, text, 0, 0, "en", ()))
            await eventually(lambda: second().endswith("More!"), 10)
            assert (first(), second()) == ("Keep this!", "My own words. More!")


@pytest.mark.parametrize("pre_roll", ["0", "600"])
async def test_standby_obeys_its_hotkey(desk, say, scripted_daemon, pre_roll):
    assert "not on standby" in await tell(desk, "toggle")
    with sound_server(desk), window(desk) as text:
        model = ["--model", "scripted"] if pre_roll == "0" else ["--server", authority(scripted_daemon)]
        async with dictating(desk, "--standby", "--pre-roll-ms", pre_roll, *model) as (process, _, _):
            assert bool(pactl(desk, "list", "short", "source-outputs")) == (pre_roll != "0")
            (socket,) = Path(desk["XDG_RUNTIME_DIR"]).glob("*/dictate.sock")
            assert socket.stat().st_mode & 0o077 == socket.parent.stat().st_mode & 0o077 == 0
            assert "already on standby" in await tell(desk, "--standby")

            assert await tell(desk, "hold") == "listening"
            await say(phrase("zaza"))
            assert await tell(desk, "cancel") == "idle"
            await say(phrase("zizi", 1))  # This is said while standby is idle.
            for spoken in ("baba bibi", "kaka kiki"):
                assert await tell(desk, "toggle") == await tell(desk, "status") == "listening"
                await say(phrase(spoken))
                assert await tell(desk, "toggle") == "idle"
            await eventually(lambda: text() == "Baba bibi Kaka kiki ", 10)
            await eventually(lambda: bool(pactl(desk, "list", "short", "source-outputs")) == (pre_roll != "0"))
            process.terminate()
            assert await process.wait() == 0


async def test_a_key_press_that_its_release_overtook_does_not_start_listening():
    settings, states = DictationSettings(), []
    dictation = Dictation(None, None, Lines(settings), settings, states.append)
    assert [await dictation.obey("stop", 10.0), await dictation.obey("hold", 10.1), states] == ["idle", "idle", []]


@pytest.mark.parametrize("where", ["here", "on a daemon"])
async def test_each_phrase_is_typed_once_in_the_larger_models_words(desk, say, where):
    models = ["--model", "scripted", "--refine", "scripted?upper=true"]
    async with AsyncExitStack() as stack:
        if where == "on a daemon":
            daemon = await stack.enter_async_context(local_daemon(models))
            models += ["--server", authority(daemon)]
        with sound_server(desk), window(desk) as text:
            async with dictating(desk, "--output", "type", *models) as (process, _, _):
                await say(phrase("baba bibi bobo", 1))
                await eventually(lambda: text() == "BABA BIBI BOBO")
                await say(phrase("kaka kiki"))
                process.send_signal(signal.SIGINT)
                assert await process.wait() == 0
            await eventually(lambda: text() == "BABA BIBI BOBO KAKA KIKI", 10)
            assert not {0x08, 0x7F} & set(Path(desk["XDG_RUNTIME_DIR"], "keys").read_bytes())


async def test_a_phrase_waits_for_a_slow_larger_model(desk, say):
    models = ["--model", "scripted", "--refine", "scripted?upper=true&cost=5"]
    async with local_daemon(models) as daemon:
        with sound_server(desk):
            async with dictating(desk, *models, "--server", authority(daemon)) as (_, out, _):
                await say(phrase("baba bibi bobo", 1))
                assert await eventually(out) == "BABA BIBI BOBO\n"


@pytest.mark.parametrize("second_pass", [[], ["--refine", "scripted"]], ids=["none", "one that agrees"])
async def test_a_phrase_waits_for_no_revision_that_will_not_come(desk, say, second_pass):
    async with local_daemon(["--model", "scripted", *second_pass]) as daemon:
        with sound_server(desk):
            async with dictating(desk, "--refine", "scripted", "--server", authority(daemon)) as (_, out, _):
                await say(phrase("baba bibi", 4.5))
                assert out() == "baba bibi\n"


async def test_a_killed_sound_server_loses_no_text_and_is_picked_up_again(desk, say):
    with sound_server(desk) as server:
        async with dictating(desk, "--model", "scripted", "--output", "json") as (process, out, err):
            await eventually(lambda: "only zeros" in err())
            speaking = asyncio.create_task(say(phrase("baba bibi bobo" + " gaga" * 80)))
            await eventually(lambda: "bobo" in out())
            server.kill()
            await speaking
            await eventually(lambda: "microphone has stopped" in err() and '"final"' in out())
            with sound_server(desk):
                await eventually(lambda: "is back" in err())
                await say(phrase("kaka kiki"))
                process.send_signal(signal.SIGINT)
                assert await process.wait() == 0
            events = [json.loads(line) for line in out().splitlines()]
    first, *_, last = (event for event in events if event["type"] == "final")
    assert first["text"].startswith("baba bibi bobo")
    assert last["text"] == "kaka kiki"
    (gap,) = (event for event in events if event["type"] == "gap" and event["end"] - event["start"] > 1)
    assert first["end"] <= gap["start"] + 0.1 and gap["end"] <= last["start"] + 0.1


async def test_without_a_keyboard_the_text_is_printed(desk, say):
    with sound_server(desk):
        async with dictating(desk, "--model", "scripted", "--output", "type") as (_, out, err):
            await say(phrase("baba bibi"))
            await eventually(lambda: out() == "Baba bibi\n")
            assert "xdotool needs DISPLAY" in err()


@pytest.mark.parametrize("where", ["type", "clipboard"])
async def test_standby_keeps_untyped_text_out_of_the_journal(desk, say, where):
    (journal := Path(desk["XDG_RUNTIME_DIR"], "out")).touch()
    desk["JOURNAL_STREAM"] = f"{journal.stat().st_dev}:{journal.stat().st_ino}"
    with sound_server(desk):
        async with dictating(desk, "--model", "scripted", "--standby", "--output", where) as (_, out, err):
            assert await tell(desk, "start") == "listening"
            await say(phrase("baba bibi"))
            assert await tell(desk, "stop") == "idle"
            assert "bibi" not in out() + err()
            assert "streamd dictate untyped" in err()
            assert await tell(desk, "untyped") == "Baba bibi"


async def test_the_clipboard_with_a_replacement(desk, say):
    need("xclip")
    desk["STREAMD_DICTATION_REPLACEMENTS"] = json.dumps({"bibi": "$(dossier) é"})
    with sound_server(desk), window(desk):
        async with dictating(desk, "--model", "scripted", "--output", "clipboard") as (process, _, _):
            await say(phrase("baba bibi bobo"))
            process.send_signal(signal.SIGINT)
            await process.wait()
        pasted = subprocess.check_output(["xclip", "-o", "-selection", "clipboard"], env=os.environ | desk)
    assert pasted.decode() == "Baba $(dossier) é bobo"


async def test_the_daemon_captions_its_own_microphone(desk, say):
    with sound_server(desk):
        assert "default" in streamd("devices", variables=desk).stdout
        async with local_daemon(["--mic", "--model", "scripted", "--room", "hall"], desk) as daemon:
            await eventually(
                lambda: (
                    "captioning the microphone" in "".join(daemon.log) or pactl(desk, "list", "short", "source-outputs")
                )
            )
            await say(silence(0.5), phrase("baba bibi"))

            async def stored():
                return (await http_get(daemon.url, "/v1/rooms/hall.txt"))[1].split() == ["baba", "bibi"]

            await eventually(stored)
        assert daemon.process.returncode == 0


async def test_audio_that_nobody_reads_in_time_becomes_a_gap(desk, monkeypatch):
    monkeypatch.setattr("streamd.audio.microphone.input._MAX_WAITING_SAMPLES", RATE // 4)
    for name, value in desk.items():
        monkeypatch.setenv(name, value)
    with sound_server(desk):
        async with Microphone("") as microphone:
            await microphone.open()
            await asyncio.sleep(2)
            first = await microphone.read()
    assert isinstance(first, Dropout) and first.seconds > 0.5


@pytest.mark.parametrize("fault", ["PortAudio is missing", "no microphone matches 'nothing'"])
def test_a_missing_part_is_named_with_its_remedy(desk, tmp_path, fault):
    if "PortAudio" in fault:
        (tmp_path / "sounddevice.py").write_text("raise OSError('PortAudio library not found')")
    done = streamd("dictate", "--device", "nothing", variables=desk | {"PYTHONPATH": str(tmp_path)})
    (line,) = done.stderr.splitlines()
    assert (done.returncode, fault in line, ";" in line) == (1, True, True)


def test_a_device_is_chosen_by_number_or_part_of_its_name():
    names = ["USB Mic 2", "USB Headset", "default"]
    devices = [{"number": n, "name": name, "system": "ALSA", "default": n == 2} for n, name in enumerate(names)]
    assert [choose(devices, wanted)["number"] for wanted in ("", "2", "headset", "0")] == [2, 2, 1, 0]
    with pytest.raises(LookupError, match="matches 'USB Mic 2' and 'USB Headset'"):
        choose(devices, "usb")


def test_the_terminal_dims_the_tentative_part_and_fits_one_line(capsys, monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "30")
    Display().show("中文" * 20 + " sure maybe", "中文" * 20 + " sure")
    assert " 文中文 sure\x1b[2m maybe" in capsys.readouterr().err
