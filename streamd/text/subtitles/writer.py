"""Spells cues as SRT or WebVTT, in the order of their starts."""

import heapq
import html
import math
import re
from typing import Literal

from streamd.events import Final, Revision
from streamd.text.channels import channel_name
from streamd.text.missing import Missing
from streamd.text.subtitles.timing import LEAD_S, CueTimer, Shown

# SRT has no escapes. Its players read <tags>, {styles}, \N and the arrow of a timing line, and show `&lt;` as it is
# written. So a sign that could be part of any of them is replaced by its full-width form, which no player reads.
_SRT_MARKUP = re.compile(r"<[^>]*>|<(?=[/A-Za-z])|[{}]|\\(?=[Nnh])|-->")
_FULL_WIDTH = str.maketrans("<>{}\\", "＜＞｛｝＼")


class Subtitles:
    """Gives one file in parts: `header`, then `add` for each final in turn, then `close`.

    Each channel has its own cues, which name it. They overlap another channel's where both are speaking.
    """

    def __init__(self, kind: Literal["srt", "vtt"]) -> None:
        self.header = "WEBVTT\n\n" if kind == "vtt" else ""
        self._kind = kind
        self._timers: dict[int | None, CueTimer] = {}
        self._waiting: list[Shown] = []  # This is a heap of the cues that another channel's may yet come before.
        self._count = 0

    def add(self, final: Final | Revision) -> str:
        """Finals must come in the order of their starts. The last words are held back until more follow."""
        if (channel := final.channel) not in self._timers:
            self._timers[channel] = CueTimer("" if channel is None else f"[{channel_name(channel)}] ")
        for number, timer in self._timers.items():
            for shown in timer.add(final) if number == channel else timer.wait_until(final.start):
                heapq.heappush(self._waiting, shown)
        if channel is None:
            return self._write_until(math.inf)
        earliest_s = min(final.start, *(timer.held_from_s for timer in self._timers.values()))
        return self._write_until(earliest_s - LEAD_S)

    def add_hole(self, missing: Missing) -> str:
        for shown in self._timers.setdefault(None, CueTimer("")).interrupt(missing.note, missing.start, missing.end):
            heapq.heappush(self._waiting, shown)
        return self._write_until(math.inf)

    def close(self) -> str:
        for timer in self._timers.values():
            for shown in timer.finish():
                heapq.heappush(self._waiting, shown)
        return self._write_until(math.inf)

    def _write_until(self, time_s: float) -> str:
        written = []
        while self._waiting and self._waiting[0].start_ms < time_s * 1_000:
            written.append(self._spelt(heapq.heappop(self._waiting)))
        return "".join(written)

    def _spelt(self, shown: Shown) -> str:
        text = "\n".join(shown.lines)
        if self._kind == "vtt":
            return f"{_time(shown.start_ms, '.')} --> {_time(shown.end_ms, '.')}\n{html.escape(text, quote=False)}\n\n"
        self._count += 1
        text = _SRT_MARKUP.sub(lambda markup: markup[0].translate(_FULL_WIDTH), text)
        return f"{self._count}\n{_time(shown.start_ms, ',')} --> {_time(shown.end_ms, ',')}\n{text}\n\n"


def _time(ms: int, decimal_mark: str) -> str:
    return f"{ms // 3_600_000:02}:{ms // 60_000 % 60:02}:{ms // 1_000 % 60:02}{decimal_mark}{ms % 1_000:03}"
