// The field for names and terms, and the offer to add a name that was corrected.

import { $, element } from "../shared/common.js";
import { tabMemory } from "../shared/memory.js";
import { explain } from "../shared/notices.js";
import { newPhrases } from "../shared/text.js";

const [MAX_TERMS, MAX_CHARACTERS] = [500, 100]; // These are the daemon's limits.
const MAX_OFFERS = 4;
const MAX_NAME_WORDS = 4;
const JARGON_LETTERS = 7; // A shorter word in lower case is more likely a misheard common word.
const NAME_LETTER = /[\p{Lu}\p{Lo}]/u; // A capital, or a letter of a script that has none.

function typed() {
  const terms = $("terms").value.split(/[,;\n\t，、؛،]/).map((term) => term.trim());
  return [...new Set(terms.filter(Boolean))];
}

// The terms that the daemon will take. A notice says if any are left out.
export function terms() {
  const usable = typed().filter((term) => [...term].length <= MAX_CHARACTERS).slice(0, MAX_TERMS);
  const limits = `There may be ${MAX_TERMS}, of up to ${MAX_CHARACTERS} characters each, with commas between them.`;
  explain("terms", usable.length < typed().length ? `Some names and terms are left out. ${limits}` : "");
  return usable;
}

export function watchTerms(onChange) {
  $("terms").value = tabMemory.get("terms") ?? "";
  $("terms").addEventListener("input", () => tabMemory.set("terms", $("terms").value));
  $("terms").addEventListener("change", () => onChange(terms()));
  $("terms").addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.isComposing) return;
    event.preventDefault();
    onChange(terms());
  });
}

function nameIn(phrase) {
  const words = phrase.split(" ");
  const named = words.map((word) => NAME_LETTER.test(word));
  if (!named.includes(true)) return words.length === 1 && phrase.length >= JARGON_LETTERS ? phrase : "";
  const name = words.slice(named.indexOf(true), named.lastIndexOf(true) + 1);
  return name.length <= MAX_NAME_WORDS ? name.join(" ").replace(/[,;.]$/, "") : "";
}

function accept(name, button) {
  $("terms").value = [...typed(), name].join(", ");
  for (const type of ["input", "change"]) $("terms").dispatchEvent(new Event(type));
  button.remove();
  $("captions").focus({ preventScroll: true });
}

export function offerTerms(before, after) {
  for (const name of newPhrases(before, after).map(nameIn)) {
    const known = [...typed(), ...[...$("offers").children].map((button) => button.value)];
    if (name.length < 2 || known.includes(name)) continue;
    const button = element("button", { value: name, onclick: () => accept(name, button) }, "Add “", element("bdi", {}, name), "” to the terms");
    $("offers").prepend(button);
    $("offers").children[MAX_OFFERS]?.remove();
  }
}

export const withdrawOffers = () => $("offers").replaceChildren();
