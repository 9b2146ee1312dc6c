// The text on the speaker's page. A talk is kept either in a room or in this tab, and both kinds have these methods:
//   take(event)               An event from this page's own stream.
//   correct(segment, change)  `change` has `text` and `was`, or `speaker`, or all three.
//   add(text)
//   name(speaker, name)
//   close()
// The three that change it give { problem }, a sentence that says what went wrong or an empty one. If the caption's text
// is no longer `was`, they also give it as `present`.

import { ask, token } from "./api.js";
import { roomPath } from "../shared/common.js";
import { Feed } from "../shared/feed.js";
import { History, NEWEST_FINALS } from "../shared/history.js";
import { TabTalk } from "./tabtalk.js";

const MAX_SHOWN = 500;
const CONFLICT = 409;

// Both kinds tell their listener of `corrected(before, after)`. A room also tells it of `state(state)`, `emptied()`
// and `refused()`.
export function openTalk(room, captions, listener) {
  captions.clear();
  return room ? new RoomTalk(room, captions, listener) : new TabTalk(captions, listener);
}

// The page shows the room as a viewer sees it. Its own finals stand in until the room has them, so that the speaker has
// captions even while the room's store is away. Either copy of a final may come first, and both have the same `at`.
class RoomTalk {
  #captions;
  #listener;
  #feed;
  #history;
  #isSpeaking = false;
  #standIns = new Map(); // This holds the paragraph of each of our own finals that the room has not shown yet.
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
      this.#standIns.set(event.at, this.#captions.standIn(event));
    }
    if (event.type === "final" || event.type === "closed") this.#captions.showPartial();
  }

  async correct(segment, change) {
    const { status, json, problem } = await this.#ask("PATCH", `segments/${segment}`, change);
    return { problem, present: status === CONFLICT ? json?.text : undefined };
  }

  add(text) {
    return this.#ask("POST", "segments", { text });
  }

  name(speaker, name) {
    return this.#ask("PUT", `speakers/${speaker}`, { name });
  }

  close() {
    this.#feed.close();
    this.#history.close();
  }

  #ask(method, path, json) {
    return ask(method, `${roomPath(this.room)}/${path}`, { json });
  }

  #takeFromRoom(event, age) {
    if (event.type === "ready") {
      this.#captions.setNames({});
    } else if (event.type === "voices") {
      this.#captions.setNames(event.names);
    } else if (event.type === "status") {
      if (event.state !== "live" && !this.#isSpeaking) this.#captions.showPartial();
      this.#listener.state(event.state);
    } else if (event.type === "partial" && !this.#isSpeaking) {
      this.#captions.showPartial(event);
    } else if (event.type === "final") {
      this.#shown = [...this.#shown, event.at].slice(-MAX_SHOWN);
      this.#captions.add(event, this.#standIns.get(event.at));
      this.#standIns.delete(event.at);
    } else if (event.type === "revision") {
      const before = this.#captions.get(event.segment)?.text;
      if (event.by === "editor" && age !== "old" && before) this.#listener.corrected(before, event.text);
      this.#captions.revise(event);
    }
    this.#history.take(event);
  }
}
