"""Engines, which call a function on each shard: in this process, or in worker processes."""

import multiprocessing
import os
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, as_completed
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np

from ftkit import formats
from ftkit.errors import FtkitError, FtkitWarning, ModelFileError
from ftkit.options.scoring import ShardOptions
from ftkit.pipelines.batch_scorer import BatchModel, create_batch_model
from ftkit.pipelines.discovery import Shard
from ftkit.pipelines.filesystem import get_file_version, is_local, resolve_filesystem
from ftkit.pipelines.summary import Summary

# function(model, model_digest, shard, thread_count); it must be picklable.
type ShardFunction = Callable[[BatchModel, str, Shard, int], Summary]
type ShardResults = Iterator[tuple[Shard, Summary]]  # in order of completion
type Engine = Callable[[ShardFunction, Sequence[Shard]], ShardResults]


def read_model_bytes(url: str) -> np.ndarray:
    filesystem, path = resolve_filesystem(url)
    if is_local(filesystem):
        return formats.read_model_bytes(url if os.path.exists(url) else path)
    return formats.unpack_bytes(np.frombuffer(filesystem.cat_file(path), np.uint8), url)


def sort_largest_first(shards: Sequence[Shard]) -> list[Shard]:
    """Longest-processing-time-first scheduling."""
    return sorted(shards, key=lambda shard: -shard.size)


def call_recording_warnings(function: ShardFunction, *arguments: Any) -> Summary:
    """A worker's stderr and warning filters are not the driver's."""
    with warnings.catch_warnings(record=True, action="always", category=FtkitWarning) as records:
        summary = function(*arguments)
    summary.warnings = [str(record.message) for record in records]
    return summary


def _exit_with_parent() -> None:
    """End this worker when its parent ends, even by SIGKILL."""

    def wait_for_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=wait_for_parent, daemon=True).start()


@lru_cache(maxsize=1)
def _load_worker_model(url: str, version: str, options: ShardOptions) -> BatchModel:
    data = read_model_bytes(url)
    if get_file_version(url) != version:  # the manifests would name the wrong model
        raise ModelFileError(f"the model {url} changed during the run; run again")
    return create_batch_model(formats.parse_model(data, url), options)


def _run_in_worker(
    function: ShardFunction,
    model_key: tuple[str, str, ShardOptions],
    model_digest: str,
    shard: Shard,
    thread_count: int,
) -> Summary:
    model = _load_worker_model(*model_key)
    return call_recording_warnings(function, model, model_digest, shard, thread_count)


@contextmanager
def open_process_engine(
    model_key: tuple[str, str, ShardOptions], model_digest: str, worker_count: int, cpu_count: int
) -> Iterator[Engine]:
    """Parsing JSON holds the GIL, so each shard gets a process. They share the model's pages.

    `model_key` is the model's URL, its version from `get_file_version`, and the options.
    """
    context = multiprocessing.get_context("spawn")
    pool = ProcessPoolExecutor(worker_count, context, _exit_with_parent)
    thread_count = cpu_count // worker_count

    def map_shards(function: ShardFunction, shards: Sequence[Shard]) -> ShardResults:
        futures = {
            pool.submit(_run_in_worker, function, model_key, model_digest, s, thread_count): s
            for s in sort_largest_first(shards)
        }
        return ((futures[future], future.result()) for future in as_completed(futures))

    try:
        yield map_shards
    except BrokenExecutor:
        raise FtkitError(
            "a worker process was killed; run again to resume from the completed shards"
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)
