// The list of a talk's voices, in which they are named. Giving two the same name merges them.

import { $, element } from "../../shared/common.js";
import { explain } from "../../shared/notices.js";
import { numbered } from "../../shared/voices.js";

const MAX_NAME_CHARACTERS = 60; // This is the daemon's limit.

// Each voice that is named or on the page, by its number, with its newest caption if the page has one.
export function voicesOf(captions) {
  const voices = new Map(Object.keys(captions.names).map((speaker) => [Number(speaker), undefined]));
  for (const final of captions.finals) {
    if (final.text && final.speaker != null) voices.set(final.speaker, final);
  }
  return new Map([...voices].sort(([one], [other]) => one - other));
}

export class VoiceList {
  #captions;
  #name;
  #rows = new Map();

  // `name(speaker, name)` is the talk's.
  constructor(captions, name) {
    [this.#captions, this.#name] = [captions, name];
  }

  // Rows stay in place, so that the focus and a half-typed name do too.
  refresh() {
    const [voices, names] = [voicesOf(this.#captions), this.#captions.names];
    for (const [speaker, row] of this.#rows) {
      if (voices.has(speaker)) continue;
      this.#rows.delete(speaker);
      row.remove();
    }
    [...voices].forEach(([speaker, newest], place) => {
      if (!this.#rows.has(speaker)) this.#rows.set(speaker, $("voices").insertBefore(this.#row(speaker), $("voices").children[place] ?? null));
      const row = this.#rows.get(speaker);
      // A field that has been typed in keeps its own value.
      row.querySelector("input").defaultValue = names[speaker] ?? "";
      row.querySelector("small").textContent = newest ? `“${newest.text}”` : "";
    });
    const known = [...new Set(Object.values(names).filter(Boolean))];
    if (known.join("\n") !== Array.from($("names").options, (option) => option.value).join("\n")) $("names").replaceChildren(...known.map((name) => new Option(name, name)));
    $("voices-card").hidden = !voices.size;
  }

  #row(speaker) {
    const input = element("input", { maxLength: MAX_NAME_CHARACTERS, placeholder: "Name", dir: "auto", autocomplete: "off" });
    input.setAttribute("list", "names");
    const form = element("form", {}, element("label", {}, element("span", {}, numbered(speaker)), input), element("small", { dir: "auto" }));
    const save = async (event) => {
      event.preventDefault();
      const typed = input.value;
      if (typed.trim() === input.defaultValue) return form.reset();
      const { problem } = await this.#name(speaker, typed.trim());
      explain("voices", problem && `The name was not saved. ${problem}`);
      if (problem || typed !== input.value) return;
      input.defaultValue = typed.trim();
      form.reset();
    };
    input.addEventListener("change", save);
    form.addEventListener("submit", save);
    return element("li", {}, form);
  }
}
