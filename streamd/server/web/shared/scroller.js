// Keeps a box scrolled to its newest text or, once the reader has scrolled back, to the text that they are reading.

const NEAR_END_PX = 48;
const MARGIN_PX = 16;

export class Scroller {
  #box;
  #list;
  #latest;
  #place = null; // The reader's paragraph, and how far the box's top edge is into it. It is null while following.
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
    const lowest = paragraph.offsetHeight + MARGIN_PX - this.#box.clientHeight;
    const offset = Math.min(-MARGIN_PX, Math.max(lowest, this.#box.scrollTop - paragraph.offsetTop));
    this.#place = { paragraph, offset, height: paragraph.offsetHeight };
    this.#restore();
  }

  // Every change to the text goes through here.
  change(mutate) {
    this.#look();
    mutate();
    this.#restore();
  }

  // A change of the text's size goes through here.
  reflow(mutate) {
    this.#look();
    mutate();
    this.#look();
  }

  #measure() {
    return [this.#box.clientWidth, this.#box.clientHeight, this.#box.scrollHeight].join();
  }

  // Turning the phone also scrolls the box. Only a scroll while the box keeps its shape is the reader's.
  #look() {
    const box = this.#box;
    if (this.#measure() !== this.#shape) {
      if (this.#place?.offset > 0) this.#place.offset *= this.#place.paragraph.offsetHeight / this.#place.height;
      this.#restore();
    } else if (box.scrollTop !== this.#top) {
      // The smallest move back leaves the end, or new text would fight a slow finger. Coming near it is enough to return.
      const reach = box.scrollTop < this.#top ? 1 : NEAR_END_PX;
      this.#place = box.scrollHeight - box.scrollTop - box.clientHeight <= reach ? null : this.#findPlace();
      this.#top = box.scrollTop;
      this.#latest.hidden = this.isFollowing;
    }
  }

  #findPlace() {
    const top = this.#box.scrollTop;
    const paragraph = [...this.#list.children].find((each) => each.offsetHeight && each.offsetTop + each.offsetHeight > top);
    return paragraph ? { paragraph, offset: top - paragraph.offsetTop, height: paragraph.offsetHeight } : null;
  }

  #restore() {
    const box = this.#box;
    if (this.#place && !this.#place.paragraph.offsetHeight) this.#place = this.#findPlace();
    const place = this.#place;
    const top = place ? place.paragraph.offsetTop + place.offset : box.scrollHeight;
    // Setting it needlessly would stop a flick of the finger short.
    if (Math.abs(top - box.scrollTop) >= 1) box.scrollTop = top;
    if (place) place.height = place.paragraph.offsetHeight;
    this.#top = box.scrollTop;
    this.#shape = this.#measure();
    this.#latest.hidden = this.isFollowing;
  }
}
