"""Where each input's results go. No two inputs ever share one."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import click

from streamd.cli.files.inputs import STDIN, Input
from streamd.text.formats import SUFFIXES, Format

Targets = dict[Format, Path]


@dataclass
class _Naming:
    """An input's results are named by its path below `root`."""

    path: Path
    root: Path
    keeps_suffix: bool = False
    mark: str = ""

    @property
    def stem(self) -> str:
        below = self.path.relative_to(self.root)
        return f"{below if self.keeps_suffix else below.parent / below.stem}{self.mark}"


def find_targets(inputs: Sequence[Input], output_dir: Path, kinds: Sequence[Format]) -> dict[Input, Targets]:
    """An input that is given twice is listed once."""
    unique: dict[Path, Input] = {}
    for given in inputs:
        unique.setdefault(_absolute(given.name), given)
    namings = {given: _naming(given) for given in unique.values()}
    while clashes := _clashes(namings.values()):
        for clash in clashes:
            _tell_apart(clash)
    targets = {
        given: {kind: output_dir / (naming.stem + SUFFIXES[kind]) for kind in kinds}
        for given, naming in namings.items()
    }
    results = {os.path.realpath(path) for paths in targets.values() for path in paths.values()}
    if overwritten := results & {os.path.realpath(given.name) for given in inputs}:
        raise click.UsageError(f"a result would overwrite the input {min(overwritten)}; choose another --output-dir")
    return targets


def unfinished(targets: dict[Input, Targets]) -> dict[Input, Targets]:
    """Leaves out the results that exist, and the inputs that then need none. A pipe always brings new audio."""
    missing = {
        given: {kind: path for kind, path in paths.items() if given.is_pipe or not os.path.isfile(path)}  # noqa: PTH113
        for given, paths in targets.items()
    }
    return {given: paths for given, paths in missing.items() if paths}


def _absolute(path: str | Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 (`resolve` would rename a symbolic link.)


def _naming(given: Input) -> _Naming:
    path = _absolute("stdin" if given.name == STDIN else given.name)
    return _Naming(path, _absolute(given.folder) if given.folder else path.parent)


def _clashes(namings: Iterable[_Naming]) -> list[list[_Naming]]:
    """Many file systems ignore case, and how an accent is encoded."""
    groups = defaultdict(list)
    for naming in namings:
        groups[unicodedata.normalize("NFD", naming.stem).casefold()].append(naming)
    return [group for group in groups.values() if len(group) > 1]


def _tell_apart(clash: list[_Naming]) -> None:
    """By their folders, or else by their suffixes, or else by numbers."""
    roots = {naming.root for naming in clash}
    if len(roots) > 1 and len({root.anchor for root in roots}) == 1:
        for naming in clash:
            naming.root = Path(os.path.commonpath(list(roots)))
    elif not all(naming.keeps_suffix for naming in clash):
        for naming in clash:
            naming.keeps_suffix = True
    else:
        for number, naming in enumerate(sorted(clash, key=lambda naming: naming.path), 1):
            naming.mark += f".{number}"
