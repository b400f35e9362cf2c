"""Normalize UTF-8 text with a table of replacements by code point."""

from ftkit.kernels.native import I64, U8, Struct, inline, kernel, noinline
from ftkit.kernels.native.primitives import load_u64, store_u64
from ftkit.kernels.tokenizer import (
    PADDING_BYTES,
    Spans,
    find_token_end,
    get_span,
    is_separator,
    starts_with,
    write_bytes,
)

# A table entry has the replacement in its low 7 bytes, and its length and flags in the eighth.
MAX_REPLACEMENT_BYTES = 7
CONTEXTUAL = 1 << 60  # the replacement depends on the adjacent characters
COMBINING_MARK = 1 << 61  # contextual only after another combining mark, or after ACCENTED
ACCENTED = COMBINING_MARK << 1
MAX_EXPANSION = 4  # an upper bound on output bytes / input bytes
ONES = 0x0101010101010101
NEEDS_CONTEXT, NEEDS_ENTRY = -1, -2  # status codes on which the caller falls back to Python


class NormalizationTable(Struct):
    table: I64  # by code point; 0 where the entry is not computed yet
    label_prefix: U8  # tokens with this prefix are copied unchanged


@inline
def decode_utf8(text: U8, offset: int) -> tuple[int, int]:
    """The multibyte code point at `offset` and its byte count, or (-1, 1) if it is invalid."""
    lead = text[offset]
    length = 2 + (lead >= 0xE0) + (lead >= 0xF0)
    code_point, is_valid = (
        lead & (0x7F >> length),
        0xC2 <= lead <= 0xF4 and offset + length <= len(text),
    )
    for i in range(1, length):
        code_point = code_point << 6 | text[offset + i] & 0x3F
        is_valid &= text[offset + i] & 0xC0 == 0x80
    is_shortest = code_point >> (5 * length - 4) > 0 or length == 2
    is_scalar_value = code_point <= 0x10FFFF and code_point >> 11 != 0xD800 >> 11  # not a surrogate
    return (code_point, length) if is_valid and is_shortest and is_scalar_value else (-1, 1)


@inline
def _is_ascii_without(word: int, byte: int) -> bool:
    """Whether all 8 bytes of `word` are ASCII and none equals `byte` (SWAR zero-byte test)."""
    difference = word ^ byte * ONES
    return (word | (difference - ONES) & ~difference) & ONES << 7 == 0


@noinline
def _normalize_bytes(normalizer: NormalizationTable, text: U8, is_prepared: bool, out: U8) -> int:
    """Return the number of bytes written, NEEDS_CONTEXT or NEEDS_ENTRY.

    `is_prepared` means that the contextual replacements were already applied. `out` needs
    `MAX_EXPANSION * len(text)` bytes and padding.
    """
    table, prefix = normalizer.table, normalizer.label_prefix
    offset = written = previous = 0
    while offset < len(text):
        if offset + 8 <= len(text) and _is_ascii_without(load_u64(text, offset), prefix[0]):
            for i in range(8):
                previous = table[text[offset + i]]
                store_u64(out, written, previous)
                written += previous >> 56
            offset += 8
            continue
        byte = text[offset]
        if byte == prefix[0] and (offset == 0 or is_separator(text[offset - 1])):
            end = find_token_end(text, offset)
            if starts_with(text[offset:end], prefix):
                written, offset = write_bytes(out, written, text[offset:end]), end
                continue
        if byte < 0x80:
            entry = table[byte]
            offset += 1
        else:
            code_point, length = decode_utf8(text, offset)
            entry = table[code_point] if code_point >= 0 else byte | 1 << 56
            if entry == 0:
                return NEEDS_ENTRY
            if not is_prepared and entry & (
                CONTEXTUAL | (previous | previous >> 1) & COMBINING_MARK
            ):
                return NEEDS_CONTEXT
            offset += length
        store_u64(out, written, entry)
        written, previous = written + (entry >> 56 & MAX_REPLACEMENT_BYTES), entry
    return written


@kernel
def normalize_text(normalizer: NormalizationTable, text: U8, is_prepared: bool, out: U8) -> int:
    """`_normalize_bytes` for a `text` whose length includes its PADDING_BYTES."""
    return _normalize_bytes(normalizer, text[: len(text) - PADDING_BYTES], is_prepared, out)


@kernel
def normalize_batch(normalizer: NormalizationTable, texts: Spans, out: Spans, results: I64) -> None:
    """Normalize the texts consecutively into `out`. One with a negative result is left empty."""
    written = 0
    for i in range(len(results)):
        results[i] = _normalize_bytes(normalizer, get_span(texts, i), False, out.data[written:])
        out.starts[i] = written
        out.ends[i] = written = written + max(results[i], 0)
