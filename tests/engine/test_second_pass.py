"""The second pass on a simulated clock. The larger model writes capitals, so its words can be told apart."""

import random
from dataclasses import replace

import pytest
from rig import RATE, Guarded, Rig, script, scripted, talk

from streamd import Done, Final, Partial, Revision, Word
from streamd.engine.observer import Outcome
from streamd.engine.scheduling.ensemble import Role
from streamd.engine.second_pass.reviser import MAX_WAIT_S
from streamd.engine.second_pass.seams import is_credible, seam
from streamd.engine.stream.options import Passes, StreamOptions
from streamd.engine.stream.track import Suspended
from streamd.errors import ModelError, SettingsError
from streamd.models.contract import Piece, Update
from streamd.models.scripted import WORDS


class Sentences(Guarded):
    """It ends a sentence with every word, so that segments are cut every 6 s inside running speech."""

    def step(self, batch, threads=1):
        return [
            replace(update, settled=[replace(piece, text=f"{piece.text}.") for piece in update.settled])
            for update in super().step(batch, threads)
        ]


class Larger(Guarded):
    def __init__(self, edit=lambda pieces: pieces):
        super().__init__("scripted?upper=true")
        self._edit, self.chunks, self.guidance = edit, [], None

    def step(self, batch, threads=1):
        self.chunks += [chunk for _, chunk in batch]
        self.guidance = batch[0][0].guidance
        return [Update(self._edit(each.settled), [], each.language) for each in super().step(batch, threads)]


def two_passes(larger=None, first=None, **options):
    rig = Rig(scripted(first), refine_model="larger", **options)
    rig.core.start(Role.REFINE, scripted(larger or Larger(), workers=1))
    return rig


def capitals(words):
    return [word.upper() for word in words]


def delays_s(caller):
    finals_s = {event.segment: at_s for at_s, event in caller.timed if isinstance(event, Final)}
    return [at_s - finals_s[event.segment] for at_s, event in caller.timed if isinstance(event, Revision)]


@pytest.mark.parametrize("shift_s", [-0.2, 0, 0.2])
def test_each_word_is_revised_in_its_own_segment_although_the_models_time_it_differently(shift_s):
    def shifted(pieces):
        by = int(shift_s * RATE)
        return [replace(each, start_sample=each.start_sample + by, end_sample=each.end_sample + by) for each in pieces]

    rig = two_passes(Larger(shifted), Sentences(), second_cost=0.3)
    caller = rig.call(talk(script(150), every=50, pause_s=3), passes=Passes.BOTH)
    rig.finish()
    finals, revisions = caller.events(Final), caller.events(Revision)
    assert len(finals) == 9
    assert [each.text for each in revisions] == [each.text.upper().replace(".", "") for each in finals]
    times = [time for each in revisions for word in each.words for time in (word.start, word.end)]
    assert times == sorted(times)
    assert all(abs(new.start - old.start) <= 0.21 for new, old in zip(revisions, finals, strict=True))
    assert max(delays_s(caller)) < 6
    assert caller.events()[-1] == Done()


def test_the_larger_model_hears_on_through_short_pauses_once_and_with_the_streams_terms():
    rig = two_passes(larger := Larger())
    audio = talk(script(60), every=10, pause_s=0.8)
    caller = rig.call(audio, passes=Passes.BOTH, terms=["Kubernetes"], language="de")
    rig.finish()
    assert len(caller.events(Revision)) == 6
    assert [chunk.closes for chunk in larger.chunks].count(True) == 1
    assert sum(len(chunk.samples) for chunk in larger.chunks) <= len(audio)
    assert not any(chunk.live for chunk in larger.chunks)
    assert (larger.guidance.terms, larger.guidance.language) == (("Kubernetes",), "de")


def test_a_speaker_who_stops_gets_the_revision_without_ending_the_stream():
    rig = two_passes()
    caller = rig.call(talk(script(5)), passes=Passes.BOTH, ends=False)
    rig.run(4)
    assert caller.revised_words == capitals(script(5))


def test_a_stream_that_does_not_ask_causes_no_second_pass():
    rig, plain = two_passes(larger := Larger()), Rig()
    callers = [each.call(talk(script(30), every=10)) for each in (rig, plain)]
    rig.finish(), plain.finish()
    assert callers[0].timed == callers[1].timed
    assert not larger.chunks


@pytest.mark.parametrize(("first_confidence", "languages"), [(0.9, []), (0.4, ["fr", "fr"])])
def test_a_revision_in_another_language_must_be_far_surer_than_the_final(first_confidence, languages):
    class First(Guarded):
        def step(self, batch, threads=1):
            return [
                Update([replace(piece, confidence=first_confidence) for piece in each.settled], [], "es")
                for each in super().step(batch, threads)
            ]

    rig = two_passes(Larger(lambda pieces: [replace(each, language="fr", confidence=0.9) for each in pieces]), First())
    caller = rig.call(talk(script(20), every=10), passes=Passes.BOTH)
    rig.finish()
    assert [each.language for each in caller.events(Revision)] == languages


def test_the_same_text_gives_no_revision():
    rig = two_passes(Guarded())
    caller = rig.call(talk(script(20), every=10), passes=Passes.BOTH)
    rig.finish()
    assert not caller.events(Revision)
    assert rig.counts.outcomes == {Outcome.UNCHANGED: 2}


def test_a_slow_second_pass_gives_up_old_segments_and_never_pauses_the_speaker(caplog):
    rig = two_passes(first=Sentences(), second_cost=1.8)
    caller = rig.call(talk(script(900)), passes=Passes.BOTH)
    rig.finish()
    assert [word.lower().strip(".") for word in caller.revised_words] == script(900)
    assert rig.counts.outcomes[Outcome.BEHIND] > 5 < rig.counts.outcomes[Outcome.REVISED]
    assert rig.counts.outcomes.total() == len(caller.events(Final))
    assert max(delays_s(caller)) < 2 * MAX_WAIT_S
    assert max(at_s - event.audio_end for at_s, event in caller.timed if isinstance(event, Partial)) < 0.2
    assert "the second pass is behind" in caplog.text


@pytest.mark.parametrize("seed", range(12))
def test_the_revision_after_a_segment_that_was_given_up_has_all_its_words(seed):
    dice = random.Random(seed)
    rig = two_passes(first=Sentences(), second_cost=dice.uniform(1.3, 3))
    words = dice.sample(WORDS, 500)
    caller = rig.call(talk(words, every=dice.choice([0, 45, 70]), pause_s=0.8), passes=Passes.BOTH)
    rig.finish()
    assert rig.counts.outcomes[Outcome.BEHIND] > 0 < rig.counts.outcomes[Outcome.REVISED]
    assert [word.lower().strip(".") for word in caller.revised_words] == words


@pytest.mark.parametrize("missed", [range(0, 19), range(0, 16), range(2, 17), range(4, 19)])
def test_the_revision_after_a_segment_that_was_rejected_has_all_its_words(missed):
    words = script(57)
    unheard = {words[19 + index] for index in missed}
    larger = Larger(lambda pieces: [piece for piece in pieces if piece.text.strip().lower() not in unheard])
    rig = two_passes(larger, Sentences())
    caller = rig.call(talk(words), passes=Passes.BOTH)
    rig.finish()
    assert rig.counts.outcomes[Outcome.REJECTED] == 1
    assert [word.lower().strip(".") for word in caller.revised_words] == words


def test_new_terms_do_not_break_the_larger_models_text():
    rig = two_passes(larger := Larger())
    caller = rig.call(talk(script(30)), passes=Passes.BOTH)
    for number in range(8):
        rig.core.retune(caller.stream, StreamOptions(terms=[f"term {number}"]))
        rig.run(1)
    rig.finish()
    assert caller.revised_words == capitals(script(30))
    assert ([chunk.closes for chunk in larger.chunks].count(True), larger.guidance.terms) == (1, ("term 7",))


def test_a_suspended_stream_gets_the_revisions_of_its_finals_without_the_open_segments_words():
    rig = two_passes(first=Sentences())
    caller = rig.call(talk(script(60)), passes=Passes.BOTH, ends=False)
    rig.run(7.6)
    rig.core.mark(caller.stream, Suspended())
    rig.finish(within_s=1)
    assert caller.revised_words == capitals(script(len(caller.words))) != []


def test_a_file_waits_for_the_second_pass_and_loses_no_revision():
    rig = two_passes(second_cost=2)
    caller = rig.call(talk(script(700), every=20), speed=1_000, partials=False, passes=Passes.BOTH)
    rig.finish()
    assert caller.revised_words == capitals(script(700))


@pytest.mark.parametrize("loads", [True, False])
def test_streams_start_before_the_larger_model_has_loaded(loads):
    rig = Rig(refine_model="larger")
    speaker = rig.call(talk(script(9)), passes=Passes.BOTH)
    upload = rig.call(talk(script(9)), partials=False, passes=Passes.BEST)
    rig.run(8)
    assert (speaker.words, upload.words) == (script(9), [])
    if loads:
        rig.core.start(Role.REFINE, scripted(Larger()))
    else:
        rig.core.lose(Role.REFINE, ModelError("it did not load"))
    rig.finish()
    assert speaker.revised_words == upload.words == (capitals(script(9)) if loads else script(9))
    assert speaker.events()[-1] == upload.events()[-1] == Done()


def test_guidance_that_only_the_first_model_can_take():
    class Monolingual(Larger):
        def check(self, guidance):
            if guidance.translate:
                raise SettingsError("it cannot translate")

    rig = two_passes(Monolingual())
    with pytest.raises(SettingsError, match="cannot translate"):
        rig.call(translate=True, passes=Passes.BEST)
    caller = rig.call(talk(script(5)), translate=True, passes=Passes.BOTH)
    rig.finish()
    assert caller.revised_words == script(5)


def test_guidance_is_checked_by_the_model_that_will_hear_it_and_in_no_slot():
    class English(Guarded):
        def check(self, guidance):
            if guidance.language == "de":
                raise SettingsError("it has only English")

        def open(self, slot, guidance):
            pytest.fail("a check took a slot")

    rig = two_passes(first=English())
    with pytest.raises(SettingsError, match="only English"):
        rig.call(language="de", passes=Passes.BOTH)
    recording = rig.call(talk(script(5)), language="de", partials=False, passes=Passes.BEST)
    rig.finish()
    assert recording.words == capitals(script(5))


def test_a_stop_ends_streams_that_wait_for_revisions():
    rig = two_passes(second_cost=100)
    caller = rig.call(talk(script(5)), passes=Passes.BOTH)
    rig.run(10)
    rig.core.second.stop_revising()
    rig.finish(within_s=0.1)
    assert (caller.revised_words, caller.events()[-1]) == (script(5), Done())


def test_a_loop_is_not_sent():
    rig = two_passes(Larger(lambda pieces: pieces + pieces[-1:] * 6))
    caller = rig.call(talk(script(8)), passes=Passes.BOTH)
    rig.finish()
    assert caller.revised_words == script(8)
    assert rig.counts.outcomes == {Outcome.REJECTED: 1}


@pytest.mark.parametrize(
    ("first", "revised", "confidence", "credible"),
    [
        ("we use cooper nettys here", "We use Kubernetes here.", 0.4, True),
        ("no no no no no no", "No, no, no, no, no, no.", 0.9, True),
        ("Das ist ein Test", "This is attested.", 0.9, True),
        ("Patricia", "Patricia Patricia Patricia Patricia Patricia", 0.9, False),
        ("okay", "Thank you for watching.", 0.4, False),
        ("yes", "Yes, and please remember to like and subscribe below.", 0.9, False),
        ("one two three four five six seven eight nine ten eleven twelve", "One, two.", 0.9, False),
        ("hello", "", 0.9, False),
    ],
)
def test_which_revisions_are_believed(first, revised, confidence, credible):
    new, old = ([Word(word, 0, 0, confidence) for word in text.split()] for text in (revised, first))
    assert is_credible(new, old) is credible


def test_a_word_that_the_first_model_misheard_stays_on_its_side_of_the_seam():
    pieces = [
        Piece(f" {word}", at * 8_000, (at + 1) * 8_000, 1) for at, word in enumerate(["in", "Oslo.", "We", "left"])
    ]
    assert seam(pieces, "in all slow.", 16_000) == 2
