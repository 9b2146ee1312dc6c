// Follows the room that the page's address names, and misses no final across lost connections.

import { roomPath, socketUrl } from "./common.js";

export const LATEST = 999999999;
export const query = new URLSearchParams(location.search);
const encodedRoom = location.pathname.split("/").slice(2).join("/");
export const room = (() => {
  try {
    return decodeURIComponent(encodedRoom);
  } catch {
    return encodedRoom;
  }
})();

const LOST = "The connection was lost. Trying again; you will miss nothing.";

// A browser does not say why a WebSocket was refused, but an ordinary request does.
async function diagnose(key) {
  const response = await fetch(`${roomPath(room)}.txt?${new URLSearchParams({ key })}`, { method: "HEAD" }).catch(() => null);
  if (response?.status === 401) return "This link does not open this room. Ask the speaker for the current one.";
  return response?.status === 400 ? "This link does not name a room." : LOST;
}

export function follow(from, onEvent, onTrouble) {
  const key = query.get("key") ?? "";
  let socket, timer, failures = 0;

  function open() {
    clearTimeout(timer);
    if (socket) {
      socket.onclose = socket.onmessage = null;
      socket.close();
    }
    let opened = false;
    socket = new WebSocket(socketUrl(roomPath(room), { from, key }));
    socket.onmessage = ({ data }) => {
      const event = JSON.parse(data);
      opened = true;
      failures = 0;
      if (event.type === "final") from = event.segment + 1;
      if (event.code === "room_deleted") from = 0;
      onEvent(event);
    };
    socket.onclose = async () => {
      // Spread out, so that a whole audience does not return in the same instant.
      timer = setTimeout(open, Math.min(5000, 400 * 2 ** failures++) * (0.5 + Math.random()));
      const closed = socket;
      const reason = opened ? LOST : await diagnose(key);
      if (socket === closed) onTrouble(reason);
    };
  }

  // A phone that has slept holds a dead socket without knowing it.
  document.addEventListener("visibilitychange", () => document.hidden || open());
  addEventListener("online", open);
  open();
}
