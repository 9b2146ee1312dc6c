"""What the model is told before a dictation: the terms to favour, and a prompt for spoken punctuation."""

import logging

from streamd.config import MAX_TERM_CHARACTERS, MAX_TERMS, DictationSettings, Settings, checked_terms
from streamd.dictation.text.commands import COMMANDS, commands_in_force
from streamd.text.scripts import primary_tag

log = logging.getLogger(__name__)

# After reading this, Whisper expects marks to be spoken, and seldom takes "comma" or "colon" for a name.
_SPOKEN_MARKS_PROMPT = (
    "Hello Anna, comma, is it ready, question mark? I have two things, colon, tea, comma, and milk, full stop."
)


def favoured_words(settings: DictationSettings, language: str) -> list[str]:
    """The command words that the model should favour. English ones would only mislead it in other languages."""
    is_english = primary_tag(language) in ("auto", "en")
    phrases = commands_in_force(settings)
    return [phrase for phrase in phrases if phrase in settings.command_words or (is_english and phrase in COMMANDS)]


def _default_prompt(settings: DictationSettings, language: str) -> str:
    """Someone who has their own command words and names no language may well not be speaking English."""
    is_english = primary_tag(language) == "en" or (language == "auto" and not settings.command_words)
    return _SPOKEN_MARKS_PROMPT if is_english and settings.punctuation == "spoken" else ""


def guided(settings: Settings) -> Settings:
    """Makes terms of the command words and the vocabulary, and prompts the model for spoken punctuation."""
    prompt = settings.prompt or _default_prompt(settings.dictation, settings.language)
    wanted = [*settings.terms, *favoured_words(settings.dictation, settings.language), *settings.dictation.vocabulary]
    terms = [term for term in dict.fromkeys(wanted) if len(term) <= MAX_TERM_CHARACTERS]
    if len(terms) > MAX_TERMS:
        log.warning("only %d terms can be favoured, so the last %d are not", MAX_TERMS, len(terms) - MAX_TERMS)
    # Dictation has its own setting for fillers, so the engine passes them on.
    changes = {"prompt": prompt, "terms": checked_terms(terms[:MAX_TERMS]), "fillers": "keep"}
    return settings.model_copy(update={**changes, "numerals": settings.dictation.numerals})
