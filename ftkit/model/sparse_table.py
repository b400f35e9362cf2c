"""The rows of a linear classifier: a column for each label, and most entries zero."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from ftkit.kernels import tables as kernels
from ftkit.kernels.native import allocate_aligned, round_up_to_lanes
from ftkit.kernels.tables import CENTROID_COUNT
from ftkit.model.tables import CHUNK_FLOATS, EmbeddingTable
from ftkit.text.string_array import partition_by_cost

MAX_CODE_RANGE = 4096  # the ratio of a codebook's largest magnitude to its smallest
MIN_DENSE_ROW_SIZE = 8
QUANTIZED_CODE_STEP = 4  # a quantized table uses every fourth level, so its codes deflate well


def _quantize_logarithmically(
    magnitudes: np.ndarray, level_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return byte codes, and levels in geometric progression that span `magnitudes`."""
    top = max(float(magnitudes.max(initial=0)), 1e-20)
    bottom = min(max(float(magnitudes.min(initial=top)), top / MAX_CODE_RANGE), top / 2)
    positions = np.log(np.maximum(magnitudes, bottom) / bottom) * (
        (level_count - 1) / np.log(top / bottom)
    )
    return np.rint(positions).astype(np.uint8), np.geomspace(
        bottom, top, level_count, dtype=np.float32
    )


@dataclass(frozen=True, eq=False)
class SparseTable(EmbeddingTable):
    """CSR: row i has the entries from `offsets[i]` to `offsets[i + 1]`. Entry j is in `columns[j]`,
    and its value is `centroids[values[j]]` times its row's scale, which is the feature's weight."""

    offsets: np.ndarray = field(kw_only=True)
    columns: np.ndarray = field(kw_only=True)
    is_quantized: bool = field(default=False, kw_only=True)  # a result of `quantize`

    @classmethod
    def from_entries(
        cls, rows: np.ndarray, columns: np.ndarray, values: np.ndarray, scales: np.ndarray, dim: int
    ) -> SparseTable:
        """Quantize entries, which are sorted by row and include their row's factor of `scales`."""
        scale_codes, scale_levels = _quantize_logarithmically(scales, CENTROID_COUNT)
        magnitudes = np.abs(values / scale_levels[scale_codes][rows])
        codes, levels = _quantize_logarithmically(magnitudes, CENTROID_COUNT // 2)
        return cls(
            values=codes + (values < 0) * np.uint8(CENTROID_COUNT // 2),
            dim=dim,
            centroids=np.append(levels, -levels),
            scale_codes=scale_codes,
            scales=scale_levels,
            offsets=np.append(0, np.bincount(rows, minlength=len(scales)).cumsum()),
            columns=columns.astype(np.int32),
        )

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, rows: slice | np.ndarray) -> SparseTable:
        sizes = self.offsets[1:][rows] - self.offsets[:-1][rows]
        offsets = np.append(0, sizes.cumsum())
        entries = np.repeat(self.offsets[:-1][rows] - offsets[:-1], sizes) + np.arange(offsets[-1])
        return replace(
            self,
            values=self.values[entries],
            scale_codes=np.asarray(self.scale_codes)[rows],
            offsets=offsets,
            columns=self.columns[entries],
        )

    def decode_values(self) -> np.ndarray:
        """Return the value of each entry."""
        scales = self.get_scales(np.arange(len(self)))
        return self.centroids[self.values] * scales.repeat(np.diff(self.offsets))

    def select_entries(self, mask: np.ndarray) -> SparseTable:
        """Return the same rows, with only the entries in `mask`."""
        offsets = np.append(0, mask.cumsum())[self.offsets]
        return replace(self, values=self.values[mask], columns=self.columns[mask], offsets=offsets)

    def quantize(self) -> SparseTable:
        """Round each code to the middle of its step, and zero the levels that become unused."""
        codes, step = np.arange(CENTROID_COUNT, dtype=np.uint8), QUANTIZED_CODE_STEP
        rounded = codes // step * step + step // 2
        centroids = self.centroids * (codes == rounded)
        return replace(self, values=rounded[self.values], centroids=centroids, is_quantized=True)

    def dot(self, rows: np.ndarray, vector: np.ndarray) -> np.ndarray:
        sums = np.empty(len(rows))
        for chunk in partition_by_cost(self.offsets[rows + 1] - self.offsets[rows], CHUNK_FLOATS):
            table = self[rows[chunk]]
            indices = np.arange(len(table)).repeat(np.diff(table.offsets))
            products = table.decode_values() * vector[table.columns]
            sums[chunk] = np.bincount(indices, products, len(table))
        return sums

    @property
    def precision(self) -> str:
        return "sparse"

    def _copy_dense_rows(self) -> dict[str, np.ndarray]:
        """Return the kernels' copies of the rows that are at least half full. Those belong to the
        most frequent features, and vector instructions add them several times as fast."""
        sizes = np.diff(self.offsets)
        is_dense = sizes >= max(self.dim // 2, MIN_DENSE_ROW_SIZE)
        if not (dense_count := int(is_dense.sum())):
            return {}
        indices = np.full(len(self), -1, np.int32)
        indices[is_dense] = np.arange(dense_count)
        rows = allocate_aligned(dense_count, round_up_to_lanes(self.dim))
        entries = is_dense.repeat(sizes)
        flat_indices = np.arange(0, rows.size, rows.shape[1]).repeat(sizes[is_dense])
        flat_indices += self.columns[entries]
        rows.ravel()[flat_indices] = self.centroids.take(self.values[entries])
        return {"dense_rows": rows, "dense_indices": indices}

    @cached_property
    def kernel_view(self) -> kernels.TableView:
        sparse: dict[str, Any] = {
            "sparse_offsets": self.offsets,
            "sparse_columns": self.columns,
            "sparse_codes": self.values,
            **self._copy_dense_rows(),
        }
        return kernels.TableView(
            **sparse,
            dim=self.dim,
            centroids=self.centroids,
            scale_codes=np.asarray(self.scale_codes),
            scales=self.scales,
        )

    def find_validation_error(self) -> str | None:
        entry_count = len(self.columns)
        for array, dtype, length in (
            (self.values, np.uint8, entry_count),
            (self.columns, np.int32, entry_count),
            (self.centroids, np.float32, CENTROID_COUNT),
            (self.scales, np.float32, CENTROID_COUNT),
            (self.scale_codes, np.uint8, len(self)),
        ):
            if array is None or array.dtype != dtype or array.shape != (length,):
                return "has a sparse array of the wrong type or length"
        if self.offsets[-1] != entry_count or np.diff(self.offsets).min(initial=0) < 0:
            return "has row lengths that do not sum to its entry count"
        if entry_count and not 0 <= self.columns.min() <= self.columns.max() < self.dim:
            return "has a column out of range"
        return None
