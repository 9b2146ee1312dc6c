// The list of the daemon's rooms, from which one is opened or deleted.

import { ask } from "./api.js";
import { $, element, roomPath } from "../shared/common.js";
import { explain, remark } from "../shared/notices.js";

const PAGE = 8;
const MAX_LISTED = 1000; // This is the longest page that the daemon gives.
const REFRESH_MS = 10000;
const STATES = { live: "Live now", interrupted: "Interrupted" };

function describe({ state, segments, holes, updated_at: updatedAt }) {
  const when = new Date(updatedAt * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  return `${STATES[state] ?? when} · ${segments.toLocaleString()} ${segments === 1 ? "caption" : "captions"}${holes ? " · part of it was lost" : ""}`;
}

export class RoomList {
  #choose;
  #limit = PAGE;
  #rows = new Map();

  constructor(choose) {
    this.#choose = choose;
    $("more-rooms").addEventListener("click", () => {
      this.#limit = Math.min(MAX_LISTED, this.#limit * 4);
      this.refresh();
    });
    setInterval(() => document.hidden || $("rooms-card").hidden || this.refresh(), REFRESH_MS);
  }

  async refresh() {
    const { json, problem } = await ask("GET", "/v1/rooms", { parameters: { limit: this.#limit } });
    if (problem) return;
    const { rooms, next } = json;
    // Rows are kept from one refresh to the next, so that the keyboard's focus is too.
    const focused = document.activeElement;
    this.#rows = new Map(rooms.map(({ name }) => [name, this.#rows.get(name) ?? this.#row(name)]));
    for (const room of rooms) {
      const row = this.#rows.get(room.name);
      row.dataset.state = room.state;
      row.querySelector("small").textContent = describe(room);
    }
    const rows = [...this.#rows.values()];
    if (rows.length !== $("rooms").childElementCount || rows.some((row, index) => row !== $("rooms").children[index])) {
      $("rooms").replaceChildren(...rows);
      if ($("rooms").contains(focused)) focused.focus();
    }
    $("rooms-card").hidden = !rooms.length;
    $("more-rooms").hidden = !next || this.#limit === MAX_LISTED;
  }

  #row(name) {
    const open = element("button", { className: "open", onclick: () => this.#choose(name) }, element("bdi", {}, name), element("small", {}));
    const remove = element("button", { className: "delete", onclick: () => this.#confirm(name) }, "Delete");
    remove.setAttribute("aria-label", `Delete ${name}`);
    return element("li", {}, open, remove);
  }

  #confirm(name) {
    explain("delete", `Delete every caption of “${name}”? This cannot be undone.`, {
      Delete: () => this.#delete(name),
      Keep: () => explain("delete", ""),
    });
    $("notice").lastElementChild.lastElementChild.focus();
  }

  async #delete(name) {
    const { problem } = await ask("DELETE", roomPath(name));
    remark("delete", problem && `“${name}” was not deleted. ${problem}`);
    this.refresh();
  }
}
