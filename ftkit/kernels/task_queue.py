"""The tasks of synchronous steps, which any number of threads run with the same result.

A step has two phases. The training phase has a task for each shard, and only reads the shared
weights. The merge phase has a task for each partition of the rows, and writes them. Tasks are
numbered across steps, and the thread that completes a phase opens the next one. No barrier counts
the threads, so one that sleeps or starts late delays no other.
"""

from collections.abc import Callable
from typing import Any

from ftkit.kernels.native import I64, Struct, inline, noinline
from ftkit.kernels.native.primitives import fetch_add, load_acquire

# Indices into `counters`, in separate cache lines. Tasks below OPEN_END may start.
NEXT_TASK, COMPLETED_TASKS, OPEN_END, END_STEP, IS_FINISHED = range(16, 96, 16)
COUNTER_COUNT = 96
MAX_SPIN_COUNT = 200_000  # about 0.2 ms, the duration of a task


class TaskQueue(Struct):
    """One thread's handle. `counters` is shared."""

    counters: I64
    shard_count: int
    partition_count: int
    task: int  # claimed by this thread and not completed; -1 for none


@noinline
def _wait_for_task(queue: TaskQueue) -> bool:
    """Claim a task and spin until it may start. Return False on timeout, or after the last step."""
    counters = queue.counters
    for _ in range(MAX_SPIN_COUNT):
        open_end = load_acquire(counters, OPEN_END)
        # Only a lost race claims a task of a later phase, so a sleeping thread rarely holds one.
        if queue.task < 0 and load_acquire(counters, NEXT_TASK) < open_end:
            queue.task = fetch_add(counters, NEXT_TASK, 1)
        if 0 <= queue.task < open_end:
            return True
        if load_acquire(counters, IS_FINISHED):
            break
    return False


@noinline
def _complete_task(queue: TaskQueue) -> None:
    counters, queue.task = queue.counters, -1
    completed_count = fetch_add(counters, COMPLETED_TASKS, 1) + 1
    step, index = divmod(completed_count, queue.shard_count + queue.partition_count)
    if index == queue.shard_count:
        fetch_add(counters, OPEN_END, queue.partition_count)
    elif index == 0 and step < load_acquire(counters, END_STEP):
        fetch_add(counters, OPEN_END, queue.shard_count)
    elif index == 0:
        fetch_add(counters, IS_FINISHED, 1)


@inline
def run_tasks(
    queue: TaskQueue,
    train_shard: Callable[..., Any],
    merge_partition: Callable[..., Any],
    arguments: tuple[Any, ...],
) -> None:
    """Call `train_shard(step, shard, *arguments)` and `merge_partition(partition, *arguments)`.

    Returns after the last step, or if no task could start in MAX_SPIN_COUNT iterations. In that
    case IS_FINISHED is 0, and the caller sleeps and calls again.
    """
    while _wait_for_task(queue):
        step, index = divmod(queue.task, queue.shard_count + queue.partition_count)
        if index < queue.shard_count:
            train_shard(step, index, *arguments)
        else:
            merge_partition(index - queue.shard_count, *arguments)
        _complete_task(queue)
