"""Split bytes into tokens. Every text is followed by PADDING_BYTES readable bytes."""

from ftkit.kernels.native import I32, I64, U8, Struct, inline, kernel
from ftkit.kernels.native.primitives import (
    load_u64,
    mask_bytes_equal,
    mask_bytes_less_equal,
    popcount,
    store_u64,
    trailing_zeros,
)

PADDING_BYTES = 32  # kernels may read this many bytes past the end of a text
SCAN_BYTES = 32
TAB, NEWLINE, CARRIAGE_RETURN, SPACE = b"\t\n\r "
SEPARATORS = sum(1 << byte for byte in b"\0\t\n\v\f\r ")  # fastText's, as a bit set
END_OF_LINE = int.from_bytes(b"</s>", "little")
UINT32_MASK = 0xFFFFFFFF


class Spans(Struct):
    """Text i is `data[starts[i] : ends[i]]`."""

    data: U8
    starts: I64
    ends: I64


@inline
def get_span(spans: Spans, i: int) -> U8:
    return spans.data[spans.starts[i] : spans.ends[i]]


@inline
def is_separator(byte: int) -> int:
    return byte <= SPACE and (SEPARATORS >> byte) & 1


@inline
def find_token_end(text: U8, offset: int) -> int:
    """The offset of the first separator from `offset` on, or `len(text)`."""
    while True:
        candidates = mask_bytes_less_equal(text, offset, SPACE)
        offset += trailing_zeros(candidates | 1 << 16)
        if offset >= len(text):
            return len(text)
        if candidates:
            if is_separator(text[offset]):
                return offset
            offset += 1


@inline
def find_next_token(text: U8, offset: int) -> tuple[int, int]:
    """The start and end of the first token from `offset` on; both `len(text)` if there is none."""
    while offset < len(text):
        if not is_separator(text[offset]):
            return offset, find_token_end(text, offset)
        offset += 1
    return len(text), len(text)


@inline
def _mask_separators(text: U8, offset: int) -> int:
    """A bit for each of the 16 bytes from `offset` that is in SEPARATORS."""
    mask = mask_bytes_equal(text, offset, SPACE)
    if mask != mask_bytes_less_equal(text, offset, SPACE):
        mask |= mask_bytes_equal(text, offset, 0) | (
            mask_bytes_less_equal(text, offset, CARRIAGE_RETURN)
            ^ mask_bytes_less_equal(text, offset, TAB - 1)
        )
    return mask


@inline
def find_token_bounds(text: U8, offset: int, max_count: int, bounds: I64) -> int:
    """Write the start and the end of up to `max_count` tokens from `offset` to `bounds`, and return
    the token count. `bounds` needs `2 * max_count + SCAN_BYTES` elements.

    The bounds are the transitions in a bit mask of separators, so no token depends on the end of
    the previous one (Langdale and Lemire, 2019).
    """
    bound_count, previous_bit = 0, 1
    while bound_count < 2 * max_count and offset <= len(text):
        mask = _mask_separators(text, offset) | _mask_separators(text, offset + 16) << 16
        mask |= -1 << min(len(text) - offset, SCAN_BYTES)
        transitions = (mask ^ (mask << 1 | previous_bit)) & UINT32_MASK
        previous_bit, out = mask >> (SCAN_BYTES - 1) & 1, bounds[bound_count:]
        bound_count += popcount(transitions)
        for i in range(16):  # a constant count has no mispredicted exit
            out[i], transitions = (
                offset + trailing_zeros(transitions),
                transitions & transitions - 1,
            )
        i = 16
        while transitions:
            out[i], transitions = (
                offset + trailing_zeros(transitions),
                transitions & transitions - 1,
            )
            i += 1
        offset += SCAN_BYTES
    return min(bound_count >> 1, max_count)


@inline
def load_masked_u64(word: U8, offset: int) -> int:
    """The 8 bytes from `offset`, with zeros past the end of `word`.

    The shift is done in two halves, because a shift by 64 is undefined.
    """
    half_bit_count = 4 * min(max(len(word) - offset, 0), 8)
    return load_u64(word, offset) & ((1 << half_bit_count << half_bit_count) - 1)


@inline
def is_end_of_line(word: U8) -> bool:
    return len(word) == 4 and load_masked_u64(word, 0) == END_OF_LINE


@inline
def starts_with(word: U8, prefix: U8) -> bool:
    if len(word) < len(prefix):
        return False
    head, difference = word[: len(prefix)], 0
    for offset in range(0, len(prefix), 8):
        difference |= load_masked_u64(head, offset) ^ load_masked_u64(prefix, offset)
    return difference == 0


@kernel
def find_byte(text: U8, byte: int, offsets: I64) -> int:
    """Count the occurrences of `byte`, and write the first `len(offsets)` of them to `offsets`."""
    count = 0
    for offset in range(0, len(text), 16):
        matches = mask_bytes_equal(text, offset, byte) & ((1 << min(len(text) - offset, 16)) - 1)
        while matches:
            if count < len(offsets):
                offsets[count] = offset + trailing_zeros(matches)
            count += 1
            matches &= matches - 1
    return count


@kernel
def concatenate_spans(texts: Spans, terminator: int, out: U8) -> None:
    """Copy the texts to `out`, each followed by `terminator`. `out` needs 7 bytes of padding."""
    written = 0
    for i in range(len(texts.starts)):
        written = write_bytes(out, written, get_span(texts, i))
        out[written] = terminator
        written += 1


@kernel
def concatenate_pairs(prefixes: Spans, suffixes: Spans, out: U8) -> None:
    """Copy each prefix to `out`, followed by its suffix. `out` needs 7 bytes of padding."""
    written = 0
    for i in range(len(prefixes.starts)):
        written = write_bytes(out, written, get_span(prefixes, i))
        written = write_bytes(out, written, get_span(suffixes, i))


@inline
def write_bytes(out: U8, offset: int, text: U8) -> int:
    """Copy `text` to `out[offset:]` and return its end. Overwrites up to 7 further bytes."""
    for source_offset in range(0, len(text), 8):
        store_u64(out, offset + source_offset, load_u64(text, source_offset))
    return offset + len(text)


@kernel
def find_prefixed_tokens(texts: Spans, prefix: U8, text_indices: I32, tokens: Spans) -> int:
    """Count the tokens that start with `prefix`.

    The first `len(text_indices)` get their span in `tokens` and their text in `text_indices`.
    """
    count = 0
    for i in range(len(texts.starts)):
        text = get_span(texts, i)
        start, end = find_next_token(text, 0)
        while start < end:
            if starts_with(text[start:end], prefix):
                if count < len(text_indices):
                    text_indices[count] = i
                    tokens.starts[count] = texts.starts[i] + start
                    tokens.ends[count] = texts.starts[i] + end
                count += 1
            start, end = find_next_token(text, end + 1)
    return count
