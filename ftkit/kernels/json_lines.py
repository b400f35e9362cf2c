"""Validate lines of JSON (RFC 8259) and extract top-level strings, with no Python objects.

A line that is not accepted may still be valid: the caller then parses it with a full parser.
"""

import numpy as np

from ftkit.kernels.native import I64, U8, inline, kernel, noinline
from ftkit.kernels.native.primitives import (
    load_u64,
    mask_bytes_equal,
    mask_bytes_less_equal,
    store_u64,
    trailing_zeros,
)
from ftkit.kernels.tokenizer import (
    CARRIAGE_RETURN,
    SPACE,
    TAB,
    Spans,
    get_span,
    load_masked_u64,
    starts_with,
)

REJECTED = -1
MAX_DEPTH = 62  # the stack of open containers is the bits of one integer
QUOTE, BACKSLASH, COMMA, COLON, MINUS, PLUS, PERIOD, ZERO, NINE = b'"\\,:-+.09'
OPEN_BRACE, OPEN_BRACKET, LOWER_E, LOWER_U = b"{[eu"
CLOSING_OFFSET = 2  # from the code of an opening brace or bracket to that of the closing one
TRUE, FALSE, NULL = (int.from_bytes(name, "little") for name in (b"true", b"false", b"null"))
ESCAPED_BYTES = np.zeros(256, np.uint8)  # by the byte after a backslash; 0 if it is invalid
ESCAPED_BYTES[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')
HEX_VALUES = np.full(256, -1, np.int32)
HEX_VALUES[list(b"0123456789abcdefABCDEF")] = [*range(16), *range(10, 16)]


@inline
def _peek_byte(line: U8, offset: int) -> int:
    return line[offset] if offset < len(line) else 0


@inline
def _skip_whitespace(line: U8, offset: int) -> int:
    while offset < len(line) and (
        line[offset] == SPACE or line[offset] == TAB or line[offset] == CARRIAGE_RETURN
    ):
        offset += 1
    return offset


@inline
def _skip_digits(line: U8, offset: int) -> int:
    """Return the end of the digits at `offset`, or REJECTED if there is none."""
    end = offset
    while ZERO <= _peek_byte(line, end) <= NINE:
        end += 1
    return end if end > offset else REJECTED


@noinline
def _skip_scalar(line: U8, offset: int) -> int:
    """Return the end of the number, `true`, `false` or `null` at `offset`, or REJECTED."""
    head = load_masked_u64(line, offset)
    if head & 0xFFFFFFFF == TRUE or head & 0xFFFFFFFF == NULL:
        return offset + 4
    if head & 0xFFFFFFFFFF == FALSE:
        return offset + 5
    offset += _peek_byte(line, offset) == MINUS
    offset = offset + 1 if _peek_byte(line, offset) == ZERO else _skip_digits(line, offset)
    if offset != REJECTED and _peek_byte(line, offset) == PERIOD:
        offset = _skip_digits(line, offset + 1)
    if offset != REJECTED and _peek_byte(line, offset) | 0x20 == LOWER_E:
        sign = _peek_byte(line, offset + 1)
        offset = _skip_digits(line, offset + 1 + ((sign == PLUS) | (sign == MINUS)))
    return offset


@inline
def _parse_code_unit(line: U8, offset: int) -> int:
    """Return the value of the escape `\\uXXXX` at `offset`, or a negative number."""
    if offset + 6 > len(line) or line[offset] != BACKSLASH or line[offset + 1] != LOWER_U:
        return REJECTED
    value = 0
    for i in range(2, 6):
        value = value << 4 | HEX_VALUES[line[offset + i]]
    return value


@inline
def _write_utf8(out: U8, written: int, code_point: int) -> int:
    length = 1 + (code_point >= 0x80) + (code_point >= 0x800) + (code_point >= 0x10000)
    for i in range(length - 1, 0, -1):
        out[written + i], code_point = 0x80 | code_point & 0x3F, code_point >> 6
    out[written] = code_point | (0xF00 >> length & 0xFF if length > 1 else 0)
    return written + length


@noinline
def _decode_string(line: U8, offset: int, out: U8) -> tuple[int, int]:
    """Write the string whose opening quote is at `offset` to `out`. Return its end in `line`, or
    REJECTED, and its decoded length. A lone surrogate is rejected."""
    offset, written = offset + 1, 0
    while offset < len(line):
        store_u64(out, written, load_u64(line, offset))
        store_u64(out, written + 8, load_u64(line, offset + 8))
        specials = mask_bytes_equal(line, offset, QUOTE) | mask_bytes_equal(line, offset, BACKSLASH)
        specials |= mask_bytes_less_equal(line, offset, SPACE - 1)
        if specials == 0:
            offset, written = offset + 16, written + 16
            continue
        offset, written = offset + trailing_zeros(specials), written + trailing_zeros(specials)
        if _peek_byte(line, offset) == QUOTE:
            return offset + 1, written
        if _peek_byte(line, offset) != BACKSLASH:
            break
        out[written] = ESCAPED_BYTES[_peek_byte(line, offset + 1)]
        if out[written]:
            offset, written = offset + 2, written + 1
            continue
        code_point, offset = _parse_code_unit(line, offset), offset + 6
        if code_point >> 11 == 0xD800 >> 11:
            low, offset = _parse_code_unit(line, offset), offset + 6
            if code_point >= 0xDC00 or low >> 10 != 0xDC00 >> 10:
                break
            code_point = 0x10000 + ((code_point & 0x3FF) << 10 | low & 0x3FF)
        if code_point < 0:
            break
        written = _write_utf8(out, written, code_point)
    return REJECTED, written


@inline
def _find_key(keys: Spans, name: U8) -> int:
    for i in range(len(keys.starts)):
        if len(name) == len(get_span(keys, i)) and starts_with(name, get_span(keys, i)):
            return i
    return -1


@noinline
def _parse_object(line: U8, keys: Spans, out: U8) -> int:
    """Write the string at the top-level key `keys[0]` to `out`, and return its length. Return
    REJECTED unless `line` is an object with exactly one such member and none of the other keys."""
    offset = _skip_whitespace(line, 0)
    if _peek_byte(line, offset) != OPEN_BRACE:
        return REJECTED
    depth = stack = 0  # a bit of `stack` is 1 for an object and 0 for an array
    text_length = REJECTED
    while True:  # each iteration reads one value, with its key if it is in an object
        key_index, scratch = -1, out[max(text_length, 0) :]
        if stack & 1:
            if _peek_byte(line, offset) != QUOTE:
                return REJECTED
            offset, length = _decode_string(line, offset, scratch)
            if offset == REJECTED or _peek_byte(line, _skip_whitespace(line, offset)) != COLON:
                return REJECTED
            key_index = _find_key(keys, scratch[:length]) if depth == 1 else -1
            offset = _skip_whitespace(line, _skip_whitespace(line, offset) + 1)
        byte = _peek_byte(line, offset)
        if key_index > 0 or (key_index == 0 and (byte != QUOTE or text_length != REJECTED)):
            return REJECTED
        if (byte == OPEN_BRACE) | (byte == OPEN_BRACKET):
            depth, stack = depth + 1, stack << 1 | (byte == OPEN_BRACE)
            offset = _skip_whitespace(line, offset + 1)
            if depth > MAX_DEPTH:
                return REJECTED
            if _peek_byte(line, offset) != byte + CLOSING_OFFSET:
                continue
        elif byte == QUOTE:
            offset, length = _decode_string(line, offset, scratch)
            text_length = length if key_index == 0 else text_length
        else:
            offset = _skip_scalar(line, offset)
        if offset == REJECTED:
            return REJECTED
        offset = _skip_whitespace(line, offset)
        while _peek_byte(line, offset) != COMMA:
            opening = OPEN_BRACE if stack & 1 else OPEN_BRACKET
            if _peek_byte(line, offset) != opening + CLOSING_OFFSET:
                return REJECTED
            depth, stack, offset = depth - 1, stack >> 1, _skip_whitespace(line, offset + 1)
            if depth == 0:
                return text_length if offset == len(line) else REJECTED
        offset = _skip_whitespace(line, offset + 1)


@kernel
def extract_member_strings(lines: Spans, keys: Spans, texts: Spans, brace_offsets: I64) -> None:
    """Decode each line's string at the top-level key `keys[0]` into `texts`, consecutively, and
    write the offset in `lines.data` of the object's closing brace.

    That offset is REJECTED if the line is not a valid object, if the member is missing, repeated or
    not a string, or if the object has one of the other `keys`. `texts.data` needs the total length
    of the lines, and padding.
    """
    written = 0
    for i in range(len(brace_offsets)):
        length = _parse_object(get_span(lines, i), keys, texts.data[written:])
        texts.starts[i] = written
        texts.ends[i] = written = written + max(length, 0)
        end = lines.ends[i]
        while length != REJECTED and lines.data[end - 1] <= SPACE:
            end -= 1
        brace_offsets[i] = REJECTED if length == REJECTED else end - 1
