// Keeps the screen on, or says that it cannot.

import { explain, remark } from "./notices.js";

const CANNOT = "This page cannot keep your screen on. To read without touching it, turn off auto-lock.";

let isWanted = false;
let wasTold = false;
let lock = null;

async function acquire() {
  if (!isWanted || document.hidden) return;
  // Browsers offer the lock only to HTTPS pages and to localhost, and may refuse it to save the battery.
  const granted = await navigator.wakeLock?.request("screen").catch(() => null);
  lock?.release();
  lock = granted;
  if (!isWanted) {
    lock?.release();
  } else if (lock) {
    explain("awake", "");
  } else if (!wasTold) {
    wasTold = true;
    remark("awake", CANNOT);
  }
}

export function keepAwake(wanted) {
  if (wanted === isWanted) return;
  isWanted = wanted;
  if (wanted) acquire();
  else lock?.release();
}

// The browser takes the lock back whenever the page is hidden.
document.addEventListener("visibilitychange", acquire);
