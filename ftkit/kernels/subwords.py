"""Single lookups in fastText's input matrix, whose rows are the words and then the n-grams."""

from ftkit.kernels.hash_table import find_word_id
from ftkit.kernels.native import F32, I32, I64, U8, Struct, inline, kernel
from ftkit.kernels.native.primitives import modulo_unsigned
from ftkit.kernels.ngrams import hash_token, is_utf8_continuation, map_buckets_to_rows
from ftkit.kernels.tables import sum_rows
from ftkit.kernels.token_cache import EmbeddingModel
from ftkit.kernels.tokenizer import PADDING_BYTES, UINT32_MASK, is_end_of_line, write_bytes
from ftkit.kernels.vector_ops import fill


class SubwordBuffer(Struct):
    """One thread's output buffers."""

    model: EmbeddingModel
    row: I32
    vector: F32
    names: U8
    rows: I64
    count: int  # of rows
    size: int  # of names, in bytes


@inline
def _find_ngram_row(buffer: SubwordBuffer, ngram: U8) -> int:
    model = buffer.model
    bucket = modulo_unsigned(hash_token(ngram) & UINT32_MASK, model.hashing.bucket_count)
    if not model.is_pruned:
        return model.word_count + bucket
    buffer.row[0] = bucket
    return buffer.row[0] if map_buckets_to_rows(model.hashing, buffer.row, model.word_count) else -1


@kernel
def find_ngram(buffer: SubwordBuffer, ngram: U8) -> int:
    """Return the row of `ngram`, which needs no padding, or -1."""
    return _find_ngram_row(buffer, ngram) if buffer.model.hashing.bucket_count else -1


@inline
def _append_entry(buffer: SubwordBuffer, name: U8, row: int, separator: int) -> None:
    if row < 0:
        return
    size = buffer.size + len(name) + 1
    if size + PADDING_BYTES <= len(buffer.names):  # then `rows` has capacity too
        buffer.names[write_bytes(buffer.names, buffer.size, name)] = separator
        buffer.rows[buffer.count] = row
    buffer.count, buffer.size = buffer.count + 1, size


@kernel
def list_subwords(buffer: SubwordBuffer, text: U8, separator: int) -> int:
    """List a word, if it is known, and its n-grams that have rows. `separator` ends each name.

    `text` is `<word>` and its padding. Returns the size of the names, even if they do not fit.
    """
    model, delimited = buffer.model, text[: len(text) - PADDING_BYTES]
    word, hashing = delimited[1 : len(delimited) - 1], model.hashing
    word_id = find_word_id(model.index, word)
    buffer.count = buffer.size = 0
    _append_entry(buffer, word, word_id if word_id < model.word_count else -1, separator)
    if is_end_of_line(word) or (model.precomposed_words and buffer.count):
        return buffer.size
    for start in range(len(delimited) - 1):
        end, length = start, 0
        while (
            end < len(delimited)
            and length < hashing.maxn
            and not is_utf8_continuation(delimited, start)
        ):
            end, length = end + 1, length + 1
            while is_utf8_continuation(delimited, end):
                end += 1
            if length >= hashing.minn and (length > 1 or start > 0):
                _append_entry(
                    buffer,
                    delimited[start:end],
                    _find_ngram_row(buffer, delimited[start:end]),
                    separator,
                )
    return buffer.size


@kernel
def read_input_row(buffer: SubwordBuffer, row: int) -> None:
    """Set `buffer.vector` to a row. A bucket with no stored row gives zeros."""
    model, ids = buffer.model, buffer.row
    ids[0] = row if row < model.word_count else row - model.word_count
    if row < model.word_count:
        sum_rows(buffer.vector, model.word_rows, ids)
    elif model.is_pruned or map_buckets_to_rows(model.hashing, ids, 0):
        sum_rows(buffer.vector, model.ngram_rows, ids)
    else:
        fill(buffer.vector, 0)
