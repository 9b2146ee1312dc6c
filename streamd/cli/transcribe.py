"""`streamd transcribe`"""

import asyncio
import math
import sys
from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager, AsyncExitStack, closing, nullcontext
from dataclasses import dataclass, replace
from os.path import realpath
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import click
from tqdm import tqdm

from streamd.cli.options import complain, fillers_option, server_option, settings_from, shared_options
from streamd.cli.results import TranscriptFile
from streamd.cli.streams import Opener, stream_opener
from streamd.errors import AudioError, ModelError
from streamd.events import Final
from streamd.logs import printable
from streamd.text.channels import Merger
from streamd.text.formats import SUFFIXES, Format, Transcript

if TYPE_CHECKING:
    from streamd import RemoteStream, Stream
    from streamd.audio.containers import Recording

_BAR = "{desc}: {percentage:3.0f}%|{bar}| {n:.0f}/{total:.0f} s [{elapsed}<{remaining}]"
_COUNTER = "{desc}: {n:.0f} s [{elapsed}]"
_FILE_FRAME_S = 1.0
_PIPE_FRAME_S = 0.04  # A pipe may be live, so its audio is passed on as it comes.
_MAX_FILE_CHANNELS = 64
_MAX_PIPE_CHANNELS = 8  # A pipe cannot be looked into beforehand, so the engine makes room for this many.

track_option = click.option(
    "--track", type=click.IntRange(0), metavar="N", help="An audio track, counted from 0.  [default: the marked one]"
)


@dataclass(frozen=True)
class _Input:
    """One input, and how to write its result. Without a `target`, that goes to standard output."""

    name: str
    target: Path | None
    kind: Format
    track: int | None
    split_channels: bool
    titled: bool


@click.command("transcribe")
@click.argument("files", nargs=-1, required=True)
@click.option("--format", "kind", type=click.Choice(list(SUFFIXES)), default="text", show_default=True)
@click.option("--output-dir", type=click.Path(file_okay=False, path_type=Path), help="Write a file for each input.")
@track_option
@click.option("--split-channels", is_flag=True, help="Transcribe each channel by itself, and name it in the result.")
@fillers_option
@server_option
@click.option("--room", metavar="NAME", help="Publish to this room of --server.")
@shared_options
def command(
    files: tuple[str, ...],
    kind: Format,
    output_dir: Path | None,
    track: int | None,
    split_channels: bool,
    server: str | None,
    room: str | None,
    **flags: Any,
) -> int:
    """Transcribe audio or video FILES; - reads standard input."""
    if room is not None and not server:
        raise click.UsageError("--room needs --server")
    if room is not None and split_channels:
        raise click.UsageError("a room has one speaker, so --room cannot be used with --split-channels")
    if not output_dir and len(files) > 1 and kind in ("srt", "vtt"):
        raise click.UsageError("subtitles for several files need --output-dir")
    targets = _targets(files, output_dir, kind) if output_dir else {}
    inputs = [_Input(name, targets.get(name), kind, track, split_channels, titled=len(files) > 1) for name in files]
    streams = max(_channels(name, track) for name in files) if split_channels else 1
    partials = room is not None  # A room's viewers want them.
    opener = stream_opener(settings_from(flags), server, partials=partials, room=room, streams=streams)
    return asyncio.run(_transcribe_all(opener, inputs))


def _targets(files: tuple[str, ...], folder: Path, kind: Format) -> dict[str, Path]:
    targets = {name: folder / (("stdin" if name == "-" else Path(name).stem) + SUFFIXES[kind]) for name in files}
    if len(set(targets.values())) < len(files):
        raise click.UsageError("two inputs have one name, so one result would overwrite the other; rename one")
    if inputs := set(map(realpath, files)) & set(map(realpath, targets.values())):
        raise click.UsageError(f"a result would overwrite the input {min(inputs)}; choose another --output-dir")
    return targets


def _channels(name: str, track: int | None) -> int:
    """How many streams an input will need. Any fault in it is reported later, when its turn comes."""
    from streamd.audio.containers import Recording

    try:
        if name == "-" or not Path(name).is_file():
            return _MAX_PIPE_CHANNELS
        with Path(name).open("rb") as file, Recording(file, track=track) as recording:
            return min(recording.channels, _MAX_FILE_CHANNELS)
    except (AudioError, OSError):
        return 1


async def _transcribe_all(opener: AbstractAsyncContextManager[Opener], inputs: list[_Input]) -> int:
    status = 0
    async with opener as open_stream:
        for given in inputs:
            try:
                await _transcribe(open_stream, given)
            except BrokenPipeError:
                raise  # The reader has gone, and Click leaves quietly.
            except (AudioError, ModelError, OSError) as error:
                culprit = getattr(error, "filename", None) or ("standard input" if given.name == "-" else given.name)
                complain(f"{culprit}: {error.strerror if isinstance(error, OSError) else error}")
                status = 1
    return status


async def _transcribe(open_stream: Opener, given: _Input) -> None:
    from streamd.audio.containers import Recording
    from streamd.engine.threads import in_background

    async with AsyncExitStack() as stack:
        file = stack.enter_context(_input(given.name))
        recording = await in_background(lambda: Recording(file, track=given.track))
        channels = recording.channels if given.split_channels else 1
        if channels > (most := _MAX_FILE_CHANNELS if file.seekable() else _MAX_PIPE_CHANNELS):
            raise AudioError(f"it has {channels} channels, and at most {most} can be split from this kind of input")
        transcript = stack.enter_context(_output(given, live=not file.seekable()))
        total = recording.duration_s if file.seekable() else None
        title = printable(Path(given.name).name)
        bar = stack.enter_context(
            tqdm(total=total, desc=title, bar_format=_BAR if total else _COUNTER, leave=False, disable=None)
        )
        streams = []
        for _ in range(channels):
            streams.append(stream := open_stream())
            await stack.enter_async_context(stream)
        frame_s = _FILE_FRAME_S if file.seekable() else _PIPE_FRAME_S
        feeding = asyncio.create_task(_feed(recording, streams, bar, frame_s))
        stack.callback(feeding.cancel)
        await _write(streams, transcript, name_channels=given.split_channels)
        await feeding


def _input(name: str) -> AbstractContextManager[IO[bytes]]:
    return nullcontext(sys.stdin.buffer) if name == "-" else Path(name).open("rb")


def _output(given: _Input, *, live: bool) -> AbstractContextManager[Transcript | TranscriptFile]:
    if given.target:
        return TranscriptFile(given.target, given.kind, given.name, live=live)
    if given.titled and given.kind == "text":
        print(f"==> {printable(given.name)} <==")
    return closing(Transcript(sys.stdout, given.kind, given.name))


async def _write(
    streams: "list[Stream | RemoteStream]", transcript: Transcript | TranscriptFile, *, name_channels: bool
) -> None:
    """If a stream fails, the finals that had arrived are still written."""
    merger = Merger(len(streams))

    def write(finals: list[Final]) -> None:
        with tqdm.external_write_mode():
            for final in finals:
                transcript.add(final)

    async def follow(channel: int) -> None:
        try:
            async for event in streams[channel]:
                if isinstance(event, Final):
                    write(merger.add(replace(event, channel=channel) if name_channels else event))
        finally:
            write(merger.finish(channel))

    followers = [asyncio.create_task(follow(channel)) for channel in range(len(streams))]
    try:
        await asyncio.gather(*followers)
    finally:
        for follower in followers:
            follower.cancel()
        await asyncio.gather(*followers, return_exceptions=True)


async def _feed(
    recording: "Recording", streams: "list[Stream | RemoteStream]", bar: "tqdm[Any]", frame_s: float
) -> None:
    """A fault in the file still ends the streams normally, so that the text before it comes out."""
    from streamd.audio import SAMPLE_RATE, Floats
    from streamd.audio.containers import gathered
    from streamd.engine.threads import Workers

    def read() -> Iterator[Floats]:
        # The recording is closed here, on the thread that may be reading it.
        with recording:
            yield from gathered(recording.separate() if len(streams) > 1 else recording, round(frame_s * SAMPLE_RATE))

    blocks, reader = read(), Workers(1, "streamd-file")
    try:
        while (block := await reader.submit(lambda: next(blocks, None))) is not None:
            for stream, samples in zip(streams, block.reshape(len(block), -1).T, strict=True):
                await stream.send(samples.tobytes())
            bar.update(min(len(block) / SAMPLE_RATE, (bar.total or math.inf) - bar.n))
    except Exception:
        await _end(streams)
        raise
    else:
        await _end(streams)
    finally:
        reader.close()


async def _end(streams: "list[Stream | RemoteStream]") -> None:
    for stream in streams:
        await stream.end()
