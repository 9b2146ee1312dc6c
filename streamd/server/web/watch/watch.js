// The viewer's page.

import { Announcer } from "./announcer.js";
import { keepAwake } from "../shared/awake.js";
import { Captions } from "../shared/captions.js";
import { $, addressedRoom } from "../shared/common.js";
import { Feed } from "../shared/feed.js";
import { History, NEWEST_FINALS } from "../shared/history.js";
import { preferences, tabMemory } from "../shared/memory.js";
import { explain, showState } from "../shared/notices.js";

const STATES = { waiting: "Waiting for the speaker", live: "Live", interrupted: "Interrupted", ended: "Ended", deleted: "Deleted" };
const INTERRUPTED = "The speaker's audio has stopped arriving. The talk may still be going on.";
const DELETED = "This room's captions were deleted.";
const LOST = "The connection was lost. Trying again; the captions will catch up.";
const [LEAST_PX, USUAL_PX, MOST_PX] = [14, 26, 96];
const SIZE_STEP = 1.2;

const room = addressedRoom();
const captions = new Captions();
const announcer = new Announcer(captions);
const SEEN = `seen.${room}`; // This names the epoch in which the tab last showed captions, so it outlives a reload.
let epoch = null;
let size = Number(preferences.get("size")) || USUAL_PX;

function resize(factor) {
  size = Math.min(MOST_PX, Math.max(LEAST_PX, size * factor));
  preferences.set("size", size);
  captions.scroller.reflow(() => document.documentElement.style.setProperty("--size", `${size}px`));
}

function recolour() {
  document.documentElement.dataset.theme = $("theme").value;
  preferences.set("theme", $("theme").value);
}

function showRoomState(told) {
  const seen = tabMemory.get(SEEN);
  const state = told === "waiting" && seen && seen !== epoch ? "deleted" : told;
  showState(state, STATES[state]);
  explain("link", state === "interrupted" ? INTERRUPTED : "");
  explain("deleted", state === "deleted" ? DELETED : "");
  keepAwake(state !== "ended");
  if (state !== "live") captions.showPartial();
}

const listener = {
  event(event, age) {
    if (event.type === "status") {
      showRoomState(event.state);
    } else if (event.type === "ready") {
      epoch = event.epoch;
      captions.setNames({});
      captions.showPartial();
    } else if (event.type === "partial") {
      captions.showPartial(event);
    } else if (event.type === "final") {
      captions.add(event);
      announcer.final(event, age);
      tabMemory.set(SEEN, epoch);
    } else if (event.type === "revision") {
      announcer.revision(event, age);
      captions.revise(event);
    } else if (event.type === "voices") {
      captions.setNames(event.names);
    }
    history.take(event);
  },
  caughtUp() {
    announcer.caughtUp();
    history.fill();
  },
  emptied(isDeleted) {
    if (isDeleted && captions.count) explain("deleted", DELETED);
    captions.clear();
    announcer.forget();
  },
  lost(refusal) {
    showState(refusal ? "refused" : "reconnecting", refusal ? "No access" : "Reconnecting");
    explain("link", refusal || LOST);
    captions.showPartial();
  },
};

$("room").textContent = room;
document.title = `${room} · Live captions`;
$("theme").value = preferences.get("theme") ?? "";
$("theme").addEventListener("change", recolour);
$("smaller").addEventListener("click", () => resize(1 / SIZE_STEP));
$("larger").addEventListener("click", () => resize(SIZE_STEP));
recolour();
resize(1);

const feed = new Feed(room, { key: new URLSearchParams(location.search).get("key") }, NEWEST_FINALS, listener);
const history = new History(captions, feed);
