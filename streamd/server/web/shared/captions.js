// A transcript on the page: a paragraph for each final, in order, and then the open segment.

import { $, element } from "./common.js";
import { Scroller } from "./scroller.js";
import { changes, direction } from "./text.js";

function write(paragraph, text, language) {
  Object.assign(paragraph, { lang: language ?? "", dir: direction(text, language), hidden: !text });
  return paragraph;
}

function noteOf({ hole, start, end }) {
  return hole === "audio" ? `${Math.max(1, Math.round(end - start))} s of audio were lost here.` : "Captions were lost here.";
}

// A mark's paragraph holds a note in place of text. The style sheet shows a run of lost captions as one note.
function mark(paragraph, caption) {
  paragraph.toggleAttribute("data-hole", Boolean(caption.hole));
  if (!caption.hole) return paragraph;
  paragraph.dataset.hole = caption.hole;
  paragraph.textContent = noteOf(caption);
  return write(paragraph, paragraph.textContent, "en");
}

export class Captions {
  scroller = new Scroller($("captions"), $("lines"), $("latest"));
  #paragraphs = new Map(); // The key is the segment. A removed caption is a hidden paragraph.
  #first = null;
  #stable = element("span", {});
  #tentative = element("span", { className: "tentative" });
  #open = element("p", { hidden: true }, this.#stable, this.#tentative);

  constructor() {
    this.#open.setAttribute("aria-hidden", "true");
    $("lines").append(this.#open);
  }

  // The oldest segment on the page, or null.
  get first() {
    return this.#first;
  }

  get count() {
    return this.#paragraphs.size;
  }

  textOf(segment) {
    const paragraph = this.#paragraphs.get(segment);
    return paragraph?.dataset.hole ? "" : paragraph?.textContent;
  }

  showPartial({ text, stable } = { text: "", stable: "" }) {
    this.scroller.change(() => {
      this.#stable.textContent = stable;
      this.#tentative.textContent = text.slice(stable.length);
      write(this.#open, text, this.#open.lang);
    });
  }

  add(final) {
    if (this.#paragraphs.has(final.segment)) return this.revise(final);
    this.#first ??= final.segment;
    this.#open.lang = final.language || this.#open.lang; // The language chooses between Chinese and Japanese letterforms.
    const next = $("lines").querySelector(".unconfirmed") ?? this.#open;
    this.scroller.change(() => next.before(this.#paragraph(final)));
  }

  addOlder(finals) {
    if (!finals.length) return;
    this.#first = finals[0].segment;
    this.scroller.change(() => $("lines").prepend(...finals.map((final) => this.#paragraph(final))));
  }

  // A final that has no place in the room yet. Returns a function that takes it away.
  addUnconfirmed({ text, language }) {
    const paragraph = write(element("p", { className: "unconfirmed" }, text), text, language);
    this.scroller.change(() => this.#open.before(paragraph));
    return () => this.scroller.change(() => paragraph.remove());
  }

  revise(caption) {
    const { segment, text, language } = caption;
    const paragraph = this.#paragraphs.get(segment);
    if (!paragraph || (this.textOf(segment) === text && paragraph.dataset.hole === caption.hole)) return;
    const runs = changes(this.textOf(segment), text);
    this.scroller.change(() => {
      paragraph.replaceChildren(...runs.map((run) => (run.isNew ? element("span", { className: "revised" }, run.text) : run.text)));
      mark(write(paragraph, text, language), caption);
    });
  }

  dropOldest() {
    const last = this.#paragraphs.get(this.#first);
    this.#paragraphs.delete(this.#first);
    this.scroller.change(() => {
      while (last.isConnected) $("lines").firstElementChild.remove();
    });
    this.#first = Number($("lines").querySelector("[data-segment]").dataset.segment);
  }

  clear() {
    this.#paragraphs.clear();
    this.#first = null;
    $("lines").replaceChildren(this.#open);
    this.scroller.follow();
    this.showPartial();
  }

  #paragraph(caption) {
    const { segment, text, language } = caption;
    const paragraph = mark(write(element("p", {}, text), text, language), caption);
    paragraph.dataset.segment = segment;
    this.#paragraphs.set(segment, paragraph);
    return paragraph;
  }
}
