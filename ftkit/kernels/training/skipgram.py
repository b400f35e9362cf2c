"""Skipgram (Mikolov et al., 2013): each center word predicts the words of its context.

A minibatch omits the pairs whose target is more than `context_margin` outside its centers. The
minibatches then start at a random offset, and `context_weights` divides a pair's weight by its
probability of being kept, so the gradient is unbiased.
"""

from ftkit.kernels.native import inline, kernel
from ftkit.kernels.native.primitives import splat, store
from ftkit.kernels.prefetch import drain_prefetch_queue
from ftkit.kernels.rng import extract_random_bits, hash_counter
from ftkit.kernels.training.context_window import (
    ChunkState,
    count_repeated_centers,
    get_context_weights,
    prefetch_next_minibatch,
    subsample_chunk,
)
from ftkit.kernels.training.input_embeddings import read_word, update_word
from ftkit.kernels.training.minibatch import Minibatch
from ftkit.kernels.training.output_update import update_output_layer
from ftkit.kernels.training.schedule import Schedule, claim_next_chunk, get_learning_rate


@inline
def _train_minibatch(
    chunk: ChunkState, batch: Minibatch, start: int, end: int, count: int, learning_rate: float
) -> None:
    """Train on the centers from position `start` to `end` of the `count` sampled words."""
    centers = chunk.sampled_ids[start:end]
    for lane in range(len(centers)):
        read_word(chunk.inputs, chunk.uses_until_sync, centers[lane], batch.hidden[lane])

    context_start = max(start - chunk.context_margin, 0)
    context_end = min(end + chunk.context_margin, count)
    total = splat(0)
    for position in range(context_start, context_end):
        weights = get_context_weights(chunk, chunk.context_weights, start, end, position)
        batch.targets[position - context_start] = chunk.sampled_ids[position]
        store(batch.target_weights[position - context_start], 0, weights)
        total += weights
    store(batch.example_weights, 0, total)

    prefetch_next_minibatch(chunk, batch, end, context_end, count)
    count_repeated_centers(chunk, batch, start, end)
    update_output_layer(batch, context_end - context_start, learning_rate)
    for lane in range(len(centers)):
        update_word(chunk.inputs, centers[lane], batch.gradient[lane], learning_rate)
    drain_prefetch_queue(batch.prefetch_queue)


@kernel
def train_skipgram(schedule: Schedule, batch: Minibatch, chunk: ChunkState) -> None:
    """Run one thread: train on chunks until `schedule` ends."""
    chunk_index = claim_next_chunk(schedule)
    while chunk_index >= 0:
        count = subsample_chunk(chunk, schedule, chunk_index, batch)
        offset = 0
        if count and chunk.context_margin < chunk.window_size:
            offset = extract_random_bits(hash_counter(~schedule.seed, ~chunk_index)) % batch.size
        for first in range(-offset, count, batch.size):
            start, end = max(first, 0), min(first + batch.size, count)
            learning_rate = get_learning_rate(schedule, chunk_index, start / count)
            _train_minibatch(chunk, batch, start, end, count, learning_rate)
        batch.completed_chunks += 1
        chunk_index = claim_next_chunk(schedule)
