"""The driver's threads, timers and failures, on the scripted model."""

import asyncio
import gc
import os
import sys
import threading
import time
import weakref
from contextlib import asynccontextmanager

import pytest
from rig import Guarded, script, scripted, talk
from support import pcm

from streamd import Done, Engine, Final, Revision, Settings, StreamdError
from streamd.audio.pcm import AudioFormat
from streamd.engine import driver as driver_module
from streamd.engine.driver import Driver
from streamd.engine.stream.options import Passes, StreamOptions
from streamd.engine.stream.state import MAX_UNREAD_EVENTS
from streamd.models.scripted import voice

WORDS = script(6)
TWO_PASSES = Settings(refine_model="larger")


class Hooked(Guarded):
    """It calls `hook` with each batch's first state, on the worker, before the step."""

    def __init__(self, hook):
        super().__init__()
        self._hook = hook

    def step(self, batch, threads=1):
        self._hook(batch[0][0])
        return super().step(batch, threads)


def raising(error):
    def hook(*_):
        raise error

    return hook


@asynccontextmanager
async def running(model=None, settings=None, **options):
    driver = Driver(scripted(model, max_batch=1), settings or Settings(), **options)
    try:
        yield driver
    finally:
        await driver.close()


async def heard(stream, kind=Final):
    async with stream:
        await stream.send(pcm(talk(WORDS)))
        await stream.end()
        events = [event async for event in stream]
    assert events[-1] == Done()
    return " ".join(event.text for event in events if isinstance(event, kind)).split()


async def test_a_failed_step_ends_only_its_own_streams():
    def fail_in_german(state):
        if state.language == "de":
            raise MemoryError

    async with running(Hooked(fail_in_german)) as driver:
        runs = [heard(driver.open(AudioFormat(), StreamOptions(language))) for language in ("de", "en")]
        failed, fine = await asyncio.gather(*runs, return_exceptions=True)
        assert (failed.code, fine) == ("model_failed", WORDS)
        assert not driver.failure.done()


@pytest.mark.parametrize(("how", "reason"), [("dies", "SystemExit"), ("hangs", "a model step has run for")])
async def test_a_lost_worker_ends_the_engine(monkeypatch, how, reason):
    released = threading.Event()
    hook = raising(SystemExit())
    if how == "hangs":
        monkeypatch.setattr(driver_module, "HUNG_S", 2)
        hook = lambda _: released.wait(60)  # noqa: E731
    async with running(Hooked(hook)) as driver:
        speaking, idle = driver.open(AudioFormat()), driver.open(AudioFormat())
        with pytest.raises(StreamdError, match=f"worker was lost .{reason}"):
            await heard(speaking)
        with pytest.raises(StreamdError, match="worker was lost"):
            await anext(idle)
        assert driver.failure.done()
    released.set()


async def test_a_suspended_process_does_not_take_its_worker_for_hung(monkeypatch):
    def jump_an_hour(_):
        monkeypatch.setattr(loop, "time", lambda: time.monotonic() + 3_600)
        loop.call_soon_threadsafe(lambda: None)
        time.sleep(0.1)

    loop = asyncio.get_running_loop()
    async with running(Hooked(jump_an_hour)) as driver:
        assert await heard(driver.open(AudioFormat(), StreamOptions(partials=False))) == WORDS


async def test_a_finished_stream_is_freed_without_the_garbage_collector():
    gc.disable()
    try:
        async with running() as driver:
            stream = driver.open(AudioFormat())
            state = weakref.ref(stream._state)
            await heard(stream)
            del stream
            await heard(driver.open(AudioFormat()))
            assert state() is None
    finally:
        gc.enable()


async def test_audio_that_stops_in_mid_sentence_gets_its_final():
    async with running() as driver, driver.open(AudioFormat()) as stream:
        await stream.send(pcm(voice(WORDS)))
        while not isinstance(event := await anext(stream), Final):
            pass
        assert event.text.split() == WORDS


async def test_a_reader_that_is_behind_pauses_its_sender_and_loses_nothing():
    async def flush_often():
        for _ in range(MAX_UNREAD_EVENTS + 500):
            await stream.flush()
        await stream.end()

    async with running() as driver, driver.open(AudioFormat()) as stream:
        sending = asyncio.create_task(flush_often())
        while len(stream._state.events) < MAX_UNREAD_EVENTS:
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.1)
        assert not sending.done()
        assert len([event async for event in stream]) == MAX_UNREAD_EVENTS + 501
        await sending


@pytest.mark.parametrize(
    "second",
    [
        raising(OSError("no such model")),
        lambda _: scripted(Hooked(raising(MemoryError()))),
        lambda _: scripted(Hooked(raising(SystemExit()))),
    ],
    ids=["loading", "step", "worker"],
)
async def test_captions_go_on_when_the_larger_model_fails(second):
    async with running(settings=TWO_PASSES, second=second) as driver:
        for _ in range(2):
            assert await heard(driver.open(AudioFormat(), StreamOptions(passes=Passes.BOTH))) == WORDS
        assert not driver.failure.done()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has a priority for each thread")
async def test_the_larger_model_runs_at_a_lower_priority():
    first, second = set(), set()
    larger = scripted(Hooked(lambda _: second.add(os.nice(0))))
    async with running(Hooked(lambda _: first.add(os.nice(0))), TWO_PASSES, second=lambda _: larger) as driver:
        await heard(driver.open(AudioFormat(), StreamOptions(passes=Passes.BOTH)))
    assert (first, second) == ({os.nice(0)}, {min(os.nice(0) + 10, 19)})


async def test_the_public_api_gives_revisions_or_the_larger_models_text():
    capitals = [word.upper() for word in WORDS]
    async with Engine(Settings(model="scripted", refine_model="scripted?upper=true")) as engine:
        assert await heard(engine.open(), Final | Revision) == WORDS
        assert await heard(engine.open(revisions=True), Final | Revision) == WORDS + capitals
        assert await heard(engine.open(partials=False), Final | Revision) == capitals


async def test_an_engine_whose_larger_model_is_missing_does_not_start():
    with pytest.raises(StreamdError, match="neither a folder"):
        async with Engine(Settings(model="scripted", refine_model="./nowhere")):
            pass
