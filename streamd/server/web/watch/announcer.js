// What a screen reader says: each new final once, with a name where a turn begins, and what a correction changed.

import { $, element } from "../shared/common.js";
import { losesWords, newPhrases } from "../shared/text.js";

const MAX_MISSED = 20; // Reading out more than this after an outage would bury the live captions.
const MAX_KEPT = 2 * MAX_MISSED;
const MAX_CORRECTED_CHARACTERS = 60; // If more has changed, the whole caption is easier to follow.

export class Announcer {
  #captions;
  #missed = [];
  #last = {}; // This is the caption that was said last.

  constructor(captions) {
    this.#captions = captions;
  }

  final(final, age) {
    if (age === "missed") this.#missed.push(final);
    if (age === "live" && final.text) this.#sayCaption(final);
    if (age === "live" && final.hole === "audio") this.#say("Some audio was lost.");
  }

  // It must be told before the page's text is revised.
  revision(revision, age) {
    const unsaid = this.#missed.findIndex((final) => final.segment === revision.segment);
    const before = this.#captions.get(revision.segment);
    if (unsaid >= 0) this.#missed[unsaid] = revision;
    if (revision.segment === this.#last.segment && revision.text) this.#last = revision;
    if (unsaid >= 0 || !before || age === "old" || before.text === revision.text) return;
    if (revision.by !== "editor" && revision.text) return;
    // A reader can browse the log, so what was struck out must leave it too.
    const said = $("announcer").querySelectorAll(`[data-of="${revision.segment}"]`);
    for (const each of said) each.remove();
    if (revision.text) this.#sayCorrection(before.text, revision);
    else if (said.length) this.#say("A caption was removed.");
  }

  caughtUp() {
    const finals = this.#missed.filter((final) => final.text);
    this.#missed = [];
    if (finals.length > MAX_MISSED) this.#say(`You missed ${finals.length} captions. These are the last ${MAX_MISSED}.`);
    for (const final of finals.slice(-MAX_MISSED)) this.#sayCaption(final);
  }

  forget() {
    [this.#missed, this.#last] = [[], {}];
    $("announcer").replaceChildren();
  }

  #sayCaption(final) {
    const name = this.#captions.speakerOf(final);
    const isNewTurn = name && name !== this.#captions.speakerOf(this.#last);
    this.#last = final;
    this.#say(isNewTurn ? `${name}: ` : "", final.text, final);
  }

  // The new words alone would not tell that "not" has gone.
  #sayCorrection(before, revision) {
    const words = newPhrases(before, revision.text).join(", ");
    const isWhole = losesWords(before, revision.text) || words.length > MAX_CORRECTED_CHARACTERS;
    if (isWhole || words) this.#say("Correction: ", isWhole ? revision.text : words, revision);
  }

  // The page's own words are English, and a caption's are in its language.
  #say(own, words, caption) {
    const paragraph = element("p", { lang: own ? "en" : caption.language }, own);
    if (caption) {
      paragraph.append(element("span", { lang: caption.language }, words));
      paragraph.dataset.of = caption.segment;
    }
    $("announcer").append(paragraph);
    if ($("announcer").childElementCount > MAX_KEPT) $("announcer").firstElementChild.remove();
  }
}
