"""A hole in a transcript, and the words that stand in its place."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Missing:
    hole: str  # This is what was lost: "audio" or "captions".
    start: float
    end: float

    @property
    def note(self) -> str:
        if self.hole == "audio":
            return f"[{max(1, round(self.end - self.start))} s of audio lost]"
        return "[Captions lost]"
