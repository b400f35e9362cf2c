"""Embedding tables, dense or quantized, behind one interface."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from ftkit.kernels import tables as kernels
from ftkit.kernels.native import LANES, round_up_to_lanes
from ftkit.kernels.tables import CENTROID_COUNT
from ftkit.parallel import chunk_slices, for_each_chunk

CHUNK_FLOATS = 1 << 19

# For each element type: the name of its precision, and the kernel's field for it.
STORAGE_TYPES = {
    "float32": ("float32", "float32_values"),
    "float16": ("float16", "float16_values"),
    "int8": ("int8", "int8_values"),
    "uint8": ("pq", "codes"),
}


class RowSource(Protocol):
    """A matrix that may be computed or decoded on demand."""

    @property
    def dim(self) -> int: ...

    def __len__(self) -> int: ...

    def read_rows(self, rows: np.ndarray, /) -> np.ndarray:
        """Return these rows as float32."""


@dataclass(frozen=True, eq=False)
class EmbeddingTable:
    """Rows of `dim` numbers: floats, small integers, or a centroid's index for each subvector."""

    values: np.ndarray
    dim: int
    centroids: np.ndarray = field(default_factory=lambda: np.empty(0, np.float32))
    subvector_dim: int = 0
    scale_codes: np.ndarray | None = None  # row i is multiplied by `scales[scale_codes[i]]`
    scales: np.ndarray = field(default_factory=lambda: np.ones(1, np.float32))
    # Set by the loader for a mapped table. Raises ModelFileError, and caches its result.
    verify_checksum: Callable[[], None] = lambda: None

    @classmethod
    def from_matrix(cls, matrix: np.ndarray) -> EmbeddingTable:
        return cls(matrix, matrix.shape[1])

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice | np.ndarray) -> EmbeddingTable:
        scale_codes = None if self.scale_codes is None else self.scale_codes[rows]
        return replace(self, values=self.values[rows], scale_codes=scale_codes)

    @property
    def precision(self) -> str:
        return STORAGE_TYPES[self.values.dtype.name][0]

    @property
    def nbytes(self) -> int:
        scales = 0 if self.scale_codes is None else len(self) + self.scales.nbytes
        return self.values.nbytes + self.centroids.nbytes + scales

    @cached_property
    def kernel_view(self) -> kernels.TableView:
        matrix: dict[str, Any] = {STORAGE_TYPES[self.values.dtype.name][1]: self.values}
        return kernels.TableView(
            **matrix,
            dim=self.dim,
            centroids=np.pad(self.centroids.astype(np.float32), (0, LANES)),
            subvector_dim=self.subvector_dim,
            scale_codes=np.empty(0, np.uint8) if self.scale_codes is None else self.scale_codes,
            scales=self.scales,
        )

    def read_rows(self, rows: slice | np.ndarray = slice(None)) -> np.ndarray:
        """Return a float32 copy of `rows`."""
        if self.precision == "float32" and isinstance(rows, slice):
            return np.array(self.values[rows], order="C")
        ids = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows
        out = np.empty((len(ids), self.dim), np.float32)
        scratch = np.empty(round_up_to_lanes(self.dim) + LANES, np.float32)
        kernels.read_rows(self.kernel_view, ids.astype(np.int32), scratch, out)
        return out

    def get_scales(self, rows: np.ndarray) -> np.ndarray:
        return self.scales[
            np.zeros_like(rows) if self.scale_codes is None else self.scale_codes[rows]
        ]

    def dot(self, rows: np.ndarray, vector: np.ndarray) -> np.ndarray:
        """Return `table[rows] @ vector`, decoding a bounded number of rows at a time."""
        chunks = chunk_slices(len(rows), CHUNK_FLOATS // self.dim)
        return np.concatenate([np.empty(0), *(self.read_rows(rows[c]) @ vector for c in chunks)])

    def find_validation_error(self) -> str | None:
        """Return why kernels could not safely read this table, or None."""
        if self.values.ndim != 2 or self.values.dtype.name not in STORAGE_TYPES:
            return "is not a matrix of a known type"
        if self.precision != "pq":
            columns = self.dim
        elif self.subvector_dim < 1 or self.centroids.shape != (self.dim * CENTROID_COUNT,):
            return "has the wrong number of centroids"
        else:
            columns = -(-self.dim // self.subvector_dim)
        if self.values.shape[1] != columns:
            return f"has {self.values.shape[1]} columns, not {columns}"
        codes, scales = self.scale_codes, self.scales
        if scales.dtype != np.float32 or scales.shape != (
            (1,) if codes is None else (CENTROID_COUNT,)
        ):
            return "has the wrong number of scales"
        if codes is not None and (codes.dtype != np.uint8 or codes.shape != (len(self),)):
            return "does not have a scale for each row"
        return None


def build_matrix(
    read_chunk: Callable[[slice], np.ndarray],
    row_count: int,
    dim: int,
    thread_count: int | None = None,
) -> np.ndarray:
    """Return a new matrix, filled on threads with `read_chunk` of each slice of its rows."""
    matrix = np.empty((row_count, dim), np.float32)

    def copy_chunk(chunk: slice) -> None:
        matrix[chunk] = read_chunk(chunk)

    for_each_chunk(copy_chunk, row_count, CHUNK_FLOATS // max(dim, 1), thread_count)
    return matrix
