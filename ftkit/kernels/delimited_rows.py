"""Split CSV or TSV text into rows and extract one column, as `csv.reader` would.

Only regular rows are read: those with the expected cell count, valid quoting, no CR outside quotes
but in the terminator, and no tab inside the quotes of a TSV.
"""

from ftkit.kernels.native import U8, Struct, inline, kernel, noinline
from ftkit.kernels.native.primitives import load_u64, mask_bytes_equal, store_u64, trailing_zeros
from ftkit.kernels.tokenizer import CARRIAGE_RETURN, NEWLINE, SPACE, TAB, Spans, starts_with

QUOTE = ord('"')


class RowFormat(Struct):
    delimiter: int
    has_quoting: bool
    skips_initial_spaces: bool
    column_count: int
    column_index: int
    column_name: U8  # a row with this cell may be a repeated header, so it is not regular


@inline
def _copy_until(
    data: U8, offset: int, stop_bytes: tuple[int, int, int], out: U8, written: int
) -> tuple[int, int]:
    """Copy up to the first of `stop_bytes`. Return the new `offset` and `written`."""
    while offset < len(data):
        store_u64(out, written, load_u64(data, offset))
        store_u64(out, written + 8, load_u64(data, offset + 8))
        matches = mask_bytes_equal(data, offset, stop_bytes[0])
        matches |= mask_bytes_equal(data, offset, stop_bytes[1])
        matches |= mask_bytes_equal(data, offset, stop_bytes[2])
        if matches:
            return offset + trailing_zeros(matches), written + trailing_zeros(matches)
        offset, written = offset + 16, written + 16
    return offset, written


@noinline
def _decode_cell(row_format: RowFormat, data: U8, offset: int, out: U8) -> tuple[int, int]:
    """Write the cell at `offset` to `out`, and return its end and its length. The end is
    `len(data)` if a quote is not closed, or if the quotes enclose a tab of a TSV."""
    while row_format.skips_initial_spaces and data[offset] == SPACE:
        offset += 1
    if not (row_format.has_quoting and data[offset] == QUOTE):
        return _copy_until(data, offset, (row_format.delimiter, NEWLINE, CARRIAGE_RETURN), out, 0)
    stop_byte, written = TAB if row_format.delimiter == TAB else QUOTE, 0
    while True:
        offset, written = _copy_until(data, offset + 1, (QUOTE, QUOTE, stop_byte), out, written)
        if offset >= len(data) or data[offset] == TAB:
            return len(data), written
        offset += 1
        if data[offset] != QUOTE:
            return offset, written
        out[written] = QUOTE
        written += 1


@kernel
def split_regular_rows(row_format: RowFormat, rows: Spans, cells: Spans) -> int:
    """Set the spans of the leading regular rows of `rows.data`, which ends with LF, without their
    terminators. Decode their cells in `column_index` into `cells`, and return their count.

    `rows.starts[count]` is the offset of the remainder. `cells.data` needs the length of
    `rows.data`, and padding.
    """
    data, name, last_column = rows.data, row_format.column_name, row_format.column_count - 1
    offset = written = count = 0
    while True:
        rows.starts[count] = offset
        for column in range(last_column + 1):
            if offset >= len(data):
                return count
            offset, length = _decode_cell(row_format, data, offset, cells.data[written:])
            if column == row_format.column_index:
                cells.starts[count] = written
                cells.ends[count] = written = written + length
                if length == len(name) and starts_with(
                    cells.data[written - length : written], name
                ):
                    return count
            if offset >= len(data):
                return count
            rows.ends[count] = offset
            offset += (column == last_column) & (data[offset] == CARRIAGE_RETURN)
            if data[offset] != (NEWLINE if column == last_column else row_format.delimiter):
                return count
            offset += 1
        count += 1
