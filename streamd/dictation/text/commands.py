"""The table of spoken commands, and the evidence that tells a command from the same words in a sentence."""

from dataclasses import dataclass, replace
from enum import Enum, auto

from streamd.config import DictationSettings, suggest
from streamd.errors import SettingsError


class Action(Enum):
    CLOSE = auto()  # A mark that follows the word before it, with no space.
    END = auto()  # The same, for a mark that ends a sentence.
    OPEN = auto()  # A mark that the next word follows, with no space.
    JOIN = auto()  # A mark with no space on either side.
    SPACED = auto()  # A mark with a space on each side.
    BREAK = auto()
    BULLET = auto()
    FIRST_NUMBER = auto()
    NEXT_NUMBER = auto()
    ERASE = auto()


MARKS = frozenset({Action.CLOSE, Action.END, Action.OPEN, Action.JOIN, Action.SPACED})
LIST_ITEMS = frozenset({Action.BULLET, Action.FIRST_NUMBER, Action.NEXT_NUMBER})


@dataclass(frozen=True)
class Command:
    action: Action
    written: str = ""
    everyday: bool = False  # Whether the name of this mark is also an everyday word.


COMMANDS = {
    "new line": Command(Action.BREAK, "\n"),
    "new paragraph": Command(Action.BREAK, "\n\n"),
    "bullet point": Command(Action.BULLET, "-"),
    "numbered list": Command(Action.FIRST_NUMBER, "."),
    "next number": Command(Action.NEXT_NUMBER, "."),
    "scratch that": Command(Action.ERASE),
    "comma": Command(Action.CLOSE, ","),
    "full stop": Command(Action.END, "."),
    "period": Command(Action.END, ".", everyday=True),
    "question mark": Command(Action.END, "?"),
    "exclamation mark": Command(Action.END, "!"),
    "colon": Command(Action.CLOSE, ":"),
    "semicolon": Command(Action.CLOSE, ";"),
    "ellipsis": Command(Action.CLOSE, "..."),
    "hyphen": Command(Action.JOIN, "-"),
    "dash": Command(Action.SPACED, "–"),
    "open quote": Command(Action.OPEN, '"'),
    "close quote": Command(Action.CLOSE, '"'),
    "open bracket": Command(Action.OPEN, "("),
    "close bracket": Command(Action.CLOSE, ")"),
    "open square bracket": Command(Action.OPEN, "["),
    "close square bracket": Command(Action.CLOSE, "]"),
}
_OTHER_NAMES = {
    "new bullet": "bullet point",
    "exclamation point": "exclamation mark",
    "semi colon": "semicolon",
    "end quote": "close quote",
    "unquote": "close quote",
    "open paren": "open bracket",
    "close paren": "close bracket",
    "open parenthesis": "open bracket",
    "close parenthesis": "close bracket",
}


def _meant(phrase: str, meaning: str) -> Command:
    """`meaning` is a command's name, which may be followed by what to write in place of its usual mark."""
    if meaning in COMMANDS:
        return COMMANDS[meaning]
    name, _, written = meaning.rpartition(" ")
    if name in COMMANDS and not written.isalpha():
        return replace(COMMANDS[name], written=written)
    raise SettingsError(
        f"setting dictation.command_words: {phrase!r} stands for {meaning!r}, which is no command; "
        + suggest(meaning, COMMANDS)
    )


def commands_in_force(settings: DictationSettings) -> dict[str, Command]:
    """What to say for each command. The user's words add to the English ones, and an empty meaning removes one.

    Raises `SettingsError` for a bad entry in the user's table, whether or not commands are obeyed.
    """
    meanings = {name: name for name in COMMANDS} | _OTHER_NAMES
    for phrase, meaning in settings.command_words.items():
        meanings.pop(phrase.lower(), None)
        meanings[phrase] = meaning.strip()
    table = {phrase: _meant(phrase, meaning) for phrase, meaning in meanings.items() if meaning}
    if settings.punctuation == "spoken":
        return table
    return {phrase: command for phrase, command in table.items() if settings.commands and command.action not in MARKS}


class Before(Enum):
    """What comes just before the words of a command."""

    PAUSE = auto()  # A pause, or a mark that the model wrote, which is how it shows a short one.
    COMMAND = auto()
    DETERMINER = auto()  # A word such as "the", which makes a noun of what follows.
    WORD = auto()


class After(Enum):
    """What comes just after them."""

    PAUSE = auto()
    CLOSING_MARK = auto()  # A spoken one.
    COMMAND = auto()
    CAPITAL = auto()
    OPENER = auto()  # A word that often begins a sentence.
    WORD = auto()


def is_meant(command: Command, before: Before, after: After, *, in_list: bool, spoken_marks: bool) -> bool:
    """In doubt the words are written, because a stray word is easier to mend than a stray Return or erasure."""
    if before is Before.DETERMINER:
        return False
    nothing_runs_on = after not in (After.WORD, After.CLOSING_MARK)
    if command.action in MARKS:
        return not command.everyday or before is not Before.WORD or nothing_runs_on
    if command.action in LIST_ITEMS:
        return before is not Before.WORD or in_list
    if before is Before.COMMAND and command.action is Action.BREAK:
        return True
    if before is not Before.WORD:
        return nothing_runs_on
    # Someone who speaks their punctuation would have ended a sentence about a new line with a mark.
    return spoken_marks and command.action is Action.BREAK and after in (After.PAUSE, After.COMMAND, After.CAPITAL)
