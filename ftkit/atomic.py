"""Write a file so that its path holds either the old content or all of the new."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

StrPath = str | os.PathLike[str]

FALLOC_FL_KEEP_SIZE = 1  # from <linux/falloc.h>


@contextmanager
def atomic_write(path: StrPath) -> Iterator[BinaryIO]:
    """Open `path` for writing. If the block fails, the file keeps its old content."""
    try:
        with _select_writer(path) as file:
            yield file
    except OSError as error:
        error.filename = error.filename or os.fspath(path)
        raise


def preallocate(file: BinaryIO, byte_count: int) -> None:
    """Reserve the next `byte_count` bytes of `file`, which makes writing them faster on ext4.

    Does nothing where fallocate(2) is unsupported; `os.posix_fallocate` would emulate it slowly.
    """
    import ctypes

    with suppress(AttributeError, OSError):  # not Linux, or a file in memory
        extent = ctypes.c_int64(file.tell()), ctypes.c_int64(byte_count)
        ctypes.CDLL(None).fallocate(file.fileno(), FALLOC_FL_KEEP_SIZE, *extent)


def _select_writer(path: StrPath) -> AbstractContextManager[BinaryIO]:
    """A rename installs a new inode, which the holder of an open handle would never see."""
    if not os.path.exists(path):
        return _write_and_rename(path)
    if not os.path.isfile(path):
        return open(path, "wb")  # a device or a pipe
    if not os.path.getsize(path):  # typically another program's temporary file
        return _write_empty_file(path)
    return _write_and_copy(path) if _is_open_for_writing(path) else _write_and_rename(path)


def _is_open_for_writing(path: StrPath) -> bool:
    """Whether this process has a writable descriptor of the file, as `NamedTemporaryFile` has."""
    import fcntl

    status = os.stat(path)
    for descriptor in map(int, os.listdir("/dev/fd") if os.path.isdir("/dev/fd") else ()):
        with suppress(OSError):  # closed since the listing
            is_writable = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY
            if is_writable and os.path.samestat(os.fstat(descriptor), status):
                return True
    return False


@contextmanager
def _write_and_rename(path: StrPath) -> Iterator[BinaryIO]:
    target = Path(os.path.realpath(path))
    temporary = target.with_name(f".{target.name[:50]}.{os.urandom(4).hex()}.tmp")
    try:
        with open(temporary, "xb") as file:
            yield file
            if target.exists():  # a power failure must not replace the old file by an empty one
                file.flush()
                os.fsync(file.fileno())
                temporary.chmod(target.stat().st_mode & 0o777)
        temporary.replace(target)
    except OSError as error:
        if error.filename == str(temporary):
            error.filename = os.fspath(path)
        raise
    finally:
        if os.path.lexists(temporary):
            temporary.unlink()


@contextmanager
def _write_empty_file(path: StrPath) -> Iterator[BinaryIO]:
    try:
        with open(path, "wb") as file:
            yield file
    except BaseException:
        with suppress(OSError):
            os.truncate(path, 0)
        raise


@contextmanager
def _write_and_copy(path: StrPath) -> Iterator[BinaryIO]:
    import shutil
    import tempfile

    with tempfile.TemporaryFile() as temporary:
        yield temporary
        temporary.seek(0)
        with open(path, "wb") as file:
            shutil.copyfileobj(temporary, file)
