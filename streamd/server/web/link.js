// A speaker's stream that resumes by itself. It follows the same steps as the Python client.

import { socketUrl } from "./common.js";

const PATIENCE_MS = 30000;
const SILENT_MS = 6000; // acknowledgements come twice a second, so this long without one is a dead link
const UNSETTLED_S = 90;

const newKey = () => Array.from(crypto.getRandomValues(new Uint32Array(4)), (n) => n.toString(16).padStart(8, "0")).join("");

export class Link {
  // Positions are bytes since our first. The daemon's stream begins at #origin.
  #frames = [];
  #end = 0;
  #origin = 0;
  #settled = 0;
  #key = newKey();
  #segment = null; // the next final of the daemon's stream, once it has one
  #socket;
  #ready = false;
  #everReady = false;
  #ending = false;
  #lostAt = 0;
  #timer;

  // `listener` has event(event, sentAt), trouble(isLost) and closed(reason, or "" after a normal end).
  constructor(parameters, listener) {
    this.parameters = parameters;
    this.listener = listener;
    this.bytesPerSecond = 2 * parameters.sample_rate;
    this.#open();
  }

  send(samples) {
    this.#frames.push({ start: this.#end, bytes: new Uint8Array(samples.buffer), at: performance.now() });
    this.#end += samples.byteLength;
    if (this.#ready) this.#socket.send(samples);
  }

  end() {
    this.#ending = true;
    if (this.#ready) this.#socket.send('{"type": "end"}');
  }

  #open() {
    this.#socket = new WebSocket(socketUrl("/v1/stream", { ...this.parameters, resume: this.#key, segment: this.#segment }));
    this.#socket.onmessage = ({ data }) => this.#take(JSON.parse(data));
    this.#socket.onclose = () => this.#retry("The daemon cannot be reached. Check that it is running.");
    if (this.#everReady) this.#watch();
  }

  #watch() {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#retry("The daemon stopped answering."), SILENT_MS * (this.#ending ? 5 : 1));
  }

  #drop(code) {
    clearTimeout(this.#timer);
    this.#ready = false;
    this.#socket.onmessage = this.#socket.onclose = null;
    this.#socket.close(code); // any code but 1000 leaves the stream waiting for us
  }

  #finish(reason) {
    this.#drop(1000);
    this.listener.closed(reason);
  }

  #retry(reason) {
    this.#lostAt ||= performance.now();
    if (!this.#everReady || performance.now() > this.#lostAt + PATIENCE_MS) return this.#finish(reason);
    this.#drop(4000);
    this.listener.trouble(true);
    this.#timer = setTimeout(() => this.#open(), 400);
  }

  #take(event) {
    this.#watch();
    if (event.type === "done") return this.#finish("");
    if (event.type === "error") {
      if (!event.retry_after && event.code !== "cannot_resume") return this.#finish(event.message);
      // The stream is gone. A new one takes over with the audio after the last final.
      [this.#key, this.#segment, this.#origin] = [newKey(), null, this.#frames[0]?.start ?? this.#end];
      return this.#retry(event.message);
    }
    if (event.type === "ready") this.#resume(this.#origin + event.received);
    if (event.type === "final") [this.#segment, this.#settled] = [event.segment + 1, this.#position(event.end)];
    if (event.type === "ack") {
      const arrived = this.#origin + event.received;
      const keep = Math.max(Math.min(this.#settled, arrived), arrived - UNSETTLED_S * this.bytesPerSecond);
      while (this.#frames.length > 1 && this.#frames[1].start <= keep) this.#frames.shift();
    }
    const covered = event.type === "partial" && this.#frames.findLast((frame) => frame.start < this.#position(event.audio_end));
    this.listener.event(event, covered?.at);
  }

  #position(seconds) {
    return this.#origin + Math.round(seconds * this.bytesPerSecond);
  }

  #resume(arrived) {
    this.#ready = this.#everReady = true;
    this.#segment ??= 0;
    this.#lostAt = 0;
    for (const { start, bytes } of this.#frames) {
      if (start + bytes.length > arrived) this.#socket.send(bytes.subarray(Math.max(0, arrived - start)));
    }
    if (this.#ending) this.end();
    this.listener.trouble(false);
  }
}
