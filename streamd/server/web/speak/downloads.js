// Saves a talk as a file.

import { ask } from "./api.js";
import { $, element, roomPath } from "../shared/common.js";
import { remark } from "../shared/notices.js";

const SAVING_MS = 60000;

function save(name, text) {
  const href = URL.createObjectURL(new Blob([text]));
  element("a", { download: name, href }).click();
  setTimeout(() => URL.revokeObjectURL(href), SAVING_MS);
}

// This needs no daemon, and so works when the room cannot be read or written.
export function downloadPage() {
  const paragraphs = $("lines").querySelectorAll("[data-segment]:not([hidden]), .unconfirmed");
  save("captions.txt", Array.from(paragraphs, (paragraph) => `${paragraph.textContent}\n`).join(""));
}

export async function download(talk, kind) {
  if (!talk.room) {
    if (kind === "json") save("captions.json", JSON.stringify({ segments: talk.finals.filter((final) => final.text) }));
    else downloadPage();
    return;
  }
  const parameters = { clock: $("wall").checked ? "wall" : "" };
  const { body, problem } = await ask("GET", `${roomPath(talk.room)}.${kind}`, { parameters, isLong: true });
  remark("download", problem && `Nothing was downloaded. ${problem}`);
  if (!problem) save(`${talk.room}.${kind}`, body);
}
