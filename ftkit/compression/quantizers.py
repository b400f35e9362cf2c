"""Store rows in fewer bytes: as float16, as int8, or by product quantization (Jégou et al., 2011),
which replaces each subvector by the index of the nearest of 256 centroids."""

from dataclasses import dataclass, replace

import numpy as np

from ftkit.compression.out_of_core import (
    RowReader,
    allocate_matrix,
    for_each_row_chunk,
    sample_indices,
)
from ftkit.kernels import kmeans
from ftkit.kernels.native import allocate_aligned
from ftkit.kernels.tables import CENTROID_COUNT
from ftkit.model.tables import EmbeddingTable, RowSource
from ftkit.parallel import chunk_slices, map_ordered

TRAINING_ROWS = 16_384
KMEANS_ITERATIONS = 12
SUBVECTOR_DIMS = (16, 10, 8, 6, 5, 4, 3, 2)
FLOAT16_MAX = float(np.finfo(np.float16).max)


@dataclass(frozen=True)
class QuantizerConfig:
    precision: str = "float32"
    subvector_dim: int = 2  # for pq
    separates_norm: bool = True  # for pq: quantize each row's norm apart from its direction

    def get_row_bytes(self, dim: int) -> int:
        if self.precision == "pq":
            return -(-dim // self.subvector_dim) + self.separates_norm
        return {"float32": 4 * dim, "float16": 2 * dim, "int8": dim + 1}[self.precision]

    def get_codebook_bytes(self, dim: int) -> int:
        scale_bytes = 4 * CENTROID_COUNT * (self.precision in ("int8", "pq"))
        return scale_bytes + 2 * CENTROID_COUNT * dim * (self.precision == "pq")

    def __str__(self) -> str:
        is_pq = self.precision == "pq"
        return f"pq (subvectors of {self.subvector_dim})" if is_pq else self.precision


def _create_kernel_codebook(centroids: np.ndarray) -> np.ndarray:
    """Return the centroids as columns, with the extra rows that the k-means kernels fill."""
    codebook = allocate_aligned(centroids.shape[1] + kmeans.EXTRA_ROWS, CENTROID_COUNT)
    codebook[: centroids.shape[1]] = centroids.T
    return codebook


def _fit_centroids(points: np.ndarray, iteration_count: int) -> np.ndarray:
    """Run k-means. One centroid is set to zero, so that a zero row decodes to zero."""
    points = points.copy() if len(points) else np.zeros((1, points.shape[1]), np.float32)
    initial_ids = np.resize(sample_indices(len(points), CENTROID_COUNT), CENTROID_COUNT)
    codebook = _create_kernel_codebook(points[initial_ids])
    if len(points) >= CENTROID_COUNT:
        scratch = allocate_aligned(len(codebook), CENTROID_COUNT)
        kmeans.run_lloyd_iterations(points, codebook, scratch, iteration_count)
    centroids = codebook[: points.shape[1]].T.copy()
    centroids[-1 if len(points) < CENTROID_COUNT else np.abs(centroids).sum(axis=1).argmin()] = 0
    return centroids


def _build_scale_codebook(scales: np.ndarray) -> np.ndarray:
    """Return zero, then a geometric series over the range of the positive `scales`."""
    high = float(scales.max(initial=0)) or 1.0
    low = max(float(scales[scales > 0].min(initial=high)), high * 1e-4)
    return np.append(0, np.geomspace(low, high, CENTROID_COUNT - 1)).astype(np.float32)


def _compute_row_scales(rows: np.ndarray, precision: str) -> np.ndarray:
    return np.abs(rows).max(axis=1) / 127 if precision == "int8" else np.linalg.norm(rows, axis=1)


def _safe_divide(rows: np.ndarray, divisors: np.ndarray) -> np.ndarray:
    return rows / np.where(divisors > 0, divisors, 1)[:, None]


def _train_codebooks(
    read_rows: RowReader, row_count: int, dim: int, config: QuantizerConfig, fraction: float
) -> list[np.ndarray]:
    """Return the centroids of each subvector, from `fraction` of the usual training."""
    rows = read_rows(sample_indices(row_count, int(TRAINING_ROWS * fraction)))
    norms, iteration_count = np.linalg.norm(rows, axis=1), max(int(KMEANS_ITERATIONS * fraction), 4)
    rows = (_safe_divide(rows, norms) if config.separates_norm else rows)[norms > 0]
    codebooks = map_ordered(
        lambda columns: _fit_centroids(rows[:, columns], iteration_count),
        chunk_slices(dim, config.subvector_dim),
    )
    return [codebook.clip(-FLOAT16_MAX, FLOAT16_MAX).astype(np.float16) for codebook in codebooks]


class TableEncoder:
    """Builds a quantized table from rows given in any order, and on any threads."""

    def __init__(
        self,
        read_rows: RowReader,
        row_count: int,
        dim: int,
        config: QuantizerConfig,
        training_fraction: float = 1,
    ) -> None:
        """`read_rows` gives the codebooks' training sample. A lower `training_fraction` is faster
        and coarser."""
        self._precision = precision = config.precision
        codebooks: list[np.ndarray] = []
        self._codebooks = codebooks
        if precision == "pq":
            codebooks += _train_codebooks(read_rows, row_count, dim, config, training_fraction)
            codes = allocate_matrix(row_count, len(codebooks), np.uint8)
            centroids = np.concatenate([codebook.ravel() for codebook in codebooks])
            self._table = EmbeddingTable(codes, dim, centroids, min(config.subvector_dim, dim))
        else:
            values = allocate_matrix(row_count, dim, np.dtype(precision).type)
            self._table = EmbeddingTable(values, dim)
        self._has_scales = precision == "int8" or (precision == "pq" and config.separates_norm)
        self._row_scales = np.zeros(row_count, np.float32)

    def _find_codes(self, points: np.ndarray) -> np.ndarray:
        codes, width = (
            np.empty((len(points), len(self._codebooks)), np.uint8),
            self._table.subvector_dim,
        )
        for index, codebook in enumerate(self._codebooks):
            subvectors = points[:, index * width :][:, :width]
            kmeans.encode_subvectors(subvectors, _create_kernel_codebook(codebook), codes, index)
        return codes

    def encode(self, ids: np.ndarray, rows: np.ndarray) -> None:
        """Store `rows` at the indices `ids`."""
        table, precision = self._table, self._precision
        if precision in ("float32", "float16"):
            table.values[ids] = (
                rows.clip(-FLOAT16_MAX, FLOAT16_MAX) if precision == "float16" else rows
            )
            return
        points = (
            _safe_divide(rows, _compute_row_scales(rows, precision)) if self._has_scales else rows
        )
        table.values[ids] = np.rint(points) if precision == "int8" else self._find_codes(points)
        if self._has_scales:  # least squares: scale = <decoded, row> / <decoded, decoded>
            decoded = table.read_rows(ids)
            squared_norms = np.einsum("ij,ij->i", decoded, decoded)
            products = np.einsum("ij,ij->i", decoded, rows)
            self._row_scales[ids] = _safe_divide(products[:, None], squared_norms)[:, 0]

    def decode(self, ids: np.ndarray) -> np.ndarray:
        """Return the stored rows at `ids`, before the rounding of their scales."""
        rows = self._table.read_rows(ids)
        return rows * self._row_scales[ids, None] if self._has_scales else rows

    def build_table(self) -> EmbeddingTable:
        if not self._has_scales:
            return self._table
        scales = _build_scale_codebook(self._row_scales)
        scale_codes = ((scales[1:] + scales[:-1]) / 2).searchsorted(self._row_scales)
        return replace(self._table, scale_codes=scale_codes.astype(np.uint8), scales=scales)


def encode_rows(
    read_rows: RowReader,
    row_count: int,
    dim: int,
    config: QuantizerConfig,
    training_fraction: float = 1,
) -> EmbeddingTable:
    """Quantize `row_count` rows into a table, independently of each other."""
    encoder = TableEncoder(read_rows, row_count, dim, config, training_fraction)
    for_each_row_chunk("Encoding", lambda ids: encoder.encode(ids, read_rows(ids)), row_count, dim)
    return encoder.build_table()


def quantize_table(table: RowSource, config: QuantizerConfig) -> EmbeddingTable:
    return encode_rows(table.read_rows, len(table), table.dim, config)


def estimate_quantization_error(rows: np.ndarray, config: QuantizerConfig) -> float:
    """Return the mean of |decoded - row|^2 / |row|^2 over the sample `rows`."""
    if config.precision in ("float32", "float16"):
        return 1e-8 * (config.precision == "float16")
    training_fraction = 0.5 * len(rows) / TRAINING_ROWS
    table = encode_rows(rows.__getitem__, len(rows), rows.shape[1], config, training_fraction)
    relative_errors = _safe_divide(table.read_rows() - rows, np.linalg.norm(rows, axis=1))
    return float((relative_errors**2).sum(axis=1).mean())


def list_quantizers(dim: int, precision: str | None = None) -> list[QuantizerConfig]:
    """Return the candidate quantizers from finest to coarsest, of one `precision` if given."""
    smallest_by_count = {-(-dim // size): min(size, dim) for size in SUBVECTOR_DIMS}
    configs = [
        *map(QuantizerConfig, ("float32", "float16", "int8")),
        *(QuantizerConfig("pq", size) for size in sorted(smallest_by_count.values())),
    ]
    return [config for config in configs if precision in (None, config.precision)]
