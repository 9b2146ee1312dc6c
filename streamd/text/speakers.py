"""What a transcript calls the one who speaks."""

import unicodedata
from dataclasses import replace

from streamd.errors import SettingsError
from streamd.events import Final, Revision
from streamd.text.channels import channel_name

MAX_NAME_CHARACTERS = 60


def checked_name(text: str) -> str:
    """A voice's or a microphone's name, on one line. Raises `SettingsError`."""
    name = unicodedata.normalize("NFC", " ".join(text.split()))
    if not 0 < len(name) <= MAX_NAME_CHARACTERS or any(unicodedata.category(each) in ("Cc", "Cs") for each in name):
        raise SettingsError(f"a name has 1 to {MAX_NAME_CHARACTERS} characters, and no control characters")
    return name


def said_by(final: Final, speaker: int | None) -> Final:
    return replace(final, speaker=speaker, words=tuple(replace(word, speaker=speaker) for word in final.words))


def voice_name(speaker: int) -> str:
    """People count from 1."""
    return f"Speaker {speaker + 1}"


def name_of(final: Final | Revision) -> str | None:
    """Finals that have the same one are one person's."""
    if final.speaker_name:
        return final.speaker_name
    channel = [] if final.channel is None else [channel_name(final.channel)]
    return ", ".join([*channel, *([] if final.speaker is None else [voice_name(final.speaker)])]) or None
