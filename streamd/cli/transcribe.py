"""`streamd transcribe`"""

import asyncio
from pathlib import Path
from typing import Any, Literal, cast

import click

from streamd.cli.options import complain, fillers_option, numerals_option, server_option, settings_from, shared_options
from streamd.cli.streams import stream_opener
from streamd.errors import AudioError
from streamd.text.formats import SUFFIXES, Format

_STREAMS_PER_CORE = 2  # One is being read or written while the model has the other.
_MOST_STREAMS = 16

track_option = click.option(
    "--track", type=click.IntRange(0), metavar="N", help="An audio track, counted from 0.  [default: the marked one]"
)


def _speakers(_: click.Context, __: click.Parameter, text: str | None) -> int | str | None:
    if text in (None, "auto"):
        return text
    if not (text and text.isdecimal()):
        raise click.BadParameter("give auto, or the number of people who speak")
    return int(text)


@click.command("transcribe")
@click.argument("files", nargs=-1, required=True)
@click.option(
    "--format",
    "formats",
    type=click.Choice([*SUFFIXES, "txt"]),
    multiple=True,
    default=["text"],
    help="Repeat it for more, with --output-dir.  [default: text]",
)
@click.option("--output-dir", type=click.Path(file_okay=False, path_type=Path), help="Write a file for each input.")
@click.option("--skip-existing", is_flag=True, help="Pass over finished results, to go on with a run that stopped.")
@track_option
@click.option("--split-channels", is_flag=True, help="Transcribe each channel by itself, and name it in the result.")
@click.option(
    "--channel-name",
    "channel_names",
    metavar="NAME",
    multiple=True,
    help="Name the next of the split channels. Repeat it for each.",
)
@click.option("--speakers", metavar="auto|N", callback=_speakers, help="Label who speaks, by voice.")
@fillers_option
@numerals_option
@server_option
@click.option("--room", metavar="NAME", help="Publish to this room of --server.")
@shared_options
def command(
    files: tuple[str, ...],
    formats: tuple[str, ...],
    output_dir: Path | None,
    skip_existing: bool,
    track: int | None,
    split_channels: bool,
    channel_names: tuple[str, ...],
    speakers: int | Literal["auto"] | None,
    server: str | None,
    room: str | None,
    **flags: Any,
) -> int:
    """Write the text or the subtitles of recordings.

    FILES are audio or video files, or folders of them; - reads standard input.
    """
    from streamd.cli.files.inputs import find_inputs
    from streamd.cli.files.run import RunPlan, run
    from streamd.cli.files.targets import find_targets, unfinished
    from streamd.engine.stream.options import StreamOptions
    from streamd.runtime.cores import usable_cores
    from streamd.text.speakers import checked_name

    kinds = list(dict.fromkeys(cast(Format, "text" if name == "txt" else name) for name in formats))
    if room is not None and not server:
        raise click.UsageError("--room needs --server")
    if channel_names and not split_channels:
        raise click.UsageError("--channel-name needs --split-channels")
    if len(set(names := [checked_name(name) for name in channel_names])) < len(names):
        raise click.UsageError("each --channel-name must be different")
    if "rttm" in kinds and speakers is None and not split_channels:
        speakers = "auto"  # The format holds nothing else.
    StreamOptions(speakers=speakers).check_speakers()
    if not output_dir and len(kinds) > 1:
        raise click.UsageError("several formats need --output-dir")
    if not output_dir and skip_existing:
        raise click.UsageError("--skip-existing needs --output-dir")
    settings = settings_from(flags)

    unreadable: list[OSError] = []
    inputs = list(find_inputs(files, track, unreadable.append))
    for error in unreadable:
        complain(f"{error.filename}: {error.strerror}")
    if not inputs and not unreadable:
        raise AudioError(f"there are no recordings in {', '.join(files)}")
    if not output_dir and len(inputs) > 1 and kinds[0] in ("srt", "vtt"):
        raise click.UsageError("subtitles for several files need --output-dir")
    targets = {}
    if output_dir:
        targets = find_targets(inputs, output_dir, kinds)
        targets = unfinished(targets) if skip_existing else targets
        inputs = list(targets)
    status = 1 if unreadable else 0
    if not inputs:
        return status

    channels = max(given.channels for given in inputs) if split_channels else 1
    streams = min(_STREAMS_PER_CORE * (settings.threads or usable_cores()), _MOST_STREAMS)
    # A daemon's streams are shared with other clients, and pipes may be filled one after another.
    one_by_one = server or any(given.is_pipe for given in inputs)
    at_once = 1 if one_by_one else max(1, min(streams // channels, len(inputs)))
    partials = room is not None  # A room's viewers want them.
    opener = stream_opener(
        settings, server, partials=partials, room=room, streams=at_once * channels, speakers=speakers
    )
    plan = RunPlan(
        inputs, targets, kinds[0], track, split_channels, skip_existing, at_once, names, speakers is not None
    )
    return asyncio.run(run(opener, plan)) or status
