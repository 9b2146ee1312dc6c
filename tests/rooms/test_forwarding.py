"""`streamd forward`, against a loopback server that holds it to Zoom's and YouTube's published rules."""

import asyncio
import re
import sys
import threading
import time
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

import pytest
from services import authority, eventually, wire_to
from support import streamd
from talks import audio, correct, fetch, join, say, speak

from streamd.rooms.forwarding import services as caption_services
from streamd.rooms.forwarding.dispatch import Dispatch
from streamd.rooms.forwarding.forwarder import Forwarder
from streamd.rooms.forwarding.services import Spoken, YouTube, Zoom, zoom_language

SIGNED = "id=2006&ns=GZHkEA==&expire=86400&sparams=id%2Cns%2Cexpire&signature=s3cr+3t"
MOMENT = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}")


class Ingest(BaseHTTPRequestHandler):
    """Answers with `server.answers` in turn, then with 200. A None among them hangs up after taking the post."""

    def do_GET(self):
        """`server.seq_answers` is to this what `server.answers` is to a post."""
        if not self.server.seq_answers:
            self.answer(200 if self.path == f"/closedcaption/seq?{SIGNED}" else 404, str(self.server.seq))
        elif status := self.server.seq_answers.pop(0):
            self.answer(status, "<html>")

    def do_POST(self):
        try:
            self.take()
        except (AssertionError, ValueError, KeyError) as error:
            self.server.broken.append(error)
            self.answer(403)

    def take(self):
        server, body = self.server, self.rfile.read(int(self.headers["Content-Length"])).decode()
        assert self.path.startswith(f"/closedcaption?{SIGNED}&")
        assert self.headers["Content-Type"] == "text/plain"
        query = parse_qs(self.path)
        [seq] = map(int, query["seq"])
        assert seq == server.seq + 1 or (seq, body) == (server.seq, server.body)
        server.seq, server.body = seq, body
        status = server.answers.pop(0) if server.answers else 200
        if status in (200, None):
            server.taken[seq] = self.read_body(body, query)
        if status:
            self.answer(status)

    def read_body(self, body, query):
        assert body.endswith(("\n", " ") if self.server.service == "zoom" else "\n")
        lines = body.splitlines()
        if self.server.service == "zoom":
            [language] = query.get("lang", [None])
            assert language is None or re.fullmatch("[a-z]{2}-[A-Z]{2}", language)
            return [(language, line) for line in lines]
        assert all(map(MOMENT.fullmatch, lines[::2]))
        moments = [datetime.fromisoformat(line).replace(tzinfo=UTC).timestamp() for line in lines[::2]]
        assert moments == sorted(moments) and abs(moments[0] - time.time()) < 120
        return list(zip(moments, lines[1::2], strict=True))

    def answer(self, status, text=""):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@asynccontextmanager
async def ingest(service, answers=(), seq=0, seq_answers=()):
    with ThreadingHTTPServer(("127.0.0.1", 0), Ingest) as server:
        vars(server).update(service=service, answers=list(answers), seq=seq, body=None, taken={}, broken=[])
        server.seq_answers = list(seq_answers)
        server.url = f"http://127.0.0.1:{server.server_port}/closedcaption?{SIGNED}"
        server.lines = lambda: [line for lines in list(server.taken.values()) for line in lines]
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield server
        finally:
            await asyncio.to_thread(server.shutdown)
    assert not server.broken


async def post(service, server, captions, count):
    for caption in captions:
        service.add(caption)
    running = asyncio.create_task(service.run())
    await eventually(lambda: len(server.lines()) >= count or server.broken)
    running.cancel()


async def test_a_room_reaches_both_services_in_order_through_refusals_cuts_and_a_deletion(scripted_daemon):
    async def said(*texts):
        await speak(scripted_daemon, "meeting/1", *texts, query="partials=false")
        expected.extend(texts)

    async def has_arrived():
        await eventually(lambda: all(len(each.lines()) >= len(expected) or each.broken for each in (zoom, youtube)))

    await speak(scripted_daemon, "meeting/1", "lala")  # This is over before the forwarding begins.
    expected = []
    async with (
        ingest("zoom", [400, 503, None], seq=41) as zoom,
        ingest("youtube", [200, 403, 500]) as youtube,
        wire_to(scripted_daemon) as wire,
    ):
        arguments = [f"http://{wire.address}/watch/meeting%2F1", "--zoom", zoom.url, "--youtube", youtube.url]
        command = [sys.executable, "-m", "streamd", "forward", *arguments]
        process = await asyncio.create_subprocess_exec(*command, stderr=asyncio.subprocess.PIPE)
        try:
            assert b"forwarding captions to Zoom and YouTube" in await process.stderr.readline()
            await said("baba babi", "dada")
            await has_arrived()
            wire.refuses = True
            wire.cut()
            await said("kiki")
            wire.refuses = False
            await has_arrived()
            await fetch(scripted_daemon, "meeting/1", "", "DELETE")
            await said("zuzu")
            await has_arrived()
        finally:
            process.terminate()
            log = (await process.communicate())[1].decode()
    assert zoom.lines() == [("en-US", text) for text in expected]
    assert [text for _, text in youtube.lines()] == expected
    assert (list(zoom.taken), list(youtube.taken)) == ([42, 43, 44, 45], [1, 2, 3, 4])
    assert (process.returncode, "Zoom answers 400" in log, "s3cr" in log, "baba" in log) == (0, True, False, False)


@asynccontextmanager
async def forwarding(daemon, room, hold_s=0):
    async with ingest("zoom") as zoom, ingest("youtube") as youtube:
        services = [Zoom(zoom.url), YouTube(youtube.url)]
        forwarder = Forwarder(f"{authority(daemon)}/watch/{room}", None, services, hold_s)
        running = asyncio.create_task(forwarder.run())
        await eventually(lambda: forwarder._has_connected)
        try:
            yield lambda: [" ".join(text.strip() for _, text in each.lines() if text) for each in (zoom, youtube)]
        finally:
            running.cancel()


async def test_stable_words_go_before_their_sentence_ends_once_and_under_their_name(scripted_daemon):
    async with (
        forwarding(scripted_daemon, "early") as posted,
        join(scripted_daemon, "early", "mic=Ana&endpointing=false") as ana,
    ):
        await ana.send(audio("baba dada fafa gaga"))
        await eventually(lambda: all(text.startswith("Ana: baba") for text in posted()))
        await fetch(scripted_daemon, "early", "/segments", "POST", json={"text": "[cough]"})
        await say(ana, "kiki")
        await speak(scripted_daemon, "early", "zuzu", query="mic=Bo")
        await eventually(lambda: all("zuzu" in text for text in posted()))
        assert {text.replace(" [cough] Ana:", "") for text in posted()} == {"Ana: baba dada fafa gaga kiki Bo: zuzu"}


async def test_a_held_caption_goes_as_it_was_corrected_or_not_at_all(scripted_daemon):
    async with forwarding(scripted_daemon, "held", hold_s=4) as posted, join(scripted_daemon, "held") as speaker:
        for text in ("baba dada", "fafa", "gaga"):
            await say(speaker, text)
        await correct(scripted_daemon, "held", 0, "Siobhán")
        await correct(scripted_daemon, "held", 1, "")
        await eventually(lambda: all("gaga" in text for text in posted()))
        assert posted() == ["Siobhán gaga"] * 2


def dispatched(*messages):
    dispatch, usual = Dispatch(0), {"segment": 0, "start": 0, "end": 1, "language": "en"}
    return [spoken.text for message in messages for spoken in dispatch.take(usual | message)]


@pytest.mark.parametrize(
    ("last", "rest"),
    [
        ("We met on Monday, I think.", ["I think."]),
        ("We had met on monday I think.", ["I think."]),  # It was decoded again after a restart.
        ("Another talk begins.", ["Another talk begins."]),
        ("We met", []),
    ],
)
def test_a_final_adds_only_what_has_not_gone(last, rest):
    partial = {"type": "partial", "text": "We met on Monday, I", "stable": "We met on Monday, I"}
    assert dispatched(partial, {"type": "final", "text": last}) == ["We met on Monday,", *rest]


def test_labelled_words_wait_for_their_voice_and_each_turn_is_named_once():
    partial = {"type": "partial", "text": "One two", "stable": "One two", "labelled": True}
    finals = ({"type": "final", "text": "One two.", "speaker": voice} for voice in (0, 2, 1))
    names = {"type": "voices", "names": {"0": "Ana", "2": "Ana"}}
    assert dispatched(names, partial, *finals) == ["Ana: One two.", "One two.", "Speaker 2: One two."]


async def test_text_is_sent_as_utf_8_and_stays_text():
    text, now = "Grüezi 日本語 a&b=c <BR> 100%", time.time()
    async with ingest("zoom") as server:
        await post(Zoom(server.url), server, [Spoken(text, "ja", now, 1), Spoken(text, "de", now, 1)], 2)
    assert server.lines() == [("jp-JP", text), ("de-DE", text)]
    async with ingest("zoom") as server:
        await post(Zoom(server.url), server, [Spoken(text, "und", now, 1)], 1)
    assert server.lines() == [(None, text)]
    async with ingest("youtube", seq=6) as server:
        captions = [Spoken(text, "de", now, 1), Spoken("word " * 30, "en", now + 1, 10)]
        await post(YouTube(f"{server.url}&seq=7"), server, captions, 3)
    moments, lines = zip(*server.lines(), strict=True)
    assert (lines[0], " ".join(lines[1:]).split()) == (text.replace("<", "< "), ["word"] * 30)
    assert moments == pytest.approx([now, now + 1, now + 6], abs=0.002)


def test_zoom_is_sent_a_real_country_or_no_language():
    tags = ["da-DK", "cs-CZ", "el-GR", "he-IL", "et-EE", "sl-SI", "ms-MY", "fa-IR", "ca-ES", "zh-CN", "yue-HK"]
    assert [zoom_language(tag.partition("-")[0]) for tag in tags] == tags
    assert [zoom_language(code) for code in ("jw", "yi", "xx", "")] == ["jv-ID", None, None, None]


@pytest.mark.parametrize("failures", [[503], [None], [200, 429], [400, None, 400]], ids=str)
async def test_zooms_seq_is_asked_for_until_it_is_told(failures):
    async with ingest("zoom", seq=41, seq_answers=failures) as server:
        await post(Zoom(server.url), server, [Spoken("hej", "da", 0, 1)], 1)
    assert server.taken == {42: [("da-DK", "hej")]}


async def test_a_meeting_that_never_tells_its_seq_still_gets_captions(monkeypatch, caplog):
    monkeypatch.setattr(caption_services, "_ASK_FOR_S", 0.2)
    async with ingest("zoom", seq=6, seq_answers=[404] * 100) as server:
        await post(Zoom(f"{server.url}&seq=7"), server, [Spoken("one", "en", 0, 1)], 1)
    assert (list(server.taken), "never told its seq" in caplog.text) == ([7], True)


async def test_a_post_that_keeps_failing_moves_on_with_its_words_and_stale_ones_are_dropped(monkeypatch, caplog):
    monkeypatch.setattr(caption_services, "_RETRY_FOR_S", 0)
    stale = Spoken("stale", "en", 0, 1, came_s=time.monotonic() - 61)
    async with ingest("zoom", [503]) as server:
        await post(Zoom(server.url), server, [stale, Spoken("one", "en", 0, 1), Spoken("two", "en", 0, 1)], 2)
    assert server.taken == {2: [("en-US", "one"), ("en-US", "two")]}
    assert "Zoom never got 1 captions" in caplog.text


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("{daemon}/watch/talk", "--zoom URL or --youtube URL"),
        ("{daemon} --zoom http://{daemon}/x", "/watch/NAME"),
        ("{daemon}/watch/talk --youtube secret", "whole caption URL"),
        ("{daemon}/watch/%0A --youtube http://{daemon}/x", "room's name"),
    ],
)
async def test_a_mistake_is_explained(scripted_daemon, arguments, cause):
    done = await asyncio.to_thread(streamd, "forward", *arguments.format(daemon=authority(scripted_daemon)).split())
    assert done.returncode != 0
    assert cause in done.stderr and "secret" not in done.stderr
