"""sherpa-onnx's online protocol, as its C++ server speaks it."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest

from starlette.datastructures import Headers

from streamd.audio.pcm import AudioFormat
from streamd.engine.stream.notices import Draft, Notice, SpeechEnded
from streamd.errors import ProtocolError, StreamdError
from streamd.events import Done, Final, Word
from streamd.server.adapter import Adapter, Farewell, Message, close_code
from streamd.server.protocols.native.request import query_pairs, whole_number
from streamd.text.scripts import joint

PATH = "/v1/sherpa"

# Its endpoint rules. Its file client shows only the last segment, so segments should be no shorter than its own.
_PAUSE_MS = 1_200
_LONGEST_S = 20


class Sherpa(Adapter):
    def __init__(self, query: str, headers: Headers) -> None:
        options = dict(query_pairs(query))
        self.source = AudioFormat(whole_number("sample_rate", options.get("sample_rate", "16000")), "f32le")
        language, prompt = options.get("language"), options.get("prompt")
        self.options = replace(self.options, language=language, prompt=prompt, pause_ms=_PAUSE_MS)
        self._in_browser = "Origin" in headers  # Its page parses every message as JSON.
        self._segment, self._start_s = 0, 0.0
        self._words: list[Word] = []  # These are the open segment's settled words, each with any space before it.
        self._shown = False

    async def take(self, frame: bytes | str) -> list[str]:
        if isinstance(frame, bytes):
            await self.handle.send(frame)
        elif frame == "Done":
            self.ended = True
            await self.handle.end()
        else:
            raise ProtocolError("the only text message is Done")
        return []

    def render(self, notices: Sequence[Notice]) -> Iterator[Message]:
        notices = [notice for notice in notices if isinstance(notice, Draft | Final | SpeechEnded | Done)]
        for notice, following in zip_longest(notices, notices[1:]):
            if isinstance(notice, Draft):
                self._shown = True
                yield Message(self._result(self._extended(notice), final=False), interim=True)
            elif isinstance(notice, Final):
                self._words = self._extended(notice)
                if notice.end - self._start_s >= _LONGEST_S and not isinstance(following, SpeechEnded):
                    yield self._close(notice.end)
            elif isinstance(notice, SpeechEnded) and not isinstance(following, Done):
                if self._words or self._shown:
                    yield self._close(notice.at)
                self._start_s = notice.at
            elif isinstance(notice, Done):
                yield Message(self._result(self._words, final=True, last=True))
                if not self._in_browser:
                    yield Message("Done!")

    def _extended(self, event: Draft | Final) -> list[Word]:
        words = list(self._words)
        for word in event.words:
            words.append(replace(word, word=joint(words[-1].word if words else "", word.word) + word.word))
        return words

    def _close(self, at_s: float) -> Message:
        message = Message(self._result(self._words, final=True))
        self._segment, self._start_s, self._words, self._shown = self._segment + 1, at_s, [], False
        return message

    def _result(self, words: Sequence[Word], *, final: bool, last: bool = False) -> str:
        tokens = [word.word for word in words]
        result = {"text": "".join(tokens), "segment": self._segment, "start_time": self._start_s, "tokens": tokens}
        result["timestamps"] = [round(max(0, word.start - self._start_s), 2) for word in words]
        empty: dict[str, object] = {name: [] for name in ("ys_probs", "lm_probs", "context_scores", "words")}
        return json.dumps({**result, "is_final": final, "is_eof": last, **empty}, ensure_ascii=False)

    def farewell(self, error: StreamdError) -> Farewell:
        """The protocol has no error message, and its clients would take one for a result."""
        return Farewell([], close_code(error), f"{error.code}: {error}")
