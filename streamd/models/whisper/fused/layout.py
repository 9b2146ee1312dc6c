"""What Python and Whisper's program agree on. Logits are in bits, as attention scores are."""

from streamd.kernels.layout import KvBatch, KvView, Matrix
from streamd.kernels.records import Float16s, Float32s, Int8s, Int64s, Record, Table

STEM_TAPS = 3  # The width of each convolution.
SCORED_ROWS = 48  # The most rows whose logits are held at once.

# What a decoder head adds to the picture of where a token looks. The first in a column of heads replaces old data.
UNALIGNED, FIRST_ALIGNED, LATER_ALIGNED = range(3)

# A row of answers. The probabilities of the watched tokens, and then of the asked ones, follow these.
TOKEN, PROBABILITY, PEAK, SOUND_PROBABILITY, ANSWER_HEAD = range(5)

# The workspace's buffers. TAPS is [rows, STEM_TAPS, width], between the convolutions. LOOKS is [wanted rows, heads,
# cells], the attention of the alignment heads. LOGITS is [SCORED_ROWS, tokens + ROW_GAP].
TAPS, LOOKS, LOGITS = range(3)


class Attention(Record):
    project: Matrix  # To queries, and for self-attention on to keys and values.
    merge: Matrix


class Layer(Record):
    attention: Attention
    expand: Matrix
    contract: Matrix


class Encoder(Record):
    mel_bins: int
    first_convolution: Matrix
    second_convolution: Matrix
    rotation: Matrix
    places: Float32s  # [positions, width]
    layers: Table[Layer]
    depth: int
    cross: Matrix  # To the keys and values of every layer of the decoder.


class Decoder(Record):
    embeddings: Float16s  # [tokens, width]
    places: Float32s
    layers: Table[Layer]
    cross: Table[Attention]
    depth: int
    alignment: Int64s  # [layers, heads]
    sketch: Matrix  # Gives every token a rough logit.
    sketch_error: Float32s  # One number: the standard error of such a logit.
    token_levels: Int8s  # [tokens, width]: these give one token its exact logit.
    token_scales: Float32s
    token_biases: Float32s
    barred: Float32s  # Zero for a token that may be the best text token, and hugely negative for any other.
    sound_marks: Int64s
    sound_mark_count: int
    watched: Int64s
    watched_count: int


class Member(Record):
    """One stream's part of a batch."""

    first_row: int
    rows: int
    own: KvView
    own_bias: Float32s  # One for each cell of the view.
    audio: KvView  # The decoder's keys and values of the audio. The encoder writes them.
    audio_bias: Float32s
    first_wanted: int  # Counted through the wanted rows of the whole batch.
    wanted: int
    asked: Int64s
    asked_count: int
    answers: Float32s  # [wanted, ANSWER_HEAD + watched + asked]


class Batch(Record):
    members: Table[Member]
    member_count: int
    wanted: int
    positions: Int64s  # One for each row.
    own: KvBatch
    audio: KvBatch
