"""Plain text shards, in which each line is a record with the field `text`."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from ftkit.formats.text_output import format_json
from ftkit.options import Options
from ftkit.pipelines.jsonl import append_members
from ftkit.pipelines.shard_format import ParsedBatch, Sink
from ftkit.pipelines.sinks import open_byte_sink
from ftkit.text.compression import split_compression_suffix
from ftkit.text.records import RECORD_SUFFIXES, is_json, list_fields
from ftkit.text.records.fields import find_column
from ftkit.text.sources import TextChunk
from ftkit.text.string_array import StringArray, decode_text, encode_text


def is_plain_text(first_chunk: TextChunk) -> bool:
    """Whether neither the name nor the content is that of a table or of JSON Lines."""
    name, _ = split_compression_suffix(first_chunk.source.lower())
    if name.endswith(RECORD_SUFFIXES) or is_json(first_chunk):
        return False
    if first_chunk.data.startswith(encode_text(Options.label)):
        return True
    fields = list_fields(first_chunk)
    header = fields or [decode_text(first_chunk.data.partition(b"\n")[0])]
    # Prose with one comma in most lines looks like a table, so the suffix takes precedence.
    has_text_column = any(find_column([field], "text") == 0 for field in header)
    return not has_text_column and (not fields or name.endswith(".txt"))


class PlainTextShard:
    def __init__(
        self, chunks: Iterator[TextChunk], codec: str | None, added_fields: Sequence[str]
    ) -> None:
        self._chunks, self._codec, self._added_fields = chunks, codec, added_fields

    def read_batches(self) -> Iterator[TextChunk]:
        return self._chunks

    def parse_batch(self, chunk: TextChunk) -> ParsedBatch:
        lines = StringArray.from_terminated_bytes(chunk.data)
        return ParsedBatch(lines, lines)

    def get_records(self, lines: StringArray, mask: np.ndarray) -> list[dict[str, Any]]:
        return [{"text": decode_text(line.removesuffix(b"\r"))} for line in lines[mask]]

    def copy_records(
        self, lines: StringArray, mask: np.ndarray, columns: Sequence[np.ndarray] = ()
    ) -> bytes:
        """A line has no fields to add to, so with `columns` it becomes a JSON object."""
        if not columns:
            return lines[mask].to_terminated_bytes(ord("\n"))
        objects = (format_json(record)[:-1] for record in self.get_records(lines, mask))
        return append_members(StringArray.from_strings(objects), self._added_fields, columns)

    def open_sink(self, file: Any) -> AbstractContextManager[Sink]:
        return open_byte_sink(file, self._codec)

    open_unchanged_sink = open_sink
