"""Records from PortAudio, in a process of its own.

PortAudio can hang or abort when a device vanishes, sees new devices only when it starts, and writes to
standard error. Here that costs nothing, and no model step can hold up the callback.

It reads one line, a JSON request, and answers with records: a kind, a length and a payload.
The end of its input ends the recording.
"""

import json
import math
import os
import queue
import signal
import struct
import sys
import threading
import time
from contextlib import suppress
from typing import Any

HEADER = struct.Struct("<cI")
DEVICES, OPENED, AUDIO, OVERRUN, FAILED = b"D", b"O", b"A", b"G", b"F"

_BLOCK_S = 0.032
_QUEUED_BLOCKS = 320
_BLOCKS_A_RECORD = 3  # Waking the other process is most of the cost of listening.
_VIRTUAL_CHANNELS = 32  # Sound servers claim this many or more, whatever is behind them.
_MAX_TAIL_S = 0.2
_BEEP_S, _BEEP_HZ, _BEEP_LEVEL = 0.05, 880, 0.08


def _write(kind: bytes, payload: bytes) -> None:
    sys.stdout.buffer.write(HEADER.pack(kind, len(payload)) + payload)
    sys.stdout.buffer.flush()


def _inputs(sounddevice: Any) -> list[dict[str, Any]]:
    return [
        {
            "number": each["index"],
            "name": each["name"],
            "system": sounddevice.query_hostapis(each["hostapi"])["name"],
            "rate": round(each["default_samplerate"]),
            "channels": 2 if each["max_input_channels"] >= _VIRTUAL_CHANNELS else each["max_input_channels"],
            "default": each["index"] == sounddevice.default.device[0],
        }
        for each in sounddevice.query_devices()
        if each["max_input_channels"]
    ]


def choose(devices: list[dict[str, Any]], wanted: str) -> dict[str, Any]:
    """By number, by name, by part of a name, or the default. Raises `LookupError`."""
    name = wanted.casefold()
    found = [each for each in devices if name in (str(each["number"]), each["name"].casefold())]
    found = found or [each for each in devices if name in each["name"].casefold() and not name.isdecimal()]
    if not found:
        raise LookupError(f"no microphone {f'matches {wanted!r}' if wanted else 'was found'}")
    # Windows lists one device under each of its audio systems.
    found = [each for each in found if each["system"] == found[0]["system"]] if wanted else found
    if wanted and len(found) > 1:
        raise LookupError(f"{wanted!r} matches {' and '.join(repr(each['name']) for each in found)}")
    return next((each for each in found if each["default"]), found[0])


def _beep(sounddevice: Any) -> None:
    with suppress(Exception), sounddevice.RawOutputStream(channels=1, dtype="float32", latency="low") as out:
        count = int(out.samplerate * _BEEP_S)
        step = 2 * math.pi * _BEEP_HZ / out.samplerate
        shape = (math.sin(math.pi * n / count) * math.sin(step * n) for n in range(count))
        out.write(struct.pack(f"{count}f", *(_BEEP_LEVEL * each for each in shape)))


def _record(sounddevice: Any, device: dict[str, Any]) -> None:
    blocks: queue.Queue[tuple[bytes, bool] | None] = queue.Queue(_QUEUED_BLOCKS)
    overrun = False

    def callback(data: Any, _frames: int, _time: Any, status: Any) -> None:
        nonlocal overrun
        try:
            blocks.put_nowait((bytes(data), overrun or status.input_overflow))
            overrun = False
        except queue.Full:
            overrun = True

    rate, channels = device["rate"], device["channels"]
    stream = sounddevice.RawInputStream(
        rate, round(rate * _BLOCK_S), device["number"], channels, "float32", latency=2 * _BLOCK_S, callback=callback
    )

    def obey() -> None:
        while sys.stdin.readline():  # Each further line asks for the beep.
            threading.Thread(target=_beep, args=[sounddevice], daemon=True).start()
        time.sleep(min(stream.latency, _MAX_TAIL_S))  # The last word is still on its way through the driver.
        blocks.put(None)

    stream.start()
    _write(OPENED, json.dumps(device).encode())
    threading.Thread(target=obey, daemon=True).start()
    held: list[bytes] = []
    for number, (data, after_overrun) in enumerate(iter(blocks.get, None)):
        if after_overrun:
            _write(OVERRUN, b"")
        held.append(data)
        if number % _BLOCKS_A_RECORD == 0:
            _write(AUDIO, b"".join(held))
            held.clear()
    _write(AUDIO, b"".join(held))


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C finishes the sentence, so recording must outlast it.
    try:
        import sounddevice
    except OSError:
        remedy = "install it: apt install libportaudio2, dnf install portaudio, or pacman -S portaudio"
        _write(FAILED, f"PortAudio is missing; {remedy}".encode())
        return
    if not (line := sys.stdin.readline()):
        return
    try:
        if (wanted := json.loads(line)) is None:
            _write(DEVICES, json.dumps(_inputs(sounddevice)).encode())
        else:
            _record(sounddevice, choose(_inputs(sounddevice), wanted))
    except LookupError as error:
        _write(FAILED, f"{error}; plug one in, or see streamd devices".encode())
    except sounddevice.PortAudioError as error:
        remedy = "check that it is plugged in and free, and that the sound server runs"
        _write(FAILED, f"cannot open the microphone ({error.args[0]}); {remedy}".encode())


if __name__ == "__main__":
    with suppress(BrokenPipeError):
        main()
    os._exit(0)  # Closing a stream whose device has gone can block for ever.
