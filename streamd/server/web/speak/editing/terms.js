// The field for names and terms. A room keeps its list, so that the speaker and an assistant share one.

import { ask } from "../api.js";
import { $, roomPath } from "../../shared/common.js";
import { tabMemory } from "../../shared/memory.js";
import { explain } from "../../shared/notices.js";

const [MAX_TERMS, MAX_CHARACTERS] = [500, 100]; // These are the daemon's limits.
const TYPING_MS = 800;
const REFRESH_MS = 5000;

const without = (terms, others) => terms.filter((term) => !others.includes(term));
const isSame = (terms, others) => terms.length === others.length && !without(terms, others).length;

export function typedTerms() {
  const terms = $("terms").value.split(/[,;\n\t，、؛،]/).map((term) => term.trim());
  return [...new Set(terms.filter(Boolean))];
}

// The terms that the daemon will take. A notice says if any are left out.
export function terms() {
  const usable = typedTerms().filter((term) => [...term].length <= MAX_CHARACTERS).slice(0, MAX_TERMS);
  const limits = `There may be ${MAX_TERMS}, of up to ${MAX_CHARACTERS} characters each, with commas between them.`;
  explain("terms", usable.length < typedTerms().length ? `Some names and terms are left out. ${limits}` : "");
  return usable;
}

export class TermsField {
  #onChange;
  #room = "";
  #agreed = []; // The field and the room both had these when they were last compared.
  #borrowed = []; // These came from the room, and do not follow the page to another.
  #applied;
  #isEdited = false;
  #exchanges = Promise.resolve();
  #typing;
  #refreshing;

  // `onChange(terms)` is for this page's own stream.
  constructor(onChange) {
    this.#onChange = onChange;
    $("terms").value = tabMemory.get("terms") ?? "";
    this.#applied = typedTerms();
    $("terms").addEventListener("input", () => {
      this.#remember();
      clearTimeout(this.#typing);
      this.#typing = setTimeout(() => this.#edited(), TYPING_MS);
    });
    $("terms").addEventListener("change", () => this.#edited());
    $("terms").addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || event.isComposing) return;
      event.preventDefault();
      this.#edited();
    });
  }

  // A room gets nothing until the field is edited, because its name may be only half typed.
  follow(room) {
    if (room !== this.#room) {
      this.#show(without(typedTerms(), this.#borrowed));
      [this.#room, this.#agreed, this.#borrowed, this.#isEdited] = [room, [], [], false];
      explain("room's terms", "");
    }
    this.#share();
  }

  #remember() {
    tabMemory.set("terms", without(typedTerms(), this.#borrowed).join(", "));
  }

  #show(shown) {
    if (isSame(shown, typedTerms())) return;
    $("terms").value = shown.join(", ");
    this.#remember();
    this.#apply();
  }

  #apply() {
    if (!isSame(terms(), this.#applied)) this.#onChange((this.#applied = terms()));
  }

  #edited() {
    clearTimeout(this.#typing);
    this.#apply();
    this.#isEdited = true;
    this.#share();
  }

  #share() {
    this.#exchanges = this.#exchanges.then(async () => {
      const room = this.#room;
      const problem = room ? await this.#exchange(room) : "";
      if (room === this.#room) explain("room's terms", problem && this.#isEdited ? `The room does not have these terms yet. ${problem}` : "");
      clearTimeout(this.#refreshing);
      this.#refreshing = setTimeout(() => this.#share(), REFRESH_MS);
    });
  }

  // Each side's additions and removals are kept. Gives a sentence that says what went wrong, or an empty one.
  async #exchange(room) {
    const path = `${roomPath(room)}/terms`;
    const { json, problem } = await ask("GET", path);
    if (problem || room !== this.#room) return problem;
    const typed = terms();
    let stored = json.terms;
    if (this.#isEdited) {
      stored = [...new Set([...without(stored, without(this.#agreed, typed)), ...without(typed, this.#agreed)])];
      const answer = isSame(stored, json.terms) ? {} : await ask("PUT", path, { json: { terms: stored } });
      if (answer.problem || room !== this.#room) return answer.problem;
      [this.#agreed, this.#isEdited] = [typed, !isSame(typed, terms())];
    }
    // The text must not change under someone's fingers.
    if (document.activeElement === $("terms") && document.hasFocus()) return "";
    if (!isSame(typed, terms())) return "";
    this.#borrowed.push(...without(stored, typed));
    this.#show([...without(typedTerms(), without(this.#agreed, stored)), ...without(stored, typed)]);
    this.#agreed = stored;
    return "";
  }
}
