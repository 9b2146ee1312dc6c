"""Whisper's tokens: their bytes, the special ones, and where words begin."""

import json
import re
from collections.abc import Iterable
from enum import Enum
from functools import cached_property
from itertools import count

from tokenizers import CompiledTokenizer, Tokenizer

from streamd.errors import ModelError
from streamd.models.weights import read_json
from streamd.models.whisper.checkpoint import Checkpoint
from streamd.text.scripts import UNSPACED_CHARACTER

# Whisper opens a description of a sound, such as "[Music]" or "(coughs)", with one of these.
_SOUND_MARKS = tuple(mark.encode() for mark in "([*♪")


class Task(Enum):
    TRANSCRIBE = "<|transcribe|>"
    TRANSLATE = "<|translate|>"


def _byte_of_character() -> dict[int, int]:
    """Byte-level BPE writes a printable byte as itself, and the others as the characters from U+0100 on."""
    spare = count(256)
    return {(byte if chr(byte).isprintable() and byte != 32 else next(spare)): byte for byte in range(256)}


class Vocabulary:
    """Text tokens are the ids below `end`."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._folder = checkpoint.folder
        ids = self._read_ids()
        try:
            self.end, self.start = ids["<|endoftext|>"], ids["<|startoftranscript|>"]
            self.previous, self.no_timestamps = ids["<|startofprev|>"], ids["<|notimestamps|>"]
            self._tasks = {task: ids[task.value] for task in Task}
            self.no_speech = ids.get("<|nospeech|>") or ids["<|nocaptions|>"]
        except KeyError as error:
            raise ModelError(f"the tokenizer in {self._folder} lacks the token {error}") from error
        self._multilingual = checkpoint.multilingual
        tags = {name[2:-2]: token for name, token in ids.items() if re.fullmatch(r"<\|[a-z]{2,3}\|>", name)}
        self.languages = tags if self._multilingual else {"en": tags["en"]}
        self.pieces = [b""] * self.end
        alphabet = _byte_of_character()
        for name, token in ids.items():
            if token < self.end:
                self.pieces[token] = name.translate(alphabet).encode("latin-1")
        self.marks = [ids["."], ids[","]]
        self.sound_marks = [token for token, piece in enumerate(self.pieces) if piece.strip().startswith(_SOUND_MARKS)]
        self.suppressed = sorted({token for token in checkpoint.suppressed if token < self.end} | {*self.sound_marks})

    def _read_ids(self) -> dict[str, int]:
        if (self._folder / "tokenizer.json").exists():
            content = read_json(self._folder / "tokenizer.json")
            return {**content["model"]["vocab"], **{added["content"]: added["id"] for added in content["added_tokens"]}}
        if not (self._folder / "merges.txt").exists():
            raise ModelError(
                f"{self._folder} has no tokenizer.json; copy it from the model that this one was tuned from"
            )
        return read_json(self._folder / "vocab.json") | read_json(self._folder / "added_tokens.json")

    @cached_property
    def _tokenizer(self) -> CompiledTokenizer:
        if (self._folder / "tokenizer.json").exists():
            return Tokenizer.from_file(str(self._folder / "tokenizer.json")).compile()
        merges = (self._folder / "merges.txt").read_text(encoding="utf-8-sig").splitlines()
        model = {
            "type": "BPE",
            "vocab": read_json(self._folder / "vocab.json"),
            "merges": [line.split() for line in merges if line and not line.startswith("#version")],
        }
        byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
        return Tokenizer.from_str(json.dumps({"version": "1.0", "model": model, "pre_tokenizer": byte_level})).compile()

    def encode(self, text: str) -> list[int]:
        """Text tokens only: what looks like a special token is spelt out."""
        if not text.strip():
            return []
        return self._encode(" " + " ".join(text.split()))

    def encode_word(self, text: str) -> list[int]:
        """As the decoder writes it inside a sentence: after a space, unless its script has none."""
        return self._encode(text) if UNSPACED_CHARACTER.match(text) else self.encode(text)

    def _encode(self, text: str) -> list[int]:
        encoding = self._tokenizer.encode(text, add_special_tokens=False, encode_special_tokens=True)
        return [token for token in encoding.ids if token < self.end]

    def decode(self, tokens: Iterable[int]) -> str:
        """A character whose tokens are not all there is left out."""
        return b"".join(self.pieces[token] for token in tokens).decode(errors="ignore")

    def begin_alike(self, first: int, second: int) -> bool:
        """Whether two tokens could open the same word, in either case."""
        one, other = (self.pieces[token].strip().lower() for token in (first, second))
        return one.startswith(other) or other.startswith(one)

    def opening(self, language: str, task: Task = Task.TRANSCRIBE) -> list[int]:
        """The tokens that ask for text without timestamps."""
        request = [self.languages[language], self._tasks[task]] if self._multilingual else []
        return [self.start, *request, self.no_timestamps]

    @property
    def watched(self) -> list[int]:
        """The tokens whose probability the decoder always reports."""
        return [self.end, self.no_speech, *self.languages.values()]
