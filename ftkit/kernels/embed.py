"""Vectors of words and texts, pooled from the rows of their features.

A word: the mean of its own row and its character n-grams' rows (Bojanowski et al. 2017).
A text, for word vectors: the mean of its words' unit vectors.
A text, for an embedding classifier: the mean of all rows, with word n-grams (Joulin et al. 2017).
A text, for a linear classifier: sum(tf * row) / sqrt(sum((tf * scale) ** 2)) over all features,
where tf is that of the feature's term, and a row includes its scale.
"""

import math

from ftkit.kernels.hash_table import find_word_id
from ftkit.kernels.native import (
    F32,
    I32,
    U8,
    Matrix,
    inline,
    kernel,
    noinline,
)
from ftkit.kernels.native.primitives import bitcast_to_float, get_address, prefetch
from ftkit.kernels.ngrams import (
    BUCKET_BUFFER_SIZE,
    hash_token,
    hash_word_ngrams,
    map_buckets_to_rows,
)
from ftkit.kernels.tables import add_sparse_rows
from ftkit.kernels.term_counts import MAX_TERM_COUNT, TERM_FREQUENCIES, count_term, reset_counter
from ftkit.kernels.token_cache import (
    LABEL_FEATURE_COUNT,
    LOOKAHEAD,
    EmbeddingWorkspace,
    add_buckets,
    add_weighted_word,
    enqueue_token,
    enqueue_tokens,
    get_cache_entry,
    prefetch_bucket,
    prefetch_missed_words,
    sum_word,
)
from ftkit.kernels.tokenizer import (
    PADDING_BYTES,
    Spans,
    get_span,
)
from ftkit.kernels.vector_ops import (
    add_scaled,
    copy_unpadded,
    fill,
    normalize_l2,
    set_scaled,
)
from ftkit.tasks import FeatureKind


@inline
def _enqueue_line(workspace: EmbeddingWorkspace, text: U8, offset: int) -> tuple[int, int, int]:
    """As `enqueue_tokens`, with a classifier's `</s>` after the text's last token. Returns the
    count of tokens from the text, the count with `</s>`, and the next offset."""
    count, offset = enqueue_tokens(workspace, text, offset)
    ends_line = workspace.model.is_supervised and count < LOOKAHEAD
    if ends_line:
        word, token = workspace.model.end_of_line, workspace.pending_tokens[count]
        enqueue_token(workspace.cache_keys, workspace.cache_sums, word, token)
    return count, count + ends_line, offset


@noinline
def _pool_mean(workspace: EmbeddingWorkspace, text: U8, out: F32) -> int:
    model, hashing, buckets = workspace.model, workspace.model.hashing, workspace.word_ngram_buckets
    offset = feature_count = token_count = bucket_count = 0
    word_count = LOOKAHEAD
    while word_count == LOOKAHEAD:
        word_count, pending_count, offset = _enqueue_line(workspace, text, offset)
        for i in range(pending_count):
            token = workspace.pending_tokens[i]
            word = text[token[0] : token[1]] if i < word_count else model.end_of_line
            entry = get_cache_entry(workspace, word, token)
            metadata = workspace.cache_keys[entry, 3]
            if metadata << 32 >> 32 == LABEL_FEATURE_COUNT:
                continue
            feature_count += metadata & 0xFFFFFFFF
            add_scaled(out, workspace.cache_sums[entry], 1)
            if hashing.word_ngrams > 1:
                bucket_count += hash_word_ngrams(
                    hashing,
                    workspace.rolling_hashes,
                    token_count,
                    metadata >> 32,
                    buckets[bucket_count:],
                )
                if bucket_count:
                    prefetch_bucket(workspace, buckets[bucket_count - 1])
                token_count += 1
                if bucket_count + hashing.word_ngrams > BUCKET_BUFFER_SIZE:
                    feature_count += add_buckets(workspace, buckets[:bucket_count], out)
                    bucket_count = 0
    if bucket_count:
        feature_count += add_buckets(workspace, buckets[:bucket_count], out)
    set_scaled(out, out, 1 / max(feature_count, 1))
    return feature_count


@noinline
def _add_counted_ngrams(workspace: EmbeddingWorkspace, out: F32) -> float:
    """Add the rows of the word n-grams in the counter to `out`, and return their squared norm."""
    model, counter, squared_norm = workspace.model, workspace.ngram_counter, 0.0
    for i in range(counter.size):  # in three loops, so that cache misses overlap
        row = counter.keys[i : i + 1]
        row[0] = row[0] if map_buckets_to_rows(model.hashing, row, 0) else -1
        prefetch(get_address(model.ngram_rows.sparse_offsets[max(row[0], 0) :]))
    for i in range(counter.size):
        start = model.ngram_rows.sparse_offsets[max(counter.keys[i], 0)]
        prefetch(get_address(model.ngram_rows.sparse_columns[start:]))
        prefetch(get_address(model.ngram_rows.sparse_codes[start:]))
    for i in range(counter.size):
        frequency, energy = (
            TERM_FREQUENCIES[counter.counts[i]],
            model.missing_energies[FeatureKind.WORD_NGRAM.value],
        )
        if counter.keys[i] >= 0:
            energy = add_sparse_rows(out, model.ngram_rows, counter.keys[i : i + 1], frequency)
        squared_norm += frequency * frequency * energy
    return squared_norm


@noinline
def _pool_weighted(workspace: EmbeddingWorkspace, text: U8, out: F32) -> int:
    """Each occurrence of a token adds the increase in its tf. If a text has more distinct terms
    than a counter holds, the counts start again."""
    model, hashing, buckets = workspace.model, workspace.model.hashing, workspace.word_ngram_buckets
    tokens, ngrams, max_token_count = (
        workspace.token_counter,
        workspace.ngram_counter,
        len(text) // 2 + 2,
    )
    reset_counter(tokens, max_token_count)
    reset_counter(ngrams, max_token_count * max(hashing.word_ngrams - 1, 0))
    workspace.rolling_hashes[0] = hash_token(model.end_of_line)  # marks the start of the text
    offset, token_count, word_count, squared_norm = 0, 1, LOOKAHEAD, 1e-30
    while word_count == LOOKAHEAD:
        word_count, pending_count, offset = _enqueue_line(workspace, text, offset)
        prefetch_missed_words(workspace, text, word_count)
        for i in range(pending_count):
            token = workspace.pending_tokens[i]
            word = text[token[0] : token[1]] if i < word_count else model.end_of_line
            entry = get_cache_entry(workspace, word, token)
            metadata = workspace.cache_keys[entry, 3]
            if metadata << 32 >> 32 == LABEL_FEATURE_COUNT:
                continue
            if max(tokens.size, ngrams.size) + hashing.word_ngrams >= len(ngrams.keys):
                squared_norm += _add_counted_ngrams(workspace, out)
                reset_counter(tokens, len(tokens.keys))
                reset_counter(ngrams, len(ngrams.keys))
            count = count_term(tokens, metadata >> 32)
            old, new = TERM_FREQUENCIES[count], TERM_FREQUENCIES[min(count + 1, MAX_TERM_COUNT)]
            squared_norm += (new * new - old * old) * bitcast_to_float(metadata)
            if len(workspace.cache_sums[entry]):
                add_scaled(out, workspace.cache_sums[entry], new - old)
            else:
                add_weighted_word(workspace, word, find_word_id(model.index, word), new - old, out)
            count = hash_word_ngrams(
                hashing, workspace.rolling_hashes, token_count, metadata >> 32, buckets
            )
            for j in range(count):
                prefetch_bucket(workspace, buckets[j])
                count_term(ngrams, buckets[j])
            token_count += 1
    squared_norm += _add_counted_ngrams(workspace, out)
    set_scaled(out, out, 1 / math.sqrt(squared_norm))
    return token_count


@inline
def embed_text(workspace: EmbeddingWorkspace, text: U8, out: F32) -> int:
    """Set `out` to a text's vector. Returns 0 if the text has no features."""
    fill(out, 0)
    if len(workspace.model.missing_energies):
        return _pool_weighted(workspace, text, out)
    return _pool_mean(workspace, text, out)


@inline
def _embed_word(workspace: EmbeddingWorkspace, word: U8, word_id: int) -> None:
    feature_count = sum_word(workspace, word, word_id, workspace.vector)
    set_scaled(workspace.vector, workspace.vector, 1 / max(feature_count, 1))


@kernel
def embed_one(workspace: EmbeddingWorkspace, text: U8, is_word: bool) -> None:
    """Set `workspace.vector` to the vector of a word or text. `text` includes its padding."""
    text = text[: len(text) - PADDING_BYTES]
    if is_word:
        _embed_word(workspace, text, find_word_id(workspace.model.index, text))
    else:
        embed_text(workspace, text, workspace.vector)


@kernel
def embed_texts(workspace: EmbeddingWorkspace, texts: Spans, out: Matrix) -> None:
    """Set `out`, of shape (text_count, dim), to the texts' vectors."""
    for i in range(len(out)):
        embed_text(workspace, get_span(texts, i), workspace.vector)
        copy_unpadded(out[i], workspace.vector)


@kernel
def embed_words(
    workspace: EmbeddingWorkspace, words: Spans, ids: I32, unit: bool, out: Matrix
) -> None:
    """Set `out` to the words' vectors, of norm 1 if `unit`. `ids` are the words' ids, or empty."""
    for i in range(len(out)):
        word = get_span(words, i)
        _embed_word(
            workspace, word, ids[i] if len(ids) else find_word_id(workspace.model.index, word)
        )
        if unit:
            normalize_l2(workspace.vector)
        copy_unpadded(out[i], workspace.vector)
