// The speaker's page, which is also the page of an assistant who corrects the captions.

import { ask, token } from "./api.js";
import { keepAwake } from "../shared/awake.js";
import { Captions } from "../shared/captions.js";
import { INSECURE } from "./capture.js";
import { listLanguages, listSources } from "./choices.js";
import { $, queryOf, sentence } from "../shared/common.js";
import { download } from "./downloads.js";
import { Editor } from "./editor.js";
import { preferences, tabMemory } from "../shared/memory.js";
import { explain, remark, showState } from "../shared/notices.js";
import { RoomList } from "./roomlist.js";
import { Captioning } from "./captioning.js";
import { showLinks } from "./sharing.js";
import { openTalk } from "./talks.js";
import { offerTerms, terms, watchTerms, withdrawOffers } from "./terms.js";

const TYPING_MS = 300;
const DOUBLE_PRESS_MS = 600;
const OWN_ROOM_MS = 60000; // For this long after a reload, the room's speaker is taken to be this tab's old stream.
const LINKS_MS = 10000;
const PHASES = { connecting: "Connecting", live: "Live", reconnecting: "Reconnecting", finishing: "Finishing" };
const ROOM_STATES = { live: "Live from another device", reconnecting: "Reconnecting" };

const captions = new Captions();
const editor = new Editor(captions.scroller, (segment, text) => talk.correct(segment, text));
const roomList = new RoomList(chooseRoom);
let talk = null;
let captioning = null;
let roomState = "";
let restingText = "Ready";
let pressedAt = -Infinity;
let tokenInUse = tabMemory.get("token") ?? "";
let typing;

const room = () => $("room").value.trim();

function render() {
  if (captioning) showState(captioning.phase, PHASES[captioning.phase]);
  else if (roomState in ROOM_STATES) showState(roomState, ROOM_STATES[roomState]);
  else showState("idle", restingText);
  for (const id of ["source", "language", "room"]) $(id).disabled = Boolean(captioning);
  // A button that is disabled outright loses the keyboard's focus.
  $("start").setAttribute("aria-disabled", captioning?.phase === "finishing");
  $("start").textContent = captioning ? "Stop" : "Start captions";
  $("start").toggleAttribute("data-live", Boolean(captioning));
  for (const each of document.querySelectorAll("[data-needs-room]")) each.hidden = !talk.room;
  $("forget").hidden = Boolean(talk.room || captioning);
  keepAwake(Boolean(captioning));
}

const talkListener = {
  corrected(before, after) {
    // Terms belong to the speaker's stream, so an assistant has no use for them.
    if (captioning || roomState !== "live") offerTerms(before, after);
  },
  state(state) {
    if (state === roomState) return;
    roomState = state;
    render();
    if (state !== "reconnecting") checkAccess();
  },
  emptied() {
    editor.reset();
    refreshLinks();
  },
  refused: () => checkAccess(),
};

function showTalk() {
  talk?.close();
  editor.reset();
  withdrawOffers();
  roomState = "";
  talk = openTalk(room(), captions, talkListener);
  preferences.set("room", room());
  history.replaceState(null, "", room() ? `?${queryOf({ room: room() })}` : location.pathname);
  render();
}

// The room and the token take effect as they are typed. If they waited for the field to be left, the notice about them
// would go in the middle of a click on Start, and move the button from under the pointer.
function followFields() {
  clearTimeout(typing);
  const isNewToken = token() !== tokenInUse;
  tokenInUse = token();
  tabMemory.set("token", token());
  captioning?.setToken(token());
  if (room() !== talk.room || (isNewToken && room())) showTalk();
  return checkAccess();
}

function chooseRoom(name) {
  if (captioning) return remark("stopped", "Stop the captions before you open another room.");
  $("room").value = name;
  followFields();
  $("captions").focus();
}

// Fetches the room's links, which also shows whether the token is right. Gives what stands in the way of starting.
async function checkAccess() {
  const asked = [room(), token()];
  const { status, body, problem } = await ask("GET", "/v1/share", { parameters: { room: room() || "-" } });
  if (asked[0] !== room() || asked[1] !== token()) return problem;
  if (status === 401) $("token-field").hidden = false;
  $("token").setAttribute("aria-invalid", status === 401 && Boolean(token()));
  explain("access", problem);
  showLinks(room(), room() && !problem ? JSON.parse(body) : null);
  if (!problem) roomList.refresh();
  return problem;
}

// The links change when the room is deleted or given a new key, which may be done from anywhere.
async function refreshLinks() {
  const asked = room();
  if (!asked || document.hidden || $("sharing").hidden) return;
  const { body, problem } = await ask("GET", "/v1/share", { parameters: { room: asked } });
  const links = !problem && asked === room() && JSON.parse(body);
  if (links && links.watch !== $("watch").textContent) showLinks(asked, links);
}

// A page that was reloaded in mid-talk replaces its own old stream, which may not know that it is dead.
function wasSpeakingHere() {
  const left = JSON.parse(tabMemory.get("left") ?? "null");
  return left?.room === room() && Date.now() - left.at < OWN_ROOM_MS;
}

function onClosed(error) {
  [captioning, restingText] = [null, "Stopped"];
  // The room's own state follows in a moment, and until then it must not seem to have another speaker.
  if (!error) roomState = "";
  if (error?.code === "room_busy") {
    explain("stopped", "This room already has a speaker.", { "Take over": () => start(true), Cancel: () => explain("stopped", "") });
  } else if (error) {
    remark("stopped", `Captions stopped. ${sentence(error.message)}`);
  }
  render();
}

async function start(takeover) {
  if (captioning) return;
  explain("stopped", "");
  const checking = followFields();
  captioning = new Captioning({ event: (event) => talk.take(event), changed: render, closed: onClosed });
  render();
  $("start").focus();
  try {
    if (await checking) return onClosed(null);
    const parameters = { language: $("language").value, room: room(), token: token() };
    if (!room()) parameters.revisions = true;
    if (room() && takeover) parameters.takeover = true;
    await captioning.start($("source").value, parameters, terms());
  } catch (error) {
    explain("stopped", error.message);
    return onClosed(null);
  }
  tabMemory.set("left", "null");
  listSources();
}

$("start").addEventListener("click", (event) => {
  const isRepeat = event.detail > 1 || performance.now() - pressedAt < DOUBLE_PRESS_MS;
  pressedAt = performance.now();
  if (isRepeat) return;
  if (captioning) captioning.stop();
  else start(wasSpeakingHere());
});
for (const id of ["room", "token"]) {
  $(id).addEventListener("input", () => {
    clearTimeout(typing);
    typing = setTimeout(followFields, TYPING_MS);
  });
}
$("forget").addEventListener("click", () => {
  const forget = () => {
    explain("forget", "");
    editor.reset();
    if (!talk.room && !captioning) talk.forget();
  };
  explain("forget", "Clear the captions on this page? They are kept nowhere else.", { Clear: forget, Keep: () => explain("forget", "") });
});
for (const button of document.querySelectorAll("[data-kind]")) {
  button.addEventListener("click", () => download(talk, button.dataset.kind));
}
navigator.mediaDevices?.addEventListener("devicechange", listSources);
addEventListener("beforeunload", (event) => {
  if (captioning?.holdsAudio) event.preventDefault();
});
addEventListener("pagehide", () => {
  if (!captioning) return;
  tabMemory.set("left", JSON.stringify({ room: room(), at: Date.now() }));
  captioning.leave();
});

$("room").value = new URLSearchParams(location.search).get("room") ?? preferences.get("room") ?? "";
$("token").value = tokenInUse;
watchTerms((changed) => captioning?.setTerms(changed));
listLanguages();
listSources();
showTalk();
checkAccess();
setInterval(refreshLinks, LINKS_MS);
if (wasSpeakingHere()) explain("stopped", "Captions stopped when the page was reloaded. Press Start captions to go on.");
if (!navigator.mediaDevices) remark("stopped", `You can correct captions here, but not speak. ${INSECURE}`);
