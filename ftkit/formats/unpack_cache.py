"""The cache of unpacked models, which lets a compressed model be mapped like any other.

Each archive has a directory `models/DIGEST_OF_PATH`. It holds the file `source`, which records the
archive's path and serves as a lock, and the model, named by the archive's version.
"""

import fcntl
import hashlib
import os
import shutil
from contextlib import suppress
from io import BufferedReader
from pathlib import Path

import numpy as np

from ftkit.atomic import atomic_write
from ftkit.formats.mapping import open_model_file
from ftkit.kernels.native.store import get_cache_directory
from ftkit.log import logger, warn

SAMPLE_BYTES = 1 << 16
SOURCE_NAME = "source"


def _compute_version(file: BufferedReader) -> str:
    """Digest the file's metadata and both of its ends.

    No program can set ctime back. The ends cover a rewrite within one tick of the file system's
    clock: gzip, bzip2, xz and zip store the checksum of their content at or near the end.
    """
    status = os.fstat(file.fileno())
    metadata = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    digest = hashlib.sha256(repr(metadata).encode())
    for offset in 0, max(status.st_size - SAMPLE_BYTES, 0):
        digest.update(os.pread(file.fileno(), SAMPLE_BYTES, offset))
    return digest.hexdigest()


def _remove_orphans(models_directory: Path) -> None:
    """Remove the models whose archive no longer exists."""
    for record in models_directory.glob(f"*/{SOURCE_NAME}"):
        with suppress(OSError):  # a concurrent process may remove it first
            if (source_path := record.read_bytes()) and not os.path.exists(source_path):
                shutil.rmtree(record.parent)


def _create_entry(file: BufferedReader, name: str, source_path: bytes, entry: Path) -> None:
    from ftkit.formats.archives import unpack_model

    for directory in reversed(entry.parents[:3]):
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    _remove_orphans(entry.parents[1])
    with open(entry.with_name(SOURCE_NAME), "ab", buffering=0) as record:
        fcntl.flock(record, fcntl.LOCK_EX)  # concurrent workers wait for the first one
        if entry.exists():
            return
        record.truncate(0)
        record.write(source_path)
        for path in entry.parent.iterdir():  # earlier versions, and the output of a killed process
            if path.name != SOURCE_NAME:
                path.unlink()
        logger.info(f"Unpacking {name} into {entry.parents[1]}")
        with atomic_write(entry) as output:
            os.fchmod(output.fileno(), 0o400)  # private, and mappable without a lease
            unpack_model(file, name, output)
            output.flush()
            os.fsync(output.fileno())  # fastText's format has no checksum to reveal lost pages


def open_unpacked(file: BufferedReader, name: str) -> np.ndarray:
    """Return the bytes of the model in the archive `file`, whose path is `name`."""
    source_path = os.fsencode(os.path.realpath(name))
    directory = get_cache_directory() / "models" / hashlib.sha256(source_path).hexdigest()
    entry = directory / _compute_version(file)
    try:
        if not entry.exists():
            _create_entry(file, name, source_path, entry)
    except OSError as error:
        from ftkit.formats.archives import unpack_in_memory

        warn(
            f"cannot write to {directory.parent} ({error.strerror}), so {name} is unpacked into "
            "memory; set FTKIT_CACHE_DIR to another directory"
        )
        return unpack_in_memory(file, name)
    return open_model_file(entry)
