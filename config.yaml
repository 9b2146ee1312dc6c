# Every setting, with its default. Use a copy with `streamd COMMAND --config FILE`.
# A flag overrides a variable (STREAMD_PORT, STREAMD_ROOMS_STORE), which overrides the file.
# An empty value means the default.

# --- Recognition ---

# auto gives each stream the best model that this machine has room for. To have only one, name it: parakeet,
# a size of Whisper (tiny, base, small, medium, large-v3 or turbo), a hub id or a folder. See docs/models.md.
model: auto

# A larger model that hears each finished segment again and corrects it. See docs/second-pass.md.
refine_model:

# A code such as en or de, or auto to detect it. A stream may ask for its own.
language: auto

# Text that Whisper reads as if it had come before the speech, to set a style. A stream may give its own.
prompt: ""

# Names and jargon that decoding favours, spelt as you want them: up to 500, of up to 100 characters.
# In a variable, separate them with commas. A stream may give its own.
terms: []

# Write English, whatever language is spoken. A live stream then gets finals only.
translate: false

# What becomes of "um" and "uh", where the model writes them: drop or keep. Dictation has its own setting.
fillers: drop

# Write numbers, amounts, dates, times, spelled codes and e-mail addresses as people do. A stream may choose for itself.
numerals: false

# The least time between partials, from 64 to 10000. Lower shows words sooner and uses more CPU.
# Under load the spacing widens by itself.
update_ms: 320

# Whether a pause ends a segment. If not, the model hears all the audio, and a segment ends
# only on flush or end, or at 30 s.
endpointing: true

# The pause that ends a segment, from 100 to 30000. The model keeps its context across short ones.
endpoint_ms: 600

# --- Hardware ---

# auto, tensorrt, cuda or cpu. auto takes the best one that loads.
provider: auto

# auto, int8, float16 or float32. For Whisper and Parakeet, auto is int8 on a CPU and float16 on a GPU.
# For a transducer this chooses among its files, and auto prefers the float ones.
precision: auto

# What runs Whisper or Parakeet on a CPU: fused kernels, onnx for ONNX Runtime, or auto for the faster one that works here.
kernels: auto

# What computes Whisper's STFT and log-mel: fftw, or onnx for a graph on the decoder's provider.
features: fftw

# Cores to use. The default is every physical core that the process may use.
threads:

# Streams that may be open at once; more are refused. By default only live streams with recent speech
# count, and they are admitted while the load that is measured now leaves room.
max_streams:

# Silero VAD as an ONNX file. The default is the one in the silero-vad package, else the hub's.
vad_model:

# The checkpoint of CAM++ that labels speakers: a file, or a folder or hub id that has campplus_cn_en_common.pt.
# The default is its makers' copy, which is downloaded from ModelScope when a stream first asks for labels.
speaker_model:

# Where built graphs are kept; safe to delete. The default is the user's cache folder.
# Downloads go to the Hugging Face cache, which HF_HOME moves.
cache_dir:

# --- The daemon ---

# Any address but loopback needs `token` or `allow_anonymous`.
host: 127.0.0.1

# 0 takes any free port.
port: 8765

# What clients must present. It has no flag, because other users can read a command line.
# With none, on Linux, only the daemon's own user and root may use rooms.
token:

# A second token that opens /metrics and nothing else.
metrics_token:

# With no token, open everything, every room included, to other accounts and to any machine that reaches `host`.
allow_anonymous: false

# Sites whose pages may connect, such as https://captions.example.org. In a variable, separate them with commas.
allowed_origins: []

# Names by which a daemon with no token may be reached, besides localhost and addresses.
allowed_hosts: []

# A PEM certificate chain and its key, for wss:// and https://.
tls_cert:
tls_key:

# Open connections of any kind, past which a new stream is refused at its handshake.
max_connections: 4096

# The address that viewers' links and QR codes should have, such as https://captions.example.org.
# The default is the one that the speaker's page was opened at, or this machine's on the local network.
public_url:

# A further port that speaks only sherpa-onnx's protocol, for clients that cannot set a path.
sherpa_port:

# A further port that speaks Wyoming, for Home Assistant.
wyoming_port:

# The address of that port alone. Wyoming has no token, so naming one lets any machine that reaches it transcribe.
# It opens nothing else. The default is `host`, if that is loopback or `allow_anonymous` is set.
wyoming_host:

# Announce the Wyoming port on the local network by mDNS, so that Home Assistant finds it.
wyoming_mdns: false

# The seconds between SIGTERM and SIGKILL, from 5 to 3600. The daemon exits within them. The default is what
# `docker stop` allows. If your service manager allows more, say so here, and revisions get the extra time.
stop_timeout_s: 10

# Where rooms are stored. The default is the user's data folder.
data_dir:

# --- Rooms: see docs/rooms.md ---

rooms:
  # An SQLite file, or redis://HOST:PORT/DB to share rooms between daemons. The default is rooms.db in data_dir.
  store:

  # Delete a room this long after its last caption or correction. The default is never.
  retention_days:

# --- Dictation: see docs/dictation.md ---

dictation:
  # A number from `streamd devices`, or part of a name. `serve --mic` uses it too.
  device:

  # auto, xdotool, wtype, paste, ydotool or pynput. auto takes the first that works.
  typist: auto

  # Audio to keep from before a start, up to 5000. Above 0, standby holds the microphone open.
  pre_roll_ms: 0

  # Whether standby beeps once audio flows.
  cue: true

  # Whether a desktop notification shows while standby listens.
  notify: true

  # Whether "new line", "new paragraph", "bullet point", "next number" and "scratch that" are obeyed.
  commands: false

  # auto keeps the model's punctuation. With spoken, only the marks that you say are written, and commands are obeyed.
  punctuation: auto

  # keep, or drop to leave out "um", "uh" and stammered repeats.
  fillers: keep

  # Write numbers, amounts, dates, times, spelled codes and e-mail addresses as people do.
  numerals: false

  # More ways to say a command, such as {Komma: comma, neue Zeile: new line}. In a variable, give JSON.
  command_words: {}

  # Names and terms, spelt as you want them.
  vocabulary: []

  # What to write for what is heard, such as {"stream d": streamd}. In a variable, give JSON.
  replacements: {}

# --- Logs ---

# text or json.
log_format: text

# debug, info, warning or error. No level logs audio, transcripts or tokens.
log_level: info
