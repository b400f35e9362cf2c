"""A queue of cache lines to prefetch."""

import numpy as np

from ftkit.kernels.native import F32, I64, LOG2_LANES, Struct, inline
from ftkit.kernels.native.primitives import (
    get_address,
    prefetch_for_write,
    store_arange,
)
from ftkit.kernels.vector_ops import CACHE_LINE

FRACTION_BITS = 12  # of a cursor, which is a fixed-point index into `PrefetchQueue.lines`


class PrefetchQueue(Struct):
    """Matrix products issue one prefetch per iteration, so arithmetic hides their latency.

    A prefetch stalls while the core's miss buffers are full. The pending lines are therefore spread
    evenly over the iterations that are expected before the queue is drained.
    """

    lines: I64  # addresses; at least one
    count: int
    cursor: int  # `lines[cursor >> FRACTION_BITS : count]` are pending
    iteration_count: int  # since the queue was drained
    expected_iteration_count: int  # a moving average of it


def create_prefetch_queue(capacity: int) -> PrefetchQueue:
    """Create an empty queue. Its entries are mapped addresses, which need no page walk."""
    lines = np.empty(capacity, np.int64)
    lines[:] = lines.ctypes.data
    return PrefetchQueue(
        lines=lines, count=0, cursor=0, iteration_count=0, expected_iteration_count=0
    )


EMPTY_PREFETCH_QUEUE = create_prefetch_queue(1)


@inline
def enqueue_prefetch(queue: PrefetchQueue, row: F32) -> None:
    """Enqueue the cache lines of a padded row, unless fewer than 8 entries would stay free.

    The first and last are prefetched now. A prefetch that misses the TLB does not retire until the
    page walk ends, so it would stall a product, whereas consecutive ones overlap their walks.
    """
    count, line_count = queue.count, len(row) >> LOG2_LANES
    prefetch_for_write(get_address(row))
    prefetch_for_write(get_address(row) + (line_count - 1) * CACHE_LINE)
    if count + line_count + 8 < len(queue.lines):
        for line in range(0, line_count, 8):
            store_arange(
                queue.lines, count + line, get_address(row) + line * CACHE_LINE, CACHE_LINE
            )
        queue.count = count + line_count


@inline
def reserve_prefetches(queue: PrefetchQueue, iteration_count: int) -> tuple[int, int]:
    """Dequeue the share of a loop with `iteration_count` calls of `issue_prefetch`.

    Returns its first cursor and the increment per iteration, which is at most one line.
    """
    if queue.count == 0:  # threads share EMPTY_PREFETCH_QUEUE, so it is never written
        return 0, 0
    cursor = queue.cursor
    remaining = max(queue.expected_iteration_count - queue.iteration_count, iteration_count, 1)
    increment = min(int(((queue.count << FRACTION_BITS) - cursor) / remaining), 1 << FRACTION_BITS)
    queue.cursor = cursor + increment * iteration_count
    queue.iteration_count += iteration_count
    return cursor, increment


@inline
def issue_prefetch(queue: PrefetchQueue, cursor: int) -> None:
    """Prefetch the line at `cursor`. Repeating a line costs less than a mispredicted branch."""
    prefetch_for_write(queue.lines[cursor >> FRACTION_BITS])


@inline
def drain_prefetch_queue(queue: PrefetchQueue) -> None:
    """Issue all pending prefetches, and reset the queue."""
    for i in range(queue.cursor >> FRACTION_BITS, queue.count):
        prefetch_for_write(queue.lines[i])
    queue.expected_iteration_count += (queue.iteration_count - queue.expected_iteration_count) >> 2
    queue.count = queue.cursor = queue.iteration_count = 0
