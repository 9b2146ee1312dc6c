// Roll-up captions. Text only ever moves up, by whole lines, and a line keeps its breaks.

import { $ } from "./common.js";
import { follow, LATEST, query } from "./viewer.js";

const TRIM_LINES = 12;
const UNSPACED = /[\u0e00-\u109f\u1780-\u17ff\u3000-\u9fff\uff00-\uff3f]$/;

function number(name, usual, least, most) {
  const value = parseFloat(query.get(name));
  return Number.isNaN(value) ? usual : Math.min(most, Math.max(least, value));
}

const size = number("size", 40, 8, 400);
const lines = Math.round(number("lines", 2, 1, 10));
const lineHeight = Math.round(size * 1.35);
const hideMs = number("hide", 6, 0, 3600) * 1000;
const box = $("box");
const text = $("text");
const settled = $("settled").appendChild(new Text());
let rolled = 0;
let timer;

const sizes = { size: `${size}px`, line: `${lineHeight}px`, lines, width: `${number("width", 80, 10, 100)}%` };
for (const [name, value] of Object.entries(sizes)) box.style.setProperty(`--${name}`, value);
for (const name of ["color", "background"]) {
  const colour = [`#${query.get(name)}`, query.get(name)].find((each) => each && CSS.supports("color", each));
  if (colour) box.style.setProperty(`--${name}`, colour);
}
if (query.get("font")) box.style.setProperty("--font", JSON.stringify(query.get("font")));
box.dataset.position = query.get("position");

function place(smoothly) {
  text.toggleAttribute("data-rolling", smoothly);
  text.style.transform = `translateY(${-rolled * lineHeight}px)`;
}

function lineOf(offset) {
  const range = new Range();
  range.setStart(settled, offset);
  range.setEnd(settled, offset + 1);
  const { top, height } = range.getBoundingClientRect();
  return Math.floor((top + height / 2 - text.getBoundingClientRect().top) / lineHeight);
}

// Cutting at the start of a line leaves every later break where it was.
function trim() {
  for (let offset = 0; rolled >= TRIM_LINES && offset < settled.length; offset++) {
    if (settled.data[offset] !== " " && lineOf(offset) === rolled - 1) {
      settled.deleteData(0, offset);
      rolled = 1;
      place(false);
      text.getBoundingClientRect(); // apply the move before any roll is animated
    }
  }
}

function clear() {
  box.removeAttribute("data-shown");
  timer = setTimeout(() => {
    settled.data = $("stable").textContent = $("tentative").textContent = "";
    rolled = 0;
    place(false);
  }, 300);
}

function show(stable, tentative) {
  $("stable").textContent = stable;
  $("tentative").textContent = query.get("tentative") === "false" ? "" : tentative;
  trim();
  rolled = Math.max(rolled, Math.round(text.offsetHeight / lineHeight) - lines);
  place(true);
  box.toggleAttribute("data-shown", Boolean(text.textContent));
  clearTimeout(timer);
  if (hideMs) timer = setTimeout(clear, hideMs);
}

follow(
  LATEST,
  (event) => {
    if (event.type === "partial") show(event.stable, event.text.slice(event.stable.length));
    if (event.type === "final") {
      if (event.text) settled.appendData(event.text + (UNSPACED.test(event.text) ? "" : " "));
      text.lang = event.language;
      show("", "");
    }
  },
  (reason) => console.warn(reason), // a broadcast should not show it
);
