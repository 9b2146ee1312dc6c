"""Who spoke when, in NIST's Rich Transcription Time Marked format, which diarization scorers read."""

from streamd.events import Final, Revision
from streamd.text.missing import Missing
from streamd.text.speakers import name_of, voice_name

_PAUSE_S = 1.0  # A longer pause between two words is not speech.


def _field(text: str) -> str:
    """The format has no quoting."""
    return "".join(each if each.isprintable() else "_" for each in "_".join(text.split())) or "_"


class Rttm:
    header = ""

    def __init__(self, recording: str) -> None:
        self._recording = _field(recording)

    def add(self, final: Final | Revision, *, apart: bool = False) -> str:
        if apart or not final.text:
            return ""
        spans: list[list[float]] = []
        for start, end in [(word.start, word.end) for word in final.words] or [(final.start, final.end)]:
            if spans and start - spans[-1][1] <= _PAUSE_S:
                spans[-1][1] = end
            else:
                spans.append([start, end])
        name = _field(name_of(final) or voice_name(0))
        return "".join(
            f"SPEAKER {self._recording} 1 {start:.3f} {end - start:.3f} <NA> <NA> {name} <NA> <NA>\n"
            for start, end in spans
            if end > start
        )

    def add_hole(self, missing: Missing) -> str:
        return ""

    def close(self) -> str:
        return ""
