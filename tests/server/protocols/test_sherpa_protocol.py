import json

from services import authority, free_port
from serving import FIRST, SECOND, daemon_here, spoken
from support import cut
from websockets.asyncio.client import connect


async def results(url, **options):
    async with connect(url, proxy=None, **options) as connection:
        audio = spoken(FIRST, 2, SECOND).tobytes()
        for frame in [*cut(audio, 6_400), "Done"]:
            await connection.send(frame)
        return [message async for message in connection]


async def test_segments_count_up_and_the_end_is_marked(scripted_daemon):
    *messages, last = await results(f"ws://{authority(scripted_daemon)}/v1/sherpa")
    finals = [result for result in map(json.loads, messages) if result["is_final"]]
    assert [(each["segment"], each["is_eof"]) for each in finals] == [(0, False), (1, True)]
    assert [each["text"] for each in finals] == [FIRST, SECOND]
    assert all(len(each["tokens"]) == len(each["timestamps"]) > 0 for each in finals)
    assert last == "Done!"


async def test_its_own_port_takes_any_path_and_a_browser_gets_only_json(tmp_path):
    async with daemon_here(tmp_path, sherpa_port=(port := free_port())):
        messages = await results(f"ws://127.0.0.1:{port}/", origin=f"http://127.0.0.1:{port}")
    assert json.loads(messages[-1])["text"] == SECOND
