// What the pages need to know about text in any script.

const RIGHT_TO_LEFT = /[\p{sc=Arabic}\p{sc=Hebrew}\p{sc=Syriac}\p{sc=Thaana}]/u;
const RIGHT_TO_LEFT_LANGUAGES = ["ar", "fa", "he", "ps", "sd", "ur", "yi"];

// A browser goes by the first letter, which is wrong for Arabic that begins with a product's name.
export function direction(text, language) {
  const words = text.match(/[\p{L}\p{M}]+/gu) ?? [];
  const count = words.filter((word) => RIGHT_TO_LEFT.test(word)).length;
  const isExpected = RIGHT_TO_LEFT_LANGUAGES.includes(language);
  return count > 0 && (isExpected || 2 * count >= words.length) ? "rtl" : "ltr";
}

const LETTER = /[\p{L}\p{N}]/u;
const segmenter = Intl.Segmenter && new Intl.Segmenter(undefined, { granularity: "word" });

// The words of a text as { word, index }, without the spaces and marks between them.
export function wordsOf(text) {
  if (!segmenter) return Array.from(text.matchAll(/[\p{L}\p{M}\p{N}]+/gu), (found) => ({ word: found[0], index: found.index }));
  return Array.from(segmenter.segment(text), ({ segment, index }) => ({ word: segment, index })).filter(({ word }) => LETTER.test(word));
}

// For each item of `after`, its place in `before`, or -1 if it is new. This is their longest common subsequence.
export function matches(before, after) {
  const lengths = Array.from({ length: before.length + 1 }, () => new Uint16Array(after.length + 1));
  for (let old = before.length - 1; old >= 0; old--) {
    for (let now = after.length - 1; now >= 0; now--) {
      lengths[old][now] = before[old] === after[now] ? lengths[old + 1][now + 1] + 1 : Math.max(lengths[old + 1][now], lengths[old][now + 1]);
    }
  }
  let old = 0;
  return after.map((item, now) => {
    while (old < before.length && before[old] !== item && lengths[old + 1][now] > lengths[old][now + 1]) old++;
    return old < before.length && before[old] === item ? old++ : -1;
  });
}

// The words of both texts. Each of `after` has `was`, its place among those of `before`, or -1.
function compare(before, after) {
  const [old, now] = [wordsOf(before), wordsOf(after)];
  const places = matches(old.map((each) => each.word), now.map((each) => each.word));
  return [old, now.map((each, place) => ({ ...each, was: places[place] }))];
}

// The text `after`, as runs of { text, isNew }. The new runs are the phrases that `before` does not have.
export function changes(before, after) {
  const runs = [];
  let end = 0;
  for (const { word, index, was } of compare(before, after)[1]) {
    const between = after.slice(end, index);
    if (was < 0 && runs.at(-1)?.isNew) runs.at(-1).text += between + word;
    else runs.push({ text: between, isNew: false }, { text: word, isNew: was < 0 });
    end = index + word.length;
  }
  return [...runs, { text: after.slice(end), isNew: false }];
}

export const newPhrases = (before, after) => changes(before, after).filter((run) => run.isNew).map((run) => run.text);

// Whether, somewhere, more words were taken out than were put in their place.
export function losesWords(before, after) {
  const [old, now] = compare(before, after);
  let next = 0;
  for (const { was } of [...now, { was: old.length }]) {
    if (was > next) return true;
    next = was < 0 ? next + 1 : was + 1;
  }
  return false;
}

// Where the word at `index` of `before` is in `after`. If it has gone, the next word that is left stands in for it.
export function positionIn(before, after, index) {
  if (after.startsWith(before.slice(0, index + 1))) return index;
  const [old, now] = compare(before, after);
  const kept = now.find(({ was }) => was >= 0 && old[was].index + old[was].word.length > index);
  return kept ? kept.index + Math.max(0, index - old[kept.was].index) : Math.max(0, Math.min(index, after.length - 1));
}
