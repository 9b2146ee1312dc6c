// The offer to add a name that was corrected to the terms.

import { $, element } from "../../shared/common.js";
import { typedTerms } from "./terms.js";
import { newPhrases } from "../../shared/text.js";

const MAX_OFFERS = 4;
const MAX_NAME_WORDS = 4;
const JARGON_LETTERS = 7; // A shorter word in lower case is more likely a misheard common word.
const NAME_LETTER = /[\p{Lu}\p{Lo}]/u; // A capital, or a letter of a script that has none.

function nameIn(phrase) {
  const words = phrase.split(" ");
  const named = words.map((word) => NAME_LETTER.test(word));
  if (!named.includes(true)) return words.length === 1 && phrase.length >= JARGON_LETTERS ? phrase : "";
  const name = words.slice(named.indexOf(true), named.lastIndexOf(true) + 1);
  return name.length <= MAX_NAME_WORDS ? name.join(" ").replace(/[,;.]$/, "") : "";
}

function accept(name, button) {
  $("terms").value = [...typedTerms(), name].join(", ");
  for (const type of ["input", "change"]) $("terms").dispatchEvent(new Event(type));
  button.remove();
  $("captions").focus({ preventScroll: true });
}

export function offerTerms(before, after) {
  for (const name of newPhrases(before, after).map(nameIn)) {
    const known = [...typedTerms(), ...[...$("offers").children].map((button) => button.value)];
    if (name.length < 2 || known.includes(name)) continue;
    const button = element("button", { value: name, onclick: () => accept(name, button) }, "Add “", element("bdi", {}, name), "” to the terms");
    $("offers").prepend(button);
    $("offers").children[MAX_OFFERS]?.remove();
  }
}

export const withdrawOffers = () => $("offers").replaceChildren();
