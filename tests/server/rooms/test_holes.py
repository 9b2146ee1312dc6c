"""What is lost must be put back, or else be marked wherever the room is read."""

import signal
import time
from contextlib import asynccontextmanager

import pytest
from services import eventually, free_port, redis_server, running
from talks import KEY, call, correct, fetch, final, finals, full_disk, join, node, open_hub, publish, say, watch

from streamd import Gap, Partial, StreamdError
from tests.server.rooms.test_cluster import client
from tests.server.rooms.test_storage import on_disk


def forgetful_redis(port, *options):
    return running("redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "", *options, port=port)


async def shown(hub, room):
    """The room as a viewer's history has it, with the kind of each hole."""
    entries = [each.message() for each in await hub.store.entries(room, 0, 999) if not each.is_revision]
    assert [each["segment"] for each in entries] == list(range((await hub.store.head(room)).segments))
    return [each.get("hole") or each["text"] for each in entries]


async def becomes(hub, room, wanted):
    async def is_so():
        try:
            return await shown(hub, room) == wanted
        except StreamdError:
            return False

    await eventually(is_so, 20)


@asynccontextmanager
async def place(kind, folder):
    """Gives the port of a Redis, or None for SQLite."""
    if kind == "sqlite":
        yield None
    else:
        with redis_server(port := free_port(), folder):
            yield port


@pytest.mark.parametrize("kind", ["sqlite", "redis"])
async def test_lost_audio_is_marked_in_its_place_wherever_the_room_is_read(tmp_path, kind):
    async with place(kind, tmp_path) as port:
        async with open_hub(tmp_path, port) as hub:
            # The microphone tells of a loss before the model has finished with the words that came earlier.
            await publish(hub, "talk", Gap(3, 9), final(0, "before"), final(1, "after"))
        async with node(tmp_path, port) as daemon:
            assert (await fetch(daemon, "talk", ".txt")).text == "before\n[6 s of audio lost]\nafter\n"
            for suffix in (".md", ".srt", ".vtt"):
                text = (await fetch(daemon, "talk", suffix)).text
                assert text.index("before") < text.index("[6 s of audio lost]") < text.index("after")
            assert "00:00:03.000 --> 00:00:08.916\n[6 s" in text
            assert (await fetch(daemon, "talk", ".json")).json()["holes"] == [{"hole": "audio", "start": 3, "end": 9}]
            page = (await fetch(daemon, "talk", "/segments")).json()
            async with watch(daemon, "talk") as viewer:
                for segments in (page["segments"], await finals(viewer, 3)):
                    assert [each.get("hole") for each in segments] == [None, "audio", None]
            assert page["holes"] == (await call(daemon, "GET", "/v1/rooms")).json()["rooms"][0]["holes"] == 1
            await correct(daemon, "talk", 1, "typed in")
            assert (await fetch(daemon, "talk", ".txt")).text == "before\ntyped in\nafter\n"
            assert "holes" not in (await call(daemon, "GET", "/v1/rooms")).json()["rooms"][0]


async def test_lost_audio_is_marked_though_no_word_follows_and_hides_no_word_within_it(tmp_path):
    async with open_hub(tmp_path) as hub:
        speaker = await hub.speak("talk", KEY)
        speaker.announce(Gap(1, 3_600))  # So long a loss does not count in full in later times.
        await becomes(hub, "talk", ["audio"])
        await speaker.publish([final(0, "awake", 70), Partial(1, "cut", "", 80), Gap(81, 82)])
        await speaker.leave()
        assert await shown(hub, "talk") == ["audio", "awake", "audio"]
        held = await (await hub.speak("talk", KEY)).carry_on(0, 0)
        assert ([each.text for each in held.finals], held.reach_s) == (["awake"], 71)


@pytest.mark.parametrize(
    ("kept_s", "now_s", "marks"),
    [
        pytest.param(1, 900, [], id="everything was kept"),
        pytest.param(200, 300, [], id="old silence was dropped"),
        pytest.param(300, 900, ["audio"], id="the page's ten minutes ran out"),
        pytest.param(30, 40, ["audio"], id="a client with little memory"),
    ],
)
async def test_audio_that_a_resuming_client_had_to_drop_is_marked(tmp_path, monkeypatch, kept_s, now_s, marks):
    async with open_hub(tmp_path) as hub:
        await publish(hub, "talk", final(0, "before"), key=KEY)
        later = time.time() + now_s
        monkeypatch.setattr(time, "time", lambda: later)
        speaker = await hub.speak("talk", KEY)
        await speaker.carry_on(1, kept_s)
        await speaker.publish([final(1, "after", kept_s + 1)])
        assert await shown(hub, "talk") == ["before", *marks, "after"]


@pytest.mark.parametrize("kind", ["sqlite", "redis"])
async def test_captions_that_a_full_disk_and_a_kill_have_lost_are_marked_once(tmp_path, kind):
    async with place(kind, tmp_path) as port:
        async with node(tmp_path, port) as daemon, join(daemon, "talk", "status=true") as speaker:
            await say(speaker, "baba")
            if port:
                await eventually(lambda: b"talk" in on_disk(tmp_path) and b"baba" not in on_disk(tmp_path))
                client(port).config_set("maxmemory", 1)
            with full_disk(daemon):
                await say(speaker, "dada")
                daemon.process.send_signal(signal.SIGSTOP)
            daemon.process.kill()
        if port:
            client(port).config_set("maxmemory", 0)
        for _ in range(2):
            async with open_hub(tmp_path, port) as hub:
                await becomes(hub, "talk", ["baba", "captions"])


async def test_after_redis_restarts_empty_a_daemon_puts_back_what_it_has_and_marks_the_rest(
    tmp_path, caplog, monkeypatch
):
    monkeypatch.setattr("streamd.rooms.stores.redis.store._RENEW_S", 60)  # The regular check would find the loss too.
    port, words = free_port(), [f"word{number}" for number in range(420)]
    with forgetful_redis(port) as redis:
        async with open_hub(tmp_path, port) as hub:
            await publish(hub, "talk", final(0, "early"), final(1, "earlier"))
            await publish(hub, "deleted", final(0, "private"))
            await hub.delete("deleted")
            salt = await hub.key_salt("deleted")
        async with open_hub(tmp_path, port) as hub:
            speaker = await hub.speak("talk")
            await speaker.publish([final(number, word) for number, word in enumerate(words)])
            await becomes(hub, "talk", ["early", "earlier", *words])
            redis.kill()
            redis.wait()
            with forgetful_redis(port):
                await speaker.publish([final(420, "last")])
                await becomes(hub, "talk", ["captions", "captions", *words, "last"])
                await speaker.leave()
                async with node(tmp_path / "other", port) as other:
                    assert (await fetch(other, "talk", ".txt")).text.split("\n")[:2] == ["[Captions lost]", "word0"]
                    listed = (await call(other, "GET", "/v1/rooms")).json()["rooms"]
                    assert [(each["name"], each["holes"]) for each in listed] == [("talk", 2)]
                async with open_hub(tmp_path / "new", port) as newcomer:
                    assert await newcomer.key_salt("deleted") == salt
    assert "420 captions were put back, and 2 are marked as lost" in caplog.text


async def test_a_room_that_was_lost_while_no_daemon_ran_says_so_and_a_deleted_one_leaves_no_name(tmp_path):
    with forgetful_redis(port := free_port()):
        async with open_hub(tmp_path, port) as hub, open_hub(tmp_path / "other", port) as other:
            await publish(hub, "talk", final(0, "one"), final(1, "two"))
            await publish(hub, "merger", final(0, "private"))
            await eventually(lambda: b"merger" in on_disk(tmp_path))
            await other.delete("merger")
            await eventually(lambda: b"merger" not in on_disk(tmp_path))
        client(port).flushall()
        async with open_hub(tmp_path, port) as hub:
            assert [each.name for each in await hub.rooms()] == ["talk"]
            assert await shown(hub, "talk") == ["captions", "captions"]


@pytest.mark.parametrize(
    ("key", "left"), [("rooms", ["one", "two"]), ("log:talk", ["one", "two"]), ("captions:talk", ["captions"] * 2)]
)
async def test_a_room_that_lacks_one_of_its_keys_is_mended_and_never_overwritten(tmp_path, key, left):
    with forgetful_redis(port := free_port()):
        async with open_hub(tmp_path / "1", port) as hub:
            await publish(hub, "talk", final(0, "one"), final(1, "two"))
        assert client(port).delete(*client(port).keys(f"streamd:?:{key}"))
        async with open_hub(tmp_path / "2", port) as hub:
            await publish(hub, "talk", final(0, "three"))
            await becomes(hub, "talk", [*left, "three"])


async def test_remembered_captions_go_after_a_talk_that_has_taken_their_places(tmp_path):
    with forgetful_redis(port := free_port()):
        redis = client(port)
        async with open_hub(tmp_path / "1", port) as hub:
            await publish(hub, "talk", final(0, "new"))
        kept = {key: redis.hgetall(key) for key in ("streamd:3:rooms", "streamd:3:captions:talk")}
        redis.flushall()
        async with open_hub(tmp_path / "2", port) as hub:
            await publish(hub, "talk", final(0, "one"), final(1, "two"))
            swap = redis.pipeline().flushall()
            for key, fields in kept.items():
                swap.hset(key, mapping=fields)
            swap.execute()
            await becomes(hub, "talk", ["new", "one", "two"])


async def test_a_redis_that_begins_to_evict_gets_no_captions_until_it_stops(tmp_path, caplog):
    with forgetful_redis(port := free_port(), "--maxmemory-policy", "volatile-lru"):
        async with open_hub(tmp_path, port) as hub:
            client(port).config_set("maxmemory-policy", "allkeys-lru")
            await eventually(lambda: "allkeys-lru" in caplog.text, 20)
            await publish(hub, "talk", final(0, "waits"))
            assert not client(port).exists("streamd:3:rooms")
            client(port).config_set("maxmemory-policy", "noeviction")
            await becomes(hub, "talk", ["waits"])
