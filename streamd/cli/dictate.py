"""`streamd dictate`"""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any

import click

from streamd.cli.options import device_option, server_option, settings_from, shared_options, update_option
from streamd.cli.streams import on_signals, stream_opener
from streamd.config import DictationSettings, Settings
from streamd.dictation import control
from streamd.dictation.text.guidance import guided

if TYPE_CHECKING:
    from streamd.dictation.outputs import Output

log = logging.getLogger(__name__)

_DICTATION_FLAGS = ("device", "commands", "punctuation", "fillers", "numerals", "pre_roll_ms")


@click.command("dictate")
@click.argument("verb", type=click.Choice(control.VERBS), required=False)
@click.option("--follow", is_flag=True, help="With status: print a line at each change, for a status bar.")
@click.option("--standby", is_flag=True, help="Keep the model warm, and wait for a verb.")
@click.option(
    "--output",
    type=click.Choice(["stdout", "json", "type", "clipboard"]),
    help="Where the words go.  [default: stdout, or type on standby]",
)
@click.option(
    "--commands/--no-commands", default=None, help='Obey "new line", "bullet point", "scratch that" and more.'
)
@click.option("--punctuation", type=click.Choice(["auto", "spoken"]), help="The model's marks, or only those you say.")
@click.option("--fillers", type=click.Choice(["keep", "drop"]), help='What becomes of "um", "uh" and stammers.')
@click.option("--numerals/--no-numerals", default=None, help="Write numbers, dates and addresses as people do.")
@click.option("--pre-roll-ms", type=int, help="Audio to keep from before a start. Holds the microphone open.")
@device_option
@server_option
@update_option
@shared_options
def command(
    verb: str | None, follow: bool, standby: bool, output: str | None, server: str | None, **flags: Any
) -> None:
    """Dictate from the microphone until Ctrl-C.

    With a verb, control the dictation that is on standby.
    """
    if verb and standby:
        raise click.UsageError("start --standby once, and then give verbs to it in other commands")
    if follow and verb != "status":
        raise click.UsageError("--follow goes with the verb status")
    if verb:
        for state in control.follow() if follow else [control.send(verb)]:
            click.echo(state)
        return
    flags["dictation"] = {name: flags.pop(name) for name in _DICTATION_FLAGS}
    settings = guided(settings_from(flags))
    asyncio.run(_until_stopped(settings, output or ("type" if standby else "stdout"), server, standby))


def _output(kind: str, settings: DictationSettings, standby: bool) -> "Output":
    from streamd.dictation import outputs
    from streamd.dictation.typed import Typed

    if kind == "type":
        return Typed(settings, spaced=standby)
    if kind == "stdout":
        return outputs.Printed(settings) if settings.punctuation == "spoken" else outputs.Lines(settings)
    return outputs.JsonLines(settings) if kind == "json" else outputs.Clipboard(settings, standby=standby)


async def _until_stopped(settings: Settings, kind: str, server: str | None, standby: bool) -> None:
    """The first signal finishes the sentence. A second, or one while loading, ends it at once."""
    ready, stop = asyncio.Event(), asyncio.Event()
    task = asyncio.create_task(_dictate(settings, kind, server, standby, ready, stop))
    on_signals(lambda: stop.set() if ready.is_set() and not stop.is_set() else task.cancel())
    await asyncio.wait([task])
    if not task.cancelled():
        task.result()


async def _dictate(
    settings: Settings, kind: str, server: str | None, standby: bool, ready: asyncio.Event, stop: asyncio.Event
) -> None:
    from streamd.audio.microphone.input import Microphone
    from streamd.dictation.desktop.notification import Notifier
    from streamd.dictation.dictation import Dictation

    loop = asyncio.get_running_loop()
    signs: list[Callable[[str], None]] = []

    def announce(state: str) -> None:
        for show in signs:
            show(state)

    async def obey(verb: str) -> str:
        arrived_s = time.monotonic()
        await ready.wait()
        return await dictation.obey(verb, arrived_s)

    async with AsyncExitStack() as stack:
        microphone = await stack.enter_async_context(Microphone(settings.dictation.device))
        if standby:
            verbs = control.listening(lambda verb: asyncio.run_coroutine_threadsafe(obey(verb), loop).result())
            signs.append(stack.enter_context(verbs).announce)
            if settings.dictation.notify:
                signs.append(stack.enter_context(Notifier()).announce)
        else:
            await microphone.open()  # A fault then shows at once, and words spoken while the model loads are kept.
        streams = stream_opener(settings, server, partials=not settings.refine_model)
        open_stream = await stack.enter_async_context(streams)
        output = _output(kind, settings.dictation, standby)
        dictation = Dictation(open_stream, microphone, output, settings.dictation, announce)
        await (dictation.stand_by() if standby else dictation.start())
        ready.set()
        if standby:
            announce("idle")
            log.info("on standby; bind a key to: streamd dictate toggle")
            await stop.wait()
            await obey("stop")
        else:
            log.info("listening to %s; Ctrl-C stops", microphone.name)
            assert dictation.running
            await asyncio.wait(
                [dictation.running, asyncio.create_task(stop.wait())], return_when=asyncio.FIRST_COMPLETED
            )
            await dictation.stop()
            await dictation.running
