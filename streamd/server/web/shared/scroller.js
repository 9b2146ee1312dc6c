// Keeps a box scrolled to its newest text or, once the reader has scrolled back, to the line that they are reading.

import { firstBelow, lineTop, neighbour, textIn } from "./lines.js";
import { positionIn } from "./text.js";

const NEAR_END_PX = 48;
const MARGIN_PX = 16;

export class Scroller {
  #box;
  #list;
  #latest;
  // The character at `index` of `paragraph` belongs on a line `y` below the box's top. It is null while following.
  #place = null;
  #top = 0;
  #shape = "";

  // `list` is the box's content, and `latest` is the button that leads back to the end.
  constructor(box, list, latest) {
    [this.#box, this.#list, this.#latest] = [box, list, latest];
    box.addEventListener("scroll", () => this.#look());
    latest.addEventListener("click", () => {
      this.follow();
      box.focus({ preventScroll: true });
    });
    const observer = new ResizeObserver(() => this.#look());
    observer.observe(box);
    observer.observe(list);
  }

  get isFollowing() {
    return !this.#place;
  }

  follow() {
    this.#place = null;
    this.#restore();
  }

  // Bring `paragraph` into view and stop following, so that it stays where it is while it is corrected.
  hold(paragraph) {
    this.#look();
    const lowest = paragraph.offsetTop + paragraph.offsetHeight + MARGIN_PX - this.#box.clientHeight;
    this.#box.scrollTop = Math.min(paragraph.offsetTop - MARGIN_PX, Math.max(lowest, this.#box.scrollTop));
    this.#place = { ...this.#placeAt(paragraph, 0), isHeld: true };
    this.#restore();
  }

  // Every change to the text goes through here. `heirs` maps paragraphs to those that take over their words.
  change(mutate, heirs = new Map()) {
    this.#look();
    const place = this.#place;
    const before = place && { text: textIn(place.paragraph), ...this.#neighboursOf(place.paragraph) };
    mutate();
    if (place) this.#carryOver(place, before, heirs);
    this.#restore();
  }

  // A change of the text's size goes through here.
  reflow(mutate) {
    this.#look();
    mutate();
    this.#restore();
  }

  #measure() {
    return [this.#box.clientWidth, this.#box.clientHeight, this.#box.scrollHeight].join();
  }

  // Turning the phone also scrolls the box. Only a scroll while the box keeps its shape is the reader's.
  #look() {
    const box = this.#box;
    if (this.#measure() !== this.#shape) {
      if (this.#place?.y > box.clientHeight) this.#place.y = box.clientHeight / 2;
      this.#restore();
    } else if (box.scrollTop !== this.#top) {
      // The smallest move back leaves the end, or new text would fight a slow finger. Coming near it is enough to return.
      const reach = box.scrollTop < this.#top ? 1 : NEAR_END_PX;
      this.#place = box.scrollHeight - box.scrollTop - box.clientHeight <= reach ? null : this.#topLine();
      this.#top = box.scrollTop;
      this.#latest.hidden = this.isFollowing;
    }
  }

  #placeAt(paragraph, index) {
    return { paragraph, index, y: lineTop(paragraph, index) - this.#box.getBoundingClientRect().top };
  }

  #topLine() {
    const [top, edge] = [this.#box.scrollTop, this.#box.getBoundingClientRect().top];
    for (const paragraph of this.#list.children) {
      const index = paragraph.offsetHeight && paragraph.offsetTop + paragraph.offsetHeight > top ? firstBelow(paragraph, edge) : -1;
      if (index >= 0) return this.#placeAt(paragraph, index);
    }
    return null;
  }

  // A box scrolls by whole pixels. The neighbours are measured from where it should be, so that errors do not add up.
  #neighboursOf(paragraph) {
    const error = this.#placeAt(paragraph, this.#place.index).y - this.#place.y;
    const [previous, next] = ["previousElementSibling", "nextElementSibling"].map((way) => {
      const found = neighbour(paragraph, way);
      const place = found && this.#placeAt(found, 0);
      return place && { ...place, y: place.y - error };
    });
    const isAtTop = !previous || firstBelow(previous.paragraph, this.#box.getBoundingClientRect().top) < 0;
    return { previous, next, isAtTop };
  }

  // If the reader's own caption has changed, whatever fills most of the screen stays still: it, or those after it.
  #carryOver(place, { text, previous, next, isAtTop }, heirs) {
    const surviving = (each) => {
      const paragraph = heirs.get(each?.paragraph) ?? each?.paragraph;
      return paragraph?.offsetHeight ? { ...each, paragraph } : null;
    };
    const [own, after] = [surviving(place), surviving(next)];
    if (!own) {
      this.#place = after ?? surviving(previous);
    } else if (textIn(own.paragraph) === text) {
      this.#place = own;
    } else if (!own.isHeld && isAtTop && after?.y < this.#box.clientHeight / 2) {
      this.#place = after;
    } else {
      this.#place = { ...own, index: own.index && positionIn(text, textIn(own.paragraph), own.index) };
    }
  }

  #restore() {
    const [box, { style }] = [this.#box, this.#list];
    if (!this.#place?.paragraph.offsetHeight) this.#place = null;
    if (this.#place) {
      const top = box.scrollTop + this.#placeAt(this.#place.paragraph, this.#place.index).y - this.#place.y;
      // Where text has gone from either end, blank space stands in for it, or the box could not stay where it is.
      if (top <= -1) style.paddingTop = `${(parseFloat(style.paddingTop) || 0) - top}px`;
      if (top + box.clientHeight >= box.scrollHeight + 1) style.minHeight = `${top + box.clientHeight}px`;
      // Setting it needlessly would stop a flick of the finger short.
      if (Math.abs(top - box.scrollTop) > 0.5) box.scrollTop = Math.round(top);
    } else {
      style.paddingTop = style.minHeight = "";
      box.scrollTop = box.scrollHeight;
    }
    this.#top = box.scrollTop;
    this.#shape = this.#measure();
    this.#latest.hidden = this.isFollowing;
  }
}
