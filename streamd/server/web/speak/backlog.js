// The audio that may have to be sent again. Positions are bytes since the talk began.

export class Backlog {
  start = 0;
  end = 0;
  #frames = [];

  add(bytes) {
    this.#frames.push({ start: this.end, bytes, heardAt: performance.now() });
    this.end += bytes.length;
  }

  dropBefore(position) {
    this.start = Math.max(this.start, Math.min(position, this.end));
    this.#frames.splice(0, this.#indexOf(this.start));
  }

  // The rest of the frame that holds `position`.
  from(position) {
    const frame = this.#frames[this.#indexOf(position)];
    return frame.bytes.subarray(position - frame.start);
  }

  all() {
    return this.#frames.map((frame) => frame.bytes.subarray(Math.max(0, this.start - frame.start)));
  }

  // When the byte at `position` came from the microphone, if it is still kept.
  heardAt(position) {
    return this.#frames[this.#indexOf(position)]?.heardAt;
  }

  #indexOf(position) {
    const index = this.#frames.findIndex((frame) => frame.start + frame.bytes.length > position);
    return index < 0 ? this.#frames.length : index;
  }
}
