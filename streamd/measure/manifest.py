"""Manifests: a JSON object a line, each a recording with its reference text."""

from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import BaseModel, BeforeValidator, ValidationError

from streamd.audio import Floats
from streamd.audio.containers import Recording
from streamd.errors import AudioError, SettingsError


def _without_text(turn: object) -> object:
    """A turn is a name, a start and an end, which its words may follow."""
    return tuple(turn[:3]) if isinstance(turn, list) else turn


class Item(BaseModel):
    audio: Path
    text: str
    language: str | None = None
    words: list[tuple[str, float, float]] | None = None
    turns: list[Annotated[tuple[str, float, float], BeforeValidator(_without_text)]] | None = None

    def samples(self) -> Floats:
        try:
            with self.audio.open("rb") as file, Recording(file) as recording:
                return np.concatenate(list(recording))
        except (OSError, AudioError) as error:
            raise AudioError(f"{self.audio}: {getattr(error, 'strerror', error)}") from error


def read_manifest(path: Path) -> list[Item]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise SettingsError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeError as error:
        raise SettingsError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    items = []
    for number, line in enumerate(text.split("\n"), start=1):
        if not line.strip():
            continue
        try:
            item = Item.model_validate_json(line)
        except ValidationError as error:
            fault = error.errors()[0]
            reason = (
                f"{fault['loc'][0]}: {fault['msg'].lower()}" if fault["loc"] else "each line must be one JSON object"
            )
            raise SettingsError(f"{path}, line {number}: {reason}") from None
        audio = path.parent / item.audio
        item.audio = audio if audio.exists() else path.parent / str(item.audio).replace("\\", "/")
        items.append(item)
    if not items:
        raise SettingsError(f"{path} lists no recordings")
    return items
