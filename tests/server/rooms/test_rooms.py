"""What speakers, viewers and editors see. Each test runs on one daemon with SQLite, and on two that share Redis."""

import asyncio
import json
import time

import pytest
from services import authority
from support import END, rest, save_wav, streamd, until
from talks import KEY, audio, call, correct, fetch, finals, join, next_of, say, speak, texts, watch

from streamd.models.scripted import voice

HOSTILE = "../<script>alert(1)</script> --> 'x'.txt"


async def history(daemon, room, query):
    """The greeting, and the entries up to the one that it names."""
    async with watch(daemon, room, f"revisions=true&{query}") as viewer:
        messages = [json.loads(await viewer.recv()), json.loads(await viewer.recv())]
        while messages[-1]["seq"] != messages[0]["seq"]:
            messages.append(json.loads(await viewer.recv()))
    return messages[0], [(each["type"], each["seq"], each["segment"], each["text"]) for each in messages[1:]]


async def state_of(viewer, wanted):
    while (await next_of(viewer, "status"))["state"] != wanted:
        pass


async def test_a_viewer_that_asks_for_nothing_gets_history_then_live_events_and_numbers_run_on(fleet):
    async with watch(fleet.two, HOSTILE) as early:
        assert json.loads(await early.recv()).keys() == {"type", "stream", "model"}
        async with join(fleet.one, HOSTILE) as speaker:
            await speaker.send(audio("baba babi babo babu"))
            assert (await next_of(early, "partial"))["segment"] == 0
            [own] = [each for each in await say(speaker, "dada") if each["type"] == "final"][-1:]
        assert own.keys() == {"type", "segment", "text", "start", "end", "language", "words", "model"}
        first, *_ = seen = await finals(early, own["segment"] + 1)
        assert first.keys() == own.keys() | {"at"}
        await correct(fleet.one, HOSTILE, 0, first["text"])
        assert (await speak(fleet.one, HOSTILE, "kiki"))[-3]["segment"] == 0  # A speaker keeps its own numbers.
        *between, last = await until(early, "final")
    assert {each["type"] for each in between} <= {"partial"}
    assert (last["segment"], last["text"]) == (len(seen), "kiki")
    assert seen[-1]["end"] <= last["start"] == last["words"][0]["start"]
    async with watch(fleet.two, HOSTILE) as late, watch(fleet.two, HOSTILE, f"from={len(seen)}") as returning:
        assert await finals(late, len(seen) + 1) == [*seen, last]
        assert await finals(returning, 1) == [last]
        assert (await fetch(fleet.one, HOSTILE, "", "DELETE")).status_code == 200
        assert (await rest(late))[-1]["code"] == "room_deleted"
    assert (await fetch(fleet.two, HOSTILE, ".txt")).status_code == 404


async def test_a_correction_reaches_viewers_history_and_every_export_as_text(fleet):
    await speak(fleet.one, "fix", "baba babi babo", "dada", "kiki")
    markup = "baba <b>Siobhán</b> --> *babo*"
    async with watch(fleet.two, "fix", "revisions=true&last=0") as viewer:
        assert json.loads(await viewer.recv())["seq"] == 3
        answer = await correct(fleet.one, "fix", 0, markup.replace(" ", "\n", 1))
        revision = json.loads(await viewer.recv())
        assert (answer.status_code, answer.json()) == (200, revision)
        assert (revision["type"], revision["by"], revision["seq"], revision["text"]) == (
            "revision",
            "editor",
            4,
            markup,
        )
        assert [word["word"] for word in revision["words"]] == markup.split()
        await correct(fleet.two, "fix", 1, "")
        assert json.loads(await viewer.recv())["text"] == ""
    async with watch(fleet.two, "fix") as plain:
        assert texts(await finals(plain, 3)) == [markup, "", "kiki"]
    files = {kind: await fetch(fleet.two, "fix", f".{kind}") for kind in ("txt", "json", "srt", "vtt", "md")}
    assert files["txt"].text == f"{markup}\nkiki\n"
    assert [each["text"] for each in files["json"].json()["segments"]] == [markup, "kiki"]
    for kind in ("srt", "vtt", "md"):
        assert "Siobhán" in files[kind].text and "<b>" not in files[kind].text.replace("\\<", "")
        assert "dada" not in files[kind].text
    head = await fetch(fleet.two, "fix", ".md", "HEAD")
    assert (head.status_code, head.content, head.headers["Content-Type"]) == (200, b"", "text/markdown; charset=utf-8")


@pytest.mark.parametrize(
    ("segment", "body", "status"),
    [
        (1, b'{"text": "x"}', 404),
        ("x", b'{"text": "x"}', 400),
        (0, b'{"text": 5}', 400),
        (0, b'["text"]', 400),
        (0, b"\xff", 400),
        (0, b'{"text": "\\ud800"}', 400),
        (0, b'{"text": "%b"}' % (b"x" * 2_001), 400),
        (0, b" " * 70_000, 413),
    ],
    ids=lambda value: repr(value)[:24],
)
async def test_a_bad_correction_is_refused_and_changes_nothing(fleet, segment, body, status):
    if (await fetch(fleet.one, "bad", ".txt")).status_code == 404:
        await speak(fleet.one, "bad", "baba")
    assert (await fetch(fleet.one, "bad", f"/segments/{segment}", "PATCH", content=body)).status_code == status
    assert (await fetch(fleet.one, "bad", ".txt")).text == "baba\n"


async def test_a_viewer_starts_and_resumes_where_it_asks_to(fleet):
    await speak(fleet.one, "log", "baba", "babi", "babo")
    for segment, text in [(0, "gone"), (0, "one"), (2, "three"), (1, "two")]:
        await correct(fleet.one, "log", segment, text)
    ready, whole = await history(fleet.two, "log", "")
    assert whole == [
        *[("final", 1, 0, "one"), ("final", 2, 1, "two"), ("final", 3, 2, "three")],
        *[("revision", 5, 0, "one"), ("revision", 6, 2, "three"), ("revision", 7, 1, "two")],
    ]
    newest = [whole[2], *whole[4:]]
    assert (await history(fleet.two, "log", "last=1"))[1] == newest
    assert (await history(fleet.two, "log", f"last=1&after=3&epoch={ready['epoch']}"))[1] == whole[3:]
    assert (await history(fleet.two, "log", "last=1&after=3&epoch=another"))[1] == newest
    assert (await history(fleet.two, "log", f"last=1&after=99&epoch={ready['epoch']}"))[1] == newest

    older = (await fetch(fleet.two, "log", "/segments?before=2&last=1&words=false")).json()
    [caption] = older["segments"]
    assert (older["epoch"], older["seq"], caption["text"], "words" in caption) == (ready["epoch"], 7, "two", False)
    assert (await fetch(fleet.two, "log", "/segments?before=0")).json()["segments"] == []
    assert (await fetch(fleet.two, "log", "/segments?last=501")).status_code == 400


async def test_the_epoch_changes_when_a_room_is_deleted_and_at_no_other_time(fleet):
    async with watch(fleet.two, "epoch", "revisions=true") as viewer:
        empty = json.loads(await viewer.recv())
        await speak(fleet.one, "epoch", "baba", "babi")
        assert (empty["seq"], (await history(fleet.two, "epoch", ""))[0]["epoch"]) == (0, empty["epoch"])
        await fetch(fleet.one, "epoch", "", "DELETE")
        assert (await rest(viewer))[-1]["code"] == "room_deleted"
    await speak(fleet.one, "epoch", "dada", "dadi", "dado")
    ready, entries = await history(fleet.two, "epoch", f"after=2&epoch={empty['epoch']}")
    assert ready["epoch"] != empty["epoch"]
    assert [text for *_, text in entries] == ["dada", "dadi", "dado"]


async def test_status_tells_waiting_live_and_ended_and_keeps_coming(fleet):
    async with watch(fleet.two, "state", "status=true") as viewer:
        assert (await until(viewer, "status"))[1:] == [{"type": "status", "state": "waiting"}]
        async with join(fleet.one, "state", "status=true") as speaker:
            assert (await until(speaker, "status"))[1:] == [{"type": "status", "lag": 0}]
            await state_of(viewer, "live")
            own = next(each for each in await say(speaker, "baba") if each["type"] == "final")
            assert (await next_of(viewer, "final"))["at"] == own["at"]
            assert (await next_of(viewer, "status"))["state"] == "live"
            assert await next_of(speaker, "status") == {"type": "status", "lag": 0}
        await state_of(viewer, "ended")


async def test_rooms_are_listed_newest_first_in_pages(fleet):
    for name in ("list/ü", "list 2"):
        await speak(fleet.one, name, "baba", "babi")
    async with join(fleet.one, "list 3") as speaker:
        await say(speaker, "baba")
        first = (await call(fleet.two, "GET", "/v1/rooms?limit=2")).json()
    second = (await call(fleet.two, "GET", f"/v1/rooms?limit=1&after={first['next']}")).json()
    rooms = [(each["name"], each["state"], each["segments"]) for each in first["rooms"] + second["rooms"]]
    assert rooms == [("list 3", "live", 1), ("list 2", "ended", 2), ("list/ü", "ended", 2)]
    assert abs(first["rooms"][0]["updated_at"] - time.time()) < 60
    assert "next" not in (await call(fleet.two, "GET", "/v1/rooms")).json()
    assert (await call(fleet.two, "GET", "/v1/rooms?after=x")).status_code == 400


async def test_a_second_speaker_is_refused_and_a_dropped_ones_last_words_are_kept(fleet):
    speaker = await join(fleet.one, "busy", "endpointing=false")
    await speaker.send(audio("baba babi babo"))
    await until(speaker, "partial")
    [refusal] = await speak(fleet.two, "busy", "dada")
    assert refusal["code"] == "room_busy"
    assert (await fetch(fleet.two, "busy", "", "DELETE")).status_code == 409
    speaker.transport.abort()
    await speak(fleet.one, "busy", "dada")
    assert (await fetch(fleet.two, "busy", ".txt")).text.split() == ["baba", "babi", "babo", "dada"]


@pytest.mark.parametrize("link", ["alive", "dead"])
async def test_a_takeover_keeps_the_last_words_and_tells_the_earlier_speaker_why(fleet, link):
    room, query = f"takeover {link}", f"endpointing=false&resume={KEY}{link}&segment=0&kept=0"
    earlier = await join(fleet.one, room, query)
    await earlier.send(audio("baba babi babo"))
    await until(earlier, "partial")
    assert (await speak(fleet.two, room, query="takeover=true&language=nonsense"))[0]["code"] == "bad_parameter"
    if link == "dead":
        earlier.transport.abort()
    assert texts(await speak(fleet.two, room, "dada", query="takeover=true")) == ["dada"]
    told = await rest(earlier if link == "alive" else await join(fleet.one, room, query))
    assert (texts(told), told[-1]["code"], "retry_after" in told[-1]) == (["baba babi babo"], "taken_over", False)
    assert (await fetch(fleet.two, room, ".txt")).text == "baba babi babo\ndada\n"


async def test_a_speaker_who_comes_back_to_either_daemon_doubles_nothing(fleet):
    query, spoken = f"endpointing=false&resume={KEY}moves&segment=0&kept=0", audio("baba babi babo babu")
    earlier = await join(fleet.one, "moves", query)
    await earlier.send(spoken[:30_720])
    await until(earlier, "partial")
    async with join(fleet.two, "moves", query) as later:
        await later.send(spoken[json.loads(await later.recv())["received"] :])
        await later.send(json.dumps(END))
        assert " ".join(texts(await rest(later))) == "baba babi babo babu"
    assert (await fetch(fleet.one, "moves", ".txt")).text.split() == ["baba", "babi", "babo", "babu"]


async def test_the_wall_clock_keeps_the_break_between_streams(fleet):
    windows = []
    for text in ("baba", "dada"):
        began = time.time()
        await speak(fleet.one, "clock", text)
        windows.append((began, time.time()))
        await asyncio.sleep(1)
    plain, wall = [(await fetch(fleet.two, "clock", f".json{q}")).json()["segments"] for q in ("", "?clock=wall")]
    assert all(began - 0.001 <= each["at"] <= ended for each, (began, ended) in zip(plain, windows, strict=True))
    assert plain[1]["start"] == plain[0]["end"]
    assert wall[0] == plain[0]
    assert wall[1]["start"] == pytest.approx(plain[1]["at"] - plain[0]["at"], abs=0.003)
    assert "\n01:00:00,000 --> " in (await fetch(fleet.two, "clock", ".srt?offset=3600")).text
    assert (await fetch(fleet.two, "clock", ".txt?clock=wall&offset=-0.5")).text == "dada\n"
    for query in ("clock=sun", "offset=nan", "offset=soon", "offset=1e9"):
        assert (await fetch(fleet.two, "clock", f".srt?{query}")).status_code == 400


@pytest.mark.parametrize("name", ["..", "a\nb", "x" * 101, " "])
async def test_a_bad_name_is_explained(scripted_daemon, name):
    assert "room's name" in (await speak(scripted_daemon, name))[0]["message"]


async def test_a_live_feed_reaches_a_room_through_transcribe(scripted_daemon, tmp_path):
    wav = save_wav(tmp_path / "feed.wav", voice(["baba", "dada"])).read_bytes()
    arguments = ["transcribe", "-", "--server", authority(scripted_daemon), "--room", "feed"]
    done = await asyncio.to_thread(streamd, *arguments, stdin=wav)
    assert (await fetch(scripted_daemon, "feed", ".txt")).text == done.stdout == "baba dada\n"
