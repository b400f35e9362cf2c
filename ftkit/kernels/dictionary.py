"""The entries of a fastText file: a token, a NUL, an int64 count and a byte for its type."""

from ftkit.kernels.native import I64, U8, kernel
from ftkit.kernels.native.primitives import load_u64, store_u64
from ftkit.kernels.tokenizer import Spans, get_span, write_bytes

ENTRY_TRAILER_BYTES = 10


@kernel
def read_entries(data: U8, entries: Spans, counts: I64, entry_types: U8) -> int:
    """Parse `len(counts)` entries. Return their end offset, or -1 if `data` is truncated."""
    offset = 0
    for i in range(len(counts)):
        entries.starts[i] = offset
        while offset < len(data) and data[offset]:
            offset += 1
        if offset + ENTRY_TRAILER_BYTES > len(data):
            return -1
        entries.ends[i], counts[i], entry_types[i] = (
            offset,
            load_u64(data, offset + 1),
            data[offset + 9],
        )
        offset += ENTRY_TRAILER_BYTES
    return offset


@kernel
def write_entries(entries: Spans, counts: I64, word_count: int, out: U8) -> None:
    """Serialize the entries; those from `word_count` on are labels. `out` needs padding."""
    offset = 0
    for i in range(len(counts)):
        offset = write_bytes(out, offset, get_span(entries, i))
        store_u64(out, offset + 1, counts[i])
        out[offset], out[offset + 9] = 0, i >= word_count
        offset += ENTRY_TRAILER_BYTES
