// A microphone, or a tab's sound, as PCM frames.

export const TAB = "tab";
export const INSECURE =
  "Browsers give the microphone only to HTTPS pages and to localhost. " +
  "Open this page as http://localhost on the daemon's machine, or start the daemon with --tls-cert.";

const REASONS = {
  NotAllowedError: "Access to the microphone was denied. Allow it from the icon in the address bar, then start again.",
  NotFoundError: "No microphone was found. Plug one in, then start again.",
  OverconstrainedError: "That microphone is gone. Choose another.",
  NotReadableError: "The microphone cannot be read. Another program may be using it.",
};

async function acquire(source) {
  if (!navigator.mediaDevices) throw new Error(INSECURE);
  // Filters made for calls cost a recogniser words.
  const audio = { echoCancellation: false, noiseSuppression: false };
  try {
    if (source === TAB) return await navigator.mediaDevices.getDisplayMedia({ audio, video: true });
    return await navigator.mediaDevices.getUserMedia({ audio: source ? { ...audio, deviceId: { exact: source } } : audio });
  } catch (error) {
    throw new Error(source === TAB ? "No tab was shared." : (REASONS[error.name] ?? `Cannot record: ${error.message}`));
  }
}

function connect(media, options) {
  const context = new AudioContext(options);
  try {
    return [context, context.createMediaStreamSource(media)];
  } catch (error) {
    context.close();
    if (!options) throw error;
    return connect(media); // An older Firefox cannot resample a microphone, and then the daemon does.
  }
}

export async function capture(source, onFrame, onEnded) {
  const media = await acquire(source);
  const release = () => media.getTracks().forEach((track) => track.stop());
  const [track] = media.getAudioTracks();
  if (!track) {
    release();
    throw new Error("That was shared without sound. Choose a tab, and turn on “Share tab audio”.");
  }
  const [context, input] = connect(media, { sampleRate: 16000 });
  try {
    await context.audioWorklet.addModule("/static/speak/tap.js");
  } catch {
    release();
    context.close();
    throw new Error("The daemon cannot be reached. Check that it is running.");
  }
  const tap = new AudioWorkletNode(context, "tap", { channelCount: 1, channelCountMode: "explicit" });
  tap.port.onmessage = ({ data }) => onFrame(data.frame, data.peak);
  input.connect(tap).connect(context.destination);
  track.addEventListener("ended", onEnded);
  return {
    rate: context.sampleRate,
    stop() {
      tap.port.onmessage = null;
      release();
      context.close();
    },
  };
}
