"""JSON Lines: one object on each line."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from typing import Any

import jiter

from ftkit.errors import InputError
from ftkit.text.compression import split_compression_suffix
from ftkit.text.records.fields import RecordBatch, find_column, make_missing_field_error
from ftkit.text.sources import TextChunk
from ftkit.text.string_array import decode_text

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
MISSING = object()


def is_json(first_chunk: TextChunk) -> bool:
    name, _ = split_compression_suffix(first_chunk.source.lower())
    return name.endswith(JSON_SUFFIXES) or bool(re.match(rb'\s*(\{|\[\s*[{"])', first_chunk.data))


def _describe_syntax_error(line: bytes, error: json.JSONDecodeError | None) -> str:
    if line.lstrip().startswith(b"["):
        return "it starts a JSON array; convert the file to JSON Lines, as `jq -c '.[]'` does"
    if line.strip() == b"{":
        return "the object spans several lines; convert the file to JSON Lines, as `jq -c .` does"
    excerpt = repr(decode_text(line.strip()[:60], "replace"))
    return f"{error.msg}, column {error.colno} of {excerpt}" if error else f"it is {excerpt}"


def parse_json(line: bytes) -> dict[str, Any]:
    """Parse one object. Raise a ValueError that gives the cause if `line` is anything else."""
    try:
        record = jiter.from_json(line, cache_mode="keys")
    except ValueError:  # jiter rejects lone surrogates, which json.dumps writes, and deep nesting
        try:  # Decimal keeps every digit, and has no length limit as int has
            record = json.loads(decode_text(line), parse_int=Decimal)
        except json.JSONDecodeError as error:
            raise ValueError(_describe_syntax_error(line, error)) from None
        except RecursionError:
            raise ValueError("it is nested too deeply") from None
    if not isinstance(record, dict):
        raise ValueError(_describe_syntax_error(line, None))
    return record


def get_json_field(record: Any, field: str) -> Any:
    """Return the value of `field`, which may be a path such as `meta.text`, or MISSING."""
    if not isinstance(record, dict):
        return None if record is None else MISSING
    if field in record:
        return record[field]
    keys = list(record)
    if (index := find_column(keys, field)) is not None:
        return record[keys[index]]
    parent, _, child = field.partition(".")
    index = find_column(keys, parent) if child else None
    return MISSING if index is None else get_json_field(record[keys[index]], child)


def iterate_json_objects(chunk: TextChunk) -> Iterator[tuple[int, bytes, dict[str, Any]]]:
    """Yield the line number, the bytes and the object of each line that is not blank."""
    for line_number, line in enumerate(chunk.data.split(b"\n"), chunk.first_line):
        if not line or line.isspace():
            continue
        try:
            record = parse_json(line)
        except ValueError as error:
            location = f"{chunk.source}, line {line_number}"
            raise InputError(f"{location} is not a JSON object: {error}") from None
        yield line_number, line, record


def read_json_batches(
    chunks: Iterable[TextChunk], fields: Sequence[str], required_count: int | None = None
) -> Iterator[RecordBatch]:
    """The first record must have all `fields`, and later ones the first `required_count`."""
    is_first_batch = True
    for chunk in chunks:
        if not (objects := list(iterate_json_objects(chunk))):
            continue
        line_numbers, lines, records = map(list, zip(*objects, strict=True))
        columns = [[record.get(field, MISSING) for record in records] for field in fields]
        for field_index, (field, column) in enumerate(zip(fields, columns, strict=True)):
            is_required = required_count is None or field_index < required_count
            for index in [i for i, value in enumerate(column) if value is MISSING]:
                value = get_json_field(records[index], field)
                if value is MISSING and (is_required or (is_first_batch and index == 0)):
                    location = f"{chunk.source}, line {line_numbers[index]}"
                    raise make_missing_field_error(location, field, records[index])
                column[index] = None if value is MISSING else value
        is_first_batch = False
        yield RecordBatch(chunk.source, columns, lines, line_numbers)
