// The speaker's page, which is also the page of an assistant who corrects the captions.

import { ask, token } from "./api.js";
import { keepAwake } from "../shared/awake.js";
import { Captions } from "../shared/captions.js";
import { INSECURE } from "./capture.js";
import { listLabels, listLanguages, listSources } from "./choices.js";
import { $, queryOf, sentence } from "../shared/common.js";
import { download, downloadPage } from "./downloads.js";
import { Editor } from "./editing/editor.js";
import { release } from "./link.js";
import { preferences, tabMemory } from "../shared/memory.js";
import { explain, remark, showState } from "../shared/notices.js";
import { offerTerms, withdrawOffers } from "./editing/offers.js";
import { RoomList } from "./roomlist.js";
import { Captioning } from "./captioning.js";
import { showLinks } from "./sharing.js";
import { openTalk } from "./talks.js";
import { terms, TermsField } from "./editing/terms.js";
import { VoiceList } from "./editing/voicelist.js";

const TYPING_MS = 300;
const DOUBLE_PRESS_MS = 600;
const LINKS_MS = 10000;
const PHASES = { connecting: "Connecting", live: "Live", reconnecting: "Reconnecting", finishing: "Finishing" };
const ROOM_STATES = { live: "Live from another device", interrupted: "Interrupted", reconnecting: "Reconnecting" };

const captions = new Captions();
const editor = new Editor(captions, () => talk);
const voiceList = new VoiceList(captions, (speaker, name) => talk.name(speaker, name));
const termsField = new TermsField((changed) => captioning?.setTerms(changed));
const roomList = new RoomList(chooseRoom);
let talk = null;
let captioning = null;
let roomState = "";
let restingText = "Ready";
let pressedAt = -Infinity;
let tokenInUse = tabMemory.get("token") ?? "";
let typing;

const room = () => $("room").value.trim();
const mic = () => $("mic").value.trim();

function render() {
  if (captioning) showState(captioning.phase, PHASES[captioning.phase]);
  else if (roomState in ROOM_STATES) showState(roomState, ROOM_STATES[roomState]);
  else showState("idle", restingText);
  for (const id of ["source", "language", "speakers", "room", "mic"]) $(id).disabled = Boolean(captioning);
  // A button that is disabled outright loses the keyboard's focus.
  $("start").setAttribute("aria-disabled", captioning?.phase === "finishing");
  $("start").textContent = captioning ? "Stop" : "Start captions";
  $("start").toggleAttribute("data-live", Boolean(captioning));
  $("mic").disabled ||= !talk.room;
  $("forget").hidden = Boolean(talk.room || captioning);
  keepAwake(Boolean(captioning));
}

const talkListener = {
  corrected: offerTerms,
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
  explain("busy", "");
  roomState = "";
  talk = openTalk(room(), captions, talkListener);
  termsField.follow(room());
  for (const memory of [tabMemory, preferences]) memory.set("room", room());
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
  const { status, json, problem } = await ask("GET", "/v1/share", { parameters: { room: room() || "-" } });
  if (asked[0] !== room() || asked[1] !== token()) return problem;
  if (status === 401) $("token-field").hidden = false;
  $("token").setAttribute("aria-invalid", status === 401 && Boolean(token()));
  explain("access", problem);
  showLinks(room(), room() && !problem ? json : null);
  if (!problem) roomList.refresh();
  return problem;
}

// The links change when the room is deleted or given a new key, which may be done from anywhere.
async function refreshLinks() {
  const asked = room();
  if (!asked || document.hidden || $("sharing").hidden) return;
  const { json, problem } = await ask("GET", "/v1/share", { parameters: { room: asked } });
  const links = !problem && asked === room() && json;
  if (links && links.watch !== $("watch").textContent) showLinks(asked, links);
}

// The ticket of the stream that this tab had in the room when it was reloaded, or null.
function leftBehind() {
  const ticket = JSON.parse(tabMemory.get("left") ?? "null");
  return ticket?.room === room() ? ticket : null;
}

function onClosed(error) {
  [captioning, restingText] = [null, "Stopped"];
  // The room's own state follows in a moment, and until then it must not seem to have another speaker.
  if (!error) roomState = "";
  if (error?.code === "room_busy") {
    const [busyRoom, busyMic] = [room(), mic()];
    const takeOver = () => (room() === busyRoom && mic() === busyMic ? start(true) : explain("busy", ""));
    const text = busyMic ? "This room already has a microphone of that name, or a speaker with none." : "This room already has a speaker.";
    explain("busy", text, { "Take over": takeOver, Cancel: () => explain("busy", "") });
  } else if (error) {
    remark("stopped", `Captions stopped. ${sentence(error.message)}`);
  }
  render();
}

async function start(takeover) {
  if (captioning) return;
  explain("stopped", "");
  explain("busy", "");
  const checking = followFields();
  const named = room() && mic() ? { mic: mic(), speaker_name: mic() } : {};
  const started = new Captioning({
    event: (event) => talk.take({ ...event, ...named }),
    changed() {
      render();
      if (started.phase === "live") checkAccess(); // A notice that the daemon cannot be reached is out of date.
    },
    downloadPage: () => downloadPage(captions, "txt"),
    closed: onClosed,
  });
  captioning = started;
  render();
  $("start").focus();
  // Stop may be pressed during any of these waits.
  try {
    const problem = await checking;
    if (problem) return started.stop();
    if (room() && leftBehind() && roomState !== "ended" && roomState !== "waiting") await release(leftBehind(), token());
    tabMemory.set("left", "null");
    const parameters = { language: $("language").value, speakers: $("speakers").value, room: room(), mic: named.mic, token: token() };
    if (!room()) parameters.revisions = true;
    if (room() && takeover) parameters.takeover = true;
    if (captioning === started) await started.start($("source").value, parameters, terms);
  } catch (error) {
    if (captioning === started) explain("stopped", error.message);
    return started.stop();
  }
  listSources();
}

$("start").addEventListener("click", (event) => {
  const isRepeat = event.detail > 1 || performance.now() - pressedAt < DOUBLE_PRESS_MS;
  pressedAt = performance.now();
  if (isRepeat) return;
  if (captioning) captioning.stop();
  else start(false);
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
  button.addEventListener("click", () => download(talk.room, captions, button.dataset.kind));
}
navigator.mediaDevices?.addEventListener("devicechange", listSources);
addEventListener("beforeunload", (event) => {
  if (captioning?.holdsAudio) event.preventDefault();
});
addEventListener("pagehide", () => {
  if (!captioning?.ticket) return;
  tabMemory.set("left", JSON.stringify(captioning.ticket));
  captioning.leave();
});

// Only a new tab starts in the room that was opened last. One that is reloaded keeps its own, even if that is none.
$("room").value = new URLSearchParams(location.search).get("room") ?? tabMemory.get("room") ?? preferences.get("room") ?? "";
$("mic").value = tabMemory.get("mic") ?? "";
$("mic").addEventListener("input", () => tabMemory.set("mic", mic()));
$("token").value = tokenInUse;
captions.onchange = () => voiceList.refresh();
listLabels();
listLanguages();
listSources();
showTalk();
checkAccess();
setInterval(refreshLinks, LINKS_MS);
if (leftBehind()) explain("stopped", "Captions stopped when the page was reloaded. Press Start captions to go on.");
if (!navigator.mediaDevices) remark("stopped", `You can correct captions here, but not speak. ${INSECURE}`);
