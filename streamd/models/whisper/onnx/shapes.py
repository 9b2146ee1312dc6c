"""The shapes that batches are padded to: none on a CPU, and on a GPU a few fixed ones that fit its memory."""

from dataclasses import dataclass, field

from streamd.models.whisper.checkpoint import Checkpoint
from streamd.models.whisper.requests import pages_for
from streamd.runtime.ladder import Ladder
from streamd.runtime.sizes import Sizes

_ENCODER_ROWS = (64, 160, 320, 512)
_DECODER_ROWS = (8, 24, 96)
_AUDIO_PAGES = (24, 40)
_TOKEN_PAGES = (8,)

# With this many rows in a run, padding included, the largest GPU is busy, and a larger batch gains nothing.
_FULL_ENCODER_ROWS = 16_384
_FULL_DECODER_ROWS = 1_536

# How many copies of each large tensor a run holds at its peak, as measured.
_ROW_COPIES = 4
_SCORE_COPIES = 3
_PAST_COPIES = 8
_LOGIT_BYTES = 24  # for each token of the vocabulary in a scored row, over all the tensors that hold it


@dataclass(frozen=True)
class Shapes:
    encoder: Ladder = field(default_factory=Ladder)
    decoder: Ladder = field(default_factory=Ladder)
    audio_pages: Sizes = field(default_factory=Sizes)
    token_pages: Sizes = field(default_factory=Sizes)

    @classmethod
    def fixed(
        cls, checkpoint: Checkpoint, tokens: int, audio_cells: int, number_bytes: int, work_bytes: int, *, boxed: bool
    ) -> "Shapes":
        """The encoder and the decoder each get half of `work_bytes`. `tokens` is the size of the vocabulary.

        TensorRT's shapes are `boxed`: it takes the memory for its largest batch with its longest rows.
        """
        encoder, decoder, width = checkpoint.encoder, checkpoint.decoder, checkpoint.width

        def attention_numbers(rows: int, heads: int) -> int:
            return (audio_cells + rows) * (_SCORE_COPIES * heads * rows + _PAST_COPIES * width)

        def encoder_fits(count: int, rows: int) -> bool:
            held = audio_cells if boxed else rows
            outputs = _ROW_COPIES * held * 2 * width * (encoder.layers + decoder.layers)
            stream_bytes = (outputs + attention_numbers(held, encoder.heads)) * number_bytes
            return count * rows <= _FULL_ENCODER_ROWS and count * stream_bytes <= work_bytes // 2

        def decoder_fits(count: int, rows: int) -> bool:
            stream_bytes = rows * tokens * _LOGIT_BYTES + attention_numbers(rows, decoder.heads) * number_bytes
            return count * rows <= _FULL_DECODER_ROWS and count * stream_bytes <= work_bytes // 2

        return cls(
            Ladder.fitting(Sizes.up_to(audio_cells, *_ENCODER_ROWS), encoder_fits),
            Ladder.fitting(Sizes.up_to(decoder.positions, *_DECODER_ROWS), decoder_fits),
            Sizes.up_to(pages_for(audio_cells), *_AUDIO_PAGES),
            Sizes.up_to(pages_for(decoder.positions), *_TOKEN_PAGES),
        )
