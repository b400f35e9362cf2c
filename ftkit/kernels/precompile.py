"""Fill the kernel cache on several cores.

Numba holds the GIL, so the workers are processes. Each is a new interpreter that runs this module,
and so neither forks nor imports the caller's `__main__`. Their only output is cache entries, whose
keys identify the code: a worker that fails, or imports another version, costs only time.
"""

import os
import pkgutil
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from ftkit import kernels
from ftkit.kernels.native import cache, kernel, store

MAX_PROCESS_COUNT = 8  # the largest kernel takes about this fraction of the time of all kernels
INDEX_BYTES = 2


def list_kernel_names() -> list[str]:
    """Every kernel, as `module:function` relative to this package."""
    names = []
    prefix = f"{kernels.__name__}."
    for _, module_name, _ in pkgutil.walk_packages(kernels.__path__, prefix):
        if not module_name.startswith(f"{prefix}native"):
            names += [
                f"{module_name.removeprefix(prefix)}:{name}"
                for name, value in vars(import_module(module_name)).items()
                if isinstance(value, kernel) and value.function.__module__ == module_name
            ]
    return sorted(names, key=lambda name: not name.startswith("training."))  # the largest first


def _get_function(name: str) -> Callable[..., Any]:
    return pkgutil.resolve_name(f"ftkit.kernels.{name}").function


def find_uncached(names: Sequence[str]) -> list[str]:
    """The kernels in `names` that have no valid cache entry."""
    return [name for name in names if not cache.is_cached(_get_function(name))]


def is_cache_writable() -> bool:
    """Create the cache directory if it is missing, and return whether files can be added."""
    directory = store.get_cache_directory()
    with suppress(OSError):
        store.create_cache_directory()
    return directory.is_dir() and os.access(directory, os.W_OK | os.X_OK)


def compile_kernels(names: Sequence[str], process_count: int) -> None:
    """Cache the kernels `names`, in at most `process_count` processes including this one.

    List the largest first. No worker outlives the call.
    """
    process_count = min(process_count, len(names), MAX_PROCESS_COUNT)
    with ExitStack() as stack:
        # The queue is a pipe of indices into `names`, which every process reads until it is empty.
        queue, write_end = os.pipe()
        stack.callback(os.close, queue)
        with open(write_end, "wb") as file:
            file.writelines(index.to_bytes(INDEX_BYTES) for index in range(len(names)))
        workers = []
        with suppress(OSError):  # a process limit, or a sandbox
            for _ in range(process_count - 1 if _can_start_interpreter() else 0):
                workers.append(stack.enter_context(_start_worker(queue, names)))
                stack.callback(workers[-1].kill)
        _compile_queued(queue, names)
        for worker in workers:
            worker.wait()
    for name in find_uncached(names):  # a worker failed; raise its error here, if it recurs
        cache.get_object_code(_get_function(name))


def _can_start_interpreter() -> bool:
    """In a frozen or embedding application, `sys.executable` is the application itself."""
    is_python = Path(sys.executable or "").name.lower().startswith("python")
    return is_python and not getattr(sys, "frozen", False)


def _start_worker(queue: int, names: Sequence[str]) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, str(queue), *names],
        env=os.environ
        | {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OPENBLAS_NUM_THREADS": "1"},
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        pass_fds=[queue],
    )


def _compile_queued(queue: int, names: Sequence[str]) -> None:
    while index := os.read(queue, INDEX_BYTES):
        cache.get_object_code(_get_function(names[int.from_bytes(index)]))


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # returns when the parent ends, even by SIGKILL
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    _compile_queued(int(sys.argv[1]), sys.argv[2:])
    os._exit(0)  # the parent is waiting, and finalizing Numba's objects is slow
