// What a screen reader says: each new final once, and the changed words of a correction.

import { $, element } from "../shared/common.js";
import { newPhrases } from "../shared/text.js";

const MAX_MISSED = 20; // Reading out more than this after an outage would bury the live captions.
const MAX_KEPT = 2 * MAX_MISSED;
const MAX_CORRECTED_CHARACTERS = 60;

let missed = [];

function say(text, lang) {
  const region = $("announcer");
  region.append(element("p", { lang }, text));
  if (region.childElementCount > MAX_KEPT) region.firstElementChild.remove();
}

export function announceFinal(final, age) {
  if (age === "missed") missed.push(final);
  if (age === "live" && final.text) say(final.text, final.language);
  if (age === "live" && final.hole === "audio") say("Some audio was lost.", "en");
}

export function announceRevision(revision, before, age) {
  const unsaid = missed.findIndex((final) => final.segment === revision.segment);
  if (unsaid >= 0) {
    missed[unsaid] = revision;
  } else if (revision.by === "editor" && age !== "old" && before !== undefined) {
    const words = newPhrases(before, revision.text).join(", ");
    if (words && words.length <= MAX_CORRECTED_CHARACTERS) say(`Correction: ${words}`, "en");
  }
}

export function announceMissed() {
  const finals = missed.filter((final) => final.text);
  missed = [];
  if (finals.length > MAX_MISSED) say(`You missed ${finals.length} captions. These are the last ${MAX_MISSED}.`, "en");
  for (const final of finals.slice(-MAX_MISSED)) say(final.text, final.language);
}

export function forgetAnnouncements() {
  missed = [];
  $("announcer").replaceChildren();
}
