"""Makes a room whole from what is left of it, with a mark for each caption that is missing. No I/O."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from itertools import count

from streamd.events import Final, shifted
from streamd.rooms.captions import Caption, Head, Hole


def made_whole(copies: Iterable[Caption], head: Head) -> list[Caption]:
    """The newest copy of each segment up to `head` or beyond, or a mark. The log that they make ends at `head.seq`."""
    kept = {
        each.final.segment: each
        for each in sorted(copies, key=lambda each: each.last_seq)
        if each.missing is not Hole.CAPTIONS
    }
    head, taken = head.including(kept.values()), {entry.seq for each in kept.values() for entry in each.entries}
    whole: list[Caption] = []
    for segment in sorted({*kept, head.segments}):
        seq, start = (whole[-1].seq, whole[-1].final.end) if whole else (0, 0.0)
        end = max(start, kept[segment].final.start) if segment in kept else start
        free_seqs = (each for each in count(seq + 1) if each not in taken)
        for lost in range(len(whole), segment):
            final = Final(lost, "", start, end, "", ())
            whole.append(Caption(final, next(free_seqs), None, "", 0, (0, 0), 0, 0, hole=Hole.CAPTIONS))
        if segment in kept:
            whole.append(kept[segment])
    if whole and max(each.last_seq for each in whole) < head.seq:
        whole[-1] = replace(whole[-1], revised_seq=head.seq)
    return whole


def merged(stored: Collection[Caption], remembered: Collection[Caption], head: Head) -> list[Caption]:
    """If another talk has taken the places of the remembered captions, they go after it."""
    kept = [each for each in stored if each.missing is not Hole.CAPTIONS]
    by_segment = {each.final.segment: each.origin for each in kept}
    by_seq = {entry.seq: each.origin for each in kept for entry in each.entries}
    if all(
        by_segment.get(each.final.segment, each.origin) == by_seq.get(entry.seq, each.origin) == each.origin
        for each in remembered
        for entry in each.entries
    ):
        return made_whole([*remembered, *stored], head)
    whole, origins = made_whole(stored, Head()), set(by_segment.values())
    displaced = sorted((each for each in remembered if each.origin not in origins), key=lambda each: each.seq)
    end = replace(Head().including(whole), seq=head.including(whole).seq)
    return made_whole([*whole, *appended(displaced, end, whole[-1])], head)


def appended(captions: Sequence[Caption], head: Head, last: Caption | None) -> list[Caption]:
    """Captions that were numbered for another log, as they stand after the `last` caption of this one."""
    shift_s = max(0.0, last.final.end - captions[0].final.start) if last and captions else 0.0
    return [
        replace(
            each,
            final=shifted(each.final, head.segments + index, shift_s),
            seq=head.seq + index + 1,
            offset_s=each.offset_s + shift_s,
            revised_seq=None,
        )
        for index, each in enumerate(captions)
    ]
