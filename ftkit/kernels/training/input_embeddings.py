"""The input layer of word vectors, with a write-back cache of the frequent words' vectors.

A word's vector is the mean of its own row and its character n-grams' rows (Bojanowski et al.,
2017). Reading and writing about 20 rows per token would cost more than the arithmetic. A step adds
the same vector to each row, and so to their mean; a frequent word is therefore updated in the
cache, and synchronized with its rows every few uses.

Words that share n-grams oscillate if they correct the same error from stale values, so the sync
interval adapts: additive increase, and multiplicative decrease after excess drift.
"""

from ftkit.kernels.native import F32, I32, I64, LANES, U8, Matrix, Struct, inline, kernel, noinline
from ftkit.kernels.native.primitives import get_address, lane_sum, load, prefetch, splat, store
from ftkit.kernels.prefetch import PrefetchQueue, enqueue_prefetch
from ftkit.kernels.training.row_copies import RowCopies, assign_slot
from ftkit.kernels.vector_ops import add_scaled, add_to_rows, average_rows, prefetch_row, set_scaled


class InputEmbeddings(Struct):
    """The input layer, shared by all threads. Words below `len(cached_means)` are cached."""

    matrix: Matrix  # (word_count + ngram_row_count, padded_dim)
    row_offsets: I64  # CSR: word w has `row_indices[row_offsets[w] : row_offsets[w + 1]]`
    row_indices: I32
    update_scale: F32  # sum(k) / sum(k^2), where k counts the word's uses of each distinct row
    cached_means: Matrix  # (cached_word_count, padded_dim)
    synced_means: Matrix  # `cached_means` at the last sync; the difference is the pending update
    sync_interval: U8  # uses between syncs; halved after excess drift, otherwise raised by 1
    max_sync_interval: U8
    drift_tolerance: float  # drift is excessive if |drift|^2 > drift_tolerance * |mean|^2
    # In a deterministic step each thread has its own layer, and trains copies of the vectors.
    copies: RowCopies
    initial_means: Matrix  # by slot: an uncached word's vector at the time of the copy


@inline
def get_word_rows(inputs: InputEmbeddings, word: int) -> I32:
    return inputs.row_indices[inputs.row_offsets[word] : inputs.row_offsets[word + 1]]


@inline
def adapt_sync_interval(inputs: InputEmbeddings, word: int, has_excess_drift: bool) -> None:
    interval = inputs.sync_interval[word]
    if has_excess_drift:
        inputs.sync_interval[word] = (interval + 1) >> 1
    elif interval < inputs.max_sync_interval[word]:
        inputs.sync_interval[word] = interval + 1


@noinline
def _sync_word(inputs: InputEmbeddings, word: int, scratch: F32) -> None:
    """Write back the pending update, then add the drift: other words' updates of the same rows."""
    cached, synced = inputs.cached_means[word], inputs.synced_means[word]
    for offset in range(0, len(cached), LANES):
        mean = load(cached, offset)
        store(scratch, offset, (mean - load(synced, offset)) * inputs.update_scale[word])
        store(synced, offset, mean)  # immediately, so that no other thread writes it back again
    add_to_rows(inputs.matrix, get_word_rows(inputs, word), scratch)
    average_rows(scratch, inputs.matrix, get_word_rows(inputs, word))
    excess_drift = splat(0)
    for offset in range(0, len(cached), LANES):
        mean = load(scratch, offset)
        drift = mean - load(synced, offset)
        store(cached, offset, load(cached, offset) + drift)
        store(synced, offset, mean)
        excess_drift += drift * drift - mean * mean * inputs.drift_tolerance
    adapt_sync_interval(inputs, word, lane_sum(excess_drift) > 0)


@noinline
def _read_copy(inputs: InputEmbeddings, word: int, out: F32) -> None:
    slot, is_new = assign_slot(inputs.copies, word)
    vector = inputs.copies.matrix[slot]
    if is_new and word < len(inputs.cached_means):
        set_scaled(vector, inputs.cached_means[word], 1)
    elif is_new:
        average_rows(vector, inputs.matrix, get_word_rows(inputs, word))
        set_scaled(inputs.initial_means[slot], vector, 1)
    set_scaled(out, vector, 1)


@inline
def read_word(inputs: InputEmbeddings, uses_until_sync: U8, word: int, out: F32) -> None:
    """Write the word's vector to `out`. `uses_until_sync` is private to the thread."""
    if len(inputs.copies.matrix):
        _read_copy(inputs, word, out)
        return
    if word >= len(inputs.cached_means):
        average_rows(out, inputs.matrix, get_word_rows(inputs, word))
        return
    uses_until_sync[word] -= 1
    if uses_until_sync[word] == 0:
        _sync_word(inputs, word, out)
        uses_until_sync[word] = inputs.sync_interval[word]
    set_scaled(out, inputs.cached_means[word], 1)


@inline
def update_word(inputs: InputEmbeddings, word: int, gradient: F32, learning_rate: float) -> None:
    """Add `learning_rate * gradient` to the word's vector. May overwrite `gradient`."""
    if len(inputs.copies.matrix):
        add_scaled(inputs.copies.matrix[inputs.copies.slots[word]], gradient, learning_rate)
    elif word < len(inputs.cached_means):
        add_scaled(inputs.cached_means[word], gradient, learning_rate)
    else:
        set_scaled(gradient, gradient, learning_rate * inputs.update_scale[word])
        add_to_rows(inputs.matrix, get_word_rows(inputs, word), gradient)


@inline
def enqueue_word_prefetch(
    inputs: InputEmbeddings, uses_until_sync: U8, word: int, queue: PrefetchQueue
) -> None:
    """Queue the rows that the word's next `read_word` will access."""
    if word < len(inputs.cached_means):
        enqueue_prefetch(queue, inputs.cached_means[word])
        if uses_until_sync[word] > 1:
            return
        enqueue_prefetch(queue, inputs.synced_means[word])
    prefetch(get_address(inputs.update_scale[word:]))
    rows = get_word_rows(inputs, word)
    for i in range(len(rows)):
        enqueue_prefetch(queue, inputs.matrix[rows[i]])


@inline
def prefetch_row_indices(
    inputs: InputEmbeddings, uses_until_sync: U8, near_words: I32, far_words: I32
) -> None:
    """Prefetch for `enqueue_word_prefetch`: the `row_offsets` of `far_words`, and the
    `row_indices` of the `near_words` that are uncached or about to sync."""
    for i in range(len(far_words)):
        prefetch(get_address(inputs.row_offsets[far_words[i] :]))
    for i in range(len(near_words)):
        if near_words[i] >= len(uses_until_sync) or uses_until_sync[near_words[i]] <= 2:
            prefetch_row(get_word_rows(inputs, near_words[i]))


@kernel
def compute_update_scales(inputs: InputEmbeddings, row_counts: I32) -> None:
    """Set `update_scale`. A row that occurs k times in a word, as in `--------`, is updated k times
    and has weight k in the mean. `row_counts` is scratch, with a zero for each row."""
    for word in range(len(inputs.update_scale)):
        rows, sum_of_squares = get_word_rows(inputs, word), 0
        for i in range(len(rows)):
            sum_of_squares += 2 * row_counts[rows[i]] + 1
            row_counts[rows[i]] += 1
        for i in range(len(rows)):
            row_counts[rows[i]] = 0
        inputs.update_scale[word] = len(rows) / sum_of_squares


@kernel
def sync_all_words(inputs: InputEmbeddings, scratch: F32) -> None:
    for word in range(len(inputs.cached_means)):
        _sync_word(inputs, word, scratch)
