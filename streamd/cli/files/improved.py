"""A recording's finals, held until its end, because voices are told apart best when all have been heard."""

from collections.abc import Iterable
from dataclasses import fields

from streamd.events import Final, Revision, Speakers
from streamd.text.speakers import said_by


class Improved:
    def __init__(self) -> None:
        self._finals: dict[int, Final] = {}

    def take(self, event: Final | Revision | Speakers) -> None:
        if isinstance(event, Speakers):
            for segment in event.segments.keys() & self._finals.keys():
                self._finals[segment] = said_by(self._finals[segment], event.segments[segment])
        else:
            self._finals[event.segment] = Final(**{each.name: getattr(event, each.name) for each in fields(Final)})

    def finals(self) -> Iterable[Final]:
        return self._finals.values()
