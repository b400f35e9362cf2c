"""One SGD step on the output layer, for every mode and loss.

A minibatch has one example per SIMD lane and reads each active row once, so the step is three
small matrix products instead of one dot product per row and example:

    logits = output[rows] @ hidden.T            (active_count, LANES)
    gradient = errors.T @ output[rows]          (LANES, dim)
    output[rows] += step_size * errors @ hidden
"""

from ftkit.kernels.matmul import ALL_LANES
from ftkit.kernels.native import I32, LANES, LOG2_LANES, inline, noinline
from ftkit.kernels.native.primitives import (
    lane_sum,
    leading_zeros,
    load,
    mask_greater_equal,
    popcount,
    store,
    trailing_zeros,
)
from ftkit.kernels.prefetch import issue_prefetch, reserve_prefetches
from ftkit.kernels.training.active_rows import (
    activate_all_rows,
    activate_huffman_paths,
    sample_negatives,
)
from ftkit.kernels.training.losses import (
    accumulate_squared_errors,
    compute_logistic_errors,
    compute_softmax_errors,
    subsample_output_rows,
)
from ftkit.kernels.training.masked_products import (
    accumulate_hidden_gradient,
    compute_active_logits,
    update_active_rows,
)
from ftkit.kernels.training.minibatch import EPSILON, Minibatch
from ftkit.kernels.training.step_size import clip_example_steps, get_row_step_size, scale_errors
from ftkit.kernels.vector_ops import dot, fill
from ftkit.tasks import Loss

MAX_UNSAMPLED_ROWS = 256  # active rows, summed over all threads


@noinline
def _update_pairs(batch: Minibatch, indices: I32, learning_rate: float) -> None:
    """Take an unbatched step for up to LANES active rows that have one example each."""
    matrix, masks, queue = batch.output.matrix, batch.row_order.lane_masks, batch.prefetch_queue
    errors, positive_weights, total_weights = batch.errors[0], batch.errors[1], batch.errors[2]
    for i in range(3):
        fill(batch.errors[i], 0)
    for i in range(len(indices)):
        index, lane = indices[i], trailing_zeros(masks[indices[i]])
        errors[i] = dot(matrix[batch.active_rows[index]], batch.hidden[lane])
        positive_weights[i] = batch.positive_weights[index, lane]
        total_weights[i] = batch.total_weights[index, lane]
    compute_logistic_errors(batch, errors, positive_weights, total_weights, total_weights)
    cursor, increment = reserve_prefetches(queue, len(indices) * (len(matrix[0]) >> LOG2_LANES))
    for i in range(len(indices)):
        row, error = batch.active_rows[indices[i]], errors[i]
        lane = trailing_zeros(masks[indices[i]])
        batch.squared_errors[lane] += error * error
        scale = error * get_row_step_size(
            batch.output, row, learning_rate, error * error * batch.squared_norms[lane]
        )
        output, hidden, gradient = matrix[row], batch.hidden[lane], batch.gradient[lane]
        for offset in range(0, len(output), LANES):
            issue_prefetch(queue, cursor)
            cursor += increment
            values = load(output, offset)
            store(gradient, offset, load(gradient, offset) + values * error)
            store(output, offset, values + load(hidden, offset) * scale)


@inline
def _get_sort_key(lane_mask: int) -> int:
    """Return the sum of the first and last lane."""
    return trailing_zeros(lane_mask) + 63 - leading_zeros(lane_mask)


@noinline
def _sort_shared_rows(batch: Minibatch, indices: I32) -> None:
    """Keep the active rows at `indices`, in a counting sort by `_get_sort_key`."""
    order = batch.row_order
    offsets = order.key_offsets
    for key in range(2 * LANES):
        offsets[key] = 0
    for i in range(len(indices)):
        offsets[_get_sort_key(order.lane_masks[indices[i]])] += 1
    total = 0
    for key in range(2 * LANES):
        offsets[key], total = total, total + offsets[key]
    for i in range(len(indices)):
        index, mask = indices[i], order.lane_masks[indices[i]]
        rank = offsets[_get_sort_key(mask)]
        offsets[_get_sort_key(mask)] = rank + 1
        order.sorted_indices[rank], batch.lane_masks[rank] = index, mask
        batch.active_rows[rank] = order.rows[index]
    batch.active_count = len(indices)


@noinline
def _update_unshared_rows(batch: Minibatch, learning_rate: float) -> None:
    """Update and deactivate the rows that have one example, and so would use one SIMD lane. Sort
    the others."""
    order = batch.row_order
    shared_count = unshared_count = 0
    for index in range(batch.active_count):
        lane_mask = mask_greater_equal(load(batch.total_weights[index], 0), EPSILON)
        order.rows[index], order.lane_masks[index] = batch.active_rows[index], lane_mask
        order.unshared_indices[unshared_count] = order.shared_indices[shared_count] = index
        unshared_count += popcount(lane_mask) == 1
        shared_count += popcount(lane_mask) > 1
    for start in range(0, unshared_count, batch.size):
        end = min(start + batch.size, unshared_count)
        _update_pairs(batch, order.unshared_indices[start:end], learning_rate)
    _sort_shared_rows(batch, order.shared_indices[:shared_count])


@noinline
def _compute_errors(batch: Minibatch, target_count: int) -> None:
    """Overwrite the logits in `batch.errors` with errors, and store the curvatures."""
    if batch.output.loss == Loss.SOFTMAX:
        compute_softmax_errors(batch, target_count)
        return
    for i in range(batch.active_count):
        index = batch.row_order.sorted_indices[i]
        weights = batch.positive_weights[index], batch.total_weights[index]
        compute_logistic_errors(batch, batch.errors[i], *weights, batch.curvature[i])


@noinline
def update_output_layer(batch: Minibatch, target_count: int, learning_rate: float) -> None:
    """Update the output layer for `batch.targets[:target_count]`, and set `batch.gradient`."""
    output = batch.output
    for lane in range(batch.size):
        fill(batch.gradient[lane], 0)
        batch.squared_norms[lane] = dot(batch.hidden[lane], batch.hidden[lane])
    fill(batch.squared_errors, 0)
    batch.active_count = 0
    if output.loss == Loss.NS:
        sample_negatives(batch, target_count)
        _update_unshared_rows(batch, learning_rate)
    elif output.loss == Loss.HS:
        activate_huffman_paths(batch, target_count)
        _update_unshared_rows(batch, learning_rate)
    else:
        batch.active_count = len(output.matrix)
        for row in range(batch.active_count):
            batch.active_rows[row] = batch.row_order.sorted_indices[row] = row
            batch.lane_masks[row] = ALL_LANES
        if output.loss == Loss.OVA:
            activate_all_rows(batch, target_count)

    compute_active_logits(batch)
    _compute_errors(batch, target_count)
    scores_all_outputs = output.loss in (Loss.SOFTMAX, Loss.OVA)
    if scores_all_outputs and batch.active_count * output.thread_count > MAX_UNSAMPLED_ROWS:
        subsample_output_rows(batch)
    accumulate_hidden_gradient(batch)
    accumulate_squared_errors(batch)
    if batch.max_loss_decrease or batch.max_decrease_per_error:
        clip_example_steps(batch, learning_rate)
    scale_errors(batch, learning_rate)
    update_active_rows(batch)

    if batch.track_loss:
        batch.loss_weight += lane_sum(load(batch.example_weights, 0))
    batch.track_loss = batch.loss_weight == 0  # until there is a loss to report
