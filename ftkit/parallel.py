"""Thread pools for kernels. No thread outlives a call, so forking is safe."""

import operator
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from contextvars import copy_context
from functools import cache
from itertools import chain, islice
from pathlib import Path
from threading import Event
from typing import Any

PROCESS_CGROUPS = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")
# By controller: the files that hold the quota and the period. Version 2 has no controller name.
QUOTA_FILES = {"": ["cpu.max"], "cpu": ["cpu.cfs_quota_us", "cpu.cfs_period_us"]}


def get_cpu_count() -> int:
    """The number of CPUs that this process may use, given its affinity and its cgroup quotas."""
    return min([os.process_cpu_count() or 1, *_read_cpu_quotas()])


@cache
def _read_cpu_quotas() -> list[int]:
    """The quotas, rounded up to whole CPUs, of this process's cgroup and of its ancestors."""
    cgroups: dict[str, str] = {}
    quotas = []
    with suppress(OSError, ValueError):
        for line in PROCESS_CGROUPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            cgroups |= dict.fromkeys(controllers.split(","), path.lstrip("/"))
    for controller, names in QUOTA_FILES.items():
        cgroup = Path(cgroups.get(controller, ""))
        for ancestor in cgroup, *cgroup.parents:  # a container mounts its own cgroup as the root
            with suppress(OSError, ValueError):  # no such file, or the quota is "max"
                texts = [(CGROUP_ROOT / controller / ancestor / name).read_text() for name in names]
                quota, period = map(int, " ".join(texts).split())
                if quota > 0:
                    quotas.append(-(-quota // period))
    return quotas


def map_ordered[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], thread_count: int | None = None
) -> Iterator[Result]:
    """`map` on a thread pool. At most `2 * thread_count` items are read ahead."""
    items = iter(items)
    first_items = list(islice(items, 2))
    thread_count = 1 if len(first_items) < 2 else thread_count or get_cpu_count()
    if thread_count == 1:
        return map(function, chain(first_items, items))
    return _map_in_pool(function, chain(first_items, items), thread_count)


def _map_in_pool[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], thread_count: int
) -> Iterator[Result]:
    # Executor.map would cancel the pending items when `items` raises, and lose their output.
    from concurrent.futures import Future, ThreadPoolExecutor

    with ThreadPoolExecutor(thread_count) as pool:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(copy_context().run, function, item))
            if len(pending) > 2 * thread_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def run_concurrently(*functions: Callable[[], Any], thread_count: int | None = None) -> list[Any]:
    """Call `functions` on a thread pool, and return their results in order."""
    return list(map_ordered(operator.call, functions, thread_count))


def chunk_slices(count: int, size: int) -> Iterator[slice]:
    """Partition `range(count)` into slices of `size`."""
    size = max(size, 1)
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def for_each_chunk(
    function: Callable[[slice], object], count: int, size: int, thread_count: int | None = None
) -> None:
    """Call `function` on a thread pool with each slice of `chunk_slices(count, size)`."""
    deque(map_ordered(function, chunk_slices(count, size), thread_count), maxlen=0)


def stream_ordered[Item, Result](
    function: Callable[[Item], Result],
    items: Iterable[Item],
    consume: Callable[[Result], object],
    thread_count: int | None = None,
) -> None:
    """Call `consume` with each result, in order, even while reading the next item blocks.

    The worker threads call `consume`, so one loop serves interactive input and a fast pipe.
    """
    items = iter(items)
    for item in islice(items, 1):
        consume(function(item))

    def link_items() -> Iterator[tuple[Item, Event, Event]]:
        done = Event()
        done.set()
        for item in items:
            yield item, done, (done := Event())

    has_failed = Event()

    def process_item(linked_item: tuple[Item, Event, Event]) -> None:
        item, previous_done, done = linked_item
        try:
            result = function(item)
            previous_done.wait()
            if not has_failed.is_set():
                consume(result)
        except BaseException:
            previous_done.wait()
            has_failed.set()
            raise
        finally:
            done.set()

    thread_count, linked_items = thread_count or get_cpu_count(), link_items()
    if thread_count == 1:
        deque(map(process_item, linked_items), maxlen=0)
    elif second_item := next(linked_items, None):  # a single item needs no pool
        linked_items = chain([second_item], linked_items)
        deque(_map_in_pool(process_item, linked_items, thread_count), maxlen=0)
