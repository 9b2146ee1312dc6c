"""How to talk to each kind of server."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from streamd.urls import STREAM_PATH


class Result(NamedTuple):
    """A server's message. It speaks of the audio from `start_s` to `end_s`."""

    kind: Literal["partial", "final", "revision", "turn", "gap", "done", "refused", "error"]
    text: str = ""
    stable: str = ""
    start_s: float = 0
    end_s: float = 0
    segment: int | None = None
    model: str | None = None


@dataclass(frozen=True)
class Dialect:
    path: str
    end_frame: str | bytes
    read: Callable[[Any], Iterator[Result]]
    scheme: str = "Bearer"
    parameters: Mapping[str, object] = field(default_factory=dict)
    has_revisions: bool = False
    has_turns: bool = False
    term_parameter: str = "term"


def _read_streamd(message: Any) -> Iterator[Result]:
    match message["type"]:
        case "partial":
            yield Result("partial", message["text"], message["stable"], end_s=message["audio_end"])
        case "final" | "revision":
            span = (message["start"], message["end"])
            yield Result(message["type"], message["text"], "", *span, message["segment"], message.get("model"))
        case "turn" if message["state"] == "ended":
            yield Result("turn", end_s=message["audio_end"])
        case "gap":
            yield Result("gap", start_s=message["start"], end_s=message["end"])
        case "error":
            yield Result("refused" if message["code"] == "over_capacity" else "error", message["message"])
        case "done":
            yield Result("done")


def _read_deepgram(message: Any) -> Iterator[Result]:
    match message["type"]:
        case "Results":
            best = message["channel"]["alternatives"][0]
            if message.get("is_final") and best["words"]:
                yield Result("final", best["transcript"], "", best["words"][0]["start"], best["words"][-1]["end"])
            else:
                yield Result("partial", best["transcript"], end_s=message["start"] + message["duration"])
        case "Error":
            yield Result("error", message["description"])
        case "Metadata":
            yield Result("done")


_DEEPGRAM = {"encoding": "linear16", "sample_rate": 16_000, "channels": 1, "interim_results": "true"}
DIALECTS = {
    "streamd": Dialect(STREAM_PATH, '{"type": "end"}', _read_streamd, has_revisions=True, has_turns=True),
    "deepgram": Dialect(
        "/v1/listen", '{"type": "CloseStream"}', _read_deepgram, "Token", _DEEPGRAM, term_parameter="keyterm"
    ),
}
