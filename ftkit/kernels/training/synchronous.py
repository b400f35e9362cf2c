"""Deterministic steps of the embedding models. A shard is one chunk, which the Hogwild kernel
trains on private copies of the output rows and of the word vectors."""

from collections.abc import Callable
from typing import Any

from ftkit.kernels.native import F32, I32, LANES, Struct, inline, kernel, noinline
from ftkit.kernels.native.primitives import load, mask_greater_equal, store, trailing_zeros
from ftkit.kernels.task_queue import TaskQueue, run_tasks
from ftkit.kernels.training.cbow import WindowBuffer, train_cbow
from ftkit.kernels.training.context_window import ChunkState
from ftkit.kernels.training.input_embeddings import (
    InputEmbeddings,
    adapt_sync_interval,
    get_word_rows,
)
from ftkit.kernels.training.merge import defer_copy, merge_copies, subtract_rows
from ftkit.kernels.training.minibatch import Minibatch
from ftkit.kernels.training.row_copies import redirect_to_copies
from ftkit.kernels.training.schedule import Schedule
from ftkit.kernels.training.skipgram import train_skipgram
from ftkit.kernels.training.supervised import (
    FeatureBuffer,
    SupervisedDataset,
    get_adagrad_step_size,
    train_supervised,
)
from ftkit.kernels.update_queue import (
    DELTA,
    ROW,
    UpdateQueue,
    allocate_delta,
    apply_updates,
    begin_shard,
    collect_updates,
    defer_update,
    get_scale,
    get_squared_norm,
    prefetch_update,
    publish_updates,
)
from ftkit.kernels.vector_ops import add_scaled, average_rows, dot, prefetch_row
from ftkit.tasks import Loss

_run_skipgram = inline(train_skipgram.function)
_run_cbow = inline(train_cbow.function)
_run_supervised = inline(train_supervised.function)


class ShardState(Struct):
    """What one thread needs in addition to its Hogwild state."""

    tasks: TaskQueue
    schedule: Schedule  # private; its range is one chunk
    negative_stride: int  # between consecutive chunks' offsets in the table of negatives
    output_updates: UpdateQueue


class WordState(Struct):
    """One thread's queues for the input layer of word vectors."""

    cache_updates: UpdateQueue  # the cached words' copies
    drift_updates: UpdateQueue  # into the cache, from syncs
    row_updates: UpdateQueue  # into the words' own and n-gram rows
    row_scales: F32  # shared: for each of `row_indices`, the factor of the word's delta
    uses_per_step: F32  # shared: each cached word's expected count, padded with 0
    uses_until_sync: F32  # shared: by cached word, padded with 1
    due_words: I32


@inline
def _train_chunk(
    state: ShardState, step: int, shard: int, run: Callable[..., Any], arguments: tuple[Any, ...]
) -> None:
    """Call `run` on the shard's chunk, and publish the changes of the output rows."""
    batch, chunk_index = arguments[0], step * state.tasks.shard_count + shard
    output, copies = batch.output, batch.output.copies
    state.schedule.next_chunk[0], state.schedule.end_chunk = chunk_index, chunk_index + 1
    copies.count = 0
    if output.loss == Loss.NS:
        offset_count = len(output.negatives) - output.negative_count + 1
        batch.negative_offset = chunk_index * state.negative_stride % offset_count
    elif output.loss != Loss.HS:  # every row is active, and its slot must equal its index
        for row in range(len(copies.matrix)):
            batch.active_rows[row] = row
        redirect_to_copies(copies, batch.active_rows[: len(copies.matrix)])
    run(state.schedule, *arguments)
    begin_shard(state.output_updates, shard)
    for slot in range(copies.count):
        defer_copy(copies, slot, state.output_updates)
    publish_updates(state.output_updates, shard)


@inline
def _defer_word_rows(inputs: InputEmbeddings, words: WordState, word: int) -> None:
    for entry in range(inputs.row_offsets[word], inputs.row_offsets[word + 1]):
        defer_update(words.row_updates, inputs.row_indices[entry], words.row_scales[entry], 0)


@inline
def _prefetch_sync(inputs: InputEmbeddings, word: int) -> None:
    rows = get_word_rows(inputs, word)
    prefetch_row(inputs.cached_means[word])
    prefetch_row(inputs.synced_means[word])
    for i in range(len(rows)):
        prefetch_row(inputs.matrix[rows[i]])


@noinline
def _defer_sync(inputs: InputEmbeddings, words: WordState, word: int) -> None:
    """Exchange the pending update and the drift of a cached word with its rows, at the merge."""
    synced, mean = inputs.synced_means[word], inputs.initial_means[0]
    pending, drift = allocate_delta(words.row_updates), allocate_delta(words.drift_updates)
    average_rows(mean, inputs.matrix, get_word_rows(inputs, word))
    subtract_rows(pending, inputs.cached_means[word], synced)
    squared_drift = subtract_rows(drift, mean, synced)
    add_scaled(synced, pending, 1)
    add_scaled(synced, drift, 1)
    _defer_word_rows(inputs, words, word)
    defer_update(words.drift_updates, word, 1, 0)
    adapt_sync_interval(inputs, word, squared_drift > inputs.drift_tolerance * dot(mean, mean))
    words.uses_until_sync[word] = inputs.sync_interval[word]


@noinline
def _publish_words(inputs: InputEmbeddings, words: WordState, shard: int, shard_count: int) -> None:
    """Publish the changes of the word vectors, and sync the due words among the shard's blocks."""
    copies, row_updates, drift_updates = inputs.copies, words.row_updates, words.drift_updates
    for queue in (words.cache_updates, row_updates, drift_updates):
        begin_shard(queue, shard)
    for slot in range(copies.count):
        if copies.rows[slot] < len(inputs.cached_means):
            defer_copy(copies, slot, words.cache_updates)
        else:
            delta = allocate_delta(row_updates)
            subtract_rows(delta, copies.matrix[slot], inputs.initial_means[slot])
            _defer_word_rows(inputs, words, copies.rows[slot])
    due_count = 0
    for block in range(shard * LANES, len(words.uses_per_step), shard_count * LANES):
        remaining_uses = load(words.uses_until_sync, block) - load(words.uses_per_step, block)
        store(words.uses_until_sync, block, remaining_uses)
        due_mask = mask_greater_equal(0, remaining_uses)
        while due_mask and due_count < len(words.due_words):  # the excess stays due
            words.due_words[due_count] = block + trailing_zeros(due_mask)
            due_mask, due_count = due_mask & (due_mask - 1), due_count + 1
    for i in range(due_count + 1):
        if i < due_count:
            _prefetch_sync(inputs, words.due_words[i])
        if i:
            _defer_sync(inputs, words, words.due_words[i - 1])
    for queue in (words.cache_updates, row_updates, drift_updates):
        publish_updates(queue, shard)


@inline
def _train_vector_shard(
    step: int,
    shard: int,
    state: ShardState,
    words: WordState,
    run: Callable[..., Any],
    arguments: tuple[Any, ...],
) -> None:
    inputs = arguments[1].inputs
    inputs.copies.count = 0
    _train_chunk(state, step, shard, run, arguments)
    _publish_words(inputs, words, shard, state.tasks.shard_count)


@inline
def _merge_vector_partition(
    partition: int,
    state: ShardState,
    words: WordState,
    run: Callable[..., Any],
    arguments: tuple[Any, ...],
) -> None:
    inputs = arguments[1].inputs
    merge_copies(arguments[0].output.copies, state.output_updates, partition)
    merge_copies(inputs.copies, words.cache_updates, partition)
    apply_updates(words.drift_updates, partition, inputs.cached_means)
    apply_updates(words.row_updates, partition, inputs.matrix)


@kernel
def train_skipgram_steps(
    state: ShardState, words: WordState, batch: Minibatch, chunk: ChunkState
) -> None:
    """Run one thread's tasks, as in `run_tasks`."""
    arguments = state, words, _run_skipgram, (batch, chunk)
    run_tasks(state.tasks, _train_vector_shard, _merge_vector_partition, arguments)


@kernel
def train_cbow_steps(
    state: ShardState, words: WordState, batch: Minibatch, chunk: ChunkState, window: WindowBuffer
) -> None:
    """Run one thread's tasks, as in `run_tasks`."""
    arguments = state, words, _run_cbow, (batch, chunk, window)
    run_tasks(state.tasks, _train_vector_shard, _merge_vector_partition, arguments)


@inline
def _train_supervised_shard(
    step: int,
    shard: int,
    state: ShardState,
    batch: Minibatch,
    dataset: SupervisedDataset,
    features: FeatureBuffer,
) -> None:
    """Input rows are not copied: most occur once in a shard, and most examples update none."""
    begin_shard(features.input_updates, shard)
    _train_chunk(state, step, shard, _run_supervised, (batch, dataset, features))
    publish_updates(features.input_updates, shard)


@inline
def _merge_supervised_partition(
    partition: int,
    state: ShardState,
    batch: Minibatch,
    dataset: SupervisedDataset,
    features: FeatureBuffer,
) -> None:
    merge_copies(batch.output.copies, state.output_updates, partition)
    queue, accumulator = features.input_updates, dataset.adagrad_accumulator
    updates = collect_updates(queue, partition)
    for i in range(len(updates)):
        prefetch_update(queue, updates, i, dataset.matrix)
        row, step_size = updates[i, ROW], get_scale(updates[i])
        if len(accumulator):
            squared_norm = get_squared_norm(updates[i])
            step_size = get_adagrad_step_size(accumulator, row, step_size, squared_norm)
        elif len(dataset.row_step_scales):
            step_size *= dataset.row_step_scales[row]
        add_scaled(dataset.matrix[row], queue.deltas[updates[i, DELTA]], step_size)


@kernel
def train_supervised_steps(
    state: ShardState, batch: Minibatch, dataset: SupervisedDataset, features: FeatureBuffer
) -> None:
    """Run one thread's tasks, as in `run_tasks`."""
    arguments = state, batch, dataset, features
    run_tasks(state.tasks, _train_supervised_shard, _merge_supervised_partition, arguments)
