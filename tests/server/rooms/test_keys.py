"""The salts of viewers' keys, in SQLite and between daemons that share a Redis."""

from contextlib import AsyncExitStack, asynccontextmanager, closing

import pytest
from services import eventually, free_port, redis_server
from support import rest, until
from talks import final, open_hub, publish
from websockets.asyncio.client import connect

from streamd.server.rooms.viewer import Wishes
from streamd.server.transport.ports import Ports


@pytest.fixture(params=["sqlite", "redis"])
async def hubs(request, tmp_path):
    """Where the owner acts, and where the viewers are."""
    async with AsyncExitStack() as stack:
        if request.param == "sqlite":
            yield [await stack.enter_async_context(open_hub(tmp_path))] * 2
        else:
            stack.enter_context(redis_server(port := free_port(), tmp_path))
            yield [await stack.enter_async_context(open_hub(tmp_path / name, port)) for name in "ab"]


@asynccontextmanager
async def viewer_of(hub, salt):
    async def app(scope, receive, send):
        scope["state"]["link"].accept()
        await hub.watch(scope["state"]["link"], "talk", Wishes(), salt=salt)

    with closing(Ports("127.0.0.1")) as listeners:
        async with connect(f"ws://127.0.0.1:{await listeners.serve_http(app, 0, None)}", proxy=None) as viewer:
            yield viewer


async def test_the_salt_changes_with_every_deletion_and_renewal_and_at_no_other_time(hubs):
    here, there = hubs
    await publish(here, "talk", final(0, "one"))
    salts = [await there.key_salt("talk")]
    for change in (here.renew_key, here.delete, here.delete, here.renew_key):
        epoch = (await there.store.head("talk")).epoch
        await change("talk")
        assert ((await there.store.head("talk")).epoch == epoch) == (change == here.renew_key)
        salts.append(await there.key_salt("talk"))
    await publish(here, "talk", final(0, "two"))
    assert (salts[0], len(set(salts)), await here.key_salt("talk")) == ("", 5, salts[-1])
    assert await there.key_salt("other") == ""


@pytest.mark.parametrize(("change", "code"), [("renew_key", "key_withdrawn"), ("delete", "room_deleted")])
async def test_only_viewers_who_came_by_the_old_key_are_dismissed(hubs, change, code):
    here, there = hubs
    async with viewer_of(there, "") as guest, viewer_of(there, None) as owner:
        await until(guest, "ready")
        await until(owner, "ready")
        await getattr(here, change)("talk")
        await publish(here, "talk", final(0, "secret"))
        assert [each.get("code") for each in await rest(guest)] == [code]
        assert (await until(owner, "final"))[-1]["text"] == "secret"
    async with viewer_of(there, "") as late:
        assert [each.get("code") for each in await rest(late)] == ["key_withdrawn"]


async def test_retention_withdraws_the_key(tmp_path):
    async with open_hub(tmp_path, retention_days=1e-6) as hub:
        await publish(hub, "talk", final(0, "one"))
        await eventually(lambda: hub.key_salt("talk"))
