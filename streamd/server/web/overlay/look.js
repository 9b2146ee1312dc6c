// The overlay's parameters. One that cannot be followed is named in `complaints`, and takes its default or its limit.

import { $ } from "../shared/common.js";

const LINE_SPACING = 1.35;
const PADDING_EM = 0.5;
const USABLE_HEIGHT = 0.9; // The style sheet leaves a margin above and below.
const [YES, NO] = [["true", "1", "yes", "on"], ["false", "0", "no", "off"]];

const unread = new Map(Array.from(new URLSearchParams(location.search), ([name, value]) => [name.toLowerCase(), value.trim()]));
export const complaints = [];

function take(name) {
  const value = unread.get(name) ?? "";
  unread.delete(name);
  return value;
}

function number(name, usual, least, most) {
  const given = take(name);
  const value = given ? parseFloat(given) : usual;
  if (!(value >= least && value <= most)) complaints.push(`${name} must be from ${least} to ${most}.`);
  return Number.isNaN(value) ? usual : Math.min(most, Math.max(least, value));
}

function choice(name, choices, wording) {
  const given = take(name).toLowerCase();
  if (given && !choices.includes(given)) complaints.push(`${name} must be ${wording}.`);
  return choices.includes(given) ? given : choices[0];
}

function colour(name) {
  const given = take(name);
  const value = [`#${given}`, given].find((each) => CSS.supports("color", each));
  if (given && !value) complaints.push(`${name} must be hex digits or a CSS colour.`);
  return value;
}

function setStyle(style) {
  for (const [name, value] of Object.entries(style)) {
    if (value) $("box").style.setProperty(`--${name}`, value);
  }
}

export const key = take("key");
export const hideMs = 1000 * number("hide", 6, 0, 3600);
export const lateMs = 1000 * number("late", 5, 2, 600);
export const showsGuesses = YES.includes(choice("tentative", [...YES, ...NO], "true or false"));
const [wantedSize, wantedLines, font] = [number("size", 40, 8, 400), Math.round(number("lines", 2, 1, 10)), take("font")];
setStyle({ width: `${number("width", 80, 10, 100)}%`, color: colour("color"), background: colour("background"), font: font && JSON.stringify(font) });
$("box").dataset.position = choice("position", ["bottom", "top"], "bottom or top");
for (const name of unread.keys()) complaints.push(`There is no parameter called ${name}.`);

// The box gives up lines, and then size, to stay inside the picture.
export function fit() {
  const height = USABLE_HEIGHT * innerHeight;
  const size = Math.max(1, Math.min(wantedSize, Math.floor(height / (LINE_SPACING + PADDING_EM))));
  const line = Math.round(size * LINE_SPACING);
  setStyle({ size: `${size}px`, line: `${line}px`, lines: Math.max(1, Math.min(wantedLines, Math.floor((height - PADDING_EM * size) / line))) });
}
