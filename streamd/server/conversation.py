"""One stream of any protocol, from its greeting to its close. A resumable one outlives its links."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from contextlib import suppress
from enum import Enum, auto

from streamd.errors import AudioError, MovedOnError, ProtocolError, SettingsError, ShutdownError, StreamdError
from streamd.events import Done
from streamd.rooms.publisher import Publisher
from streamd.server.adapter import Adapter, Farewell, Message
from streamd.server.link import Link
from streamd.server.mailbox import Mailbox, part

log = logging.getLogger(__name__)

RESUME_S = 30
_REPORT_S = 0.5
_GRACE_S = 5  # A client counts its 30 s from later than we do.
_SIGN_OF_LIFE_S = 1.5
_CLIENTS_FAULTS = (AudioError, ProtocolError, SettingsError)


class ConversationPhase(Enum):
    """A conversation only moves forward through these. In any of them it may be between two links."""

    HEARING = auto()  # The client's frames go to the engine.
    FINISHING = auto()  # No more audio is taken, and the engine is decoding what it has.
    FINISHED = auto()  # The engine has said everything, and the last messages are on their way.
    TOLD = auto()  # The client has had them all.


class Conversation:
    """`run` carries events from the engine, and `attach` carries frames to and from a link."""

    def __init__(
        self,
        adapter: Adapter,
        publisher: Publisher | None = None,
        *,
        resumable: bool = False,
        report: Callable[[], list[Message]] | None = None,
    ) -> None:
        """`report` is asked twice a second for anything that the client should be told."""
        self.adapter, self._publisher, self._resumable, self._report = adapter, publisher, resumable, report
        if publisher:
            publisher.on_ousted = self.oust
            publisher.note_audio()
        self._phase = ConversationPhase.HEARING
        self._fault: StreamdError | None = None
        self._mailbox = Mailbox([])
        self._link: Link | None = None
        self._attaching = asyncio.Lock()
        self._left = asyncio.Event()  # It is set once no client will come again.
        self._resume_timer: asyncio.TimerHandle | None = None
        self._tasks: set[asyncio.Task[None]] = set()

    @property
    def is_resumable(self) -> bool:
        if self._link and self._link.closed_by_client:
            return False  # The client may be back before `attach` has wound this link up.
        return self._resumable and not self._left.is_set()

    async def run(self) -> str:
        """Returns the outcome: `done`, `dropped`, or an error's code."""
        try:
            try:
                await self._relay()
            except BaseException:
                self._interrupt(not self.adapter.ended)
                raise
            finally:
                self.adapter.close()
                if self._publisher:
                    await self._publisher.leave()
        except StreamdError as error:
            self._fault = error
        except Exception:
            self._fault = self._unexpected()
        self._phase = ConversationPhase.FINISHED
        self._mailbox.seal()
        await self._left.wait()
        if self._fault:
            return self._fault.code
        return "done" if self._phase is ConversationPhase.TOLD else "dropped"

    def finish(self, fault: StreamdError | None = None) -> None:
        """Take no more audio, send the words of what has come, and then report `fault`."""
        if self._phase is ConversationPhase.HEARING and not self.adapter.ended:
            self._phase, self._fault = ConversationPhase.FINISHING, fault
            if fault:
                self._interrupt(not isinstance(fault, _CLIENTS_FAULTS))
            self._spawn(self._end())

    def shut_down(self, fault: StreamdError) -> None:
        """As `finish`, with no way to resume."""
        self._resumable = False
        self.finish(fault)
        if self._link is None:
            self._give_up()

    def oust(self, fault: StreamdError) -> None:
        """Make way for another stream. A client that is away can still come back to hear why, unless it may retry."""
        if fault.retry_after_s:
            self.shut_down(fault)
        else:
            self.finish(fault)

    async def attach(self, link: Link) -> None:
        """Returns when the link ends. An earlier one, which may not know that it is dead, is cut first."""
        if self._link:
            self._link.abort()
        async with self._attaching:
            if self._resume_timer:
                self._resume_timer.cancel()
            self._link = link
            if self._phase is ConversationPhase.HEARING:
                self._interrupt(False)
            try:
                self._mailbox = Mailbox(self.adapter.greeting())
                if self._phase in (ConversationPhase.FINISHED, ConversationPhase.TOLD):
                    self._mailbox.seal()
                if self._resumable:
                    self.adapter.handle.confirm_stalls(lambda end: self._spawn(self._confirm_stall(link, end)))
                await self._carry(link)
            finally:
                self._link = None
                if self._phase is ConversationPhase.HEARING and not self.adapter.ended:
                    self._interrupt(not link.closed_by_client)
                self._mailbox.abandon()
                if self._resumable and self._phase is not ConversationPhase.TOLD and not link.closed_by_client:
                    self._resume_timer = asyncio.get_running_loop().call_later(RESUME_S + _GRACE_S, self._give_up)
                else:
                    self._give_up()

    async def _relay(self) -> None:
        async for notices in self.adapter.batches():
            if self._fault and isinstance(notices[-1], Done):
                notices.pop()
            try:
                if self._publisher:
                    await self._publisher.publish(notices)
            except StreamdError:
                # Words that could not be stored still reach the one who spoke them, but the stream is not done.
                self._mailbox.put(self.adapter.render([each for each in notices if not isinstance(each, Done)]))
                raise
            self._mailbox.put(self.adapter.render(notices))
            await self._mailbox.room()

    async def _carry(self, link: Link) -> None:
        reader, writer = asyncio.create_task(self._read(link)), asyncio.create_task(self._mailbox.deliver(link))
        tasks = [reader, writer, asyncio.create_task(self._keep_reporting())]
        try:
            await asyncio.wait([reader, writer], return_when=asyncio.FIRST_COMPLETED)
            delivered = writer.done() and writer.result()
            if not delivered and (self._resumable or self._publisher):
                self._mailbox.abandon()
                await reader  # The frames that did arrive hold words.
            if reader.done():
                reader.result()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        if delivered:
            answered = await part(link, self.adapter.farewell(self._fault) if self._fault else Farewell())
            if answered or not self._resumable:
                self._phase = ConversationPhase.TOLD

    async def _keep_reporting(self) -> None:
        while self._report and self._phase in (ConversationPhase.HEARING, ConversationPhase.FINISHING):
            self._mailbox.put(self._report())
            await self._mailbox.room()
            await asyncio.sleep(_REPORT_S)

    async def _read(self, link: Link) -> None:
        """Reading goes on in every phase, so that pings are answered and a lost client is noticed."""
        adapter = self.adapter
        while (frame := await link.receive()) is not None:
            if self._phase is not ConversationPhase.HEARING or adapter.ended:
                continue
            try:
                if answers := await adapter.take(frame):
                    self._mailbox.put(map(Message, answers))
                    await self._mailbox.room()
            except _CLIENTS_FAULTS as fault:
                self.finish(fault)
                self._fault = fault
            except StreamdError:
                pass  # The stream has ended, and its events tell how.
            except Exception:
                fault_of_ours = self._unexpected()
                if adapter.ended:
                    adapter.close()  # The failure may have kept the engine from hearing of the end.
                self.finish(fault_of_ours)
                self._fault = fault_of_ours

    async def _end(self) -> None:
        try:
            await (self.adapter.handle.suspend() if await self._will_be_sent_again() else self.adapter.end())
        except StreamdError:
            pass  # The stream has ended, or will end after the audio that could be read.
        except Exception:
            self._fault = self._unexpected()
            self.adapter.close()

    async def _will_be_sent_again(self) -> bool:
        """Whether another stream will get the open segment's audio. A final for it here would cut a word in two."""
        if not self.adapter.resends:
            return False
        if isinstance(self._fault, ShutdownError) and self._link:
            with suppress(TimeoutError):
                return await asyncio.wait_for(self._link.is_alive(), _SIGN_OF_LIFE_S)
        return isinstance(self._fault, MovedOnError)

    async def _confirm_stall(self, link: Link, end_segment: Callable[[], None]) -> None:
        """Audio has stopped. If the link is what failed, the sentence will go on after a resume."""
        if await link.is_alive():
            end_segment()

    def _interrupt(self, is_interrupted: bool) -> None:
        if self._publisher:
            self._publisher.is_interrupted = is_interrupted

    def _unexpected(self) -> StreamdError:
        """Log the exception that is being handled. Its text stays out of what the client is told."""
        log.exception("stream %s failed", self.adapter.handle.id)
        return StreamdError("streamd failed, and its log has the cause; open a new stream")

    def _spawn(self, work: Coroutine[None, None, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    def _give_up(self) -> None:
        self._left.set()
        if self._publisher:
            self._publisher.is_leaving = True
            self.finish()  # The room still wants the last words.
        else:
            self.adapter.close()
