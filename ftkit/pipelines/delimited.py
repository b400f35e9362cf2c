"""CSV and TSV shards. Cells are appended to each row's own text, so its quoting is unchanged."""

import codecs
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import chain, compress
from typing import Any, NamedTuple

import numpy as np

from ftkit.errors import InputError
from ftkit.formats.text_output import ALL_DIGITS, RankingStyle, format_vector_lines
from ftkit.kernels.delimited_rows import RowFormat, split_regular_rows
from ftkit.kernels.tokenizer import PADDING_BYTES
from ftkit.model.ranked import Ranked
from ftkit.pipelines.batch_scorer import BatchConsumer, BatchEmbedder, BatchReader, BatchScorer
from ftkit.pipelines.shard_format import (
    ParsedBatch,
    Sink,
    check_field_collision,
    report_malformed_record,
)
from ftkit.pipelines.sinks import open_byte_sink
from ftkit.terminal import escape_spreadsheet_cell
from ftkit.text.records import DelimitedTable, RecordBatch
from ftkit.text.sources import TextChunk
from ftkit.text.string_array import StringArray, decode_text, encode_text, pad_bytes

type TableBatch = tuple[RecordBatch, list[tuple[str, str]]]  # and malformed rows with errors

DECIMAL_CELL = re.compile(  # such as 1.5 or 1.234,5, but not the date 01.02.2020
    rb'(?:^|;) *"?[-+]?(?:\d+(?=\.)|[\d.]+(?=,))([,.])\d+"?(?=;|\r?$)', re.MULTILINE
)


class RegularRows(NamedTuple):
    """Rows that a kernel has parsed. They have the header's width, so cells can be appended."""

    rows: StringArray
    terminators: StringArray
    texts: StringArray


def _split_rows(row_format: RowFormat, data: bytes) -> tuple[RegularRows, int]:
    """Return the leading regular rows of `data`, and their size in bytes."""
    spans = np.empty((4, len(data) // row_format.column_count + 1), np.int64)
    rows = StringArray(pad_bytes(data), spans[0], spans[1])
    texts = StringArray(np.empty(len(data) + PADDING_BYTES, np.uint8), spans[2], spans[3])
    count = split_regular_rows(row_format, rows.spans, texts.spans)
    terminators = StringArray(rows.data, rows.ends[:count], rows.starts[1 : count + 1])
    return RegularRows(rows[:count], terminators, texts[:count]), rows.starts.item(count)


def _detect_decimal_separator(first_chunk: TextChunk, delimiter: str) -> str:
    """Return the separator of most decimal cells in a semicolon-delimited table, else a point."""
    separators = DECIMAL_CELL.findall(first_chunk.data) if delimiter == ";" else []
    return "," if separators.count(b",") > separators.count(b".") else "."


class DelimitedShard:
    def __init__(
        self, model: BatchConsumer, chunks: Iterator[TextChunk], codec: str | None, has_bom: bool
    ) -> None:
        self._model, self._codec, options = model, codec, model.options
        chunks = chain([first_chunk := next(chunks)], chunks)
        self._table = table = DelimitedTable(chunks, options.textField, keep_raw_text=True)
        self.delimiter: str = table.dialect["delimiter"]
        self._decimal_separator = _detect_decimal_separator(first_chunk, self.delimiter)
        # Excel reads a file as UTF-8 only if it starts with a byte order mark.
        is_transcoded = codecs.lookup(options.encoding or "utf-8").name != "utf-8"
        self._preamble = "\ufeff" * (has_bom or is_transcoded) + table.raw_titles
        self._added_fields = options.added_fields
        if isinstance(model, BatchEmbedder) and model.options.format != "parquet":
            column_count = 0 if model.options.format == "npy" else model.dim
            self._added_fields = tuple(
                f"{options.added_fields[0]}_{i}" for i in range(column_count)
            )
        check_field_collision(options, table.source, table.header, self._added_fields)
        self._is_copied = [name not in self._added_fields for name in table.header]
        quoted_cell = "" if "quoting" in table.dialect else r'"(?:[^"]+|"")*+"|'
        indent = " *" if quoted_cell and table.dialect["skipinitialspace"] else ""
        delimiter = re.escape(self.delimiter)
        self._cell_pattern = re.compile(f"{delimiter}({indent}{quoted_cell}[^{delimiter}]*)")

    def _read_regular_rows(self) -> Iterable[RegularRows]:
        """Use the kernel, unless the output needs other cells than that of one text column."""
        model, table = self._model, self._table
        if (
            isinstance(model, BatchReader)
            or (isinstance(model, BatchEmbedder) and model.options.format == "parquet")
            or not (len(table.column_indices) == 1 < len(table.header) and all(self._is_copied))
        ):
            return ()
        row_format = RowFormat(
            delimiter=ord(self.delimiter),
            has_quoting="quoting" not in table.dialect,
            skips_initial_spaces=table.dialect["skipinitialspace"],
            column_count=len(table.header),
            column_index=table.column_indices[0],
            column_name=pad_bytes(encode_text(table.header[table.column_indices[0]])),
        )
        return table.consume_leading_rows(partial(_split_rows, row_format))

    def read_batches(self) -> Iterator[TableBatch | RegularRows]:
        yield from self._read_regular_rows()
        malformed_rows: list[tuple[str, str]] = []

        def set_row_aside(raw_row: str, error: InputError) -> None:
            message = report_malformed_record(self._model.options, str(error))
            malformed_rows.append((raw_row, message))

        for batch in self._table.read_batches(set_row_aside):
            yield batch, malformed_rows.copy()
            malformed_rows.clear()
        if malformed_rows:
            yield RecordBatch(self._table.source, [[]], [], []), malformed_rows

    def parse_batch(self, batch: TableBatch | RegularRows) -> ParsedBatch:
        if isinstance(batch, RegularRows):
            return ParsedBatch(batch, batch.texts)
        records, malformed_rows = batch
        return ParsedBatch(
            records,
            StringArray.from_strings(list(map(" ".join, zip(*records.columns, strict=True)))),
            [encode_text(row) for row, _ in malformed_rows],
            malformed_rows[0][1] if malformed_rows else "",
        )

    def _format_text_cell(self, text: str) -> str:
        text = decode_text(escape_spreadsheet_cell(encode_text(text)))
        special_characters = "\t\r\n" if self.delimiter == "\t" else ',;|"\r\n'
        if any(character in text for character in special_characters):
            return '"' + text.replace('"', '""') + '"'
        return text

    def _append_cells(
        self, raw_rows: Sequence[str], rows: Sequence[list[str]], suffixes: Iterable[str]
    ) -> list[str]:
        """Each suffix is a row's new cells. They must line up with the header's."""
        delimiter, width = self.delimiter, len(self._is_copied)
        replaces_columns, output_rows = not all(self._is_copied), []
        for raw_row, row, suffix in zip(raw_rows, rows, suffixes, strict=True):
            text = raw_row.rstrip("\r\n")
            terminator = raw_row[len(text) :]
            raw_width = text.count(delimiter) - "".join(row).count(delimiter) + 1
            if replaces_columns or raw_width != width:  # a row may omit or add empty last cells
                raw_cells = self._cell_pattern.findall(delimiter + text) + [""] * width
                text = delimiter.join(compress(raw_cells, self._is_copied))
            output_rows.append(f"{text}{delimiter}{suffix}{terminator}")
        return output_rows

    def _extend_rows(self, records: RecordBatch | RegularRows, suffixes: list[str]) -> StringArray:
        if isinstance(records, RegularRows):
            cells = StringArray.from_strings([self.delimiter + suffix for suffix in suffixes])
            return records.rows.append_suffixes(cells.append_suffixes(records.terminators))
        return StringArray.from_strings(
            self._append_cells(records.raw_rows, records.rows, suffixes)
        )

    @cached_property
    def _styles(self) -> list[RankingStyle]:
        """The styles of the labels and of the probabilities, each joined by spaces."""
        assert isinstance(self._model, BatchScorer)
        names = self._model.label_names
        return [
            RankingStyle(StringArray.from_strings(names), 0),
            RankingStyle(StringArray.from_strings([""] * len(names)), ALL_DIGITS),
        ]

    def _split_number_lines(self, text: str) -> list[str]:
        return text.replace(".", self._decimal_separator).splitlines()

    def add_predictions(self, records: RecordBatch | RegularRows, ranked: Ranked) -> StringArray:
        label_style, probability_style = self._styles
        suffixes = self._split_number_lines(str(probability_style.format_lines(ranked), "ascii"))
        if len(self._added_fields) == 2:
            labels = decode_text(bytes(label_style.format_lines(ranked))).split("\n")[:-1]
            cells = {text: self._format_text_cell(text) + self.delimiter for text in set(labels)}
            suffixes = [cells[text] + suffix for text, suffix in zip(labels, suffixes, strict=True)]
        return self._extend_rows(records, suffixes)

    def add_values(self, records: RecordBatch | RegularRows, values: np.ndarray) -> StringArray:
        suffixes = self._split_number_lines("\n".join(map(repr, values.tolist())))
        return self._extend_rows(records, suffixes)

    def add_vectors(self, records: RecordBatch | RegularRows, vectors: np.ndarray) -> memoryview:
        text = str(format_vector_lines(vectors, digits=ALL_DIGITS, trailing=False), "ascii")
        suffixes = self._split_number_lines(text.replace(" ", self.delimiter))
        return self._extend_rows(records, suffixes).join_strings()

    def get_columns(self, records: RecordBatch | None) -> list[tuple[str, list[str]]]:
        """Return the name and the cells of each copied column."""
        rows = records.rows if records else []
        names = compress(enumerate(self._table.header), self._is_copied)
        return [(name, [row[index] for row in rows]) for index, name in names]

    def select_records(self, rows: StringArray, mask: np.ndarray) -> memoryview:
        return rows[mask].join_strings()

    def get_records(self, records: RecordBatch, mask: np.ndarray) -> list[dict[str, Any]]:
        rows = compress(records.rows, mask.tolist())
        return [dict(zip(self._table.header, row, strict=True)) for row in rows]

    def copy_records(
        self, records: RecordBatch, mask: np.ndarray, columns: Sequence[np.ndarray] = ()
    ) -> bytes:
        is_selected = mask.tolist()
        raw_rows = list(compress(records.raw_rows, is_selected))
        if columns:
            cells = (map(self._format_added_cell, column.tolist()) for column in columns)
            suffixes = map(self.delimiter.join, zip(*cells, strict=True))
            rows = list(compress(records.rows, is_selected))
            raw_rows = self._append_cells(raw_rows, rows, suffixes)
        return encode_text("".join(raw_rows))

    def _format_added_cell(self, value: str | float) -> str:
        """Many programs read TSV without quoting, so a text stays on one line without tabs."""
        if isinstance(value, str):
            return self._format_text_cell(" ".join(value.split()))
        return repr(value).replace(".", self._decimal_separator)

    @contextmanager
    def _open_table_sink(self, file: Any, header: str, codec: str | None) -> Iterator[Sink]:
        with open_byte_sink(file, codec) as sink:
            sink(encode_text(self._preamble + header))
            yield sink

    def open_sink(self, file: Any) -> Any:
        names = self.delimiter.join(map(self._format_text_cell, self._added_fields))
        (header,) = self._append_cells([self._table.raw_header], [self._table.header], [names])
        is_embedding = isinstance(self._model, BatchEmbedder)  # its file name has no codec suffix
        return self._open_table_sink(file, header, None if is_embedding else self._codec)

    def open_unchanged_sink(self, file: Any) -> Any:
        return self._open_table_sink(file, self._table.raw_header, self._codec)
