"""Chooses what to post of a viewer's messages, given that a post can never be taken back. No I/O."""

import re
import time
from collections.abc import Mapping
from difflib import SequenceMatcher
from typing import Any

from streamd.rooms.forwarding.services import Spoken
from streamd.text.languages import UNDETERMINED
from streamd.text.letters import letters_of
from streamd.text.scripts import UNSPACED_CHARACTER
from streamd.text.speakers import voice_name

_POST_EVERY_S = 1.0  # The stable words of an open sentence are gathered for this long.
_CHARACTERS_PER_S = 15  # A partial has no word times, so they are estimated at this pace.
_SAME_SENTENCE = 0.5
_MAX_HELD = 1_000

_Message = Mapping[str, Any]


def _whole_words(stable: str, text: str) -> str:
    """The last stable word may yet gain a comma or a full stop, unless another word follows it."""
    if text[len(stable) :].startswith(" ") or UNSPACED_CHARACTER.match(stable[-1:]):
        return stable
    return stable.rpartition(" ")[0]


def _beyond(text: str, sent: str) -> str:
    """What `text` adds to `sent`. After a restart a sentence is decoded again, and may come out a little different."""
    if text.startswith(sent) or sent.startswith(text):
        return text[len(sent) :].strip()
    old, new = ([letters_of(word) for word in each.split()] for each in (sent, text))
    *blocks, _ = SequenceMatcher(None, old, new[: 2 * len(old)], autojunk=False).get_matching_blocks()
    if sum(block.size for block in blocks) < _SAME_SENTENCE * min(len(old), len(new)):
        return text
    return " ".join(text.split()[blocks[-1].b + len(old) - blocks[-1].a :]) if blocks else text


class Dispatch:
    """With `hold_s`, each final waits that long for better text. Without it, stable words go as they come."""

    def __init__(self, hold_s: float) -> None:
        self._hold_s = hold_s
        self._held: dict[int, tuple[float, _Message]] = {}  # Each segment has the time at which it is due.
        self._sent: dict[str | None, str] = {}  # For each microphone, this is what has gone of its open sentence.
        self._sent_s = -_POST_EVERY_S
        self._names: Mapping[str, str] = {}
        self._name: str | None = None
        self._language = UNDETERMINED
        self._is_in_line = False

    def forget_talk(self) -> None:
        self._held, self._sent, self._name = {}, {}, None

    def take(self, message: _Message) -> list[Spoken]:
        match message["type"]:
            case "ready" | "voices":
                self._names = message.get("names", {})
            case "partial" if not self._hold_s and not message.get("labelled"):  # A name must come before its words.
                return self._stable_words(message)
            case "final":
                self._held[message["segment"]] = (time.monotonic() + self._hold_s, message)
            case "revision" if message["segment"] in self._held:
                self._held[message["segment"]] = (self._held[message["segment"]][0], message)
        return self.due()

    def due(self) -> list[Spoken]:
        spoken: list[Spoken] = []
        for segment, (due_s, final) in list(self._held.items()):
            if due_s > time.monotonic() and len(self._held) <= _MAX_HELD:
                break
            del self._held[segment]
            spoken += self._rest_of(final)
        return spoken

    def _stable_words(self, partial: _Message) -> list[Spoken]:
        mic, stable = partial.get("speaker_name"), _whole_words(partial["stable"], partial["text"])
        if time.monotonic() - self._sent_s < _POST_EVERY_S or not (new := _beyond(stable, self._sent.get(mic, ""))):
            return []
        self._sent[mic], self._sent_s = stable, time.monotonic()
        since_s = (len(new) + len(partial["text"]) - len(stable)) / _CHARACTERS_PER_S
        at = partial.get("end_at", time.time()) - since_s
        return [self._spoken(new, mic, at, len(new) / _CHARACTERS_PER_S, ends_line=False)]

    def _rest_of(self, final: _Message) -> list[Spoken]:
        text, sent = final["text"], ""
        if not final.get("added") and "hole" not in final:
            sent = self._sent.pop(final.get("mic"), "")
            if text and sent.startswith(text + " "):  # The sentence was cut shorter when it was decoded again.
                self._sent[final.get("mic")] = sent[len(text) + 1 :]
        if not (new := _beyond(text, sent)):
            return []
        self._language, name = final["language"], final.get("mic")
        if "speaker" in final:
            name = self._names.get(str(final["speaker"])) or name or voice_name(final["speaker"])
        whole_s = final["end"] - final["start"]
        duration_s = whole_s * len(new) / len(text)
        at = final.get("at", time.time() - whole_s) + whole_s - duration_s
        return [self._spoken(new, name, at, duration_s, ends_line=True, is_apart=final.get("added", False))]

    def _spoken(
        self, text: str, name: str | None, at: float, duration_s: float, *, ends_line: bool, is_apart: bool = False
    ) -> Spoken:
        is_turn = name != self._name
        text = re.sub(r"\s+", " ", f"{name}: {text}" if is_turn and name else text)
        breaks_line = self._is_in_line and (is_turn or is_apart)
        self._name, self._is_in_line = name, not ends_line
        return Spoken(text, self._language, at, duration_s, breaks_line=breaks_line, ends_line=ends_line)
