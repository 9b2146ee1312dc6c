"""The engine's logic, with no I/O, threads or clock.

A caller changes streams through these methods, asks `plan` for jobs, runs them wherever it likes, and brings each back
to `apply` or `fail`. It plans again after any of those, and at `next_s`. The core looks only at the streams that have
changed, so the cost for each stream does not depend on how many there are.
"""

from typing import Any

from streamd.audio import SAMPLE_RATE, Floats
from streamd.config import Settings
from streamd.engine.loading import Loaded
from streamd.engine.observer import Observer, Outcome
from streamd.engine.scheduling.admission import Admission, Admittance
from streamd.engine.scheduling.deadlines import Deadlines
from streamd.engine.scheduling.detection import VadBatcher
from streamd.engine.scheduling.ensemble import Ensemble, Role
from streamd.engine.scheduling.job import Job
from streamd.engine.scheduling.routing import Routing
from streamd.engine.stream.captions import Captions
from streamd.engine.stream.guidance import GuidanceSchedule
from streamd.engine.stream.notices import Notice, Turns
from streamd.engine.stream.numerals import Numerals
from streamd.engine.stream.options import Passes, StreamOptions
from streamd.engine.stream.pauses import Pauses
from streamd.engine.stream.state import StreamPhase, StreamState
from streamd.engine.stream.track import Need, Reply, Stalled, Track
from streamd.engine.writing import Writing
from streamd.errors import SettingsError, StreamdError
from streamd.events import Done
from streamd.models.contract import Guidance
from streamd.models.speakers.embedding import Embedder
from streamd.text.numerals.writer import NumeralWriter

_HELD_STALL_S = 0.6


def _samples(milliseconds: int) -> int:
    return milliseconds * SAMPLE_RATE // 1000


class Core:
    def __init__(self, loaded: Loaded, settings: Settings, observer: Observer | None = None) -> None:
        self._settings, self._observer = settings, observer or Observer()
        self.ensemble = Ensemble(loaded, settings)
        self.first = self.ensemble.pools[Role.FIRST]
        self.admission = Admission(settings.max_streams, loaded.workers, self.first.cost)
        self.routing = Routing(self.ensemble, self.admission, loaded.workers)
        self._writing = Writing(self.routing, self.ensemble, loaded.workers, self._observer)
        self.second, self.labelling = self._writing.second, self._writing.labelling
        self._detector = VadBatcher(loaded.vad)
        self._stalls: Deadlines[StreamState] = Deadlines()
        self._long_stalls: Deadlines[StreamState] = Deadlines()
        self._changed: dict[StreamState, None] = {}  # These are reviewed at the next plan.
        self._news: dict[StreamState, None] = {}

    # The methods below are what a stream's caller does.

    def check(self, options: StreamOptions, now_s: float) -> Guidance:
        """Raises what `open` would."""
        guidance = options.guidance(self._settings)
        options.check_speakers()
        self._check_guidance(guidance, options.passes, live=options.partials)
        if not options.replaces:
            self.admission.check(now_s, live=options.partials)
        return guidance

    def _check_guidance(self, guidance: Guidance, passes: Passes, *, live: bool) -> None:
        """The first model takes over from a larger one that fails to load, and when a live stream is turned away."""
        larger = self.ensemble.pools.get(Role.REFINE) if passes is Passes.BEST else None
        if larger is None or live:
            self.first.model.check(guidance)
        if larger:
            larger.model.check(guidance)

    def open(self, options: StreamOptions, now_s: float) -> StreamState:
        settings, guidance = self._settings, self.check(options, now_s)
        endpointing = settings.endpointing if options.endpointing is None else options.endpointing
        endpointing = endpointing or options.turns
        # A translation's word order is not the speech's, so its first words are not worth showing early.
        partials = options.partials and not guidance.translate
        pause_samples = _samples(options.pause_ms or settings.endpoint_ms) if endpointing else None
        track = Track(_samples(settings.update_ms) if partials else None, pause_samples)
        captions = Captions(partials=partials, cut_at_phrases=endpointing, drafts=options.notices)
        turns, live = Turns(options.turn_gap_ms) if options.notices else None, options.partials
        pauses = Pauses(pause_samples, detailed=options.notices)
        stream = StreamState(track, captions, GuidanceSchedule(guidance), turns, live, live and endpointing, pauses)
        self._set_forms(stream, options)
        self.admission.enter(stream, now_s, replaces=options.replaces)
        self.routing.enter(stream, options.passes)
        # A revision could show what its final has hidden.
        if options.passes is Passes.BOTH and not options.redact:
            self.second.enter(stream)
        if options.speakers is not None:
            self.labelling.enter(stream, options)
        return stream

    def _set_forms(self, stream: StreamState, options: StreamOptions) -> None:
        """Numerals, redaction and turns apply at once, even to audio that has come and is not yet decoded."""
        numerals, captions = self._settings.numerals if options.numerals is None else options.numerals, stream.captions
        if captions.numerals:
            captions.numerals.writer.numerals = numerals
        elif numerals or options.redact:
            captions.numerals = Numerals(NumeralWriter(numerals=numerals, redact=options.redact))
        stream.pauses.turns.policy = options.turn_policy if options.turns else None
        stream.track.set_pause(stream.pauses.span_pause_samples)

    def write(self, stream: StreamState, samples: Floats) -> bool:
        """Add audio, for which the stream must have room. Returns whether there is reason to plan."""
        stream.track.write(samples)
        if stream.track.need() is Need.NONE:
            return False
        self._changed[stream] = None
        return True

    def expect_audio(self, stream: StreamState, by_s: float) -> None:
        """The stream counts as stalled if this is not called again by then."""
        if stream.ends_at_stalls and stream.phase is StreamPhase.OPEN:
            self._stalls.set(stream, by_s)
            self._long_stalls.clear(stream)

    def stall(self, stream: StreamState, now_s: float) -> None:
        """The audio has stopped. That ends the segment, but a number or a turn is given a little longer."""
        self.mark(stream, None)
        if stream.phase is StreamPhase.OPEN and (stream.captions.numerals or stream.pauses.turns.policy):
            self._long_stalls.set(stream, now_s + _HELD_STALL_S)

    def mark(self, stream: StreamState, reply: Reply | None) -> None:
        """Close the open segment at the end of the audio so far, then give `reply`."""
        if stream.phase is StreamPhase.OPEN:
            stream.track.mark(reply)
            self._changed[stream] = None
            if isinstance(reply, Done):
                stream.phase = StreamPhase.ENDING

    def retune(self, stream: StreamState, options: StreamOptions) -> None:
        """Use other guidance for the audio that follows. Raises `SettingsError`."""
        if (guidance := options.guidance(self._settings)) != stream.guidance.newest:
            self._check_guidance(guidance, self.routing.passes_of(stream), live=stream.is_live)
            stream.guidance.change(stream.received_samples, guidance)
        self._set_forms(stream, options)

    def set_pause(self, stream: StreamState, endpoint_ms: int) -> None:
        stream.pauses.segment_pause_samples = _samples(endpoint_ms)
        stream.track.set_pause(stream.pauses.span_pause_samples)

    def read(self, stream: StreamState, most: int | None = None) -> list[Notice]:
        """Take the oldest unread events. If the reader was behind, there is reason to plan."""
        if stream.reader_is_behind:
            self._changed[stream] = None
        return [stream.events.popleft() for _ in range(min(most or len(stream.events), len(stream.events)))]

    def close(self, stream: StreamState, error: StreamdError | None = None) -> None:
        """End a stream at once. Its place is free when this returns, and its slots once no step uses them."""
        if stream.is_closed:
            return
        stream.phase, stream.error = StreamPhase.CLOSED, error
        self._observer.lost(stream.track.waiting_samples / SAMPLE_RATE)
        stream.track.release()
        self._stalls.clear(stream)
        self._long_stalls.clear(stream)
        self._detector.review(stream, worker_is_free=False)
        self.admission.leave(stream)
        self.routing.leave(stream)
        self.second.leave(stream)
        self.labelling.leave(stream)
        self.ensemble.remove(stream)
        self._news[stream] = None

    # The methods below are what a driver does.

    @property
    def next_s(self) -> float:
        """When to plan again, if nothing else happens first."""
        parts = (
            self._detector,
            self.ensemble,
            self.routing,
            self.second,
            self.admission,
            self._stalls,
            self._long_stalls,
        )
        return min(part.next_s for part in parts)

    def stalled(self, now_s: float) -> list[StreamState]:
        """The streams whose audio has stopped. The driver decides whether to `mark` them."""
        return self._stalls.expired(now_s)

    def news(self) -> list[StreamState]:
        """The streams that may have new events, more room or an end since the last call."""
        streams, self._news = list(self._news), {}
        return streams

    def plan(self, now_s: float) -> list[Job]:
        pools = self.ensemble.pools
        for stream in self.admission.fallen_quiet(now_s):
            self.routing.rest(stream)
            if writer := self.routing.writer_of(stream):
                pools[writer].vacate(stream)
        self._changed.update(dict.fromkeys(self.admission.out_of_grace(now_s)))
        for stream in self._long_stalls.expired(now_s):
            self.mark(stream, Stalled())
        self.routing.review(now_s)
        for role, pool in pools.items():
            if (holder := pool.must_yield(now_s)) and role is Role.REFINE and holder in self.second:
                self.second.end_text(holder)
            elif holder and not self.labelling.holds_back(holder):
                self.mark(holder, None)
        while changed := [*self.ensemble.grant_slots(), *self.second.changed(now_s), *self._changed]:
            self._changed = {}
            for stream in dict.fromkeys(changed):
                self._review(stream, now_s)
        anyone_live, anyone_revised = self.admission.active_streams > 0, len(self.second) > 0
        detections = self._detector.plan(now_s)
        steps = self.ensemble.plan(now_s, anyone_live=anyone_live, anyone_revised=anyone_revised)
        return [*detections, *steps, *self.labelling.plan(now_s)]

    def _review(self, stream: StreamState, now_s: float) -> None:
        """Bring a stream's events, and its place in each queue, up to date."""
        if stream.is_closed:
            return
        self._news[stream] = None
        is_held = self._admit(stream, now_s) is Admittance.WAIT or self.labelling.holds_back(stream)
        if stream.phase is not StreamPhase.REVISING:
            self._answer(stream, now_s)
        self.second.review(stream, now_s)
        due = None if is_held or stream.reader_is_behind or self.second.holds_back(stream) else stream.track.due()
        try:
            writer = self.routing.choose(stream, due, now_s) if due else self.routing.writer_of(stream)
        except SettingsError as error:
            self.close(stream, error)
            return
        if writer:
            # A stream that is being turned away must hear of it soon, and one that holds no speech can wait.
            live = self.admission.is_speaking(stream) or stream.error is not None
            self.ensemble.pools[writer].offer(stream, self._writing, due, now_s, live=live)
        self._detector.review(stream, worker_is_free=self.first.has_free_worker)
        if stream.phase is StreamPhase.REVISING and stream not in self.second:
            stream.deliver([] if stream.error else [Done()])
            self.close(stream, stream.error)

    def _admit(self, stream: StreamState, now_s: float) -> Admittance:
        """A stream that is turned away still gets the finals of all the audio that was taken."""
        if not stream.is_live or stream.error or not stream.track.has_speech:
            return Admittance.SERVE
        has_ended = stream.phase is not StreamPhase.OPEN
        verdict = self.admission.speaks(stream, now_s, has_paused=has_ended or stream.track.has_paused)
        if verdict is Admittance.TURN_AWAY and not has_ended:
            stream.error = self.admission.refusal()
            self.second.leave(stream)
            self.mark(stream, Done())
        return verdict

    def _answer(self, stream: StreamState, now_s: float) -> None:
        self._writing.outwait(stream, now_s)
        notices = stream.track.notices(stream.turns)
        if notices and isinstance(notices[-1], Done):
            notices.pop()
            stream.phase = StreamPhase.REVISING
            self.routing.finish(stream)
        stream.deliver(notices)

    def apply(self, job: Job, results: Any, now_s: float) -> None:
        """Take what `job.run()` returned. Its events reach the streams, whom `news` names after the next plan."""
        self._finish(job, now_s)
        job.apply(results, now_s)

    def fail(self, job: Job, error: StreamdError, now_s: float) -> None:
        """A job raised. That ends the streams which cannot do without it."""
        self._finish(job, now_s)
        for stream in job.fail(now_s):
            self.close(stream, error)

    def start(self, role: Role, loaded: Loaded) -> None:
        """A further model has loaded."""
        self.ensemble.start(role, loaded)
        self._changed.update(dict.fromkeys(self.routing.streams))

    def lose(self, role: Role, error: StreamdError) -> None:
        """A further model cannot be used. Only streams that it had begun to write end, because it held their words."""
        if role is Role.REFINE:
            self.second.stop_revising(Outcome.FAILED)
        for stream in self.routing.retire(role):
            self.close(stream, error)
        self.ensemble.retire(role)
        self._changed.update(dict.fromkeys(self.routing.streams))

    def start_labelling(self, embedder: Embedder) -> None:
        """The speaker model has loaded."""
        self.labelling.embedder = embedder
        self._changed.update(dict.fromkeys(self.labelling.streams))

    def _finish(self, job: Job, now_s: float) -> None:
        self._observer.ran(job.stage, len(job.streams), now_s - job.started_s)
        self._changed.update(dict.fromkeys(job.streams))
