"""What follows a publisher's final: a model's revision, a new label, and an editor's own words. No I/O."""

import re
from dataclasses import replace
from difflib import SequenceMatcher

from streamd.events import Final, Gap, Revision, Word, shifted
from streamd.rooms.captions import Author, Caption, Head, cut_to
from streamd.text.languages import UNDETERMINED
from streamd.text.scripts import UNSPACED_CHARACTER
from streamd.text.speakers import said_by
from streamd.text.subtitles.limits import LONGEST_S, WIDTH_PER_S, width

_SHORTEST_ADDED_S = 1.5
_WORD = re.compile(rf"{UNSPACED_CHARACTER.pattern}|(?:(?!{UNSPACED_CHARACTER.pattern})\S)+")


def revised(head: Head, caption: Caption, revision: Revision) -> Caption:
    """`revision` is in the publisher's own times. The caption keeps its voice."""
    new = shifted(revision, caption.final.segment, caption.offset_s)
    final = replace(caption.final, text=new.text, start=new.start, end=new.end, language=new.language, words=new.words)
    final = said_by(replace(final, model=new.model), caption.final.speaker)
    return replace(caption, final=final, revised_seq=head.seq + 1, by="model")


def without_leakage(head: Head, caption: Caption, leaked: Gap) -> Caption | None:
    """`leaked` is in the publisher's own times. None if it holds no word."""
    final = caption.final
    words = tuple(w for w in final.words if not leaked.start <= (w.start + w.end) / 2 - caption.offset_s <= leaked.end)
    if len(words) == len(final.words):
        return None
    final = cut_to(final, words) or replace(final, text="", words=())
    return replace(caption, final=final, revised_seq=head.seq + 1, by="model")


def corrected(head: Head, caption: Caption, text: str) -> Caption:
    final = said_by(replace(caption.final, text=text, words=_timed_words(caption.final, text)), caption.final.speaker)
    return replace(caption, final=final, revised_seq=head.seq + 1, by="editor")


def relabelled(head: Head, caption: Caption, speaker: int, by: Author) -> Caption:
    return replace(caption, final=said_by(caption.final, speaker), revised_seq=head.seq + 1, voice_by=by)


def added(head: Head, last: Caption | None, text: str, at: float, heard_at: float | None) -> Caption:
    """An editor's caption. It stands at the talk's audio of `heard_at`, or else right after the `last` caption."""
    start = last.final.end if last else 0.0
    if last and last.at is not None and heard_at is not None:
        start = round(max(start, last.offset_s + last.span[0] + heard_at - last.at), 3)
    end = round(start + min(max(width(text) / WIDTH_PER_S, _SHORTEST_ADDED_S), LONGEST_S), 3)
    final = Final(head.segments, text, start, end, (last and last.final.language) or UNDETERMINED, ())
    final = replace(final, words=_timed_words(final, text))
    publisher, own_segment, offset_s, reach_s = (
        (last.publisher, last.own_segment, last.offset_s, last.reach_s) if last else ("", 0, 0.0, 0.0)
    )
    origin = (publisher, own_segment, (round(start - offset_s, 3), round(end - offset_s, 3)), offset_s, reach_s)
    return Caption(final, head.seq + 1, round(at, 3), *origin, by="editor", is_added=True)


def _timed_words(final: Final, text: str) -> tuple[Word, ...]:
    """Words that stay keep their times. New ones share the time between their neighbours."""
    old, new = final.words, _WORD.findall(text)
    words: list[Word] = []
    matcher = SequenceMatcher(None, [word.word for word in old], new)
    for change, old_first, old_end, new_first, new_end in matcher.get_opcodes():
        if change == "equal":
            words += old[old_first:old_end]
            continue
        if change == "delete":
            continue
        if change == "replace":
            start, end = old[old_first].start, old[old_end - 1].end
        else:
            start = old[old_first - 1].end if old_first else final.start
            end = old[old_end].start if old_end < len(old) else final.end
        like = old[min(old_first, len(old) - 1)] if old else Word("", start, end, 1.0)
        share = (end - start) / (new_end - new_first)
        for index, word in enumerate(new[new_first:new_end]):
            begins, ends = round(start + index * share, 3), round(start + (index + 1) * share, 3)
            words.append(replace(like, word=word, start=begins, end=ends, confidence=1.0))
    return tuple(words)
