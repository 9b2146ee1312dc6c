"""The flags that commands share, and how they become settings."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click
from tqdm import tqdm

from streamd import logs
from streamd.config import Settings, load_settings

Command = TypeVar("Command", bound=Callable[..., Any])

_SHARED = [
    click.option("--config", type=click.Path(path_type=Path), help="A settings file; config.yaml shows every key."),
    click.option("--model", help="A name from streamd models, a hub id or a folder.  [default: auto]"),
    click.option("--refine", "refine_model", metavar="MODEL", help="A larger model that corrects the first one."),
    click.option("--language", help="A code such as en or de.  [default: auto]"),
    click.option("--prompt", help="Text that the model reads as if it had come before the speech."),
    click.option("--term", "terms", multiple=True, help="A name or a piece of jargon to favour. Repeat it for more."),
    click.option("--translate", is_flag=True, default=None, help="Write English, whatever language is spoken."),
    click.option("--kernels", type=click.Choice(["auto", "fused", "onnx"]), help="What runs the model on a CPU."),
    click.option("--provider", type=click.Choice(["auto", "tensorrt", "cuda", "cpu"]), help="Where the model runs."),
    click.option("--endpointing/--no-endpointing", default=None, help="Whether a pause ends a segment."),
    click.option("--threads", type=int, help="Cores to use.  [default: all]"),
]

update_option = click.option("--update-ms", type=int, help="The least time between partials.  [default: 320]")
fillers_option = click.option(
    "--fillers", type=click.Choice(["keep", "drop"]), help='What becomes of "um" and "uh".  [default: drop]'
)
numerals_option = click.option(
    "--numerals/--no-numerals", default=None, help="Write numbers, dates and addresses as people write them."
)
device_option = click.option("--device", help="A microphone's number, or part of its name; see streamd devices.")
server_option = click.option("--server", metavar="URL", help="Use this daemon, with STREAMD_TOKEN if it needs one.")


def shared_options(command: Command) -> Command:
    for option in reversed(_SHARED):
        command = option(command)
    return command


def settings_from(flags: dict[str, Any]) -> Settings:
    """Also sets up logging."""
    logs.configure("info", "text")
    flags["terms"] = flags.get("terms") or None
    settings = load_settings(flags.pop("config"), **flags)
    logs.configure(settings.log_level, settings.log_format)
    return settings


def for_one_stream(settings: Settings) -> Settings:
    """With one slot, all the cores work on each of its steps."""
    return settings.model_copy(update={"max_streams": 1})


def complain(message: str) -> None:
    with tqdm.external_write_mode(sys.stderr):
        click.echo(f"streamd: error: {logs.printable(message)}", err=True)
