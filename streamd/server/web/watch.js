import { Captions } from "./captions.js";
import { $, explain, keepAwake, remembered, showState } from "./common.js";
import { follow, room } from "./viewer.js";

const HISTORY_MS = 500;
const captions = new Captions();
let size = Number(remembered("size")) || 26;
let quietUntil = 0;

function restyle() {
  size = Math.min(96, Math.max(14, size));
  document.documentElement.style.setProperty("--size", `${size}px`);
  document.documentElement.dataset.theme = $("theme").value;
  remembered("size", size);
  remembered("theme", $("theme").value);
  captions.follow();
}

// Earlier finals arrive in a burst after `ready`. Reading them all out would bury the live ones.
function announce(event) {
  if (performance.now() < quietUntil) {
    quietUntil = performance.now() + HISTORY_MS;
  } else if (event.text) {
    $("announcer").append(Object.assign(document.createElement("p"), { textContent: event.text, lang: event.language }));
    if ($("announcer").childElementCount > 5) $("announcer").firstElementChild.remove();
  }
}

$("room").textContent = room;
document.title = `${room} · Live captions`;
$("theme").value = remembered("theme") ?? "";
$("theme").addEventListener("change", restyle);
for (const [id, factor] of [["smaller", 1 / 1.2], ["larger", 1.2]]) {
  $(id).addEventListener("click", () => {
    size *= factor;
    restyle();
  });
}
restyle();

follow(
  0,
  (event) => {
    if (event.type === "ready") {
      showState("Connected", true);
      explain("");
      keepAwake();
      quietUntil = performance.now() + HISTORY_MS;
    }
    if (event.type === "partial") quietUntil = 0;
    if (event.type === "final") announce(event);
    captions.take(event);
  },
  (reason) => {
    showState("Reconnecting");
    explain(reason);
  },
);
