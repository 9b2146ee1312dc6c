// The video overlay. It airs only what is being said now: never history, and nothing that it missed.

import { $, addressedRoom } from "../shared/common.js";
import { Feed } from "../shared/feed.js";
import { RollUp } from "./rollup.js";

const LINE_SPACING = 1.35;
const query = new URLSearchParams(location.search);

function number(name, usual, least, most) {
  const value = parseFloat(query.get(name));
  return Number.isNaN(value) ? usual : Math.min(most, Math.max(least, value));
}

function colour(name) {
  return [`#${query.get(name)}`, query.get(name)].find((each) => each && CSS.supports("color", each));
}

const size = number("size", 40, 8, 400);
const lines = Math.round(number("lines", 2, 1, 10));
const lineHeight = Math.round(size * LINE_SPACING);
const style = {
  size: `${size}px`,
  line: `${lineHeight}px`,
  lines,
  width: `${number("width", 80, 10, 100)}%`,
  color: colour("color"),
  background: colour("background"),
  font: query.get("font") && JSON.stringify(query.get("font")),
};
for (const [name, value] of Object.entries(style)) {
  if (value) $("box").style.setProperty(`--${name}`, value);
}
$("box").dataset.position = query.get("position");

const rollUp = new RollUp(lines, lineHeight, number("hide", 6, 0, 3600) * 1000);
const showsGuesses = query.get("tentative") !== "false";
let isLive = false;

new Feed(addressedRoom(), { key: query.get("key") }, 0, {
  event(event, age) {
    if (event.type === "ready") {
      $("refusal").textContent = "";
      rollUp.clear();
    } else if (event.type === "status") {
      if (isLive && event.state !== "live") rollUp.showPartial("", "");
      isLive = event.state === "live";
    } else if (event.type === "partial" && isLive) {
      rollUp.showPartial(event.stable, showsGuesses ? event.text.slice(event.stable.length) : "");
    } else if (event.type === "final" && age === "live") {
      rollUp.addFinal(event);
    } else if (event.type === "revision" && event.by === "editor") {
      rollUp.correct(event);
    }
  },
  caughtUp() {},
  emptied: () => rollUp.clear(),
  // A lost connection mends itself, so a broadcast does not show it. A wrong link never does.
  lost(refusal) {
    $("refusal").textContent = refusal && `streamd captions: ${refusal}`;
    rollUp.clear();
  },
});
