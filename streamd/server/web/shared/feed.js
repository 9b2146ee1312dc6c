// Follows a room across lost connections, as "Following a room" in docs/rooms.md describes.

import { isDown, queryOf, request, roomPath, socketUrl } from "./common.js";

const SILENT_MS = 8000; // The daemon sends the room's state at least every five seconds.
const [FIRST_RETRY_MS, LAST_RETRY_MS] = [400, 4000];
const PROBE_MS = 2000;
const OLDER_FINALS = 100;
const WITHDRAWN = "This link has been withdrawn. Ask the speaker for the new one.";
const REFUSALS = {
  400: "This link does not name a room.",
  401: "This link does not open this room. Ask the speaker for the current one.",
  403: "The daemon does not allow the name in this link. It must be added to allowed_hosts.",
};

export class Feed {
  #path;
  #access;
  #last;
  #listener;
  #epoch = null;
  #after = null; // This is the newest entry that the page has.
  #joined = null; // Entries up to this one were in the room before the page came.
  #caughtUp = 0; // Entries up to this one were in the room before the present connection.
  #failures = 0;
  #socket = null;
  #timer;
  #attempt = 0;
  #closing = new AbortController();

  // `access` has a `key` or a `token`. The page starts with the `last` newest finals; with none, it only ever gets
  // live events, and those say when they were sent and spoken. The listener has these methods:
  //   event(event, age)   `age` is "old" for history, "missed" for what came in an outage, and otherwise "live".
  //   caughtUp()          Nothing old or missed remains to come.
  //   emptied(isDeleted)  The text on the page is no longer the room's, which was deleted or has lost its newest entries.
  //   lost(refusal)       `refusal` is the reason if the daemon turns the page away, and otherwise empty.
  constructor(room, access, last, listener) {
    [this.#path, this.#access, this.#last, this.#listener] = [roomPath(room), access, last, listener];
    // A phone that has slept holds a dead socket without knowing it.
    const until = { signal: this.#closing.signal };
    document.addEventListener("visibilitychange", () => document.hidden || this.#open(), until);
    addEventListener("online", () => this.#open(), until);
    this.#open();
  }

  close() {
    this.#closing.abort();
    this.#hangUp();
  }

  // The finals before a segment, as { seq, segments }, or null if they cannot be had now.
  async before(segment) {
    const { json: page } = await this.#ask({ before: segment, last: OLDER_FINALS });
    return page?.epoch === this.#epoch && !this.#closing.signal.aborted ? page : null;
  }

  #ask(parameters, patienceMs) {
    return request(`${this.#path}/segments?${queryOf({ ...this.#access, words: false, ...parameters })}`, {}, patienceMs);
  }

  #open() {
    this.#hangUp();
    const place = this.#last && this.#after !== null ? { after: this.#after, epoch: this.#epoch } : {};
    const wanted = { revisions: true, status: true, words: !this.#last, times: !this.#last, last: this.#last };
    this.#socket = new WebSocket(socketUrl(this.#path, { ...this.#access, ...wanted, ...place }));
    this.#socket.onmessage = ({ data }) => this.#take(JSON.parse(data));
    this.#socket.onclose = () => this.#fail();
    this.#watch();
  }

  #hangUp() {
    clearTimeout(this.#timer);
    this.#attempt += 1;
    if (!this.#socket) return;
    this.#socket.onmessage = this.#socket.onclose = null;
    this.#socket.close();
    this.#socket = null;
  }

  #watch() {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#fail(), SILENT_MS);
  }

  #fail() {
    const hadWorked = this.#failures === 0 && this.#epoch !== null;
    this.#hangUp();
    if (hadWorked) this.#listener.lost("");
    this.#later(() => (hadWorked ? this.#open() : this.#probe()));
  }

  // The waits are spread out, so that a whole audience does not return in the same instant.
  #later(step) {
    const wait = Math.min(LAST_RETRY_MS, FIRST_RETRY_MS * 2 ** this.#failures++);
    this.#timer = setTimeout(step, wait * (0.5 + Math.random()));
  }

  // A browser does not say why a WebSocket was refused, but an ordinary request does.
  async #probe() {
    const attempt = this.#attempt;
    const { status } = await this.#ask({ last: 1 }, PROBE_MS);
    if (attempt !== this.#attempt) return;
    // The room may have been deleted meanwhile, which a key that no longer opens it cannot find out.
    if (status === 401 && this.#access.key && this.#epoch !== null) this.#empty(false);
    if (isDown(status) || status in REFUSALS) this.#later(() => this.#probe());
    else this.#open();
    this.#listener.lost(REFUSALS[status] ?? "");
  }

  #take(event) {
    this.#watch();
    if (event.type === "ready") {
      this.#greet(event);
    } else if (event.code === "key_withdrawn") {
      this.close();
      this.#empty(false);
      this.#listener.lost(WITHDRAWN);
    } else if (event.code === "room_deleted") {
      this.#empty(true);
      this.#hangUp();
      this.#later(() => this.#open());
    } else if (event.type === "final" || event.type === "revision") {
      const wasBehind = this.#after < this.#caughtUp;
      this.#after = event.seq;
      this.#listener.event(event, this.#age(event.seq));
      if (wasBehind && event.seq >= this.#caughtUp) this.#listener.caughtUp();
    } else {
      this.#listener.event(event, "live");
    }
  }

  #age(seq) {
    if (seq <= this.#joined) return "old";
    return seq <= this.#caughtUp ? "missed" : "live";
  }

  #greet(ready) {
    const isDeleted = this.#epoch !== null && ready.epoch !== this.#epoch;
    if (isDeleted || ready.seq < this.#after) this.#empty(isDeleted);
    [this.#epoch, this.#caughtUp, this.#failures] = [ready.epoch, ready.seq, 0];
    this.#joined ??= ready.seq;
    if (ready.seq === 0) this.#after = 0;
    this.#listener.event(ready, "live");
    if (this.#after === ready.seq) this.#listener.caughtUp();
  }

  #empty(isDeleted) {
    [this.#epoch, this.#after, this.#joined] = [null, null, isDeleted ? 0 : null];
    this.#listener.emptied(isDeleted);
  }
}
