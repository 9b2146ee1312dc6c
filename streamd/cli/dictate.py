"""`streamd dictate`"""

import asyncio
import logging
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any

import click

from streamd.cli.options import device_option, server_option, settings_from, shared_options, update_option
from streamd.cli.streams import on_signals, stream_opener
from streamd.config import Settings
from streamd.dictation import control

if TYPE_CHECKING:
    from streamd.dictation.outputs import Output

log = logging.getLogger(__name__)


@click.command("dictate")
@click.argument("verb", type=click.Choice(control.VERBS), required=False)
@click.option("--standby", is_flag=True, help="Keep the model warm, and wait for a verb.")
@click.option(
    "--output",
    type=click.Choice(["stdout", "json", "type", "clipboard"]),
    help="Where the words go.  [default: stdout, or type on standby]",
)
@click.option("--commands/--no-commands", default=None, help='Obey "new line", "new paragraph" and "scratch that".')
@click.option("--pre-roll-ms", type=int, help="Audio to keep from before a start. Holds the microphone open.")
@device_option
@server_option
@update_option
@shared_options
def command(verb: str | None, standby: bool, output: str | None, server: str | None, **flags: Any) -> None:
    """Dictate from the microphone until Ctrl-C; or with a verb, control the one on standby."""
    if verb and standby:
        raise click.UsageError("start --standby once, and then give verbs to it in other commands")
    if verb:
        click.echo(control.send(verb))
        return
    flags["dictation"] = {name: flags.pop(name) for name in ("device", "commands", "pre_roll_ms")}
    settings = settings_from(flags)
    prompt = " ".join([settings.prompt, ", ".join(settings.dictation.vocabulary)]).strip()
    kind = output or ("type" if standby else "stdout")
    asyncio.run(_until_stopped(settings.model_copy(update={"prompt": prompt}), kind, server, standby))


def _output(kind: str, settings: Settings, standby: bool) -> "Output":
    from streamd.dictation import outputs

    if kind == "type":
        return outputs.Typed(settings.dictation, spaced=standby)
    return {"stdout": outputs.Output, "json": outputs.JsonLines, "clipboard": outputs.Clipboard}[kind](
        settings.dictation
    )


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
    from streamd.dictation.microphone import Microphone
    from streamd.dictation.session import Dictation

    loop, turn = asyncio.get_running_loop(), asyncio.Lock()

    async def obey(verb: str) -> str:
        await ready.wait()
        async with turn:
            return await dictation.obey(verb)

    async with AsyncExitStack() as stack:
        microphone = await stack.enter_async_context(Microphone(settings.dictation.device))
        if standby:
            stack.enter_context(
                control.listening(lambda verb: asyncio.run_coroutine_threadsafe(obey(verb), loop).result())
            )
        else:
            await microphone.open()  # so that a fault shows at once, and words spoken while the model loads are kept
        open_stream = await stack.enter_async_context(stream_opener(settings, server, partials=True))
        dictation = Dictation(open_stream, microphone, _output(kind, settings, standby), settings.dictation)
        await (dictation.stand_by() if standby else dictation.start())
        ready.set()
        if standby:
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
