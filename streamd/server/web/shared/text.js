// What the pages need to know about text in any script.

const RIGHT_TO_LEFT = /[\p{sc=Arabic}\p{sc=Hebrew}\p{sc=Syriac}\p{sc=Thaana}]/u;
const RIGHT_TO_LEFT_LANGUAGES = ["ar", "fa", "he", "ps", "sd", "ur", "yi"];

// A browser goes by the first letter, which is wrong for Arabic that begins with a product's name.
export function direction(text, language) {
  const words = text.match(/[\p{L}\p{M}]+/gu) ?? [];
  const count = words.filter((word) => RIGHT_TO_LEFT.test(word)).length;
  const isExpected = RIGHT_TO_LEFT_LANGUAGES.includes(language);
  return count > 0 && (isExpected || 2 * count >= words.length) ? "rtl" : "ltr";
}

// Words, and the spaces and marks between them.
function tokens(text) {
  if (!Intl.Segmenter) return text.match(/[\p{L}\p{M}\p{N}]+|./gsu) ?? [];
  return Array.from(new Intl.Segmenter(undefined, { granularity: "word" }).segment(text), (each) => each.segment);
}

// The text `after`, as runs of { text, isNew }. The new runs are the phrases that `before` does not have.
export function changes(before, after) {
  const old = tokens(before);
  const runs = [];
  let between = "";
  for (const token of tokens(after)) {
    if (!/[\p{L}\p{N}]/u.test(token)) {
      between += token;
      continue;
    }
    const index = old.indexOf(token);
    const isNew = index < 0;
    if (!isNew) old.splice(index, 1);
    if (isNew && runs.at(-1)?.isNew) runs.at(-1).text += between + token;
    else runs.push({ text: between, isNew: false }, { text: token, isNew });
    between = "";
  }
  return [...runs, { text: between, isNew: false }];
}

export const newPhrases = (before, after) => changes(before, after).filter((run) => run.isNew).map((run) => run.text);
