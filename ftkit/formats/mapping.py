"""The bytes of a model file, isolated from later writes to that file.

`cp new.bin model.bin` truncates and rewrites the inode. Under a plain memory map that mixes two
models or raises SIGBUS. So a small file is read into memory, and a large one is mapped under a
read lease (fcntl(2), "Leases"): the kernel blocks any process that opens the file for writing
until the lease is released. A watcher thread notices the blocked writer, replaces the mapping by
a private copy at the same address, and releases the lease. Queries need no check of their own.
"""

import ctypes
import mmap
import os
import signal
import stat
import threading
import time
import weakref
from io import FileIO

import numpy as np

from ftkit.atomic import StrPath
from ftkit.errors import ModelFileError
from ftkit.log import logger
from ftkit.parallel import for_each_chunk

MIN_LEASED_BYTES = 16_000_000  # reading a smaller file takes a few milliseconds
MIN_UNLEASED_MAPPED_BYTES = 100_000_000  # and only if the file is write-protected
CHUNK_BYTES = 16 << 20
POLL_SECONDS = 0.2  # the kernel revokes a lease after fs.lease-break-time, 45 s by default
MAP_FIXED, PROT_NONE, MFD_CLOEXEC = 0x10, 0, 1  # from <sys/mman.h>


def open_model_file(path: StrPath) -> np.ndarray:
    """Return the file's content as read-only bytes. Processes share a large file's pages."""
    name = os.fspath(path)
    try:
        with FileIO(path) as file:
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode):
                return np.frombuffer(file.readall(), np.uint8)
            if status.st_size >= MIN_LEASED_BYTES and _acquire_lease(file):
                return np.frombuffer(_LeasedMapping.create(file, name), np.uint8)
            if status.st_size >= MIN_UNLEASED_MAPPED_BYTES:
                if _is_write_protected(file):
                    return np.frombuffer(_map_shared(file), np.uint8)
                logger.info(f"Reading {name} into memory; after `chmod a-w` it would be mapped")
            return _read_private_copy(file, name)
    except OSError as error:
        raise ModelFileError(f"cannot open the model {name}: {error.strerror}") from None


def _get_version(descriptor: int) -> tuple[int, int]:
    status = os.fstat(descriptor)
    return status.st_size, status.st_mtime_ns


def _read_private_copy(file: FileIO, name: str) -> np.ndarray:
    size, _ = version = _get_version(file.fileno())
    buffer = np.empty(size + 64, np.uint8)
    data = buffer[-buffer.ctypes.data % 64 :][:size]  # arrays start on a cache line, as if mapped

    def read_chunk(chunk: slice) -> None:
        offset = chunk.start
        while count := os.preadv(file.fileno(), [data[offset : chunk.stop].data], offset):
            offset += count

    for_each_chunk(read_chunk, size, CHUNK_BYTES)
    if _get_version(file.fileno()) != version:
        raise ModelFileError(f"the model {name} was modified while it was being read")
    data.flags.writeable = False
    return data


def _map_shared(file: FileIO) -> mmap.mmap:
    return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ, trackfd=False)


def _is_write_protected(file: FileIO) -> bool:
    is_writable = os.fstat(file.fileno()).st_mode & 0o222
    return not is_writable or bool(os.fstatvfs(file.fileno()).f_flag & os.ST_RDONLY)


def _acquire_lease(file: FileIO) -> bool:
    """Return False unless this is Linux, the user owns the file, and no writer has it open."""
    import fcntl

    try:
        # The default notification, SIGIO, would terminate the process. SIGURG is ignored.
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except AttributeError, OSError:
        return False
    return True


class _LeasedMapping:
    """Watches the lease of one mapping until a writer breaks it or the mapping is collected.

    The lease belongs to the open file description, which forked children share. It is never
    unlocked explicitly: it ends when every process has dropped its descriptor and its mapping.
    """

    def __init__(self, pages: mmap.mmap, descriptor: int, name: str) -> None:
        self._pages = weakref.ref(pages)
        self._descriptor, self._name = descriptor, name
        self._version = _get_version(descriptor)
        self._copy = _create_memory_file()  # empty until `_detach`; forked children share it

    @classmethod
    def create(cls, file: FileIO, name: str) -> mmap.mmap:
        pages = _map_shared(file)
        cls(pages, os.dup(file.fileno()), name).start_watcher()
        return pages

    def start_watcher(self) -> None:
        _leased_mappings.add(self)
        threading.Thread(target=self._watch, name="ftkit-lease", daemon=True).start()

    def _watch(self) -> None:
        import fcntl

        # F_GETLEASE reports F_UNLCK as soon as a writer is waiting.
        while self._pages() and fcntl.fcntl(self._descriptor, fcntl.F_GETLEASE) == fcntl.F_RDLCK:
            time.sleep(POLL_SECONDS)
        if pages := self._pages():
            self._detach(np.frombuffer(pages, np.uint8))
        _leased_mappings.discard(self)
        os.close(self._descriptor)
        self._copy.close()

    def _detach(self, data: np.ndarray) -> None:
        """Replace the file's pages by a copy. MAP_FIXED is atomic, so running queries continue."""
        import fcntl

        copy = self._copy
        try:
            fcntl.lockf(copy, fcntl.LOCK_EX)  # held by one process, until `_watch` closes the file
            offset = copy.seek(0, os.SEEK_END)  # so only the first process copies
            while count := os.sendfile(copy.fileno(), self._descriptor, offset, CHUNK_BYTES):
                offset += count
            if _get_version(self._descriptor) != self._version:
                raise OSError("the lease expired first")
            _map_over(data, mmap.PROT_READ, mmap.MAP_SHARED, copy.fileno())
        except OSError as error:
            logger.error(
                f"The model {self._name} is being overwritten and could not be copied ({error}). "
                "Load it again: a query to the old model will terminate this process."
            )
            _map_over(data, PROT_NONE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1)


def _create_memory_file() -> FileIO:
    """Call memfd_create(2), which portable builds of Python omit from `os`."""
    descriptor = ctypes.CDLL(None, use_errno=True).memfd_create(b"ftkit-model", MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(os.strerror(ctypes.get_errno()))
    return FileIO(descriptor, "r+")


def _map_over(data: np.ndarray, protection: int, flags: int, descriptor: int) -> None:
    """Call mmap(2) with MAP_FIXED on the address range of `data`."""
    map_pages = ctypes.CDLL(None, use_errno=True).mmap
    map_pages.restype = ctypes.c_void_p
    address, size = ctypes.c_void_p(data.ctypes.data), ctypes.c_size_t(len(data))
    result = map_pages(address, size, protection, flags | MAP_FIXED, descriptor, ctypes.c_int64(0))
    if result != address.value:
        raise OSError(os.strerror(ctypes.get_errno()))


def _restart_watchers() -> None:
    for mapping in list(_leased_mappings):
        mapping.start_watcher()


_leased_mappings: set[_LeasedMapping] = set()
os.register_at_fork(after_in_child=_restart_watchers)  # a child inherits mappings, but no threads
