"""What Python and Parakeet's program agree on. A row is one frame."""

from streamd.kernels.layout import KvBatch, KvView, Linear, Matrix
from streamd.kernels.records import Float16s, Float32s, Int64s, Record, Table

SIDE = 3  # Of each of the subsampling's square filters.
PIECE_ROWS = 8  # The subsampling takes this many frames at a time, so that their images stay in the cache.

# The workspace's buffers. IMAGE is [2 * PIECE_ROWS + 1, mel bins / 4, channels], after the subsampling's second stage.
# FLAT is [rows, mel bins / 8, channels], after its third.
IMAGE, FLAT = range(2)


class Filters(Record):
    """A convolution of each channel by itself."""

    taps: Float32s  # [taps, channels], but [channels / LANES, taps, LANES] in the subsampling.
    biases: Float32s


class Subsampling(Record):
    mel_bins: int
    channels: int
    first: Filters
    second: Filters
    second_mix: Linear
    third: Filters
    third_mix: Linear
    output: Linear


class FeedForward(Record):
    expand: Linear
    contract: Linear


class ConformerLayer(Record):
    before: FeedForward
    project: Linear  # To queries with their bias for content, keys and values.
    distances: Matrix  # For each head, the keys of the distances from `reach` down. Its biases are the queries' rest.
    merge: Linear
    gate: Linear  # Each panel gives half a panel of values, and then their gates.
    depthwise: Filters
    mix: Linear
    after: FeedForward
    gains: Float32s  # Of the closing normalisation.
    shifts: Float32s


class Conformer(Record):
    subsampling: Subsampling
    layers: Table[ConformerLayer]
    depth: int
    taps: int
    reach: int
    output: Linear


class Predictor(Record):
    width: int
    embeddings: Float16s  # [tokens, width]
    layers: Table[Linear]  # Each panel gives the four gates of 16 units.
    depth: int
    output: Linear


class ConformerMember(Record):
    """One stream's part of a batch. Its frames are counted from the start of the first page of its view."""

    first_row: int
    rows: int
    mels: Float32s  # After a line of zeros, and each line after a zero.
    lead: int  # The frames of mels before the first row.
    seen: KvView
    sees: int
    first: int
    gated: Float16s  # [layers, cells, width]: the inputs of the convolutions along time.


class ConformerBatch(Record):
    members: Table[ConformerMember]
    member_count: int
    kv: KvBatch


class Predictions(Record):
    tokens: Int64s
    before: Float32s  # [rows, layers, 2, width]
    after: Float32s
    outputs: Float32s
