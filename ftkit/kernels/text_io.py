"""Format and parse whole matrices of vectors and predictions as text."""

from ftkit.kernels.float_text import format_float, parse_float
from ftkit.kernels.native import U8, I32Matrix, Matrix, Struct, kernel
from ftkit.kernels.tokenizer import NEWLINE, SPACE, Spans, find_next_token, get_span, write_bytes

MAX_FLOAT32 = 3.4028235e38


class Style(Struct):
    """A line is `prefix + separator.join(name + number + item_suffix) + suffix`."""

    prefix: U8
    item_suffix: U8
    separator: U8
    suffix: U8
    precision: int  # 0 omits the numbers


@kernel
def format_vectors(
    names: Spans, matrix: Matrix, precision: int, has_trailing_space: bool, out: U8
) -> int:
    """Write a line for each row: its name, if there are names, and its values, separated by spaces.

    Return the byte count. `out` needs MAX_FLOAT_BYTES for each value, plus the names.
    """
    offset = 0
    for i in range(len(matrix)):
        if len(names.starts):
            offset = write_bytes(out, offset, get_span(names, i)) + 1
            out[offset - 1] = SPACE
        row = matrix[i]
        for column in range(len(row)):
            offset = format_float(out, offset, row[column], precision) + 1
            out[offset - 1] = SPACE
        offset += has_trailing_space
        out[offset - 1] = NEWLINE
    return offset


@kernel
def format_ranked(names: Spans, ids: I32Matrix, scores: Matrix, style: Style, out: U8) -> int:
    """Write a line for each row of `ids`, up to its first negative id. Return the byte count."""
    offset = 0
    for i in range(len(ids)):
        offset = write_bytes(out, offset, style.prefix)
        for rank in range(len(ids[i])):
            if ids[i, rank] < 0:
                break
            if rank:
                offset = write_bytes(out, offset, style.separator)
            offset = write_bytes(out, offset, get_span(names, ids[i, rank]))
            if style.precision:
                offset = format_float(out, offset, scores[i, rank], style.precision)
            offset = write_bytes(out, offset, style.item_suffix)
        offset = write_bytes(out, offset, style.suffix)
    return offset


@kernel
def parse_vectors(lines: Spans, names: Spans, matrix: Matrix) -> int:
    """Parse a name and a row of finite values from each line.

    Return the index of the first invalid line, or `len(matrix)` if all are valid.
    """
    for i in range(len(matrix)):
        line, row = get_span(lines, i), matrix[i]
        start, end = find_next_token(line, 0)
        names.starts[i], names.ends[i] = lines.starts[i] + start, lines.starts[i] + end
        for column in range(len(row)):
            start, end = find_next_token(line, end + 1)
            value = parse_float(line[start:end])
            if not abs(value) <= MAX_FLOAT32:
                return i
            row[column] = value
        if find_next_token(line, end + 1)[0] < len(line):
            return i
    return len(matrix)
