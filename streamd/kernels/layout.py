"""What Python and the kernels agree on: sizes, the layout of weights and state, and the records of a call.

A row is one position of the audio or one token. A level is a whole number that, times a scale, stands for a float.
"""

import numpy as np

from streamd.kernels.records import Float16s, Float32s, Int8s, Int16s, Int32s, Int64s, Record, Table

# The right-hand side of every product is made of strips. A strip has 16 columns and is read in steps of 64 bytes,
# where a step holds 4 bytes of each column: four 8-bit levels or two 16-bit ones. Four strips make a panel.
LANES = 16
STEP_BYTES = 64
STRIPS = 4
PANEL = STRIPS * LANES
TILE_ROWS = 6  # A tile of this many rows by one panel is summed in registers.
HEAD_WIDTHS = (PANEL, 2 * PANEL)  # A wider head's scores would not fit 32 bits.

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

WIDE_LENGTH = 32_700  # The length of a 16-bit row or column. A sum of products then fits 32 bits.
HEAD_LEVELS = 4_095  # The largest level of a query, key or value.

# A KV page holds one head of 16 cells, in 16-bit words. Its keys are a strip with a column for each cell. Its values
# are panels with a step for each pair of cells. A float scale for each key, and then for each value, ends it.
PAGE_SCALE_WORDS = 4 * LANES

# Attention scores are in bits, not nats, so that softmax needs only powers of two.
BITS_PER_NAT = np.float32(1 / np.log(2))

# Rows are this many elements further apart than they are long, so that they fall in different sets of the cache.
ROW_GAP = 32
SPIN_SUMS = 12  # Independent sums that the measure of peak rate keeps, enough to hide any latency.

# The counters that a call's threads share lie in separate cache lines.
TAKEN, FINISHED, SHARED_COUNTERS = 0, 16, 32
# Each thread also counts for itself: the items of its present phase, and whether it holds one.
PHASE_START, PHASE_END, HOLDING, OWN_COUNTERS = range(4)


def page_words(head_width: int) -> int:
    return 2 * LANES * head_width + PAGE_SCALE_WORDS


class Matrix(Record):
    levels: Int8s  # Panels, one after another.
    bits: int  # Of a level: 8, 16, or 2 in a sketch.
    scales: Float32s  # One for each output.
    biases: Float32s
    inputs: int
    panels: int


class Linear(Record):
    """A matrix whose rows are spread before they are quantised. Each input first gets a gain."""

    matrix: Matrix
    gains: Float32s
    shifts: Float32s  # Added after the gains, to normalised rows only.


class KvView(Record):
    """The cells that one stream's rows attend to."""

    state: Int16s  # [layers, heads, pages, page_words]
    head_pages: int
    pages: Int64s
    page_count: int
    first_sees: int  # How many cells the first row sees. Each later row sees one more, until it sees them all.


class KvBatch(Record):
    """Where the keys and values of a call's rows go."""

    views: Table[KvView]  # One for each stream.
    owners: Int64s  # For each row, its stream.
    cells: Int64s  # For each row, its cell.


class Workspace(Record):
    """The working memory that a call's threads share."""

    width: int
    heads: int
    head_width: int
    page_words: int
    most_rows: int
    most_cells: int
    residual: Float32s  # [rows, width + ROW_GAP]
    mixed: Float32s  # What attention returns, in the same shape.
    hidden: Float16s  # [rows, feed-forward width + ROW_GAP]
    levels: Int8s  # The rows that are about to be multiplied.
    scales: Float32s
    queries: Int16s  # [heads, rows, head_width]
    query_scales: Float32s
    buffers: Table[Float32s]  # The program's own.


class Scratch(Record):
    """The working memory of one thread."""

    sums: Int32s  # [TILE_ROWS, PANEL]
    values: Float32s  # [TILE_ROWS, head_width]
    words: Int16s  # [head_width]
    units: Float32s  # [TILE_ROWS]
    stride: int  # Of the next two, which are [TILE_ROWS, stride].
    scores: Int32s
    weights: Int16s
    line: Float32s  # [stride]
    spread: Float32s  # The row that is being spread.
    spare: Float32s  # The program's own.


class Thread(Record):
    """One thread's view of a call."""

    rows: int  # Of the whole call.
    count: int  # Of the call's threads.
    workspace: Workspace
    scratch: Scratch
    shared: Int64s  # The counters of all the threads.
    counters: Int64s
    leads: int  # 1 for the calling thread, which returns only when all the work is done.
