"""Check output paths before any work starts, so that no call replaces one of its inputs."""

import glob
import os
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from ftkit.errors import OptionError

type FileId = tuple[int, int]  # (device, inode), the same for every path and link to a file


def _get_file_id(file: Any) -> FileId | None:
    """Identify a regular file, given as a path or a file object. Anything else has no id."""
    try:
        status = os.stat(file if isinstance(file, str | os.PathLike) else file.fileno())
    except AttributeError, OSError, ValueError:
        return None
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None


def _iterate_input_ids(source: Any) -> Iterator[FileId | None]:
    if isinstance(source, list | tuple):
        # A list of str is a list of texts, which may be long; see `text.sources.resolve_paths`.
        if source and isinstance(source[0], os.PathLike):
            for path in source:
                yield from _iterate_input_ids(path)
    elif not isinstance(source, str | os.PathLike):
        yield _get_file_id(source)
    elif (path := os.fspath(source)) == "-":
        yield _get_file_id(sys.stdin)
    else:
        paths = [path] if os.path.exists(path) else glob.iglob(path, recursive=True)
        yield from map(_get_file_id, paths)


def _get_input_ids(inputs: Iterable[Any]) -> set[FileId]:
    return {file_id for source in inputs for file_id in _iterate_input_ids(source) if file_id}


def _is_terminal(path: str) -> bool:
    with suppress(OSError):
        if stat.S_ISCHR(os.stat(path).st_mode):
            with open(os.open(path, os.O_WRONLY | os.O_NOCTTY), "wb") as device:
                return device.isatty()
    return False


def check_outputs(outputs: Iterable[str | os.PathLike[str] | None], inputs: Iterable[Any]) -> None:
    """Raise OptionError if an output is an input, is listed twice, or cannot be written.

    An input is a path, a glob, "-" for standard input, a list of path objects or a file object.
    Other inputs, such as lists of texts, and empty entries in either argument are ignored.
    """
    paths = [os.fspath(path) for path in outputs if path]
    input_ids = _get_input_ids(inputs) if paths else set()
    real_paths = set()
    for path in paths:
        real_path = os.path.realpath(path)
        directory = os.path.dirname(real_path)
        is_device = os.path.exists(path) and not os.path.isfile(path)
        for is_invalid, cause in (
            (os.path.isdir(path), "it is a directory"),
            (_get_file_id(path) in input_ids, "it is also an input"),
            (real_path in real_paths and not is_device, "it is named twice"),
            (not os.path.isdir(directory), f"there is no directory {os.path.dirname(path)}"),
            (_is_terminal(path), "it is a terminal"),  # which would execute control characters
            (not os.access(path if is_device else directory, os.W_OK), "permission denied"),
        ):
            if is_invalid:
                raise OptionError(f"cannot write {path}: {cause}")
        real_paths.add(real_path)


def check_stdout(inputs: Iterable[Any]) -> None:
    """Raise OptionError if standard output is redirected to an input, which would grow forever."""
    if (file_id := _get_file_id(sys.stdout)) and file_id in _get_input_ids(inputs):
        raise OptionError("cannot write standard output: it is redirected to an input file")
