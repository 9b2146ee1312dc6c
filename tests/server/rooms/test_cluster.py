"""Daemons that share a real Redis: its outages, failovers and refusals, format 1, and HAProxy as we ship it."""

import asyncio
import json
import shutil
import socket
from contextlib import closing

import pytest
import yaml
from redis import Redis
from services import Wire, authority, eventually, free_port, redis_server, running
from support import ROOT, rest, until
from talks import (
    KEY,
    audio,
    fetch,
    final,
    finals,
    full_disk,
    join,
    next_of,
    node,
    open_hub,
    publish,
    say,
    speak,
    stored,
    texts,
    watch,
)

from streamd import Gap, Settings, StreamdError
from streamd.measure.local_daemon import LocalDaemon
from streamd.measure.scrape import scrape
from streamd.rooms import ledger
from tests.server.rooms.test_storage import EXPORTED, FORMAT_1, as_exported, on_disk


@pytest.fixture
def port():
    return free_port()


def client(port):
    return Redis("127.0.0.1", port, decode_responses=True, protocol=2)


def load_format_1(redis):
    for key, rows in json.loads((FORMAT_1 / "redis.json").read_text(encoding="utf-8")).items():
        for number, fields in rows:
            redis.xadd(key, fields, number)


async def holds(hub, room, count):
    async def has_come():
        try:
            return (await hub.store.head(room)).segments >= count
        except StreamdError:
            return False

    await eventually(has_come)
    return await stored(hub, room)


async def test_a_viewer_follows_a_speaker_on_another_daemon_and_outlives_its_own(tmp_path, port):
    front, admin = free_port(), str(tmp_path / "admin")
    with redis_server(port, tmp_path):
        async with node(tmp_path / "1", port) as one, node(tmp_path / "2", port) as two:
            variables = {"LISTEN": f"127.0.0.1:{front}", "ADMIN_SOCKET": admin}
            variables |= {"DAEMON_1": authority(one), "DAEMON_2": authority(two)}
            with running("haproxy", "-f", ROOT / "deploy" / "haproxy.cfg", variables=variables, port=front):
                proxy = LocalDaemon(f"ws://127.0.0.1:{front}/v1/stream", None)
                terms = "&".join(f"term={number:0100}" for number in range(500))
                speaker = await join(proxy, "talk", f"resume={KEY}&{terms}")
                await say(speaker, "baba")
                here, there = (one, two) if (await scrape(one.url))["streamd_streams"] else (two, one)

                # Draining sends newcomers to the other daemon, and still lets the speaker resume.
                def set_state(state):
                    with closing(socket.socket(socket.AF_UNIX)) as control:
                        control.connect(admin)
                        name = "one" if here is one else "two"
                        control.sendall(f"set server streamd/{name} state {state}\n".encode())
                        assert not control.recv(99).strip()

                set_state("drain")
                viewer = await watch(proxy, "talk")
                seen = await finals(viewer, 1)
                assert (await scrape(there.url))["streamd_viewers"] == 1
                speaker.transport.abort()
                speaker = await join(proxy, "talk", f"resume={KEY}&segment=1")
                assert json.loads(await speaker.recv())["received"] == len(audio("baba"))
                set_state("ready")

                await say(speaker, "dada")
                there.process.kill()
                seen += [message for message in await rest(viewer) if message["type"] == "final"]
                await say(speaker, "kiki")
                async with watch(proxy, "talk", f"from={len(seen)}") as viewer:
                    await say(speaker, "lala")
                    seen += await finals(viewer, 4 - len(seen))
                await speaker.close()
    assert [(each["segment"], each["text"]) for each in seen] == list(enumerate(["baba", "dada", "kiki", "lala"]))


async def test_while_redis_is_away_the_speaker_has_captions_and_the_room_catches_up(tmp_path, port):
    async with node(tmp_path / "1", port) as daemon, watch(daemon, "talk") as viewer:
        await speak(daemon, "talk", "baba")  # Redis has never been there yet.
        speaker = await join(daemon, "talk", "status=true")
        with redis_server(port, tmp_path) as redis:
            await say(speaker, "babi")
            seen = await finals(viewer, 2)
            redis.kill()
        assert texts(await say(speaker, "babo")) == ["babo"]
        assert (await fetch(daemon, "talk", ".txt")).status_code == 503
        assert (await rest(await watch(daemon, "talk", "revisions=true")))[0]["code"] == "storage"
        with full_disk(daemon):
            assert any(each.get("saving") is False for each in await say(speaker, "babu"))
            with redis_server(port, tmp_path):
                seen += await finals(viewer, 2)
        await speaker.close()
        await speak(daemon, "talk", "dada")
        daemon.process.kill()  # It has a final in its outbox.
    with redis_server(port, tmp_path):
        async with open_hub(tmp_path / "1", port) as hub:
            found = await holds(hub, "talk", 5)
    assert [each.text for each in found] == [*texts(seen), "dada"] == ["baba", "babi", "babo", "babu", "dada"]
    assert [each.start for each in found] == sorted(each.start for each in found)


async def test_a_failover_to_a_replica_that_lacks_the_newest_captions_loses_nothing(tmp_path, port):
    ports = [free_port(), free_port()]
    for number in ports:
        (tmp_path / str(number)).mkdir()
    wire = Wire(f"127.0.0.1:{ports[0]}")  # It stands for the name that leads to whichever server is the primary.
    with (
        redis_server(ports[0], tmp_path / str(ports[0])),
        redis_server(ports[1], tmp_path / str(ports[1])),
        closing(await asyncio.start_server(wire.relay, "127.0.0.1", port)),
    ):
        old, new = map(client, ports)
        async with node(tmp_path / "1", port) as daemon, node(tmp_path / "2", port) as other:
            speaker, viewer = await join(daemon, "talk"), await watch(other, "talk", "revisions=true")
            await say(speaker, "baba")
            await finals(viewer, 1)
            for key in old.keys("streamd:3:[rcl]*"):
                new.restore(key, 0, Redis("127.0.0.1", ports[0], protocol=2).dump(key))
            await say(speaker, "babi")
            await finals(viewer, 1)
            wire.target = f"127.0.0.1:{ports[1]}"
            old.replicaof("127.0.0.1", free_port())  # Open connections stay with it, but it is read-only and stale.
            await say(speaker, "babo")
            [last] = await finals(viewer, 1)
            assert (last["seq"], last["text"]) == (3, "babo")
            assert (await fetch(daemon, "talk", ".txt")).text == "baba\nbabi\nbabo\n"

            async def passes_partials():
                await say(speaker, "dada dadi dado")
                await speaker.send(audio("kiki kiko kiku"))
                return texts(await until(viewer, "final"), "partial")

            await eventually(passes_partials)
            await speaker.close()
        wire.cut()


async def test_a_speaker_whose_lease_has_gone_to_another_is_stopped(tmp_path, port):
    with redis_server(port, tmp_path):
        async with node(tmp_path / "1", port) as daemon, join(daemon, "talk") as speaker:
            await say(speaker, "baba")
            client(port).set("streamd:3:speaker:talk", "another daemon")
            assert (await next_of(speaker, "error"))["code"] == "room_busy"
            assert client(port).get("streamd:3:speaker:talk") == "another daemon"


async def test_a_lease_that_could_not_be_ended_does_not_keep_out_the_same_daemons_next_speaker(tmp_path, port):
    with redis_server(port, tmp_path):
        async with open_hub(tmp_path / "1", port) as hub:
            speaker = await hub.speak("talk")
            lease = client(port).get("streamd:3:speaker:talk")
            await speaker.leave()
            client(port).set("streamd:3:speaker:talk", lease)
            await publish(hub, "talk", final(0, "next"))
            assert await holds(hub, "talk", 1) == [final(0, "next")]


async def test_a_killed_daemons_room_is_interrupted_for_its_viewers_with_no_half_sentence(tmp_path, port):
    with redis_server(port, tmp_path):
        async with node(tmp_path / "1", port) as one, node(tmp_path / "2", port) as two:
            viewer, speaker = await watch(two, "talk", "status=true"), await join(one, "talk", "endpointing=false")
            await say(speaker, "baba")
            await until(viewer, "final")
            await speaker.send(audio("dada dadi dado"))
            await until(viewer, "partial")
            one.process.kill()
            while (await next_of(viewer, "status"))["state"] != "interrupted":
                pass
            async with watch(two, "talk") as late:
                await finals(late, 1)
                await speak(two, "talk", "kiki")
                assert not any("dada" in each["text"] for each in await until(late, "final"))


async def test_gaps_outlive_finals_and_outages(tmp_path, port):
    async with open_hub(tmp_path / "1", port) as hub:
        heard = []
        hub._audiences["talk"] = type("Listener", (), {"hear": staticmethod(heard.append)})
        speaker = await hub.speak("talk")
        await speaker.publish([Gap(1, 2), final(1, "one")])
        with redis_server(port, tmp_path):
            await speaker.publish([Gap(12, 13), final(2, "two")])
            await eventually(lambda: [each for each in heard if isinstance(each, Gap)] == [Gap(1, 2), Gap(12, 13)])
            del hub._audiences["talk"]


async def test_words_that_reached_redis_do_not_stay_in_the_outbox_and_rooms_expire(tmp_path, port):
    with redis_server(port, tmp_path):
        async with open_hub(tmp_path / "1", port) as hub:
            await publish(hub, "talk", final(0, "confidential"))
            await eventually(lambda: b"confidential" not in on_disk(tmp_path / "1"))
            assert await stored(hub, "talk") == [final(0, "confidential")]
            async with open_hub(tmp_path / "2", port, retention_days=1e-6):
                await eventually(lambda: client(port).keys("streamd:3:[^s]*") == ["streamd:3:keys"])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--requirepass secret", "password"),
        ("--user default on nopass ~other:* &* +@all", "ACL"),
        ("--user default on nopass ~streamd:1:* &* +@all", "ACL"),
        ("--user default on nopass ~* resetchannels +@all", "ACL"),
        ("--user default on nopass ~* &* +@all -set", "ACL"),
        ("--maxmemory 100mb --maxmemory-policy allkeys-lru", "evicts rooms"),
        ("--cluster-enabled yes --cluster-port {spare}", "Cluster"),
    ],
)
async def test_a_redis_that_will_never_serve_us_stops_the_start_and_says_why(tmp_path, port, options, cause):
    options = f"--bind 127.0.0.1 --port {port} --dir {tmp_path} {options.format(spare=free_port())}"
    with running("redis-server", *options.split(), port=port), pytest.raises(StreamdError, match=cause):
        async with open_hub(tmp_path, port):
            pass


async def test_rooms_and_an_outbox_of_format_1_are_moved_once_and_whole(tmp_path, port):
    shutil.copy(FORMAT_1 / "outbox.db", tmp_path)
    with redis_server(port, tmp_path):
        load_format_1(redis := client(port))
        async with open_hub(tmp_path, port) as hub:
            *copied, from_outbox = await holds(hub, "talk", 4)
            assert as_exported(copied) == EXPORTED["redis"]["talk"]
            assert ("stop" in from_outbox.text.lower(), from_outbox.start >= copied[-1].end) == (True, True)
            assert not redis.keys("streamd:1:*")
            await ledger.correct(hub.store, "talk", 0, "corrected")
        later = [each.text for each in (*copied[1:], from_outbox)]
        async with open_hub(tmp_path, port) as hub:
            assert [each.text for each in await stored(hub, "talk")] == ["corrected", *later]
            assert await hub.delete("talk")
            assert not redis.keys("streamd:*:talk")


def test_the_kubernetes_manifest_probes_routes_that_exist():
    workload, *_ = yaml.safe_load_all((ROOT / "deploy" / "kubernetes.yaml").read_text())
    (container,) = workload["spec"]["template"]["spec"]["containers"]
    assert container["ports"][0]["containerPort"] == Settings().port
    assert [container[f"{kind}Probe"]["httpGet"]["path"] for kind in ("readiness", "liveness")] == [
        "/readyz",
        "/healthz",
    ]
