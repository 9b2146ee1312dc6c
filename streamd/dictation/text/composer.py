"""Turns stable words into edits: it picks out commands and replacements, and hands the rest to a `Manuscript`.

Whatever later words could change waits for them: the start of a known phrase, and a command that may be mere words.
"""

import logging
import re
from collections.abc import Sequence
from itertools import pairwise

from streamd.config import DictationSettings
from streamd.dictation.text.commands import Action, After, Before, Command, commands_in_force, is_meant
from streamd.dictation.text.english import DETERMINERS, OPENERS, STAMMERED
from streamd.dictation.text.fillers import without_fillers
from streamd.dictation.text.manuscript import Edit, Manuscript
from streamd.dictation.text.phrases import Phrases
from streamd.events import Final, Partial, Word
from streamd.text.scripts import UNSPACED_CHARACTER
from streamd.text.sentences import CLAUSE_MARKS, SENTENCE_MARKS

log = logging.getLogger(__name__)

_PAUSE_S = 0.25  # A gap this long between two words sets a command apart.
_PAUSE = "\t"  # It stands in the text for the space at such a gap. No model writes one.
_MARKS = "".join(SENTENCE_MARKS + CLAUSE_MARKS) + ":…"
_WIDE_MARKS = "".join(filter(UNSPACED_CHARACTER.match, _MARKS))
_WORD = re.compile(rf"\s*(?:[^\s{_WIDE_MARKS}]+[{_WIDE_MARKS}]*|[{_WIDE_MARKS}]+)")
_MODELS_MARKS = _MARKS + '"“”„«»()¿¡—–'
_ABBREVIATION = re.compile(r"(?:[^\W\d]\.){2,}")


def _with_pauses(text: str, words: Sequence[Word]) -> str:
    position = 0
    for word, following in pairwise(words):
        position = text.find(word.word, position) + len(word.word)
        if following.start - word.end >= _PAUSE_S and text[position : position + 1] == " ":
            text = text[:position] + _PAUSE + text[position + 1 :]
    return text


class Composer:
    """One dictation. Raises `SettingsError` for a bad table of commands."""

    def __init__(self, settings: DictationSettings) -> None:
        self._spoken_marks = settings.punctuation == "spoken"
        self._drops_fillers = settings.fillers == "drop"
        commands = commands_in_force(settings)
        replacements = {term: term for term in settings.vocabulary} | settings.replacements
        literals = {f"literal {phrase}": phrase for phrase in commands}
        self._phrases = Phrases[Command | str]({**commands, **literals, **replacements})
        self.manuscript = Manuscript()
        self._taken = 0  # How many characters of the open segment's text have been taken.
        self._pending = ""  # The end of that text, which has not been dealt with.
        self._before = Before.PAUSE
        self._follows_command = False

    def hear(self, event: Partial | Final) -> Edit:
        if isinstance(event, Final):
            text = _with_pauses(event.text, event.words)
            self._pending = text[self._taken - len(self._pending) :]
            self._close(event.language)
        else:
            self._pending += event.stable[self._taken :]
            self._taken = len(event.stable)
            # Whether a word is a stammer depends on the next ones, and whether it is a filler, on the language.
            if not self._drops_fillers:
                self._compose(closes=False)
        return self.manuscript.take_edit()

    def has_news(self, event: Partial | Final) -> bool:
        return isinstance(event, Final) or len(event.stable) > self._taken

    def finish(self, *, spaced: bool = False) -> Edit:
        """A stream that failed may have left words waiting. A `spaced` dictation ends ready for the next."""
        self._close("")
        if spaced:
            self.manuscript.leave_space()
        return self.manuscript.take_edit()

    def _close(self, language: str) -> None:
        if self._drops_fillers:
            self._pending = without_fillers(self._pending, language)
            first, _, others = self._pending.partition(" ")
            if first in STAMMERED and first == self.manuscript.last_word:
                self._pending = others
        self._compose(closes=True)
        self._taken, self._before = 0, Before.PAUSE
        self.manuscript.pause()

    def _compose(self, *, closes: bool) -> None:
        while True:
            text = self._pending
            undecided = len(text) if closes else self._phrases.undecided_from(text)
            found = self._phrases.whole.search(text)
            if found and found.start() >= undecided:
                found = None
            plain = text[: found.start() if found else undecided].rstrip()
            self._write_words(plain)
            self._pending = text[len(plain) :]
            if not found:
                return
            gap, following = text[len(plain) : found.start()], text[found.end() :]
            meaning = self._phrases.meaning(found)
            if isinstance(meaning, str):
                self.manuscript.write(meaning, spaced=bool(gap) or self._follows_command, verbatim=True)
                self._before, self._follows_command = Before.WORD, False
            elif meaning and self._is_meant(meaning, gap, following, closes=closes):
                self._obey(meaning)
            elif closes:
                self._write_words(gap + found[0])
            else:
                return  # The next words may show that it is a command, and so may the pauses, which only a final has.
            self._pending = following

    def _is_meant(self, command: Command, gap: str, following: str, *, closes: bool) -> bool:
        if re.match(r"[-'’]\w", following) or (not gap and self.manuscript.last_word.endswith("-")):
            return False  # It is part of a longer word, such as "comma-separated".
        before = Before.PAUSE if _PAUSE in gap and self._before is not Before.COMMAND else self._before
        after = self._after(following, closes=closes)
        return is_meant(command, before, after, in_list=self.manuscript.in_list, spoken_marks=self._spoken_marks)

    def _after(self, following: str, *, closes: bool) -> After:
        words = following.lstrip(f"{_MARKS} {_PAUSE}")
        found = self._phrases.whole.match(words)
        if found and isinstance(command := self._phrases.meaning(found), Command):
            if command.action in (Action.CLOSE, Action.END) and following == f" {words}":
                return After.CLOSING_MARK
            return After.COMMAND
        if following.startswith((_PAUSE, *_MARKS)) or (closes and not words):
            return After.PAUSE
        if not closes and self._phrases.undecided_from(words) == 0:
            return After.WORD
        if words[:1].isupper():
            return After.CAPITAL
        return After.OPENER if re.split(r"\W", words)[0] in OPENERS else After.WORD

    def _obey(self, command: Command) -> None:
        if command.action is not Action.ERASE:
            self.manuscript.obey(command)
        elif not self.manuscript.erase_phrase():
            log.warning("nothing was erased, because no dictated text is known to be at the cursor")
        self._before, self._follows_command = Before.COMMAND, True

    def _write_words(self, text: str) -> None:
        for heard in _WORD.findall(text):
            word = heard.strip()
            if self._spoken_marks:
                abbreviation = _ABBREVIATION.match(word)
                word = word.strip(_MODELS_MARKS).removesuffix("-")
                word = abbreviation[0] if abbreviation and abbreviation[0] == f"{word}." else word
            elif self._follows_command:
                word = word.lstrip(_MARKS)  # The model punctuates a command like any other words.
            if word:
                self._write_word(word, spaced=heard[0].isspace() or self._follows_command)
            if heard.endswith(tuple(_MARKS)):
                self._before = self._before if self._follows_command else Before.PAUSE
            elif word:
                self._before = Before.DETERMINER if word.lower() in DETERMINERS and word != "A" else Before.WORD

    def _write_word(self, word: str, *, spaced: bool) -> None:
        in_doubt = self._follows_command or (self._spoken_marks and self._before is Before.PAUSE)
        is_abbreviation = self._spoken_marks and word.endswith(".")
        self.manuscript.write(word, spaced=spaced, verbatim=is_abbreviation, capital_in_doubt=in_doubt)
        self._follows_command = False
