"""Pasting under the compositors of GNOME and KDE. xdotool presses the keys, because ydotool needs a real seat."""

import subprocess
import tempfile
import threading
import uuid
from contextlib import suppress
from pathlib import Path

import pytest
from desk import nested, text_box, variables
from services import eventually

from streamd.dictation.desktop import clipboard
from streamd.dictation.desktop.wayland.selections import Selections
from streamd.errors import DeviceError

HINT = "x-kde-passwordManagerHint"


@pytest.fixture(scope="module", params=["GNOME", "KDE"])
def desk(request):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, pytest.MonkeyPatch.context() as patch:
        desk = variables(folder)
        with nested(desk, request.param):
            for name, value in desk.items():
                patch.setenv(name, value)
            yield desk


@pytest.fixture(scope="module")
async def page(desk, tmp_path_factory):
    """Its text box has the keyboard."""

    async def takes_keys():
        press("x")
        return await page.input_value("textarea")

    async with text_box(desk, tmp_path_factory.mktemp("chromium")) as page:
        await page.focus("textarea")
        await eventually(takes_keys)
        yield page


def press(keys="shift+Insert"):
    subprocess.run(["xdotool", "key", keys], check=True)


def everything(*options):
    def pasted(*more):
        return subprocess.run(["wl-paste", "--no-newline", *options, *more], capture_output=True, timeout=30).stdout

    selections = Selections()
    with selections.access():
        if not selections.both[len(options)].read():
            return {}  # Under KWin 5, wl-paste waits for ever for an empty selection.
    return {kind: pasted("--type", kind) for kind in pasted("--list-types").decode().splitlines()}


def own(*contents):
    """Fill the clipboard and the primary selection, as a program with several types does."""

    def serve():
        with suppress(DeviceError, OSError):
            selections.serve()

    selections = Selections()
    with selections.access() as proof:
        for selection, content in zip(selections.both, contents, strict=True):
            selection.fill(content, proof)
    threading.Thread(target=serve, daemon=True).start()


@pytest.mark.parametrize(
    "content",
    [
        {"text/html": b"<b>bold</b>", "text/plain": b"bold", "image/png": bytes(range(256)) * 4_000},
        {"text/plain": b"a password", HINT: b"secret"},
        {},
    ],
    ids=["formatted", "a password", "empty"],
)
async def test_both_selections_come_back_with_all_their_types(page, content):
    async def arrived():
        return (await page.input_value("textarea")).endswith("Chère Zoë, 5 €")

    await page.fill("textarea", "")
    selected = {"text/plain": b"selected", "text/html": b"<i>selected</i>"}
    own(content, selected)
    for phrase in ("Chère Zoë,", " 5 €"):
        clipboard.paste(phrase, press)
    await eventually(arrived, 20)
    assert (everything(), everything("--primary")) == (content, selected)


@pytest.mark.parametrize("verb", ["copy", "paste"])
@pytest.mark.usefixtures("page")
def test_dictated_text_is_marked_as_secret_and_is_in_no_file(verb):
    text, seen = uuid.uuid4().hex, {}

    def look():
        seen.update(everything())
        places = [*Path(tempfile.gettempdir()).glob("wl-copy-buffer-*/*"), *Path("/proc").glob("[0-9]*/cmdline")]
        for place in places:
            with suppress(OSError):
                assert text.encode() not in place.read_bytes(), place

    if verb == "copy":
        clipboard.copy(text)
        look()
    else:
        clipboard.paste(text, look)
    assert (seen["text/plain;charset=utf-8"], seen.get(HINT)) == (text.encode(), b"secret")
