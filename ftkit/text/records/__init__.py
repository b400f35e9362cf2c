"""The record reader of every command: JSON Lines, CSV, TSV and Parquet, detected by content."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

from ftkit.text.records.delimited import DelimitedTable, detect_columns
from ftkit.text.records.fields import RecordBatch, format_column_names, format_field
from ftkit.text.records.jsonl import (
    MISSING,
    get_json_field,
    is_json,
    iterate_json_objects,
    parse_json,
    read_json_batches,
)
from ftkit.text.records.parquet import (
    get_arrow_field,
    import_pyarrow,
    open_parquet,
    read_parquet_batches,
    read_parquet_records,
)
from ftkit.text.sources import RECORD_SUFFIXES, TextChunk, is_parquet, read_text_chunks

__all__ = [
    "MISSING",
    "RECORD_SUFFIXES",
    "DelimitedTable",
    "RecordBatch",
    "format_column_names",
    "format_field",
    "get_arrow_field",
    "get_json_field",
    "import_pyarrow",
    "is_json",
    "is_parquet",
    "list_fields",
    "open_parquet",
    "parse_json",
    "parse_records",
    "read_parquet_batches",
    "read_records",
]


def read_records(
    file: Any,
    name: str,
    fields: Sequence[str],
    encoding: str = "",
    required_count: int | None = None,
) -> Iterator[RecordBatch]:
    """Yield the records of a buffered, decompressed `file`, with one column for each of `fields`.

    JSON records after the first may omit the fields past `required_count`, which are then None.
    """
    if is_parquet(file):
        return read_parquet_records(file, name, fields)
    return parse_records(read_text_chunks(file, name, encoding), fields, required_count)


def parse_records(
    remaining_chunks: Iterator[TextChunk], fields: Sequence[str], required_count: int | None = None
) -> Iterator[RecordBatch]:
    """As `read_records`, for the chunks of a text file."""
    if (first_chunk := next(remaining_chunks, None)) is None:
        return iter(())
    chunks = chain([first_chunk], remaining_chunks)
    if is_json(first_chunk):
        return read_json_batches(chunks, fields, required_count)
    return DelimitedTable(chunks, fields).read_batches()


def list_fields(first_chunk: TextChunk) -> list[str]:
    """Return the field names of a text file, or [] if it does not consist of records."""
    if is_json(first_chunk):
        return next((list(record) for _, _, record in iterate_json_objects(first_chunk)), [])
    return detect_columns(first_chunk)
