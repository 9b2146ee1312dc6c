"""The inputs that a command line names, with the recordings in its folders."""

import mimetypes
import os
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import av

from streamd.audio.containers import Recording
from streamd.audio.signatures import HEAD_BYTES, container_name
from streamd.errors import AudioError

STDIN = "-"
MAX_FILE_CHANNELS = 64
MAX_PIPE_CHANNELS = 8  # A pipe cannot be looked into beforehand, so the engine makes room for this many.

# These are hidden files, incomplete results, and the audio that `streamd inspect` writes.
_PASSED_OVER = re.compile(r"^\.|\.partial\d*$|\.heard\.wav$")
_RECORDING_NAME = re.compile(
    r"\.(3gp|aac|aiff?|amr|avi|caf|flac|m4[abv]|mk[av]|mov|mp[234g]|og[agv]|opus|wav|webm|wm[av])$", re.IGNORECASE
)
_DOCUMENT_TYPES = ("application/", "image/", "text/")
_TYPES = mimetypes.MimeTypes()  # It has Python's own table, which is the same on every machine.


@dataclass(frozen=True)
class Input:
    name: str
    folder: Path | None = None  # The folder on the command line in which it was found.
    is_pipe: bool = False
    channels: int = 1
    duration_s: float | None = 0.0  # It is None if that is unknown.


def find_inputs(names: Sequence[str], track: int | None, report: Callable[[OSError], None]) -> Iterator[Input]:
    """`report` is told of each folder that cannot be read. A fault in a file is left until its turn comes."""
    for name in names:
        if name != STDIN and os.path.isdir(name):  # noqa: PTH112 (`Path.is_dir` may raise.)
            for path in sorted(_files(Path(name), report)):
                if not _is_document(path) and (found := _recording(path, Path(name), track)):
                    yield found
        elif name == STDIN or (os.path.exists(name) and not Path(name).is_file()):  # noqa: PTH110
            yield Input(name, is_pipe=True, channels=MAX_PIPE_CHANNELS, duration_s=None)
        else:
            yield _opened(name, None, track) or Input(name)


def _files(top: Path, report: Callable[[OSError], None]) -> Iterator[Path]:
    """Each folder is read once, under its own name if it has one here. A link to a folder above `top` is a loop."""
    seen, waiting = set(top.resolve().parents), deque([top])
    while waiting:
        folder = waiting.popleft()
        if (real := folder.resolve()) in seen:
            continue
        seen.add(real)
        try:
            for path in sorted(folder.iterdir()):
                if _PASSED_OVER.search(path.name):
                    continue
                if os.path.isdir(path):  # noqa: PTH112
                    (waiting.append if path.is_symlink() else waiting.appendleft)(path)
                elif not os.path.exists(path) or path.is_file():  # noqa: PTH110 (A pipe or a device might never end.)
                    yield path
        except OSError as error:
            report(error)


def _is_document(path: Path) -> bool:
    """FFmpeg may take a stretch of any large file for audio, so one that is named as something else needs a header."""
    kind = _TYPES.types_map[True].get(path.suffix.lower(), "")
    if not kind.startswith(_DOCUMENT_TYPES) or _RECORDING_NAME.search(path.name):
        return False
    with suppress(OSError), path.open("rb") as file:
        return not container_name(file.read(HEAD_BYTES))
    return True


def _recording(path: Path, folder: Path, track: int | None) -> Input | None:
    """A file that is named as a recording counts as one even if it cannot be read, so that its fault is reported."""
    if found := _opened(str(path), folder, track):
        return found
    lacks_track = track is not None and _opened(str(path), folder, None)
    if lacks_track or (_RECORDING_NAME.search(path.name) and not _is_picture_alone(path)):
        return Input(str(path), folder)
    return None


def _opened(name: str, folder: Path | None, track: int | None) -> Input | None:
    with suppress(AudioError, OSError), Path(name).open("rb") as file, Recording(file, track=track) as recording:
        return Input(name, folder, channels=min(recording.channels, MAX_FILE_CHANNELS), duration_s=recording.duration_s)
    return None


def _is_picture_alone(path: Path) -> bool:
    options = {"protocol_whitelist": "none"}  # A playlist names other files and hosts, and none may be opened.
    with (
        suppress(av.FFmpegError, OSError),
        path.open("rb") as file,
        av.open(file, "r", container_options=options, metadata_errors="ignore") as container,
    ):
        return bool(container.streams.video) and not container.streams.audio
    return False
