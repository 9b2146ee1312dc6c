"""The text written so far, and how more joins it: spaces, capitals, lists, and what an erasure takes back."""

import re
from collections import deque
from dataclasses import dataclass, replace
from typing import NamedTuple

from streamd.dictation.text.commands import LIST_ITEMS, Action, Command
from streamd.dictation.text.english import NEVER_NAMES
from streamd.text.scripts import UNSPACED_CHARACTER, joint
from streamd.text.sentences import CLAUSE_MARKS, SENTENCE_MARKS, ends_sentence

MAX_PHRASES = 100  # This many can be erased, one after another.
_CONTEXT_CHARACTERS = 2_000  # A list's numbering is read from this much of the latest text.
_LEADING_MARKS = re.compile(rf"[{''.join(SENTENCE_MARKS + CLAUSE_MARKS)}]++(?!\w)")
_FIRST_WORD = re.compile(r"\w+")
_NUMBERED_LINE = re.compile(r"^(\d+)[^\w\s] ", re.MULTILINE)


class Edit(NamedTuple):
    """Take away the last `erase` characters, then add `text`."""

    erase: int = 0
    text: str = ""

    def then(self, later: "Edit") -> "Edit":
        """One edit with the effect of both. Text that the later one erases is never typed."""
        kept = len(self.text) - later.erase
        return Edit(self.erase + max(0, -kept), self.text[: max(0, kept)] + later.text)


@dataclass(frozen=True)
class _Ending:
    """The end of the text."""

    length: int = 0
    latest: str = ""
    opens_sentence: bool = True
    takes_space: bool = False
    in_list: bool = False


class Manuscript:
    def __init__(self) -> None:
        self._place = _Ending()
        self._phrase_starts: deque[_Ending] = deque(maxlen=MAX_PHRASES)
        self._edit = Edit()
        self._paused = True  # Whether the next text begins a phrase.

    @property
    def in_list(self) -> bool:
        return self._place.in_list

    @property
    def last_word(self) -> str:
        return re.split(r"\s", self._place.latest)[-1]

    def take_edit(self) -> Edit:
        """What has changed since the last call."""
        edit, self._edit = self._edit, Edit()
        return edit

    def pause(self) -> None:
        """Before a pause, even the dot of "plan A." ends a sentence."""
        self._paused = True
        if re.search(r"\b[A-Z]\.$", self.last_word):
            self._put("", opens_sentence=True)

    def leave_space(self) -> None:
        """Get ready for the next dictation, whose first word will not know what it follows."""
        if self._place.takes_space:
            self._put(joint(self._place.latest, self._place.latest[-1:]), takes_space=False)

    def forget(self, *, but_last: int = 0) -> None:
        """Nothing written so far may be erased, except for phrases that lie within the last `but_last` characters."""
        while self._phrase_starts and self._phrase_starts[0].length < self._place.length - but_last:
            self._phrase_starts.popleft()

    def write(self, text: str, *, spaced: bool, verbatim: bool = False, capital_in_doubt: bool = False) -> None:
        """`text` is a word, or a `verbatim` replacement, which keeps its case and ends no sentence with a dot."""
        if not verbatim and (marks := _LEADING_MARKS.match(text)):
            self._put(marks[0], opens_sentence=ends_sentence(marks[0]))
            text, spaced = text[marks.end() :], True
        if not text:
            return
        if not verbatim:
            text = self._cased(text, in_doubt=self._paused or capital_in_doubt)
        space = self._space_before(text) if spaced or self._paused else ""
        self._begin_phrase()
        is_abbreviation = verbatim and text.endswith(".")
        opens = text.endswith("\n") or (ends_sentence(text) and not is_abbreviation)
        self._put(space + text, opens_sentence=opens, takes_space=True)

    def obey(self, command: Command) -> None:
        """For any command but an erasure."""
        action, written = command.action, command.written
        if action is Action.BREAK:
            self._begin_phrase(at_pause_only=True)
            self._put(written, opens_sentence=True, takes_space=False, in_list=self.in_list and written == "\n")
            self._paused = True
        elif action in LIST_ITEMS:
            self._paused = True
            self._begin_phrase()
            new_line = "\n" if self._place.latest[-1:] not in ("", "\n") else ""
            item = f"{new_line}{self._number(action)}{written} "
            self._put(item, opens_sentence=True, takes_space=False, in_list=True)
        else:
            self._mark(action, written)

    def erase_phrase(self) -> bool:
        """False if there is none that may be erased."""
        self._paused = True
        if not self._phrase_starts:
            return False
        start = self._phrase_starts.pop()
        self._edit = self._edit.then(Edit(self._place.length - start.length))
        self._place = start
        return True

    def _mark(self, action: Action, mark: str) -> None:
        self._begin_phrase(at_pause_only=action is not Action.OPEN)
        if action in (Action.OPEN, Action.SPACED):
            mark = self._space_before(mark) + mark
        if action is Action.END and self._place.latest.endswith(mark):
            mark = ""  # The dot of "p.m." ends the sentence too.
        # A quotation mark or a bracket leaves the sentence as open or as finished as it was.
        pauses_sentence = mark in (*CLAUSE_MARKS, ":")
        opens = action is Action.END or (self._place.opens_sentence and not pauses_sentence)
        self._put(mark, opens_sentence=opens, takes_space=action not in (Action.OPEN, Action.JOIN))

    def _number(self, action: Action) -> str:
        if action is Action.BULLET:
            return ""
        earlier = _NUMBERED_LINE.findall(self._place.latest) if action is Action.NEXT_NUMBER and self.in_list else []
        return str(int(earlier[-1]) + 1 if earlier else 1)

    def _cased(self, text: str, *, in_doubt: bool) -> str:
        """The model guesses where sentences begin, and here it is known."""
        word = None if "@" in text.partition(" ")[0] else _FIRST_WORD.match(text)  # An address keeps its case.
        if word and self._place.opens_sentence and word[0].islower() and (in_doubt or not self._place.takes_space):
            return text[0].upper() + text[1:]
        is_common = word and word[0].istitle() and word[0].lower() in NEVER_NAMES
        return text[0].lower() + text[1:] if in_doubt and is_common and not self._place.opens_sentence else text

    def _space_before(self, text: str) -> str:
        after_wide_mark = UNSPACED_CHARACTER.match(last := self._place.latest[-1:]) and not last.isalnum()
        return joint(self._place.latest, text) if self._place.takes_space and not after_wide_mark else ""

    def _begin_phrase(self, *, at_pause_only: bool = False) -> None:
        follows_sentence = self._place.opens_sentence and self._place.takes_space
        if self._paused or (follows_sentence and not at_pause_only):
            self._phrase_starts.append(self._place)
        self._paused = False

    def _put(self, text: str, **changes: bool) -> None:
        latest = (self._place.latest + text)[-_CONTEXT_CHARACTERS:]
        self._place = replace(self._place, length=self._place.length + len(text), latest=latest, **changes)
        self._edit = self._edit.then(Edit(0, text))
