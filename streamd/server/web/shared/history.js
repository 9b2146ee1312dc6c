// Fetches a room's older captions as the reader scrolls back, and lets them go again as the talk grows long.

import { $ } from "./common.js";
import { explain } from "./notices.js";

export const NEWEST_FINALS = 20; // A page starts with this many, so that the newest shows at once.
const MAX_FINALS = 2000;
const RETRY_MS = 2000;
const UNLOADED = "Older captions could not be loaded. Trying again.";

export class History {
  #captions;
  #feed;
  #revisions = new Map(); // These came while a request was under way, and may be newer than its answer.
  #isFetching = false;
  #beginning = 0;
  #timer;
  #closing = new AbortController();

  constructor(captions, feed) {
    [this.#captions, this.#feed] = [captions, feed];
    $("captions").addEventListener("scroll", () => this.fill(), { signal: this.#closing.signal });
  }

  close() {
    this.#closing.abort();
    explain("history", "");
  }

  take(event) {
    const captions = this.#captions;
    if (event.type === "ready") this.#beginning = 0;
    if (event.type === "revision" && this.#isFetching) this.#revisions.set(event.segment, event);
    if (captions.scroller.isFollowing) captions.keepNewest(MAX_FINALS);
  }

  async fill() {
    const box = $("captions");
    const first = this.#captions.first;
    const isNearTop = box.scrollTop < box.clientHeight;
    const isWanted = this.#captions.scroller.isFollowing ? box.scrollTop === 0 : isNearTop;
    if (this.#isFetching || this.#closing.signal.aborted) return;
    if (!isWanted || first <= this.#beginning) return explain("history", "");
    this.#isFetching = true;
    const page = await this.#feed.before(first);
    this.#isFetching = false;
    if (this.#closing.signal.aborted) return;
    explain("history", page ? "" : UNLOADED);
    if (page && first === this.#captions.first) {
      if (!page.segments.length) this.#beginning = first;
      this.#captions.addOlder(page.segments);
      for (const revision of this.#revisions.values()) {
        if (revision.seq > page.seq) this.#captions.revise(revision);
      }
    }
    this.#revisions.clear();
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.fill(), page ? 0 : RETRY_MS);
  }
}
