"""`streamd download`"""

from typing import Any

import click

from streamd.cli.options import settings_from, shared_options


@click.command("download")
@click.argument("models", metavar="[MODEL]...", nargs=-1)
@click.option("--speakers", is_flag=True, help="Also fetch the model that labels speakers.")
@shared_options
def command(models: tuple[str, ...], speakers: bool, **flags: Any) -> None:
    """Fetch and prepare models, for working offline.

    It takes all that the settings need, and any further MODEL, so that no later start needs a network.
    """
    from huggingface_hub.constants import HF_HUB_CACHE

    from streamd.engine.loading import load, load_second
    from streamd.engine.selection import candidates, load_first
    from streamd.models.families import built_in
    from streamd.models.speakers.embedding import load_embedder
    from streamd.models.vad.detector import find_silero

    settings = settings_from(flags)
    # Without Silero, `find_silero` warns and gives the remedy. That is no failure, as a daemon starts all the same.
    if not built_in(settings.model) and find_silero(settings.vad_model):
        click.echo("voice detection is ready")
    # Loading a model downloads it, builds what its back end keeps in the cache, and proves that it runs.
    first = load_first(settings)
    click.echo(f"{first.model.name} is ready")
    for better in candidates(settings, first)[:1]:
        click.echo(f"{load(settings, name=better.repository).model.name} is ready")
    for name in dict.fromkeys([settings.refine_model, *models]):
        if name is not None and name != settings.model:
            load_second(settings.model_copy(update={"refine_model": name}))
            click.echo(f"{name} is ready")
    if speakers or settings.speaker_model:
        load_embedder(settings)
        click.echo("speaker labels are ready")
    click.echo(f"built files are in {settings.cache_dir}, and downloads in {HF_HUB_CACHE}")
