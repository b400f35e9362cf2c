"""Row updates that a deterministic step defers from its training phase to its merge phase.

An update adds a multiple of a delta vector to a row. Each shard publishes its updates grouped by
the row's partition, and one thread then applies a partition in shard order. A row therefore gets
its updates in the same order for any number of threads and partitions.
"""

from ftkit.kernels.native import (
    F32,
    I32,
    I64,
    I32Matrix,
    I64Matrix,
    Matrix,
    Struct,
    inline,
    noinline,
)
from ftkit.kernels.native.primitives import (
    bitcast_to_float,
    bitcast_to_int,
    load_u64,
    store_u64,
)
from ftkit.kernels.vector_ops import add_scaled, prefetch_row

ROW, DELTA, SCALE, SQUARED_NORM = range(4)  # the fields of an update; the last two are float32
UPDATE_WORDS = 4
LOG2_BLOCK_ROWS = 4  # a partition has blocks of rows, whose accumulators fill whole cache lines
PREFETCH_DISTANCE = 8  # in updates


class UpdateQueue(Struct):
    """One thread's handle. The first three arrays are shared, and have a region for each shard."""

    deltas: Matrix  # (shard_count * delta_capacity, padded width)
    updates: I32Matrix  # (shard_count * update_capacity, UPDATE_WORDS)
    offsets: I64Matrix  # (shard_count, partition_count + 1) into `updates`
    delta_capacity: int
    update_capacity: int
    pending: I32Matrix  # the current shard's or partition's updates; empty without deferral
    pending_count: int
    next_delta: int
    cursors: I64  # (partition_count,), a power of 2


@inline
def begin_shard(queue: UpdateQueue, shard: int) -> None:
    queue.next_delta, queue.pending_count = shard * queue.delta_capacity, 0


@inline
def allocate_delta(queue: UpdateQueue) -> F32:
    """Return the uninitialized delta that the following calls of `defer_update` refer to."""
    queue.next_delta += 1
    return queue.deltas[queue.next_delta - 1]


@inline
def defer_update(queue: UpdateQueue, row: int, scale: float, squared_norm: float) -> None:
    update = queue.pending[queue.pending_count]
    update[ROW], update[DELTA] = row, queue.next_delta - 1
    update[SCALE], update[SQUARED_NORM] = bitcast_to_int(scale), bitcast_to_int(squared_norm)
    queue.pending_count += 1


@inline
def get_scale(update: I32) -> float:
    return bitcast_to_float(update[SCALE])


@inline
def get_squared_norm(update: I32) -> float:
    return bitcast_to_float(update[SQUARED_NORM])


@inline
def _copy_update(out: I32, update: I32) -> None:
    store_u64(out, ROW, load_u64(update, ROW))
    store_u64(out, SCALE, load_u64(update, SCALE))


@noinline
def publish_updates(queue: UpdateQueue, shard: int) -> None:
    """Group the pending updates by partition, with a stable counting sort."""
    pending, cursors, offsets = queue.pending, queue.cursors, queue.offsets[shard]
    mask, offset = len(cursors) - 1, shard * queue.update_capacity
    for partition in range(len(cursors)):
        cursors[partition] = 0
    for i in range(queue.pending_count):
        cursors[pending[i, ROW] >> LOG2_BLOCK_ROWS & mask] += 1
    for partition in range(len(cursors)):
        count = cursors[partition]
        offsets[partition] = cursors[partition] = offset
        offset += count
    offsets[len(cursors)] = offset
    for i in range(queue.pending_count):
        partition = pending[i, ROW] >> LOG2_BLOCK_ROWS & mask
        _copy_update(queue.updates[cursors[partition]], pending[i])
        cursors[partition] += 1


@noinline
def collect_updates(queue: UpdateQueue, partition: int) -> I32Matrix:
    """Return a partition's updates in shard order. They are valid until the next call."""
    offsets, count = queue.offsets, 0
    for shard in range(len(offsets)):
        for index in range(offsets[shard, partition], offsets[shard, partition + 1]):
            _copy_update(queue.pending[count], queue.updates[index])
            count += 1
    return queue.pending[:count]


@inline
def prefetch_update(queue: UpdateQueue, updates: I32Matrix, index: int, matrix: Matrix) -> None:
    """Prefetch the row and the delta of the update PREFETCH_DISTANCE after `index`."""
    index = min(index + PREFETCH_DISTANCE, len(updates) - 1)
    prefetch_row(matrix[updates[index, ROW]])
    if updates[index, DELTA] != updates[max(index - 1, 0), DELTA]:
        prefetch_row(queue.deltas[updates[index, DELTA]])


@noinline
def apply_updates(queue: UpdateQueue, partition: int, matrix: Matrix) -> None:
    """`matrix[row] += scale * delta`, for each update of a partition."""
    updates = collect_updates(queue, partition)
    for i in range(len(updates)):
        prefetch_update(queue, updates, i, matrix)
        add_scaled(matrix[updates[i, ROW]], queue.deltas[updates[i, DELTA]], get_scale(updates[i]))
