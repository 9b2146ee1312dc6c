// What all the pages use. Text only ever reaches a page as a text node, never as markup.

export const $ = (id) => document.getElementById(id);

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// Empty values are left out, and a list repeats its name.
export function queryOf(parameters) {
  const pairs = Object.entries(parameters).flatMap(([name, value]) => [value].flat().map((each) => [name, each]));
  return new URLSearchParams(pairs.filter(([, value]) => value !== "" && value != null));
}

export const socketUrl = (path, parameters) => `${location.origin.replace(/^http/, "ws")}${path}?${queryOf(parameters)}`;

export const roomPath = (room) => `/v1/rooms/${encodeURIComponent(room)}`;

// The room that the address of a viewer's page or an overlay names.
export function addressedRoom() {
  const encoded = location.pathname.split("/").slice(2).join("/");
  try {
    return decodeURIComponent(encoded);
  } catch {
    return encoded;
  }
}

// The daemon's messages begin in lower case and have no full stop.
export function sentence(message) {
  const text = message.trim();
  return text.charAt(0).toUpperCase() + text.slice(1) + (/[.?!]$/.test(text) ? "" : ".");
}

// Gives { status, body }, and `json` if the body is that. The status is UNREACHABLE or TOO_SLOW, with no body, if the
// daemon did not answer. It answers none of these requests with a web page, but a Wi-Fi portal does, and says 200.
export const [UNREACHABLE, TOO_SLOW] = [0, -1];
export async function request(url, options = {}, patienceMs = 10000) {
  const controller = new AbortController();
  const timer = setTimeout(() => controller.abort(), patienceMs);
  try {
    const response = await fetch(url, { ...options, signal: controller.signal });
    const [kind, body] = [response.headers.get("Content-Type") ?? "", await response.text()];
    if (kind.includes("html")) return { status: UNREACHABLE };
    return { status: response.status, body, json: kind.includes("json") ? JSON.parse(body) : undefined };
  } catch {
    return { status: controller.signal.aborted ? TOO_SLOW : UNREACHABLE };
  } finally {
    clearTimeout(timer);
  }
}

// Firefox makes each WebSocket after a failed one wait longer, up to a minute. So a page that has failed to connect
// sends plain requests until this is false, and only then opens another.
export const isDown = (status) => status === UNREACHABLE || status >= 500;
