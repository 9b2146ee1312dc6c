"""Finds the names in a prompt, for a model that cannot read one."""

import re

from streamd.config import MAX_TERM_CHARACTERS
from streamd.models.parakeet.guiding.lexicon import COMMON, UNLISTED, Lexicon
from streamd.text.sentences import ends_sentence

_WORD = re.compile(r"(?<![\w.])\.?\w+(?:[-.'’&]\w+)*[+#]*")
_POSSESSIVE = re.compile("['’]s$")
_LOOK_BACK = 16  # Characters, in which the end of a sentence is sought.


def names_in(prompt: str, lexicon: Lexicon, language: str) -> list[str]:
    """The uncommon words that have a capital for which the start of a sentence is not the only reason."""
    names, found = [], list(_WORD.finditer(prompt))
    for match, following in zip(found, [*found[1:], None], strict=False):
        word, before = _POSSESSIVE.sub("", match[0]), prompt[: match.start()].rstrip(" ")[-_LOOK_BACK:]
        share = lexicon.share(word, language)
        opens = not before or before.endswith("\n") or ends_sentence(before)
        leads_name = following is not None and following.start() == match.end() + 1 and following[0].istitle()
        is_capitalised = word[0].isupper() and (not opens or leads_name or share <= UNLISTED)
        has_symbol = word != word.strip(".+#") and word != word.lower()
        if has_symbol or (share < COMMON and (is_capitalised or word[1:] != word[1:].lower())):
            names.append(word)
    return [name for name in dict.fromkeys(names) if len(name) <= MAX_TERM_CHARACTERS]
