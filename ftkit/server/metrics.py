"""Prometheus metrics, summed over all workers.

The counters are in anonymous shared memory, with a row for each worker, so updates need no lock.
A new worker continues an exited worker's row, so the sums never decrease. Labels come only from
`PATHS` and `STATUS_DESCRIPTIONS`, which bounds their cardinality.
"""

import mmap
from bisect import bisect_left
from collections.abc import Iterator

import numpy as np
from prometheus_client import generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)

from ftkit.server.routes import PATHS, STATUS_DESCRIPTIONS

BUCKET_SECONDS = (0.0001, 0.00025, 0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10, float("inf"))
PATH_LABELS = (*PATHS, "other")

# The columns for one path: a count for each status, a count for each bucket, and the total time.
_STATUS_COLUMNS = {status: column for column, status in enumerate(STATUS_DESCRIPTIONS)}
_FIRST_BUCKET_COLUMN = len(_STATUS_COLUMNS)
_SECONDS_COLUMN = _FIRST_BUCKET_COLUMN + len(BUCKET_SECONDS)
_COLUMN_COUNT = _SECONDS_COLUMN + 1
# The values that only the supervisor writes.
RELOADS, FAILED_RELOADS, WORKER_RESTARTS, LOAD_TIME = range(4)


def _allocate_shared(*shape: int) -> np.ndarray:
    return np.frombuffer(mmap.mmap(-1, 8 * int(np.prod(shape)))).reshape(shape)


class Metrics:
    def __init__(self, row_count: int) -> None:
        self._table = _allocate_shared(row_count, len(PATH_LABELS), _COLUMN_COUNT)
        self.supervisor_values = _allocate_shared(4)
        self.select_row(0)

    def select_row(self, row: int) -> None:
        """Set the row that this process writes. A memoryview indexes faster than an array."""
        views = [values.data for values in self._table[row]]
        self._views: dict[str, memoryview[float]] = dict(zip(PATH_LABELS, views, strict=True))

    def record_request(self, path: str, status: int, seconds: float) -> None:
        view = self._views.get(path) or self._views["other"]
        view[_STATUS_COLUMNS[status]] += 1
        view[_FIRST_BUCKET_COLUMN + bisect_left(BUCKET_SECONDS, seconds)] += 1
        view[_SECONDS_COLUMN] += seconds

    def collect(self) -> Iterator[Metric]:
        requests = CounterMetricFamily("ftkit_requests", "Requests.", labels=["path", "status"])
        durations = HistogramMetricFamily(
            "ftkit_request_duration_seconds",
            "Time from a request's headers to its response.",
            labels=["path"],
        )
        bounds = [*map(str, map(float, BUCKET_SECONDS[:-1])), "+Inf"]
        for path, values in zip(PATH_LABELS, self._table.sum(axis=0), strict=True):
            for status, column in _STATUS_COLUMNS.items():
                if values[column]:
                    requests.add_metric([path, str(status)], values[column])
            if (counts := values[_FIRST_BUCKET_COLUMN:_SECONDS_COLUMN].cumsum())[-1]:
                buckets = list(zip(bounds, counts, strict=True))
                durations.add_metric([path], buckets, values[_SECONDS_COLUMN])
        values = self.supervisor_values
        reloads = CounterMetricFamily("ftkit_model_reloads", "Model reloads.", labels=["result"])
        reloads.add_metric(["success"], values[RELOADS])
        reloads.add_metric(["failure"], values[FAILED_RELOADS])
        yield from (requests, durations, reloads)
        yield CounterMetricFamily(
            "ftkit_worker_restarts", "Workers replaced after an exit.", values[WORKER_RESTARTS]
        )
        yield GaugeMetricFamily(
            "ftkit_model_load_time_seconds", "Unix time of the last load.", values[LOAD_TIME]
        )

    def render_text(self) -> bytes:
        return generate_latest(self)
