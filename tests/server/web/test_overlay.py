"""The video overlay."""

import random
from itertools import pairwise

import pytest
from pages import hurry, spoken
from support import RATE, pcm

from streamd.models.scripted import voice

# Each word that is in the window, with its distance from the left edge and its line.
SEEN = """(() => {
    const text = document.getElementById("text"), frame = document.getElementById("window").getBoundingClientRect();
    text.getAnimations().forEach((each) => each.finish());
    const range = new Range(), seen = {};
    for (const node of [...text.children].flatMap((span) => [...span.childNodes])) {
        for (const found of node.data.matchAll(/w\\d+/g)) {
            range.setStart(node, found.index), range.setEnd(node, found.index + 1);
            const { left, top, height } = range.getBoundingClientRect(), middle = top + height / 2;
            if (middle > frame.top && middle < frame.bottom) seen[found[0]] = [Math.round(left), Math.round(top)];
        }
    }
    return seen;
})()"""
FRAME_S = 0.1
AIRED = "document.getElementById('text').textContent"
WATCHED = {"subtree": True, "characterData": True, "childList": True}


async def live_overlay(site, query):
    puppet = await site.puppet()
    page = await site.viewer("overlay", query)
    await page.run("stopClock()")
    await puppet.greet()
    return page, puppet


async def watch(page, puppet, seconds):
    """What is in the window now, and at each frame while both clocks move on."""
    frames = f"[{SEEN}, ...Array.from({{ length: $0 }}, () => (advance({1000 * FRAME_S}), {SEEN}))]"
    seen = await puppet.heard_by(page, frames, round(seconds / FRAME_S))
    puppet.now += seconds
    return seen


async def aired_becomes(page, text):
    await page.until(AIRED, holds=lambda aired: aired.strip() == text)


@pytest.mark.parametrize("lines", [1, 2])
async def test_every_word_is_seen_and_lines_only_roll_up(site, lines):
    page, puppet = await live_overlay(site, f"width=25&lines={lines}&hide=0")
    words = [f"w{number}" for number in range(84)]
    frames = []
    for first in range(0, len(words), 12):
        # A long guess is withdrawn, and then several lines come at once.
        await puppet.partial("a long guess that runs over many lines and is then withdrawn")
        await page.until(f"{AIRED}.includes('withdrawn')")
        frames += await watch(page, puppet, 1)
        await puppet.final(" ".join(words[first : first + 12]))
        await page.until(f"{AIRED}.includes($0)", words[first + 11])
        frames += await watch(page, puppet, 5)
    assert [word for word in words if not any(word in frame for frame in frames)] == []
    for before, now in pairwise(frames):
        assert all(now[word][0] == before[word][0] and now[word][1] <= before[word][1] for word in now.keys() & before)
    assert words[-1] in frames[-1]
    assert "w0 " not in await page.run(AIRED)


async def test_it_takes_its_look_from_its_address_and_fits_at_full_width(site):
    page, puppet = await live_overlay(site, "width=100&color=ff0&hide=2")
    await puppet.final("<img src=x onerror=alert(1)>")
    await aired_becomes(page, "<img src=x onerror=alert(1)>")
    box = await page.run("document.getElementById('box').getBoundingClientRect()")
    assert (box["left"], box["right"]) == (0, await page.run("innerWidth"))
    assert await page.run("getComputedStyle(document.getElementById('box')).color") == "rgb(255, 255, 0)"
    assert await page.run("getComputedStyle(document.body).backgroundColor") == "rgba(0, 0, 0, 0)"
    assert await page.run(f"(advance(2500), {AIRED})") == ""


async def test_chinese_finals_do_not_run_together(site):
    page, puppet = await live_overlay(site, "hide=0")
    await puppet.final("欢迎参加讲座", "今天我们谈字幕。", "请坐", language="zh")
    await aired_becomes(page, "欢迎参加讲座 今天我们谈字幕。请坐")


async def test_a_correction_goes_on_air_and_a_second_pass_does_not(site):
    page, puppet = await live_overlay(site, "hide=0")
    await puppet.final("Ask Shivon.", "A rude word.", "Thank you.")
    await puppet.revise(2, "Thanks.", "model")
    await puppet.revise(0, "Ask Siobhán.", "editor")
    await puppet.revise(1, "", "editor")
    await aired_becomes(page, "Ask Siobhán. Thank you.")


async def test_it_airs_no_stale_half_sentence(site):
    puppet = await site.puppet()
    page = await site.viewer("overlay", "hide=0")
    await page.run(
        f"(window.ever = [], new MutationObserver(() => ever.push({AIRED})).observe(document.body, $0))", WATCHED
    )
    await puppet.greet("ended")
    await puppet.partial("stale words", "stale")
    await puppet.send("status", state="live")
    await puppet.partial("fresh words", "fresh")
    await aired_becomes(page, "fresh words")
    assert "stale" not in "".join(await page.run("ever"))
    await puppet.send("status", state="ended")
    await aired_becomes(page, "")


async def test_it_airs_nothing_old_after_a_reload_or_a_reconnect(site):
    async with site.speaker() as speaker:
        await speaker.send(spoken("baba baba"))
        await site.until_stored("baba baba")
        page = await site.viewer("overlay", "hide=0&late=600")
        await page.run("(window.WebSocket = class extends WebSocket { made = (window.socket = this) }, null)")
        site.proxy.cut()
        await speaker.send(spoken("dada dada"))
        await site.until_stored("baba baba dada dada")
        site.proxy.mend()
        await hurry(page, "window.socket?.readyState === WebSocket.OPEN")
        await speaker.send(pcm(voice(["fafa", "gaga"])))
    await aired_becomes(page, "fafa gaga")


async def test_a_wrong_key_is_explained(site):
    page = await site.open("/overlay/talk?key=wrong")
    await page.shows("#refusal", "This link does not open this room")


def named(first, end):
    return " ".join(f"w{number}" for number in range(first, end))


async def test_loaded_in_mid_sentence_it_starts_at_the_newest_words(site):
    page, puppet = await live_overlay(site, "width=25&hide=0")
    await puppet.partial(named(0, 40), named(0, 39))
    ever = {word for frame in await watch(page, puppet, 6) for word in frame}
    assert "w39" in ever and ever <= set(named(32, 40).split())


async def test_words_that_came_too_late_leave_a_mark(site):
    page, puppet = await live_overlay(site, "hide=0")
    await puppet.partial("I do", "I do")
    await watch(page, puppet, 7)
    words = [{"word": word, "start": start} for word, start in [("I", 0), ("do", 0.5), ("not", 1), ("agree", 7)]]
    await puppet.final("I do not agree", words=words, at=puppet.now - 7.5, end=7.5)
    await aired_becomes(page, "I do … agree")


async def test_a_speakers_backlog_from_the_daemon_stays_off_the_air(site):
    """The limit is raised, and the backlog older to match, so that a busy machine's new words are not late."""
    page = await site.viewer("overlay", "hide=0&late=30")
    await page.run(
        f"(window.ever = [], new MutationObserver(() => ever.push({AIRED})).observe(document.body, $0))", WATCHED
    )
    old, new = spoken(*["baba dada fafa gaga"] * 14) + bytes(2 * RATE * 31), pcm(voice(["kaka", "lala"]))
    async with site.speaker(elapsed=len(old) / (2 * RATE)) as speaker:
        await speaker.send(old)
        await site.until_stored("baba dada fafa gaga " * 14)
        await speaker.send(new)
        await aired_becomes(page, "kaka lala")
    assert set(" ".join(await page.run("ever")).split()) == {"kaka", "lala"}


async def test_correcting_words_that_have_rolled_off_changes_nothing_on_air(site):
    page, puppet = await live_overlay(site, "width=25&hide=0")
    await puppet.final(named(0, 6), named(6, 14))
    before = (await watch(page, puppet, 5))[-1]
    assert "w13" in before and "w6" not in before
    for segment, text in [(0, named(100, 130)), (0, ""), (1, f"{named(200, 220)} {named(7, 14)}"), (1, named(7, 14))]:
        await puppet.revise(segment, text, "editor")
        assert all(frame == before for frame in await watch(page, puppet, 1))
    await puppet.revise(1, f"w99 {named(7, 13)} w77", "editor")
    assert set((await watch(page, puppet, 1))[-1]) == before.keys() - {"w13"} | {"w77"}


async def test_it_stays_in_the_picture_and_names_a_parameter_that_it_cannot_follow(site):
    page, puppet = await live_overlay(site, "size=100&lines=10&tentative=0&position=Top&hide=0")
    await puppet.partial("sure guess", "sure")
    await aired_becomes(page, "sure")
    box = await page.run("document.getElementById('box').getBoundingClientRect()")
    assert 0 < box["top"] < 50 and box["bottom"] < await page.run("innerHeight")
    assert not await page.text("#complaint")
    await page.go(f"{await page.run('location.href')}&colour=red&width=wide&position=left")
    complaint = await page.text("#complaint")
    assert all(name in complaint for name in ("colour", "width must be from 10 to 100", "position must be"))
    assert await page.run("(advance(15000), shownText('#complaint'))") == ""


async def test_it_names_who_speaks_and_another_caption_leaves_the_open_sentence_alone(site):
    page, puppet = await live_overlay(site, "lines=4&hide=0")
    await puppet.send("voices", names={"0": "<b>Ana", "2": "<b>Ana"})
    for speaker, text in [(0, "One."), (2, "Two."), (1, "Three.")]:
        await puppet.final(text, speaker=speaker)
    await puppet.partial("and so", "and", speaker_name="Floor")
    await puppet.final("[applause]", added=True)
    await aired_becomes(page, ">> <b>Ana: One. Two. >> Speaker 2: Three. [applause] >> Floor: and so")


class Talk:
    """A talk as its daemon tells it. Word N is `wN`, and `said[N]` is when it began."""

    def __init__(self, rng, began_at, has_partials):
        self.said, self._ends, self._has_partials, self._first = [], [], has_partials, 0
        at = began_at + 1
        while len(self.said) < 600:
            for _ in range(rng.randint(3, 28)):
                self.said.append(at)
                at += rng.uniform(0.2, 0.55)
            self._ends.append((len(self.said), at))
            at += rng.choice([0.6, 1, 3])
        self.judged_at = self.said if has_partials else []
        for count, end in self._ends:
            self.judged_at = self.judged_at + [end] * (count - len(self.judged_at))

    def messages(self, heard_until):
        """What the daemon says when it has decoded the audio up to this time."""
        while self._ends[0][1] <= heard_until:
            (count, end), first, at = self._ends.pop(0), self._first, self.said[self._first]
            words = [{"word": f"w{number}", "start": self.said[number] - at} for number in range(first, count)]
            yield "final", {"text": named(first, count), "words": words, "at": at, "end": end - at}
            self._first = count
        count = min(self._ends[0][0], sum(said + 0.3 < heard_until for said in self.said))
        if self._has_partials and count > self._first:
            texts = {"text": named(self._first, count), "stable": named(self._first, count - 2)}
            yield "partial", texts | {"end_at": heard_until}


@pytest.mark.parametrize(("seed", "has_partials"), [(1, True), (2, True), (3, False)])
async def test_through_cuts_stalls_reloads_and_backlogs_no_word_first_appears_over_five_seconds_late(
    site, seed, has_partials
):
    rng, step_s = random.Random(f"{seed} {site.browser.name}"), 0.5
    page, puppet = await live_overlay(site, f"width={rng.choice([30, 50])}&lines={rng.choice([1, 2])}")
    talk, heard_until = Talk(rng, puppet.now, has_partials), puppet.now
    first_seen, calm_words = {}, set()

    async def run_for(seconds, decoded_s=None, held=None, is_connected=True):
        """In each step the daemon decodes `decoded_s` of audio at most. With `held`, its messages wait there."""
        nonlocal heard_until
        for _ in range(round(seconds / step_s)):
            heard_until = min(puppet.now - 0.4, heard_until + (1000 if decoded_s is None else decoded_s))
            told = [] if decoded_s == 0 else list(talk.messages(heard_until))
            state = {"state": "interrupted" if puppet.now - heard_until > 8 and decoded_s == 0 else "live"}
            messages = [(kind, fields | {"now": puppet.now}) for kind, fields in [("status", state), *told]]
            if held is None and is_connected:
                await tell(messages)
            elif is_connected:
                held += messages
            began_at = puppet.now
            for index, frame in enumerate(await watch(page, puppet, step_s)):
                for word in frame:
                    first_seen.setdefault(int(word[1:]), began_at + index * FRAME_S)

    async def tell(messages):
        for kind, fields in messages:
            if kind == "status":
                await puppet.send(kind, **fields)
            else:
                await getattr(puppet, kind)(fields.pop("text"), **fields)

    for trouble in rng.sample(["cut", "stall", "reload", "backlog"], 4):
        began_at = puppet.now
        await run_for(rng.randint(11, 14))
        calm_words |= {number for number, at in enumerate(talk.judged_at) if began_at + 2 < at < puppet.now - 5}
        if trouble == "stall":
            await run_for(rng.uniform(5, 7), held=(held := []))
            await tell(held)
        elif trouble == "backlog":
            await run_for(rng.randint(6, 20), decoded_s=0)
            await run_for(4, decoded_s=rng.choice([2, 5]))
        else:
            await (page.reload() if trouble == "reload" else puppet.connection.close())
            if trouble == "reload":
                await page.run("stopClock()")
            else:
                await page.until("!document.getElementById('text').textContent")
            puppet.sent = 0
            await run_for(rng.uniform(1, 4), is_connected=False)
            puppet.sent = 10_000 * round(puppet.now)
            await puppet.greet()
    await run_for(6)
    ages = {number: at - talk.judged_at[number] for number, at in first_seen.items()}
    print(f"{len(ages)} words aired, the latest after {max(ages.values()):.1f} s")
    assert {number: age for number, age in ages.items() if age > 5} == {}
    assert len(calm_words) > 20 and calm_words - ages.keys() == set()


async def test_a_guess_that_settles_slowly_is_not_lost(site):
    for query, aired in [("tentative=false", "the dataset is ours"), ("", "the data set is ours")]:
        page, puppet = await live_overlay(site, f"{query}&hide=0")
        for _ in range(6):
            await puppet.partial("the data set is", "the")
            await watch(page, puppet, 1)
        await puppet.partial("the dataset is ours", "the dataset is ours")
        await aired_becomes(page, aired)
