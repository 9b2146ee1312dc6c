// The menus of audio sources, of languages and of speaker labels.

import { TAB } from "./capture.js";
import { $ } from "../shared/common.js";
import { preferences } from "../shared/memory.js";

const LANGUAGES = `ar bg ca cs da de el en es fa fi fr he hi hr hu id it ja ko ms nl no pl pt ro ru sk sv ta th tr uk ur vi
  zh zh-Hans zh-Hant`.split(/\s+/);
const COUNTS_OF_PEOPLE = [2, 3, 4, 5, 6, 7, 8];

function fill(select, options) {
  const chosen = select.value || preferences.get(select.id);
  select.replaceChildren(...options.map(([value, label]) => new Option(label, value)));
  if (options.some(([value]) => value === chosen)) select.value = chosen;
  select.onchange = () => preferences.set(select.id, select.value);
}

// A browser gives the microphones' names only once one of them has been allowed.
export async function listSources() {
  const devices = (await navigator.mediaDevices?.enumerateDevices()) ?? [];
  const named = devices.filter((each) => each.kind === "audioinput" && each.label && each.deviceId !== "default");
  const tab = navigator.mediaDevices?.getDisplayMedia ? [[TAB, "A tab's audio"]] : [];
  fill($("source"), [["", "Microphone"], ...named.map((each) => [each.deviceId, each.label]), ...tab]);
}

export function listLanguages() {
  const names = new Intl.DisplayNames(["en"], { type: "language", languageDisplay: "standard" });
  const languages = LANGUAGES.map((code) => [code, names.of(code)]).sort((a, b) => a[1].localeCompare(b[1]));
  fill($("language"), [["", "Automatic"], ...languages]);
}

export function listLabels() {
  fill($("speakers"), [["", "Off"], ["auto", "Any number"], ...COUNTS_OF_PEOPLE.map((count) => [String(count), `${count} people`])]);
}
