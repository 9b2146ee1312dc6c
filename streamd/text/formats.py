"""Writes finals as they come, so that a long recording needs little more memory than a short one."""

import json
from dataclasses import asdict, replace
from typing import IO, Literal

from streamd.events import Final, Revision
from streamd.text.channels import channel_name
from streamd.text.missing import Missing
from streamd.text.paragraphs import Paragraphs
from streamd.text.scripts import joined
from streamd.text.subtitles import Subtitles

Format = Literal["text", "json", "srt", "vtt", "md"]
SUFFIXES: dict[Format, str] = {"text": ".txt", "json": ".json", "srt": ".srt", "vtt": ".vtt", "md": ".md"}


class _LineFormat:
    """Like every format, it gives one file in parts: `header`, then `add` for each final in turn, then `close`."""

    header = ""

    def add(self, final: Final | Revision) -> str:
        if not final.text:
            return ""
        return f"{final.text}\n" if final.channel is None else f"{channel_name(final.channel)}: {final.text}\n"

    def add_hole(self, missing: Missing) -> str:
        return f"{missing.note}\n"

    def close(self) -> str:
        return ""


class _Json:
    def __init__(self, label: str, name: str) -> None:
        self.header = f'{{"{label}": {json.dumps(name)}, "segments": ['
        self._separator = ""
        self._texts: list[str] = []
        self._holes: list[Missing] = []

    def add(self, final: Final | Revision) -> str:
        fields = asdict(final)
        if (channel := fields.pop("channel")) is not None:
            fields["channel"] = channel  # It comes last.
        self._texts.append(final.text)
        separator, self._separator = self._separator, ", "
        return separator + json.dumps(fields, ensure_ascii=False)

    def add_hole(self, missing: Missing) -> str:
        self._holes.append(missing)
        return ""

    def close(self) -> str:
        holes = f', "holes": {json.dumps([asdict(each) for each in self._holes])}' if self._holes else ""
        return f']{holes}, "text": {json.dumps(joined(self._texts), ensure_ascii=False)}}}\n'


def _writer(kind: Format, name: str, label: str) -> _LineFormat | _Json | Paragraphs | Subtitles:
    match kind:
        case "text":
            return _LineFormat()
        case "json":
            return _Json(label, name)
        case "md":
            return Paragraphs(name)
        case "srt" | "vtt":
            return Subtitles(kind)


class Transcript:
    """One file of finals. `label` is the key under which JSON gives the `name`."""

    def __init__(self, out: IO[str], kind: Format, name: str, label: str = "file") -> None:
        self._out, self._writer = out, _writer(kind, name, label)
        self._missing: Missing | None = None  # It is held back, because the next hole may be part of it.
        out.write(self._writer.header)

    def add(self, final: Final | Revision) -> None:
        """Finals must come in the order of their starts."""
        self._write_hole()
        self._out.write(self._writer.add(final))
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
