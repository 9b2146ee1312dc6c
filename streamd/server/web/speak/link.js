// A speaker's stream, which outlives its connection and its daemon. It takes the steps under "Resuming" in
// docs/protocol.md, and is tested against the same cases as the Python client.

import { Backlog } from "./backlog.js";
import { isDown, request, socketUrl } from "../shared/common.js";

const KEPT_S = 600; // This much audio is kept while the daemon cannot take it.
const CATCH_UP_S = 60; // The backlog may grow by this much more while a full one is being sent.
const UNSETTLED_S = 90; // Audio that the daemon has had for this long without a final held no speech.
const IN_FLIGHT_S = 10;
const SILENT_MS = 8000; // The daemon sends its status at least every five seconds.
const RETRY_MS = 400;
const PROBE_MS = 2000;
const [GIVE_UP, WILL_RETURN] = [1000, 4000]; // These are close codes.
const UNREACHED = { code: "unreachable", message: "the daemon cannot be reached; check that it is running" };

function newKey() {
  const bytes = crypto.getRandomValues(new Uint8Array(16));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

// Ends the stream that a page left behind, which may not know that it is dead. Its key can end nobody else's.
export function release(ticket, token) {
  const socket = new WebSocket(socketUrl("/v1/stream", { ...ticket, token }));
  socket.onmessage = ({ data }) => JSON.parse(data).type === "ready" && socket.send(JSON.stringify({ type: "end" }));
  const timer = setTimeout(() => socket.close(GIVE_UP), SILENT_MS);
  return new Promise((resolve) => (socket.onclose = resolve)).finally(() => clearTimeout(timer));
}

export class Link {
  #parameters;
  #listener;
  #key = newKey();
  #backlog = new Backlog();
  #sent = 0;
  #acknowledged = 0;
  #lost = 0;
  #segment = 0; // This is the first segment whose final has not come.
  #terms = null;
  #phase = "opening"; // It is then "ready" and "away" by turns, and at last "closed".
  #end = "unasked"; // It is then "asked" and, on each connection, "sent".
  #socket;
  #timer;

  // `parameters` are those of /v1/stream. The listener has these methods:
  //   event(event, heardAt)   `heardAt` is when a partial's newest audio came from the microphone.
  //   connected(isConnected)
  //   lost(seconds)           This much audio has been dropped in the present outage.
  //   closed(error)           `error` has `code` and `message`, and is null after a normal end. See also `unsent`.
  constructor(parameters, listener) {
    this.#parameters = { ...parameters };
    this.#listener = listener;
    this.#open();
  }

  // The parameters by which `release` finds this stream again.
  get ticket() {
    return { ...this.#parameters, token: "", takeover: "", ...this.#resuming() };
  }

  // The seconds of audio that the daemon is not known to have.
  get unsentS() {
    return (this.#backlog.end - Math.max(this.#backlog.start, this.#acknowledged)) / this.#bytes(1);
  }

  // The audio since the last final, as far as it is kept.
  get unsent() {
    return this.#backlog.all();
  }

  send(samples) {
    this.#backlog.add(new Uint8Array(samples.buffer, samples.byteOffset, samples.byteLength));
    const isOverfull = this.#backlog.end - this.#acknowledged > this.#bytes(KEPT_S + CATCH_UP_S);
    // Only a new connection can tell the daemon that audio was dropped.
    if (isOverfull && this.#phase === "ready") this.#retry();
    this.#pump();
  }

  setTerms(terms) {
    this.#terms = terms;
    if (this.#phase === "ready") this.#sendTerms();
  }

  setToken(token) {
    this.#parameters.token = token;
  }

  // There is no more audio. The link closes once the daemon has all of it, however long that takes.
  end() {
    if (this.#end === "unasked") this.#end = "asked";
    this.#pump();
  }

  // Close now, and lose the audio that the daemon lacks.
  abandon() {
    this.#finish(null);
  }

  #bytes(seconds) {
    return 2 * Math.round(seconds * this.#parameters.sample_rate);
  }

  #resuming() {
    return { resume: this.#key, segment: this.#segment, kept: this.#backlog.start };
  }

  #open() {
    this.#shed();
    // The room learns from `elapsed` that a backlog is not live speech.
    const elapsed = this.#parameters.room ? (this.#backlog.end / this.#bytes(1)).toFixed(3) : "";
    this.#socket = new WebSocket(socketUrl("/v1/stream", { ...this.#parameters, status: true, elapsed, ...this.#resuming() }));
    this.#socket.onmessage = ({ data }) => this.#take(JSON.parse(data));
    this.#socket.onclose = () => (this.#phase === "opening" ? this.#finish(UNREACHED) : this.#retry());
    this.#watch();
  }

  // Audio is dropped only between connections, so that the `kept` in a connection's address stays true.
  #shed() {
    const oldest = this.#backlog.end - this.#bytes(KEPT_S);
    const unsent = Math.max(this.#backlog.start, this.#acknowledged);
    if (oldest <= unsent) return;
    this.#backlog.dropBefore(oldest);
    this.#lost += oldest - unsent;
    this.#listener.lost(this.#lost / this.#bytes(1));
  }

  #watch() {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#retry(), SILENT_MS);
  }

  #hangUp(code) {
    clearTimeout(this.#timer);
    this.#socket.onmessage = this.#socket.onclose = null;
    this.#socket.close(code);
  }

  #finish(error) {
    if (this.#phase === "closed") return;
    this.#phase = "closed";
    this.#hangUp(GIVE_UP);
    this.#listener.closed(error);
  }

  #retry() {
    this.#hangUp(WILL_RETURN);
    if (this.#phase === "ready") {
      this.#phase = "away";
      this.#timer = setTimeout(() => this.#open(), RETRY_MS);
      this.#listener.connected(false);
    } else {
      this.#timer = setTimeout(() => this.#probe(), RETRY_MS);
    }
  }

  async #probe() {
    const { status } = await request("/healthz", {}, PROBE_MS);
    if (this.#phase === "closed") return;
    this.#shed();
    if (isDown(status)) this.#retry();
    else this.#open();
  }

  #take(event) {
    this.#watch();
    switch (event.type) {
      case "ready":
        return this.#resume(event.received);
      case "ack":
        this.#acknowledged = event.received;
        this.#backlog.dropBefore(event.received - this.#bytes(UNSETTLED_S));
        return this.#pump();
      case "partial":
        return this.#listener.event(event, this.#backlog.heardAt(this.#bytes(event.audio_end) - 1));
      case "final":
        this.#segment = event.segment + 1;
        this.#backlog.dropBefore(Math.min(this.#bytes(event.end), this.#sent));
        return this.#listener.event(event);
      case "done":
        return this.#finish(null);
      case "error":
        return event.retry_after && this.#phase !== "opening" ? this.#retry() : this.#finish(event);
      default:
        return this.#listener.event(event);
    }
  }

  #resume(received) {
    this.#phase = "ready";
    this.#sent = this.#acknowledged = received;
    this.#lost = 0;
    delete this.#parameters.takeover;
    if (this.#end === "sent") this.#end = "asked";
    if (this.#terms) this.#sendTerms();
    this.#pump();
    this.#listener.connected(true);
  }

  #sendTerms() {
    this.#socket.send(JSON.stringify({ type: "terms", terms: this.#terms }));
  }

  #pump() {
    if (this.#phase !== "ready") return;
    const limit = Math.min(this.#backlog.end, this.#acknowledged + this.#bytes(IN_FLIGHT_S));
    while (this.#sent < limit) {
      const bytes = this.#backlog.from(this.#sent);
      this.#socket.send(bytes);
      this.#sent += bytes.length;
    }
    if (this.#end === "asked" && this.#sent >= this.#backlog.end) {
      this.#end = "sent";
      this.#socket.send(JSON.stringify({ type: "end" }));
    }
  }
}
