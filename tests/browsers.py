"""Debian's Firefox and Chromium, driven alike through WebDriver BiDi (https://www.w3.org/TR/webdriver-bidi/).

Neither browser can look up any name but `box.test`, which is this machine under a name that is not a secure context.
"""

import asyncio
import base64
import itertools
import json
import shutil
import subprocess
import time
from contextlib import asynccontextmanager, suppress

import httpx
from services import free_port, running
from support import need
from websockets import ConnectionClosed
from websockets.asyncio.client import connect

PHONE, DESKTOP = (390, 760), (1280, 760)
ENTER, ESCAPE, UP, DOWN, END, CONTROL = "\ue007\ue00c\ue013\ue015\ue010\ue009"
_STILL_S = 0.08
PATIENCE_S = 60

_CHROMIUM_FLAGS = [
    "--headless",
    "--no-sandbox",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--no-proxy-server",
    "--host-resolver-rules=MAP box.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--use-fake-ui-for-media-stream",
    "--use-fake-device-for-media-stream",
]
_FIREFOX_PREFERENCES = {
    "network.dns.disabled": True,
    "network.dns.localDomains": "box.test",
    "network.trr.mode": 5,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "dom.push.connection.enabled": False,
    "dom.security.https_first": False,
    "media.navigator.streams.fake": True,
    "media.navigator.permission.disabled": True,
    "focusmanager.testmode": True,
    # These save the time that more processes take to start.
    "fission.autostart": False,
    "dom.ipc.processCount": 1,
    "dom.ipc.processPrelaunch.enabled": False,
}


class BrowserError(Exception):
    pass


def _is_fault(event):
    """Firefox also logs each WebSocket that fails as a script's error."""
    if event["type"] == "javascript":
        return event["level"] == "error" and " ws://" not in event["text"]
    return event["type"] == "alert"


class Browser:
    def __init__(self, name, connection, microphone=None):
        self.name, self._connection, self.microphone = name, connection, microphone
        self._spare = []
        self.faults = []  # Uncaught errors and dialogs, in any window.
        self._numbers, self._waiting = itertools.count(1), {}
        self._reader = asyncio.create_task(self._read())

    async def _read(self):
        with suppress(ConnectionClosed):
            async for frame in self._connection:
                message = json.loads(frame)
                if message["type"] != "event":
                    if not (answer := self._waiting.pop(message["id"])).done():
                        answer.set_result(message)
                elif _is_fault(message["params"]):
                    self.faults.append(message["params"])

    async def ask(self, method, **parameters):
        number = next(self._numbers)
        self._waiting[number] = answer = asyncio.get_running_loop().create_future()
        await self._connection.send(json.dumps({"id": number, "method": method, "params": parameters}))
        message = await answer
        if message["type"] == "error":
            raise BrowserError(f"{method}: {message['message']}")
        return message["result"]

    async def prepare(self, script):
        """Run `script` in every page, before the page's own."""
        await self.ask("session.subscribe", events=["log.entryAdded", "browsingContext.userPromptOpened"])
        await self.ask("script.addPreloadScript", functionDeclaration=f"() => {{ {script} }}")

    @asynccontextmanager
    async def window(self):
        """Windows are used again, because opening one is slow."""
        if not self._spare:
            self._spare.append(Window(self, (await self.ask("browsingContext.create", type="window"))["context"]))
        window = self._spare.pop()
        try:
            yield window
        finally:
            await window.go("about:blank")
            self._spare.append(window)


class Window:
    def __init__(self, browser, context):
        self._browser, self._context = browser, context

    async def _ask(self, method, **parameters):
        return await self._browser.ask(method, context=self._context, **parameters)

    async def go(self, url):
        await self._ask("browsingContext.navigate", url=url, wait="complete")

    async def reload(self):
        await self._ask("browsingContext.reload", wait="complete")

    async def resize(self, width, height):
        await self._ask("browsingContext.setViewport", viewport={"width": width, "height": height})

    async def screenshot(self):
        return base64.b64decode((await self._ask("browsingContext.captureScreenshot"))["data"])

    async def run(self, expression, *arguments):
        """The value of a JavaScript expression, in which `$0`, `$1` and so on are `arguments`. Both travel as JSON."""
        names = ", ".join(f"${index}" for index in range(len(arguments)))
        call = f"(async ({names}) => JSON.stringify(await ({expression})) ?? 'null')(...{json.dumps(arguments)})"
        target = {"context": self._context}
        answer = await self._browser.ask("script.evaluate", expression=call, target=target, awaitPromise=True)
        if answer["type"] == "exception":
            raise BrowserError(answer["exceptionDetails"]["text"])
        return json.loads(answer["result"]["value"])

    async def until(self, expression, *arguments, holds=bool):
        deadline = time.monotonic() + PATIENCE_S
        while not holds(value := await self.run(expression, *arguments)):
            assert time.monotonic() < deadline, f"{expression} {arguments} is still {value!r}"
            await asyncio.sleep(0.05)
        return value

    async def text(self, selector):
        return await self.run("shownText($0)", selector)

    async def shows(self, selector, text):
        await self.until("shownText($0)", selector, holds=lambda shown: text in shown)

    async def click(self, selector, times=1):
        # An answer from the daemon may still be moving things about.
        point = None
        while point != (point := await self.until("pointAt($0)", selector)):
            await asyncio.sleep(_STILL_S)
        x, y = point
        presses = [{"type": "pointerDown", "button": 0}, {"type": "pointerUp", "button": 0}] * times
        actions = [{"type": "pointerMove", "x": x, "y": y}, *presses]
        await self._ask("input.performActions", actions=[{"type": "pointer", "id": "mouse", "actions": actions}])
        # Without this, the next click would count as part of this one if it came soon enough.
        await self._ask("input.releaseActions")

    async def type(self, keys, *, holding=""):
        # Firefox presses no button for a key that goes to a window behind another.
        await self._ask("browsingContext.activate")
        await self.until("document.hasFocus()")
        actions = [{"type": "keyDown", "value": key} for key in holding]
        actions += [{"type": kind, "value": key} for key in keys for kind in ("keyDown", "keyUp")]
        actions += [{"type": "keyUp", "value": key} for key in holding]
        await self._ask("input.performActions", actions=[{"type": "key", "id": "keyboard", "actions": actions}])

    async def fill(self, selector, text):
        """Replace a field's text, as pasting does, and leave the field."""
        await self.run("paste($0, $1)", selector, text)


@asynccontextmanager
async def firefox(folder, variables):
    preferences = [
        f"user_pref({json.dumps(name)}, {json.dumps(value)});" for name, value in _FIREFOX_PREFERENCES.items()
    ]
    (folder / "user.js").write_text("\n".join(preferences))
    port = free_port()
    command = ["firefox-esr", "--headless", "--no-remote", "--profile", folder, "--remote-debugging-port", port]
    with running(*command, variables={**variables, "HOME": str(folder)}, port=port, stderr=subprocess.DEVNULL):
        async with connect(f"ws://127.0.0.1:{port}/session", proxy=None, max_size=None, ping_interval=None) as link:
            browser = Browser("firefox", link)
            await browser.ask("session.new", capabilities={})
            yield browser


@asynccontextmanager
async def chromium(folder):
    """Its microphone plays the file `Browser.microphone`, once for each time that it is opened."""
    need("chromium")
    own = [f"--user-data-dir={folder}/profile", f"--use-file-for-fake-audio-capture={folder}/microphone.wav%noloop"]
    options = {"binary": shutil.which("chromium"), "args": [*_CHROMIUM_FLAGS, *own]}
    wanted = {"capabilities": {"alwaysMatch": {"webSocketUrl": True, "goog:chromeOptions": options}}}
    port = free_port()
    with running("chromedriver", f"--port={port}", port=port, stderr=subprocess.DEVNULL):
        async with httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=120) as driver:
            session = (await driver.post("/session", json=wanted)).raise_for_status().json()["value"]
            try:
                url = session["capabilities"]["webSocketUrl"]
                async with connect(url, proxy=None, max_size=None, ping_interval=None) as link:
                    yield Browser("chromium", link, folder / "microphone.wav")
            finally:
                await driver.delete(f"/session/{session['sessionId']}")
