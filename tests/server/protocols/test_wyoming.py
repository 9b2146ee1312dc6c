"""The real `wyoming` client, in the order that Home Assistant uses it."""

import asyncio
import json
import re
from urllib.parse import urlsplit

import numpy as np
import psutil
import pytest
import soxr
from services import eventually, free_port
from serving import FIRST, SECOND, daemon_here, reaches, spoken
from support import RATE, ROOT, cut, pcm, speech
from wyoming.asr import Transcribe, Transcript
from wyoming.audio import AudioChunk, AudioStart, AudioStop
from wyoming.client import AsyncTcpClient
from wyoming.info import Describe, Info
from wyoming.ping import Ping, Pong
from zeroconf import IPVersion
from zeroconf.asyncio import AsyncServiceBrowser, AsyncZeroconf

from streamd import Settings, StreamdError
from streamd.engine.scheduling.ensemble import Role
from streamd.measure.local_daemon import local_daemon
from streamd.server.daemon import Daemon
from streamd.server.protocols.wyoming.discovery import SERVICE_TYPE
from streamd.server.protocols.wyoming.server import check_wyoming_settings
from streamd.server.protocols.wyoming.utterance import options_for

PORT = free_port()


@pytest.fixture(scope="module")
async def daemon(tmp_path_factory):
    async with daemon_here(tmp_path_factory.mktemp("data"), wyoming_port=PORT) as running:
        yield running


async def say(client, audio, layout=(RATE, 2, 1), *, stop=True, **asked):
    await client.write_event(Transcribe(**asked).event())
    await client.write_event(AudioStart(*layout).event())
    for chunk in cut(audio, 1_001):
        await client.write_event(AudioChunk(*layout, chunk).event())
    if stop:
        await client.write_event(AudioStop().event())
    return await client.read_event() if stop else None


async def test_info_and_then_one_transcript_for_each_utterance(daemon):
    async with AsyncTcpClient("127.0.0.1", PORT) as client:
        await client.write_event(Describe().event())
        (program,) = Info.from_event(await client.read_event()).asr
        assert program.installed and {"en", "de"} <= set(program.models[0].languages)
        answer = await say(client, pcm(spoken(FIRST, 2, SECOND)), language="de")
        assert Transcript.from_event(answer) == Transcript(f"{FIRST} {SECOND}", language="de")
        wide = np.repeat(soxr.resample(spoken(SECOND), RATE, 48_000) * 2**31, 2).astype("<i4").tobytes()
        assert (await say(client, wide, (48_000, 4, 2))).data["text"] == SECOND
        for nothing in (b"", pcm(spoken(1))):
            assert (await say(client, nothing)).data["text"] == ""
        await client.write_event(Ping("there?").event())
        assert Pong.from_event(await client.read_event()).text == "there?"


@pytest.mark.parametrize(
    ("layout", "language", "named"), [((RATE, 2, 1), "klingon", "no language"), ((RATE, 5, 1), "en", "width")]
)
async def test_an_error_reaches_a_client_that_is_still_sending(daemon, layout, language, named):
    async with AsyncTcpClient("127.0.0.1", PORT) as client:
        answer = await say(client, pcm(spoken(30)), layout, language=language)
    assert answer.type == "error" and named in answer.data["text"]


@pytest.mark.parametrize(
    "sent",
    [b"GET / HTTP/1.1\r\n", b"[]\n", b"x" * 70_000, b'{"type": "audio-chunk", "payload_length": 99999999999}\n'],
    ids=["http", "list", "long", "payload"],
)
async def test_a_malformed_event_is_explained(daemon, sent):
    reader, writer = await asyncio.open_connection("127.0.0.1", PORT)
    writer.write(sent)
    header, data = (await reader.read()).split(b"\n")
    writer.close()
    assert (json.loads(header)["type"], json.loads(data)["code"]) == ("error", "bad_message")


async def test_each_script_of_chinese_is_offered_and_written(tmp_path):
    port, written = free_port(), {}
    settings = {"model": "base", "max_streams": 1, "provider": "cpu", "wyoming_port": port}
    async with daemon_here(tmp_path, **settings), AsyncTcpClient("127.0.0.1", port) as client:
        await client.write_event(Describe().event())
        for language in Info.from_event(await client.read_event()).asr[0].models[0].languages:
            if language.startswith("zh-"):
                answer = await say(client, pcm(speech("chinese")), language=language)
                written[language] = set(answer.data["text"]) & set("学气學氣")
    assert written == {"zh-CN": set("学气"), "zh-TW": set("學氣"), "zh-HK": set("學氣")}


async def test_a_client_that_leaves_frees_its_stream(daemon):
    async with AsyncTcpClient("127.0.0.1", PORT) as client:
        await say(client, pcm(spoken(FIRST)), stop=False)
        await reaches(daemon, streams=1)
    await reaches(daemon, streams=0, connections=1)


def test_a_houses_names_become_terms_up_to_the_limit():
    asked = {"transcript_names": ["x" * 101, "Hall"], "transcript_terms": [f"lamp {n}" for n in range(600)]}
    settings = Settings(terms=["Ours"])
    terms = options_for(asked, settings).guidance(settings).terms
    assert (terms[:3], len(terms)) == (("Ours", "Hall", "lamp 0"), 500)


def test_a_token_does_not_open_it_to_other_machines():
    with pytest.raises(StreamdError, match=r"--wyoming-host 0\.0\.0\.0"):
        Daemon(Settings(host="0.0.0.0", token="sesame", wyoming_port=0))


@pytest.mark.parametrize(
    "consent",
    [
        {"wyoming_host": "0.0.0.0"},
        {"wyoming_host": "0.0.0.0", "host": "0.0.0.0", "token": "sesame"},
        {"allow_anonymous": True, "host": "0.0.0.0"},
    ],
)
def test_naming_its_address_is_consent_to_serve_it(consent):
    check_wyoming_settings(Settings(wyoming_port=0, **consent))


def test_its_address_is_no_consent_to_anything_else():
    with pytest.raises(StreamdError, match="STREAMD_TOKEN"):
        Daemon(Settings(host="0.0.0.0", wyoming_host="0.0.0.0", wyoming_port=0))
    with pytest.raises(StreamdError, match="wyoming_host needs wyoming_port"):
        Daemon(Settings(wyoming_host="0.0.0.0"))


async def test_the_manuals_command_opens_wyoming_alone():
    """A second loopback address stands for the network."""
    manual, port = (ROOT / "docs" / "compatibility.md").read_text(encoding="utf-8"), free_port()
    (flags,) = set(re.findall(r"streamd serve (.*--wyoming-port \d+)", manual))
    flags = flags.replace("0.0.0.0", "127.0.0.2").replace("10300", str(port))
    async with local_daemon(["--model", "scripted", *flags.split()]) as daemon:
        async with AsyncTcpClient("127.0.0.2", port) as client:
            assert (await say(client, pcm(spoken(FIRST)))).data["text"] == FIRST
        sockets = psutil.Process(daemon.process.pid).net_connections()
        listening = {tuple(each.laddr) for each in sockets if each.status == psutil.CONN_LISTEN}
        assert listening == {("127.0.0.2", port), ("127.0.0.1", urlsplit(daemon.url).port)}


def test_no_documented_command_does_without_a_token():
    files = [ROOT / "README.md", *(ROOT / "docs").glob("*.md"), *(ROOT / "deploy").iterdir()]
    opening = r"serve [^`\n]*--allow-anonymous|STREAMD_ALLOW_ANONYMOUS"
    assert not [file.name for file in files if re.search(opening, file.read_text(encoding="utf-8"))]


@pytest.mark.parametrize("host", [None, "127.0.0.2"])
async def test_it_is_announced_only_if_asked_and_the_larger_model_writes(daemon, tmp_path, host):
    """A daemon on loopback announces itself on loopback alone."""
    port, names = free_port(), set()
    settings = {"wyoming_host": host, "wyoming_port": port, "wyoming_mdns": True, "refine_model": "scripted?upper=true"}
    async with daemon_here(tmp_path, **settings), AsyncZeroconf(["127.0.0.1"], ip_version=IPVersion.V4Only) as mdns:
        async with AsyncServiceBrowser(mdns.zeroconf, SERVICE_TYPE, [lambda name, **_: names.add(name)]):
            name = await eventually(lambda: next((name for name in names if f"-{port}." in name), None))
        info = await mdns.async_get_service_info(SERVICE_TYPE, name, 30_000)
        assert not any(f"-{PORT}." in name for name in names)
        async with AsyncTcpClient(info.parsed_addresses()[0], info.port) as client:
            assert (await say(client, pcm(spoken(FIRST)))).data["text"] == FIRST.upper()


async def test_the_info_does_not_name_a_larger_model_that_failed_to_load(tmp_path):
    port = free_port()
    async with daemon_here(tmp_path, wyoming_port=port, refine_model="scripted?unknown=1") as daemon:
        await eventually(lambda: daemon.service.driver.readiness(Role.REFINE) == "absent")
        async with AsyncTcpClient("127.0.0.1", port) as client:
            await client.write_event(Describe().event())
            assert Info.from_event(await client.read_event()).asr[0].models[0].name == "scripted"
