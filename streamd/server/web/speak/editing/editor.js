// Picks a caption with the arrow keys or the pointer, corrects it or moves it to another voice, and adds captions.

import { $ } from "../../shared/common.js";
import { explain, remark } from "../../shared/notices.js";
import { voicesOf } from "./voicelist.js";
import { numbered } from "../../shared/voices.js";

const UNSAVED = "Save or cancel what you have typed first.";

export class Editor {
  #captions;
  #talk;
  #picked = null; // It is null while a caption is being added.
  #wasFollowing = false;
  #original = { text: "", speaker: "" };
  #wasJustOpened = false;
  #isSaving = false;

  // `talk()` gives the talk on the page.
  constructor(captions, talk) {
    [this.#captions, this.#talk] = [captions, talk];
    $("captions").addEventListener("keydown", (event) => this.#browse(event));
    $("captions").addEventListener("click", ({ target }) => {
      const paragraph = target.closest("[data-segment]");
      if (!paragraph || !getSelection().isCollapsed) return;
      this.#wasJustOpened = true;
      if (paragraph === this.#picked || this.#pick(paragraph)) this.#open();
    });
    // The first half of a double click opens the editor, whose buttons may then lie under the second half.
    for (const type of ["mousedown", "click"]) addEventListener(type, (event) => this.#ignoreRepeat(event), true);
    $("editor").addEventListener("keydown", (event) => {
      if (event.isComposing) return; // These keys then belong to the input method.
      if (event.key === "Escape") this.#leave();
      if (event.key === "Enter" && event.target.matches("textarea, select")) {
        event.preventDefault();
        this.#save($("correction").value);
      }
    });
    $("save").addEventListener("click", () => this.#save($("correction").value));
    $("remove").addEventListener("click", () => this.#save(""));
    $("cancel").addEventListener("click", () => this.#leave());
    $("add").addEventListener("click", () => this.#openEmpty());
  }

  // The captions on the page are about to be replaced.
  reset() {
    this.#unpick();
    explain("editor", "");
  }

  get #caption() {
    return this.#picked && this.#captions.get(Number(this.#picked.dataset.segment));
  }

  #ignoreRepeat(event) {
    if (event.detail <= 1) this.#wasJustOpened = false;
    if (!this.#wasJustOpened) return;
    event.preventDefault();
    event.stopPropagation();
  }

  #browse(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key === "ArrowUp" || event.key === "ArrowDown") {
      const all = [...$("lines").querySelectorAll("[data-segment]")].filter((each) => each.offsetParent);
      const index = all.indexOf(this.#picked);
      const step = event.key === "ArrowUp" ? -1 : 1;
      const next = index < 0 ? all.at(-1) : all[index + step];
      if (next) this.#pick(next);
    } else if (event.key === "Enter" && this.#picked) {
      this.#open();
    } else if (event.key === "+") {
      this.#openEmpty();
    } else if (/^[1-9]$/.test(event.key) && this.#picked && $("editor").hidden && voicesOf(this.#captions).size) {
      this.#store(this.#caption.segment, { speaker: event.key - 1 });
    } else if (event.key === "Escape" || (event.key === "End" && !this.#holdsTyping())) {
      this.#wasFollowing = true;
      this.#leave();
    } else {
      return;
    }
    event.preventDefault();
  }

  // If it does, it says so and takes the focus back.
  #holdsTyping() {
    if ($("editor").hidden || $("correction").value === this.#original.text) return false;
    explain("typing", UNSAVED);
    $("correction").focus();
    return true;
  }

  // Returns whether it was picked.
  #pick(paragraph) {
    if (this.#holdsTyping()) return false;
    if (!this.#picked) this.#wasFollowing = this.#captions.scroller.isFollowing;
    this.#unpick();
    this.#picked = paragraph;
    paragraph.classList.add("picked");
    paragraph.tabIndex = -1;
    paragraph.focus({ preventScroll: true });
    this.#captions.scroller.hold(paragraph);
    return true;
  }

  #unpick() {
    this.#picked?.classList.remove("picked");
    this.#picked = null;
    $("editor").hidden = true;
    explain("typing", "");
  }

  #openEmpty() {
    if (this.#holdsTyping()) return;
    this.#wasFollowing = true;
    this.#leave();
    this.#open();
  }

  #open() {
    if ($("editor").hidden) {
      const { text = "", speaker = "" } = this.#caption ?? {};
      this.#original = { text, speaker: String(speaker) };
      Object.assign($("correction"), { value: text, lang: this.#picked?.lang ?? "", dir: this.#picked?.dir ?? "auto" });
      $("editing").textContent = this.#picked ? "Correct this caption" : "Add a caption, such as [applause] or a question from the floor";
      $("remove").hidden = !this.#picked;
      this.#listVoices();
      $("editor").hidden = false;
      if (this.#picked) this.#captions.scroller.hold(this.#picked);
    }
    $("correction").focus();
  }

  #listVoices() {
    const [voices, names] = [[...voicesOf(this.#captions).keys()], this.#captions.names];
    const options = voices.map((speaker) => new Option(names[speaker] ? `${names[speaker]} (${speaker + 1})` : numbered(speaker), speaker));
    if (!this.#original.speaker) options.unshift(new Option("Nobody", ""));
    $("voice").replaceChildren(...options, new Option("Someone new", Math.max(-1, ...voices) + 1));
    $("voice").value = this.#original.speaker;
    $("voice").hidden = !this.#picked || !voices.length;
  }

  #leave() {
    this.#unpick();
    $("captions").focus({ preventScroll: true });
    if (this.#wasFollowing) this.#captions.scroller.follow();
  }

  // The editor stays open until the correction is stored, so that a failure loses no typing.
  async #save(typed) {
    if (this.#isSaving) return;
    const [paragraph, text] = [this.#picked, typed.trim().replace(/\s*\n\s*/g, " ")];
    this.#isSaving = true;
    const isStored = await (paragraph ? this.#correct(this.#caption, text) : this.#add(text));
    this.#isSaving = false;
    if (isStored && paragraph === this.#picked) this.#leave();
  }

  async #add(text) {
    const { problem } = text ? await this.#talk().add(text) : {};
    explain("editor", problem ? `The caption was not added. ${problem}` : "");
    return !problem;
  }

  async #correct({ segment, text: shown, by }, text) {
    // A person's text may replace the second pass's unseen, but never another person's.
    const was = by === "model" ? shown : this.#original.text;
    const change = text === this.#original.text ? {} : { text, was };
    if ($("voice").value !== this.#original.speaker) change.speaker = Number($("voice").value);
    if (Object.keys(change).length && !(await this.#store(segment, change))) return false;
    const actions = { Undo: () => this.#store(segment, { text: was, was: "" }), OK: () => explain("editor", "") };
    if (change.text === "") explain("editor", "The caption was removed.", actions);
    return true;
  }

  async #store(segment, change) {
    const { problem, present } = await this.#talk().correct(segment, change);
    if (present === undefined) {
      explain("editor", problem && `The correction was not saved. ${problem}`);
    } else if (this.#caption?.segment === segment && !$("editor").hidden) {
      this.#original.text = present;
      explain("typing", `Not saved: ${changedTo(present)} Save again to replace that with yours, or cancel to keep it.`);
    } else {
      remark("editor", `Nothing was changed: ${changedTo(present)}`);
    }
    return !problem;
  }
}

function changedTo(text) {
  return text ? `someone else has changed this caption to “${text}”.` : "someone else has removed this caption.";
}
