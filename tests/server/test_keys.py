"""A viewer's key opens one room until that room is deleted or given a new key."""

import hmac
from contextlib import AsyncExitStack, asynccontextmanager

import pytest
from services import free_port, redis_server
from serving import FIRST, SECOND, daemon_here
from support import rest
from talks import call, fetch, next_of, speak, texts, watch
from websockets import InvalidStatus

from streamd import Settings
from streamd.server.access import Access

TOKEN = "token=sesame"


@pytest.fixture(params=["sqlite", "redis"])
def started(request, tmp_path):
    """Starts a daemon for the speaker and one for the viewers, which with SQLite are the same."""

    @asynccontextmanager
    async def start(**rooms):
        async with AsyncExitStack() as stack:
            folders = [tmp_path / name for name in ("ab" if rooms else "a")]
            nodes = [await stack.enter_async_context(daemon_here(f, token="sesame", rooms=rooms)) for f in folders]
            yield nodes[0], nodes[-1]

    if request.param == "sqlite":
        yield start
    else:
        with redis_server(port := free_port(), tmp_path):
            yield lambda: start(store=f"redis://127.0.0.1:{port}")


async def shared(daemon, room):
    return (await call(daemon, "GET", "/v1/share", params={"room": room, "token": "sesame"})).json()


async def opens(daemon, room, key):
    """The routes that take a key must agree."""
    statuses = {(await fetch(daemon, room, f"{rest}?key={key}")).status_code for rest in (".txt", "/segments")}
    try:
        async with watch(daemon, room, f"key={key}"):
            statuses.add(200)
    except InvalidStatus as error:
        statuses.add(error.response.status_code)
    assert statuses in ({200}, {401})
    return statuses == {200}


async def test_a_deleted_rooms_key_does_not_open_the_next_talk(started):
    async with started() as (near, far):
        await speak(near, "talk", FIRST, query=TOKEN)
        old = (await shared(near, "talk"))["key"]
        assert old == hmac.digest(b"sesame", b"viewer:talk", "sha256")[:16].hex()  # Links from 0.2.0 have this key.
        assert await opens(far, "talk", old)
        # This viewer holds none of the room, so only its key is a reason to dismiss it.
        async with watch(far, "talk", f"key={old}&last=0") as viewer:
            await next_of(viewer, "ready")
            assert (await fetch(near, "talk", f"?{TOKEN}", "DELETE")).status_code == 200
            await speak(near, "talk", SECOND, query=TOKEN)
            assert not await opens(far, "talk", old)
            assert [message["type"] for message in await rest(viewer)] == ["error"]
        new = (await shared(near, "talk"))["key"]
    async with started() as (_, far):
        assert [await opens(far, "talk", key) for key in (old, new)] == [False, True]


async def test_a_new_key_withdraws_the_old_one_and_changes_nothing_else(started):
    async with started() as (near, far):
        await speak(near, "talk", FIRST, query=TOKEN)
        old, before = (await shared(near, "talk"))["key"], (await fetch(far, "talk", f"/segments?{TOKEN}")).json()
        assert (await fetch(near, "talk", f"/key?key={old}", "POST")).status_code == 401
        async with watch(far, "talk", f"key={old}") as viewer, watch(far, "talk", f"{TOKEN}&key={old}") as owner:
            for each in (viewer, owner):
                await next_of(each, "final")
            renewed = (await fetch(near, "talk", f"/key?{TOKEN}", "POST")).json()
            assert renewed == await shared(near, "talk")
            assert (await fetch(far, "talk", f"/segments?{TOKEN}")).json() == before
            await speak(near, "talk", SECOND, query=TOKEN)
            assert (await next_of(owner, "final"))["text"] == SECOND
            assert texts(await rest(viewer)) == []
        assert [await opens(far, "talk", key) for key in (old, renewed["key"])] == [False, True]
    async with started() as (_, far):
        assert [await opens(far, "talk", key) for key in (old, renewed["key"])] == [False, True]


async def test_a_name_may_end_like_the_route(tmp_path):
    async def keys():
        return [(await shared(daemon, room))["key"] for room in ("a", "a/key")]

    async with daemon_here(tmp_path, token="sesame") as daemon:
        await speak(daemon, "a/key", FIRST, query=TOKEN)
        before = await keys()
        assert (await fetch(daemon, "a/key", f"?{TOKEN}", "POST")).status_code == 405
        assert await keys() == before
        renewed = (await fetch(daemon, "a/key", f"/key?{TOKEN}", "POST")).json()["key"]
        assert await keys() == [before[0], renewed] != before
        assert await opens(daemon, "a/key", renewed)


def test_a_salt_cannot_pass_for_part_of_a_name():
    access = Access(Settings(token="sesame"))
    pairs = [("talk", "1"), ("talk1", ""), ("tal", "k1"), ("talk:1", ""), ("talk 1", ""), ("1talk", ""), ("talk", "")]
    assert len({access.viewer_key(*pair) for pair in pairs}) == len(pairs)


async def test_no_key_is_taken_or_given_while_the_store_is_away(tmp_path):
    async with AsyncExitStack() as stack:
        with redis_server(port := free_port(), tmp_path):
            settings = {"token": "sesame", "rooms": {"store": f"redis://127.0.0.1:{port}"}}
            daemon = await stack.enter_async_context(daemon_here(tmp_path, **settings))
            old = (await shared(daemon, "talk"))["key"]
            await fetch(daemon, "talk", f"/key?{TOKEN}", "POST")
        with pytest.raises(InvalidStatus, match="503"):
            await watch(daemon, "talk", f"key={old}")
        assert (await call(daemon, "GET", f"/v1/share?room=talk&{TOKEN}")).status_code == 503
        assert (await fetch(daemon, "talk", f"/key?{TOKEN}", "POST")).status_code == 503
