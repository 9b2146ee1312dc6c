// The top of a page: the state, and one notice for each topic, so that one trouble never hides another.

import { $, element } from "./common.js";

const notices = new Map();

export function showState(state, text) {
  $("state").dataset.state = state;
  if ($("state").textContent !== text) $("state").textContent = text;
}

// Empty text withdraws the topic's notice. `actions` maps the labels of buttons to what they do.
export function explain(topic, text, actions = {}) {
  if (notices.get(topic)?.firstChild.textContent === text) return;
  notices.get(topic)?.remove();
  notices.delete(topic);
  if (!text) return;
  const buttons = Object.entries(actions).map(([label, onclick]) => element("button", { onclick }, label));
  notices.set(topic, element("p", {}, element("span", {}, text), ...buttons));
  $("notice").append(notices.get(topic));
}

// A notice that stays until the reader has seen it.
export function remark(topic, text) {
  explain(topic, text, { OK: () => explain(topic, "") });
}
