// Where the lines of a caption are on the screen. A caption's text is the last element of its paragraph.

export const textIn = (paragraph) => paragraph.lastElementChild.textContent;

const lineHeightOf = (paragraph) => parseFloat(getComputedStyle(paragraph).lineHeight);

// The top of the line that holds the character at `index`, from the top of the viewport.
export function lineTop(paragraph, index) {
  const nodes = document.createTreeWalker(paragraph.lastElementChild, NodeFilter.SHOW_TEXT);
  let offset = index;
  while (nodes.nextNode()) {
    const node = nodes.currentNode;
    if (offset < node.length) {
      const range = new Range();
      range.setStart(node, offset);
      range.setEnd(node, node.length);
      // A space at the end of a line may have no box, or an empty one, so the next character then stands in for it.
      const box = [...range.getClientRects()].find((each) => each.width);
      if (box) return box.top + (box.height - lineHeightOf(paragraph)) / 2;
    }
    offset = Math.max(0, offset - node.length);
  }
  return paragraph.getBoundingClientRect().bottom - lineHeightOf(paragraph);
}

// The first character of the first line that lies mostly below `edge`, or -1 if there is no such line.
export function firstBelow(paragraph, edge) {
  const [text, least] = [textIn(paragraph), edge - lineHeightOf(paragraph) / 2];
  let [low, high] = [0, text.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (lineTop(paragraph, middle) < least) low = middle + 1;
    else high = middle;
  }
  return low < text.length ? low + Math.max(0, text.slice(low).search(/\S/)) : -1;
}

// The nearest paragraph that is shown. `way` is "nextElementSibling" or "previousElementSibling".
export function neighbour(paragraph, way) {
  let next = paragraph[way];
  while (next && !next.offsetHeight) next = next[way];
  return next;
}
