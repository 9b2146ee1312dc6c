// Turns the daemon's times into the page's. The two clocks may differ by any amount.

const MEMORY_MS = 120000; // A clock that was set back is forgiven after this long.

export class DaemonClock {
  #samples = []; // Their offsets rise, so the first is that of the quickest recent message.

  // Each message says when it was sent. One that was held up then shows as late.
  hear(sentAt) {
    const heardAt = performance.now();
    const offset = heardAt - 1000 * sentAt;
    this.#samples = this.#samples.filter((each) => each.offset < offset && heardAt - each.heardAt < MEMORY_MS);
    this.#samples.push({ offset, heardAt });
  }

  // A recording that is sent faster than real time has times in the future.
  local(time) {
    return Math.min(performance.now(), 1000 * time + this.#samples[0].offset);
  }
}
