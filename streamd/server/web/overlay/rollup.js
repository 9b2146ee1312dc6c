// Roll-up captions. Text moves up by whole lines, and a line stays as long as the words behind it can wait.

import { $, element } from "../shared/common.js";
import { direction } from "../shared/text.js";
import { GONE, SEEN, UNSEEN } from "./words.js";

const LINE_MS = 1200; // A line stays at least this long. The time is shared among the lines that wait behind it.
const WORD_MS = 500; // A word that has only just joined the top line stays this long.
const LEAST_MS = 250;
const HURRY_MS = 100; // A line makes way this long before the words behind it are due.
const [ROLL_MS, FADE_MS] = [180, 300];

const box = $("box");
const text = $("text");

export class RollUp {
  #script;
  #hideMs;
  #shownAt = []; // When each line in the window first had text there.
  #topLine = { text: "", changedAt: 0 };
  #timer;

  constructor(script, hideMs) {
    [this.#script, this.#hideMs] = [script, hideMs];
  }

  // Call this whenever the script or the window has changed.
  update() {
    clearTimeout(this.#timer);
    const now = performance.now();
    const lines = this.#layOut();
    const room = Number(box.style.getPropertyValue("--lines"));
    const [shown, waiting] = [lines.slice(0, room), lines.slice(room)];
    for (const { word, isOmission } of shown.flat()) {
      if (!isOmission) word.state = SEEN;
    }
    this.#shownAt = shown.map((_, line) => this.#shownAt[line] ?? now);
    const topLine = (lines[0] ?? []).filter(({ word }) => !word.isGuess).map((piece) => piece.text).join("").trim();
    if (topLine !== this.#topLine.text) this.#topLine = { text: topLine, changedAt: now };
    if (waiting.length) this.#timer = setTimeout(() => this.#roll(lines[0]), this.#leavesAt(lines, waiting) - now);
    else if (this.#hideMs && lines.length) this.#timer = setTimeout(() => this.#fade(), this.#hideMs);
  }

  clear() {
    this.#script.retire();
    text.dataset.gone = "";
    this.update();
  }

  // Gives the pieces of each line. One that is broken over two lines counts as the second's.
  #layOut() {
    const pieces = this.#script.pieces();
    const spans = pieces.map((piece) => element("span", { className: piece.isName ? "who" : piece.word.isGuess ? "tentative" : "" }, piece.text));
    text.replaceChildren(...spans);
    text.dir = direction(text.textContent, text.lang);
    box.toggleAttribute("data-shown", pieces.length > 0);
    const [top, lineHeight] = [text.getBoundingClientRect().top, parseFloat(getComputedStyle(text).lineHeight)];
    const lines = [];
    spans.forEach((span, index) => {
      const last = [...span.getClientRects()].findLast((each) => each.width) ?? span.getBoundingClientRect();
      (lines[Math.max(0, Math.floor((last.top + last.height / 2 - top) / lineHeight))] ??= []).push(pieces[index]);
    });
    // A word that is longer than a line must still leave with the top one.
    if (lines.length && !lines[0]) lines[0] = lines.find(Boolean).slice(0, 1);
    return Array.from(lines, (line) => line ?? []);
  }

  #leavesAt(lines, waiting) {
    const [now, shownAt] = [performance.now(), this.#shownAt[0]];
    const lineRead = shownAt + Math.max(LEAST_MS, LINE_MS / waiting.length);
    const wordRead = this.#topLine.changedAt + Math.max(LEAST_MS, WORD_MS / waiting.length);
    // A guess may be withdrawn, and other words take its place. So a line waits until lasting text has filled it.
    const isFilled = lines.slice(0, 2).flat().slice(0, lines[0].length + 1).every(({ word }) => !word.isGuess);
    const dues = waiting.map((line, ahead) => {
      const due = Math.min(...line.map(({ word }) => (word.state === UNSEEN && word.due >= now ? word.due : Infinity)));
      return due - HURRY_MS - ahead * LEAST_MS;
    });
    const read = isFilled ? Math.max(lineRead, wordRead) : shownAt + Math.max(this.#hideMs, 5 * LINE_MS);
    return Math.max(shownAt + LEAST_MS, Math.min(read, ...dues));
  }

  // The line is gone at once. The style sheet draws its text above the others while they slide up.
  #roll(line) {
    for (const { word } of line) word.state = GONE;
    this.#shownAt.shift();
    text.dataset.gone = line.map((piece) => piece.text).join("");
    text.animate({ transform: [`translateY(${getComputedStyle(text).lineHeight})`, "none"] }, { duration: ROLL_MS, easing: "ease-out" });
    this.update();
  }

  #fade() {
    box.removeAttribute("data-shown");
    this.#script.retire();
    this.#timer = setTimeout(() => this.clear(), FADE_MS);
  }
}
