"""Process tables that may be larger than memory."""

import tempfile
from collections.abc import Callable

import numpy as np

from ftkit.model.tables import RowSource
from ftkit.parallel import chunk_slices, map_ordered
from ftkit.progress import Progress

CHUNK_FLOATS = 1 << 19
MAX_IN_MEMORY_BYTES = 200 << 20

type RowReader = Callable[[np.ndarray], np.ndarray]  # `RowSource.read_rows` as a function


def allocate_matrix(row_count: int, column_count: int, dtype: type = np.float32) -> np.ndarray:
    """Return an uninitialized matrix. A large one is backed by a temporary file."""
    size = row_count * column_count * np.dtype(dtype).itemsize
    if size <= MAX_IN_MEMORY_BYTES:
        return np.empty((row_count, column_count), dtype)
    with tempfile.TemporaryFile(prefix="ftkit-") as file:
        # Writing the blocks now makes a full disk an OSError; in a sparse file it is a SIGBUS.
        zeros = memoryview(bytes(1 << 20))
        file.writelines(zeros[: c.stop - c.start] for c in chunk_slices(size, len(zeros)))
        file.flush()
        return np.asarray(np.memmap(file, dtype, "r+", shape=(row_count, column_count)))


def for_each_row_chunk(
    title: str, process_rows: Callable[[np.ndarray], object], row_count: int, dim: int
) -> None:
    """Call `process_rows` on threads with each chunk of row indices, and show the progress."""

    def process_chunk(chunk: slice) -> int:
        process_rows(np.arange(chunk.start, chunk.stop))
        return chunk.stop

    with Progress(title, row_count) as progress:
        for completed in map_ordered(process_chunk, chunk_slices(row_count, CHUNK_FLOATS // dim)):
            progress.update(completed, f"{completed:,} rows")


def compute_squared_norms(table: RowSource) -> np.ndarray:
    squared_norms = np.empty(len(table), np.float32)

    def process_rows(ids: np.ndarray) -> None:
        squared_norms[ids] = np.einsum("ij,ij->i", rows := table.read_rows(ids), rows)

    for_each_row_chunk("Computing norms", process_rows, len(table), table.dim)
    return squared_norms


def sample_indices(count: int, max_size: int, seed: int = 0) -> np.ndarray:
    """Return a sorted sample of `range(count)` without replacement, of at most `max_size`."""
    if count <= max_size:
        return np.arange(count)
    return np.sort(np.random.default_rng(seed).choice(count, max_size, replace=False))
