// This runs in every page before the page's own scripts. It gives the tests their hands, a clock and a voice.

const find = (selector) => {
  const [css, label] = selector.split(" >> ");
  return [...document.querySelectorAll(css)].find((each) => !label || each.textContent.includes(label));
};
window.shownText = (selector) => (find(selector)?.checkVisibility() ? find(selector).innerText : "");
window.texts = (css) => [...document.querySelectorAll(css)].filter((each) => !each.hidden).map((each) => each.textContent);
window.topOf = (selector) => find(selector).getBoundingClientRect().top;
window.isSeen = (selector) => {
  const found = find(selector);
  const { left, top, width, height } = found?.getBoundingClientRect() ?? {};
  return Boolean(width) && found.contains(document.elementFromPoint(left + width / 2, top + height / 2));
};
window.pointAt = (selector) => {
  if (!isSeen(selector)) find(selector)?.scrollIntoView({ block: "center" });
  if (!isSeen(selector)) return null;
  const { left, top, width, height } = find(selector).getBoundingClientRect();
  return [Math.round(left + width / 2), Math.round(top + height / 2)];
};
window.paste = (selector, text) => {
  find(selector).value = text;
  for (const type of ["input", "change"]) find(selector).dispatchEvent(new Event(type));
};
window.nextFrames = () => new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve)));

// A download is noted, and not saved.
const blobs = new Map();
const createObjectURL = URL.createObjectURL;
URL.createObjectURL = (blob) => {
  const url = createObjectURL(blob);
  blobs.set(url, blob);
  return url;
};
window.downloads = [];
HTMLAnchorElement.prototype.click = async function () {
  downloads.push([this.download, await blobs.get(this.href).text()]);
};

// The clock runs as usual until `stopClock()`. `advance(ms)` moves it on, and fires the timers that fall due in order.
const real = { now: performance.now.bind(performance), set: setTimeout.bind(window), clear: clearTimeout.bind(window) };
const timers = new Map();
let [skipped, stoppedAt, timerCount] = [0, null, 0];
performance.now = () => (stoppedAt ?? real.now()) + skipped;
const fire = (id) => {
  const { callback } = timers.get(id);
  clearTimeout(id);
  callback();
};
const arm = (timer, id) => {
  real.clear(timer.handle);
  if (stoppedAt === null) timer.handle = real.set(() => fire(id), timer.due - performance.now());
};
window.setTimeout = (callback, ms = 0) => {
  timers.set(++timerCount, { callback, due: performance.now() + Math.max(0, ms) });
  arm(timers.get(timerCount), timerCount);
  return timerCount;
};
window.clearTimeout = (id) => {
  real.clear(timers.get(id)?.handle);
  timers.delete(id);
};
window.stopClock = () => {
  stoppedAt = real.now();
  timers.forEach(arm);
};
window.advance = (ms) => {
  const until = performance.now() + ms;
  for (;;) {
    const [id, next] = [...timers].sort((a, b) => a[1].due - b[1].due)[0] ?? [];
    const isDue = next?.due <= until;
    skipped += Math.max(0, (isDue ? next.due : until) - performance.now());
    if (!isDue) break;
    fire(id);
  }
  timers.forEach(arm);
};

// `hasHeard(number)` waits until the page has taken the puppet's message of that number.
let heard = 0;
window.WebSocket = class extends WebSocket {
  constructor(...given) {
    super(...given);
    this.addEventListener("message", ({ data }) => (heard = JSON.parse(data).number ?? heard));
  }
};
window.hasHeard = async (number) => {
  while (heard < number) await new Promise((resolve) => real.set(resolve, 1));
};

// The browser's own fake microphone is opened, but the page hears only what a test says: with `play` in real time,
// through the audio thread, or with `say` and `keepQuiet` all at once.
window.samplesOf = (base64) => new Int16Array(Uint8Array.from(atob(base64), (each) => each.charCodeAt(0)).buffer);
if (window.AudioWorkletNode) {
  let input, tap;
  const fromMicrophone = AudioContext.prototype.createMediaStreamSource;
  window.useMicrophone = () => (AudioContext.prototype.createMediaStreamSource = fromMicrophone);
  AudioContext.prototype.createMediaStreamSource = function () {
    input = new ConstantSourceNode(this, { offset: 0 });
    input.start();
    return input;
  };
  window.AudioWorkletNode = class extends AudioWorkletNode {
    constructor(...given) {
      super(...given);
      tap = this;
    }
  };
  window.play = (base64) => {
    const samples = Float32Array.from(samplesOf(base64), (sample) => sample / 32768);
    const buffer = new AudioBuffer({ length: samples.length, sampleRate: 16000 });
    buffer.copyToChannel(samples, 0);
    const source = new AudioBufferSourceNode(input.context, { buffer });
    source.connect(tap);
    source.start();
  };
  const deliver = (samples) => {
    for (let first = 0; first < samples.length; first += 8000) {
      tap.port.onmessage({ data: { frame: samples.slice(first, first + 8000), peak: 0.4 } });
    }
  };
  window.say = (base64) => deliver(samplesOf(base64));
  window.keepQuiet = (seconds) => deliver(new Int16Array(16000 * seconds));
}
