"""Spells cues as SRT or WebVTT, in the order of their starts."""

import heapq
import html
import math
import re
from typing import Literal

from streamd.events import Final, Revision
from streamd.text.missing import Missing
from streamd.text.speakers import name_of
from streamd.text.subtitles.limits import width
from streamd.text.subtitles.timing import LEAD_S, CueTimer, Shown

# SRT has no escapes. Its players read <tags>, {styles}, \N and the arrow of a timing line, and show `&lt;` as it is
# written. So a sign that could be part of any of them is replaced by its full-width form, which no player reads.
_SRT_MARKUP = re.compile(r"<[^>]*>|<(?=[/A-Za-z])|[{}]|\\(?=[Nnh])|-->")
_FULL_WIDTH = str.maketrans("<>{}\\", "＜＞｛｝＼")
# FFmpeg shows the rest of a voice tag as text once it meets a named escape, a brace or a backslash in it.
_BY_NUMBER = {ord(sign): f"&#{ord(sign)};" for sign in "&<>{}\\"}
_LABEL_WIDTH = 30  # A longer name is cut short, so that its cue has room for words.
_OVERLAP_S = 0.3  # A speaker who begins more than this before another has finished gets cues beside theirs.


def _label(name: str | None) -> str:
    if name and width(name) > _LABEL_WIDTH:
        name = max((name[:count] for count in range(_LABEL_WIDTH) if width(name[:count]) < _LABEL_WIDTH), key=len) + "…"
    return f"[{name}] " if name else ""


class Subtitles:
    """Gives one file in parts: `header`, then `add` for each final in turn, then `close`.

    Each channel has its own cues, which all name it. Other speakers take turns, and the first cue of a turn names its
    speaker. Cues overlap where two are speaking.
    """

    def __init__(self, kind: Literal["srt", "vtt"]) -> None:
        self.header = "WEBVTT\n\n" if kind == "vtt" else ""
        self._kind = kind
        self._channels: dict[int, CueTimer] = {}
        self._shared = [CueTimer()]
        self._turns: dict[int | None, tuple[str | None, CueTimer]] = {}  # Each channel's last speaker and timer.
        self._waiting: list[Shown] = []  # This is a heap of the cues that another timer's may yet come before.
        self._count = 0

    @property
    def _timers(self) -> list[CueTimer]:
        return [*self._shared, *self._channels.values()]

    def add(self, final: Final | Revision, *, apart: bool = False) -> str:
        """Finals must come in the order of their starts. The last words are held back until more follow."""
        if not final.text:
            return ""
        name, turn = name_of(final), self._turns.get(final.channel)
        if turn and turn[0] == name and not apart:
            timer = turn[1]
        else:
            timer = self._timer_for(final)
            has_voice = final.speaker_name or final.speaker is not None
            self._hold(timer.change_speaker(_label(name), name if name and has_voice else "", final.start))
            self._turns[final.channel] = (name, timer)
        if apart:
            del self._turns[final.channel]
        for each in self._timers:
            self._hold(each.add(final) if each is timer else each.wait_until(final.start))
        return self._write_before(final.start)

    def _timer_for(self, final: Final | Revision) -> CueTimer:
        if final.channel is not None:
            return self._channels.setdefault(final.channel, CueTimer(repeats_label=True))
        if not (free := [each for each in self._shared if each.held_until_s <= final.start + _OVERLAP_S]):
            self._shared.append(CueTimer())
            return self._shared[-1]
        for other in free[1:]:
            self._hold(other.finish(max(final.start, other.held_until_s)))
        return free[0]

    def add_hole(self, missing: Missing) -> str:
        _, timer = self._turns.pop(None, (None, self._shared[0]))
        self._hold(timer.interrupt(missing.note, missing.start, missing.end))
        return self._write_before(missing.start)

    def close(self) -> str:
        for timer in self._timers:
            self._hold(timer.finish())
        return self._write_until(math.inf)

    def _hold(self, cues: list[Shown]) -> None:
        for shown in cues:
            heapq.heappush(self._waiting, shown)

    def _write_before(self, next_start_s: float) -> str:
        return self._write_until(min(next_start_s, *(timer.held_from_s for timer in self._timers)) - LEAD_S)

    def _write_until(self, time_s: float) -> str:
        written = []
        while self._waiting and self._waiting[0].start_ms < time_s * 1_000:
            written.append(self._spelt(heapq.heappop(self._waiting)))
        return "".join(written)

    def _spelt(self, shown: Shown) -> str:
        text = "\n".join(shown.lines)
        if self._kind == "vtt":
            text = html.escape(text, quote=False)
            text = f"<v {shown.voice.translate(_BY_NUMBER)}>{text}</v>" if shown.voice else text
            return f"{_time(shown.start_ms, '.')} --> {_time(shown.end_ms, '.')}\n{text}\n\n"
        self._count += 1
        text = _SRT_MARKUP.sub(lambda markup: markup[0].translate(_FULL_WIDTH), text)
        return f"{self._count}\n{_time(shown.start_ms, ',')} --> {_time(shown.end_ms, ',')}\n{text}\n\n"


def _time(ms: int, decimal_mark: str) -> str:
    return f"{ms // 3_600_000:02}:{ms // 60_000 % 60:02}:{ms // 1_000 % 60:02}{decimal_mark}{ms % 1_000:03}"
