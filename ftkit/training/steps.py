"""The Python side of synchronous steps, whose result is independent of the thread count."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from ftkit.kernels.native import allocate_aligned
from ftkit.kernels.task_queue import (
    COMPLETED_TASKS,
    COUNTER_COUNT,
    END_STEP,
    IS_FINISHED,
    NEXT_TASK,
    OPEN_END,
    TaskQueue,
)
from ftkit.kernels.update_queue import UPDATE_WORDS, UpdateQueue
from ftkit.options import Options
from ftkit.parallel import get_cpu_count

MAX_SHARD_COUNT = 64  # also the most threads that a run can use
MAX_STEP_FLOATS = 1 << 26  # in the deltas of all shards
PARTITIONS_PER_THREAD = 4  # for load balance
SLEEP_SECONDS = 1e-4


def choose_shard_count(options: Options, max_count: float, shard_float_count: int) -> int:
    """Return the shard count for deltas of `shard_float_count` floats each: a power of 2, which
    the usual thread counts divide. It is 1 without `options.deterministic`."""
    max_count = min(max_count, MAX_STEP_FLOATS / shard_float_count, MAX_SHARD_COUNT)
    return 1 << max(int(max_count).bit_length() - 1, 0) if options.deterministic else 1


class StepScheduler:
    """Creates the queues of each thread, and runs their tasks."""

    def __init__(self, shard_count: int, options: Options, min_partition_count: int = 1) -> None:
        thread_count = min(options.thread or shard_count, get_cpu_count(), shard_count)
        self.shard_count, self.thread_count = shard_count, thread_count
        partition_count = max(PARTITIONS_PER_THREAD * thread_count, min_partition_count)
        self._partition_count = 1 << (partition_count - 1).bit_length()
        self._tasks_per_step = shard_count + self._partition_count
        self._counters = np.zeros(COUNTER_COUNT, np.int64)
        self.task_queues = [
            TaskQueue(
                counters=self._counters,
                shard_count=shard_count,
                partition_count=self._partition_count,
                task=-1,
            )
            for _ in range(thread_count)
        ]

    def create_update_queues(
        self, width: int, delta_capacity: int, update_capacity: int
    ) -> list[UpdateQueue]:
        """Return each thread's handle of a new queue, with these capacities for each shard.

        The capacities are worst cases, and only the pages in use become resident.
        """
        deltas = allocate_aligned(self.shard_count * delta_capacity, width)
        updates = np.empty((self.shard_count * update_capacity, UPDATE_WORDS), np.int32)
        offsets = np.zeros((self.shard_count, self._partition_count + 1), np.int64)
        return [
            UpdateQueue(
                deltas=deltas,
                updates=updates,
                offsets=offsets,
                delta_capacity=delta_capacity,
                update_capacity=update_capacity,
                pending=np.empty_like(updates),
                pending_count=0,
                next_delta=0,
                cursors=allocate_aligned(1, self._partition_count, np.int64)[0],
            )
            for _ in range(self.thread_count)
        ]

    @property
    def completed_steps(self) -> int:
        return int(self._counters[COMPLETED_TASKS]) // self._tasks_per_step

    def set_step_range(self, start_step: int, end_step: int) -> None:
        """Schedule the steps of the next `run_thread` calls. No thread may be running."""
        counters, first_task = self._counters, start_step * self._tasks_per_step
        counters[NEXT_TASK] = counters[COMPLETED_TASKS] = first_task
        counters[OPEN_END] = first_task + self.shard_count
        counters[END_STEP], counters[IS_FINISHED] = end_step, start_step >= end_step
        for queue in self.task_queues:
            queue.task = -1

    def request_stop(self) -> None:
        """End the step range after the current step."""
        self._counters[END_STEP] = 0

    def run_thread(self, train_kernel: Callable[..., None], *arguments: Any) -> None:
        """Call a kernel that runs tasks until the step range ends.

        The kernel returns when it has spun for too long. Sleeping then frees the CPU for the
        descheduled thread that it was waiting for.
        """
        try:
            while not self._counters[IS_FINISHED]:
                train_kernel(*arguments)
                if not self._counters[IS_FINISHED]:
                    time.sleep(SLEEP_SECONDS)
        finally:
            self._counters[IS_FINISHED] = 1  # after an exception, the others would wait forever
