"""Takes inputs through the engine, several at a time. What is printed comes in their order."""

import asyncio
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, AsyncExitStack, closing, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

from tqdm import tqdm

from streamd import RemoteStream, Stream
from streamd.audio import SAMPLE_RATE, Floats
from streamd.audio.containers import Recording, gathered
from streamd.audio.leakage import LeakageFilter
from streamd.cli.files.improved import Improved
from streamd.cli.files.inputs import MAX_FILE_CHANNELS, MAX_PIPE_CHANNELS, STDIN, Input
from streamd.cli.files.progress import RunProgress
from streamd.cli.files.targets import Targets
from streamd.cli.options import complain
from streamd.cli.results import TranscriptFile
from streamd.cli.streams import Opener
from streamd.engine.threads import Workers, in_background
from streamd.errors import AudioError, ModelError
from streamd.events import Final, Revision, Speakers
from streamd.logs import printable
from streamd.text.channels import Merger, channel_name
from streamd.text.formats import Format, Transcript

_FILE_FRAME_S = 1.0
_PIPE_FRAME_S = 0.04  # A pipe may be live, so its audio is passed on as it comes.

_Streams = list[Stream | RemoteStream]


@dataclass(frozen=True)
class RunPlan:
    inputs: Sequence[Input]
    targets: dict[Input, Targets]  # An input that has none is printed.
    printed_kind: Format
    track: int | None
    split_channels: bool
    skip_existing: bool
    at_once: int
    channel_names: Sequence[str] = ()
    has_labels: bool = False


async def run(opener: AbstractAsyncContextManager[Opener], plan: RunPlan) -> int:
    """Returns the exit status."""
    async with opener as open_stream:
        with closing(RunProgress(plan.inputs)) as progress:
            work = _Run(plan, open_stream, progress)
            await _together([asyncio.create_task(work.take_inputs()) for _ in range(plan.at_once)])
            return work.status


async def _together(tasks: list[asyncio.Task[None]]) -> None:
    """The first failure cancels the rest, and is raised as it is."""
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


class _Run:
    def __init__(self, plan: RunPlan, open_stream: Opener, progress: RunProgress) -> None:
        self.status = 0
        self._plan, self._open_stream, self._progress = plan, open_stream, progress
        self._waiting = enumerate(plan.inputs)
        self._open: set[int] = set()  # The numbers of the inputs that are under way.
        self._finished = asyncio.Condition()

    async def take_inputs(self) -> None:
        for number, given in self._waiting:
            self._open.add(number)
            try:
                await self._transcribe(number, given)
            except BrokenPipeError:
                raise  # The reader has gone, and Click leaves quietly.
            except (AudioError, ModelError, OSError) as error:
                await self._wait_to_print(number)
                culprit = getattr(error, "filename", None) or ("standard input" if given.name == STDIN else given.name)
                complain(f"{culprit}: {error.strerror if isinstance(error, OSError) else error}")
                self.status = 1
            self._progress.finish(given)
            self._open.remove(number)
            async with self._finished:
                self._finished.notify_all()

    async def _wait_to_print(self, number: int) -> None:
        """A fault in an input whose result is a file need not wait, and so hold up the inputs after it."""
        async with self._finished:
            await self._finished.wait_for(lambda: bool(self._plan.targets) or number == min(self._open))

    async def _transcribe(self, number: int, given: Input) -> None:
        plan = self._plan
        async with AsyncExitStack() as stack:
            file = stack.enter_context(_opened(given.name))
            recording = await in_background(lambda: Recording(file, track=plan.track))
            channels = recording.channels if plan.split_channels else 1
            if channels > (most := MAX_FILE_CHANNELS if file.seekable() else MAX_PIPE_CHANNELS):
                raise AudioError(f"it has {channels} channels, and at most {most} can be split from this kind of input")
            if len(plan.channel_names) > channels:
                raise AudioError(f"it has {channels} channels, and --channel-name names {len(plan.channel_names)}")
            # An incomplete text under the result's name would later be passed over as a finished one.
            whole_only = plan.skip_existing or given.folder is not None
            transcripts: list[Transcript | TranscriptFile] = [
                stack.enter_context(
                    TranscriptFile(path, kind, given.name, live=not file.seekable(), whole_only=whole_only)
                )
                for kind, path in plan.targets.get(given, {}).items()
            ]
            streams = []
            improves = plan.has_labels and file.seekable()  # A pipe may be live, so its text cannot wait.
            names = [*plan.channel_names, *[None] * (channels - len(plan.channel_names))]
            for channel, name in enumerate(names):
                mic = (name or channel_name(channel)) if plan.split_channels else None
                streams.append(stream := self._open_stream(mic=mic, revisions=improves))
                await stack.enter_async_context(stream)
            frame_s = _FILE_FRAME_S if file.seekable() else _PIPE_FRAME_S
            feeding = asyncio.create_task(
                _feed(recording, streams, frame_s, lambda seconds: self._progress.advance(given, seconds))
            )
            stack.callback(feeding.cancel)
            if not transcripts:
                await self._wait_to_print(number)  # The streams hold their finals meanwhile.
                transcripts.append(stack.enter_context(self._printed(given)))
            await _write(streams, transcripts, names if plan.split_channels else [], improves=improves)
            await feeding

    def _printed(self, given: Input) -> AbstractContextManager[Transcript]:
        with tqdm.external_write_mode():
            if self._plan.printed_kind == "text" and (len(self._plan.inputs) > 1 or given.folder):
                print(f"==> {printable(given.name)} <==")
            return closing(Transcript(sys.stdout, self._plan.printed_kind, given.name))


def _opened(name: str) -> AbstractContextManager[IO[bytes]]:
    return nullcontext(sys.stdin.buffer) if name == STDIN else Path(name).open("rb")


async def _write(
    streams: _Streams, transcripts: list[Transcript | TranscriptFile], names: list[str | None], *, improves: bool
) -> None:
    """If a stream fails, the finals that had arrived are still written. Split channels each have a place in `names`."""
    merger = Merger(len(streams))

    def write(finals: list[Final]) -> None:
        with tqdm.external_write_mode():
            for final in finals:
                for transcript in transcripts:
                    transcript.add(final)

    def add(channel: int, final: Final) -> None:
        write(merger.add(replace(final, channel=channel, speaker_name=names[channel]) if names else final))

    async def follow(channel: int) -> None:
        improved = Improved()
        try:
            async for event in streams[channel]:
                if improves and isinstance(event, Final | Revision | Speakers):
                    improved.take(event)
                elif isinstance(event, Final):
                    add(channel, event)
        finally:
            for final in improved.finals():
                add(channel, final)
            write(merger.finish(channel))

    await _together([asyncio.create_task(follow(channel)) for channel in range(len(streams))])


async def _feed(recording: Recording, streams: _Streams, frame_s: float, advance: Callable[[float], None]) -> None:
    """A fault in the file still ends the streams normally, so that the text before it comes out."""

    def read() -> Iterator[Floats]:
        leakage = LeakageFilter(len(streams))
        # The recording is closed here, on the thread that may be reading it.
        with recording:
            audio = recording.separate() if len(streams) > 1 else recording
            for block in gathered(audio, round(frame_s * SAMPLE_RATE)):
                yield leakage.filtered(block.reshape(len(block), -1))

    blocks, reader = read(), Workers(1, "streamd-file")
    try:
        while (block := await reader.submit(lambda: next(blocks, None))) is not None:
            for stream, samples in zip(streams, block.T, strict=True):
                await stream.send(samples.tobytes())
            advance(len(block) / SAMPLE_RATE)
    except Exception:
        await _end(streams)
        raise
    else:
        await _end(streams)
    finally:
        reader.close()


async def _end(streams: _Streams) -> None:
    for stream in streams:
        await stream.end()
