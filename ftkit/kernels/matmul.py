"""Small matrix products over indexed rows, with a tile of accumulators in registers.

A tile takes three quarters of the register file, and leaves the rest to its operands (Goto and van
de Geijn, 2008): 6 rows of 4 vectors with AVX-512, and 6 rows of 1 vector with AVX2 or NEON.
"""

from ftkit.kernels.native import F32, I32, LANES, STRIP, Matrix, inline, noinline
from ftkit.kernels.native.primitives import (
    Strip,
    load,
    load_strip,
    splat_pairs,
    store_strip,
    sum_pairs,
    transpose_pairs,
    zero_strip,
)
from ftkit.kernels.native.target import VECTOR_REGISTER_COUNT
from ftkit.kernels.prefetch import PrefetchQueue, issue_prefetch, reserve_prefetches
from ftkit.kernels.vector_ops import for_each_block

# With a band (low, high), source row k has weight 0 in output row i unless low <= k - i <= high.
FULL_BAND = (-(1 << 40), 1 << 40)
ALL_LANES = (1 << LANES) - 1
LOW_LANES = (1 << LANES // 2) - 1
TILE_HEIGHT = 6
TILE_WIDTH = VECTOR_REGISTER_COUNT // 8


@noinline
def transpose(columns: Matrix, matrix: Matrix) -> None:
    """Pack `matrix[:LANES]` into `columns`, of shape (padded dim, LANES), for `compute_logits`."""
    for offset in range(0, len(columns), LANES):
        transpose_pairs(columns, matrix, offset)


@inline
def _multiply_pairs(
    matrix: Matrix, rows: I32, columns: Matrix, queue: PrefetchQueue, half: int
) -> tuple[Strip, Strip]:
    """Return the sums of the even and odd terms for one `half` of the lanes, and for the upper
    half. A caller that ignores the second result does not compute it."""
    cursor, increment = reserve_prefetches(queue, (len(columns) + 1) >> 1)
    sums = upper_sums = zero_strip()
    for k in range(0, len(columns), 2):
        issue_prefetch(queue, cursor)
        cursor += increment
        pairs = splat_pairs(matrix, rows, k)
        sums += pairs * load(columns[k + half], 0)
        upper_sums += pairs * load(columns[k + 1], 0)
    return sums, upper_sums


@noinline
def compute_logit_tile(
    out: F32, matrix: Matrix, rows: I32, columns: Matrix, queue: PrefetchQueue, lane_mask: int
) -> None:
    """`compute_logits` for the first STRIP of `rows`. Lanes outside `lane_mask` may be set to 0."""
    low = high = zero_strip()
    if VECTOR_REGISTER_COUNT > 3 * STRIP:
        low, high = _multiply_pairs(matrix, rows, columns, queue, 0)
    else:
        if lane_mask & LOW_LANES:
            low = _multiply_pairs(matrix, rows, columns, queue, 0)[0]
        store_strip(out, 0, STRIP, low)
        if lane_mask > LOW_LANES:
            high = _multiply_pairs(matrix, rows, columns, queue, 1)[0]
        low = load_strip(out, 0, STRIP)
    store_strip(out, 0, STRIP, sum_pairs(low, high))


@inline
def compute_logits(
    out: Matrix, matrix: Matrix, rows: I32, columns: Matrix, queue: PrefetchQueue
) -> None:
    """`out[: len(rows)] = matrix[rows] @ vectors.T`, for the LANES vectors packed in `columns`.

    Terms are taken in pairs, so that a vector holds two terms for half of the lanes; an odd length
    reads one more column. `rows` must be followed by STRIP valid row indices. `out` is contiguous,
    with LANES columns and STRIP spare rows.
    """
    for first in range(0, len(rows), STRIP):
        compute_logit_tile(out[first], matrix, rows[first:], columns, queue, ALL_LANES)


@inline
def _add_strip(row: F32, offset: int, vector_count: int, strip: Strip) -> None:
    store_strip(row, offset, vector_count, load_strip(row, offset, vector_count) + strip)


@inline
def _multiply_block(
    offset: int,
    vector_count: int,
    height: int,
    out: Matrix,
    out_rows: I32,
    weights: F32,
    strides: tuple[int, int],
    source: Matrix,
    source_rows: I32,
    queue: PrefetchQueue,
    prefetches: tuple[int, int],
) -> None:
    """Accumulate `vector_count` vectors of `height` output rows: a constant, and `len(out_rows)`
    rounded up to an even number. The accumulators of the other rows are optimized away."""
    row_stride, last = strides[0], len(out_rows) - 1
    last_weights = weights[last * row_stride :]
    weights_1 = weights[row_stride:] if height > 2 else last_weights
    weights_3 = weights[3 * row_stride :] if height > 4 else last_weights
    cursor, increment = prefetches
    cursor += increment * len(source_rows) * (offset // (TILE_WIDTH * LANES))
    sum_0 = sum_1 = sum_2 = sum_3 = sum_4 = sum_5 = zero_strip()
    for k in range(len(source_rows)):
        issue_prefetch(queue, cursor)
        cursor += increment
        strip, index = load_strip(source[source_rows[k]], offset, vector_count), k * strides[1]
        sum_0 += strip * weights[index]
        sum_1 += strip * weights_1[index]
        if height > 2:
            sum_2 += strip * weights[2 * row_stride + index]
            sum_3 += strip * weights_3[index]
        if height > 4:
            sum_4 += strip * weights[4 * row_stride + index]
            sum_5 += strip * last_weights[index]
    _add_strip(out[out_rows[0]], offset, vector_count, sum_0)
    if height > 2 or last == 1:
        _add_strip(out[out_rows[1]], offset, vector_count, sum_1)
    if height > 2:
        _add_strip(out[out_rows[2]], offset, vector_count, sum_2)
    if height > 4 or (height > 2 and last == 3):
        _add_strip(out[out_rows[3]], offset, vector_count, sum_3)
    if height > 4:
        _add_strip(out[out_rows[4]], offset, vector_count, sum_4)
    if height > 4 and last == 5:
        _add_strip(out[out_rows[5]], offset, vector_count, sum_5)


@noinline
def accumulate_tile(
    out: Matrix,
    out_rows: I32,
    weights: F32,
    strides: tuple[int, int],
    source: Matrix,
    source_rows: I32,
    queue: PrefetchQueue,
) -> None:
    """Add weighted sums of `source[source_rows]` to 1 to TILE_HEIGHT `out_rows`.

    The weight of source row k in output row i is `weights[i * strides[0] + k * strides[1]]`.
    """
    width = len(out[0])
    block_count = (width + TILE_WIDTH * LANES - 1) // (TILE_WIDTH * LANES)
    prefetches = reserve_prefetches(queue, block_count * len(source_rows))
    arguments = out, out_rows, weights, strides, source, source_rows, queue, prefetches
    if len(out_rows) > 4:
        for_each_block(_multiply_block, width, TILE_WIDTH, (6, *arguments))
    elif len(out_rows) > 2:
        for_each_block(_multiply_block, width, TILE_WIDTH, (4, *arguments))
    else:
        for_each_block(_multiply_block, width, TILE_WIDTH, (2, *arguments))


@inline
def _accumulate_band(
    out: Matrix,
    out_rows: I32,
    weights: F32,
    strides: tuple[int, int],
    band: tuple[int, int],
    source: Matrix,
    source_rows: I32,
    queue: PrefetchQueue,
) -> None:
    for i in range(0, len(out_rows), TILE_HEIGHT):
        end = min(i + TILE_HEIGHT, len(out_rows))
        start, stop = max(i + band[0], 0), min(end + band[1], len(source_rows))
        if start < stop:
            tile_weights, rows = weights[i * strides[0] + start * strides[1] :], out_rows[i:end]
            accumulate_tile(
                out, rows, tile_weights, strides, source, source_rows[start:stop], queue
            )


@inline
def accumulate_matmul(
    out: Matrix,
    out_rows: I32,
    weights: Matrix,
    source: Matrix,
    source_rows: I32,
    queue: PrefetchQueue,
    band: tuple[int, int],
) -> None:
    """`np.add.at(out, out_rows, weights @ source[source_rows])`.

    `weights` is contiguous, and the rows of `out` and `source` are padded.
    """
    _accumulate_band(
        out, out_rows, weights[0], (len(weights[0]), 1), band, source, source_rows, queue
    )


@inline
def accumulate_transposed_matmul(
    out: Matrix,
    out_rows: I32,
    weights: Matrix,
    source: Matrix,
    source_rows: I32,
    queue: PrefetchQueue,
    band: tuple[int, int],
) -> None:
    """`np.add.at(out, out_rows, weights.T @ source[source_rows])`."""
    _accumulate_band(
        out, out_rows, weights[0], (1, len(weights[0])), band, source, source_rows, queue
    )
