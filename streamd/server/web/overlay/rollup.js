// Roll-up captions. Text moves up by whole lines, and no line leaves before it could be read.

import { $ } from "../shared/common.js";
import { direction } from "../shared/text.js";

const LINE_MS = 1200; // A line stays at least this long. The time is shared among the lines that wait behind it.
const WORD_MS = 500; // A word that has only just joined the top line stays this long.
const LEAST_MS = 250;
const FADE_MS = 300;
const TRIM_LINES = 12;
// A full-width mark carries its own space. After anything else, even in Chinese, a space parts two captions.
const SPACED_MARK = /[、。！，：；？」』）]$/;

const box = $("box");
const text = $("text");
const settled = $("settled").appendChild(new Text());
const stable = $("stable").appendChild(new Text());

export class RollUp {
  #lines;
  #lineHeight;
  #hideMs;
  #finals = [];
  #cut = 0; // How many of the finals' characters have been trimmed away.
  #rolled = 0; // How many lines are above the window.
  #shownAt = []; // When each line in the window first had text there.
  #topLine = { text: "", changedAt: 0 };
  #timer;

  constructor(lines, lineHeight, hideMs) {
    [this.#lines, this.#lineHeight, this.#hideMs] = [lines, lineHeight, hideMs];
  }

  showPartial(stableText, tentativeText) {
    stable.data = stableText;
    $("tentative").textContent = tentativeText;
    this.#update();
  }

  addFinal(final) {
    if (final.text) this.#finals.push({ segment: final.segment, text: final.text });
    text.lang = final.language || text.lang;
    this.#write();
    this.showPartial("", "");
  }

  correct(revision) {
    const final = this.#finals.find((each) => each.segment === revision.segment);
    if (!final) return;
    final.text = revision.text;
    if (final === this.#finals[0]) this.#cut = Math.min(this.#cut, spaced(final).length);
    this.#write();
    this.#rolled = Math.max(0, Math.min(this.#rolled, this.#lineCount() - 1));
    this.#place(false);
    this.#update();
  }

  clear() {
    clearTimeout(this.#timer);
    [this.#finals, this.#cut, this.#rolled, this.#shownAt] = [[], 0, 0, []];
    settled.data = stable.data = $("tentative").textContent = "";
    box.removeAttribute("data-shown");
    this.#place(false);
  }

  #write() {
    settled.data = this.#finals.map(spaced).join("").slice(this.#cut);
  }

  #lineCount() {
    return Math.round(text.offsetHeight / this.#lineHeight);
  }

  #place(smoothly) {
    text.toggleAttribute("data-rolling", smoothly);
    text.style.transform = `translateY(${-this.#rolled * this.#lineHeight}px)`;
    text.getBoundingClientRect(); // This applies the move now, so that a later roll does not animate it.
  }

  // Where `line` begins in the text that will not change. That is the text's length, if it ends before that line.
  #startOf(line) {
    const range = new Range();
    let [low, high] = [0, settled.length + stable.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      const [node, offset] = middle < settled.length ? [settled, middle] : [stable, middle - settled.length];
      range.setStart(node, offset);
      range.setEnd(node, offset + 1);
      const { top, height } = range.getClientRects()[0] ?? range.getBoundingClientRect();
      if (top + height / 2 - text.getBoundingClientRect().top < line * this.#lineHeight) low = middle + 1;
      else high = middle;
    }
    return low;
  }

  #update() {
    clearTimeout(this.#timer);
    text.dir = direction(text.textContent, text.lang);
    box.toggleAttribute("data-shown", Boolean(text.textContent));
    const now = performance.now();
    const below = this.#lineCount() - this.#rolled;
    while (this.#shownAt.length < Math.min(below, this.#lines)) this.#shownAt.push(now);

    const lasting = settled.data + stable.data;
    const end = this.#startOf(this.#rolled + 1);
    const topLine = lasting.slice(this.#startOf(this.#rolled), end).trim();
    if (topLine !== this.#topLine.text) this.#topLine = { text: topLine, changedAt: now };

    // A guess may be withdrawn, and other words take its place. So a line leaves only once lasting text has filled it.
    const waiting = below - this.#lines;
    if (waiting > 0 && end < lasting.length) {
      const lineDue = this.#shownAt[0] + Math.max(LEAST_MS, LINE_MS / waiting);
      const wordDue = this.#topLine.changedAt + Math.max(LEAST_MS, WORD_MS / waiting);
      this.#timer = setTimeout(() => this.#roll(), Math.max(lineDue, wordDue) - now);
    } else if (this.#hideMs) {
      this.#timer = setTimeout(() => this.#fade(), this.#hideMs);
    }
  }

  #roll() {
    if (this.#rolled >= TRIM_LINES) this.#trim();
    this.#rolled += 1;
    this.#shownAt.shift();
    this.#place(true);
    this.#update();
  }

  // Cutting at the start of a line leaves every later break where it was.
  #trim() {
    const start = this.#startOf(this.#rolled);
    if (start > settled.length) return;
    this.#cut += start;
    while (this.#finals.length && spaced(this.#finals[0]).length <= this.#cut) {
      this.#cut -= spaced(this.#finals.shift()).length;
    }
    this.#write();
    this.#rolled = 0;
    this.#place(false);
  }

  #fade() {
    box.removeAttribute("data-shown");
    this.#timer = setTimeout(() => this.clear(), FADE_MS);
  }
}

function spaced(final) {
  return !final.text || SPACED_MARK.test(final.text) ? final.text : `${final.text} `;
}
