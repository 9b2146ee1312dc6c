"""Turns one stream's speaker labels into its room's, so that a name never passes to another stream's voice."""

from dataclasses import replace

from streamd.events import Final, Revision, Speakers
from streamd.rooms.panel import Panel


class VoiceNumbers:
    def __init__(self, panel: Panel) -> None:
        self._panel = panel
        self._first: int | None = None
        self._in_room: dict[int, int] = {}

    @property
    def are_counted(self) -> bool:
        return self._first is not None

    async def count(self) -> None:
        """Before a stream with labels opens."""
        self._first = await self._panel.first_free_voice()

    def renumbered(self, event: Final | Revision | Speakers) -> Final | Revision | Speakers:
        if isinstance(event, Speakers):
            return replace(event, segments={segment: self._voice(own) for segment, own in event.segments.items()})
        if event.speaker is None:
            return event
        voice = self._voice(event.speaker)
        return replace(event, speaker=voice, words=tuple(replace(word, speaker=voice) for word in event.words))

    def _voice(self, own: int) -> int:
        if own not in self._in_room:
            self._in_room[own] = self._panel.take_voice((self._first or 0) + own)
        return self._in_room[own]
