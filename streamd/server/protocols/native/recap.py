"""What a resumable stream has said, for a client that comes back."""

from collections import deque
from collections.abc import Iterator

from streamd.events import Done, Event, Final, Partial, Revision, Speakers, Turn

MAX_REPLAYED_FINALS = 1_024


class Recap:
    def __init__(self, first_segment: int, *, resumable: bool) -> None:
        self._most = MAX_REPLAYED_FINALS if resumable else 0
        self.next_segment = first_segment
        self.is_done = False
        self._finals: deque[Final] = deque(maxlen=self._most)
        self._revisions: deque[Revision] = deque(maxlen=self._most)
        self._turns: deque[tuple[int, Turn]] = deque(maxlen=2 * self._most)  # Each has the segment that followed it.
        self._speakers: dict[int, int] = {}
        self._open: list[Partial | Done] = []  # This is what has followed the last final.

    def reaches_back_to(self, segment: int) -> bool:
        return not self._finals or segment >= self._finals[0].segment

    def add(self, event: Event) -> None:
        match event:
            case Final():
                self._finals.append(event)
                self.next_segment, self._open = event.segment + 1, []
            case Revision():
                self._revisions.append(event)
            case Turn():
                self._turns.append((self.next_segment, event))
            case Speakers():
                labels = (self._speakers | event.segments).items()
                self._speakers = {
                    segment: voice for segment, voice in labels if segment >= self.next_segment - self._most
                }
            case Partial() | Done():
                self._open, self.is_done = [event], isinstance(event, Done)

    def since(self, segment: int, turn: int) -> Iterator[Event]:
        """Any revision or label may be among what the client has missed, so all are sent."""
        turns = deque((before, each) for before, each in self._turns if before >= segment and each.turn >= turn)
        for final in self._finals:
            while turns and turns[0][0] <= final.segment:
                yield turns.popleft()[1]
            if final.segment >= segment:
                yield final
        yield from (each for _, each in turns)
        yield from self._revisions
        if self._speakers:
            yield Speakers(self._speakers)
        yield from self._open
