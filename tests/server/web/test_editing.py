"""Correcting, adding and saving captions, and naming voices, on the speaker's page."""

import json
import subprocess

from browsers import CONTROL, END, ENTER, PHONE, UP
from pages import TOKEN, captions_become, encoded, hurry, say, start, stop
from services import authority, eventually, free_port
from support import need, pcm, silence
from talks import node

from streamd.models.scripted import WORDS, voice

FOCUSED = "document.activeElement.id"
TYPED = "document.getElementById('correction').value"
TERMS = "document.getElementById('terms').value"


async def test_a_save_never_silently_undoes_another_editors(site):
    await site.talk("baba dada")
    page = await site.speakers_page()
    await page.click("#lines p >> baba")
    await page.type(END + " mine")
    assert (await site.ask_room("PATCH", "/segments/0", json={"text": "theirs"})).is_success
    await page.type(ENTER)
    await page.shows("#notice", "someone else has changed this caption to “theirs”")
    assert (await site.stored_words(), await page.run(TYPED)) == (["theirs"], "baba dada mine")
    await page.type(ENTER)
    await site.until_stored("baba dada mine")
    await page.until("!shownText('#notice')")


async def test_no_click_throws_the_typing_away_and_a_double_click_ends_in_the_box(site):
    await site.talk("baba", *["dada"] * 12, "fafa")
    page = await site.speakers_page()
    await page.click("#lines p >> fafa", times=2)
    assert await page.run(f"[{FOCUSED}, {TYPED}]") == ["correction", "fafa"]
    await page.type(END + " more")
    for other in ("#lines p >> fafa", "#lines p >> baba", "#add"):
        await page.click(other)
        assert await page.run(f"[{FOCUSED}, {TYPED}]") == ["correction", "fafa more"]
    assert "Save or cancel" in await page.text("#notice")


async def test_an_assistant_adds_a_caption_in_mid_sentence_from_a_phone_or_the_keyboard(site):
    watch, page = await site.viewer("watch"), await site.speakers_page(size=PHONE)
    await watch.shows("#state", "Waiting")
    assert await page.text("#tap") == "Tap a caption to correct it"
    async with site.speaker(endpointing="false") as speaker:
        await speaker.send(pcm(voice(["baba", "dada"]), silence(0.5)))
        for each in (watch, page):
            await captions_become(each, "baba dada")
        await page.click("#add")
        await page.type("[applause]" + ENTER)
        await page.until(f"{FOCUSED} === 'captions'")
        await page.type("+Why?" + ENTER)
        for each in (watch, page):
            await captions_become(each, "[applause]", "Why?", "baba dada")
    assert sorted(await site.stored_words()) == ["Why?", "[applause]", "baba", "dada"]


async def test_terms_take_effect_as_they_are_typed_and_an_assistants_reach_the_talk(site):
    page = await site.speakers_page()
    record = "WebSocket.prototype.send = function (data) { data.length < 99 && sent.push(data); send.call(this, data) }"
    await page.run(f"(window.sent = [], window.send = WebSocket.prototype.send, {record}, null)")
    await start(page)
    await page.click("#terms")
    await page.type("Redis")
    await hurry(page, """sent.includes('{"type":"terms","terms":["Redis"]}')""")
    await page.run("document.activeElement.blur()")

    async def room_has(*terms):
        async def is_so():
            return (await site.ask_room("GET", "/terms")).json()["terms"] == list(terms)

        await eventually(is_so)

    await room_has("Redis")
    assistant = await site.speakers_page(address=(await site.new_proxy()).address)
    await assistant.until(f"{TERMS} === 'Redis'")
    await assistant.click("#terms")
    await assistant.type(END + ", Oisin")
    await room_has("Redis", "Oisin")
    await hurry(page, f"{TERMS} === 'Redis, Oisin'")
    await page.fill("#terms", "Oisin, Zoe")
    await room_has("Oisin", "Zoe")
    await stop(page)
    await page.fill("#room", f"{site.room} 2")
    await page.until(f"{TERMS} === 'Zoe'")


async def downloaded(page, kind):
    count = await page.run("downloads.length")
    await page.click(f"[data-kind={kind}]")
    return (await page.until("downloads[$0]", count))[1]


async def test_with_the_daemon_down_a_download_has_the_pages_text(site):
    await site.talk("baba dada", "fafa")
    page = await site.speakers_page()
    await captions_become(page, "baba dada", "fafa")
    site.proxy.cut()
    await page.fill("#room", site.room)
    await page.shows("#notice", "cannot be reached")
    assert await downloaded(page, "txt") == "baba dada\nfafa\n"
    assert "\nbaba dada\n" in await downloaded(page, "srt")
    assert "The file has the captions on this page" in await page.text("#notice")


async def test_a_talk_with_no_room_has_subtitles_and_its_times_run_on_after_a_break(site):
    need("ffmpeg")
    page, long = await site.speakers_page(""), " ".join(WORDS[:25])
    for sentence in (long, "fafa gaga"):
        await start(page)
        await say(page, sentence)
        await page.shows("#lines", sentence)
        await stop(page)
    await page.click("#add")
    await page.type("<b> & -->" + ENTER)
    first, second, added = json.loads(await downloaded(page, "json"))["segments"]
    assert 7 < first["end"] <= second["start"] <= second["words"][0]["start"] < second["end"] <= added["start"]
    for kind in ("srt", "vtt"):
        command = ["ffmpeg", "-v", "error", "-i", "-", "-f", "srt", "-"]
        text = subprocess.run(command, input=await downloaded(page, kind), capture_output=True, text=True).stdout
        lines = [line.replace("\u2060", "") for line in text.splitlines() if line and not line[0].isdigit()]
        assert " ".join(lines) == f"{long} fafa gaga <b> & -->" and max(map(len, lines)) <= 42


async def test_each_caption_has_its_models_name_which_shows_where_the_model_changes(site):
    puppet = await site.puppet()
    page = await site.open(f"/?room={site.room}")
    await puppet.greet()
    await puppet.final("One.", "Two.", "Three.", model="nvidia/parakeet")
    await puppet.revise(2, "Three.", "model", model="openai/whisper-base")
    tags = """[...document.querySelectorAll("[data-segment]")]
        .map((p) => [p.dataset.model, getComputedStyle(p, "::after").content !== "none"])"""
    assert await puppet.heard_by(page, tags) == [["parakeet", True], ["parakeet", False], ["whisper-base", True]]


TURNS = [" ".join(WORDS[first : first + 10]) for first in (0, 100, 200, 300)]


async def hold_meeting(page, *levels):
    """The scripted model takes each loudness for a voice."""
    await page.fill("#speakers", "auto")
    await start(page)
    for level, turn in zip(levels, TURNS, strict=False):
        await page.run("say($0)", encoded(pcm(level * voice(turn.split()), silence(1.5))))
        await page.shows("#lines", turn)


async def name_voice(page, number, name):
    await page.click(f"#voices li:nth-child({number}) input")
    await page.type("a", holding=CONTROL)
    await page.type(name + ENTER)


async def test_two_voices_are_named_in_a_live_talk_and_keep_their_names_through_a_restart(site, tmp_path):
    daemon = (tmp_path, None, "--port", str(free_port()))
    named = [f"Ana <b>: {TURNS[0]}", f"Bo: {TURNS[1]}", f"Ana <b>: {TURNS[2]}"]
    async with node(*daemon, STREAMD_TOKEN=TOKEN) as first:
        site.use_daemon(authority(first))
        page, phone = await site.speakers_page(), await site.viewer("watch", size=PHONE)
        overlay = await site.viewer("overlay", "hide=0&lines=6&late=600")
        record = "new MutationObserver(() => states.push(shownText('#state'))).observe(document.body, $0)"
        await hold_meeting(page, 1, 0.5, 1)
        await captions_become(phone, f"Speaker 1: {TURNS[0]}", f"Speaker 2: {TURNS[1]}", f"Speaker 1: {TURNS[2]}")
        await name_voice(page, 1, "Ana <b>")
        await name_voice(page, 2, "Bo")
        await captions_become(phone, *named)
        await overlay.shows("#text", ">> Bo:")
        await phone.run(f"(window.states = [], {record})", {"subtree": True, "childList": True})
    await phone.shows("#state", "Reconnecting")
    async with node(*daemon, STREAMD_TOKEN=TOKEN):
        for each in (phone, page):
            await hurry(each, "shownText('#state') === 'Live'")
        assert "Ended" not in await phone.run("states")
        await phone.reload()
        await captions_become(phone, *named)
        for kind in ("txt", "md", "srt", "vtt", "json"):
            text = await downloaded(page, kind)
            assert "Ana" in text and "Bo" in text, kind
        await page.until("!shownText('#notice')")


async def test_voices_are_merged_and_captions_moved_from_the_keyboard_with_a_room_and_without(site):
    for room in (site.room, ""):
        page = await site.speakers_page(room)
        await hold_meeting(page, 1, 0.5, 2)
        await stop(page)
        for number, name in enumerate(["Ana", "Ana", "Bo"], 1):
            await name_voice(page, number, name)
        await captions_become(page, f"Ana: {TURNS[0]}", TURNS[1], f"Bo: {TURNS[2]}")
        await page.run("document.getElementById('captions').focus()")
        await page.type(UP + UP + "3")
        await captions_become(page, f"Ana: {TURNS[0]}", f"Bo: {TURNS[1]}", TURNS[2])
        await page.type(UP + ENTER)
        await page.fill("#voice", "3")
        await page.type(ENTER)
        await captions_become(page, f"Speaker 4: {TURNS[0]}", f"Bo: {TURNS[1]}", TURNS[2])
        await page.reload()
        await captions_become(page, f"Speaker 4: {TURNS[0]}", f"Bo: {TURNS[1]}", TURNS[2])


async def test_a_named_microphone_shares_a_room(site):
    async with site.speaker(mic="Ana") as other:
        page = await site.speakers_page()
        await page.fill("#mic", "Bo")
        await start(page)
        await other.send(pcm(voice(["baba", "dada"]), silence(1.5)))
        await captions_become(page, "Ana: baba dada")
        await say(page, "fafa gaga")
        await captions_become(page, "Ana: baba dada", "Bo: fafa gaga")
