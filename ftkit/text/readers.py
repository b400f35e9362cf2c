"""Any input of training, testing or prediction, as chunks of lines in fastText's format."""

import os
from collections.abc import Iterator
from itertools import chain
from typing import Any

from ftkit.errors import InputError
from ftkit.log import warn
from ftkit.options import Options
from ftkit.text.compression import split_compression_suffix
from ftkit.text.sources import (
    RECORD_SUFFIXES,
    Input,
    TextChunk,
    chunk_strings,
    get_display_name,
    is_parquet,
    open_binary,
    read_text_chunks,
    resolve_paths,
)
from ftkit.text.string_array import encode_text

NO_BREAK_SPACE = "\xa0".encode()


def read_lines(
    source: Input, options: Options, split_long_lines: bool = False, id_field: str = ""
) -> Iterator[TextChunk]:
    """Return the lines of `source`; each record of a table becomes one line.

    An unreadable path raises InputError in this call, before any file is read. With
    `split_long_lines`, a line longer than CHUNK_BYTES may span chunks. A list of chunks is returned
    as it is, which lets a caller attach `Targets` to texts in memory. `id_field` is the field
    of a table that fills the chunks' `record_ids`.
    """
    if isinstance(source, list) and source and isinstance(source[0], TextChunk):
        return iter(source)
    if (paths := resolve_paths(source)) is None:
        return chunk_strings(source, "the texts")  # type: ignore[arg-type]
    return _read_files(paths, options, split_long_lines, id_field)


def get_input_size(source: Input) -> int | None:
    """Return the size of the text in bytes, if `source` consists of uncompressed regular files."""
    paths = resolve_paths(source) or []
    is_known = all(
        os.path.isfile(path)
        and not (split_compression_suffix(path)[1] or path.endswith(".parquet"))
        for path in paths
    )
    return sum(map(os.path.getsize, paths)) if paths and is_known else None


def _read_files(
    paths: list[str], options: Options, split_long_lines: bool, id_field: str
) -> Iterator[TextChunk]:
    formatter = None
    if options.textField:
        from ftkit.text.record_formatter import RecordFormatter

        formatter = RecordFormatter(options, id_field)
    for path in paths:
        with open_binary(path) as file:
            name = get_display_name(path)
            if formatter:
                chunks = formatter.read_chunks(file, name)
            else:
                chunks = _read_plain_text(file, name, options, split_long_lines)
            if first_chunk := next(chunks, None):
                _warn_no_break_spaces(first_chunk, options)
                yield from chain([first_chunk], chunks)
    if formatter:
        formatter.reject_label_lists()


def _read_plain_text(
    file: Any, name: str, options: Options, split_long_lines: bool
) -> Iterator[TextChunk]:
    """Raise InputError, listing the fields, if the file is a table."""
    if is_parquet(file):
        from ftkit.text.records import read_parquet_batches

        raise _make_table_error(name, next(read_parquet_batches(file, name)).schema.names)
    chunks = read_text_chunks(file, name, options.encoding, split_long_lines)
    if (first_chunk := next(chunks, None)) is None:
        return
    has_record_suffix = split_compression_suffix(name.lower())[0].endswith(RECORD_SUFFIXES)
    if has_record_suffix and not first_chunk.data.lstrip().startswith(encode_text(options.label)):
        from ftkit.text.records import list_fields

        if fields := list_fields(first_chunk):
            raise _make_table_error(name, fields)
    yield from chain([first_chunk], chunks)


def _make_table_error(name: str, fields: list[str]) -> InputError:
    from ftkit.text.records import format_column_names

    return InputError(
        f"{name} is a table with the columns {format_column_names(fields)}; select from them with "
        "-textField and -labelField, or rename the file to .txt if it is plain text"
    )


def _warn_no_break_spaces(chunk: TextChunk, options: Options) -> None:
    """Warn about the first line whose text has more no-break spaces than spaces."""
    if NO_BREAK_SPACE not in chunk.data or {"spaces", "nfkc"} & {*options.normalize.split(",")}:
        return
    prefix = encode_text(options.label)
    for index, line in enumerate(chunk.data.split(b"\n")):
        space_count = max(line.count(b" ") - line.count(prefix), 0)
        if line.strip(NO_BREAK_SPACE + b" \r").count(NO_BREAK_SPACE) > space_count:
            return warn(
                f"{chunk.get_location(index)} separates words with no-break spaces; "
                "train with -normalize spaces"
            )
