// Captioning, from Start to the last final: the microphone, the link, and what the speaker is told of them.

import { capture } from "./capture.js";
import { sentence } from "../shared/common.js";
import { downloadAudio } from "./downloads.js";
import { resetGauges, showDelay, showLag, showLevel } from "./gauges.js";
import { Link } from "./link.js";
import { explain, remark } from "../shared/notices.js";

const TAIL_MS = 200; // The last word is still in the browser's buffers when Stop is pressed.
const IN_PASSING_S = 2; // This much audio may be on its way over a healthy link.
const AWAY = "The connection was lost. Keep speaking: up to ten minutes of audio are kept, and sent when it returns.";
const UNSENT = "The daemon does not have all your audio yet. Leave this page open, and it is sent when the connection returns.";
const UNPLUGGED = "The audio source was disconnected. Choose one and start again.";

function duration(seconds) {
  const whole = Math.ceil(seconds);
  return whole < 120 ? `${whole} s` : `${Math.round(whole / 60)} minutes`;
}

export class Captioning {
  #listener;
  #audio;
  #link;
  #isConnected = false;
  #wasConnected = false;
  #isStopping = false;
  #isClosed = false;
  #lostS = 0;
  #timer;

  // The listener has `event(event)`, `changed()` for a new `phase`, `downloadPage()` and `closed(error)`.
  constructor(listener) {
    this.#listener = listener;
  }

  get phase() {
    if (this.#isStopping) return "finishing";
    if (this.#isConnected) return "live";
    return this.#wasConnected ? "reconnecting" : "connecting";
  }

  // Whether audio exists that only this page holds.
  get holdsAudio() {
    return this.#wasConnected && !this.#isConnected;
  }

  get ticket() {
    return this.#link?.ticket;
  }

  // Throws an error that is fit to show if the source cannot be recorded. `terms()` gives the present terms.
  async start(source, parameters, terms) {
    const onFrame = (frame, peak) => {
      this.#link.send(frame);
      showLevel(peak);
    };
    this.#audio = await capture(source, onFrame, () => {
      remark("stopped", UNPLUGGED);
      this.stop();
    });
    if (this.#isClosed) return this.#audio.stop();
    this.#link = new Link({ ...parameters, sample_rate: this.#audio.rate }, {
      event: (event, heardAt) => this.#take(event, heardAt),
      connected: (isConnected) => this.#connect(isConnected),
      lost: (seconds) => this.#lose(seconds),
      closed: (error) => this.#close(error),
    });
    // Without any, the daemon's own terms stay in force.
    if (terms().length) this.#link.setTerms(terms());
  }

  setTerms(terms) {
    this.#link?.setTerms(terms);
  }

  setToken(token) {
    this.#link?.setToken(token);
  }

  stop() {
    if (this.#isStopping || this.#isClosed) return;
    if (!this.#link) return this.#close(null); // The browser may still be asking for the microphone.
    this.#isStopping = true;
    this.#timer = setTimeout(() => {
      this.#release();
      this.#link.end();
    }, TAIL_MS);
    this.#report();
  }

  // The page is going away. A daemon that is in reach still finishes the sentence for the room.
  leave() {
    this.#link?.end();
    this.#link?.abandon();
  }

  #release() {
    clearTimeout(this.#timer);
    this.#audio?.stop();
    this.#audio = null;
    resetGauges();
  }

  #take(event, heardAt) {
    if (heardAt) showDelay((performance.now() - heardAt) / 1000);
    if (event.type === "status") {
      showLag(event.lag);
      const unsaved = event.saving === false ? `Nothing is being saved. ${sentence(event.reason)} Captions go on.` : "";
      explain("saving", unsaved, { "Download this page's text": this.#listener.downloadPage });
    }
    this.#listener.event(event);
  }

  #connect(isConnected) {
    this.#isConnected = isConnected;
    this.#wasConnected = true;
    if (isConnected && this.#lostS) {
      remark("lost", `The outage lasted over ten minutes, so its first ${duration(this.#lostS)} will have no captions.`);
      this.#lostS = 0;
    }
    this.#report();
  }

  #lose(seconds) {
    // The text stays the same while the loss grows, so that a screen reader says it once.
    explain("lost", "The outage has lasted over ten minutes. The newest ten minutes of audio are kept, and older audio is being lost.");
    this.#lostS = seconds;
  }

  #report() {
    if (this.#isConnected) explain("link", "");
    else if (this.#isStopping) explain("link", UNSENT, { "Discard it": () => this.#link.abandon() });
    else explain("link", AWAY);
    this.#listener.changed();
  }

  // The page promised to keep this audio, and is now the only place that has it.
  #offerUnsent() {
    const [audio, rate] = [this.#link.unsent, this.#link.ticket.sample_rate];
    const text = `The last ${duration(this.#link.unsentS)} of your audio never reached the daemon, and have no captions.`;
    explain("unsent", "");
    explain("unsent", text, { "Download the audio": () => downloadAudio(audio, rate), "Discard it": () => explain("unsent", "") });
  }

  #close(error) {
    this.#isClosed = true;
    if (error && this.#wasConnected && this.#link.unsentS > IN_PASSING_S) this.#offerUnsent();
    this.#release();
    explain("link", "");
    if (this.#lostS) explain("lost", "");
    this.#listener.event({ type: "closed" });
    this.#listener.closed(error);
  }
}
