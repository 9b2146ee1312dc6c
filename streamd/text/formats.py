"""Writes finals as they come, so that a long recording needs little more memory than a short one."""

import json
from dataclasses import asdict, replace
from pathlib import PurePath
from typing import IO, Literal

from streamd.events import Final, Revision
from streamd.text.missing import Missing
from streamd.text.paragraphs import Paragraphs
from streamd.text.rttm import Rttm
from streamd.text.scripts import joined
from streamd.text.speakers import name_of
from streamd.text.subtitles import Subtitles

Format = Literal["text", "json", "srt", "vtt", "md", "rttm"]
SUFFIXES: dict[Format, str] = {
    "text": ".txt",
    "json": ".json",
    "srt": ".srt",
    "vtt": ".vtt",
    "md": ".md",
    "rttm": ".rttm",
}

_OPTIONAL = ("channel", "speaker", "speaker_name")


class _LineFormat:
    """Like every format, it gives one file in parts: `header`, then `add` for each final in turn, then `close`."""

    header = ""

    def __init__(self) -> None:
        self._names: list[str | None] = []  # It holds that of the last line, once there is one.

    def add(self, final: Final | Revision, *, apart: bool = False) -> str:
        """A channel is named on every line. Any other change of speaker starts a paragraph."""
        if not final.text:
            return ""
        before, self._names = self._names, [name := name_of(final)]
        if final.channel is not None:
            return f"{name}: {final.text}\n"
        if before == [name]:
            return f"{final.text}\n"
        return ("\n" if before else "") + (f"{name}: " if name else "") + f"{final.text}\n"

    def add_hole(self, missing: Missing) -> str:
        return f"{missing.note}\n"

    def close(self) -> str:
        return ""


def _stated(fields: list[tuple[str, object]]) -> dict[str, object]:
    return {name: value for name, value in fields if value is not None or name not in _OPTIONAL}


class _Json:
    def __init__(self, label: str, name: str) -> None:
        self.header = f'{{"{label}": {json.dumps(name)}, "segments": ['
        self._separator = ""
        self._texts: list[str] = []
        self._holes: list[Missing] = []

    def add(self, final: Final | Revision, *, apart: bool = False) -> str:
        fields = asdict(final, dict_factory=_stated) | ({"added": True} if apart else {})
        if "channel" in fields:
            fields["channel"] = fields.pop("channel")  # It comes last.
        self._texts.append(final.text)
        separator, self._separator = self._separator, ", "
        return separator + json.dumps(fields, ensure_ascii=False)

    def add_hole(self, missing: Missing) -> str:
        self._holes.append(missing)
        return ""

    def close(self) -> str:
        holes = f', "holes": {json.dumps([asdict(each) for each in self._holes])}' if self._holes else ""
        return f']{holes}, "text": {json.dumps(joined(self._texts), ensure_ascii=False)}}}\n'


def _writer(kind: Format, name: str, label: str) -> _LineFormat | _Json | Paragraphs | Subtitles | Rttm:
    match kind:
        case "text":
            return _LineFormat()
        case "json":
            return _Json(label, name)
        case "md":
            return Paragraphs(name)
        case "srt" | "vtt":
            return Subtitles(kind)
        case "rttm":
            return Rttm(PurePath(name).stem if label == "file" else name)


class Transcript:
    """One file of finals. `label` is the key under which JSON gives the `name`."""

    def __init__(self, out: IO[str], kind: Format, name: str, label: str = "file") -> None:
        self._out, self._writer = out, _writer(kind, name, label)
        self._missing: Missing | None = None  # It is held back, because the next hole may be part of it.
        out.write(self._writer.header)

    def add(self, final: Final | Revision, *, apart: bool = False) -> None:
        """Finals must come in the order of their starts. One that stands `apart` is an editor's, and not speech."""
        self._write_hole()
        self._out.write(self._writer.add(final, apart=apart))
        self._out.flush()

    def add_hole(self, missing: Missing) -> None:
        """Holes of one kind that touch are written as one."""
        if self._missing and self._missing.hole == missing.hole and missing.start <= self._missing.end:
            self._missing = replace(self._missing, end=max(self._missing.end, missing.end))
        else:
            self._write_hole()
            self._missing = missing

    def _write_hole(self) -> None:
        if self._missing:
            self._out.write(self._writer.add_hole(self._missing))
            self._missing = None

    def close(self) -> None:
        """Write what was held back. `out` stays open."""
        self._write_hole()
        self._out.write(self._writer.close())
        self._out.flush()
