"""`streamd inspect`"""

from pathlib import Path
from typing import Any

import click

from streamd.cli.options import complain, for_one_stream, settings_from, shared_options
from streamd.cli.results import check_writable, save, save_part
from streamd.cli.tables import print_rows
from streamd.cli.transcribe import track_option
from streamd.errors import AudioError


@click.command("inspect")
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--start", type=click.FloatRange(0, 1e7), default=0, help="Seconds to skip.")
@click.option("--seconds", type=click.FloatRange(1, 600), default=60, show_default=True, help="How much to show.")
@click.option("--output-dir", type=click.Path(file_okay=False, path_type=Path), default=Path(), help="[default: .]")
@track_option
@shared_options
def command(file: Path, start: float, seconds: float, output_dir: Path, track: int | None, **flags: Any) -> int:
    """Show what the model hears in FILE, as a picture and as audio."""
    import numpy as np

    from streamd.audio import SAMPLE_RATE
    from streamd.audio.containers import Recording
    from streamd.engine.loading import load
    from streamd.engine.selection import pinned
    from streamd.measure.inspection import SPEECH_PROBABILITY, as_png, as_wav, inspect
    from streamd.models.vad.detector import BLOCK_SAMPLES

    settings, status = for_one_stream(settings_from(flags)), 0
    first, last = round(start * SAMPLE_RATE), round((start + seconds) * SAMPLE_RATE)
    blocks, read = [np.zeros(0, np.float32)], 0
    try:
        with file.open("rb") as opened, Recording(opened, track=track) as recording:
            for block in recording:
                if read + len(block) > first:
                    blocks.append(block[max(first - read, 0) : last - read])
                if (read := read + len(block)) >= last:
                    break
        if read <= first:
            raise AudioError(f"it ends at {read / SAMPLE_RATE:.1f} s, before --start")
    except (OSError, AudioError) as error:
        complain(f"{file}: {getattr(error, 'strerror', error)}")
        status = 1
    if not len(samples := np.concatenate(blocks)):
        return status
    picture, audio = (output_dir / f"{file.stem}.heard.{suffix}" for suffix in ("png", "wav"))
    check_writable(picture)
    check_writable(audio)
    settings = pinned(settings)
    found = inspect(load(settings), settings, samples)
    png, wav = as_png(found, start), as_wav(found)
    if status:
        picture, audio = save_part(picture, png), save_part(audio, wav)
    else:
        save(picture, png)
        save(audio, wav)
    speech_s = (found.speech >= SPEECH_PROBABILITY).sum() * BLOCK_SAMPLES / SAMPLE_RATE
    more = "; --start shows more" if read >= last else ""
    print_rows(
        [
            ("audio", f"{start:g} to {start + len(samples) / SAMPLE_RATE:.1f} s{more}"),
            ("peak", f"{20 * np.log10(max(np.abs(samples).max(), 1e-9)):.1f} dBFS"),
            ("speech", f"{speech_s:.1f} s, {len(found.words)} words"),
            ("features", f"streaming differs from one-shot by {found.feature_difference:.2g} at most"),
            ("overlap-add", f"differs from the input by {found.audio_difference:.2g} at most"),
            ("picture", picture),
            ("rebuilt audio", audio),
        ]
    )
    return status
