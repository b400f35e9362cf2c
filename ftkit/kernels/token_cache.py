"""The sum of a token's rows, and a direct-mapped cache of it, so that a frequent word costs one
lookup. Every token must be followed by PADDING_BYTES readable bytes."""

import numpy as np

from ftkit.kernels.hash_table import WordIndex, find_word_id, prefetch_word
from ftkit.kernels.native import (
    F32,
    I32,
    I64,
    LANES,
    U8,
    I64Matrix,
    Matrix,
    Struct,
    inline,
    noinline,
)
from ftkit.kernels.native.primitives import (
    bitcast_to_int,
    get_address,
    load_u64,
    multiply_add,
    prefetch,
    shift_right,
)
from ftkit.kernels.ngrams import (
    Hashing,
    hash_character_ngrams,
    hash_token,
    map_buckets_to_rows,
)
from ftkit.kernels.projected_rows import Projection, sum_projected_rows
from ftkit.kernels.rng import GOLDEN_RATIO_64, HASH_MULTIPLIER
from ftkit.kernels.tables import TableView, add_sparse_rows, sum_rows
from ftkit.kernels.term_counts import (
    TermCounter,
)
from ftkit.kernels.tokenizer import (
    END_OF_LINE,
    find_token_bounds,
    load_masked_u64,
    starts_with,
)
from ftkit.kernels.vector_ops import (
    add_scaled,
    dot,
    fill,
    normalize_l2,
)
from ftkit.tasks import FeatureKind

KEY_BYTES = 24  # longer tokens are not cached
# Entry i masks the 8 bytes from offset i of a string of KEY_BYTES bytes.
KEY_MASKS = np.array(
    [(1 << 8 * min(max(KEY_BYTES - i, 0), 8)) - 1 for i in range(2 * KEY_BYTES)], np.uint64
).view(np.int64)
LOOKAHEAD = 64  # tokens whose cache entries are prefetched together
LABEL_FEATURE_COUNT = -1  # marks a label token in the cache


class EmbeddingModel(Struct):
    """The input side of a model."""

    index: WordIndex
    word_count: int  # ids from here on are labels
    label_prefix: U8
    end_of_line: U8
    hashing: Hashing
    word_rows: TableView
    ngram_rows: TableView
    is_supervised: bool
    precomposed_words: bool  # a known word's row is its vector, with no n-grams to add
    is_pruned: bool  # a bucket with no row does not count in a mean
    missing_energies: F32  # in a linear classifier, scale ** 2 of a feature with no row, by kind


class EmbeddingWorkspace(Struct):
    """One thread's scratch space and token cache. `width` is the padded length of a result."""

    model: EmbeddingModel
    # If it has an output matrix, every vector is replaced by its dot products with those rows,
    # which with few labels makes the cache much smaller.
    projection: Projection
    missing_rows: I32  # (BUCKET_BUFFER_SIZE,)
    # (entry_count, 4): the token's first 24 bytes, then `hash << 32 | feature_count`, or for a
    # linear classifier the bits of its energy. The last entry is for tokens longer than KEY_BYTES.
    cache_keys: I64Matrix
    cache_sums: Matrix  # (entry_count, width): the sum of the token's rows. No columns if too wide
    pending_tokens: I64Matrix  # (LOOKAHEAD + 1, 8): start, end, cache entry and 3 words of key
    token_bounds: I64  # (2 * LOOKAHEAD + SCAN_BYTES,)
    partial_sum: F32  # (padded_dim + LANES,)
    vector: F32  # (width,)
    character_buckets: I32  # (BUCKET_BUFFER_SIZE,), as are the next two
    word_ngram_buckets: I32
    rolling_hashes: I64
    token_counter: TermCounter  # used by a linear classifier, as is the next
    ngram_counter: TermCounter


@inline
def _add_rows(workspace: EmbeddingWorkspace, table: TableView, rows: I32, out: F32) -> None:
    """`out += projection @ table[rows].sum(axis=0)`."""
    sum_rows(workspace.partial_sum, table, rows)
    output = workspace.projection.output
    if len(output) == 0:
        add_scaled(out, workspace.partial_sum, 1)
    for label in range(len(output)):
        out[label] += dot(output[label], workspace.partial_sum)


@inline
def _find_rows(workspace: EmbeddingWorkspace, buckets: I32) -> int:
    """`map_buckets_to_rows`, with the cache misses overlapped."""
    for i in range(len(buckets)):
        prefetch_bucket(workspace, buckets[i])
    return map_buckets_to_rows(workspace.model.hashing, buckets, 0)


@inline
def prefetch_bucket(workspace: EmbeddingWorkspace, bucket: int) -> None:
    """Prefetch the first cache line that the lookup of `bucket` reads."""
    bitmap, logits = workspace.model.hashing.rank_bitmap, workspace.projection.logits
    if len(bitmap):
        prefetch(get_address(bitmap) + 8 * (bucket >> 5))
    elif len(logits):
        prefetch(get_address(logits[bucket]))


@noinline
def add_buckets(workspace: EmbeddingWorkspace, buckets: I32, out: F32) -> int:
    """Add the buckets' rows to `out`, and return their feature count. Overwrites `buckets`."""
    model = workspace.model
    row_count = _find_rows(workspace, buckets)
    if len(workspace.projection.logits):
        total, rows, missing_rows = (
            workspace.partial_sum,
            buckets[:row_count],
            workspace.missing_rows,
        )
        sum_projected_rows(total, workspace.projection, model.ngram_rows, rows, missing_rows)
        add_scaled(out, total, 1)
    elif row_count:
        _add_rows(workspace, model.ngram_rows, buckets[:row_count], out)
    return row_count if model.is_pruned else len(buckets)


@noinline
def sum_word(workspace: EmbeddingWorkspace, word: U8, word_id: int, out: F32) -> int:
    """Set `out` to the sum of a word's rows, and return its feature count."""
    model, buckets, feature_count, start = workspace.model, workspace.character_buckets, 0, -1
    fill(out, 0)
    if 0 <= word_id < model.word_count:
        buckets[0] = word_id
        _add_rows(workspace, model.word_rows, buckets[:1], out)
        if model.precomposed_words:
            return 1
        feature_count = 1
    while start < len(word) and model.hashing.maxn:
        count, start = hash_character_ngrams(model.hashing, word, start, buckets)
        feature_count += add_buckets(workspace, buckets[:count], out)
    return feature_count


@noinline
def add_weighted_word(
    workspace: EmbeddingWorkspace, word: U8, word_id: int, factor: float, out: F32
) -> float:
    """Add `factor` times a word's sparse rows to `out`, unless that is empty. Return the word's
    energy: the sum of its features' squared scales."""
    model, buckets, start = workspace.model, workspace.character_buckets, -1
    energy, word_rows = 0.0, model.word_rows
    prefetch(get_address(word_rows.sparse_offsets) + 8 * word_id)
    prefetch(get_address(word_rows.scale_codes) + word_id)
    prefetch(get_address(word_rows.dense_indices) + 4 * word_id)
    while start < len(word) and model.hashing.maxn:
        count, start = hash_character_ngrams(model.hashing, word, start, buckets)
        row_count = _find_rows(workspace, buckets[:count])
        energy += add_sparse_rows(out, model.ngram_rows, buckets[:row_count], factor)
        energy += (count - row_count) * model.missing_energies[FeatureKind.CHARACTER_NGRAM.value]
    if word_id < 0:
        return energy + model.missing_energies[FeatureKind.WORD.value]
    buckets[0] = word_id
    return energy + add_sparse_rows(out, word_rows, buckets[:1], factor)


@inline
def is_label(model: EmbeddingModel, token: U8, token_id: int) -> bool:
    return token_id >= model.word_count or (token_id < 0 and starts_with(token, model.label_prefix))


@inline
def set_cache_key(key: I64, word: U8, metadata: int) -> None:
    for i in range(3):
        key[i] = load_masked_u64(word, 8 * i)
    key[3] = metadata


@noinline
def _fill_cache_entry(workspace: EmbeddingWorkspace, word: U8, entry: int) -> None:
    """Compute and cache what a token adds to a text's sum and to its feature count."""
    model, key, total = workspace.model, workspace.cache_keys[entry], workspace.cache_sums[entry]
    word_id = find_word_id(model.index, word)
    if model.is_supervised and is_label(model, word, word_id):
        feature_count = LABEL_FEATURE_COUNT
    elif len(model.missing_energies):
        fill(total, 0)
        feature_count = bitcast_to_int(add_weighted_word(workspace, word, word_id, 1, total))
    else:
        feature_count = sum_word(workspace, word, word_id, total)
        if not model.is_supervised:
            feature_count = normalize_l2(total)
    set_cache_key(key, word, feature_count & 0xFFFFFFFF)
    if model.hashing.word_ngrams > 1 or len(model.missing_energies):
        key[3] |= hash_token(word) << 32


@inline
def enqueue_token(keys: I64Matrix, sums: Matrix, word: U8, token: I64) -> None:
    """Store a token's cache entry and key in `token`, and prefetch the entry."""
    mask_index = KEY_BYTES - min(len(word), KEY_BYTES)
    a = load_u64(word, 0) & KEY_MASKS[mask_index]
    b = load_u64(word, 8) & KEY_MASKS[mask_index + 8]
    c = load_u64(word, 16) & KEY_MASKS[mask_index + 16]
    state = multiply_add(a, GOLDEN_RATIO_64, multiply_add(b ^ (c << 1), HASH_MULTIPLIER, 0))
    state = multiply_add(state ^ shift_right(state, 32), GOLDEN_RATIO_64, 0)
    entry = shift_right(state, 32) * (len(keys) - 1) >> 32
    token[2], token[3], token[4], token[5] = entry, a, b, c
    prefetch(get_address(keys[entry]))
    prefetch(get_address(sums[entry]))
    for offset in range(LANES, len(sums[entry]), LANES):
        prefetch(get_address(sums[entry][offset:]))


@noinline
def enqueue_tokens(workspace: EmbeddingWorkspace, text: U8, offset: int) -> tuple[int, int]:
    """Enqueue up to LOOKAHEAD tokens from `offset`. Return their count and the next offset."""
    keys, sums, tokens = workspace.cache_keys, workspace.cache_sums, workspace.pending_tokens
    bounds, count = workspace.token_bounds, 0
    while count < LOOKAHEAD and offset < len(text):
        max_count = LOOKAHEAD - count
        found_count = find_token_bounds(text, offset, max_count, bounds)
        offset = bounds[2 * max_count - 1] if found_count == max_count else len(text)
        for i in range(found_count):
            token, start, end = tokens[count], bounds[2 * i], bounds[2 * i + 1]
            token[0], token[1] = start, end
            enqueue_token(keys, sums, text[start:end], token)
            count += token[3] != END_OF_LINE
    return count, offset


@inline
def find_cache_entry(workspace: EmbeddingWorkspace, word: U8, token: I64) -> tuple[int, bool]:
    """Return the cache entry of an enqueued token, and whether it holds that token."""
    if len(word) > KEY_BYTES:
        return len(workspace.cache_keys) - 1, False
    key = workspace.cache_keys[token[2]]
    return token[2], (key[0] ^ token[3]) | (key[1] ^ token[4]) | (key[2] ^ token[5]) == 0


@inline
def prefetch_missed_words(workspace: EmbeddingWorkspace, text: U8, count: int) -> None:
    """Start the vocabulary lookups of those of the first `count` tokens that are not cached."""
    for i in range(count):
        token = workspace.pending_tokens[i]
        word = text[token[0] : token[1]]
        if not find_cache_entry(workspace, word, token)[1]:
            prefetch_word(workspace.model.index, word)


@inline
def get_cache_entry(workspace: EmbeddingWorkspace, word: U8, token: I64) -> int:
    """Return the cache entry of an enqueued token, filling it on a miss."""
    entry, is_hit = find_cache_entry(workspace, word, token)
    if not is_hit:
        _fill_cache_entry(workspace, word, entry)
    return entry
