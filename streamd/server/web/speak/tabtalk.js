// A talk with no room, which only this tab keeps. Its times, segments and voices run on from one stream to the next.

import { tabMemory } from "../shared/memory.js";
import { explain } from "../shared/notices.js";

const NOT_KEPT = "The browser cannot keep this talk across a reload. Download it before you leave the page.";
const DONE = { problem: "" };

const rounded = (seconds) => Math.round(1000 * seconds) / 1000;

export class TabTalk {
  room = "";
  #captions;
  #listener;
  #stream = null; // It has what turns the present stream's numbers into the talk's.
  #partial = null;

  constructor(captions, listener) {
    [this.#captions, this.#listener] = [captions, listener];
    captions.addOlder(JSON.parse(tabMemory.get("finals") ?? "[]"));
    captions.setNames(JSON.parse(tabMemory.get("voices") ?? "{}"));
  }

  take(event) {
    this.#stream ??= this.#newStream();
    const known = (segment) => this.#captions.get(this.#stream.segments.get(Number(segment)));
    if (event.type === "partial") {
      this.#partial = event;
      this.#captions.showPartial(event);
    } else if (event.type === "final") {
      this.#stream.segments.set(event.segment, this.#captions.count);
      this.#addSpoken(event);
    } else if (event.type === "revision" && known(event.segment)) {
      const { text, words, model } = this.#placed(event);
      if (known(event.segment).by !== "editor") this.#revise(known(event.segment), { text, words, model, by: "model" });
    } else if (event.type === "speakers") {
      for (const [segment, speaker] of Object.entries(event.segments)) {
        if (known(segment) && !known(segment).moved) this.#revise(known(segment), { speaker: this.#stream.firstVoice + speaker });
      }
    } else if (event.type === "closed") {
      this.close();
    }
  }

  async correct(segment, { text, speaker }) {
    const caption = this.#captions.get(segment);
    if (text !== undefined) this.#listener.corrected(caption.text, text);
    this.#revise(caption, { ...(text !== undefined && { text, words: [], by: "editor" }), ...(speaker !== undefined && { speaker, moved: true }) });
    return DONE;
  }

  async add(text) {
    const at = Date.now() / 1000;
    const start = this.#stream ? rounded(this.#stream.offsetS + at - this.#stream.beganAt) : this.#end();
    this.#add({ text, start, end: start, at, language: "", words: [], added: true });
    return DONE;
  }

  async name(speaker, name) {
    this.#captions.setNames({ ...this.#captions.names, [speaker]: name });
    this.#store();
    return DONE;
  }

  forget() {
    this.#captions.clear();
    this.#store();
  }

  // Nothing else holds the words of a sentence that was cut short.
  close() {
    if (this.#partial?.text) {
      const { text, audio_end: end } = this.#partial;
      this.#addSpoken({ text, start: Math.min(end, Math.max(0, this.#end() - this.#stream.offsetS)), end, language: "", words: [] });
    }
    this.#stream = null;
  }

  #end() {
    return this.#captions.finals.reduce((end, final) => Math.max(end, final.end), 0);
  }

  // A new stream knows none of the earlier voices, so it gets new numbers.
  #newStream() {
    const firstVoice = this.#captions.finals.reduce((first, final) => Math.max(first, (final.speaker ?? -1) + 1), 0);
    return { offsetS: this.#end(), beganAt: Date.now() / 1000, firstVoice, segments: new Map() };
  }

  #placed(event) {
    const { offsetS, firstVoice, beganAt } = this.#stream;
    const shifted = (part) => {
      const speaker = part.speaker == null ? undefined : firstVoice + part.speaker;
      return { ...part, start: rounded(offsetS + part.start), end: rounded(offsetS + part.end), speaker };
    };
    return { ...shifted(event), words: event.words.map(shifted), at: rounded(beganAt + event.start) };
  }

  #addSpoken(final) {
    this.#partial = null;
    this.#add(this.#placed(final));
  }

  #add(final) {
    this.#captions.add({ ...final, type: "final", segment: this.#captions.count });
    this.#store();
  }

  #revise(caption, change) {
    this.#captions.revise({ ...caption, ...change });
    this.#store();
  }

  #store() {
    const isKept = tabMemory.set("finals", JSON.stringify(this.#captions.finals)) && tabMemory.set("voices", JSON.stringify(this.#captions.names));
    explain("tab", isKept ? "" : NOT_KEPT);
  }
}
