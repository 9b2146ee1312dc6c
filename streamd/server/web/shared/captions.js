// A transcript on the page: a paragraph for each final, in order, and then the open segment.

import { $, element } from "./common.js";
import { Scroller } from "./scroller.js";
import { changes, direction } from "./text.js";
import { closes, speakerOf } from "./voices.js";

const NO_PARTIAL = { text: "", stable: "" };

function noteOf({ hole, start, end }) {
  return hole === "audio" ? `${Math.max(1, Math.round(end - start))} s of audio were lost here.` : "Captions were lost here.";
}

// A mark's paragraph holds a note in place of text. The style sheet shows a run of lost captions as one note.
function write(paragraph, caption, parts = [caption.text]) {
  const [text, language] = caption.hole ? [noteOf(caption), "en"] : [caption.text, caption.language];
  paragraph.lastElementChild.replaceChildren(...(caption.hole ? [text] : parts));
  if (caption.hole) paragraph.dataset.hole = caption.hole;
  else delete paragraph.dataset.hole;
  return Object.assign(paragraph, { lang: language ?? "", dir: direction(text, language), hidden: !text });
}

function label(paragraph, name) {
  const [present, text] = [paragraph.childElementCount > 1 ? paragraph.firstElementChild : null, name && `${name}: `];
  if ((present?.textContent ?? "") === text) return;
  present?.remove();
  if (name) paragraph.prepend(element("b", { className: "who" }, element("bdi", {}, name), ": "));
}

export class Captions {
  scroller = new Scroller($("captions"), $("lines"), $("latest"));
  onchange = () => {}; // It is called when a final or a name has changed.
  #paragraphs = new Map(); // The key is the segment. A removed caption is a hidden paragraph.
  #captions = new WeakMap(); // This holds what each paragraph shows.
  #names = {};
  #open = element("p", { hidden: true }, element("span", {}));

  constructor() {
    this.#open.setAttribute("aria-hidden", "true");
    this.#captions.set(this.#open, NO_PARTIAL);
    $("lines").append(this.#open);
  }

  // The oldest segment on the page, or null.
  get first() {
    return this.#paragraphs.size ? Number($("lines").querySelector("[data-segment]").dataset.segment) : null;
  }

  get count() {
    return this.#paragraphs.size;
  }

  get names() {
    return this.#names;
  }

  // Every final on the page, in order.
  get finals() {
    return [...$("lines").children].slice(0, -1).map((paragraph) => this.#captions.get(paragraph));
  }

  get(segment) {
    return this.#captions.get(this.#paragraphs.get(segment));
  }

  speakerOf(caption) {
    return speakerOf(caption, this.#names);
  }

  setNames(names) {
    this.#change(() => (this.#names = names));
  }

  showPartial(partial = NO_PARTIAL) {
    if (partial.speaker_name === this.#captions.get(this.#open).speaker_name) this.scroller.change(() => this.#writeOpen(partial));
    else this.#change(() => this.#writeOpen(partial));
  }

  // The final takes the place of the open sentence, if it ends that, or of the paragraph that `standIn` gave for it.
  add(final, standIn) {
    if (this.#paragraphs.has(final.segment)) return this.revise(final);
    const next = $("lines").querySelector(".unconfirmed") ?? this.#open;
    this.#insert(this.#paragraph(final), next, standIn ?? (closes(final, this.#captions.get(this.#open)) ? this.#open : null));
  }

  // Shows a final that has no place in the room yet, and returns its paragraph.
  standIn(final) {
    const paragraph = write(element("p", { className: "unconfirmed" }, element("span", {})), final);
    this.#captions.set(paragraph, { ...final });
    this.#insert(paragraph, this.#open, this.#open);
    return paragraph;
  }

  addOlder(finals) {
    if (finals.length) this.#change(() => $("lines").prepend(...finals.map((final) => this.#paragraph(final))));
  }

  revise(revision) {
    const [paragraph, before] = [this.#paragraphs.get(revision.segment), this.get(revision.segment)];
    if (!paragraph) return;
    this.#change(() => {
      // `by` stays the author of the text when only the voice changes.
      this.#captions.set(paragraph, { ...revision, by: before.text === revision.text ? before.by : revision.by });
      if (before.text === revision.text && before.hole === revision.hole) return;
      const runs = changes(before.text, revision.text);
      write(paragraph, revision, runs.map((run) => (run.isNew ? element("span", { className: "revised" }, run.text) : run.text)));
    });
  }

  // The rest go in one step, because the browser lays the page out again after each.
  keepNewest(count) {
    if (this.count <= count) return;
    const older = [...$("lines").children].slice(0, this.count - count);
    this.#change(() => {
      for (const paragraph of older) {
        this.#paragraphs.delete(Number(paragraph.dataset.segment));
        paragraph.remove();
      }
    });
  }

  clear() {
    this.scroller.follow();
    this.#change(() => {
      this.#paragraphs.clear();
      this.#names = {};
      $("lines").replaceChildren(this.#open);
      this.#writeOpen(NO_PARTIAL);
    });
  }

  #insert(paragraph, next, replaced) {
    // The language chooses between Chinese and Japanese letterforms.
    this.#open.lang = this.#captions.get(paragraph).language || this.#open.lang;
    const mutate = () => {
      next.before(paragraph);
      if (replaced === this.#open) this.#writeOpen(NO_PARTIAL);
      else replaced?.remove();
    };
    this.#change(mutate, new Map(replaced ? [[replaced, paragraph]] : []));
  }

  #writeOpen(partial) {
    this.#captions.set(this.#open, partial);
    const guess = element("span", { className: "tentative" }, partial.text.slice(partial.stable.length));
    write(this.#open, { text: partial.text, language: this.#open.lang }, [partial.stable, guess]);
  }

  // A name stands where its turn begins, and a model's where it takes over. Any change may move those.
  #change(mutate, heirs) {
    this.scroller.change(() => {
      mutate();
      let [previous, previousModel] = ["", ""];
      for (const paragraph of $("lines").children) {
        const caption = this.#captions.get(paragraph);
        const name = caption.text ? this.speakerOf(caption) : "";
        label(paragraph, name === previous ? "" : name);
        if (paragraph.hidden) continue;
        const model = caption.model?.split("/").at(-1) ?? "";
        if ((paragraph.dataset.model ?? "") !== model) paragraph.dataset.model = model;
        paragraph.classList.toggle("new-model", Boolean(model) && model !== previousModel);
        [previous, previousModel] = [name, model || previousModel];
      }
    }, heirs);
    this.onchange();
  }

  #paragraph(caption) {
    const paragraph = write(element("p", { className: caption.added ? "added" : "" }, element("span", {})), caption);
    paragraph.dataset.segment = caption.segment;
    this.#paragraphs.set(caption.segment, paragraph);
    this.#captions.set(paragraph, { ...caption });
    return paragraph;
  }
}
