// The captions on the page as a file, for a talk with no room, or whose daemon is away. A room's own exports break
// their subtitles with more care.

const [LINE_CHARACTERS, CUE_LINES] = [42, 2];
const [LEAST_S, MOST_S] = [5 / 6, 7];
const WIDE = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Hangul}]/gu;
const WIDE_EXTRA = LINE_CHARACTERS / 16 - 1; // A line has 16 of these characters.
const WORD = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}]\p{P}*\s*|[^\s\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}]{1,42}\s*/gu;

const widthOf = (text) => text.trimEnd().length + WIDE_EXTRA * (text.match(WIDE)?.length ?? 0);

function clock(seconds, point) {
  const ms = Math.round(1000 * seconds);
  return String(Math.floor(ms / 3600000)).padStart(2, "0") + new Date(ms).toISOString().slice(13, 23).replace(".", point);
}

// Words with no times of their own share the caption's by their lengths.
function timedWords({ text, start, end, words }) {
  const found = [...text.matchAll(WORD)];
  const timeAt = (index) => start + ((end - start) * index) / text.length;
  return found.map(({ 0: word, index }, place) => {
    const times = words?.length === found.length ? words[place] : { start: timeAt(index), end: timeAt(index + word.length) };
    return { word, start: times.start, end: times.end };
  });
}

function cuesOf(finals) {
  const cues = finals.flatMap((final) => {
    const own = [];
    for (const { word, start, end } of timedWords(final)) {
      const cue = own.at(-1);
      const fits = cue && widthOf(cue.lines.at(-1) + word) <= LINE_CHARACTERS;
      if (!cue || end - cue.start > MOST_S || (!fits && cue.lines.length === CUE_LINES)) own.push({ start, lines: [(cue ? "" : final.turn) + word] });
      else if (fits) cue.lines[cue.lines.length - 1] += word;
      else cue.lines.push(word);
      own.at(-1).end = end;
    }
    return own;
  });
  return cues.map((cue, index) => ({ ...cue, end: Math.max(cue.end, Math.min(cue.start + LEAST_S, cues[index + 1]?.start ?? Infinity), cue.start + 0.001) }));
}

function subtitles(finals, point, escape) {
  return cuesOf(finals).map(({ start, end, lines }, index) => {
    return `${index + 1}\n${clock(start, point)} --> ${clock(end, point)}\n${lines.map((line) => escape(line.trim())).join("\n")}\n\n`;
  }).join("");
}

// SubRip has no escapes, so a word joiner keeps a player from reading a tag or a time.
const WRITERS = {
  txt: (finals) => finals.map(({ turn, text }) => `${turn}${text}\n`).join(""),
  md: (finals) => finals.map(({ turn, text, start }) => `**${clock(start, ".").slice(0, 8)}** ${(turn + text).replace(/[\\`*_[\]<>&~|]/g, "\\$&")}\n\n`).join(""),
  srt: (finals) => subtitles(finals, ",", (line) => line.replace(/<|\{|--(?=>)/g, "$&\u2060")),
  vtt: (finals) => `WEBVTT\n\n${subtitles(finals, ".", (line) => line.replace(/[&<>]/g, (mark) => ({ "&": "&amp;", "<": "&lt;", ">": "&gt;" })[mark]))}`,
  json: (finals) => JSON.stringify({ segments: finals.map(({ turn, ...final }) => final) }),
};

// With `keepsBreaks`, times go by the clock on the wall.
export function written(captions, kind, keepsBreaks) {
  const finals = captions.finals.filter((final) => final.text);
  const beganAt = finals[0]?.at - finals[0]?.start;
  let previous = "";
  return WRITERS[kind](finals.map((final) => {
    const shift = (keepsBreaks && final.at - final.start - beganAt) || 0;
    const shifted = (part) => ({ ...part, start: Number((part.start + shift).toFixed(3)), end: Number((part.end + shift).toFixed(3)) });
    const name = captions.speakerOf(final);
    const turn = name && name !== previous ? `${name}: ` : "";
    previous = name;
    return { ...shifted(final), words: final.words?.map(shifted), speaker_name: name || undefined, turn };
  }));
}
