"""Rooms that a release of format 2 wrote, in SQLite and in Redis."""

import json
import re
import shutil

from services import eventually, free_port, redis_server
from support import FIXTURES
from talks import final, open_hub, publish, stored

from streamd.rooms.captions import Entry
from tests.server.rooms.test_cluster import client, holds, load_format_1

FORMAT_2 = FIXTURES / "rooms-2"
ANSWERED, KEYS = (json.loads((FORMAT_2 / name).read_text("utf-8")) for name in ("segments.json", "redis.json"))


def load_format_2(redis):
    load_format_1(redis)
    for key, fields in KEYS["hashes"].items():
        redis.hset(key, mapping=fields)
    for key, scores in KEYS["sorted_sets"].items():
        redis.zadd(key, scores)


async def check_whole(hub, answered):
    for room, answer in answered.items():
        head, captions = await hub.store.head(room), await hub.store.captions(room, 0, 99)
        segments = [Entry(each.seq, each).message() for each in captions]
        assert {"epoch": head.epoch, "seq": head.seq, "segments": segments} == answer
        assert (await hub.store.entries(room, 0, 99))[-1].seq == head.seq
    assert {each.name for each in await hub.rooms()} == set(answered)
    assert [bool(await hub.key_salt(room)) for room in ("talk", "deleted", "reused")] == [False, True, True]


async def test_a_file_of_format_2_opens_whole_and_goes_on(tmp_path):
    shutil.copy(FORMAT_2 / "rooms.db", tmp_path)
    async with open_hub(tmp_path) as hub:
        await check_whole(hub, ANSWERED["sqlite"])
        await publish(hub, "talk", final(0, "more"))
        assert [each.text for each in await stored(hub, "talk")] == ["BABA DADA", "Siobhán", "LALA", "more"]


async def test_a_redis_and_an_outbox_of_format_2_are_moved_once_and_whole(tmp_path):
    with redis_server(port := free_port(), tmp_path):
        load_format_2(redis := client(port))
        async with open_hub(tmp_path / "1", port) as hub:
            await check_whole(hub, ANSWERED["redis"])
            dates = {name: json.loads(each)["updated_at"] for name, each in KEYS["hashes"]["streamd:2:rooms"].items()}
            assert {each.name: each.updated_at for each in await hub.rooms()} == dates
        assert not redis.keys("streamd:[12]:*")
        shutil.copy(FORMAT_2 / "outbox.db", tmp_path)
        async with open_hub(tmp_path, port) as hub:

            async def has_revision():
                return (await holds(hub, "talk", 7))[-1].text == "DADO"

            await eventually(has_revision)
            assert len(await stored(hub, "talk")) == 7


async def test_captions_that_redis_had_lost_under_format_2_get_marks(tmp_path):
    with redis_server(port := free_port(), tmp_path):
        load_format_2(redis := client(port))
        redis.hdel("streamd:2:captions:talk", 0, 1)
        async with open_hub(tmp_path, port) as hub:
            assert [each.missing for each in await hub.store.captions("talk", 0, 9)] == ["captions"] * 2 + [None] * 4


async def test_older_formats_are_looked_for_only_once(tmp_path):
    with redis_server(port := free_port(), tmp_path):
        load_format_2(redis := client(port))
        redis.config_set("slowlog-log-slower-than", 0, "slowlog-max-len", 10_000)  # Redis then logs every command.
        looked = []
        for folder in "12":
            redis.slowlog_reset()
            async with open_hub(tmp_path / folder, port) as hub:
                await publish(hub, "talk", final(0, "more"))
            looked.append(bool(re.search("streamd:[12]:", str(redis.slowlog_get(10_000)))))
        assert looked == [True, False]
