// Who speaks a caption. Two voices with one name are one person.

export const numbered = (speaker) => `Speaker ${speaker + 1}`;

// `names` maps the numbers of voices to their names. A final's `speaker_name` is only the one that it had when it was
// sent. A caption that nobody is known to have spoken gives "".
export function speakerOf({ speaker, mic, speaker_name: given }, names) {
  return names[speaker] || mic || (speaker == null ? (given ?? "") : numbered(speaker));
}

// A mark, a caption that an editor added, or one from another microphone, comes while a sentence is still open.
export function closes(final, partial) {
  return !final.added && !final.hole && (!partial.speaker_name || partial.speaker_name === final.mic);
}
