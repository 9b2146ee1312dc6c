// Runs on the audio thread, and posts 16-bit mono frames of 40 ms with their peak.

registerProcessor("tap", class extends AudioWorkletProcessor {
  #frame = new Int16Array(Math.round(sampleRate * 0.04));
  #filled = 0;
  #peak = 0;

  process([[samples]]) {
    for (const sample of samples ?? []) {
      this.#peak = Math.max(this.#peak, Math.abs(sample));
      this.#frame[this.#filled++] = Math.max(-32768, Math.min(32767, Math.round(sample * 32768)));
      if (this.#filled === this.#frame.length) {
        this.port.postMessage({ frame: this.#frame, peak: this.#peak });
        this.#filled = this.#peak = 0;
      }
    }
    return true;
  }
});
