"""fastText's hashing of character and word n-grams into buckets, for training and queries alike."""

from ftkit.kernels.native import I32, I64, U8, Struct, inline, kernel, noinline
from ftkit.kernels.native.primitives import modulo_unsigned, multiply_add, popcount
from ftkit.kernels.tokenizer import UINT32_MASK, Spans, get_span, is_end_of_line

FNV_OFFSET_BASIS, FNV_PRIME = 2166136261, 16777619
WORD_NGRAM_MULTIPLIER = 116049371
WORD_START, WORD_END = b"<>"
BUCKET_BUFFER_SIZE = 4096  # well above the largest maxn and wordNgrams


class Hashing(Struct):
    minn: int
    maxn: int
    word_ngrams: int
    bucket_count: int
    # For each 32 buckets: `rank << 32 | bits`, with a bit for each bucket that has a row, and the
    # count of earlier rows as its rank. Small enough to stay in cache. Empty if bucket i has row i.
    rank_bitmap: I64
    rows_by_rank: I32  # empty if the rows are in bucket order


@inline
def _step_fnv(state: int, byte: int) -> int:
    """One step of 32-bit FNV-1a, with the byte sign-extended as fastText's `char` is."""
    return multiply_add(state ^ ((byte ^ 128) - 128), FNV_PRIME, 0) & UINT32_MASK


@inline
def hash_token(word: U8) -> int:
    """Return fastText's hash of a token, as an int32."""
    state = FNV_OFFSET_BASIS
    for offset in range(len(word)):
        state = _step_fnv(state, word[offset])
    return (state ^ 1 << 31) - (1 << 31)


@inline
def is_utf8_continuation(word: U8, offset: int) -> bool:
    return offset < len(word) and word[offset] & 0xC0 == 0x80


@noinline
def hash_character_ngrams(hashing: Hashing, word: U8, start: int, out: I32) -> tuple[int, int]:
    """Write the buckets of the n-grams of `<word>` that begin at or after byte `start`, where -1
    is `<`, until `out` is full. Return their count and the next start, `len(word)` when done."""
    minn, maxn, bucket_count, count = hashing.minn, hashing.maxn, hashing.bucket_count, 0
    if maxn == 0 or is_end_of_line(word):
        return 0, len(word)
    while start < len(word) and count + maxn <= len(out):
        state, offset = FNV_OFFSET_BASIS, start
        for length in range(1, maxn + 1):
            byte = WORD_START if offset < 0 else word[offset] if offset < len(word) else WORD_END
            state = _step_fnv(state, byte)
            offset += 1
            while is_utf8_continuation(word, offset):
                state = _step_fnv(state, word[offset])
                offset += 1
            out[count] = modulo_unsigned(state, bucket_count & UINT32_MASK)
            count += (length >= minn) & ((length > 1) | (start >= 0))  # `<` alone is no n-gram
            if offset > len(word):
                break
        start += 1
        while is_utf8_continuation(word, start):
            start += 1
    return count, start


@inline
def hash_word_ngrams(
    hashing: Hashing, rolling_hashes: I64, token_index: int, token_hash: int, out: I32
) -> int:
    """Write and count the buckets of the word n-grams that end at a line's token `token_index`.

    hash(w_1..w_n) = hash(w_1..w_n-1) * WORD_NGRAM_MULTIPLIER + hash(w_n), modulo 2**64.
    `rolling_hashes[n]` keeps the hash of the last n + 1 tokens between calls.
    """
    count = min(token_index, hashing.word_ngrams - 1)
    for n in range(count, 0, -1):
        rolling_hashes[n] = multiply_add(rolling_hashes[n - 1], WORD_NGRAM_MULTIPLIER, token_hash)
        out[n - 1] = modulo_unsigned(rolling_hashes[n], hashing.bucket_count)
    rolling_hashes[0] = token_hash
    return count


@noinline
def map_buckets_to_rows(hashing: Hashing, ids: I32, first_row: int) -> int:
    """Replace buckets by `first_row` plus their rows, drop those with none, and count the rest."""
    bitmap, count = hashing.rank_bitmap, 0
    if len(bitmap) == 0:
        for i in range(len(ids)):
            ids[i] += first_row
        return len(ids)
    for i in range(len(ids)):
        entry, bit = bitmap[min(ids[i] >> 5, len(bitmap) - 1)], ids[i] & 31
        ids[count] = first_row + (entry >> 32) + popcount(entry & ((1 << bit) - 1))
        count += (entry >> bit) & 1
    if len(hashing.rows_by_rank):
        for i in range(count):
            ids[i] = first_row + hashing.rows_by_rank[ids[i] - first_row]
    return count


@kernel
def list_buckets(hashing: Hashing, words: Spans, scratch: I32, offsets: I64, out: I32) -> None:
    """Write word i's buckets to `out[offsets[i] : offsets[i + 1]]`. An empty `out` only counts."""
    total = 0
    for i in range(len(words.starts)):
        word, start = get_span(words, i), -1
        while start < len(word):
            count, start = hash_character_ngrams(hashing, word, start, scratch)
            for j in range(count if len(out) else 0):
                out[total + j] = scratch[j]
            total += count
        offsets[i + 1] = total


@kernel
def hash_tokens(words: Spans, hashes: I32) -> None:
    for i in range(len(hashes)):
        hashes[i] = hash_token(get_span(words, i))


@kernel
def find_rows(hashing: Hashing, ids: I32) -> None:
    """Replace each bucket by its row, or by -1."""
    for i in range(len(ids)):
        if map_buckets_to_rows(hashing, ids[i : i + 1], 0) == 0:
            ids[i] = -1


@kernel
def list_word_ngrams(hashing: Hashing, hashes: I32, rolling_hashes: I64, out: I32) -> None:
    """Write the buckets of one line's word n-grams, ordered by last token and then by length."""
    count = 0
    for i in range(len(hashes)):
        count += hash_word_ngrams(hashing, rolling_hashes, i, hashes[i], out[count:])
