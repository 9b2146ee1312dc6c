"""A desktop for dictation: a sound server whose null sink is the microphone, and a terminal window under Xvfb."""

import asyncio
import os
import subprocess
import sys
import time
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path

from services import eventually, running
from support import need


def variables(folder):
    """For every program on this desktop. The folder's path must be short, because it holds sockets."""
    alsa = Path(folder, "asound.conf")
    alsa.write_text("pcm.default { type pulse }\nctl.default { type pulse }\n")
    names = {"XDG_RUNTIME_DIR": folder, "PULSE_SERVER": f"unix:{folder}/pulse", "ALSA_CONFIG_PATH": alsa}
    return {"WAYLAND_DISPLAY": "", "LC_ALL": "C.UTF-8", **{name: str(value) for name, value in names.items()}}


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
        while not pactl(desk, "list", "short", "sources"):
            assert process.poll() is None
            time.sleep(0.05)
        yield process


def pactl(desk, *arguments):
    return subprocess.run(["pactl", *arguments], env=os.environ | desk, capture_output=True, text=True).stdout


async def play(desk, wav):
    options = {"env": os.environ | desk, "stderr": subprocess.DEVNULL}
    await (await asyncio.create_subprocess_exec("paplay", "--latency-msec=30", wav, **options)).wait()


@contextmanager
def window(desk, layout="us"):
    """Sets DISPLAY in `desk`, and gives a function that reads what the focused window has been typed."""
    for program in ("xdotool", "setxkbmap"):
        need(program)
    keys = Path(desk["XDG_RUNTIME_DIR"], "keys")
    keys.write_bytes(b"")

    def text():
        held = ""
        for key in keys.read_bytes().decode(errors="ignore"):
            held = held[:-1] if key in "\b\x7f" else held + key.replace("\r", "\n")
        return held

    with running("Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-noreset", stdout=subprocess.PIPE) as server:
        desk["DISPLAY"] = f":{int(server.stdout.readline())}"
        subprocess.run(["setxkbmap", layout], env=os.environ | desk, check=True)
        reader = 'stty raw -echo; touch "$0.ready"; exec cat >> "$0"'
        with running("xterm", "-u8", "-geometry", "200x70+0+0", "-e", "sh", "-c", reader, keys, variables=desk):
            while not (ready := keys.with_suffix(".ready")).exists():
                time.sleep(0.05)
            ready.unlink()
            found = ["search", "--sync", "--onlyvisible", "--class", "xterm", "windowfocus", "--sync"]
            subprocess.run(["xdotool", *found], env=os.environ | desk, check=True)
            yield text


@asynccontextmanager
async def dictating(desk, *arguments):
    """Gives the process once it is ready, and functions that read its output and its messages so far."""
    out, err = (Path(desk["XDG_RUNTIME_DIR"], name) for name in ("out", "err"))
    with out.open("w") as stdout, err.open("w") as stderr:
        command = [sys.executable, "-m", "streamd", "dictate", "--language", "en", *arguments]
        process = await asyncio.create_subprocess_exec(*command, env=os.environ | desk, stdout=stdout, stderr=stderr)
    try:
        await eventually(lambda: any(word in err.read_text() for word in ("listening to", "on standby;", "error")))
        assert "error" not in err.read_text()
        yield process, out.read_text, err.read_text
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()
