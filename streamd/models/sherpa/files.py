"""Finds a transducer's graphs and tokens among the variants that its folder holds."""

import logging
import re
from dataclasses import dataclass
from pathlib import Path

from streamd.errors import ModelError, one_line
from streamd.models.blobs import verify

log = logging.getLogger(__name__)

_PARTS = ("encoder", "decoder", "joiner")
PATTERNS = ("*tokens.txt", "encoder*data", *(f"{part}*.onnx" for part in _PARTS))
_BARE_GRAPH_BYTES = 100_000_000  # A graph that keeps its weights in another file is smaller than this.
_MARKS = {"float32": "", "float16": ".fp16", "int8": ".int8"}
_NOT_TEXT = re.compile(r"<(unk|blk|sos/eos|[a-z]{2,3}(-[A-Za-z]{2,4})?)>")


@dataclass(frozen=True)
class Files:
    encoder: Path
    decoder: Path
    joiner: Path
    tokens: Path


def is_whole(folder: Path) -> bool:
    if not all(any(folder.glob(f"{part}*.onnx")) for part in _PARTS) or not any(folder.rglob("tokens.txt")):
        return False
    from streamd.models.sherpa.links import weight_files  # It imports `onnx`, which is slow to load.

    verify(*(path for pattern in PATTERNS for path in folder.rglob(pattern) if not path.exists()))
    bare = [graph for graph in folder.glob("encoder*.onnx") if graph.stat().st_size < _BARE_GRAPH_BYTES]
    verify(*bare)
    return all(path.exists() for graph in bare for path in weight_files(graph))


def _variant(path: Path) -> str:
    return next((mark for mark in _MARKS.values() if mark and path.stem.endswith(mark)), "")


def find_files(folder: Path, precision: str, *, on_gpu: bool) -> Files:
    """The float files, unless `precision` asks for others or there are none. Nothing is ever converted."""
    order = [_MARKS.get(precision, ""), *_MARKS.values()]
    if on_gpu:
        order = [mark for mark in order if mark != ".int8"]  # its operators would run on the CPU

    def choose(part: str, like: str) -> Path:
        found = [path for path in folder.glob(f"{part}*.onnx") if _variant(path) in order]
        if not found:
            raise ModelError(f"{folder} has no {'float ' if on_gpu else ''}{part}*.onnx")
        return min(
            found, key=lambda path: (order.index(_variant(path)), not path.name.startswith(f"{part}{like}."), path.name)
        )

    encoder = choose("encoder", "")
    if precision == "int8" and _variant(encoder) != ".int8":
        raise ModelError(f"{folder} has no int8 encoder, and streamd does not quantise transducers; use precision auto")
    like = encoder.stem.removeprefix("encoder").removesuffix(_variant(encoder))
    tokens = next(
        (path for path in (folder / "tokens.txt", *sorted(folder.glob("*/tokens.txt"))) if path.exists()), None
    )
    if tokens is None:
        raise ModelError(f"{folder} has no tokens.txt")
    log.debug("using %s", encoder.name)
    return Files(encoder, choose("decoder", like), choose("joiner", like), tokens)


def read_symbols(path: Path) -> dict[int, str]:
    """A line is a symbol and its id. One with only an id stands for a space."""
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except (OSError, UnicodeError) as error:
        raise ModelError(f"cannot read {path}: {one_line(error)}") from error
    symbols = {}
    for number, line in enumerate(lines, start=1):
        if found := re.fullmatch(r"[ \t]*(?:([^ \t]+)[ \t]+)?([0-9]+)[ \t]*", line):
            symbols[int(found[2])] = found[1] or " "
        elif line.strip():
            raise ModelError(f"{path}, line {number}: expected a symbol and its id")
    if {"Ǝ", "Ɛ", "Ƌ"} <= set(symbols.values()) and len(symbols) < 5_000:
        raise ModelError(f"{path} is a byte-level BPE vocabulary, which streamd cannot read; use another model")
    return symbols


def symbol_bytes(symbol: str) -> bytes:
    """What a symbol adds to the text."""
    if byte := re.fullmatch(r"<0x([0-9A-Fa-f]{2})>", symbol):
        return bytes.fromhex(byte[1])
    return b"" if _NOT_TEXT.fullmatch(symbol) else symbol.replace("▁", " ").encode()
