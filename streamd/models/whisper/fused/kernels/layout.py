"""What Python and the kernels agree on: sizes, the layout of weights and state, and the records of a call.

A row is one encoder position or one token. A level is a whole number that, times a scale, stands for a float.
Attention scores and logits are in bits, not nats, so that softmax needs only powers of two.
"""

from streamd.models.whisper.fused.kernels.records import (
    Float16s,
    Float32s,
    Int8s,
    Int16s,
    Int32s,
    Int64s,
    Record,
    Table,
)

# The right-hand side of every product is made of strips. A strip has 16 columns and is read in steps of 64 bytes,
# where a step holds 4 bytes of each column: four 8-bit levels or two 16-bit ones. Four strips make a panel.
LANES = 16
STEP_BYTES = 64
STRIPS = 4
PANEL = STRIPS * LANES
TILE_ROWS = 6  # A tile of this many rows by one panel is summed in registers.
HEAD = PANEL  # Every Whisper has heads of this width, so one panel of a projection is one head.

# Weights are stored with an offset, because x86 multiplies unsigned bytes by signed ones. They have 7 bits, so that
# AVX2's sum of two products cannot saturate.
WEIGHT_LEVELS = 63
WEIGHT_OFFSET = 64
ROW_LEVELS = 127

# AVX2 adds up a run of 32 inputs in two 16-bit sums: one for the first two inputs of every four, and one for the rest.
# No such sum exceeds the product of the lengths of its two vectors, so these limits keep it inside 16 bits.
RUN = 32
WEIGHT_RUN_LENGTH = 128
ROW_RUN_LENGTH = 255
RUN_ROUNDING = 2  # Rounding 16 levels adds at most this much to their length.

# The sketch has four steps in each 64 bytes, the first in the lowest two bits of every byte.
SKETCH_STEPS = 4
SKETCH_MIDDLE = 1.5  # The level that stands for zero.

WIDE_LENGTH = 32_700  # The length of a 16-bit row or column of the stem. A sum of products then fits 32 bits.
HEAD_LEVELS = 4_095  # The largest level of a query, key or value.

# A page holds one head of 16 cells, in 16-bit words. Its keys are a strip with a column for each cell. Its values are
# a panel with a step for each pair of cells. A float scale for each key, and then for each value, ends it.
PAGE_VALUES = LANES * HEAD
PAGE_KEY_SCALES = 2 * PAGE_VALUES
PAGE_VALUE_SCALES = PAGE_KEY_SCALES + 2 * LANES
PAGE_WORDS = PAGE_VALUE_SCALES + 2 * LANES

# Rows are this many elements further apart than they are long, so that they fall in different sets of the cache.
ROW_GAP = 32
STEM_TAPS = 3  # The width of each convolution.
SCORED_ROWS = 48  # The most rows whose logits are held at once.
SPIN_SUMS = 12  # Independent sums that the measure of peak rate keeps, enough to hide any latency.

# What a decoder head adds to the picture of where a token looks. The first in a column of heads replaces old data.
UNALIGNED, FIRST_ALIGNED, LATER_ALIGNED = range(3)

# A row of answers. The probabilities of the watched tokens, and then of the asked ones, follow these.
TOKEN, PROBABILITY, PEAK, SOUND_PROBABILITY, ANSWER_HEAD = range(5)

# The counters that a call's threads share lie in separate cache lines.
TAKEN, FINISHED, SHARED_COUNTERS = 0, 16, 32
# Each thread also counts for itself: the items of its present phase, and whether it holds one.
PHASE_START, PHASE_END, HOLDING, OWN_COUNTERS = range(4)


class Matrix(Record):
    levels: Int8s  # Panels, one after another.
    bits: int  # Of a level: 8, or 16 in the stem, or 2 in the sketch of the logits.
    scales: Float32s  # One for each output.
    biases: Float32s
    inputs: int
    panels: int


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


class Sight(Record):
    """The cells that one stream's rows attend to."""

    state: Int16s  # [layers, heads, pages, PAGE_WORDS]
    head_pages: int
    pages: Int64s
    page_count: int
    bias: Float32s  # One for each cell of those pages.
    first_sees: int  # How many cells the first row sees. Each later row sees one more, until it sees them all.


class Job(Record):
    """One stream's part of a call."""

    first_row: int
    rows: int
    own: Sight
    audio: Sight  # The decoder's keys and values of the audio. The encoder writes them.
    first_wanted: int  # Counted through the wanted rows of the whole call.
    wanted: int
    asked: Int64s
    asked_count: int
    answers: Float32s  # [wanted, ANSWER_HEAD + watched + asked]


class Space(Record):
    """The working memory that a call's threads share."""

    width: int
    heads: int
    most_rows: int
    most_cells: int
    residual: Float32s  # [rows, width + ROW_GAP]
    mixed: Float32s  # What attention returns, in the same shape.
    hidden: Float16s  # [rows, feed-forward width + ROW_GAP]
    taps: Float32s  # [rows, STEM_TAPS, width], between the convolutions.
    levels: Int8s  # The rows that are about to be multiplied.
    scales: Float32s
    queries: Int16s  # [heads, rows, HEAD]
    query_scales: Float32s
    looks: Float32s  # [wanted rows, heads, cells]: the attention of the alignment heads.
    logits: Float32s  # [SCORED_ROWS, tokens + ROW_GAP]


class Call(Record):
    jobs: Table[Job]
    job_count: int
    rows: int
    wanted: int
    owners: Int64s  # For each row, its job.
    positions: Int64s
    cells: Int64s  # For each row, where its key and value go.
    threads: int
    counters: Int64s


class Scratch(Record):
    """The working memory of one thread."""

    sums: Int32s  # [TILE_ROWS, PANEL]
    values: Float32s  # [PANEL]
    words: Int16s  # [PANEL]
    units: Float32s  # [TILE_ROWS]
    stride: int  # Of the next two, which are [TILE_ROWS, stride].
    scores: Int32s
    weights: Int16s
    line: Float32s  # [stride]


class Worker(Record):
    """One thread's view of a call."""

    call: Call
    space: Space
    scratch: Scratch
    counters: Int64s
    leads: int  # 1 for the calling thread, which returns only when all the work is done.
