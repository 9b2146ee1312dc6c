"""Dictation under Sway, into a real terminal and Chromium, through a real sound server."""

import asyncio
import json
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress

import pytest
from desk import (
    dictating,
    focus,
    foot,
    keyboard,
    notifications,
    output,
    play,
    sound_server,
    sway,
    tell,
    text_box,
    until,
    variables,
)
from services import eventually, running
from support import need, save_wav, silence

from streamd.config import DictationSettings
from streamd.dictation.desktop import clipboard
from streamd.dictation.desktop.keyboard import find_typist
from streamd.dictation.typed import Typed
from streamd.errors import DeviceError
from streamd.events import Final
from streamd.models.scripted import voice

# The scripted model knows only made-up words, so these tables give them meanings.
SCRIPTED = {
    "STREAMD_MODEL": "scripted",
    "STREAMD_DICTATION_PUNCTUATION": "spoken",
    "STREAMD_DICTATION_CUE": "false",
    "STREAMD_DICTATION_COMMAND_WORDS": json.dumps({"kaka": "comma", "lala": "new paragraph", "zaza": "scratch that"}),
    "STREAMD_DICTATION_REPLACEMENTS": json.dumps(
        {"baba": "Chère Zoë", "bibi": "Ça va? ÉTÉ à Köln: 5 € (naïve)", "bobo": "let's just keep it open."}
    ),
}
LETTER = ["baba kaka lala bibi", "gogo", "zaza", "bobo"]
WRITTEN = "Chère Zoë,\n\nÇa va? ÉTÉ à Köln: 5 € (naïve) let's just keep it open."


@pytest.fixture(scope="module")
def desk():
    need("portaudio")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, pytest.MonkeyPatch.context() as patch:
        desk = variables(folder)
        with sway(desk), sound_server(desk):
            for name, value in desk.items():
                patch.setenv(name, value)
            yield desk | SCRIPTED


@pytest.fixture(scope="module")
def terminals(desk):
    with foot(desk, "first") as first, foot(desk, "second") as second:
        yield first, second


@pytest.fixture
def terminal(desk, terminals):
    """The first terminal, empty and focused."""
    for each in terminals:
        each.clear()
    assert focus(desk, "first")
    return terminals[0]


@pytest.fixture(scope="module")
async def chromium(desk, tmp_path_factory):
    # Once the keyboard that typed last has gone, Sway has no key map for a new window, and Chromium crashes.
    with keyboard(desk):
        async with text_box(desk, tmp_path_factory.mktemp("chromium")) as page:
            yield page


async def focus_box(desk, page):
    """Empties and focuses the page's text box, and gives a function that reads it."""
    await eventually(lambda: focus(desk, "mail.html"))
    await page.fill("textarea", "")
    return lambda: page.input_value("textarea")


async def holds(read, wanted):
    async def text():
        return await found if asyncio.iscoroutine(found := read()) else found

    async def matches():
        return await text() == wanted

    with suppress(TimeoutError):
        await eventually(matches, 20)
    assert await text() == wanted


@pytest.fixture
def say(desk, tmp_path):
    def speak(*phrases):
        parts = [part for phrase in phrases for part in (voice(phrase.split()), silence(0.8))]
        return play(desk, save_wav(tmp_path / "speech.wav", silence(0.2), *parts))

    return speak


def copy(*options, data):
    subprocess.run(["wl-copy", *options], input=data, check=True)


def pasted(*options):
    return subprocess.run(["wl-paste", "--no-newline", *options], capture_output=True).stdout


async def hear(typed, *texts):
    for text in texts:
        await typed.take(Final(0, text, 0, 0, "en", ()))


def typed_output(**settings):
    typed = Typed(DictationSettings(commands=True, **settings), spaced=False)
    typed.begin(key_held=False)
    return typed


@pytest.mark.parametrize("typist", ["wtype", "paste"])
async def test_a_letter_arrives_exactly(desk, say, terminal, chromium, typist):
    copy(data=b"the user's own")
    async with dictating(desk | {"STREAMD_DICTATION_TYPIST": typist}, "--standby") as (_, out, _):
        for in_browser in (False, True):
            read = await focus_box(desk, chromium) if in_browser else terminal
            assert await tell(desk, "start") == "listening"
            await say(*LETTER)
            assert await tell(desk, "stop") == "idle"
            await holds(read, f"{WRITTEN} ")
        assert out() == ""
    assert pasted() == b"the user's own"


async def test_the_clipboard_output_holds_the_letter(desk, say):
    async with dictating(desk, "--output", "clipboard") as (process, _, _):
        await say(*LETTER)
        process.send_signal(signal.SIGINT)
        assert await process.wait() == 0
    assert pasted().decode() == WRITTEN


async def test_no_character_gets_the_key_code_of_backspace_or_escape(desk, chromium):
    read = await focus_box(desk, chromium)
    await chromium.evaluate("window.codes = []; onkeydown = event => codes.push(event.code); null")
    lines = ["let's just keep it open.", " a space first", ", a comma first", "abcdefghijklm?nopqrstuvwxyz!;:'()-"]
    for line in lines:
        find_typist("wtype").type(line)
    await holds(read, "".join(lines))
    assert not {"Escape", "Backspace", "Tab", "Enter"} & set(await chromium.evaluate("codes"))


async def test_scratch_that_erases_nothing_after_the_focus_has_moved(desk, terminal, terminals, caplog):
    typed, other = typed_output(), terminals[1]
    await hear(typed, "Keep this.", "And this.")
    assert focus(desk, "second")
    find_typist("wtype").type("My own words. ")
    await hear(typed, "Scratch that.", "Wrong.", "Scratch that.", "Scratch that.", "Right!")
    await holds(other, "My own words. Right!")
    assert terminal() == "Keep this. And this."
    assert caplog.text.count("nothing was erased") == 2


async def test_scratch_that_erases_nothing_in_another_tab(desk, chromium):
    read, typed = await focus_box(desk, chromium), typed_output()
    await hear(typed, "Dictated words!")
    await holds(read, "Dictated words!")
    await chromium.evaluate("document.title = 'Another tab'")
    await chromium.fill("textarea", "My own, longer text.")
    await eventually(lambda: "Another tab" in output(desk, "swaymsg", "-t", "get_tree"))
    await hear(typed, "Scratch that.", "More!")
    await holds(read, "My own, longer text. More!")


@pytest.mark.parametrize("doubt", ["an unknown desktop", "a long wait"])
async def test_scratch_that_erases_nothing_in_doubt(terminal, monkeypatch, doubt):
    if doubt == "a long wait":
        monkeypatch.setattr("streamd.dictation.typed.ERASABLE_S", 0)
    else:
        monkeypatch.delenv("SWAYSOCK")
    await hear(typed_output(), "One.", "Scratch that.", "Two, scratch that. Three!")
    await holds(terminal, "One. Three!")


async def test_erasing_an_emoji_takes_nothing_before_it(desk, chromium):
    read = await focus_box(desk, chromium)
    await chromium.fill("textarea", "Mine.")
    typed = typed_output(typist="paste", replacements={"family": "👩\u200d👩\u200d👧"})
    await hear(typed, "family", "Scratch that.", "Yes!")
    await holds(read, "Mine.Yes!")


async def test_a_paste_puts_back_a_picture_and_the_selection(terminal):
    picture = b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 1_000
    copy("--type", "image/png", data=picture)
    copy("--primary", data=b"selected\n")
    find_typist("paste").type("One")
    assert (pasted("--list-types"), pasted(), pasted("--primary")) == (b"image/png\n", picture, b"selected\n")
    copy("--clear", data=b"")
    find_typist("paste").type(" two")
    assert pasted("--list-types") == b""
    await holds(terminal, "One two")


async def test_a_paste_keeps_the_formatting_of_what_a_browser_copied(desk, chromium):
    def everything():
        return {kind: pasted("--type", kind) for kind in pasted("--list-types").decode().splitlines()}

    read = await focus_box(desk, chromium)
    await chromium.evaluate("""document.oncopy = event => {
        event.clipboardData.setData("text/plain", "bold");
        event.clipboardData.setData("text/html", "<b>bold</b>");
        event.preventDefault();
    };
    document.addEventListener("keypress", key => (key.preventDefault(), document.execCommand("copy")), {once: true})""")
    find_typist("wtype").type("c")
    await eventually(lambda: b"<b>bold</b>" in pasted("--type", "text/html"), 20)
    before = everything()
    find_typist("paste").type("Dictated")
    await holds(read, "Dictated")
    assert everything() == before


def test_a_clipboard_that_cannot_be_saved_is_not_touched(terminal):
    with running("wl-copy", "--foreground", "mine") as owner:
        until(lambda: pasted() == b"mine", owner)
        owner.send_signal(signal.SIGSTOP)
        try:
            with pytest.raises(DeviceError, match="does not answer"):
                find_typist("paste").type("Dictated")
        finally:
            owner.send_signal(signal.SIGCONT)
        assert (pasted(), owner.poll(), terminal()) == (b"mine", None, "")


def test_a_paste_that_no_window_takes_is_reported(desk):
    copy(data=b"old")
    with pytest.raises(DeviceError, match="did not take the paste"):
        clipboard.paste("dictated", lambda: None)
    assert pasted() == b"old"


async def test_the_clipboard_is_put_back_when_dictation_is_killed(desk):
    copy(data=b"old")
    program = (
        "import os; from streamd.dictation.desktop.clipboard import paste; paste('x', lambda: os.kill(os.getpid(), 9))"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == -signal.SIGKILL
    await holds(pasted, b"old")


def test_what_the_user_copies_during_a_paste_stays(desk):
    copy(data=b"old")
    clipboard.paste("dictated", lambda: (pasted(), copy(data=b"new")))
    assert pasted() == b"new"


def test_a_failed_paste_puts_the_clipboard_back(desk):
    def fail():
        raise DeviceError("no keyboard")

    copy(data=b"old")
    with pytest.raises(DeviceError, match="no keyboard"):
        clipboard.paste("dictated", fail)
    assert pasted() == b"old"


def test_an_old_ydotool_is_refused_by_name(desk):
    need("ydotool")
    if "0.1.8" not in output(desk, "dpkg-query", "--show", "ydotool"):
        pytest.skip("needs Debian 12's ydotool 0.1.8")
    with pytest.raises(DeviceError, match=r"ydotool 0\.1\.8 .* install ydotool 1\.0"):
        find_typist("ydotool")


async def test_hold_to_talk_shows_that_it_listens_and_types_on_release(desk, say, terminal):
    command = [sys.executable, "-m", "streamd", "dictate", "status", "--follow"]
    bar = await asyncio.create_subprocess_exec(*command, stdout=subprocess.PIPE)

    async def state():
        return (await asyncio.wait_for(bar.stdout.readline(), 60)).decode().strip()

    try:
        assert await state() == "off"
        with notifications(desk) as shown:
            async with dictating(desk, "--standby") as (process, _, _):
                assert (await state(), shown()) == ("idle", [])
                assert await tell(desk, "hold") == await state() == "listening"
                await eventually(lambda: [summary for summary, _ in shown()] == ["Listening"])
                await say("zaza", *LETTER)
                await eventually(lambda: any("nothing was erased" in body for _, body in shown()))
                assert terminal() == ""
                assert await tell(desk, "stop") == await state() == "idle"
                await holds(terminal, f"{WRITTEN} ")
                await eventually(lambda: "Listening" not in dict(shown()))
                process.terminate()
                assert await state() == "off"
    finally:
        bar.terminate()
        await bar.wait()
