"""The `streamd` command. Each subcommand has a file, and imports what is heavy only when it runs."""

import os
import sys
from typing import NoReturn

import click

from streamd.cli import (
    bench,
    devices,
    dictate,
    doctor,
    download,
    evaluate,
    forward,
    inspect,
    models,
    serve,
    soak,
    transcribe,
)
from streamd.cli.options import complain
from streamd.errors import StreamdError


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="streamd")
def cli() -> None:
    """Real-time streaming transcription."""


for module in (serve, transcribe, models, download, forward, dictate, devices, soak, evaluate, bench, inspect, doctor):
    cli.add_command(module.command)


def _run() -> int:
    try:
        return cli.main(prog_name="streamd", standalone_mode=False) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return error.exit_code
    except click.ClickException as error:
        complain(error.format_message())
        return error.exit_code
    except StreamdError as error:
        complain(str(error))
        return 1
    except OSError as error:
        complain(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        return 1
    except click.Abort:
        return 130


def main() -> NoReturn:
    # NumPy's BLAS would start a thread for every core, and they would spin against the model's.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")
    status = _run()
    sys.stdout.flush()
    # A thread may still be blocked in a download or a pipe, and tearing Python down around it can crash.
    os._exit(status)
