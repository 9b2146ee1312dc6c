"""Finals as Markdown: paragraphs that each begin with their time."""

import re

from streamd.events import Final, Revision
from streamd.text.missing import Missing
from streamd.text.scripts import joint
from streamd.text.sentences import ends_sentence
from streamd.text.speakers import name_of

# A paragraph ends with a sentence once there is a pause or it is long. Past the larger limits it ends anywhere.
_PAUSE_S, _LONGEST_PAUSE_S = 2.0, 10.0
_LONG_CHARACTERS, _MOST_CHARACTERS = 500, 1_500
_MARKUP = re.compile(r"[\\`*_\[\]<>&~|#$]")


def _escaped(text: str) -> str:
    """Marks that count only at the start of a line are left, because no text is put there."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))


def _time(seconds: float) -> str:
    whole = max(0, int(seconds))
    return f"{whole // 3_600}:{whole // 60 % 60:02}:{whole % 60:02}"


class Paragraphs:
    """Gives one file in parts: `header`, then `add` for each final in turn, then `close`."""

    def __init__(self, title: str) -> None:
        self.header = f"# {_escaped(title)}"
        self._last: Final | Revision | None = None
        self._characters = 0

    def add(self, final: Final | Revision, *, apart: bool = False) -> str:
        text = _escaped(final.text)
        if not text:
            return ""
        name = name_of(final)
        if self._last and not apart and name == name_of(self._last) and not self._ends_between(self._last, final):
            lead = joint(self._last.text.strip(), text)
        else:
            label = f" {_escaped(name)}:" if name else ""
            lead, self._characters = f"\n\n**[{_time(final.start)}]{label}** ", 0
        self._last = None if apart else final
        self._characters += len(text)
        return lead + text

    def add_hole(self, missing: Missing) -> str:
        self._last = None
        return f"\n\n**[{_time(missing.start)}]** *{missing.note}*"

    def close(self) -> str:
        return "\n"

    def _ends_between(self, last: Final | Revision, final: Final | Revision) -> bool:
        pause_s = final.start - last.end
        if ends_sentence(last.text):
            return pause_s >= _PAUSE_S or self._characters >= _LONG_CHARACTERS
        return pause_s >= _LONGEST_PAUSE_S or self._characters >= _MOST_CHARACTERS
