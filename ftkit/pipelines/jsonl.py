"""JSON Lines shards. Fields are spliced into each line's bytes, so nothing else changes."""

import json
import re
from collections.abc import Container, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from ftkit.formats.text_output import ALL_DIGITS, RankingStyle, format_json
from ftkit.kernels.json_lines import REJECTED, extract_member_strings
from ftkit.kernels.tokenizer import PADDING_BYTES
from ftkit.model.ranked import Ranked
from ftkit.pipelines.batch_scorer import BatchConsumer, BatchEmbedder, BatchScorer
from ftkit.pipelines.shard_format import (
    ParsedBatch,
    Sink,
    check_field_collision,
    report_malformed_record,
)
from ftkit.pipelines.sinks import open_byte_sink
from ftkit.text.records import MISSING, get_json_field, parse_json
from ftkit.text.sources import TextChunk
from ftkit.text.string_array import StringArray, decode_text, encode_text

MEMBER_SEPARATOR = re.compile(r"[ \t\r]*[{,:][ \t\r]*")
# `int` has a limit on the number of digits.
RECORD_DECODER = json.JSONDecoder(parse_int=lambda text: int(text) if len(text) < 640 else text)


def _get_text(record: dict[str, Any], field: str) -> str:
    if (value := get_json_field(record, field)) is MISSING:
        fields = ", ".join(f"{key!r:.40}" for key in islice(record, 20))
        raise ValueError(f"it has no field {field!r}, only {fields or 'an empty object'}")
    if not isinstance(value, str | None):
        raise ValueError(f"its field {field!r} is not a string")
    return value or ""


def _extract_texts(
    lines: StringArray, text_fields: Sequence[str], added_fields: Sequence[str]
) -> tuple[StringArray, np.ndarray]:
    """Return each line's text and the offset of its closing brace, which is REJECTED for a line
    that needs the full parser."""
    *earlier_fields, field = text_fields
    data = np.empty(len(lines.data) + PADDING_BYTES, np.uint8)
    starts, ends, brace_offsets = np.empty((3, len(lines)), np.int64)
    keys, texts = StringArray.from_strings([field, *added_fields]), StringArray(data, starts, ends)
    extract_member_strings(lines.spans, keys.spans, texts.spans, brace_offsets)
    if not earlier_fields:
        return texts, brace_offsets
    earlier_texts, earlier_offsets = _extract_texts(lines, earlier_fields, added_fields)
    earlier_texts = earlier_texts.append_suffixes(StringArray.from_strings([" "] * len(lines)))
    return earlier_texts.append_suffixes(texts), np.minimum(brace_offsets, earlier_offsets)


def remove_members(line: bytes, names: Container[str]) -> bytes:
    """Remove members from a valid JSON object, and keep the source text of the others."""
    text, members, offset = decode_text(line), [], 0
    decoder = json.JSONDecoder(parse_int=str)
    while separator := MEMBER_SEPARATOR.match(text, offset):
        key, offset = decoder.raw_decode(text, separator.end())
        colon = MEMBER_SEPARATOR.match(text, offset)
        assert colon
        _, offset = decoder.raw_decode(text, colon.end())
        if key not in names:
            members.append(text[separator.end() : offset])
    return encode_text("{" + ", ".join(members) + "}")


def append_members(
    records: StringArray, names: Sequence[str], columns: Sequence[np.ndarray]
) -> bytes:
    """Return a line for each JSON object, given without its closing brace, with a member from
    each column."""
    keys = (format_json(name).replace(b"%", b"%%") for name in names)
    template = b"%s" + b"".join(b", " + key + b": %s" for key in keys) + b"}\n"
    values = (
        map(format_json if column.dtype == object else b"%r".__mod__, column.tolist())
        for column in columns
    )
    return b"".join(map(template.__mod__, zip(records, *values, strict=True)))


class JsonLinesShard:
    def __init__(
        self, model: BatchConsumer, chunks: Iterator[TextChunk], codec: str | None
    ) -> None:
        self._model, self._chunks, self._codec = model, chunks, codec
        self._added_fields = () if isinstance(model, BatchEmbedder) else model.options.added_fields

    def read_batches(self) -> Iterator[TextChunk]:
        return self._chunks

    def parse_batch(self, chunk: TextChunk) -> ParsedBatch:
        """The records are the lines without their closing braces. A kernel parses the usual lines,
        and `parse_json` the others."""
        options, lines = self._model.options, StringArray.from_terminated_bytes(chunk.data)
        texts, brace_offsets = _extract_texts(lines, options.textField, self._added_fields)
        is_valid = brace_offsets != REJECTED
        (indices,) = np.nonzero(~is_valid)
        parsed_indices, parsed_lines, parsed_texts, malformed_lines = [], [], [], []
        first_error = ""
        for index, line in zip(indices.tolist(), lines[indices], strict=True):
            if not (line := line.rstrip()):
                continue
            location = f"{chunk.source}, line {chunk.first_line + index}"
            try:
                record = parse_json(line)
                text = " ".join([_get_text(record, field) for field in options.textField])
            except ValueError as error:
                message = f"{location} is malformed: {error}"
                first_error = first_error or report_malformed_record(options, message)
                malformed_lines.append(line + b"\n")
                continue
            if not record.keys().isdisjoint(self._added_fields):
                check_field_collision(options, location, record, self._added_fields)
                line = remove_members(line, self._added_fields)
            parsed_indices.append(index)
            parsed_lines.append(line[:-1])
            parsed_texts.append(text)
        is_valid[indices := np.array(parsed_indices, np.int64)] = True
        records = StringArray(lines.data, lines.starts, np.maximum(brace_offsets, lines.starts))
        return ParsedBatch(
            records.replace_strings(indices, parsed_lines)[is_valid],
            texts.replace_strings(indices, parsed_texts)[is_valid],
            malformed_lines,
            first_error,
        )

    @cached_property
    def _member_styles(self) -> list[RankingStyle]:
        """A style for each added field, which formats it as one line for each record."""
        assert isinstance(self._model, BatchScorer)
        names, options = self._model.label_names, self._model.options
        keys = [b", %s: " % format_json(field) for field in options.added_fields]
        no_labels = StringArray.from_strings([""] * len(names))
        if options.label:
            return [RankingStyle(no_labels, ALL_DIGITS, keys[0], b"", b"", b"}\n")]
        labels = StringArray.from_strings(map(format_json, names))
        return [
            RankingStyle(labels, 0, keys[0] + b"[", b"", b", ", b"]\n"),
            RankingStyle(no_labels, ALL_DIGITS, keys[1] + b"[", b"", b", ", b"]}\n"),
        ]

    def add_predictions(self, records: StringArray, ranked: Ranked) -> StringArray:
        *label_lines, last_lines = (bytes(s.format_lines(ranked)) for s in self._member_styles)
        if not label_lines:  # a text with no features has no probability
            last_lines = last_lines.replace(b": }\n", b": null}\n")
        members = StringArray.from_terminated_bytes(last_lines)
        members = replace(members, ends=members.ends + 1)  # with the line terminator
        for lines in label_lines:
            members = StringArray.from_terminated_bytes(lines).append_suffixes(members)
        return records.append_suffixes(members)

    def add_values(self, records: StringArray, values: np.ndarray) -> StringArray:
        key = format_json(self._model.options.added_fields[0])
        members = (b", %s: %r}\n" % (key, value) for value in values.tolist())
        return records.append_suffixes(StringArray.from_strings(members))

    def select_records(self, lines: StringArray, mask: np.ndarray) -> memoryview:
        return lines[mask].join_strings()

    def get_records(self, records: StringArray, mask: np.ndarray) -> list[dict[str, Any]]:
        return [RECORD_DECODER.decode(decode_text(record) + "}") for record in records[mask]]

    def copy_records(
        self, records: StringArray, mask: np.ndarray, columns: Sequence[np.ndarray] = ()
    ) -> bytes:
        return append_members(records[mask], self._added_fields if columns else (), columns)

    def open_sink(self, file: Any) -> AbstractContextManager[Sink]:
        return open_byte_sink(file, self._codec)

    open_unchanged_sink = open_sink
