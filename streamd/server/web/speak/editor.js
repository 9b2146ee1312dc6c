// Picks a caption with the arrow keys or the pointer, and corrects it.

import { $ } from "../shared/common.js";
import { explain } from "../shared/notices.js";

export class Editor {
  #scroller;
  #correct;
  #picked = null;
  #wasFollowing = false;
  #original = "";

  // `correct(segment, text)` gives a sentence that says what went wrong, or an empty one.
  constructor(scroller, correct) {
    [this.#scroller, this.#correct] = [scroller, correct];
    $("captions").addEventListener("keydown", (event) => this.#browse(event));
    $("captions").addEventListener("click", ({ target }) => {
      const paragraph = target.closest("[data-segment]");
      if (!paragraph || !getSelection().isCollapsed) return;
      this.#pick(paragraph);
      this.#open();
    });
    $("editor").addEventListener("keydown", (event) => {
      if (event.isComposing) return; // These keys then belong to the input method.
      if (event.key === "Escape") this.#leave();
      if (event.key === "Enter" && event.target === $("correction")) {
        event.preventDefault();
        this.#save($("correction").value);
      }
    });
    $("save").addEventListener("click", () => this.#save($("correction").value));
    $("remove").addEventListener("click", () => this.#save(""));
    $("cancel").addEventListener("click", () => this.#leave());
  }

  // The captions on the page are about to be replaced.
  reset() {
    this.#unpick();
    explain("editor", "");
  }

  #browse(event) {
    if (event.key === "ArrowUp" || event.key === "ArrowDown") {
      const all = [...$("lines").querySelectorAll("[data-segment]")].filter((each) => each.offsetParent);
      const index = all.indexOf(this.#picked);
      const step = event.key === "ArrowUp" ? -1 : 1;
      const next = index < 0 ? all.at(-1) : all[index + step];
      if (next) this.#pick(next);
    } else if (event.key === "Enter" && this.#picked) {
      this.#open();
    } else if (event.key === "Escape" || event.key === "End") {
      this.#wasFollowing = true;
      this.#leave();
    } else {
      return;
    }
    event.preventDefault();
  }

  #pick(paragraph) {
    if (!this.#picked) this.#wasFollowing = this.#scroller.isFollowing;
    this.#unpick();
    this.#picked = paragraph;
    paragraph.classList.add("picked");
    paragraph.tabIndex = -1;
    paragraph.focus({ preventScroll: true });
    this.#scroller.hold(paragraph);
  }

  #unpick() {
    this.#picked?.classList.remove("picked");
    this.#picked = null;
    $("editor").hidden = true;
  }

  #open() {
    const { lang, dir } = this.#picked;
    const value = this.#picked.dataset.hole ? "" : this.#picked.textContent;
    this.#original = value;
    Object.assign($("correction"), { value, lang, dir });
    $("editor").hidden = false;
    this.#scroller.hold(this.#picked);
    $("correction").focus();
  }

  #leave() {
    this.#unpick();
    $("captions").focus({ preventScroll: true });
    if (this.#wasFollowing) this.#scroller.follow();
  }

  // The editor stays open until the correction is stored, so that a failure loses no typing.
  async #save(typed) {
    const paragraph = this.#picked;
    const [before, text] = [paragraph.dataset.hole ? "" : paragraph.textContent, typed.trim().replace(/\s*\n\s*/g, " ")];
    const segment = Number(paragraph.dataset.segment);
    if (text !== this.#original && !(await this.#store(segment, text))) return;
    if (!text) explain("editor", "The caption was removed.", { Undo: () => this.#store(segment, before), OK: () => explain("editor", "") });
    if (paragraph === this.#picked) this.#leave();
  }

  async #store(segment, text) {
    const problem = await this.#correct(segment, text);
    explain("editor", problem && `The correction was not saved. ${problem}`);
    return !problem;
  }
}
