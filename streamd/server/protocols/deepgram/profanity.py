"""The words that `profanity_filter` masks: common swear words and slurs, and none that is more often innocent."""

import re

from streamd.text.scripts import primary_tag

_EVERYWHERE = r"\w*fuck\w*|(?:bull|horse|dip|bat|ape)?shit(?:s|e|ty|tier|tiest|ting|ted|head|heads|hole|holes|show)?"
_BY_LANGUAGE = {
    "en": r"(?:dumb|jack|smart|bad)?ass(?:es)?|(?:ass|arse)holes?|arse|bastards?|bitch(?:es|y|ing|ed)?|bollocks"
    r"|cocks?|cocksuck\w+|cunts?|(?:god)?dam(?:n|ned|nit|mit)|dickheads?|douchebags?|faggots?|nigg(?:er|a)s?"
    r"|piss(?:ed|es|ing)?|slut(?:s|ty)?|tits|twats?|wank(?:er|ers|ing)?|whores?",
    "de": r"\w*schei(?:ß|ss)(?:e|er|en|dreck|egal|kerl)?|arsch(?:loch|löcher)?|(?:ver|ge)?fick(?:en|t|te|ter|er)?"
    r"|fotzen?|huren?|hurensohn|schlampen?|wichser",
    "es": r"mierdas?|put[ao]s?|joder|jodid[ao]s?|coño|cabr(?:ón|ona|ones)|gilipollas|pendej[ao]s?|ching(?:a|ar|ada|ado)"
    r"|maric(?:ón|ones)|carajo",
    "fr": r"merdes?|putains?|putes?|connards?|connasses?|salopes?|salauds?|encul(?:é|ée|és|er)|niquer?|chier",
    "it": r"cazz[oi]|merd[ae]|stronz[oaie]|vaffanculo|fanculo|puttan[ae]|coglion[ei]|minchia",
    "nl": r"kut|klootzak(?:ken)?|godverdomme|hoer(?:en)?|neuken",
    "pt": r"merdas?|porra|caralhos?|put[ao]s?|foda|foda-se|foder|fodid[ao]s?|b[ou]cetas?|cuzão",
}
_PATTERNS = {language: re.compile(f"{_EVERYWHERE}|{words}") for language, words in _BY_LANGUAGE.items()}
_OTHERS = re.compile(_EVERYWHERE)


def is_profane(word: str, language: str | None) -> bool:
    """Speech in an unknown language is taken for English."""
    pattern, word = _PATTERNS.get(primary_tag(language or "en"), _OTHERS), word.lower()
    return any(pattern.fullmatch(part) for part in [word, *re.split(r"[-'’]", word)])
