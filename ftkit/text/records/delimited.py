"""CSV and TSV, as spreadsheets and programs write them."""

import csv
from collections.abc import Callable, Iterable, Iterator, Sequence
from io import StringIO
from itertools import chain, islice
from typing import Any

from ftkit.errors import InputError
from ftkit.log import warn
from ftkit.text.records.fields import (
    RecordBatch,
    find_column,
    make_missing_field_error,
    normalize_column_name,
)
from ftkit.text.sources import CHUNK_BYTES, MAX_LINE_BYTES, TextChunk
from ftkit.text.string_array import decode_text, encode_text

DELIMITERS = ",\t;|"
MAX_HEADER_SEARCH_ROWS = 50
MIN_PARTIAL_CHUNK_BYTES = 1 << 15  # a smaller first chunk is taken to be the whole file

type Row = list[str]
type Dialect = dict[str, Any]  # keyword arguments of csv.reader


def _iterate_lines(chunks: Iterable[TextChunk]) -> Iterator[str]:
    return chain.from_iterable(StringIO(decode_text(chunk.data), newline="\n") for chunk in chunks)


def _has_merged_rows(row: Row) -> bool:
    """Whether a quoted TSV field encloses lines that are complete rows by themselves."""
    lines = "\t".join(row).split("\n")
    return sum(line.count("\t") >= max(len(row) - 1, 1) for line in lines) > 1


def detect_dialect(first_chunk: TextChunk, delimiter: str) -> Dialect:
    """Spreadsheets quote TSV fields, but most programs write quotes in TSV as literal text."""
    csv.field_size_limit(MAX_LINE_BYTES)
    dialect: Dialect = {"delimiter": delimiter, "skipinitialspace": delimiter != "\t"}
    if delimiter != "\t" or b'"' not in first_chunk.data:
        return dialect
    try:
        rows = csv.reader(_iterate_lines([first_chunk]), strict=True, **dialect)
        is_literal = any(map(_has_merged_rows, rows))
    except csv.Error as error:  # a quoted field may continue in the next chunk
        is_partial = len(first_chunk.data) >= MIN_PARTIAL_CHUNK_BYTES
        is_literal = not (is_partial and "end of data" in str(error))
    return dialect | {"quoting": csv.QUOTE_NONE, "quotechar": None} if is_literal else dialect


def preview_rows(first_chunk: TextChunk, delimiter: str) -> list[Row]:
    """Parse the first lines leniently, since `delimiter` may be the wrong one."""
    lines = islice(_iterate_lines([first_chunk]), MAX_HEADER_SEARCH_ROWS)
    dialect = detect_dialect(first_chunk, delimiter)
    return list(csv.reader((line.replace("\r", "") for line in lines), **dialect))


def _record_lines(lines: Iterable[str], consumed_lines: list[str]) -> Iterator[str]:
    for line in lines:
        consumed_lines.append(line)
        yield line


def read_rows(
    chunks: Iterable[TextChunk],
    source: str,
    dialect: Dialect,
    consumed_lines: list[str] | None = None,
    first_line: int = 1,
) -> Iterator[tuple[int, Row]]:
    """Yield every row, with the number of its first line. Append its lines to `consumed_lines`."""
    lines = _iterate_lines(chunks)
    if consumed_lines is not None:
        lines = _record_lines(lines, consumed_lines)
    reader = csv.reader(lines, strict=True, **dialect)
    line_number, is_tsv = first_line, dialect["delimiter"] == "\t"
    try:
        for row in reader:
            last_line = first_line - 1 + reader.line_num
            if is_tsv and last_line > line_number and _has_merged_rows(row):
                raise csv.Error(f"a quote encloses the rows up to line {last_line}")
            yield line_number, row
            line_number = last_line + 1
    except csv.Error as error:
        raise _make_row_error(source, line_number, str(error)) from None


def _make_row_error(source: str, line_number: int, cause: str) -> InputError:
    return InputError(f"{source}, line {line_number}: {cause}; check its delimiters and quotes")


def detect_columns(first_chunk: TextChunk) -> Row:
    """Return the probable header, or [] if no delimiter gives most rows the same width."""
    header: Row = []
    for delimiter in DELIMITERS:
        rows = [row for row in preview_rows(first_chunk, delimiter) if any(row)]
        widths = [len(row) for row in rows]
        width = max(widths, key=widths.count, default=0)
        if width > max(len(header), 1) and widths.count(width) >= max(0.7 * len(rows), 2):
            # pandas and R leave the index column unnamed.
            complete_rows = (row for row in rows if len(row) == width and all(row[1:]))
            header = next(complete_rows, rows[widths.index(width)])
    return header


def _find_header(first_chunk: TextChunk, fields: Sequence[str]) -> tuple[int, str]:
    """Return the index and delimiter of the first, then widest, row that names all `fields`."""
    names = set(map(normalize_column_name, fields))
    # The suffix decides for a single column, which every delimiter parses.
    delimiters = "\t" + DELIMITERS if ".tsv" in first_chunk.source.lower() else DELIMITERS
    candidates = [
        (row_index, -len(row), rank, delimiter)
        for rank, delimiter in enumerate(dict.fromkeys(delimiters))
        for row_index, row in enumerate(preview_rows(first_chunk, delimiter))
        if names <= set(map(normalize_column_name, row))
    ]
    if candidates:
        row_index, _, _, delimiter = min(candidates)
        return row_index, delimiter
    columns = detect_columns(first_chunk) or decode_text(first_chunk.data).split("\n", 1)[:1]
    missing = next((field for field in fields if find_column(columns, field) is None), fields[0])
    raise make_missing_field_error(first_chunk.source, missing, columns)


class DelimitedTable:
    """A CSV or TSV file whose header names `fields`. Construction reads up to the header.

    With `keep_raw_text`, `raw_titles`, `raw_header` and each batch's `raw_rows` hold the unparsed
    text of the rows above the header, of the header and of the data rows.
    """

    def __init__(
        self, chunks: Iterable[TextChunk], fields: Sequence[str], keep_raw_text: bool = False
    ) -> None:
        self._remaining_chunks = chunks = iter(chunks)
        self._first_chunk = first_chunk = next(chunks)
        header_index, delimiter = _find_header(first_chunk, fields)
        self.source = first_chunk.source
        self.dialect = detect_dialect(first_chunk, delimiter)
        self._consumed_lines: list[str] | None = [] if keep_raw_text else None
        self._rows = read_rows(
            chain([first_chunk], chunks), self.source, self.dialect, self._consumed_lines
        )
        *titles, (header_line, self.header) = islice(self._rows, header_index + 1)
        self.raw_titles = "".join((self._consumed_lines or [])[: header_line - 1])
        self.raw_header = self._pop_raw_text().removeprefix(self.raw_titles)
        if any(len(row) == len(self.header) > 1 and all(row) for _, row in titles):
            warn(f"{self.source}: skipped the rows above the header on line {header_line}")
        self.column_indices = []
        for field in fields:
            if (index := find_column(self.header, field)) is None:
                raise make_missing_field_error(self.source, field, self.header)
            self.column_indices.append(index)

    def _pop_raw_text(self) -> str:
        lines = self._consumed_lines or []
        text = "".join(lines)
        lines.clear()
        return text

    def consume_leading_rows[Batch](
        self, parse: Callable[[bytes], tuple[Batch, int]]
    ) -> Iterator[Batch]:
        """Yield the results of a faster parser for as long as it makes progress; `read_batches`
        then continues. `parse(data)` returns a batch of the leading rows of `data` and their size
        in bytes. Requires `keep_raw_text`."""
        chunk, header = self._first_chunk, encode_text(self.raw_titles + self.raw_header)
        if not chunk.data.startswith(header):
            return
        data = chunk.data[len(header) :]
        while True:
            batch, size = parse(data)
            if size:
                yield batch
            elif data:  # an irregular row, or one that spans more than two chunks
                break
            data = data[size:]
            if (next_chunk := next(self._remaining_chunks, None)) is None:
                break
            chunk, data = next_chunk, data + next_chunk.data
        first_line = chunk.first_line + chunk.data.count(b"\n") - data.count(b"\n")
        chunks = chain([TextChunk(data, self.source, first_line)], self._remaining_chunks)
        self._rows = read_rows(chunks, self.source, self.dialect, self._consumed_lines, first_line)

    def read_batches(
        self, on_malformed: Callable[[str, InputError], None] | None = None
    ) -> Iterator[RecordBatch]:
        """Yield the rows after the header, each with the header's width.

        In a table of several columns, blank lines and repeated headers are not rows. A row of
        another width raises InputError, or its raw text and that error go to `on_malformed`.
        """
        header, width = self.header, len(self.header)
        named_width = max(i for i, name in enumerate(header) if name or i == 0) + 1
        line_numbers, rows, raw_rows, size = [], [], [], 0
        for line_number, row in self._rows:
            raw_row = self._pop_raw_text() if self._consumed_lines else ""
            if len(row) != width:
                is_blank = not any(map(str.strip, row))
                if is_blank and len(row) <= 1 < width:
                    continue
                if not is_blank and (len(row) < named_width or any(row[width:])):
                    cause = f"it has {len(row)} fields where the header has {named_width}"
                    error = _make_row_error(self.source, line_number, cause)
                    if on_malformed is None:
                        raise error
                    on_malformed(raw_row, error)
                    continue
                row = (row + [""] * width)[:width]
            elif width > 1 and row == header:
                continue
            line_numbers.append(line_number)
            rows.append(row)
            raw_rows.append(raw_row)
            if (size := size + sum(map(len, row)) + width) >= CHUNK_BYTES:
                yield self._create_batch(line_numbers, rows, raw_rows)
                line_numbers, rows, raw_rows, size = [], [], [], 0
        if rows:
            yield self._create_batch(line_numbers, rows, raw_rows)

    def _create_batch(
        self, line_numbers: list[int], rows: list[Row], raw_rows: list[str]
    ) -> RecordBatch:
        columns = [[row[index] for row in rows] for index in self.column_indices]
        return RecordBatch(self.source, columns, rows, line_numbers, raw_rows)
