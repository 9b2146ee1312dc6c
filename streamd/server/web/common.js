// What all the pages use. Text only ever reaches a page through textContent.

export const $ = (id) => document.getElementById(id);

export function socketUrl(path, parameters) {
  const given = Object.entries(parameters).filter(([, value]) => value !== "" && value != null);
  return `${location.origin.replace(/^http/, "ws")}${path}?${new URLSearchParams(given)}`;
}

export const roomPath = (room) => `/v1/rooms/${encodeURIComponent(room)}`;

export function showState(text, live = false) {
  $("state").textContent = text;
  $("state").toggleAttribute("data-live", live);
}

export function explain(text) {
  if ($("notice").textContent !== text) $("notice").textContent = text;
}

// A browser may forbid storage, and preferences are not worth failing for.
export function remembered(name, value) {
  try {
    if (value !== undefined) localStorage.setItem(`streamd.${name}`, value);
    return localStorage.getItem(`streamd.${name}`);
  } catch {
    return null;
  }
}

export function keepAwake() {
  return navigator.wakeLock?.request("screen").catch(() => null);
}
