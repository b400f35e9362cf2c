"""The on-disk cache of object code.

A key digests the bytecode and constants that this process imported, not the source files, which
an upgrade may have replaced since. Comments and the names of locals are not part of it.
"""

import gc
import hashlib
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from enum import EnumType
from functools import cache
from importlib.util import MAGIC_NUMBER
from inspect import CO_HAS_DOCSTRING
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from ftkit.errors import FtkitError
from ftkit.kernels.native import store, target
from ftkit.kernels.native.arrays import Struct
from ftkit.kernels.native.host import read_version_file
from ftkit.kernels.native.registry import SUBROUTINES
from ftkit.log import logger

# A list, so that threads with a copy of the context see that the callback has been called.
_miss_callbacks: ContextVar[list[Callable[[], object]] | None] = ContextVar("miss", default=None)


@contextmanager
def call_on_first_miss(callback: Callable[[], object]) -> Iterator[None]:
    """Within the block, call `callback` before the first compilation. It may fill the cache."""
    token = _miss_callbacks.set([callback])
    try:
        yield
    finally:
        _miss_callbacks.reset(token)


def is_cached(function: Callable[..., Any]) -> bool:
    return bool(store.read_entry(_get_entry_name(function)))


def get_object_code(function: Callable[..., Any]) -> bytes:
    """Read a kernel's object code from the cache, or compile and store it."""
    name = _get_entry_name(function)
    while not (object_code := store.read_entry(name)) and (callbacks := _miss_callbacks.get()):
        callbacks.pop()()
    if object_code:
        return object_code
    with _pause_garbage_collection():
        object_code = _import_compiler()(function)
    store.write_entry(name, object_code)
    return object_code


def _get_entry_name(function: Callable[..., Any]) -> str:
    name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"
    return f"{name}.{compute_cache_key(function)}"


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """Numba allocates many objects that stay alive, and that each collection would traverse."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def compute_cache_key(function: Callable[..., Any]) -> str:
    """Digest the toolchain, the target, and all the code and data that `function` reaches."""
    descriptions: list[Any] = [
        (_COMPILER_DIGEST, np.__version__, MAGIC_NUMBER),
        (target.TRIPLE, target.CPU, target.FEATURES, target.BOUNDS_CHECK),
    ]
    pending, visited = [function], {function}

    def describe(value: Any, names: tuple[str, ...] = ()) -> Any:
        """Convert to data with a stable repr. `names` are the attributes that may be read."""
        if isinstance(value, int | float | str):
            return value
        if isinstance(value, FunctionType) and value in SUBROUTINES:
            if value not in visited:
                visited.add(value)
                pending.append(value)
            return value.__module__, value.__qualname__, pending.index(value), SUBROUTINES[value]
        if isinstance(value, tuple):
            return getattr(value, "_fields", None), [describe(item) for item in value]
        if isinstance(value, CodeType):
            return value.co_code, value.co_names, value.co_argcount, describe(value.co_consts)
        if isinstance(value, np.ndarray):
            return value.dtype.str, value.shape, hashlib.sha256(value.tobytes()).hexdigest()
        if isinstance(value, EnumType):
            return dict[str, Any](value.__members__)
        if isinstance(value, type) and issubclass(value, Struct):
            return [(name, describe(field.annotation)) for name, field in value.fields.items()]
        if isinstance(value, ModuleType) and not _is_library(value):
            own_name = value.__name__.rpartition(".")[2]  # a package may contain itself
            return describe_namespace(vars(value), tuple(n for n in names if n != own_name))
        if isinstance(value, ModuleType | type | FunctionType):  # a library's, or a primitive
            return value.__name__, getattr(value, "_fields", None)
        return repr(value)

    def describe_namespace(namespace: dict[str, Any], names: tuple[str, ...]) -> list[Any]:
        return [(name, describe(namespace[name], names)) for name in names if name in namespace]

    descriptions.append(describe(tuple(function.__annotations__.values())))
    for reached in pending:  # grows as `describe` finds subroutines
        code = reached.__code__
        constants = code.co_consts[bool(code.co_flags & CO_HAS_DOCSTRING) :]
        closure = tuple(cell.cell_contents for cell in reached.__closure__ or ())
        descriptions.append(describe((code.replace(co_consts=constants), closure)))
        descriptions.append(describe_namespace(reached.__globals__, code.co_names))
    return store.compute_key(descriptions)


def _is_library(module: ModuleType) -> bool:
    package = module.__name__.partition(".")[0]
    return package == "numpy" or package in sys.stdlib_module_names


def _digest_compiler_sources() -> bytes:
    """Digest the compiler from disk, since a warm start does not import it."""
    digest = hashlib.sha256(read_version_file("numba") + read_version_file("llvmlite"))
    for path in sorted(Path(__file__).parent.glob("*.py")):
        digest.update(path.read_bytes())
    return digest.digest()


_COMPILER_DIGEST = _digest_compiler_sources()


@cache
def _import_compiler() -> Callable[..., bytes]:
    """Import the compiler that the keys describe. Runs once in each process that compiles."""
    logger.debug("Compiling kernels for this processor (first use only)")
    try:
        from ftkit.kernels.native.compiler import compile_kernel
    finally:  # an upgrade can also make the import fail
        if _digest_compiler_sources() != _COMPILER_DIGEST:
            raise FtkitError("ftkit or Numba was upgraded while this process ran; restart it")
    return compile_kernel
