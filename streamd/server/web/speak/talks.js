// The text on the speaker's page. A talk is kept either in a room or in this tab, and both kinds have these methods:
//   take(event)             An event from this page's own stream.
//   correct(segment, text)  Gives a sentence that says what went wrong, or an empty one.
//   close()

import { ask, token } from "./api.js";
import { roomPath } from "../shared/common.js";
import { Feed } from "../shared/feed.js";
import { History, NEWEST_FINALS } from "../shared/history.js";
import { tabMemory } from "../shared/memory.js";
import { explain } from "../shared/notices.js";

const MAX_SHOWN = 500;
const NOT_KEPT = "The browser cannot keep this talk across a reload. Download it before you leave the page.";

// Both kinds tell their listener of `corrected(before, after)`. A room also tells it of `state(state)`, `emptied()`
// and `refused()`.
export function openTalk(room, captions, listener) {
  captions.clear();
  return room ? new RoomTalk(room, captions, listener) : new TabTalk(captions, listener);
}

class TabTalk {
  room = "";
  finals = JSON.parse(tabMemory.get("finals") ?? "[]");
  #captions;
  #listener;
  #first = this.finals.length; // This is the place in `finals` of the present stream's segment 0.
  #partial = null;
  #corrected = new Set();

  constructor(captions, listener) {
    [this.#captions, this.#listener] = [captions, listener];
    captions.addOlder(this.finals);
  }

  take(event) {
    const segment = this.#first + event.segment;
    if (event.type === "partial") {
      this.#partial = event;
      this.#captions.showPartial(event);
    } else if (event.type === "final") {
      this.#add({ ...event, segment });
    } else if (event.type === "revision" && !this.#corrected.has(segment)) {
      this.#revise(segment, { text: event.text, words: event.words });
    } else if (event.type === "closed") {
      this.#keepPartial();
      this.#first = this.finals.length;
    }
  }

  async correct(segment, text) {
    this.#corrected.add(segment);
    this.#listener.corrected(this.finals[segment].text, text);
    this.#revise(segment, { text, words: [] });
    return "";
  }

  forget() {
    this.finals = [];
    this.#first = 0;
    this.#corrected.clear();
    this.#captions.clear();
    this.#store();
  }

  close() {
    this.#keepPartial();
  }

  // Nothing else holds the words of a sentence that was cut short.
  #keepPartial() {
    if (!this.#partial?.text) return;
    const { text, audio_end: end } = this.#partial;
    this.#add({ type: "final", segment: this.finals.length, text, start: end, end, language: "", words: [] });
  }

  #add(final) {
    this.#partial = null;
    this.finals[final.segment] = final;
    this.#captions.add(final);
    this.#captions.showPartial();
    this.#store();
  }

  #revise(segment, change) {
    this.#captions.revise(Object.assign(this.finals[segment], change));
    this.#store();
  }

  #store() {
    explain("tab", tabMemory.set("finals", JSON.stringify(this.finals)) ? "" : NOT_KEPT);
  }
}

// The page shows the room as a viewer sees it. Its own finals stand in until the room has them, so that the speaker has
// captions even while the room's store is away. Either copy of a final may come first, and both have the same `at`.
class RoomTalk {
  #captions;
  #listener;
  #feed;
  #history;
  #isSpeaking = false;
  #unconfirmed = new Map(); // This holds what removes each of our own finals that the room has not shown yet.
  #shown = []; // This holds the `at` of the room's newest finals.

  constructor(room, captions, listener) {
    [this.room, this.#captions, this.#listener] = [room, captions, listener];
    this.#feed = new Feed(room, { token: token() }, NEWEST_FINALS, {
      event: (event, age) => this.#takeFromRoom(event, age),
      caughtUp: () => this.#history.fill(),
      emptied() {
        captions.clear();
        listener.emptied();
      },
      lost: (refusal) => (refusal ? listener.refused() : listener.state("reconnecting")),
    });
    this.#history = new History(captions, this.#feed);
  }

  take(event) {
    this.#isSpeaking = event.type !== "closed";
    if (event.type === "partial") this.#captions.showPartial(event);
    if (event.type === "final" && event.text && !this.#shown.includes(event.at)) {
      this.#unconfirmed.set(event.at, this.#captions.addUnconfirmed(event));
    }
    if (event.type === "final" || event.type === "closed") this.#captions.showPartial();
  }

  async correct(segment, text) {
    return (await ask("PATCH", `${roomPath(this.room)}/segments/${segment}`, { json: { text } })).problem;
  }

  close() {
    this.#feed.close();
    this.#history.close();
  }

  #takeFromRoom(event, age) {
    if (event.type === "status") {
      if (event.state !== "live" && !this.#isSpeaking) this.#captions.showPartial();
      this.#listener.state(event.state);
    } else if (event.type === "partial" && !this.#isSpeaking) {
      this.#captions.showPartial(event);
    } else if (event.type === "final") {
      this.#confirm(event);
      this.#captions.add(event);
    } else if (event.type === "revision") {
      const before = this.#captions.textOf(event.segment);
      if (event.by === "editor" && age !== "old" && before) this.#listener.corrected(before, event.text);
      this.#captions.revise(event);
    }
    this.#history.take(event);
  }

  #confirm({ at }) {
    this.#shown = [...this.#shown, at].slice(-MAX_SHOWN);
    const remove = this.#unconfirmed.get(at);
    this.#unconfirmed.delete(at);
    if (remove) remove();
    else this.#captions.showPartial();
  }
}
