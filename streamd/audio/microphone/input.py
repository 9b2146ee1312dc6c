"""A microphone as 16 kHz mono samples, which goes on through zeros, overruns and an unplugged cable."""

import asyncio
import json
import logging
import sys
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from streamd.audio import SAMPLE_RATE, Floats
from streamd.audio.microphone import capture
from streamd.audio.pcm import AudioFormat, PcmDecoder
from streamd.errors import DeviceError, StreamdError

log = logging.getLogger(__name__)

_OPEN_S, _SILENT_S, _RETRY_S = 8, 2.5, 1
_MAX_WAITING_SAMPLES = 60 * SAMPLE_RATE
_ZEROS_AT_FIRST_S, _ZEROS_LATER_S = 3, 30  # A noise gate gives zeros between sentences too.
_LEAST_LOST_S = 0.01
_RECOUNT_S = 60  # Audio is counted against the clock afresh this often, or the drift between the two would add up.
_GONE = "the microphone has stopped; check its cable and the sound server"


@dataclass(frozen=True)
class Dropout:
    seconds: float


def _samples_in(item: Floats | Dropout | None) -> int:
    return len(item) if isinstance(item, np.ndarray) else 0


class _Recorder:
    """One run of `capture`."""

    def __init__(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdin and process.stdout
        self.process, self.input, self._output = process, process.stdin, process.stdout

    @classmethod
    async def start(cls) -> Self:
        pipe, nowhere = asyncio.subprocess.PIPE, asyncio.subprocess.DEVNULL
        command = [sys.executable, "-P", capture.__file__]
        return cls(await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe, stderr=nowhere))

    def tell(self, request: str | None) -> None:
        self.input.write(json.dumps(request).encode() + b"\n")

    async def read(self, patience_s: float) -> tuple[bytes, bytes]:
        try:
            async with asyncio.timeout(patience_s):
                kind, size = capture.HEADER.unpack(await self._output.readexactly(capture.HEADER.size))
                payload = await self._output.readexactly(size)
        except (TimeoutError, EOFError):
            raise DeviceError(_GONE) from None
        if kind == capture.FAILED:
            raise DeviceError(payload.decode())
        return kind, payload

    def kill(self) -> None:
        with suppress(ProcessLookupError):
            self.process.kill()
        self.input.close()


async def list_devices() -> list[dict[str, Any]]:
    recorder = await _Recorder.start()
    try:
        recorder.tell(None)
        return list(json.loads((await recorder.read(_OPEN_S))[1]))
    finally:
        recorder.kill()
        await recorder.process.wait()


class Microphone:
    """`open` it, `read` until None, which follows `close`, and open it again as often as needed."""

    def __init__(self, device: str) -> None:
        self._device, self.name = device, ""
        self._spare: _Recorder | None = None
        self._recorder: _Recorder | None = None
        self._task: asyncio.Task[None] | None = None
        self._waiting: deque[Floats | Dropout | None] = deque()
        self._waiting_samples, self._limit_samples = 0, _MAX_WAITING_SAMPLES
        self._heard_at_s = 0.0
        self._arrived, self._closing = asyncio.Event(), asyncio.Event()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._task:
            self._task.cancel()
        for recorder in filter(None, (self._spare, self._recorder)):
            recorder.kill()
            await recorder.process.wait()

    async def prepare(self) -> None:
        """Do all that can be done ahead of `open`. The device stays closed."""
        self._spare = self._spare or await _Recorder.start()

    async def open(self) -> None:
        """Returns once audio flows. Raises `DeviceError`."""
        if self._task and not self._closing.is_set():
            return
        if self._task:
            await self._task
        self._waiting.clear()
        self._waiting_samples = 0
        self._closing.clear()
        self._task = None
        try:
            decoder = await self._connect(self._spare) if self._spare else None
        except DeviceError:
            decoder = None  # The spare knows only the devices that were there when it started.
        self._task = asyncio.create_task(self._run(decoder or await self._connect(await _Recorder.start())))

    def close(self) -> None:
        self._closing.set()
        if self._recorder:
            self._recorder.input.close()

    def beep(self) -> None:
        if self._recorder and not self._closing.is_set():
            self._recorder.tell("cue")

    def keep_only(self, seconds: float | None) -> None:
        """Hold just this much of the latest audio, as a pre-roll. None holds all until it is read."""
        self._limit_samples = _MAX_WAITING_SAMPLES if seconds is None else round(seconds * SAMPLE_RATE)

    def interrupt(self) -> None:
        """Make `read` give None after the audio so far, with the device still open."""
        self._put(None)

    async def read(self) -> Floats | Dropout | None:
        while not self._waiting:
            self._arrived.clear()
            await self._arrived.wait()
        item = self._waiting.popleft()
        self._waiting_samples -= _samples_in(item)
        return item

    def _put(self, item: Floats | Dropout | None) -> None:
        self._waiting.append(item)
        self._waiting_samples += _samples_in(item)
        lost_s = 0.0
        while self._waiting_samples > self._limit_samples and isinstance(item, np.ndarray):
            oldest = self._waiting.popleft()
            self._waiting_samples -= _samples_in(oldest)
            lost_s += oldest.seconds if isinstance(oldest, Dropout) else _samples_in(oldest) / SAMPLE_RATE
        if lost_s and self._limit_samples == _MAX_WAITING_SAMPLES:
            self._waiting.appendleft(Dropout(lost_s))
        self._arrived.set()

    async def _connect(self, recorder: _Recorder) -> PcmDecoder:
        self._spare, self._recorder = None, recorder
        try:
            recorder.tell(self._device)
            device = json.loads((await recorder.read(_OPEN_S))[1])
            self.name, decoder = device["name"], PcmDecoder(AudioFormat(device["rate"], "f32le", device["channels"]))
            self._put(decoder.push((await recorder.read(_OPEN_S))[1]))
        except BaseException:
            recorder.kill()
            raise
        return decoder

    async def _run(self, decoder: PcmDecoder | None) -> None:
        lost_at_s = 0.0
        while True:
            try:
                if decoder is None:
                    decoder = await self._connect(await _Recorder.start())
                    self._waiting.insert(-1, Dropout(time.monotonic() - lost_at_s))
                    log.warning("the microphone is back")
                await self._listen(decoder)
            except StreamdError as error:
                if decoder:
                    self._put(decoder.push(b"", drain=True))
                if decoder and not self._closing.is_set():
                    log.warning("%s. Listening goes on when it returns", error)
                    lost_at_s = self._heard_at_s
            assert self._recorder
            self._recorder.kill()
            decoder = None
            with suppress(TimeoutError):
                await asyncio.wait_for(self._closing.wait(), _RETRY_S)
                self._put(None)
                return

    async def _listen(self, decoder: PcmDecoder) -> None:
        """Until the recorder ends or fails, either of which raises."""
        assert self._recorder
        self._heard_at_s = began_s = time.monotonic()
        zeros_until_s, accounted_s = began_s + _ZEROS_AT_FIRST_S, 0.0
        while True:
            kind, payload = await self._recorder.read(_SILENT_S)
            self._heard_at_s = now_s = time.monotonic()
            if kind == capture.OVERRUN:
                # The driver does not say how much was lost, so the clock must.
                self._put(lost := Dropout(max(_LEAST_LOST_S, now_s - began_s - accounted_s)))
                accounted_s += lost.seconds
                continue
            accounted_s += len(payload) / decoder.format.bytes_per_second
            if accounted_s > _RECOUNT_S:
                began_s, accounted_s = now_s, 0.0
            self._put(decoder.push(payload))
            if payload.strip(b"\0") and zeros_until_s:
                zeros_until_s = now_s + _ZEROS_LATER_S
            elif zeros_until_s and now_s > zeros_until_s:
                zeros_until_s = 0
                log.warning(
                    "%s gives only zeros; unmute it, allow microphone access, or choose another --device", self.name
                )
