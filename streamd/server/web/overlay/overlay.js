// The video overlay. It airs only what is being said now, and goes by when each word was spoken.

import { DaemonClock } from "./clock.js";
import { $, addressedRoom } from "../shared/common.js";
import { Feed } from "../shared/feed.js";
import { complaints, fit, hideMs, key, lateMs, showsGuesses } from "./look.js";
import { tabMemory } from "../shared/memory.js";
import { RollUp } from "./rollup.js";
import { Script } from "./script.js";

const COMPLAINT_MS = 15000;
const room = addressedRoom();
const HAS_PARTIALS = `partials.${room}`; // It outlives a reload, after which a final may be the first thing to come.

const clock = new DaemonClock();
const script = new Script(lateMs, showsGuesses);
const rollUp = new RollUp(script, hideMs);
let isLive = false;
let hadPartial = false; // This is about the time since the last final.

// A stream with no partials, such as a translation, has nothing to air until a sentence is over.
function takeFinal(final) {
  const timeOf = (seconds) => (final.at == null ? -Infinity : clock.local(final.at + seconds - final.start));
  script.final(final, timeOf, final.added || !tabMemory.get(HAS_PARTIALS));
  $("text").lang = final.language || $("text").lang;
  if (final.added || !final.text) return;
  if (!hadPartial && timeOf(final.end) > performance.now() - lateMs && !final.mic) tabMemory.set(HAS_PARTIALS, "");
  hadPartial = false;
}

function takeState(state) {
  if (state === "ended" || state === "waiting") tabMemory.set(HAS_PARTIALS, "");
  const hasStopped = isLive && state !== "live";
  isLive = state === "live";
  if (hasStopped) script.dropPartials();
  return hasStopped;
}

function clear() {
  script.dropPartials();
  rollUp.clear();
}

// Returns whether the picture may have changed.
function take(event, age) {
  switch (event.type) {
    case "ready":
      $("refusal").textContent = "";
      script.names = {};
      clear();
      return false;
    case "status":
      return takeState(event.state);
    case "voices":
      script.names = event.names;
      return true;
    case "partial":
      hadPartial = true;
      tabMemory.set(HAS_PARTIALS, "yes");
      if (isLive) script.partial(event, clock.local(event.end_at));
      return isLive;
    case "final":
      if (age === "live") takeFinal(event);
      return age === "live";
    case "revision":
      return script.revise(event);
    default:
      return false;
  }
}

fit();
addEventListener("resize", () => {
  fit();
  rollUp.update();
});
$("complaint").textContent = complaints.length ? `streamd captions: ${complaints.join(" ")}` : "";
setTimeout(() => ($("complaint").textContent = ""), COMPLAINT_MS);

new Feed(room, { key }, 0, {
  event(event, age) {
    if (event.now) clock.hear(event.now);
    if (take(event, age)) rollUp.update();
  },
  caughtUp() {},
  emptied: clear,
  // A lost connection mends itself, so a broadcast does not show it. A wrong link never does.
  lost(refusal) {
    $("refusal").textContent = refusal && `streamd captions: ${refusal}`;
    clear();
  },
});
