"""Write text, JSON and tables to standard output."""

import math
import re
from collections.abc import Iterable
from typing import Any

from ftkit.terminal import write_stdout

SIZE_UNITS = ("bytes", "kB", "MB", "GB")
NUMERIC_CELL = re.compile(r"[-\d]|nan|$")


def write_json(value: Any) -> None:
    from ftkit.formats.text_output import format_json

    write_stdout(format_json(value) + b"\n")


def format_table(rows: Iterable[Iterable[object]]) -> str:
    """Align columns: text to the left and numbers to the right."""
    columns = []
    for column in zip(*rows, strict=True):
        cells = list(map(str, column))
        align = str.rjust if all(map(NUMERIC_CELL.match, cells[1:])) else str.ljust
        width = max(map(len, cells))
        columns.append([align(cell, width) for cell in cells])
    return "".join("  ".join(row).rstrip() + "\n" for row in zip(*columns, strict=True))


def write_table(rows: Iterable[Iterable[object]]) -> None:
    write_stdout(format_table(rows))


def format_size(byte_count: float) -> str:
    exponent = min(int(math.log(max(byte_count, 1), 1000)), len(SIZE_UNITS) - 1)
    return f"{byte_count / 1000**exponent:.{2 if exponent else 0}f} {SIZE_UNITS[exponent]}"
