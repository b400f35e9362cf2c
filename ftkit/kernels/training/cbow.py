"""CBOW (Mikolov et al., 2013): the mean of the context words' rows predicts the center word.

For the words in the window, both directions are banded matrix products:

    hidden = mean_weights.T @ vectors
    pending_gradients += gradient_weights @ gradient
"""

from ftkit.kernels.matmul import accumulate_matmul, accumulate_transposed_matmul
from ftkit.kernels.native import F32, I32, Matrix, Struct, inline, kernel
from ftkit.kernels.native.primitives import load, maximum, minimum, splat, store
from ftkit.kernels.prefetch import drain_prefetch_queue
from ftkit.kernels.training.context_window import (
    ChunkState,
    count_repeated_centers,
    get_context_weights,
    prefetch_next_minibatch,
    subsample_chunk,
)
from ftkit.kernels.training.input_embeddings import get_word_rows, read_word, update_word
from ftkit.kernels.training.minibatch import Minibatch
from ftkit.kernels.training.output_update import update_output_layer
from ftkit.kernels.training.schedule import Schedule, claim_next_chunk, get_learning_rate
from ftkit.kernels.vector_ops import fill


class WindowBuffer(Struct):
    """A ring buffer of the words at positions `start` to `end`. Each is read once when it is
    loaded, and updated once when it is flushed. The capacity is a power of 2."""

    slots: I32  # arange(2 * capacity) % capacity
    averaging_weights: F32  # by distance: a word's expected weight in the mean of a window
    vectors: Matrix  # (capacity, padded_dim), by slot
    pending_gradients: Matrix  # (capacity, padded_dim), by slot
    gradient_weights: Matrix  # (capacity, LANES), by position - start and center
    mean_weights: Matrix  # same shape; each column sums to 1, or to 0 without context
    start: int
    end: int


@inline
def _load_words(chunk: ChunkState, window: WindowBuffer, end: int) -> None:
    for position in range(window.end, end):
        word, slot = chunk.sampled_ids[position], position & (len(window.vectors) - 1)
        read_word(chunk.inputs, chunk.uses_until_sync, word, window.vectors[slot])
        fill(window.pending_gradients[slot], 0)
    window.end = end


@inline
def _flush_words(chunk: ChunkState, window: WindowBuffer, end: int, learning_rate: float) -> None:
    for position in range(window.start, end):
        word, slot = chunk.sampled_ids[position], position & (len(window.vectors) - 1)
        update_word(chunk.inputs, word, window.pending_gradients[slot], learning_rate)
    window.start = max(window.start, end)


@inline
def _compute_window_weights(
    chunk: ChunkState, batch: Minibatch, window: WindowBuffer, start: int, end: int
) -> None:
    """Weight each word in the mean by its number of rows. A center without context has weight 0."""
    total = splat(0)
    for i in range(window.end - window.start):
        position = window.start + i
        weights = get_context_weights(chunk, chunk.context_weights, start, end, position)
        store(window.gradient_weights[i], 0, weights)
        weights = get_context_weights(chunk, window.averaging_weights, start, end, position)
        weights *= len(get_word_rows(chunk.inputs, chunk.sampled_ids[position]))
        store(window.mean_weights[i], 0, weights)
        total += weights
    store(batch.example_weights, 0, minimum(total, 1))
    normalizer = 1 / maximum(total, 1)
    for i in range(window.end - window.start):
        store(window.mean_weights[i], 0, load(window.mean_weights[i], 0) * normalizer)


@inline
def _train_minibatch(
    chunk: ChunkState,
    batch: Minibatch,
    window: WindowBuffer,
    start: int,
    count: int,
    learning_rate: float,
) -> None:
    """Train on `batch.size` centers from position `start` of the `count` sampled words."""
    end, radius = min(start + batch.size, count), chunk.window_size
    _load_words(chunk, window, min(end + radius, count))
    _compute_window_weights(chunk, batch, window, start, end)
    for lane in range(end - start):
        fill(batch.hidden[lane], 0)
        fill(batch.target_weights[lane], 0)
        batch.targets[lane] = chunk.sampled_ids[start + lane]
        batch.target_weights[lane, lane] = batch.example_weights[lane]

    first_slot = window.start & (len(window.vectors) - 1)
    slots = window.slots[first_slot : first_slot + window.end - window.start]
    lanes, queue = batch.identity_indices[: end - start], batch.prefetch_queue
    prefetch_next_minibatch(chunk, batch, window.end, end, count)
    center_offset = start - window.start
    band = center_offset - radius, center_offset + radius
    accumulate_transposed_matmul(
        batch.hidden, lanes, window.mean_weights, window.vectors, slots, queue, band
    )
    count_repeated_centers(chunk, batch, start, end)
    update_output_layer(batch, end - start, learning_rate)
    band = -center_offset - radius, radius - center_offset
    accumulate_matmul(
        window.pending_gradients, slots, window.gradient_weights, batch.gradient, lanes, queue, band
    )
    _flush_words(chunk, window, end - radius if end < count else count, learning_rate)
    drain_prefetch_queue(queue)


@kernel
def train_cbow(
    schedule: Schedule, batch: Minibatch, chunk: ChunkState, window: WindowBuffer
) -> None:
    """Run one thread: train on chunks until `schedule` ends."""
    chunk_index = claim_next_chunk(schedule)
    while chunk_index >= 0:
        count = subsample_chunk(chunk, schedule, chunk_index, batch)
        window.start = window.end = 0
        for start in range(0, count, batch.size):
            learning_rate = get_learning_rate(schedule, chunk_index, start / count)
            _train_minibatch(chunk, batch, window, start, count, learning_rate)
        batch.completed_chunks += 1
        chunk_index = claim_next_chunk(schedule)
