"""Stores that are unreadable, locked, or wrongly named."""

import os
import sqlite3
from contextlib import closing, contextmanager

import pytest
from services import eventually, free_port, redis_server
from support import until
from talks import audio, fetch, final, join, next_of, node, open_hub, publish, say, stored, texts, watch

import streamd.rooms.stores.redis.store  # noqa: F401  # Another user may be unable to import it.
from streamd import Settings
from streamd.errors import SettingsError, StorageError
from streamd.rooms import ledger
from streamd.rooms.captions import Caption
from streamd.server.rooms.hub import Hub
from tests.server.rooms.test_storage import on_disk

NOBODY = 65_534


@contextmanager
def unreadable(folder):
    """Modes do not bind root, who therefore becomes another user."""
    user = os.geteuid()
    folder.chmod(0)
    os.seteuid(user or NOBODY)
    try:
        yield
    finally:
        os.seteuid(user)
        folder.chmod(0o700)


@contextmanager
def transaction(path, *statements):
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        for statement in statements:
            db.execute(statement).fetchall()
        yield


@pytest.mark.parametrize(("port", "name"), [(None, "rooms.db"), (free_port(), "outbox.db")], ids=["sqlite", "redis"])
async def test_a_data_dir_that_cannot_be_read_stops_the_start(tmp_path, port, name):
    async with open_hub(tmp_path, port) as hub:
        await publish(hub, "talk", final(0, "stored"))
    with unreadable(tmp_path), pytest.raises(StorageError, match=f"{name}.*Permission denied"):
        async with open_hub(tmp_path, port):
            pass
    (tmp_path / "link").symlink_to(tmp_path / "a disk that is not mounted")
    with pytest.raises(StorageError, match=name):
        async with open_hub(tmp_path / "link", port):
            pass


async def test_a_talk_that_began_without_the_file_goes_after_what_the_file_holds(tmp_path):
    async with open_hub(tmp_path / "disk") as hub:
        await publish(hub, "talk", final(0, "one"), final(1, "two"))
    async with open_hub(folder := tmp_path / "data") as hub:
        folder.mkdir()
        (folder / "rooms.db").touch()
        with transaction(folder / "rooms.db", "BEGIN EXCLUSIVE"):
            speaker = await hub.speak("talk", may_hold=True)
            await speaker.publish([final(0, "three")])
        (tmp_path / "disk" / "rooms.db").replace(folder / "rooms.db")
        await speaker.leave()
    async with open_hub(folder) as hub:
        assert [(each.segment, each.text) for each in await stored(hub, "talk")] == [
            (0, "one"),
            (1, "two"),
            (2, "three"),
        ]


@pytest.mark.parametrize("port", [None, free_port()], ids=["sqlite", "redis"])
async def test_the_store_itself_refuses_to_replace_a_caption_with_another(tmp_path, port):
    with redis_server(port or free_port(), tmp_path):
        async with open_hub(tmp_path, port) as hub:
            await publish(hub, "talk", final(0, "stored"))
            head = await hub.store.head("talk")
            intruder = Caption(final(0, "intruder"), head.seq + 1, None, "another speaker", 0, (0, 1), 0, 1)
            with pytest.raises(StorageError, match="left as it is"):
                await hub.store.put("talk", head, intruder)
            assert await stored(hub, "talk") == [final(0, "stored")]


@pytest.mark.parametrize("query", ["", "status=true"])
async def test_beside_a_locked_file_captions_go_on_and_outlive_a_kill(tmp_path, query):
    async with node(tmp_path, None, "--refine", "scripted?upper=true") as daemon:
        viewer, speaker = await watch(daemon, "talk", "revisions=true"), await join(daemon, "talk", query)
        await say(speaker, "baba")
        await next_of(viewer, "revision")
        with transaction(tmp_path / "rooms.db", "BEGIN EXCLUSIVE"):
            for word in ("dada", "kiki"):
                await speaker.send(audio(f"{word} lala lala"))
                await until(viewer, "partial")
                assert not any("saving" in each for each in await say(speaker, "fafa"))
                assert texts(await until(viewer, "revision"), "revision") == [f"{word.upper()} LALA LALA FAFA"]
            async with join(daemon, "new", query) as newcomer:
                assert texts(await say(newcomer, "babo")) == ["babo"]
            before = (await fetch(daemon, "talk", ".txt")).text
            daemon.process.kill()
            await eventually(lambda: daemon.process.returncode is not None)
            async with open_hub(tmp_path) as hub:
                assert [each.text for each in await stored(hub, "talk")] == before.splitlines()
    async with open_hub(tmp_path) as hub:
        assert [each.text for each in await stored(hub, "talk")] == before.splitlines()
        assert [each.text.lower() for each in await stored(hub, "new")] == ["babo"]
    assert not list(tmp_path.glob("*.waiting"))


async def test_a_locked_outbox_does_not_keep_captions_from_redis(tmp_path):
    with redis_server(port := free_port(), tmp_path):
        async with open_hub(tmp_path, port) as hub:
            with transaction(tmp_path / "outbox.db", "BEGIN EXCLUSIVE"):
                await publish(hub, "talk", final(0, "one"), final(1, "two"))
                assert await stored(hub, "talk") == [final(0, "one"), final(1, "two")]
    assert not list(tmp_path.glob("*.unsaved"))


async def test_text_that_was_replaced_beside_a_reader_is_erased_when_the_reader_goes(tmp_path):
    async with open_hub(tmp_path) as hub:
        await publish(hub, "talk", final(0, "confidential"))
        await publish(hub, "other", final(0, "private"))
        with transaction(tmp_path / "rooms.db", "BEGIN", "SELECT * FROM finals"):
            await ledger.correct(hub.store, "talk", 0, "public")
            assert await hub.delete("other")
        await eventually(lambda: b"confidential" not in on_disk(tmp_path) and b"private" not in on_disk(tmp_path), 20)


@pytest.mark.parametrize(
    "rest",
    [
        "?ssl=true",
        "?colour=red",
        "?ssl_cert_reqs=none",
        "?socket_timeout=soon",
        "?socket_timeout=-1",
        "?db=first",
        "?protocol=9",
        "?retry=3",
        "?encoding=klingon",
        "/first",
        "x",
    ],
)
def test_a_bad_redis_url_gets_one_line_without_the_password(rest):
    with pytest.raises(SettingsError, match=r"rooms\.store") as caught:
        Hub(Settings(rooms={"store": f"redis://:hunter2@127.0.0.1:1{rest}"}))
    assert "hunter2" not in str(caught.value) and "\n" not in str(caught.value)


@pytest.mark.parametrize(
    "url",
    [
        "redis://:hunter?2hunter=x@127.0.0.1:1",
        "redis://:12/hunter2@127.0.0.1:1",
        "rediss://:hunter2@127.0.0.1:1?ssl_cert_reqs=maybe",
        "rediss://:hunter2@127.0.0.1:1?ssl_ca_certs=/no/such/file",
    ],
)
def test_a_bad_password_or_tls_option_is_not_quoted(url):
    with pytest.raises(SettingsError) as caught:
        Hub(Settings(rooms={"store": url}))
    assert "hunter" not in str(caught.value)


@pytest.mark.parametrize(
    "url",
    [
        "redis://user:a%3Fb@127.0.0.1:1/2?socket_timeout=0.5&client_name=streamd",
        "rediss://127.0.0.1:1?ssl_cert_reqs=none&ssl_check_hostname=false",
        "unix:///nowhere/redis.sock?db=1",
    ],
)
def test_good_options_are_taken(url):
    assert Hub(Settings(rooms={"store": url})).viewers == 0
