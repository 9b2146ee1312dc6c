"""One channel's events as the messages of Deepgram's live protocol."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from streamd.engine.stream.notices import Draft, Notice, SpeechEnded, SpeechStarted, SpeechStopped, TurnEnded
from streamd.events import Final, Flushed
from streamd.server.adapter import Message
from streamd.server.protocols.deepgram.request import DeepgramRequest, model_facts
from streamd.server.protocols.languages import known
from streamd.server.protocols.native.request import whole_number


def _message(fields: dict[str, Any]) -> Message:
    return Message(json.dumps(fields, ensure_ascii=False, default=list))


class LiveChoices:
    """The parameters that only the live protocol has."""

    def __init__(self, asked: DeepgramRequest) -> None:
        self.interim_results, self.vad_events = asked.wants("interim_results"), asked.wants("vad_events")
        endpointing = asked.values.get("endpointing", "true").lower()
        self.marks_pauses = endpointing != "false"
        self.pause_ms = 0 if endpointing in ("true", "false") else whole_number("endpointing", endpointing)
        self.utterance_end_ms = whole_number("utterance_end_ms", asked.values.get("utterance_end_ms", "0"))


class Results:
    def __init__(self, asked: DeepgramRequest, choices: LiveChoices, model: str, channel: int, channels: int) -> None:
        self._asked, self._choices, self._index = asked, choices, [channel, channels]
        model_uuid, model_info = model_facts(model)
        self._metadata: dict[str, Any] = {
            "request_id": asked.request_id,
            "model_uuid": model_uuid,
            "model_info": model_info,
        }
        self._metadata |= asked.diarize_info
        self._language = asked.named_language
        self._start_s = 0.0  # This is the start of the span that no final has fixed yet.

    def render(self, notices: Sequence[Notice]) -> Iterator[Message]:
        # What ends a span comes after its final, and here must be part of it.
        held: dict[str, Any] | None = None
        behind: list[Message] = []  # The end of a turn waits for the result that is held.
        for notice in [*(each for each in notices if not isinstance(each, SpeechStopped)), None]:
            answered = held is not None and held["from_finalize"]
            if isinstance(notice, SpeechEnded) or (isinstance(notice, Flushed) and not answered):
                held = self._ended_by(notice, held)
                continue
            if held and isinstance(notice, TurnEnded):
                behind += self._passing(notice)
                continue
            if held:
                yield from [_message(held), *behind]
            held, behind = None, []
            if isinstance(notice, Final):
                self._language = known(notice.language) or self._asked.named_language
                held = self._results(notice, notice.end)
            elif isinstance(notice, Flushed):
                held = self._ended_by(notice, None)
            elif notice:
                yield from self._passing(notice)

    def _ended_by(self, notice: SpeechEnded | Flushed, held: dict[str, Any] | None) -> dict[str, Any]:
        end_s = notice.at if isinstance(notice, SpeechEnded) else self._start_s
        held = held or self._results(None, end_s)
        self._start_s = max(self._start_s, end_s)
        held["duration"] = round(self._start_s - held["start"], 3)
        if isinstance(notice, Flushed):
            held["from_finalize"] = True
        else:
            held["speech_final"] = self._choices.marks_pauses
        return held

    def _passing(self, notice: Notice) -> Iterator[Message]:
        if isinstance(notice, Draft) and self._choices.interim_results:
            yield _message(self._results(notice, notice.audio_end))._replace(interim=True, channel=self._index[0])
        elif isinstance(notice, SpeechStarted) and self._choices.vad_events:
            yield _message({"type": "SpeechStarted", "channel": self._index, "timestamp": notice.at})
        elif isinstance(notice, TurnEnded):
            yield _message({"type": "UtteranceEnd", "channel": self._index, "last_word_end": notice.at})

    def _results(self, said: Draft | Final | None, end_s: float) -> dict[str, Any]:
        """None stands for a final with no words."""
        start_s, end_s, is_final = self._start_s, max(end_s, self._start_s), not isinstance(said, Draft)
        if is_final:
            self._start_s = end_s
        text, words = self._asked.wording.apply(said.text, said.words, self._language) if said else ("", [])
        best = self._asked.alternative(text, words)
        if isinstance(said, Final) and self._language and self._asked.language == "auto":
            best["languages"] = [self._language]
        return {
            "type": "Results",
            "channel_index": self._index,
            "start": start_s,
            "duration": round(end_s - start_s, 3),
            "is_final": is_final,
            "speech_final": False,
            "from_finalize": False,
            "channel": {"alternatives": [best]},
            "metadata": self._metadata,
        }
