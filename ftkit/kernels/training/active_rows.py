"""The output rows that a minibatch uses under each logistic loss, and their outcome weights."""

from ftkit.kernels.native import I32, inline
from ftkit.kernels.native.primitives import load, maximum, splat, store
from ftkit.kernels.prefetch import enqueue_prefetch
from ftkit.kernels.training.minibatch import Minibatch, OutputLayer, add_lanes
from ftkit.kernels.training.row_copies import redirect_to_copies
from ftkit.tasks import Loss

CACHED_TREE_ROWS = 512  # the nodes nearest the root, which need no prefetch


@inline
def _activate_row(batch: Minibatch, row: int) -> int:
    """Return the index of `row` in `active_rows`, appending it with zero weights if it is new.

    After a slot collision a row is listed twice, which only splits its update in two.
    """
    slot = row & (len(batch.active_slots) - 1)
    index = batch.active_slots[slot]
    if index < batch.active_count and batch.active_rows[index] == row:
        return index
    index = batch.active_slots[slot] = batch.active_count
    batch.active_rows[index] = row
    batch.active_count += 1
    store(batch.positive_weights[index], 0, splat(0))
    store(batch.total_weights[index], 0, splat(0))
    return index


@inline
def _redirect_active_rows(batch: Minibatch) -> None:
    if len(batch.output.copies.matrix):
        redirect_to_copies(batch.output.copies, batch.active_rows[: batch.active_count])


@inline
def _get_rejection_correction(output: OutputLayer, row: int) -> float:
    return output.rejection_correction[min(row, len(output.rejection_correction) - 1)]


@inline
def sample_negatives(batch: Minibatch, target_count: int) -> None:
    """Activate the targets and the shared negatives (Mikolov et al., 2013).

    For an example, a negative has weight `negative_weight * sum(target_weights[t] *
    rejection_correction[t])` over its targets t other than that negative. The expected gradient
    is that of `neg` samples per target, each redrawn while it equals the target.
    """
    output, total = batch.output, splat(0)
    for i in range(target_count):
        index, weights = _activate_row(batch, batch.targets[i]), load(batch.target_weights[i], 0)
        add_lanes(batch.positive_weights, index, weights)
        add_lanes(batch.total_weights, index, weights)
        total += weights * _get_rejection_correction(output, batch.targets[i])
    target_row_count = batch.active_count
    for i in range(output.negative_count):
        row = output.negatives[batch.negative_offset + i]
        index, weights = _activate_row(batch, row), total
        if index < target_row_count:
            correction = _get_rejection_correction(output, row)
            weights = maximum(total - load(batch.positive_weights[index], 0) * correction, 0)
        add_lanes(batch.total_weights, index, weights * output.negative_weight)
    _redirect_active_rows(batch)
    batch.negative_offset += output.new_negative_count
    if batch.negative_offset + output.negative_count > len(output.negatives):
        batch.negative_offset = 0
    for i in range(output.negative_count - output.new_negative_count, output.negative_count):
        row = output.negatives[batch.negative_offset + i]
        enqueue_prefetch(batch.prefetch_queue, output.copies.shared_matrix[row])


@inline
def activate_huffman_paths(batch: Minibatch, target_count: int) -> None:
    """Activate the inner nodes from each target to the root; the outcome is the code bit."""
    parents = batch.output.parents
    leaf_count = (len(parents) + 1) >> 1
    for i in range(target_count):
        edge, weights = parents[batch.targets[i]], load(batch.target_weights[i], 0)
        while edge >= 0:
            index = _activate_row(batch, edge >> 1)
            add_lanes(batch.positive_weights, index, weights * (edge & 1))
            add_lanes(batch.total_weights, index, weights)
            edge = parents[leaf_count + (edge >> 1)]
    _redirect_active_rows(batch)


@inline
def activate_all_rows(batch: Minibatch, target_count: int) -> None:
    """Set the weights of one-vs-all, where `active_rows` lists every row in order."""
    scales = batch.output.positive_scales
    for row in range(batch.active_count):
        store(batch.positive_weights[row], 0, splat(0))
        store(batch.total_weights[row], 0, load(batch.example_weights, 0))
    for i in range(target_count):
        row, weights = batch.targets[i], load(batch.target_weights[i], 0)
        if len(scales):
            add_lanes(batch.total_weights, row, weights * (scales[row] - 1))
            weights *= scales[row]
        add_lanes(batch.positive_weights, row, weights)


@inline
def enqueue_target_prefetches(batch: Minibatch, targets: I32) -> None:
    """Queue the output rows of the next minibatch's `targets` that are unlikely to be in cache."""
    output, queue = batch.output, batch.prefetch_queue
    matrix, parents = output.copies.shared_matrix, output.parents
    if output.loss == Loss.NS:
        for i in range(len(targets)):
            enqueue_prefetch(queue, matrix[targets[i]])
    elif output.loss == Loss.HS:
        # Breadth first, so that the cache misses of different paths overlap.
        edges, path_count, leaf_count = batch.row_order.rows, len(targets), (len(parents) + 1) >> 1
        for i in range(path_count):
            edges[i] = parents[targets[i]]
        while path_count:
            kept_count = 0
            for i in range(path_count):
                row = edges[i] >> 1
                if 0 <= row < leaf_count - CACHED_TREE_ROWS:
                    enqueue_prefetch(queue, matrix[row])
                    edges[kept_count] = parents[leaf_count + row]
                    kept_count += 1
            path_count = kept_count
