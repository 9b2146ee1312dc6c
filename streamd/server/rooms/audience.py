"""The viewers of one room on this daemon.

A viewer that has every entry and an empty socket is live: news is written to it directly, with no task
switch. Any other viewer reads the store at its own pace, and so has no queue, skips partials and delays nobody.
News can be lost on its way, so the audience also looks at the room for itself every few seconds.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress

from streamd.errors import RoomDeletedError, StorageError, StreamdError
from streamd.events import Gap, to_json
from streamd.rooms.captions import Entry, Head, OpenCaption
from streamd.rooms.state import State, state_at_rest, state_of_talk
from streamd.rooms.stores.contract import Deleted, News, Stirred, Store
from streamd.server.rooms.viewer import KeyWithdrawnError, Rendering, Viewer
from streamd.server.transport.websocket import broadcast

_ENTRIES_PER_READ = 50
_BEHIND_BYTES = 16_384
_RETRY_S = 1
_LOOK_S = 2
_STATUS_S = 4
_FRESH_PARTIAL_S = 3
_LOOKS_BEFORE_LOSS = 3  # The publisher's daemon has this long to put back what a store has lost.


def _tell(viewers: Iterable[Viewer], write: Callable[[Rendering], str | None]) -> None:
    groups: dict[Rendering, list[Viewer]] = defaultdict(list)
    for viewer in viewers:
        groups[viewer.wishes.form].append(viewer)
    for form, group in groups.items():
        if text := write(form):
            broadcast((viewer.link for viewer in group), text)


class Audience:
    def __init__(self, store: Store, room: str, model: str) -> None:
        self._store, self._room, self._model = store, room, model
        self.viewers: set[Viewer] = set()
        self._live: set[Viewer] = set()
        self._state = State.WAITING
        self._names: Mapping[int, str] = {}
        self._partial: tuple[OpenCaption, float] | None = None  # The second item is when it came.
        self._segments = 0  # A partial of a lower segment is out of date.
        self._changes = 0
        self._looks_begun = self._looks_taken = self._looks_short = 0
        self._stirred = asyncio.Event()
        self._tasks = [asyncio.create_task(loop) for loop in (self._keep_looking(), self._keep_reporting())]

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()

    def hear(self, news: News) -> None:
        match news:
            case Entry():
                self._changes += 1
                self._pass_entry(news)
            case OpenCaption() if news.segment >= self._segments:
                self._pass_partial(news)
            case Gap():
                broadcast((viewer.link for viewer in self._live), to_json(news))
                for viewer in self.viewers - self._live:
                    viewer.gaps.append(news)
            case Deleted():
                self._changes += 1
                self._forget_talk(self.viewers)
                self._stirred.set()
            case Stirred():
                self._stirred.set()

    def dismiss(self, viewers: Iterable[Viewer], fault: StreamdError) -> None:
        for viewer in (chosen := list(viewers)):
            viewer.fault = fault
        self._wake(chosen)

    def _wake(self, viewers: Iterable[Viewer]) -> None:
        for viewer in list(viewers):
            self._live.discard(viewer)
            viewer.woken.set()

    def _forget_talk(self, viewers: Iterable[Viewer]) -> None:
        self._partial, self._segments = None, 0
        for viewer in viewers:
            viewer.epoch = None
            if viewer.seq or viewer.wishes.form.revisions or viewer.salt is not None:
                self.dismiss([viewer], RoomDeletedError("this room has been deleted"))

    def _check_keys(self, viewers: Iterable[Viewer], head: Head) -> None:
        """`head` must have been read after these viewers came in."""
        for viewer in viewers:
            if viewer.fault or viewer.salt in (None, head.salt):
                continue
            if viewer.epoch in (None, head.epoch):
                self.dismiss([viewer], KeyWithdrawnError("this link has been withdrawn; ask for the room's new one"))
            else:
                self._forget_talk([viewer])

    def _note(self, entry: Entry) -> None:
        self._segments = max(self._segments, entry.caption.final.segment + 1)

    def _pass_entry(self, entry: Entry) -> None:
        self._note(entry)
        self._wake(each for each in self._live if each.seq + 1 < entry.seq or each.link.unsent_bytes > _BEHIND_BYTES)
        lacking = [viewer for viewer in self._live if viewer.seq < entry.seq]
        for viewer in lacking:
            viewer.seq = entry.seq
        _tell(lacking, lambda form: form.text(entry, self._names))

    def _pass_partial(self, partial: OpenCaption) -> None:
        may_have_missed = partial.segment > self._segments
        self._partial, self._segments = (partial, time.monotonic()), partial.segment
        self._changes += may_have_missed
        self._wake(each for each in self._live if may_have_missed or each.link.unsent_bytes > _BEHIND_BYTES)
        _tell(self._live, lambda form: form.partial(partial))

    async def _keep_looking(self) -> None:
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stirred.wait(), _LOOK_S)
            self._stirred.clear()
            # Each viewer is compared as it was before the look, because it may move on meanwhile.
            before = [(viewer, viewer.epoch, viewer.seq) for viewer in self.viewers]
            changes = self._changes
            try:
                head = await self._look()
            except StorageError:
                continue
            if outdated := [viewer for viewer, epoch, _ in before if epoch not in (None, head.epoch)]:
                self._forget_talk(outdated)
            self._check_keys((viewer for viewer, _, _ in before), head)
            for viewer, _, _ in before:
                if viewer.epoch is None and changes == self._changes:
                    viewer.epoch = head.epoch
            self._wake(viewer for viewer in self._live if viewer.seq < head.seq)
            self._check_for_loss([viewer for viewer, _, seq in before if seq > head.seq and not viewer.fault])

    def _check_for_loss(self, ahead: list[Viewer]) -> None:
        """A viewer that is ahead of the room would skip its next entries."""
        self._looks_short = self._looks_short + 1 if ahead else 0
        if self._looks_short >= _LOOKS_BEFORE_LOSS:
            self._segments = 0
            self.dismiss(ahead, StorageError("the store has lost this room's newest captions; connect again"))

    async def _look(self) -> Head:
        """Also brings the state up to date, unless a later look has done that."""
        self._looks_begun = number = self._looks_begun + 1
        partial = self._partial
        talk, notes = await state_of_talk(self._store, self._room), await self._store.notes(self._room)
        head = await self._store.head(self._room)
        if number > self._looks_taken:
            self._looks_taken, state = number, talk or state_at_rest(head.segments)
            if state is not State.LIVE and self._partial is partial:
                self._partial = None
            if notes.names != self._names:
                self._names = notes.names
                self._wake(self._live)
            if state is not self._state:
                self._state = state
                self._report(viewer for viewer in self.viewers if viewer.state)
        return head

    def _report(self, viewers: Iterable[Viewer]) -> None:
        """A viewer that is behind hears only of a change."""
        chosen = [each for each in viewers if each.state is not self._state or each.link.unsent_bytes <= _BEHIND_BYTES]
        for viewer in chosen:
            viewer.state = self._state
        _tell(chosen, lambda form: form.spelt({"type": "status", "state": self._state}))

    async def _keep_reporting(self) -> None:
        while True:
            await asyncio.sleep(_STATUS_S)
            self._report(viewer for viewer in self.viewers if viewer.state)

    async def serve(self, viewer: Viewer) -> StreamdError:
        """Send the history that the viewer wants, and then the news, until it is dismissed."""
        try:
            await self._greet(viewer)
            while not viewer.fault:
                viewer.woken.clear()
                try:
                    if await self._catch_up(viewer):
                        await viewer.woken.wait()
                except StorageError:
                    await asyncio.sleep(_RETRY_S)
            return viewer.fault
        except StorageError as error:
            return error
        finally:
            self._live.discard(viewer)

    async def _greet(self, viewer: Viewer) -> None:
        """A viewer whose greeting says nothing about the room can wait for a store that is away."""
        wishes, ready = viewer.wishes, {"type": "ready", "stream": self._room, "model": self._model}
        try:
            await viewer.find_start(self._store, self._room, head := await self._look())
        except StorageError:
            if wishes.form.revisions or wishes.status:
                raise
            await viewer.link.send(wishes.form.spelt(ready))
            while not viewer.fault:
                await asyncio.sleep(_RETRY_S)
                with suppress(StorageError):
                    await viewer.find_start(self._store, self._room, await self._look())
                    break
            return
        self._check_keys([viewer], head)
        if viewer.fault:
            return
        place = {"seq": head.seq, "epoch": head.epoch} if wishes.form.revisions else {}
        await viewer.link.send(wishes.form.spelt(ready | place))
        if wishes.status:
            self._report([viewer])

    async def _catch_up(self, viewer: Viewer) -> bool:
        """Send some entries. True if the viewer is then live."""
        await viewer.link.drain()
        changes = self._changes
        entries = await self._store.entries(self._room, viewer.seq, _ENTRIES_PER_READ)
        names = self._names
        if (entries or viewer.names != names) and viewer.salt is not None:
            self._check_keys([viewer], await self._store.head(self._room))
        if viewer.names != names and not viewer.fault:
            viewer.names = names
            await viewer.link.send(viewer.wishes.form.spelt({"type": "voices", "names": names}))
        for entry in entries:
            if viewer.fault:
                return False
            viewer.seq = entry.seq
            self._note(entry)
            if text := viewer.text(entry):
                await viewer.link.send(text)
        if len(entries) == _ENTRIES_PER_READ or changes != self._changes or viewer.fault or names != self._names:
            return False
        self._live.add(viewer)
        while viewer.gaps:
            broadcast([viewer.link], to_json(viewer.gaps.popleft()))
        if self._partial:
            partial, came_s = self._partial
            is_stale = viewer.wishes.status and time.monotonic() - came_s > _FRESH_PARTIAL_S
            if partial.segment >= self._segments and not is_stale:
                broadcast([viewer.link], viewer.wishes.form.partial(partial))
        return True
