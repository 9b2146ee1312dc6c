"""The table of model families. Nothing else outside a family's own folder knows which ones there are."""

from pathlib import Path

from streamd.errors import ModelError
from streamd.models import parakeet, scripted, sherpa, whisper
from streamd.models.contract import Family

FAMILIES = (scripted.FAMILY, sherpa.FAMILY, whisper.FAMILY, parakeet.FAMILY)

SHORT_NAMES = {name: repository for family in FAMILIES for name, repository in family.short_names.items()}

_COST_EXPONENT = 0.1  # Twice the CPU must save 7% of the errors, as it also delays words and halves the streams.

KNOWN = sorted(
    (model for family in FAMILIES for model in family.known),
    key=lambda model: model.errors * model.cost**_COST_EXPONENT,
)
"""From the best down."""

FALLBACK = whisper.BASE
"""`auto` always has this model, which is quick, knows most languages and translates."""


def built_in(name: str) -> Family | None:
    """The family of a model that is part of streamd. Such a model has no files, and reads tones instead of speech."""
    return next((family for family in FAMILIES if family.built_in_as == name.partition("?")[0]), None)


def family_in(folder: Path) -> Family:
    for family in FAMILIES:
        if family.holds(folder):
            return family
    known = " or ".join(family.title for family in FAMILIES if not family.built_in_as)
    raise ModelError(f"{folder} holds no model that streamd can run; it takes {known}")
