import { Captions } from "./captions.js";
import { capture, INSECURE, TAB } from "./capture.js";
import { $, explain, keepAwake, remembered, roomPath, showState } from "./common.js";
import { Link } from "./link.js";

const LANGUAGES = "ar bg ca cs da de el en es fa fi fr he hi hr hu id it ja ko ms nl no pl pt ro ru sk sv ta th tr uk ur vi zh";
const TAIL_MS = 200; // the last word is still in the browser's buffers when Stop is pressed
const ZEROS = "The audio is completely silent. Check that the microphone is not muted.";
const ZERO_FRAMES = 100;

const captions = new Captions();
const finals = [];
let audio, link, wakeLock, stopping, delay, zeros, heard;

const room = () => $("room").value.trim();
const ask = (path) => fetch(path, { headers: $("token").value ? { Authorization: `Bearer ${$("token").value}` } : {} });

function fill(select, options) {
  const chosen = select.value || remembered(select.id);
  select.replaceChildren(...options.map(([value, label]) => new Option(label, value)));
  if (options.some(([value]) => value === chosen)) select.value = chosen;
}

async function listSources() {
  const devices = (await navigator.mediaDevices?.enumerateDevices()) ?? [];
  const named = devices.filter((each) => each.kind === "audioinput" && each.label && each.deviceId !== "default");
  const tab = navigator.mediaDevices?.getDisplayMedia ? [[TAB, "A tab's audio"]] : [];
  fill($("source"), [["", "Microphone"], ...named.map((each) => [each.deviceId, each.label]), ...tab]);
}

// Also finds out whether a token is needed. Returns what stands in the way of starting, if anything does.
async function share() {
  const asked = room();
  const response = await ask(`/v1/share?${new URLSearchParams({ room: asked || "-" })}`).catch(() => null);
  const links = response?.ok && (await response.json());
  if (asked !== room()) return "";
  $("sharing").hidden = !(links && asked);
  $("no-room").hidden = !$("sharing").hidden;
  for (const each of document.querySelectorAll("[data-kind=srt], [data-kind=vtt]")) each.hidden = !asked;
  if (!response) return "The daemon cannot be reached. Check that it is running.";
  if (response.status === 401) {
    $("token-field").hidden = false;
    return "This daemon needs its token. Enter the value of STREAMD_TOKEN.";
  }
  if (!links) return response.text();
  $("qr").src = links.qr;
  $("local").hidden = !links.local;
  for (const page of ["watch", "overlay"]) $(page).href = $(page).textContent = links[page];
  return "";
}

function lock(locked) {
  for (const field of $("setup").querySelectorAll("input, select")) field.disabled = locked;
  $("start").textContent = locked ? "Stop" : "Start captions";
  $("start").toggleAttribute("data-live", locked);
  $("start").disabled = false;
}

function onFrame(frame, peak) {
  link?.send(frame);
  $("level").value = Math.max($("level").value - 0.04, 1 + Math.log10(peak + 1e-9) / 3);
  heard ||= peak > 0;
  if (!heard && ++zeros === ZERO_FRAMES) explain(ZEROS);
  if (peak && $("notice").textContent === ZEROS) explain("");
}

const listener = {
  event(event, sentAt) {
    if (event.type === "final" && event.text) finals.push(event);
    if (event.type !== "ack") captions.take(event);
    if (sentAt) {
      const seconds = (performance.now() - sentAt) / 1000;
      delay = 0.3 * seconds + 0.7 * (delay ?? seconds);
      $("delay").textContent = `${delay.toFixed(2)} s`;
    }
  },
  trouble(isLost) {
    showState(isLost ? "Reconnecting" : "Live", !isLost);
    explain(isLost ? "The connection was lost. Keep speaking: your audio is kept, and sent when it returns." : "");
  },
  async closed(reason) {
    release();
    link = null;
    lock(false);
    showState("Stopped");
    if (reason) explain(`Captions stopped. ${reason[0].toUpperCase()}${reason.slice(1)}`);
    (await wakeLock)?.release();
  },
};

function release() {
  clearTimeout(stopping);
  audio?.stop();
  audio = null;
  $("level").value = 0;
}

function stop() {
  $("start").disabled = true;
  stopping = setTimeout(() => {
    release();
    link?.end();
  }, TAIL_MS);
}

async function start() {
  $("start").disabled = true;
  [delay, zeros, heard] = [null, 0, false];
  try {
    const obstacle = await share();
    if (obstacle) throw new Error(obstacle);
    explain("");
    audio = await capture($("source").value, onFrame, () => {
      explain("The audio source was disconnected. Choose one and start again.");
      stop();
    });
  } catch (error) {
    explain(error.message);
    return lock(false);
  }
  link = new Link({ sample_rate: audio.rate, language: $("language").value, room: room(), token: $("token").value }, listener);
  for (const id of ["source", "language", "room"]) remembered(id, $(id).value);
  lock(true);
  showState("Connecting");
  wakeLock = keepAwake();
  listSources(); // their names are known only once one has been allowed
}

async function download(kind) {
  let blob = new Blob([kind === "json" ? JSON.stringify({ segments: finals }) : finals.map((each) => `${each.text}\n`).join("")]);
  if (room()) {
    const response = await ask(`${roomPath(room())}.${kind}`).catch(() => null);
    if (!response?.ok) return explain(`Nothing was downloaded: ${response ? await response.text() : "the daemon cannot be reached."}`);
    blob = await response.blob();
  }
  const anchor = Object.assign(document.createElement("a"), { download: `${room() || "captions"}.${kind}` });
  anchor.href = URL.createObjectURL(blob);
  anchor.click();
  setTimeout(() => URL.revokeObjectURL(anchor.href), 60000);
}

const names = new Intl.DisplayNames(["en"], { type: "language" });
const languages = LANGUAGES.split(" ").map((code) => [code, names.of(code)]).sort((a, b) => a[1].localeCompare(b[1]));
fill($("language"), [["", "Automatic"], ...languages]);
$("room").value = new URLSearchParams(location.search).get("room") ?? remembered("room") ?? "";

$("setup").addEventListener("submit", (event) => {
  event.preventDefault();
  if (link) stop();
  else start();
});
for (const each of document.querySelectorAll("[data-kind]")) {
  each.addEventListener("click", (event) => {
    event.preventDefault();
    download(each.dataset.kind);
  });
}
const refresh = async () => explain((await share()) || (navigator.mediaDevices ? "" : INSECURE));
$("room").addEventListener("input", refresh);
$("token").addEventListener("change", refresh);
navigator.mediaDevices?.addEventListener("devicechange", listSources);
addEventListener("pagehide", () => link?.end());
listSources();
refresh();
