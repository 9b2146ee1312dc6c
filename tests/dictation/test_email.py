"""A whole e-mail, spoken with its punctuation and heard by the default model. make_email.py has the words."""

import re

from support import FIXTURES, errors

from streamd.config import MAX_TERMS, DictationSettings
from streamd.dictation.text.composer import Composer
from streamd.dictation.text.guidance import guided
from streamd.dictation.text.manuscript import Edit
from streamd.events import Final, Partial
from streamd.measure.manifest import Item
from streamd.measure.replay import replay

EMAIL = """\
Dear Maria,

Thank you for the notes from our meeting. We hired new line managers in March, and they need someone to talk to. \
Could you visit the office on Monday? I will meet you at the station.

The team (all of them) would like to hear about the plan. They call it "the big move". Please bring these things:
- The signed contract
- A copy of the budget
- Your camera

Best wishes,
Peter"""


def layout(text):
    """Every mark, space and line break between the runs of words, and whether each run begins with a capital."""
    return re.sub(r"\w+(?:[ ']\w+)*", lambda run: "Words" if run[0][0].isupper() else "words", text)


def test_a_spoken_email_has_the_punctuation_and_layout_that_were_asked_for(loaded, settings):
    dictation = DictationSettings(punctuation="spoken")
    settings = guided(settings.model_copy(update={"language": "en", "dictation": dictation}))
    samples = Item(audio=FIXTURES / "dictation" / "email.ogg", text=EMAIL).samples()
    composer, written = Composer(dictation), Edit()
    for _, event in replay(loaded, settings, samples, "en", partials=True, timed=False):
        if isinstance(event, Partial | Final):
            written = written.then(composer.hear(event))
    text = written.then(composer.finish()).text
    assert layout(text) == layout(EMAIL)
    assert errors(text, EMAIL) <= 3


def test_the_vocabulary_becomes_terms_as_far_as_they_go(settings, caplog):
    def guidance(**dictation):
        chosen = guided(settings.model_copy(update={"terms": ("Own",), "dictation": DictationSettings(**dictation)}))
        return chosen.prompt, chosen.terms

    assert guidance(vocabulary=["Siobhán", "x" * 101]) == ("", ("Own", "Siobhán"))
    assert len(guidance(vocabulary=[f"name {number}" for number in range(600)])[1]) == MAX_TERMS
    assert "the last 101 are not" in caplog.text
    assert "comma" in guidance(punctuation="spoken")[0]
    assert guidance(punctuation="spoken", command_words={"Komma": "comma"})[0] == ""
