"""The speaker's page."""

import io
import json
import wave

from browsers import CONTROL, DOWN, END, ENTER, ESCAPE, PHONE, UP
from pages import ONE_BROWSER, TOKEN, captions_become, encoded, hurry, press_start, say, spoken, start, stop
from services import free_port, redis_server
from support import RATE, until
from talks import full_disk

FOCUSED = "document.activeElement.id"


async def test_speech_reaches_every_page_across_a_link_that_goes_silent(site):
    audience = await site.new_proxy()
    watch = await site.viewer("watch", address=audience.address)
    overlay = await site.viewer("overlay", "hide=0&late=600", address=audience.address)
    page = await site.speakers_page()
    await start(page)
    await page.run("play($0)", encoded(spoken("baba dada fafa gaga kaka lala")))
    await watch.shows("#lines", "baba")
    site.proxy.go_silent()
    await page.run("advance(15000)")
    assert "The connection was lost" in await page.text("#notice")
    site.proxy.mend()
    await hurry(page, "shownText('#state') === 'Live'")
    await watch.shows("#announcer", "lala")
    assert float((await page.text("#delay")).split()[0]) > 0
    await stop(page)
    expected = ["baba", "dada", "fafa", "gaga", "kaka", "lala"]
    for each, part in ((page, "#lines"), (watch, "#lines"), (overlay, "#text")):
        await each.until("shownText($0)", part, holds=lambda shown: shown.split() == expected)
    assert await site.stored_words() == expected


async def test_the_links_and_downloads_are_the_rooms(site):
    await site.talk("baba dada")
    page = await site.speakers_page()
    await page.shows("#watch", f"http://{site.proxy.address}/watch/")
    await page.until("document.getElementById('qr').naturalWidth")
    for count, (kind, begins) in enumerate([("txt", "baba dada"), ("vtt", "WEBVTT"), ("md", "#")]):
        await page.click(f"[data-kind={kind}]")
        name, text = await page.until("downloads[$0]", count)
        assert name == f"{site.room}.{kind}" and text.startswith(begins)


async def test_a_reload_keeps_a_talk_that_has_no_room_and_its_corrections(site):
    page = await site.speakers_page("")
    await start(page)
    await say(page, "baba dada", "fafa")
    await captions_become(page, "baba dada", "fafa")
    await page.click("#lines p >> fafa")
    await page.type("!" + ENTER)
    await page.reload()
    await captions_become(page, "baba dada", "fafa!")
    await start(page)
    await say(page, "gaga")
    await captions_become(page, "baba dada", "fafa!", "gaga")
    await page.click("[data-kind=txt]")
    assert await page.until("downloads[0]") == ["captions.txt", "baba dada\nfafa!\ngaga\n"]


async def test_after_a_dead_link_and_a_reload_the_room_is_there_and_free(site):
    page = await site.speakers_page()
    await start(page)
    await say(page, "baba dada")
    await site.until_stored("baba dada")
    site.proxy.go_silent()
    site.proxy.mend()
    await page.reload()
    await captions_become(page, "baba dada")
    await start(page)
    await say(page, "fafa")
    await captions_become(page, "baba dada", "fafa")


async def test_another_speakers_room_is_taken_over_only_when_asked(site):
    async with site.speaker() as other:
        page = await site.speakers_page()
        await page.shows("#state", "Live from another device")
        await press_start(page)
        await page.click("#notice button >> Take over")
        assert (await until(other, "error"))[-1]["code"] == "taken_over"
    await page.until("shownText('#state') === 'Live'")
    async with site.speaker(takeover="true"):
        await page.shows("#notice", "Captions stopped.")
        assert await page.text("#start") == "Start captions"


async def test_each_room_has_its_own_text_and_can_be_opened_or_deleted_from_the_list(site):
    other = f"<b>other</b> {site.browser.name}"
    await site.talk("baba")
    await site.talk("dada", room=other)
    page = await site.speakers_page()
    await captions_become(page, "baba")
    await page.click(f"#rooms .open >> {other}")
    await captions_become(page, "dada")
    await page.fill("#room", site.room)
    await captions_become(page, "baba")
    await page.click("#rooms li:nth-child(2) .delete")
    assert site.room in await page.text("#notice")
    old_link = await page.text("#watch")
    await page.click("#notice button >> Delete")
    await captions_become(page)
    await page.until("!shownText('#rooms').includes($0)", site.room)
    assert other in await page.text("#rooms")
    await page.until("shownText('#watch') !== $0", old_link)


async def test_a_wrong_token_is_explained_and_a_trailing_space_is_forgiven(site):
    page = await site.open("/")
    await page.shows("#notice", "needs its token")
    for wrong in ("wrong", "错"):
        await page.fill("#token", "")
        await page.shows("#notice", "needs its token")
        await page.fill("#token", wrong)
        await page.shows("#notice", "That token is wrong")
    await page.fill("#token", f"{TOKEN} ")
    await page.until("!shownText('#notice')")
    await start(page)


async def test_start_keeps_the_focus_and_a_double_click_does_not_undo_it(site):
    page = await site.speakers_page()
    await page.run("stopClock()")
    await page.click("#start", times=2)
    await page.until("shownText('#state') === 'Live'")
    await page.type(ENTER)
    await page.run("advance(1000)")
    assert await page.run(f"[shownText('#state'), {FOCUSED}]") == ["Live", "start"]
    await page.type(ENTER)
    await page.shows("#state", "Finishing")
    await page.run("advance(1000)")
    await page.shows("#state", "Stopped")
    assert await page.run(FOCUSED) == "start"


@ONE_BROWSER
async def test_a_long_outage_keeps_ten_minutes_and_says_what_it_lost(site):
    page = await site.speakers_page()
    await start(page)
    await say(page, "baba")
    await site.until_stored("baba")
    site.proxy.cut()
    await page.shows("#state", "Reconnecting")
    await say(page, "dada")
    await page.run("keepQuiet(100)")
    await say(page, "fafa")
    await page.run("keepQuiet(520)")
    await say(page, "gaga")
    await page.shows("#notice", "older audio is being lost")
    site.proxy.mend()
    await page.shows("#notice", "will have no captions")
    await page.until("texts('#lines p:not([data-hole])')", holds=lambda shown: shown == ["baba", "fafa", "gaga"])
    assert (await page.run("texts('#lines p')"))[1].endswith("s of audio were lost here.")
    await page.until("(advance(10000), shownText('#rooms').includes('part of it was lost'))")


async def test_an_outage_is_on_a_phones_screen_and_stop_waits_to_send_the_audio(site):
    page = await site.speakers_page(size=PHONE)
    await start(page)
    await page.run("scrollTo(0, document.body.scrollHeight)")
    site.proxy.cut()
    await page.until("isSeen('#notice p >> The connection was lost')")
    assert await page.run("scrollY > 100 && document.documentElement.scrollWidth <= innerWidth")
    await say(page, "baba dada")
    await press_start(page)
    await page.shows("#notice", "does not have all your audio yet")
    site.proxy.mend()
    await site.until_stored("baba dada")
    await hurry(page, "shownText('#state') === 'Stopped'")
    await captions_become(page, "baba dada")


async def test_an_assistant_corrects_from_the_keyboard_and_the_speaker_is_offered_the_name(site):
    page = await site.speakers_page()
    record = "WebSocket.prototype.send = function (data) { data.length < 99 && sent.push(data); send.call(this, data) }"
    await page.run(f"(window.sent = [], window.send = WebSocket.prototype.send, {record}, null)")
    await page.fill("#terms", "Redis, ")
    await start(page)
    await say(page, "baba dada", "fafa gaga", "kaka")
    watch = await site.viewer("watch")
    assistant = await site.speakers_page(address=(await site.new_proxy()).address.replace("127.0.0.1", "box.test"))
    await captions_become(assistant, "baba dada", "fafa gaga", "kaka")

    await assistant.run("document.getElementById('captions').focus()")
    await assistant.type(UP + UP + UP + DOWN + ENTER + "never mind" + ESCAPE + UP + UP + ENTER)
    await assistant.type("a", holding=CONTROL)
    await assistant.type("fafa Siobhan <i>" + ENTER)
    for each in (assistant, watch, page):
        await captions_become(each, "baba dada", "fafa Siobhan <i>", "kaka")
    await assistant.until(f"{FOCUSED} === 'captions'")

    await page.click("#offers button >> Siobhan")
    terms = [json.loads(each)["terms"] for each in await page.run("sent") if isinstance(each, str)]
    assert terms == [["Redis"], ["Redis", "Siobhan"]]
    assert await page.text("#state") == "Live"


async def test_a_caption_is_removed_and_brought_back_and_a_failure_loses_no_typing(site):
    await site.talk("baba", "dada")
    page = await site.speakers_page()
    await page.click("#lines p >> baba")
    await page.click("#remove")
    await captions_become(page, "dada")
    await page.click("#notice button >> Undo")
    await captions_become(page, "baba", "dada")
    await page.until("!shownText('#notice')")
    await page.click("#lines p >> dada")
    site.proxy.cut()
    await page.type(END + " more" + ENTER)
    await page.shows("#notice", "The correction was not saved")
    site.proxy.mend()
    await page.type(ENTER)
    await site.until_stored("baba dada more")


@ONE_BROWSER
async def test_the_second_pass_replaces_text_with_a_room_and_without(site, tmp_path):
    await site.start_daemon(tmp_path, None, "--refine", "scripted?upper=true")
    for room in (site.room, ""):
        page = await site.speakers_page(room)
        await start(page)
        await say(page, "baba dada", "fafa")
        await captions_become(page, "BABA DADA", "FAFA")
        assert not await page.text("#offers")


async def test_on_a_full_disk_it_says_that_nothing_is_saved_and_keeps_captioning(site, guarded_daemon):
    page = await site.speakers_page()
    await start(page)
    with full_disk(guarded_daemon):
        await say(page, "baba dada")
        await page.shows("#notice", "Nothing is being saved")
        await say(page, "fafa")
        await captions_become(page, "baba dada", "fafa")
        await page.click("#notice button >> Download")
        assert await page.until("downloads[0]") == ["captions.txt", "baba dada\nfafa\n"]
    await page.until("!shownText('#notice').includes('saved')")
    await site.until_stored("baba dada fafa")


@ONE_BROWSER
async def test_the_speaker_has_each_caption_once_while_redis_is_away_and_after(site, tmp_path):
    port = free_port()
    with redis_server(port, tmp_path):
        await site.start_daemon(tmp_path, port)
        page = await site.speakers_page()
        await start(page)
        await say(page, "baba")
        await site.until_stored("baba")
    await say(page, "dada", "dada")
    await captions_become(page, "baba", "dada", "dada")
    with redis_server(port, tmp_path):
        await hurry(page, "texts('[data-segment]').length === 3")
        await captions_become(page, "baba", "dada", "dada")


async def test_a_denied_microphone_and_a_page_without_https_are_explained(site):
    page = await site.speakers_page()
    await page.run(
        "(navigator.mediaDevices.getUserMedia = () => Promise.reject(new DOMException('', $0)))", "NotAllowedError"
    )
    await press_start(page)
    await page.shows("#notice", "was denied")
    page = await site.speakers_page(address=site.proxy.address.replace("127.0.0.1", "box.test"))
    await page.shows("#notice", "only to HTTPS pages")


async def test_a_reloaded_talk_with_no_room_stays_out_of_another_tabs_room(site):
    page = await site.speakers_page("")
    other = await site.enter_async_context(site.browser.window())
    await other.go(f"http://{site.proxy.address}/?room=elsewhere")
    await page.reload()
    assert await page.run("[document.getElementById('room').value, location.search]") == ["", ""]


async def test_start_after_a_reload_asks_before_it_ousts_someone_else(site):
    page = await site.speakers_page()
    await start(page)
    await page.reload()
    async with site.speaker(takeover="true") as other:
        await page.shows("#state", "Live from another device")
        await press_start(page)
        await page.shows("#notice", "already has a speaker")
        await other.send(spoken("baba"))
        await site.until_stored("baba")


async def test_take_over_is_for_the_room_that_was_busy_and_no_other(site):
    async with site.speaker(), site.speaker(f"{site.room} 2"):
        page = await site.speakers_page()
        await press_start(page)
        await page.shows("#notice", "Take over")
        await page.run("stopClock()")
        await page.fill("#room", f"{site.room} 2")
        await page.click("#notice button >> Take over")
        assert await page.text("#start") == "Start captions"
        assert "Take over" not in await page.text("#notice")


async def test_audio_that_a_takeover_strands_is_offered_as_a_file(site):
    page = await site.speakers_page()
    await start(page)
    site.proxy.cut()
    await page.shows("#state", "Reconnecting")
    await say(page, "baba dada fafa gaga kaka")
    async with site.speaker(takeover="true"):
        site.proxy.mend()
        await hurry(page, "shownText('#notice').includes('never reached the daemon')")
    await page.run(
        "(URL.createObjectURL = (blob) => ((window.saved = blob), ''), HTMLAnchorElement.prototype.click = () => {})"
    )
    await page.click("#notice button >> Download the audio")
    content = bytes(await page.run("[...new Uint8Array(await saved.arrayBuffer())]"))
    with wave.open(io.BytesIO(content)) as file:
        assert file.getframerate() == RATE
        assert spoken("baba dada fafa gaga kaka") in file.readframes(file.getnframes())


async def test_stop_while_the_browser_asks_for_the_microphone_records_nothing(site):
    page = await site.speakers_page()
    await page.run("""(() => {
        const ask = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
        navigator.mediaDevices.getUserMedia = async (wanted) => {
            await new Promise((resolve) => (window.allow = resolve));
            return (window.media = await ask(wanted));
        };
    })()""")
    await press_start(page)
    await page.until("Boolean(window.allow)")
    await stop(page)
    await page.run("allow()")
    await page.until("window.media?.active === false")
    assert await page.text("#state") == "Stopped"
    assert site.room not in (await site.ask("GET", "/v1/rooms")).text
