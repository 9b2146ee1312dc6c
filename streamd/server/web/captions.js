// A scrolling transcript that follows the speaker, unless the reader has scrolled back.

import { $ } from "./common.js";

const MAX_PARAGRAPHS = 10000;
const NEAR_END_PX = 48;

function paragraph(...children) {
  const element = document.createElement("p");
  element.dir = "auto";
  element.append(...children);
  return element;
}

export class Captions {
  #box = $("captions");
  #stable = document.createElement("span");
  #tentative = Object.assign(document.createElement("span"), { className: "tentative" });
  #open = paragraph(this.#stable, this.#tentative);
  #following = true;
  #top = 0;
  #frame = 0;

  constructor() {
    const box = this.#box;
    this.#open.hidden = true;
    this.#open.setAttribute("aria-hidden", "true");
    box.append(this.#open);
    box.addEventListener("scroll", () => {
      const atEnd = box.scrollHeight - box.scrollTop - box.clientHeight < NEAR_END_PX;
      if (atEnd || box.scrollTop < this.#top) this.#following = atEnd;
      this.#top = box.scrollTop;
      $("latest").hidden = this.#following;
    });
    $("latest").addEventListener("click", () => {
      this.#following = true;
      this.follow();
    });
  }

  follow() {
    cancelAnimationFrame(this.#frame);
    this.#frame = requestAnimationFrame(() => {
      if (this.#following) this.#box.scrollTop = this.#box.scrollHeight;
    });
  }

  take(event) {
    if (event.type === "partial") {
      this.#show(event.text, event.stable);
    } else if (event.type === "final") {
      this.#show("", "");
      if (event.text) this.#add(event.text, { lang: event.language });
      this.#open.lang = event.language; // which chooses between Chinese and Japanese letterforms
    } else if (event.type === "gap") {
      this.#add("Some audio was lost here.", { className: "gap" });
    }
    this.follow();
  }

  #show(text, stable) {
    this.#stable.textContent = stable;
    this.#tentative.textContent = text.slice(stable.length);
    this.#open.hidden = !text;
  }

  #add(text, properties) {
    this.#open.before(Object.assign(paragraph(text), properties));
    if (this.#box.childElementCount > MAX_PARAGRAPHS) this.#box.firstElementChild.remove();
  }
}
