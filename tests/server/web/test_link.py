"""link.js, held to the same cases and the same disturbed talks as the Python client."""

import asyncio

import pytest
from pages import ONE_BROWSER, TOKEN, encoded, spoken
from resuming import CASES, SEEDS, disturbed_talk, play
from services import authority, free_port
from support import RATE

from streamd.measure.local_daemon import local_daemon

OPEN = """import("/static/speak/link.js").then(({ Link }) => {
    Object.assign(window, { finals: [], outcome: null, isConnected: false, lostS: 0 });
    window.link = new Link({ sample_rate: 16000, ...$0 }, {
        event: (event) => event.type === "final" && finals.push(event),
        connected: (is) => (isConnected = is),
        lost: (seconds) => (lostS = seconds),
        closed: (error) => (outcome = [finals, error?.code ?? null]),
    });
})"""


class PageClient:
    def __init__(self, site):
        self._site, self.page = site, None

    async def start(self, address, room, takeover, **parameters):
        self._site.proxy.socket_target = address
        self.page = await self._site.open("/healthz")
        await self.page.run(OPEN, {"room": room, "takeover": takeover or None, **parameters})

    async def speak(self, audio):
        await self.page.run("link.send(samplesOf($0))", encoded(audio))

    async def terms(self, terms):
        await self.page.run("link.setTerms($0)", terms)

    async def end(self):
        await self.page.run("link.end()")

    async def outcome(self):
        return await self.page.until("outcome")


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
async def test_each_case_of_resuming(site, case):
    await play(case, PageClient(site))


async def test_a_disturbed_talk_leaves_every_word_in_the_room_once(site, tmp_path):
    """The browsers take the seeds by turns."""
    for seed in SEEDS[("chromium", "firefox").index(site.browser.name) :: 2]:
        print(f"seed {seed}")
        await disturbed_talk(seed, PageClient(site), tmp_path / str(seed))


@ONE_BROWSER
async def test_connections_that_a_loading_daemon_leaves_waiting_do_not_lock_the_speaker_out(site, tmp_path):
    client, port = PageClient(site), free_port()
    site.use_daemon(f"127.0.0.1:{port}")
    settings = {"STREAMD_DATA_DIR": str(tmp_path), "STREAMD_TOKEN": TOKEN}
    async with local_daemon(["--model", "scripted", "--port", str(port)], settings) as first:
        await client.start(authority(first), site.room, False, token=TOKEN)
        await client.speak(spoken("baba dada"))
        await client.page.until("finals.length")
    await client.speak(spoken("fafa gaga"))
    await client.end()
    count = "window.WebSocket = class extends WebSocket { count = ++window.sockets }"
    await client.page.run(f"(window.sockets = 0, {count}, null)")
    loading = site.enter_async_context(local_daemon(["--model", "scripted?load_s=5", "--port", str(port)], settings))

    async def abandon_sockets():
        await client.page.until("(advance(3000), sockets >= 3)")
        assert not await client.page.run("isConnected")

    await asyncio.gather(loading, abandon_sockets())
    assert (await client.outcome())[1] is None
    assert await site.stored_words() == ["baba", "dada", "fafa", "gaga"]


async def test_ten_minutes_of_an_outage_are_kept_and_no_more(site):
    puppet, client = await site.puppet(), PageClient(site)
    await client.start(site.proxy.socket_target, "talk", False)
    page = client.page
    await puppet.accept()
    await puppet.send("ready", received=0)
    await page.until("isConnected")
    site.proxy.cut()
    await page.until("!isConnected")
    add_seconds = "Array.from({ length: $0 }).forEach(() => link.send(new Int16Array(16000)))"
    await page.run(add_seconds, 600)
    for _ in range(5):
        await page.run("advance(120000)")
    assert await page.run("[lostS, outcome]") == [0, None]
    await page.run(add_seconds, 45)
    await page.until("lostS === 45")
    site.proxy.mend()
    await puppet.accept()
    assert int(puppet.query["kept"]) == 45 * 2 * RATE
