"""The viewer's page."""

import asyncio
import random
import time
import uuid
from urllib.parse import quote

import pytest
from browsers import PHONE
from pages import LONG_FINALS, captions_become, hurry, spoken
from services import authority
from talks import node, speak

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


# How far down the captions' box each word on the screen is. Word N of segment S is `sSwN`.
WORD_TOPS = """(() => {
    const box = document.getElementById("captions").getBoundingClientRect(), range = new Range(), tops = {};
    const nodes = document.createTreeWalker(document.getElementById("lines"), NodeFilter.SHOW_TEXT);
    while (nodes.nextNode()) {
        for (const found of nodes.currentNode.data.matchAll(/s\\d+w\\d+/g)) {
            range.setStart(nodes.currentNode, found.index), range.setEnd(nodes.currentNode, found.index + 1);
            const { top, height } = range.getBoundingClientRect(), middle = top + height / 2;
            if (height && middle > box.top && middle < box.bottom) tops[found[0]] = middle - box.top;
        }
    }
    return tops;
})()"""


def segment_of(word):
    return int(word[1 : word.index("w")])


@pytest.mark.parametrize("size", [14, 26, 54])
async def test_through_revisions_removals_and_finals_the_readers_line_stays_where_it_is(site, size):
    """That is the top line. If its own caption changes, it is the next caption, or the same word in a tall one."""
    rng, puppet = random.Random(f"{size} {site.browser.name}"), await site.puppet()
    page = await site.viewer("watch", size=PHONE)
    await page.run("document.documentElement.style.setProperty('--size', $0)", f"{size}px")
    await puppet.greet()
    numbers = iter(range(100_000))

    def words(segment, count):
        return [f"s{segment}w{next(numbers)}" for _ in range(count)]

    texts = [words(segment, rng.randint(2, 30)) for segment in range(30)]
    await puppet.final(*map(" ".join, texts))
    middle, worst = await page.run("document.getElementById('captions').clientHeight / 2"), 0
    scroll = "(box => (box.scrollTop = $0 * (box.scrollHeight - box.clientHeight - 60), nextFrames()))"
    for place in [0, 1, 1, rng.random(), rng.random(), rng.random()]:
        opened = words(len(texts), 30)
        await puppet.partial(" ".join(opened), " ".join(opened[:20]))
        await puppet.heard_by(page, f"{scroll}(document.getElementById('captions'))", place)
        tops = await page.run(WORD_TOPS)
        for change in rng.sample(["own", "own", "remove", "other", "other", "final"], 6):
            line = next(iter(tops))
            own = segment = segment_of(line)
            if change == "final":
                texts.append(opened)
                await puppet.final(" ".join(opened), speaker=rng.randrange(2))
            elif change == "other" or own == len(texts):
                segment = rng.choice([each for each in range(max(0, own - 2), len(texts))[:5] if each != own])
                texts[segment] = words(segment, rng.choice([0, 3, 40]))
            elif change == "remove":
                texts[own] = []
            else:
                kept = texts[own][texts[own].index(line) :]
                texts[own] = words(own, rng.randint(0, 20) if kept != texts[own] else 0) + kept + words(own, 9)
            if change != "final":
                await puppet.revise(segment, " ".join(texts[segment]), rng.choice(["model", "editor"]))
            after = await puppet.heard_by(page, WORD_TOPS)
            if change != "final" and segment == own:
                following = next((word for word in tops if segment_of(word) > own), None)
                moves = [abs(after[word] - tops[word]) for word in (following, line) if word in after]
                if following and tops[following] < middle:
                    moves = [abs(after[following] - tops[following])]
                worst = max(worst, min(moves, default=0 if change == "remove" else middle))
            else:
                worst = max(worst, abs(after[line] - tops[line]))
            assert worst < 2, (place, change, line)
            if not (tops := after) or (change != "final" and segment == own):
                # The reader settles on whatever line is now at the top.
                await page.run("(document.getElementById('captions').scrollTop -= 3, nextFrames())")
                if not (tops := await page.run(WORD_TOPS)):
                    break
        if texts[-1] is not opened:
            texts.append(opened)
            await puppet.final(" ".join(opened))
    print(f"the line moved by {worst:.2f} px at most")


async def test_a_screen_reader_hears_every_correction_in_its_language_and_loses_what_was_struck_out(site):
    puppet = await site.puppet()
    page = await site.viewer("watch")
    await puppet.greet()
    long = "A wholly different sentence, which has far more than sixty new characters in it."
    await puppet.final("We do not agree.", "Short.", "A rude word.")
    await puppet.final("مرحبا بكم", language="ar")
    for segment, text in enumerate(["We do agree.", long, ""]):
        await puppet.revise(segment, text, "editor")
    await puppet.revise(3, "أهلا بكم", "editor", language="ar")
    heard = ["Correction: We do agree.", f"Correction: {long}", "A caption was removed.", "Correction: أهلا"]
    assert await puppet.heard_by(page, ANNOUNCED) == heard
    assert await page.run("texts('#announcer :lang(ar)')") == ["أهلا"]


async def test_a_name_stands_and_is_heard_once_for_each_turn(site):
    puppet = await site.puppet()
    page = await site.viewer("watch", size=PHONE)
    await puppet.greet()
    await puppet.send("voices", names={"0": "<i>Ana", "2": "<i>Ana"})
    for speaker, text in [(0, "One."), (2, "Two."), (1, "Three."), (1, "Four.")]:
        await puppet.final(text, speaker=speaker)
    await puppet.partial("and so", "and", speaker_name="Floor")
    await puppet.final("[applause]", added=True)
    turns = ["<i>Ana: One.", "Two.", "Speaker 2: Three.", "Four.", "[applause]"]
    await captions_become(page, *turns, "Floor: and so")
    assert await page.run(ANNOUNCED) == turns
    await puppet.revise(2, "Three.", "editor", speaker=0)
    await puppet.send("voices", names={"0": "Ana", "1": "Bo", "2": "Ana"})
    await captions_become(page, "Ana: One.", "Two.", "Three.", "Bo: Four.", "[applause]", "Floor: and so")
    assert await page.run(ANNOUNCED) == turns


async def test_a_speakers_dead_link_is_told_and_its_half_sentence_goes(site):
    page, speakers_link = await site.viewer("watch"), await site.new_proxy()
    await page.shows("#state", "Waiting")
    site.daemon_address = speakers_link.address
    # The other browser's stream may still wait to be resumed, so each needs a key of its own.
    async with site.speaker(resume=uuid.uuid4().hex, endpointing="false") as speaker:
        await speaker.send(spoken("baba dada"))
        await page.shows("#lines", "baba")
        await speaker.send(bytes(3_200))
        await asyncio.sleep(0.1)
        speakers_link.go_silent()
        began_s = time.monotonic()
        await page.shows("#state", "Interrupted")
        print(f"told after {time.monotonic() - began_s:.1f} s")
        assert "audio has stopped" in await page.text("#notice")
        await captions_become(page)
        speakers_link.cut()


async def test_after_a_reload_a_deleted_room_still_says_so(site, tmp_path):
    async with node(tmp_path) as daemon:
        site.use_daemon(authority(daemon))
        await speak(daemon, site.room, "baba")
        page = await site.open(f"/watch/{quote(site.room)}")
        await captions_become(page, "baba")
        assert (await site.ask_room("DELETE")).is_success
        await page.shows("#state", "Deleted")
        await page.reload()
        await page.shows("#state", "Deleted")
        assert "were deleted" in await page.text("#notice")
        await speak(daemon, site.room, "dada")
        await page.until("shownText('#state') === 'Ended' && !shownText('#notice').includes('deleted')")


async def test_older_captions_say_when_they_cannot_load_and_outlast_a_wifi_portal(site):
    site.room = "long"
    page = await site.viewer("watch", size=PHONE)
    await page.shows("#lines", f"Line {LONG_FINALS - 1}:")
    site.proxy.become_portal()
    await page.run("document.getElementById('captions').scrollTop = 0")
    await page.shows("#notice", "Older captions could not be loaded")
    site.proxy.mend()
    await hurry(page, "texts('[data-segment]').length > 20")
    assert "Older" not in await page.text("#notice")


async def test_a_long_room_sheds_its_old_captions_in_one_step(site):
    """Each step lays the page out again, and a step for each caption would freeze it."""
    page = await site.open("/watch/talk?key=wrong")
    count_layouts = """(async () => {
        const { Captions } = await import("/static/shared/captions.js");
        const { History } = await import("/static/shared/history.js");
        document.getElementById("lines").replaceChildren();
        const captions = new Captions(), change = captions.scroller.change.bind(captions.scroller);
        captions.addOlder(Array.from({ length: 2500 }, (_, segment) => ({ segment, text: "word" })));
        let steps = 0;
        captions.scroller.change = (...given) => ((steps += 1), change(...given));
        new History(captions, { before: async () => null }).take({ type: "status" });
        return [steps, captions.count, captions.first];
    })()"""
    assert await page.run(count_layouts) == [1, 2000, 500]


async def test_the_state_grows_with_the_text_and_stays_on_a_phones_screen(site):
    page = await site.viewer("watch", size=PHONE)
    await page.shows("#state", "Waiting")
    size = "parseFloat(getComputedStyle(document.getElementById('state')).fontSize)"
    usual = await page.run(size)
    await page.run("Array.from({ length: 8 }, () => document.getElementById('larger').click())")
    assert await page.run(size) > 2 * usual
    assert await page.run("isSeen('#state') && document.documentElement.scrollWidth <= innerWidth")
