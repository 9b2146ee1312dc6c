"""What the pages' tests share: a proxy in front of the daemon, a room that says what a test likes, and speakers."""

import asyncio
import base64
import json
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

import httpx
import pytest
from browsers import DESKTOP
from services import authority, eventually
from support import pcm, silence, until
from talks import node
from websockets import ConnectionClosed
from websockets.asyncio.client import connect
from websockets.asyncio.server import serve

from streamd.models.scripted import voice

TOKEN = "a-token-for-the-pages"
LONG_FINALS = 20_000
ONE_BROWSER = pytest.mark.parametrize("browser", ["chromium"], indirect=True)
_PORTAL = (
    b"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nContent-Length: 15\r\nConnection: close\r\n\r\n<h1>Log in</h1>"
)


def spoken(*sentences):
    """Audio of `sentences` for the scripted model, with a pause after each."""
    return pcm(*(part for sentence in sentences for part in (voice(sentence.split()), silence(1.5))))


def encoded(audio):
    return base64.b64encode(audio).decode()


class Proxy:
    """Stands between a browser and a daemon. WebSockets may be sent to another place than the pages come from."""

    def __init__(self, target):
        self.target = self.socket_target = target
        self.address = None
        self.downloaded_bytes = 0
        self.refuses = False
        self.is_portal = False  # It then answers every plain request with a page of its own, as a hall's Wi-Fi may.
        self._is_silent = False
        self._dead, self._sockets, self._ends = set(), set(), []

    def go_silent(self):
        """Every WebSocket, and every new connection until `mend`, stays open and carries nothing, for good."""
        self._is_silent = True
        self._dead.update(self._sockets)
        for end in self._ends:
            if end not in self._sockets:
                end.close()

    def cut(self):
        self.refuses = True
        for end in self._ends:
            end.transport.abort()

    def become_portal(self):
        self.is_portal = True
        for end in self._ends:
            if end not in self._sockets:
                end.close()

    def mend(self):
        self.refuses = self._is_silent = self.is_portal = False

    async def relay(self, reader, writer):
        self._ends.append(writer)
        if self._is_silent:
            self._dead.add(writer)
        try:
            head = await reader.readuntil(b"\r\n\r\n")
            if writer in self._dead:
                return
            if self.refuses:
                raise ConnectionRefusedError
            is_socket = b"sec-websocket-key" in head.lower()
            if self.is_portal and not is_socket:
                writer.write(_PORTAL)
                raise ConnectionRefusedError
            target = self.socket_target if is_socket else self.target
            far_reader, far_writer = await asyncio.open_connection(*target.split(":"))
        except (OSError, asyncio.IncompleteReadError):
            writer.close()
            return
        self._ends.append(far_writer)
        if is_socket:
            self._sockets.update((writer, far_writer))
        far_writer.write(head)

        async def copy(source, sink):
            with suppress(OSError):
                while data := await source.read(65_536):
                    if writer not in self._dead and not sink.is_closing():
                        sink.write(data)
                        if sink is writer:
                            self.downloaded_bytes += len(data)
            if writer not in self._dead:
                sink.close()

        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))


class Puppet:
    """Takes a page's WebSockets in the daemon's place, to send what no model would say, or to say nothing.

    Its clock stands still unless a test moves `now`, and by default what it sends was said just then.
    """

    def __init__(self):
        self.connection, self.query = None, {}
        self.now, self.sent = 1_000_000.0, 0
        self._arrivals = asyncio.Queue()
        self._seq = self._segment = 0

    async def handle(self, connection):
        self._arrivals.put_nowait(connection)
        await connection.wait_closed()

    async def accept(self):
        self.connection = await asyncio.wait_for(self._arrivals.get(), 60)
        self.query = dict(parse_qsl(urlsplit(self.connection.request.path).query))

    async def send(self, kind, **fields):
        self.sent += 1
        await self.connection.send(json.dumps({"type": kind, "now": self.now, "number": self.sent, **fields}))

    async def greet(self, state="live", history=0):
        """Take a viewer. The next `history` entries were in the room before it came."""
        await self.accept()
        await self.send("ready", seq=self._seq + history, epoch="e")
        await self.send("status", state=state)

    async def partial(self, text, stable="", **more):
        fields = {"segment": self._segment, "audio_end": 0, "end_at": self.now} | more
        await self.send("partial", text=text, stable=stable, **fields)

    async def final(self, *texts, **more):
        for text in texts:
            self._seq += 1
            fields = {"language": "en", "start": 0, "end": 0, "at": self.now} | more
            await self.send("final", segment=self._segment, seq=self._seq, text=text, **fields)
            self._segment += 1

    async def revise(self, segment, text, by, **more):
        self._seq += 1
        await self.send("revision", segment=segment, seq=self._seq, text=text, by=by, **{"language": "en"} | more)

    async def heard_by(self, page, expression="null", *arguments):
        """The value of `expression` once the page has taken every message so far."""
        return await page.run(f"(await hasHeard({self.sent}), {expression})", *arguments)


class Site(AsyncExitStack):
    """One test's room, windows and proxies."""

    def __init__(self, browser, daemon_address, room):
        super().__init__()
        self.browser, self.daemon_address, self.room = browser, daemon_address, room
        self.proxy = None

    async def __aenter__(self):
        self.proxy = await self.new_proxy()
        return self

    async def new_proxy(self):
        """Each is an origin of its own, as another machine's view of the daemon would be."""
        proxy = Proxy(self.daemon_address)
        server = await asyncio.start_server(proxy.relay, "127.0.0.1", 0)
        proxy.address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        self.callback(server.close)
        self.callback(proxy.cut)
        return proxy

    def use_daemon(self, address):
        self.daemon_address = self.proxy.target = self.proxy.socket_target = address

    async def start_daemon(self, *arguments):
        """One for this test alone. The arguments are those of `node`."""
        self.use_daemon(authority(await self.enter_async_context(node(*arguments, STREAMD_TOKEN=TOKEN))))

    async def puppet(self):
        puppet = Puppet()
        server = await serve(puppet.handle, "127.0.0.1", 0, max_queue=None, ping_interval=None, close_timeout=0)
        self.callback(server.close)
        self.proxy.socket_target = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        return puppet

    async def open(self, path, *, size=DESKTOP, address=None):
        window = await self.enter_async_context(self.browser.window())
        await window.resize(*size)
        # A port may have been an earlier test's, and so may its storage.
        origin = f"http://{address or self.proxy.address}"
        await window.go(f"{origin}/healthz")
        await window.run("[localStorage.clear(), sessionStorage.clear()]")
        await window.go(origin + path)
        return window

    async def viewer(self, page, query="", **options):
        key = (await self.ask("GET", f"/v1/share?{urlencode({'room': self.room})}")).json()["key"]
        return await self.open(f"/{page}/{quote(self.room, safe='')}?key={key}&{query}", **options)

    async def speakers_page(self, room=None, **options):
        window = await self.open(f"/?{urlencode({'room': self.room if room is None else room})}", **options)
        await window.shows("#notice", "needs its token")
        await window.fill("#token", TOKEN)
        await window.until("!shownText('#notice').includes('token')")
        return window

    async def ask(self, method, path, **options):
        headers = {"Authorization": f"Bearer {TOKEN}"}
        async with httpx.AsyncClient(trust_env=False, verify=False, headers=headers, timeout=60) as client:
            return await client.request(method, f"http://{self.daemon_address}{path}", **options)

    async def ask_room(self, method, rest="", **options):
        return await self.ask(method, f"/v1/rooms/{quote(self.room, safe='')}{rest}", **options)

    async def stored_words(self):
        answer = await self.ask_room("GET", ".txt")
        return answer.text.split() if answer.is_success else []

    async def until_stored(self, text):
        async def is_stored():
            return await self.stored_words() == text.split()

        with suppress(TimeoutError):
            await eventually(is_stored)
        assert await self.stored_words() == text.split()

    @asynccontextmanager
    async def speaker(self, room=None, **parameters):
        """Another program that speaks in the room."""
        query = urlencode({"room": room or self.room, "token": TOKEN, **parameters})
        async with connect(f"ws://{self.daemon_address}/v1/stream?{query}", proxy=None, max_queue=None) as connection:
            await until(connection, "ready")
            yield connection
            with suppress(ConnectionClosed):
                await connection.send('{"type": "end"}')
                await until(connection, "done")

    async def talk(self, *sentences, room=None):
        async with self.speaker(room) as speaker:
            for sentence in sentences:
                await speaker.send(spoken(sentence))


async def press_start(page):
    """The clock moves on first, so that the page does not take this for the second half of a double press."""
    await page.run("advance(700)")
    await page.click("#start")


async def start(page):
    await press_start(page)
    await page.until("document.getElementById('state').textContent === 'Live'")


async def stop(page):
    await press_start(page)
    await page.shows("#state", "Stopped")


async def say(page, *sentences):
    await page.run("say($0)", encoded(spoken(*sentences)))


async def hurry(page, expression):
    """Wait until `expression` holds, while the page's waits between attempts pass ten times as fast."""
    await page.until(f"(advance(500), {expression})")


async def captions_become(page, *texts):
    await page.until("texts('#lines p')", holds=lambda shown: shown == list(texts))
