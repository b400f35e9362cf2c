"""Merge the shards' copies of a row into the shared row.

k shards that each correct the same error in a frequent row would overshoot it k times. Their deltas
d_i are therefore summed with a damping factor that depends on how parallel they are:

    row += min(1, MAX_COHERENT_STEPS * sum(|d_i|^2) / |sum(d_i)|^2) * sum(d_i)

Uncorrelated deltas add up as under sequential SGD, and k equal ones count as MAX_COHERENT_STEPS.
"""

from ftkit.kernels.native import F32, LANES, inline, noinline
from ftkit.kernels.native.primitives import bitcast_to_int, lane_sum, load, splat, store
from ftkit.kernels.training.minibatch import EPSILON
from ftkit.kernels.training.row_copies import RowCopies
from ftkit.kernels.update_queue import (
    DELTA,
    ROW,
    SQUARED_NORM,
    UpdateQueue,
    allocate_delta,
    collect_updates,
    defer_update,
    get_scale,
    get_squared_norm,
    prefetch_update,
)
from ftkit.kernels.vector_ops import add_scaled, dot, prefetch_row

MAX_COHERENT_STEPS = 2  # the stability bound, if one shard alone would reach the minimum


@inline
def subtract_rows(out: F32, minuend: F32, subtrahend: F32) -> float:
    """Set `out[:] = minuend - subtrahend`, and return its squared norm."""
    total = splat(0)
    for offset in range(0, len(out), LANES):
        difference = load(minuend, offset) - load(subtrahend, offset)
        store(out, offset, difference)
        total += difference * difference
    return lane_sum(total)


@inline
def defer_copy(copies: RowCopies, slot: int, queue: UpdateQueue) -> None:
    """Defer a copy's change. The update's scale is the increment of its AdaGrad accumulator."""
    row, increment = copies.rows[slot], 0.0
    delta = allocate_delta(queue)
    prefetch_row(copies.shared_matrix[copies.rows[min(slot + 4, copies.count - 1)]])
    squared_norm = subtract_rows(delta, copies.matrix[slot], copies.shared_matrix[row])
    if len(copies.accumulator):
        increment = copies.accumulator[slot] - copies.shared_accumulator[row]
    defer_update(queue, row, increment, squared_norm)


@noinline
def merge_copies(copies: RowCopies, queue: UpdateQueue, partition: int) -> None:
    """Apply a partition's updates from `defer_copy`. Overwrites their deltas.

    A row's updates are reduced into its first one, and its last one applies the sum.
    """
    updates, deltas, matrix = collect_updates(queue, partition), queue.deltas, copies.shared_matrix
    first_updates, last_updates = copies.rows, copies.slots  # by row; free during the merge
    for i in range(len(updates)):
        last_updates[updates[i, ROW]] = i
    for i in range(len(updates) - 1, -1, -1):
        first_updates[updates[i, ROW]] = i
    for i in range(len(updates)):
        prefetch_update(queue, updates, i, matrix)
        row, scale = updates[i, ROW], 1.0
        if len(copies.accumulator):
            copies.shared_accumulator[row] += get_scale(updates[i])
        first = updates[first_updates[row]]
        total = deltas[first[DELTA]]
        if i > first_updates[row]:
            add_scaled(total, deltas[updates[i, DELTA]], 1)
            squared_norms = get_squared_norm(first) + get_squared_norm(updates[i])
            first[SQUARED_NORM] = bitcast_to_int(squared_norms)
            if i == last_updates[row]:
                scale = min(MAX_COHERENT_STEPS * squared_norms / (dot(total, total) + EPSILON), 1)
        if i == last_updates[row]:
            add_scaled(matrix[row], total, scale)
