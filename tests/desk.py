"""A desktop for dictation: a sound server whose null sink is the microphone, and windows under Xvfb or Sway."""

import asyncio
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path

from playwright.async_api import async_playwright
from services import eventually, running
from support import need, streamd

_NOBODY = 65_534
_NESTED = {"GNOME": "mutter --nested --wayland --no-x11 --sm-disable", "KDE": "kwin_wayland --no-lockscreen"}
_MAKO = ["--dest", "org.freedesktop.Notifications", "--object-path", "/fr/emersion/Mako", "--method"]


def variables(folder):
    """For every program on this desktop. The folder's path must be short, because it holds sockets."""
    alsa = Path(folder, "asound.conf")
    alsa.write_text("pcm.default { type pulse }\nctl.default { type pulse }\n")
    names = {"XDG_RUNTIME_DIR": folder, "PULSE_SERVER": f"unix:{folder}/pulse", "ALSA_CONFIG_PATH": alsa}
    names["DBUS_SESSION_BUS_ADDRESS"] = f"unix:path={folder}/bus"
    unset = dict.fromkeys(["DISPLAY", "WAYLAND_DISPLAY", "SWAYSOCK", "XDG_CURRENT_DESKTOP"], "")
    return {**unset, "LC_ALL": "C.UTF-8", **{name: str(value) for name, value in names.items()}}


@contextmanager
def sound_server(desk):
    need("paplay")
    folder = desk["XDG_RUNTIME_DIR"]
    # Without norewinds, an idle null sink works two seconds ahead, as no microphone does.
    modules = [f"module-native-protocol-unix auth-anonymous=1 socket={folder}/pulse", "module-null-sink norewinds=1"]
    command = ["pulseaudio", "-n", "--exit-idle-time=-1", "--use-pid-file=no", *(f"--load={each}" for each in modules)]
    own = {
        "HOME": folder,
        "PULSE_RUNTIME_PATH": f"{folder}/run",
        "DBUS_SESSION_BUS_ADDRESS": f"unix:path={folder}/none",
    }
    with running(*command, variables=desk | own, stderr=subprocess.DEVNULL) as process:
        until(lambda: pactl(desk, "list", "short", "sources"), process)
        yield process


def pactl(desk, *arguments):
    return output(desk, "pactl", *arguments)


async def play(desk, wav):
    options = {"env": os.environ | desk, "stderr": subprocess.DEVNULL}
    await (await asyncio.create_subprocess_exec("paplay", "--latency-msec=30", wav, **options)).wait()


def until(condition, process):
    """Waits for a program that has just been started."""
    while not (result := condition()):
        assert process.poll() is None
        time.sleep(0.05)
    return result


def output(desk, *command):
    return subprocess.run(command, env=os.environ | desk, capture_output=True, text=True).stdout


class Terminal:
    """Runs in a terminal window, and records its keys. Calling it gives what the window holds."""

    def __init__(self, desk, name):
        self._keys = Path(desk["XDG_RUNTIME_DIR"], name)
        self._keys.unlink(missing_ok=True)
        self.command = ["sh", "-c", 'stty raw -echo; exec cat >> "$0"', self._keys]
        self.is_ready = self._keys.exists

    def __call__(self):
        held = ""
        for key in self._keys.read_bytes().decode(errors="ignore"):
            held = held[:-1] if key in "\b\x7f" else held + key.replace("\r", "\n")
        return held

    def clear(self):
        self._keys.write_bytes(b"")


@contextmanager
def window(desk, layout="us"):
    """Sets DISPLAY in `desk`, and gives the `Terminal` that has the focus."""
    for program in ("xdotool", "xmodmap", "setxkbmap"):
        need(program)
    with running("Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-noreset", stdout=subprocess.PIPE) as server:
        desk["DISPLAY"] = f":{int(server.stdout.readline())}"
        subprocess.run(["setxkbmap", layout], env=os.environ | desk, check=True)
        with xterm(desk, "keys") as terminal:
            yield terminal


@contextmanager
def xterm(desk, name):
    """A further window, which takes the focus."""
    terminal = Terminal(desk, name)
    with running("xterm", "-u8", "-name", name, "-e", *terminal.command, variables=desk) as process:
        until(terminal.is_ready, process)
        found = ["search", "--sync", "--onlyvisible", "--classname", name, "windowfocus", "--sync"]
        subprocess.run(["xdotool", *found], env=os.environ | desk, check=True)
        terminal.process = process
        yield terminal


@contextmanager
def sway(desk):
    """Sets WAYLAND_DISPLAY and SWAYSOCK in `desk`. Sway refuses to run as root, so it has a folder of its own."""
    for program in ("swaymsg", "wtype", "wl-copy"):
        need(program)
    user = {"user": _NOBODY, "group": _NOBODY} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        config = Path(folder, "config")
        config.write_text("xwayland disable\nswaybg_command -\noutput * resolution 640x480\n")
        if user:
            shutil.chown(folder, **user)
        own = {"XDG_RUNTIME_DIR": folder, "HOME": folder, "WLR_BACKENDS": "headless", "WLR_RENDERER": "pixman"}
        desk["SWAYSOCK"] = f"{folder}/ipc"
        command = ["sway", "--unsupported-gpu", "--config", config]
        with running(*command, variables=desk | own, stderr=subprocess.DEVNULL, **user) as process:
            desk["WAYLAND_DISPLAY"] = str(until(lambda: next(Path(folder).glob("wayland-?"), None), process))
            with keyboard(desk):
                yield


@contextmanager
def nested(desk, name):
    """The compositor of GNOME or KDE, in a window under Xvfb. Sets WAYLAND_DISPLAY, and DISPLAY for pressing keys."""
    program, *options = _NESTED[name].split()
    need(program)
    folder = desk["XDG_RUNTIME_DIR"]
    own = {"HOME": folder, "GSETTINGS_BACKEND": "memory", "NO_AT_BRIDGE": "1", "KWIN_COMPOSE": "Q"}
    quiet = {"stderr": subprocess.DEVNULL}
    with ExitStack() as stack:
        screen = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-noreset", "-screen", "0", "800x600x24"]
        desk["DISPLAY"] = f":{int(stack.enter_context(running(*screen, stdout=subprocess.PIPE)).stdout.readline())}"
        bus = stack.enter_context(running("dbus-daemon", "--session", f"--address=unix:path={folder}/bus", **quiet))
        until(Path(folder, "bus").exists, bus)
        # KWin's file asks for a capability that a container may not have, and a copy does not.
        copy = shutil.copyfile(shutil.which(program), Path(folder, program))
        copy.chmod(0o700)
        command = ["env", "-u", "WAYLAND_DISPLAY", copy, *options]
        process = stack.enter_context(running(*command, variables=desk | own, **quiet))
        desk["WAYLAND_DISPLAY"] = str(until(lambda: next(Path(folder).glob("wayland-?"), None), process))
        yield


@contextmanager
def keyboard(desk):
    """Plugs in a keyboard that types nothing. Windows listen for keys only while there is one."""

    def count():
        return len(json.loads(output(desk, "swaymsg", "--raw", "--type", "get_inputs")))

    before = count()
    with running("wtype", "-p", "VoidSymbol", "-s", "2000000", variables=desk) as process:
        until(lambda: count() > before, process)
        yield


def focus(desk, name):
    """False until Sway has such a window."""
    return json.loads(output(desk, "swaymsg", "--raw", f"[app_id={name}] focus"))[0]["success"]


@contextmanager
def foot(desk, name):
    terminal = Terminal(desk, name)
    command = ["foot", "--config", os.devnull, "--app-id", name, *terminal.command]
    with running(*command, variables=desk, stderr=subprocess.DEVNULL) as process:
        until(lambda: terminal.is_ready() and focus(desk, name), process)
        yield terminal


@asynccontextmanager
async def text_box(desk, folder):
    """Chromium's page with a text box, in a window that has no address bar to take the keys."""
    need("chromium")
    (mail := folder / "mail.html").write_text("<title>Mail</title><textarea></textarea>")
    flags = ["--ozone-platform=wayland", "--disable-gpu", f"--app={mail.as_uri()}"]
    offline = ["--disable-background-networking", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND"]
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch_persistent_context(
            folder / "profile",
            executable_path=shutil.which("chromium"),
            headless=False,
            no_viewport=True,
            args=[*flags, *offline],
            env=os.environ | desk,
        )
        yield await eventually(lambda: next((page for page in browser.pages if page.url == mail.as_uri()), None))
        await browser.close()


@contextmanager
def notifications(desk):
    """Gives a function that lists the summary and body of each notification on the screen."""
    need("gdbus")
    bus = Path(desk["XDG_RUNTIME_DIR"], "bus")

    def shown():
        listed = output(desk, "gdbus", "call", "--session", *_MAKO, "fr.emersion.Mako.ListNotifications")
        return re.findall(r"'summary': <'(.*?)'>, 'body': <'(.*?)'>", listed) if listed else None

    with running("dbus-daemon", "--session", f"--address=unix:path={bus}", stderr=subprocess.DEVNULL) as process:
        until(bus.exists, process)
        with running("mako", "--config", os.devnull, variables=desk, stderr=subprocess.DEVNULL) as process:
            until(lambda: shown() is not None, process)
            yield shown


async def tell(desk, *arguments):
    """What `streamd dictate` prints."""
    done = await asyncio.to_thread(streamd, "dictate", *arguments, variables=desk)
    return (done.stdout + done.stderr).strip()


@asynccontextmanager
async def dictating(desk, *arguments):
    """Gives the process once it is ready, and functions that read its output and its messages so far."""
    out, err = (Path(desk["XDG_RUNTIME_DIR"], name) for name in ("out", "err"))
    with out.open("w") as stdout, err.open("w") as stderr:
        command = [sys.executable, "-m", "streamd", "dictate", "--language", "en", *arguments]
        process = await asyncio.create_subprocess_exec(*command, env=os.environ | desk, stdout=stdout, stderr=stderr)
    try:
        await eventually(lambda: any(word in err.read_text() for word in ("listening to", "on standby;", "error:")))
        assert "error:" not in err.read_text()
        yield process, out.read_text, err.read_text
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()
