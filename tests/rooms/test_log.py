"""The rules of a room's log, its clock, its audience and its links, without a daemon."""

import socket
import time
from contextlib import closing
from dataclasses import astuple

import pytest
from support import until
from talks import KEY, final, open_hub, publish, stored
from websockets.asyncio.client import connect

from streamd import Partial, Revision
from streamd.rooms import ledger
from streamd.rooms.clock import WallClock
from streamd.server.addresses import Interface, Machine
from streamd.server.rooms.viewer import Wishes
from streamd.server.sharing import address_for_viewers
from streamd.server.transport.ports import Ports


def revision(segment, text):
    new = final(segment, text)
    return Revision(new.segment, new.text, new.start, new.end, new.language, new.words)


async def test_a_model_never_overwrites_an_editor_and_an_editor_overwrites_a_model(tmp_path):
    async with open_hub(tmp_path) as hub:
        await publish(hub, "talk", final(0, "earlier"))
        speaker = await hub.speak("talk")
        await speaker.publish([final(0, "a"), final(1, "b"), final(2, "c")])
        await ledger.correct(hub.store, "talk", 1, "edited first")
        await speaker.publish([revision(0, "A"), revision(1, "B"), revision(2, "C")])
        await ledger.correct(hub.store, "talk", 2, "edited last")
        found = await stored(hub, "talk")
    assert [each.text for each in found] == ["earlier", "edited first", "edited last", "C"]
    assert found[3].start == found[3].words[0].start == 21


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("we met Siobhán today", [("we", 0, 1), ("met", 1, 2), ("Siobhán", 2, 4), ("today", 4, 5)]),
        (
            "we met shove on on today",
            [("we", 0, 1), ("met", 1, 2), ("shove", 2, 3), ("on", 3, 4), ("on", 4, 4), ("today", 4, 5)],
        ),
        ("we 你好 on", [("we", 0, 1), ("你", 1, 2), ("好", 2, 3), ("on", 3, 4)]),
        ("", []),
    ],
)
async def test_a_correction_keeps_the_times_of_the_words_that_stay(tmp_path, text, words):
    async with open_hub(tmp_path) as hub:
        await publish(hub, "talk", final(0, "we met shove on today"))
        entry = await ledger.correct(hub.store, "talk", 0, text)
    assert [astuple(word)[:3] for word in entry.caption.final.words] == words


async def test_audio_that_two_streams_of_one_talk_decoded_is_stored_once_in_whatever_order_it_comes(tmp_path):
    async with open_hub(tmp_path) as hub:
        await publish(hub, "talk", final(0, "a b", 0), final(0, "a b", 0), final(2, "e f", 4), key=KEY)
        await publish(hub, "talk", final(1, "c d", 2), final(2, "e", 4), final(3, "f g", 5), key=KEY)
        await publish(hub, "talk", final(0, "a b", 0), key="the key of another talk")
        assert [each.text for each in await stored(hub, "talk")] == ["a b", "e f", "c d", "g", "a b"]


@pytest.mark.parametrize(
    ("arrivals", "began_at"),
    [
        pytest.param([(100, 1), (101, 2), (102, 3)], 100, id="live"),
        pytest.param([(100, 30), (100.1, 60)], 100, id="an upload"),
        pytest.param([(100, 1), (161, 2)], 160, id="a pause"),
        pytest.param([(100, 1), (109, 2), (109, 10)], 100, id="a stall that catches up"),
        pytest.param([(100, 1), None, (400, 2)], 100, id="a backlog on a new connection"),
    ],
)
def test_the_clock_follows_real_breaks_alone(monkeypatch, arrivals, began_at):
    clock, position_s = WallClock(), 0
    for arrival in arrivals:
        if arrival is None:
            clock.link_changed()
            continue
        monkeypatch.setattr(time, "time", lambda now=arrival[0]: now)
        clock.audio_arrives(position_s)
        clock.audio_taken(position_s := arrival[1])
    assert clock.began_at == pytest.approx(began_at, abs=1)


async def test_a_slow_viewer_skips_partials_but_no_final_and_delays_nobody(tmp_path):
    count = 200

    async def app(scope, receive, send):
        link = scope["state"]["link"]
        link.transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4_096)
        link.accept()
        await hub.watch(link, "talk", Wishes())

    with closing(Ports("127.0.0.1")) as listeners:
        url = f"ws://127.0.0.1:{await listeners.serve_http(app, 0, None)}"
        async with open_hub(tmp_path) as hub, connect(url, max_queue=1) as slow, connect(url, max_queue=None) as quick:
            speaker = await hub.speak("talk")
            for segment in range(count):
                await speaker.publish([Partial(segment, "x" * 20_000, "", 0), final(segment, "word")])
                assert (await until(quick, "final"))[-1]["segment"] == segment
            late = [message for _ in range(count) for message in await until(slow, "final")]
    assert [message["segment"] for message in late if message["type"] == "final"] == list(range(count))
    assert len(late) < 1.5 * count


WIFI, BRIDGE = Interface("wlan0", "192.168.1.7", True), Interface("eth0", "172.17.0.2", False)


@pytest.mark.parametrize(
    ("asked", "arrived_at", "machine", "host", "warning"),
    [
        ("localhost:8765", "127.0.0.1", Machine(False, [WIFI]), "192.168.1.7:8765", None),
        ("0.0.0.0:8765", "127.0.0.1", Machine(False, [WIFI]), "192.168.1.7:8765", None),
        ("[::]:8765", "::1", Machine(False, [Interface("en0", "fd00::7", True)]), "[fd00::7]:8765", "IPv6"),
        ("localhost:8765", "::1", Machine(False, []), "localhost:8765", "--host 0.0.0.0"),
        ("localhost:8765", "172.17.0.2", Machine(False, [BRIDGE]), "localhost:8765", "public_url"),
        ("localhost:8765", "127.0.0.1", Machine(True, [BRIDGE]), "localhost:8765", "public_url"),
        ("localhost:9000", "127.0.0.1", Machine(False, [WIFI]), "localhost:9000", "public_url"),
        ("localhost:8765", "127.0.0.1", Machine(True, [WIFI]), "192.168.1.7:8765", "container"),
    ],
)
def test_the_qr_code_names_only_an_address_that_a_phone_may_reach(asked, arrived_at, machine, host, warning):
    found, said = address_for_viewers(asked, (arrived_at, 8765), machine)
    assert found == host
    assert warning in said if warning else said is None
