"""The record batch that every format yields, and the lookup and formatting of fields."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from ftkit.errors import InputError
from ftkit.text.string_array import decode_text


@dataclass(frozen=True)
class RecordBatch:
    """Consecutive records of one source."""

    source: str
    columns: list[list[Any]]  # columns[i][j] is the i-th requested field of record j
    rows: Any  # whole records: lines of JSON, lists of cells, or an Arrow record batch
    line_numbers: Sequence[int] | None  # where each record starts; None for Parquet
    raw_rows: Sequence[str] = ()  # see `DelimitedTable`


def normalize_column_name(name: str) -> str:
    return name.strip().casefold()


def find_column(columns: Sequence[str], field: str) -> int | None:
    """Return the index of the column named `field`; an exact match precedes a caseless one."""
    for normalize in str, normalize_column_name:
        indices = [i for i, column in enumerate(columns) if normalize(column) == normalize(field)]
        if len(indices) > 1:
            raise InputError(f"more than one column is named {field!r}")
        if indices:
            return indices[0]
    return None


def format_column_names(columns: Iterable[str]) -> str:
    return ", ".join(f"{column!r:.40}" for column in islice(columns, 30))


def make_missing_field_error(location: str, field: str, columns: Iterable[str]) -> InputError:
    return InputError(
        f"{location} has no field {field!r}; its fields are {format_column_names(columns)}"
    )


def format_field(value: Any) -> str:
    """Return a value as text that is the same for every format: 1.0 is "1" and null is empty."""
    if isinstance(value, str):
        return value
    if isinstance(value, list | tuple):
        return " ".join(map(format_field, value))
    if isinstance(value, dict):
        raise InputError(f"a field is an object, not text; select one of its keys: {list(value)}")
    if value is None or value != value:
        return ""
    if isinstance(value, bytes):
        return decode_text(value)
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
