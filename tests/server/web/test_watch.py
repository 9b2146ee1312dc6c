"""The viewer's page."""

from browsers import PHONE
from pages import LONG_FINALS, captions_become, hurry, spoken

ANNOUNCED = "texts('#announcer p')"
DOT = "getComputedStyle(document.getElementById('state'), '::before').backgroundColor"


def numbered(count):
    return [
        f"Line {number}: the old train left the station and climbed slowly into the hills." for number in range(count)
    ]


async def long_talk(site):
    puppet = await site.puppet()
    page = await site.viewer("watch", size=PHONE)
    await puppet.greet()
    await puppet.final(*numbered(120))
    await page.until("isSeen('#lines p >> Line 119:')")
    return page, puppet


async def scroll_to(page, line):
    await page.run("document.querySelector(`[data-segment='${$0}']`).scrollIntoView()", line)
    await page.shows("#latest", "Latest")


async def test_it_shows_waiting_live_and_ended(site):
    site.room = f"../<script>alert(1)</script> --> 会议 {site.browser.name}"
    page = await site.viewer("watch")
    await page.shows("#state", "Waiting")
    dots = [await page.run(DOT)]
    async with site.speaker() as speaker:
        await page.shows("#state", "Live")
        dots.append(await page.run(DOT))
        await speaker.send(spoken("baba dada"))
        await captions_become(page, "baba dada")
    await page.shows("#state", "Ended")
    assert len({*dots, await page.run(DOT)}) == 3
    assert await page.text("h1") == site.room


async def test_a_link_that_goes_silent_is_noticed_and_a_screen_reader_hears_what_was_missed(site):
    async with site.speaker() as speaker:
        await speaker.send(spoken("baba baba"))
        await site.until_stored("baba baba")
        page = await site.viewer("watch")
        await captions_become(page, "baba baba")
        site.proxy.go_silent()
        await speaker.send(spoken("dada dada", "fafa fafa"))
        await site.until_stored("baba baba dada dada fafa fafa")
        await page.run("(stopClock(), advance(15000))")
        assert await page.text("#state") == "Reconnecting"
        site.proxy.mend()
        await hurry(page, "shownText('#state') === 'Live'")
        await captions_become(page, "baba baba", "dada dada", "fafa fafa")
        assert await page.run(ANNOUNCED) == ["dada dada", "fafa fafa"]
        assert "connection" not in await page.text("#notice")


async def test_history_is_never_announced_however_slowly_it_comes(site):
    puppet = await site.puppet()
    page = await site.viewer("watch")
    await puppet.greet(history=2)
    await puppet.final("Old")
    await captions_become(page, "Old")
    await page.run("advance(5000)")
    await puppet.final("Also old", "New")
    await captions_become(page, "Old", "Also old", "New")
    assert await page.run(ANNOUNCED) == ["New"]


async def test_a_deleted_room_is_cleared_and_its_link_shows_no_later_talk_even_to_a_phone_that_was_away(site):
    await site.talk("baba baba", "dada dada")
    away = await site.new_proxy()
    present, absent = await site.viewer("watch"), await site.viewer("watch", address=away.address)
    for page in (present, absent):
        await captions_become(page, "baba baba", "dada dada")
    away.cut()
    assert (await site.ask_room("DELETE")).is_success
    await captions_become(present)
    await present.shows("#notice", "were deleted")
    await site.talk("fafa", "gaga", "kaka")
    away.mend()
    for page in (present, absent):
        await hurry(page, "shownText('#state') === 'No access'")
        await captions_become(page)
    await captions_become(await site.viewer("watch"), "fafa", "gaga", "kaka")


async def test_a_withdrawn_link_says_so_and_is_not_tried_again(site):
    await site.talk("baba")
    page = await site.viewer("watch")
    await captions_become(page, "baba")
    assert (await site.ask_room("POST", "/key")).is_success
    await page.shows("#notice", "has been withdrawn")
    await page.run("(window.tries = 0, window.WebSocket = window.fetch = function () { tries += 1; }, 0)")
    await page.run("(advance(60000), dispatchEvent(new Event('online')))")
    assert (await page.run("tries"), await page.text("#state")) == (0, "No access")


async def test_holes_are_shown_in_their_places_until_an_editor_fills_them(site):
    puppet = await site.puppet()
    page = await site.viewer("watch")
    await puppet.greet()
    for segment, hole in enumerate(["captions", "captions", "audio"]):
        await puppet.send("final", segment=segment, seq=segment + 1, text="", language="", start=3, end=9, hole=hole)
    shown = "[...document.querySelectorAll('#lines p')].filter((p) => p.offsetParent).map((p) => p.textContent)"
    await page.until(shown, holds=lambda texts: texts == ["Captions were lost here.", "6 s of audio were lost here."])
    await puppet.send("revision", segment=2, seq=4, text="typed in", language="", by="editor")
    await page.until(shown, holds=lambda texts: texts == ["Captions were lost here.", "typed in"])


async def test_a_half_sentence_goes_when_its_speaker_has(site):
    puppet = await site.puppet()
    page = await site.viewer("watch")
    await puppet.greet()
    await puppet.partial("and so we", "and")
    await captions_become(page, "and so we")
    await puppet.send("status", state="ended")
    await captions_become(page)


async def test_a_long_room_shows_its_newest_caption_first_and_older_ones_on_scrolling(site):
    site.room = "long"
    page = await site.viewer("watch", size=PHONE)
    await page.shows("#lines", f"Line {LONG_FINALS - 1}:")
    await page.until("isSeen($0)", f"#lines p >> Line {LONG_FINALS - 1}:")
    print(f"{site.proxy.downloaded_bytes} bytes, with the page itself")
    assert site.proxy.downloaded_bytes < 50_000
    segments = "[...document.querySelectorAll('[data-segment]')].map((each) => Number(each.dataset.segment))"
    for _ in range(2):
        first = (await page.run(segments))[0]
        top = await page.run("(document.getElementById('captions').scrollTop = 0, topOf('#lines p'))")
        await page.until(segments, holds=lambda shown, first=first: shown[0] < first)
        assert abs(await page.run("topOf($0)", f"#lines p >> Line {first}:") - top) <= 1
    assert await page.run(segments) == list(range(LONG_FINALS - 220, LONG_FINALS))
    assert await page.run(ANNOUNCED) == []


async def test_a_reader_who_scrolls_back_is_left_there(site):
    page, puppet = await long_talk(site)
    await scroll_to(page, 10)
    await puppet.final("Newest")
    await page.until("texts('#lines p').includes('Newest')")
    assert await page.run("isSeen('#lines p >> Line 10:')")
    await page.click("#latest")
    await page.until("isSeen('#lines p >> Newest')")


async def test_turning_the_phone_does_not_stop_the_following(site):
    page, puppet = await long_talk(site)
    for number, size in enumerate([PHONE[::-1], PHONE]):
        await page.resize(*size)
        await page.run("nextFrames()")
        await puppet.final(*numbered(5), f"Turn {number}")
        await page.until("isSeen($0)", f"#lines p >> Turn {number}")
        assert not await page.text("#latest")


async def test_a_new_size_or_a_turn_leaves_a_reader_at_the_same_words(site):
    page, _ = await long_talk(site)
    await scroll_to(page, 60)
    distance = "Math.abs(topOf('#lines p >> Line 60:') - topOf('#captions'))"
    for button in ["#larger"] * 3 + ["#smaller"] * 5:
        await page.click(button)
        assert await page.run(distance) < 5
    await page.resize(*PHONE[::-1])
    await page.run("nextFrames()")
    assert await page.run(distance) < 5


async def test_a_revision_moves_nothing_and_is_not_announced_again(site):
    page, puppet = await long_talk(site)
    await scroll_to(page, 60)
    top = await page.run("topOf('#lines p >> Line 61:')")
    announced = await page.run(ANNOUNCED)
    await puppet.revise(59, "A much longer text. " * 12, "model")
    await puppet.revise(58, "", "editor")
    await puppet.revise(119, numbered(120)[-1].replace("hills", "Highlands"), "editor")
    await page.until("texts('#lines p').at(-1).includes('Highlands')")
    assert abs(await page.run("topOf('#lines p >> Line 61:')") - top) <= 1
    assert [text for text in await page.run(ANNOUNCED) if text not in announced] == ["Correction: Highlands"]


async def test_markup_stays_text_and_each_paragraph_has_its_own_direction(site):
    puppet = await site.puppet()
    page = await site.viewer("watch")
    await puppet.greet()
    markup = "<script>alert(1)</script><img src=x onerror=alert(1)> -->"
    await puppet.final(markup, "The word كتاب means book.")
    await puppet.final("Google Cloud Platform ممتازة.", "Good morning.", language="ar")
    await puppet.final("欢迎参加讲座。", language="zh")
    await puppet.revise(4, markup, "editor")
    await puppet.partial("Python هي لغة برمجة", "Python")
    await page.shows("#lines", "Python")
    directions = await page.run("[...document.querySelectorAll('#lines p')].map((p) => getComputedStyle(p).direction)")
    assert directions == ["ltr", "ltr", "rtl", "ltr", "ltr", "rtl"]
    assert (await page.run("texts('#lines p')")).count(markup) == 2
    assert await page.run("texts('#lines :is(script, img)')") == []


async def test_a_plain_http_page_says_that_it_cannot_keep_the_screen_on(site):
    page = await site.viewer("watch", address=site.proxy.address.replace("127.0.0.1", "box.test"))
    await page.shows("#notice", "cannot keep your screen on")
    await page.click("#notice button")
    assert not await page.text("#notice")


async def test_a_wrong_key_is_explained(site):
    page = await site.open("/watch/talk?key=wrong")
    await page.shows("#notice", "This link does not open this room")
    assert await page.text("#state") == "No access"
