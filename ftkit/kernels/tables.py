"""Read and sum the rows of an embedding table in place, in any of its encodings."""

import numpy as np

from ftkit.kernels.native import (
    F32,
    I32,
    I64,
    LANES,
    U8,
    F16Matrix,
    I8Matrix,
    Matrix,
    Struct,
    U8Matrix,
    inline,
    kernel,
    noinline,
)
from ftkit.kernels.native.primitives import (
    get_address,
    load,
    load_masked_strip,
    prefetch,
    splat,
    store,
    store_strip,
    zero_strip,
)
from ftkit.kernels.vector_ops import (
    add_scaled,
    copy_unpadded,
    fill,
    for_each_strip,
    prefetch_row,
    set_scaled,
)

CENTROID_COUNT = 256
PREFETCH_DISTANCE = 256  # rows to prefetch before summing


class TableView(Struct):
    """One of the four matrices, or the sparse arrays, hold the rows; the others are empty."""

    dim: int
    float32_values: Matrix
    float16_values: F16Matrix
    int8_values: I8Matrix
    codes: U8Matrix  # product quantization: (row_count, subvector_count) centroid indices
    centroids: F32  # by subvector, then by code; followed by LANES zeros
    subvector_dim: int
    scale_codes: U8  # row i is multiplied by `scales[scale_codes[i]]`; by `scales[0]` if empty
    scales: F32
    sparse_offsets: I64  # CSR, where an entry's value is `centroids[sparse_codes[entry]]`
    sparse_columns: I32
    sparse_codes: U8
    dense_rows: Matrix  # padded, unscaled copies of the sparse rows that are mostly nonzero
    dense_indices: I32  # each sparse row's index in `dense_rows`, or -1; empty if there is none


@inline
def _get_row_scale(table: TableView, row: int) -> float:
    return table.scales[table.scale_codes[row] if len(table.scale_codes) else 0]


@inline
def _sum_strip(
    offset: int, vector_count: int, out: F32, table: TableView, matrix: Matrix, rows: I32
) -> None:
    total = zero_strip()
    for i in range(len(rows)):
        total += load_masked_strip(matrix[rows[i]], offset, vector_count) * _get_row_scale(
            table, rows[i]
        )
    store_strip(out, offset, vector_count, total)


@inline
def _sum_quantized_rows(out: F32, table: TableView, rows: I32) -> None:
    """Sum by subvector. A store overruns into the next subvector, which then overwrites it."""
    codes, centroids = table.codes, table.centroids
    for i in range(len(rows)):
        prefetch(get_address(codes[rows[i]]))
    for subvector in range(len(codes[0])):
        start = subvector * table.subvector_dim
        width = min(table.subvector_dim, table.dim - start)
        for offset in range(0, width, LANES):
            codebook, total = centroids[start * CENTROID_COUNT + offset :], splat(0)
            for i in range(len(rows)):
                total += load(codebook, codes[rows[i], subvector] * width) * _get_row_scale(
                    table, rows[i]
                )
            store(out, start + offset, total)
    store(out, table.dim, splat(0))


@inline
def _copy_centroid(out: F32, centroid: F32, width: int) -> None:
    """May overrun `width`. For a width of 2, scalar loads touch fewer cache lines than a vector."""
    if width == 2:
        out[0], out[1] = centroid[0], centroid[1]
    else:
        store(out, 0, load(centroid, 0))


@inline
def _decode_quantized_row(out: F32, table: TableView, row: int) -> None:
    """`_sum_quantized_rows` for one row with `subvector_dim <= LANES`: the hot path of a search."""
    codes, centroids, width = table.codes[row], table.centroids, table.subvector_dim
    last = len(codes) - 1
    for subvector in range(last):
        centroid = centroids[(subvector * CENTROID_COUNT + codes[subvector]) * width :]
        _copy_centroid(out[subvector * width :], centroid, width)
    start = last * width
    store(out, start, load(centroids, start * CENTROID_COUNT + codes[last] * (table.dim - start)))
    store(out, table.dim, splat(0))
    set_scaled(out[: table.dim], out, _get_row_scale(table, row))


@inline
def _get_dense_index(table: TableView, row: int) -> int:
    return table.dense_indices[row] if len(table.dense_indices) else -1


@inline
def add_sparse_rows(out: F32, table: TableView, rows: I32, factor: float) -> float:
    """`out += factor * table[rows].sum(axis=0)`, unless `out` is empty; it must be padded. Returns
    the sum of the rows' squared scales."""
    offsets, columns, codes = table.sparse_offsets, table.sparse_columns, table.sparse_codes
    centroids, dense_rows, squared_scales = table.centroids, table.dense_rows, 0.0
    for i in range(len(rows)):
        prefetch(get_address(table.scale_codes[rows[i] :]))
        prefetch(get_address(table.dense_indices) + 4 * rows[i])
        prefetch(get_address(offsets[rows[i] :]))
    for i in range(len(rows)):
        dense_index = _get_dense_index(table, rows[i])
        if dense_index >= 0:
            prefetch_row(dense_rows[dense_index])
        else:
            prefetch(get_address(columns[offsets[rows[i]] :]))
            prefetch(get_address(codes[offsets[rows[i]] :]))
    for i in range(len(rows)):
        scale, dense_index = _get_row_scale(table, rows[i]), _get_dense_index(table, rows[i])
        squared_scales += scale * scale
        weight: float = np.float32(scale * factor)  # type: ignore[assignment]
        if dense_index >= 0:
            add_scaled(out[: min(len(out), table.dim)], dense_rows[dense_index], weight)
        elif len(out):
            for entry in range(offsets[rows[i]], offsets[rows[i] + 1]):
                out[columns[entry]] += weight * centroids[codes[entry]]
    return squared_scales


@noinline
def sum_rows(out: F32, table: TableView, rows: I32) -> None:
    """`out[:] = table[rows].sum(axis=0)`, zero-padded. `out` needs LANES spare elements."""
    if len(table.sparse_offsets):
        fill(out[: table.dim], 0)
        add_sparse_rows(out, table, rows, 1)
    elif len(table.codes) and len(rows) == 1 and table.subvector_dim <= LANES:
        _decode_quantized_row(out, table, rows[0])
    elif len(table.codes):
        _sum_quantized_rows(out, table, rows)
    elif len(table.float16_values):
        for_each_strip(_sum_strip, table.dim, (out, table, table.float16_values, rows))
    elif len(table.int8_values):
        for_each_strip(_sum_strip, table.dim, (out, table, table.int8_values, rows))
    else:
        for i in range(min(len(rows), PREFETCH_DISTANCE)):
            prefetch_row(table.float32_values[rows[i]])
        for_each_strip(_sum_strip, table.dim, (out, table, table.float32_values, rows))


@kernel
def read_rows(table: TableView, rows: I32, scratch: F32, out: Matrix) -> None:
    """`out[:] = table[rows]`."""
    for i in range(len(rows)):
        sum_rows(scratch, table, rows[i : i + 1])
        copy_unpadded(out[i], scratch)
