// The level and the delay, and the warnings that follow from them.

import { $ } from "../shared/common.js";
import { explain } from "../shared/notices.js";

const RANGE_DECADES = 3; // The meter shows 60 dB.
const FALL_PER_FRAME = 0.04;
const MUTED_FRAMES = 100; // This is four seconds.
const NEW_DELAY_WEIGHT = 0.3;
const BEHIND_S = 10;
const MUTED = "The audio is completely silent. Check that the microphone is not muted.";
const BEHIND = "The captions are well behind the speech. Nothing is lost, and they catch up as fast as the daemon can.";

let delay = null;
let silentFrames = 0; // It is null once there has been a sound, because many sources are exactly silent between words.

export function resetGauges() {
  [delay, silentFrames] = [null, 0];
  $("level").value = 0;
  $("delay").textContent = "–";
  explain("muted", "");
  explain("behind", "");
}

export function showLevel(peak) {
  $("level").value = Math.max($("level").value - FALL_PER_FRAME, 1 + Math.log10(peak) / RANGE_DECADES);
  if (silentFrames === null) return;
  silentFrames = peak ? null : silentFrames + 1;
  explain("muted", silentFrames >= MUTED_FRAMES ? MUTED : "");
}

export function showDelay(seconds) {
  delay = NEW_DELAY_WEIGHT * seconds + (1 - NEW_DELAY_WEIGHT) * (delay ?? seconds);
  $("delay").textContent = `${delay.toFixed(2)} s`;
}

export function showLag(seconds) {
  explain("behind", seconds > BEHIND_S ? BEHIND : "");
}
