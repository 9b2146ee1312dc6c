"""The streams whose words are labelled by voice, and the jobs that do it. It has no I/O, threads or clock.

A step's result goes to the captions at once, with the labels that there are. It waits for the rest only if it ends the
speech, or is a recording's. The track stays where it was meanwhile, so to the core the step is still running.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from streamd.audio import SAMPLE_RATE
from streamd.engine.speakers.labeller import Findings, Hearing, Labeller
from streamd.engine.stream.options import StreamOptions
from streamd.engine.stream.state import Captioned, StreamState
from streamd.events import Revision
from streamd.models.contract import Chunk, Update
from streamd.models.speakers.embedding import Embedder

_JOB_SAMPLES = 8 * SAMPLE_RATE  # A job takes no more streams once it has this much audio, as finals wait for it.


class Decoded(NamedTuple):
    """A step's result for one stream."""

    chunk: Chunk
    update: Update
    model: str


Write = Callable[[StreamState, Decoded, float], Captioned]


@dataclass(eq=False)
class LabellingJob:
    """A job: the embeddings of several streams' phrases in one batch, and then each stream's clustering."""

    labelling: "Labelling"
    embedder: Embedder
    streams: list[StreamState]
    hearings: list[Hearing]
    started_s: float
    stage = "speakers"

    def run(self) -> list[Findings]:
        embeddings = self.embedder([clip for hearing in self.hearings for clip in hearing.audio])
        shares = np.split(embeddings, np.cumsum([len(hearing.audio) for hearing in self.hearings])[:-1])
        return [hearing.judge(share) for hearing, share in zip(self.hearings, shares, strict=True)]

    def apply(self, results: list[Findings], now_s: float) -> None:
        self.labelling.finish(self)
        for stream, findings in zip(self.streams, results, strict=True):
            self.labelling.apply(stream, findings, now_s)

    def fail(self, now_s: float) -> list[StreamState]:
        """A stream that asked for labels never gets text without them."""
        self.labelling.finish(self)
        return self.streams


class Labelling:
    """Any other stream costs it nothing."""

    def __init__(self, model_workers: int, write: Write) -> None:
        self.embedder: Embedder | None = None  # Streams wait while it loads.
        self.workers = self._free_workers = max(1, model_workers // 2)
        self._write = write
        self._labellers: dict[StreamState, Labeller] = {}
        self._held: dict[StreamState, Decoded] = {}
        self._wanting: dict[StreamState, None] = {}
        self._running: set[StreamState] = set()

    def __contains__(self, stream: StreamState) -> bool:
        return stream in self._labellers

    @property
    def streams(self) -> list[StreamState]:
        return list(self._labellers)

    def enter(self, stream: StreamState, options: StreamOptions) -> None:
        self._labellers[stream] = Labeller(options)

    def leave(self, stream: StreamState) -> None:
        for table in (self._labellers, self._held, self._wanting):
            table.pop(stream, None)

    def holds_back(self, stream: StreamState) -> bool:
        return stream in self._held or (self.embedder is None and stream in self._labellers)

    def follow(self, stream: StreamState, decoded: Decoded, now_s: float) -> None:
        """A model has decoded a chunk. No segment has words of two models, so declining ends the speech too."""
        labeller, (chunk, update, _) = self._labellers[stream], decoded
        closes = chunk.closes or update.declined_from is not None
        labeller.follow(chunk, stream.track.heard_samples, update, closes=closes)
        is_busy = labeller.has_work or stream in self._running
        if labeller.has_work:
            self._wanting[stream] = None
        if is_busy and (closes or labeller.is_behind or not chunk.live):
            self._held[stream] = decoded
            if update.declined_from is None:
                stream.preview(chunk, [*labeller.waiting(), *update.tentative])
        else:
            self._release(stream, decoded, now_s)

    def _release(self, stream: StreamState, decoded: Decoded, now_s: float) -> None:
        labeller = self._labellers[stream]
        captioned = self._write(stream, decoded._replace(update=labeller.release(decoded.update)), now_s)
        self.wrote(stream, captioned)

    def wrote(self, stream: StreamState, captioned: Captioned) -> None:
        """Better labels follow the finals."""
        if labeller := self._labellers.get(stream):
            labeller.wrote(captioned)
            if captioned.finals:
                stream.deliver(labeller.better_labels())

    def plan(self, now_s: float) -> list[LabellingJob]:
        """Live streams go first, and otherwise those that have waited longest."""
        jobs = []
        while self.embedder and self._free_workers and (ready := [s for s in self._wanting if s not in self._running]):
            job, samples = LabellingJob(self, self.embedder, [], [], now_s), 0
            for stream in [each for each in ready if each.is_live] or ready:
                job.streams.append(stream)
                job.hearings.append(self._labellers[stream].take())
                del self._wanting[stream]
                if (samples := samples + sum(map(len, job.hearings[-1].audio))) >= _JOB_SAMPLES:
                    break
            self._running.update(job.streams)
            self._free_workers -= 1
            jobs.append(job)
        return jobs

    def finish(self, job: LabellingJob) -> None:
        self._free_workers += 1
        self._running.difference_update(job.streams)

    def apply(self, stream: StreamState, findings: Findings, now_s: float) -> None:
        if (labeller := self._labellers.get(stream)) is None:
            return
        labeller.apply(findings)
        if labeller.has_work:
            self._wanting[stream] = None
        elif stream in self._held:
            self._release(stream, self._held.pop(stream), now_s)

    def labelled(self, stream: StreamState, revision: Revision) -> Revision:
        """The revision with the newest label of its segment, on every word."""
        if stream not in self._labellers:
            return revision
        newest = self._labellers[stream].label_of(revision.segment)
        speaker = revision.speaker if newest is None else newest
        return replace(
            revision, speaker=speaker, words=tuple(replace(word, speaker=speaker) for word in revision.words)
        )
