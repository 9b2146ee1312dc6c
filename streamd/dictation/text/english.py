"""The few facts about English words that dictation relies on."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


DETERMINERS = _words("a an the my your our their its every each another")

OPENERS = _words("""
    a an the my your our their its his her this these those there here i you he she it we they
    what when where which who why how please thanks thank yes no hello hi dear best kind regards sorry
    also but however so then let see do does did can could would should if
""")
"""These often begin a sentence, and seldom follow a noun."""

NEVER_NAMES = (OPENERS - {"i"}) | _words("""
    about after again all already although always and another any anything are around as at back be because been before
    being between both by come down during each either even ever every everyone everything few first for from get give
    go going had has have having him in into is just keep know last least less like look looking make many maybe me
    more most much must need never next not nothing now of off often on once one only or other otherwise out over
    perhaps probably put rather really send several shall since some someone something soon still such take tell than
    that them though three through to today together tomorrow too two under unless until up us very want was well were
    whether while with within without yesterday yet
""")
"""A capital on one of these only ever marks the start of a sentence."""

STAMMERED = _words("""
    i i'm i'll i've i'd we we're we'll we've you you're he she it it's they they're a an the my your our their this
    and but or if to of for with at from what when can could would should
""")
"""Saying one of these twice is a stammer, as it is not with "had", "that", "very", "no" or a number."""
