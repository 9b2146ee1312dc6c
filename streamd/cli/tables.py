"""Figures as aligned text."""

from collections.abc import Sequence
from itertools import zip_longest

import click

from streamd.logs import printable


def print_rows(rows: Sequence[Sequence[object]]) -> None:
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip_longest(*cells, fillvalue="")]
    for row in cells:
        click.echo("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=False)).rstrip())


def spread(percentiles: object) -> str:
    if not isinstance(percentiles, dict):
        return "not measured"
    return "  ".join(f"{name} {value:.2f} s" for name, value in percentiles.items())
