// Saves a talk as a file.

import { ask } from "./api.js";
import { $, element, isDown, roomPath, TOO_SLOW } from "../shared/common.js";
import { written } from "./formats.js";
import { remark } from "../shared/notices.js";

const SAVING_MS = 60000;

function save(name, ...parts) {
  const href = URL.createObjectURL(new Blob(parts));
  element("a", { download: name, href }).click();
  setTimeout(() => URL.revokeObjectURL(href), SAVING_MS);
}

// This needs no daemon, and so works when the room cannot be read or written.
export function downloadPage(captions, kind) {
  save(`captions.${kind}`, written(captions, kind, $("wall").checked));
}

// `frames` hold 16-bit samples of one channel.
export function downloadAudio(frames, rate) {
  const bytes = frames.reduce((sum, frame) => sum + frame.length, 0);
  const format = [Uint32Array.of(16), Uint16Array.of(1, 1), Uint32Array.of(rate, 2 * rate), Uint16Array.of(2, 16)];
  save("unsent.wav", "RIFF", Uint32Array.of(36 + bytes), "WAVEfmt ", ...format, "data", Uint32Array.of(bytes), new Blob(frames));
}

export async function download(room, captions, kind) {
  if (!room) return downloadPage(captions, kind);
  const parameters = { clock: $("wall").checked ? "wall" : "" };
  // An export may take minutes, so a quick question finds out first whether the link is dead.
  const probe = await ask("GET", `${roomPath(room)}/segments`, { parameters: { last: 1 } });
  const { status, body, problem } = probe.problem ? probe : await ask("GET", `${roomPath(room)}.${kind}`, { parameters, isLong: true });
  if ((isDown(status) || status === TOO_SLOW) && captions.finals.length) {
    const lack = captions.first > 0 ? ", without the earlier ones" : "";
    remark("download", `${problem} The file has the captions on this page${lack}.`);
    return downloadPage(captions, kind);
  }
  remark("download", problem && `Nothing was downloaded. ${problem}`);
  if (!problem) save(`${room}.${kind}`, body);
}
