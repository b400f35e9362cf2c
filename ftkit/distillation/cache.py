"""The cache of a teacher's vectors: an SQLite file for each teacher, keyed by the text's digest."""

import hashlib
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from ftkit.errors import FtkitError

LOCK_TIMEOUT_SECONDS = 60
SCHEMA = "CREATE TABLE IF NOT EXISTS vectors (digest BLOB PRIMARY KEY, vector BLOB)"


def _compute_digest(text: str) -> bytes:
    return hashlib.blake2b(text.encode(), digest_size=16).digest()


class VectorCache:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def read_vectors(self, texts: list[str], out: np.ndarray) -> list[int]:
        """Copy the cached vectors to the rows of `out`. Return the indices of the other texts."""
        missing_indices = []
        for index, text in enumerate(texts):
            query = "SELECT vector FROM vectors WHERE digest = ?", (_compute_digest(text),)
            if row := self._connection.execute(*query).fetchone():
                out[index] = np.frombuffer(row[0], np.float16)
            else:
                missing_indices.append(index)
        return missing_indices

    def write_vectors(self, texts: list[str], vectors: np.ndarray) -> None:
        """Store the float16 `vectors` in one transaction, so an interruption loses at most them."""
        rows = zip(map(_compute_digest, texts), map(np.ndarray.tobytes, vectors), strict=True)
        with self._connection:
            self._connection.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?)", rows)


@contextmanager
def open_cache(directory: Path, teacher_digest: str) -> Iterator[VectorCache]:
    """Open a teacher's cache. Only its owner can read it, since vectors reveal what texts say."""
    path = directory / f"{teacher_digest}.sqlite"
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.touch(mode=0o600)  # SQLite gives its journal the same mode
    try:
        with closing(sqlite3.connect(path, timeout=LOCK_TIMEOUT_SECONDS)) as connection:
            connection.execute(SCHEMA)
            yield VectorCache(connection)
    except sqlite3.DatabaseError as error:
        raise FtkitError(
            f"cannot use the cache {path}: {error}; delete it, or give another -cache directory"
        ) from None
