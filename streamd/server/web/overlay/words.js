// A word on the overlay is { text, index, state, due, isGuess }. It must first appear by its `due` time or never, and
// once it has left it stays gone, whatever newer text comes. Times are those of performance.now().

import { matches, wordsOf } from "../shared/text.js";

export const [UNSEEN, SEEN, GONE] = ["unseen", "seen", "gone"];
export const UNSPACED = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}]/u;

// The text, cut where a line may break.
export function cut(text) {
  const starts = wordsOf(text).flatMap(({ word, index }) => {
    if (UNSPACED.test(word)) return Array.from(word.matchAll(/./gu), (found) => index + found.index);
    return [index - (text.slice(0, index).match(/\s([^\s\p{L}\p{N}]*)$/u)?.[1].length ?? 0)];
  });
  const bounds = text ? [0, ...starts.slice(1), text.length] : [];
  return bounds.slice(1).map((end, place) => ({ text: text.slice(bounds[place], end), index: bounds[place] }));
}

export const bare = (word) => word.text.replace(/[^\p{L}\p{M}\p{N}]/gu, "").toLowerCase();
export const isLive = (word) => word.state === SEEN || (word.state === UNSEEN && word.due >= performance.now());

// How `old` became `words`, as steps of { before, removed, added, was, word }. Each but the last ends in a word that
// stayed, which is `was` in the one text and `word` in the other. `before` is the `was` of the step before.
export function steps(old, words) {
  let [oldFrom, from] = [0, 0];
  return [...matches(old.map(bare), words.map(bare)), old.length].flatMap((oldPlace, place) => {
    if (oldPlace < 0) return [];
    const step = { removed: old.slice(oldFrom, oldPlace), added: words.slice(from, place), was: old[oldPlace], word: words[place], before: old[oldFrom - 1] };
    [oldFrom, from] = [oldPlace + 1, place + 1];
    return [step];
  });
}

// The words of a newer text take over the states of the older one's. `dueOf(word, was)` chooses between their times.
// A guess that is on air stays there if its replacement has come too late.
export function inherit(words, old, dueOf) {
  return steps(old, words).flatMap(({ removed, added, was, word, before }) => {
    const replacing = word ? added : added.slice(0, removed.length);
    replacing.forEach((each, place) => {
      const like = removed[place] ?? removed.at(-1) ?? before ?? was;
      Object.assign(each, { due: dueOf(each, like), state: like.state === GONE && !like.isGuess ? GONE : UNSEEN });
    });
    if (word) Object.assign(word, { due: dueOf(word, was), state: was.state });
    const isTooLate = replacing.length && !replacing.every(isLive) && removed.length && removed.every((each) => each.state === SEEN);
    const kept = removed.slice(0, word ? undefined : replacing.length).map((each) => ({ ...each, text: UNSPACED.test(each.text) ? each.text : `${each.text.trimEnd()} `, isGuess: replacing[0]?.isGuess }));
    return [...(isTooLate ? kept : replacing), ...added.slice(replacing.length), ...(word ? [word] : [])];
  });
}

// New words go on air only in the place of words that are on air, or right beside those.
export function corrected(old, words) {
  for (const { removed, added, was, word, before } of steps(old, words)) {
    const around = removed.length ? removed : [before ?? was].filter(Boolean);
    const offAir = around.some(isLive) ? around.findIndex(isLive) : added.length;
    const unaired = around.some((each) => each.state === GONE) ? { state: GONE } : { state: UNSEEN, due: -Infinity };
    added.forEach((each, place) => Object.assign(each, place < offAir ? unaired : { state: SEEN }));
    if (word) Object.assign(word, { state: was.state, due: was.due });
  }
  return words;
}
