"""Takes a step's words to the labeller, the captions and the second pass. It has no I/O, threads or clock."""

from streamd.audio import SAMPLE_RATE
from streamd.engine.observer import Observer
from streamd.engine.scheduling.ensemble import Ensemble
from streamd.engine.scheduling.pool import Part
from streamd.engine.scheduling.routing import Routing
from streamd.engine.second_pass.coordinator import SecondPass
from streamd.engine.speakers.coordinator import Decoded, Labelling
from streamd.engine.stream.state import Captioned, StreamState, Work
from streamd.engine.stream.track import Due
from streamd.models.contract import Update


class Writing:
    """The steps that write a stream's captions, with whichever model."""

    def __init__(self, routing: Routing, ensemble: Ensemble, workers: int, observer: Observer) -> None:
        self.routing, self.observer = routing, observer
        self.labelling = Labelling(workers, self._write)
        self.second = SecondPass(ensemble, observer, self.labelling.labelled)

    def take(self, stream: StreamState, due: Due) -> Work:
        return stream.take(due)

    def apply(self, part: Part, update: Update, model: str, now_s: float) -> None:
        stream, chunk = part.stream, part.chunk
        self.observer.decoded(len(chunk.samples) / SAMPLE_RATE, now_s - part.due_s if chunk.live else None)
        if stream in self.labelling:
            self.labelling.follow(stream, Decoded(chunk, update, model), now_s)
        elif not stream.is_closed:
            self._write(stream, Decoded(chunk, update, model), now_s)

    def _write(self, stream: StreamState, decoded: Decoded, now_s: float) -> Captioned:
        chunk, update, model = decoded
        captioned = stream.caption(chunk, update, model)
        self._pass_on(stream, captioned, now_s)
        if update.declined_from is not None:
            self.routing.declined(stream)
        return captioned

    def outwait(self, stream: StreamState, now_s: float) -> None:
        """End the segment and the turn that a pause or a mark has outlasted."""
        if captioned := stream.release():
            self._pass_on(stream, captioned, now_s)
            self.labelling.wrote(stream, captioned)
        stream.judge_pause()

    def _pass_on(self, stream: StreamState, captioned: Captioned, now_s: float) -> None:
        self.second.follow(stream, captioned, now_s)
        for final in captioned.finals:
            if final.text:
                self.observer.wrote(final.model or "")
                self.routing.wrote(stream, final.language)

    def survives_failure(self, stream: StreamState) -> bool:
        return False
