"""`streamd models`"""

from typing import Any

import click

from streamd.cli.options import settings_from, shared_options
from streamd.cli.tables import print_rows


@click.command("models")
@shared_options
def command(**flags: Any) -> None:
    """List the known models, and what auto would choose here.

    This downloads nothing. The choice rests on the speed of the fallback model, so that must be here.
    """
    from streamd.config import AUTO
    from streamd.engine.loading import load
    from streamd.engine.selection import appraise
    from streamd.models.families import FALLBACK, KNOWN
    from streamd.models.hub import is_here

    settings = settings_from(flags).model_copy(update={"model": AUTO})
    verdicts = dict.fromkeys(KNOWN, "not known until streamd download has run")
    if is_here(FALLBACK.repository):
        appraisals = appraise(settings, load(settings))
        best = next((model for model, objection in appraisals if objection is None), FALLBACK)
        verdicts = {model: f"no: {objection or f'{best.name} is better here'}" for model, objection in appraisals}
        verdicts[FALLBACK] = "for other languages, and for a crowd"
        verdicts[best] = "yes: the best that is quick enough here"
    rows = [["model", "languages", "translates", "download", "here", "auto"]]
    for model, verdict in verdicts.items():
        facts = [model.language_count, _yes(model.translates), f"{model.download_gb:g} GB"]
        rows.append([model.name, *map(str, facts), _yes(is_here(model.repository)), verdict])
    print_rows(rows)


def _yes(is_so: bool) -> str:
    return "yes" if is_so else "no"
