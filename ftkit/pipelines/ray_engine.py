"""Shards as Ray tasks. Ray schedules them, and retries a task whose worker dies."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import islice
from operator import attrgetter
from typing import Any
from unittest.mock import patch

import numpy as np

from ftkit import formats
from ftkit.errors import FtkitError, OptionError
from ftkit.options.scoring import ShardOptions
from ftkit.parallel import get_cpu_count
from ftkit.pipelines.batch_scorer import BatchModel, create_batch_model
from ftkit.pipelines.discovery import Shard
from ftkit.pipelines.engines import (
    Engine,
    ShardFunction,
    ShardResults,
    call_recording_warnings,
    sort_largest_first,
)
from ftkit.pipelines.filesystem import canonicalize_url
from ftkit.pipelines.summary import Summary

PRIVATE_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # binds to loopback on every operating system
}
# Without an explicit TPU count, Ray queries the cloud metadata service for it.
PRIVATE_NODE_OPTIONS = {"include_dashboard": False, "resources": {"TPU": 0}}
# Private attributes of Ray, with their replacements. pyproject.toml bounds Ray's version.
PRIVATE_ATTRIBUTE_PATCHES = {
    "_private.ray_constants.ENABLE_RAY_CLUSTER": False,
    "_private.node.Node.start_api_server": lambda *_, **__: None,
}
MAX_THREADS_PER_TASK = 4
# `ray.wait` is linear in the pending tasks. The surplus is the demand that the autoscaler sees.
PENDING_TASKS_PER_CPU, MIN_PENDING_TASKS = 2, 256

_worker_models: dict[tuple[str, ShardOptions], BatchModel] = {}


def _import_ray() -> Any:
    try:
        import ray
    except ImportError:
        raise OptionError("-engine ray needs Ray; install ftkit with its [ray] extra") from None
    return ray


@contextmanager
def isolate_ray() -> Iterator[Any]:
    """Yield `ray`, patched so that new nodes listen on loopback and make no outside requests.

    Even with the dashboard and usage reports disabled, Ray starts an API server that probes the
    cloud metadata addresses. No setting prevents that, and tasks do not need the server.
    """
    with patch.dict(os.environ, PRIVATE_ENVIRONMENT), ExitStack() as stack:
        ray = _import_ray()
        for path, replacement in PRIVATE_ATTRIBUTE_PATCHES.items():
            owner_path, _, name = path.rpartition(".")
            try:
                stack.enter_context(patch.object(attrgetter(owner_path)(ray), name, replacement))
            except AttributeError:
                raise FtkitError(
                    f"cannot start a private Ray: Ray {ray.__version__} has no ray.{path}, which "
                    "ftkit patches to block network access; install the version that ftkit's "
                    "[ray] extra requires, or give the -address of a running cluster"
                ) from None
        yield ray


@contextmanager
def connected(address: str | None = None, cores: int | None = None) -> Iterator[Any]:
    """Connect to Ray for the duration of a `with` block. An existing connection is reused.

    Parameters
    ----------
    address : str, optional
        The cluster's HOST:PORT. By default a private instance is started on loopback.
    cores : int, optional
        The private instance's CPU count; by default all usable cores.

    Yields
    ------
    module
        `ray`, initialized.

    Raises
    ------
    FtkitError
        If Ray is not installed, or the connection fails.
    """
    with patch.dict(os.environ, {"RAY_USAGE_STATS_ENABLED": "0"}), ExitStack() as stack:
        if not (ray := _import_ray()).is_initialized():
            init_options: dict[str, Any] = {"logging_level": "error", "log_to_driver": False}
            stack.callback(ray.shutdown)
            if not address:
                stack.enter_context(isolate_ray())
                init_options |= PRIVATE_NODE_OPTIONS | {"num_cpus": cores or get_cpu_count()}
            try:
                ray.init(address or "local", **init_options)
            except (ConnectionError, ValueError) as error:
                raise FtkitError(
                    f"cannot connect to Ray at {address or 'this machine'}: {error}"
                ) from None
        yield ray


def _run_task(
    function: ShardFunction,
    model_bytes: np.ndarray,
    model_digest: str,
    options: ShardOptions,
    shard: Shard,
    thread_count: int,
) -> Summary:
    """`model_bytes` is in the node's object store, so all its workers share one copy."""
    if (model_digest, options) not in _worker_models:
        _worker_models.clear()
        weights = formats.parse_model(model_bytes, "in Ray's object store")
        _worker_models[model_digest, options] = create_batch_model(weights, options)
    model = _worker_models[model_digest, options]
    return call_recording_warnings(function, model, model_digest, shard, thread_count)


@contextmanager
def open_ray_engine(
    model_bytes: np.ndarray, model_digest: str, options: ShardOptions
) -> Iterator[Engine]:
    # Workers have another working directory.
    directories: dict[str, Any] = {
        name: canonicalize_url(url) for name, url in options.output_directories.items()
    }
    options = replace(options, **directories)
    pending_tasks: dict[Any, Shard] = {}

    def get_node_cpu_counts() -> list[int]:
        counts = (int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"])
        return list(filter(None, counts))

    def map_shards(function: ShardFunction, shards: Sequence[Shard]) -> ShardResults:
        cpu_counts = get_node_cpu_counts()
        thread_count = min(sum(cpu_counts) // len(shards), *cpu_counts, MAX_THREADS_PER_TASK) or 1
        remote = ray.remote(num_cpus=thread_count, max_retries=3)(_run_task).remote
        queue = iter(sort_largest_first(shards))
        for completed_count in range(len(shards)):
            if completed_count % MIN_PENDING_TASKS == 0:  # the cluster may have grown
                limit = max(PENDING_TASKS_PER_CPU * sum(get_node_cpu_counts()), MIN_PENDING_TASKS)
            for shard in islice(queue, max(limit - len(pending_tasks), 0)):
                task = remote(function, model_reference, model_digest, options, shard, thread_count)
                pending_tasks[task] = shard
            (task,), _ = ray.wait(list(pending_tasks))
            yield pending_tasks.pop(task), ray.get(task)

    with connected(options.address, options.thread) as ray:
        model_reference = ray.put(model_bytes)
        try:
            yield map_shards
        except ray.exceptions.RayError as error:
            cause = getattr(error, "cause", None)
            raise cause or FtkitError(f"a Ray task failed after its retries: {error}") from None
        finally:
            for task in pending_tasks:
                ray.cancel(task)
