"""Weighted pooling of word vectors into unit vectors of texts.

    total = sum(word_weights[w] * vector(w) for each word w) + sum(rows of the word n-grams)
    text = unit(total - dot(total, common_component) * common_component)

An unknown word has the weight 1. Labels and `</s>` are skipped.
"""

from ftkit.kernels.hash_table import find_word_id, prefetch_word
from ftkit.kernels.native import F32, I64, U8, Matrix, Struct, inline, kernel, noinline
from ftkit.kernels.native.primitives import get_address, prefetch
from ftkit.kernels.ngrams import BUCKET_BUFFER_SIZE, Hashing, hash_token, hash_word_ngrams
from ftkit.kernels.normalize import decode_utf8
from ftkit.kernels.tables import sum_rows
from ftkit.kernels.token_cache import (
    LABEL_FEATURE_COUNT,
    LOOKAHEAD,
    EmbeddingWorkspace,
    add_buckets,
    enqueue_token,
    enqueue_tokens,
    find_cache_entry,
    is_label,
    set_cache_key,
    sum_word,
)
from ftkit.kernels.tokenizer import (
    END_OF_LINE,
    PADDING_BYTES,
    Spans,
    find_token_bounds,
    get_span,
    load_masked_u64,
)
from ftkit.kernels.vector_ops import CACHE_LINE, add_scaled, copy_unpadded, dot, fill, normalize_l2


class SentenceWorkspace(Struct):
    """One thread's state. The cache of `embedding` holds weighted vectors."""

    embedding: EmbeddingWorkspace
    word_ngram_hashing: Hashing
    word_weights: F32  # (word_count,), or empty for weights of 1
    common_component: F32  # (padded_dim,): a unit vector, or zeros
    is_punctuation: U8  # by code point; empty if unknown tokens are not split
    word_vector: F32  # (padded_dim,)


@noinline
def _add_word(workspace: SentenceWorkspace, word: U8, word_id: int, out: F32) -> None:
    feature_count = sum_word(workspace.embedding, word, word_id, workspace.word_vector)
    weight = 1.0
    if 0 <= word_id < len(workspace.word_weights):
        weight = workspace.word_weights[word_id]
    add_scaled(out, workspace.word_vector, weight / max(feature_count, 1))


@noinline
def _skip_characters(is_punctuation: U8, token: U8, offset: int, skips_punctuation: int) -> int:
    """Return the end of the run of punctuation, or of other characters, from `offset`."""
    while offset < len(token):
        code_point, length = token[offset] + 0, 1
        if code_point >= 0x80:
            code_point, length = decode_utf8(token, offset)
        is_match = 0 <= code_point < len(is_punctuation) and is_punctuation[code_point] > 0
        if is_match != (skips_punctuation > 0):
            break
        offset += length
    return offset


@inline
def _add_unknown_token(workspace: SentenceWorkspace, token: U8, out: F32) -> None:
    """Add the token without its outer punctuation if that is a known word, as for `(e-mail)`.
    Otherwise add each run of characters between its punctuation."""
    table, index = workspace.is_punctuation, workspace.embedding.model.index
    start = end = offset = _skip_characters(table, token, 0, 1)
    while offset < len(token):
        end = _skip_characters(table, token, offset, 0)
        offset = _skip_characters(table, token, end, 1)
    word_id = find_word_id(index, token[start:end]) if start < end else -1
    while start < end:
        part_end = end if word_id >= 0 else _skip_characters(table, token, start, 0)
        part = token[start:part_end]
        _add_word(workspace, part, find_word_id(index, part), out)
        start = _skip_characters(table, token, part_end, 1)


@noinline
def _fill_cache_entry(workspace: SentenceWorkspace, token: U8, entry: int) -> None:
    model, total = workspace.embedding.model, workspace.embedding.cache_sums[entry]
    word_id, metadata = find_word_id(model.index, token), hash_token(token) << 32
    fill(total, 0)
    if is_label(model, token, word_id):
        metadata |= LABEL_FEATURE_COUNT & 0xFFFFFFFF
    elif word_id >= 0 or len(workspace.is_punctuation) == 0:
        _add_word(workspace, token, word_id, total)
    else:
        _add_unknown_token(workspace, token, total)
    set_cache_key(workspace.embedding.cache_keys[entry], token, metadata)


@inline
def _get_entry(workspace: SentenceWorkspace, word: U8, token: I64) -> int:
    """Return the cache entry of an enqueued token, filling it on a miss."""
    entry, is_hit = find_cache_entry(workspace.embedding, word, token)
    if not is_hit:
        _fill_cache_entry(workspace, word, entry)
    return entry


@noinline
def _add_int8_rows(workspace: SentenceWorkspace, text: U8, out: F32) -> None:
    """Add known words' rows directly, since they are a quarter of the size of cache entries."""
    embedding, model = workspace.embedding, workspace.embedding.model
    bounds, token = embedding.token_bounds, embedding.pending_tokens[0]
    rows, offset, count = embedding.word_ngram_buckets, 0, LOOKAHEAD
    while count == LOOKAHEAD:
        count, row_count = find_token_bounds(text, offset, LOOKAHEAD, bounds), 0
        for i in range(count):
            prefetch_word(model.index, text[bounds[2 * i] : bounds[2 * i + 1]])
        for i in range(count):
            offset = bounds[2 * i + 1]
            word = text[bounds[2 * i] : offset]
            if load_masked_u64(word, 0) == END_OF_LINE:
                continue
            word_id = find_word_id(model.index, word)
            if 0 <= word_id < model.word_count:
                rows[row_count], row_count = word_id, row_count + 1
                for column in range(0, model.word_rows.dim, CACHE_LINE):
                    prefetch(get_address(model.word_rows.int8_values[word_id]) + column)
            else:
                enqueue_token(embedding.cache_keys, embedding.cache_sums, word, token)
                add_scaled(out, embedding.cache_sums[_get_entry(workspace, word, token)], 1)
        sum_rows(embedding.partial_sum, model.word_rows, rows[:row_count])
        add_scaled(out, embedding.partial_sum, 1)


@noinline
def _add_cached_tokens(workspace: SentenceWorkspace, text: U8, out: F32) -> None:
    embedding, hashing = workspace.embedding, workspace.word_ngram_hashing
    buckets = embedding.word_ngram_buckets
    offset = token_count = bucket_count = 0
    pending_count = LOOKAHEAD
    while pending_count == LOOKAHEAD:
        pending_count, offset = enqueue_tokens(embedding, text, offset)
        for i in range(pending_count):
            token = embedding.pending_tokens[i]
            entry = _get_entry(workspace, text[token[0] : token[1]], token)
            add_scaled(out, embedding.cache_sums[entry], 1)
            metadata = embedding.cache_keys[entry, 3]
            if hashing.word_ngrams > 1 and metadata << 32 >> 32 != LABEL_FEATURE_COUNT:
                bucket_count += hash_word_ngrams(
                    hashing,
                    embedding.rolling_hashes,
                    token_count,
                    metadata >> 32,
                    buckets[bucket_count:],
                )
                token_count += 1
                if bucket_count + hashing.word_ngrams > BUCKET_BUFFER_SIZE:
                    add_buckets(embedding, buckets[:bucket_count], out)
                    bucket_count = 0
    if bucket_count:
        add_buckets(embedding, buckets[:bucket_count], out)


@noinline
def _pool_text(workspace: SentenceWorkspace, text: U8) -> None:
    """Set `workspace.embedding.vector` to the text's vector."""
    model, out = workspace.embedding.model, workspace.embedding.vector
    fill(out, 0)
    is_plain_sum = len(workspace.word_weights) == 0 and workspace.word_ngram_hashing.word_ngrams < 2
    if is_plain_sum and model.precomposed_words and len(model.word_rows.int8_values) > 0:
        _add_int8_rows(workspace, text, out)
    else:
        _add_cached_tokens(workspace, text, out)
    add_scaled(out, workspace.common_component, -dot(out, workspace.common_component))
    normalize_l2(out)


@kernel
def pool_one(workspace: SentenceWorkspace, text: U8) -> None:
    """Set `workspace.embedding.vector` to the vector of `text`, which includes its padding."""
    _pool_text(workspace, text[: len(text) - PADDING_BYTES])


@kernel
def pool_texts(workspace: SentenceWorkspace, texts: Spans, out: Matrix) -> None:
    """Set `out`, of shape (text_count, dim), to the texts' vectors."""
    for i in range(len(out)):
        _pool_text(workspace, get_span(texts, i))
        copy_unpadded(out[i], workspace.embedding.vector)
