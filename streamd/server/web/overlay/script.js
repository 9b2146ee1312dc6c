// What may be on air: the finals that still have live words, and then the open sentence.

import { closes, speakerOf } from "../shared/voices.js";
import { bare, corrected, cut, GONE, inherit, isLive, steps, UNSEEN, UNSPACED } from "./words.js";

// A partial has no word times. Its newest word began at most this long before its audio ends, and each earlier one is
// taken to have lasted as long as a slow speaker's does.
const [NEWEST_MS, WORD_MS, CHARACTER_MS] = [1000, 600, 300];
const MARGIN_MS = 200; // This allows for the quickest message's own way here, and for a frame.
// A full-width mark carries its own space. After anything else, even in Chinese, a space parts two captions.
const SPACED_MARK = /[、。！，：；？」』）]$/;

export class Script {
  names = {};
  #patienceMs;
  #showsGuesses;
  #passages = []; // Each is { caption, words, label }, and all but the open one are finals.
  #open = null;
  #others = new Map(); // These are the open passages of microphones that viewers are not being shown.
  #leftOver = []; // A final may leave the last words of its partial to the next segment.
  #previous = null; // This is the last caption that has rolled off.
  #heardUntil = new Map(); // For each microphone, later words were not said much before this.

  constructor(lateMs, showsGuesses) {
    [this.#patienceMs, this.#showsGuesses] = [lateMs - MARGIN_MS, showsGuesses];
  }

  // `endsAt` is when the partial's newest audio was spoken.
  partial(caption, endsAt) {
    const mic = caption.speaker_name;
    if (this.#open && this.#open.caption.speaker_name !== mic) this.#others.set(this.#open.caption.speaker_name, this.#open);
    const words = cut(caption.text);
    let saidAt = endsAt - NEWEST_MS;
    for (const word of [...words].reverse()) {
      const isStable = word.index + word.text.trimEnd().length <= caption.stable.length;
      Object.assign(word, { state: UNSEEN, isGuess: !isStable, due: Math.max(saidAt, this.#heardUntil.get(mic) ?? -Infinity) + this.#patienceMs });
      saidAt -= UNSPACED.test(word.text) ? CHARACTER_MS : WORD_MS;
    }
    const old = this.#takeOpen(mic, words);
    this.#open = { caption, words: inherit(words, old.words, (_, was) => was.due), label: old.label };
    this.#heardUntil.set(mic, endsAt - NEWEST_MS);
    // Whoever asks for no guesses has chosen to wait, so a word that came in time does not age while it settles.
    for (const word of this.#open.words.filter((each) => !this.#showsGuesses && each.isGuess && isLive(each))) {
      Object.assign(word, { due: endsAt - NEWEST_MS + this.#patienceMs, hasWaited: true });
    }
  }

  // `timeOf(seconds)` says when a time of the final was spoken. `byItsEnd` gives all its words the time of its end.
  final(caption, timeOf, byItsEnd) {
    const words = cut(caption.text);
    let from = 0;
    const timed = (caption.words ?? []).map(({ word, start }) => {
      const index = Math.max(from, caption.text.indexOf(word, from));
      from = index + word.length;
      return { index, start };
    });
    for (const word of words) {
      const start = timed.findLast((each) => each.index < word.index + word.text.trimEnd().length)?.start ?? caption.start;
      Object.assign(word, { state: UNSEEN, due: timeOf(byItsEnd ? caption.end : start) + this.#patienceMs });
    }
    if (!closes(caption, {})) return this.#passages.push({ caption, words, label: { state: UNSEEN } });
    const old = this.#takeOpen(caption.mic, words);
    // The final's own times are better than a partial's, but must not put words in front of those that are being read.
    const skipped = old.words.slice(0, Math.max(0, old.words.findIndex((word) => word.state !== UNSEEN)));
    const dueOf = (word, was) => (was.hasWaited || (skipped.includes(was) && bare(was) === bare(word)) ? was.due : word.due);
    const { removed, added } = steps(old.words, words).at(-1);
    this.#passages.push({ caption, words: inherit(words, old.words, dueOf), label: old.label });
    this.#leftOver = removed.slice(added.length);
    if (words.length) this.#heardUntil.set(caption.mic, timeOf(caption.end));
  }

  // Returns whether the caption is on air. Only a correction changes its words, and only those that are on air.
  revise(revision) {
    if (this.#previous?.segment === revision.segment) this.#previous = revision;
    const passage = this.#passages.find((each) => each.caption.segment === revision.segment);
    if (!passage) return false;
    if (revision.by === "editor" && revision.text !== passage.caption.text) passage.words = corrected(passage.words, cut(revision.text));
    passage.caption = revision;
    return true;
  }

  dropPartials() {
    [this.#open, this.#leftOver] = [null, []];
    this.#others.clear();
  }

  // Everything leaves the air. An open sentence goes on from its next word.
  retire() {
    for (const word of this.#open?.words ?? []) word.state = GONE;
    if (this.#open) this.#open.label = { state: UNSEEN };
    [this.#passages, this.#previous] = [[], null];
  }

  // What to lay out, as { text, word }, and `isName` where a turn begins. The caller sets each `word.state`.
  pieces() {
    while (this.#passages.length && !this.#passages[0].words.some(isLive)) {
      const { caption, words } = this.#passages.shift();
      if (words.some((word) => word.state === GONE)) this.#previous = caption;
    }
    let previous = this.#previous && speakerOf(this.#previous, this.names);
    return [...this.#passages, ...(this.#open ? [this.#open] : [])].flatMap(({ caption, words, label }) => {
      const pieces = piecesOf(words.filter((word) => this.#showsGuesses || !word.isGuess));
      if (!pieces.length) return [];
      const name = speakerOf(caption, this.names);
      if (name && name !== previous && label.state !== GONE) pieces.unshift({ text: `>> ${name}: `, word: label, isName: true });
      previous = name;
      return pieces;
    });
  }

  #takeOpen(mic, words) {
    const isShown = this.#open && this.#open.caption.speaker_name === mic;
    const old = isShown ? this.#open : this.#others.get(mic);
    const goesOn = 2 * (steps(this.#leftOver, words).length - 1) >= this.#leftOver.length;
    const fresh = { words: goesOn ? this.#leftOver : [], label: { state: UNSEEN } };
    if (isShown) this.#open = null;
    this.#others.delete(mic);
    this.#leftOver = [];
    return old ?? fresh;
  }
}

// An ellipsis stands for words that came too late, so that those around them do not read as one sentence.
function piecesOf(words) {
  const rest = words.slice(words.findLastIndex((word) => word.state === GONE) + 1);
  const live = rest.map(isLive);
  if (!live.includes(true)) return [];
  const pieces = rest.flatMap((word, place) => {
    if (live[place]) return [{ text: word.text, word }];
    return live[place + 1] === false ? [] : [{ text: "… ", word, isOmission: true }];
  });
  if (!SPACED_MARK.test(pieces.at(-1).text)) pieces.at(-1).text = `${pieces.at(-1).text.trimEnd()} `;
  return pieces;
}
