"""The classifier of Joulin et al. (2016): the mean of an example's input rows predicts a label."""

import math

from ftkit.kernels.native import F32, I32, I64, LANES, U8, Matrix, Struct, inline, kernel, noinline
from ftkit.kernels.native.primitives import get_address, load, prefetch, store
from ftkit.kernels.ngrams import Hashing, hash_word_ngrams, map_buckets_to_rows
from ftkit.kernels.prefetch import drain_prefetch_queue
from ftkit.kernels.rng import RANDOM_RANGE, extract_random_bits, hash_counter, step_lcg
from ftkit.kernels.training.minibatch import Minibatch
from ftkit.kernels.training.output_update import update_output_layer
from ftkit.kernels.training.schedule import (
    Schedule,
    claim_next_chunk,
    get_learning_rate,
    permute_for_epoch,
)
from ftkit.kernels.update_queue import UpdateQueue, allocate_delta, defer_update
from ftkit.kernels.vector_ops import (
    add_scaled,
    add_to_rows,
    average_rows,
    dot,
    fill,
    prefetch_row,
    set_scaled,
)
from ftkit.tasks import Loss

EXAMPLE_SAMPLING_THRESHOLD = 0.05  # an example with this error norm always updates its input rows


class SupervisedDataset(Struct):
    """The examples and the input layer, shared by all threads."""

    ids: I32  # example i is `ids[starts[i] : ends[i]]`
    starts: I64
    ends: I64
    chunk_size: int  # in examples
    word_count: int  # token ids from here on are the labels, then the words below minCount
    token_hashes: I32  # for word n-grams
    row_offsets: I64  # CSR: token t has `row_indices[row_offsets[t] : row_offsets[t + 1]]`
    row_indices: I32  # padded with LANES elements
    hashing: Hashing
    label_weights: F32  # (label_count,) the weight of an example; all 1 under one-vs-all
    dropout: float  # the probability that a step omits a feature
    matrix: Matrix  # (word_count + ngram_row_count, padded_dim)
    update_thresholds: U8  # 255 * P(an example updates the row); empty if that is 1 for all rows
    row_step_scales: F32  # SGD's factor for each row's step size; empty if all are 1
    adagrad_accumulator: F32  # each row's sum of squared gradient norms; empty for SGD


class FeatureBuffer(Struct):
    """One thread's scratch space: the input rows of the examples in its minibatch."""

    rows: I32  # CSR: lane i has `rows[lane_offsets[i] : lane_offsets[i + 1]]`
    lane_offsets: I64
    word_ngrams: I32
    rolling_hashes: I64
    example_ids: I64  # (chunk_size,)
    max_row_count: int  # a minibatch ends here, so that its rows are still in cache for the update
    rng_state: int
    input_updates: UpdateQueue  # a deterministic step defers them


@inline
def _add_target(
    dataset: SupervisedDataset, batch: Minibatch, lane: int, start: int, end: int, label: int
) -> int:
    """Append `label` to the lane's `batch.targets[start:end]` if absent. Return the new `end`."""
    for i in range(start, end):
        if batch.targets[i] == label:
            return end
    batch.targets[end] = label
    fill(batch.target_weights[end], 0)
    batch.target_weights[end, lane] = dataset.label_weights[label]
    return end + 1


@inline
def _sample_integer(features: FeatureBuffer) -> int:
    """Return a uniform sample from `range(RANDOM_RANGE)`."""
    features.rng_state = step_lcg(features.rng_state)
    return extract_random_bits(features.rng_state)


@inline
def _select_targets(
    batch: Minibatch, features: FeatureBuffer, lane: int, start: int, end: int
) -> int:
    """Keep a uniform sample of one of the lane's `batch.targets[start:end]`, or all of them under
    one-vs-all, and set the example's weight. Return the new `end`."""
    if batch.output.loss != Loss.OVA:
        index, end = start + _sample_integer(features) * (end - start) // RANDOM_RANGE, start + 1
        batch.targets[start] = batch.targets[index]
        batch.target_weights[start, lane] = batch.target_weights[index, lane]
    batch.example_weights[lane] = batch.target_weights[start, lane]
    return end


@inline
def _apply_dropout(features: FeatureBuffer, rows: I32, dropout: float) -> int:
    """Compact `rows`, omitting each with probability `dropout`. Return the number kept."""
    threshold, kept_count = int(dropout * RANDOM_RANGE), 0
    for i in range(len(rows)):
        rows[kept_count] = rows[i]
        kept_count += _sample_integer(features) >= threshold
    return kept_count


@inline
def _get_tokens(dataset: SupervisedDataset, example_id: int) -> I32:
    return dataset.ids[dataset.starts[example_id] : dataset.ends[example_id]]


@noinline
def _prefetch_examples(dataset: SupervisedDataset, example_ids: I64) -> None:
    """Prefetch a chain of dependent loads: the tokens 6 examples ahead, `row_offsets` 3 ahead and
    `row_indices` 1 ahead."""
    last, offsets = len(example_ids) - 1, dataset.row_offsets
    prefetch_row(_get_tokens(dataset, example_ids[min(6, last)]))
    if dataset.hashing.maxn:
        far_tokens = _get_tokens(dataset, example_ids[min(3, last)])
        near_tokens = _get_tokens(dataset, example_ids[min(1, last)])
        for i in range(len(far_tokens)):
            prefetch(get_address(offsets[far_tokens[i] :]))
        for i in range(len(near_tokens)):
            prefetch_row(dataset.row_indices[offsets[near_tokens[i]] : offsets[near_tokens[i] + 1]])


@inline
def _copy_token_rows(dataset: SupervisedDataset, token: int, out: I32) -> int:
    """Write the token's input rows and return their number. Overwrites up to LANES more."""
    if dataset.hashing.maxn == 0:
        out[0] = token
        return int(token < dataset.word_count)
    rows = dataset.row_indices[dataset.row_offsets[token] : dataset.row_offsets[token + 1]]
    for offset in range(0, len(rows), LANES):
        store(out, offset, load(rows, offset))
    return len(rows)


@noinline
def _read_example(
    dataset: SupervisedDataset,
    batch: Minibatch,
    features: FeatureBuffer,
    example_id: int,
    lane: int,
    target_count: int,
) -> int:
    """Load an example's rows and targets into `lane`. Return the new `target_count`."""
    tokens = _get_tokens(dataset, example_id)
    out, first_target = features.rows[features.lane_offsets[lane] :], target_count
    hashing, word_count, label_count = (
        dataset.hashing,
        dataset.word_count,
        len(dataset.label_weights),
    )
    row_count = position = ngram_count = 0
    for i in range(len(tokens)):
        token, label = tokens[i], tokens[i] - word_count
        if 0 <= label < label_count:
            target_count = _add_target(dataset, batch, lane, first_target, target_count, label)
            continue
        row_count += _copy_token_rows(dataset, token, out[row_count:])
        if hashing.word_ngrams > 1:
            buckets = features.word_ngrams[ngram_count:]
            ngram_count += hash_word_ngrams(
                hashing, features.rolling_hashes, position, dataset.token_hashes[token], buckets
            )
            position += 1
    for i in range(ngram_count):
        prefetch(get_address(hashing.rank_bitmap) + 8 * (features.word_ngrams[i] >> 5))
    for i in range(map_buckets_to_rows(hashing, features.word_ngrams[:ngram_count], word_count)):
        out[row_count] = features.word_ngrams[i]
        row_count += 1
    if dataset.dropout:
        row_count = _apply_dropout(features, out[:row_count], dataset.dropout)
    features.lane_offsets[lane + 1] = features.lane_offsets[lane] + row_count
    if row_count == 0:
        return first_target
    for i in range(row_count):
        prefetch(get_address(dataset.matrix[out[i]]))
    return _select_targets(batch, features, lane, first_target, target_count)


@inline
def _subsample_contended_rows(
    dataset: SupervisedDataset, features: FeatureBuffer, rows: I32
) -> I32:
    """Compact `rows` to those that this example updates, according to `update_thresholds`."""
    thresholds, kept_count = dataset.update_thresholds, 0
    if len(thresholds) == 0:
        return rows
    uniform_sample = _sample_integer(features) * 255 // RANDOM_RANGE
    for i in range(len(rows)):
        rows[kept_count] = rows[i]
        kept_count += uniform_sample < thresholds[rows[i]]
    return rows[:kept_count]


@inline
def get_adagrad_step_size(
    accumulator: F32, row: int, learning_rate: float, squared_norm: float
) -> float:
    """Add a gradient's `squared_norm` to the row's accumulator, and return its step size."""
    total = accumulator[row] = accumulator[row] + squared_norm
    return learning_rate / math.sqrt(total)


@noinline
def _defer_input_update(queue: UpdateQueue, rows: I32, gradient: F32, learning_rate: float) -> None:
    set_scaled(allocate_delta(queue), gradient, 1)
    squared_norm = dot(gradient, gradient)
    for i in range(len(rows)):
        defer_update(queue, rows[i], learning_rate, squared_norm)


@inline
def _update_input_rows(
    dataset: SupervisedDataset, rows: I32, gradient: F32, learning_rate: float
) -> None:
    """Add `step_size * gradient` to each of `rows`. May overwrite `gradient`."""
    matrix, accumulator = dataset.matrix, dataset.adagrad_accumulator
    if len(accumulator):
        squared_norm = dot(gradient, gradient)
        for i in range(len(rows)):
            step_size = get_adagrad_step_size(accumulator, rows[i], learning_rate, squared_norm)
            add_scaled(matrix[rows[i]], gradient, step_size)
    elif len(dataset.row_step_scales):
        for i in range(len(rows)):
            add_scaled(matrix[rows[i]], gradient, learning_rate * dataset.row_step_scales[rows[i]])
    else:
        set_scaled(gradient, gradient, learning_rate)
        add_to_rows(matrix, rows, gradient)


@inline
def _get_lane_rows(features: FeatureBuffer, lane: int) -> I32:
    return features.rows[features.lane_offsets[lane] : features.lane_offsets[lane + 1]]


@inline
def _train_minibatch(
    dataset: SupervisedDataset,
    batch: Minibatch,
    features: FeatureBuffer,
    example_ids: I64,
    max_lane_count: int,
    learning_rate: float,
) -> int:
    """Train on the prefix of `example_ids` that fills one minibatch, and return its length.

    An example updates its input rows with probability p = min(|errors| /
    EXAMPLE_SAMPLING_THRESHOLD, 1), scaled by 1 / p, so the gradient is unbiased.
    """
    read_count = lane_count = target_count = 0
    offsets = features.lane_offsets
    fill(batch.example_weights, 0)
    while (
        read_count < len(example_ids)
        and lane_count < max_lane_count
        and offsets[lane_count] < features.max_row_count
    ):
        _prefetch_examples(dataset, example_ids[read_count:])
        target_count = _read_example(
            dataset, batch, features, example_ids[read_count], lane_count, target_count
        )
        lane_count += offsets[lane_count + 1] > offsets[lane_count]
        read_count += 1
    for lane in range(lane_count):
        average_rows(batch.hidden[lane], dataset.matrix, _get_lane_rows(features, lane))
        batch.input_step_scales[lane] = 1 / len(_get_lane_rows(features, lane))
    update_output_layer(batch, target_count, learning_rate)
    drain_prefetch_queue(batch.prefetch_queue)
    for lane in range(lane_count):
        probability = min(math.sqrt(batch.squared_errors[lane]) / EXAMPLE_SAMPLING_THRESHOLD, 1)
        if _sample_integer(features) < probability * RANDOM_RANGE - 1:
            gradient = batch.gradient[lane]
            set_scaled(gradient, gradient, batch.input_step_scales[lane] / probability)
            rows = _subsample_contended_rows(dataset, features, _get_lane_rows(features, lane))
            if len(features.input_updates.pending):
                _defer_input_update(features.input_updates, rows, gradient, learning_rate)
            else:
                _update_input_rows(dataset, rows, gradient, learning_rate)
    return read_count


@kernel
def read_example_rows(
    batch: Minibatch, dataset: SupervisedDataset, features: FeatureBuffer, example_id: int
) -> int:
    """Write an example's input rows to the start of `features.rows`, and return their number."""
    _read_example(dataset, batch, features, example_id, 0, 0)
    return features.lane_offsets[1]


@kernel
def train_supervised(
    schedule: Schedule, batch: Minibatch, dataset: SupervisedDataset, features: FeatureBuffer
) -> None:
    """Run one thread: train on chunks of the epoch's permutation until `schedule` ends."""
    example_count = len(dataset.starts)
    chunk_index = claim_next_chunk(schedule)
    while chunk_index >= 0:
        start = chunk_index % schedule.chunks_per_epoch * dataset.chunk_size
        example_ids = features.example_ids[: min(dataset.chunk_size, example_count - start)]
        for i in range(len(example_ids)):
            example_ids[i] = permute_for_epoch(schedule, chunk_index, start + i, example_count)
            prefetch(get_address(dataset.ends[example_ids[i] :]))
            prefetch(get_address(dataset.starts[example_ids[i] :]))
        features.rng_state, offset = hash_counter(schedule.seed, chunk_index), 0
        batch.track_loss = batch.completed_chunks & 3 == 0
        # Minibatch size warm-up: the first gradients are large and correlated.
        max_lane_count = min(batch.size, 1 + chunk_index)
        while offset < len(example_ids):
            learning_rate = get_learning_rate(schedule, chunk_index, offset / len(example_ids))
            offset += _train_minibatch(
                dataset, batch, features, example_ids[offset:], max_lane_count, learning_rate
            )
        batch.completed_chunks += 1
        chunk_index = claim_next_chunk(schedule)
