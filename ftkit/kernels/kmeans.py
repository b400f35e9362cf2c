"""k-means with 256 centroids, for product quantization (Jégou et al., 2011)."""

from ftkit.kernels.native import F32, LANES, Matrix, U8Matrix, inline, kernel, noinline
from ftkit.kernels.native.primitives import equal, lane_max, load, maximum, splat, store
from ftkit.kernels.rng import hash_counter
from ftkit.kernels.tables import CENTROID_COUNT
from ftkit.kernels.vector_ops import fill

# A codebook has shape (subvector_dim + EXTRA_ROWS, CENTROID_COUNT), with a centroid in each column.
# The extra rows hold -|centroid|^2 / 2, the column indices, and scratch space for scores.
EXTRA_ROWS = 3


@noinline
def _fill_extra_rows(codebook: Matrix) -> None:
    subvector_dim = len(codebook) - EXTRA_ROWS
    for centroid in range(CENTROID_COUNT):
        squared_norm = 0.0
        for k in range(subvector_dim):
            squared_norm += codebook[k, centroid] ** 2
        codebook[subvector_dim, centroid], codebook[subvector_dim + 1, centroid] = (
            -squared_norm / 2,
            centroid,
        )


@inline
def _find_nearest_centroid(codebook: Matrix, point: F32) -> int:
    """argmin |point - c|^2 = argmax (point . c - |c|^2 / 2). A tie gives the highest index."""
    subvector_dim = len(point)
    biases, indices, scores = (
        codebook[subvector_dim],
        codebook[subvector_dim + 1],
        codebook[subvector_dim + 2],
    )
    max_scores = splat(-3e38)
    for offset in range(0, CENTROID_COUNT, 4 * LANES):
        a, b = load(biases, offset), load(biases, offset + LANES)
        c, d = load(biases, offset + 2 * LANES), load(biases, offset + 3 * LANES)
        for k in range(subvector_dim):
            row, value = codebook[k][offset:], splat(point[k])
            a, b = a + load(row, 0) * value, b + load(row, LANES) * value
            c, d = c + load(row, 2 * LANES) * value, d + load(row, 3 * LANES) * value
        store(scores, offset, a)
        store(scores, offset + LANES, b)
        store(scores, offset + 2 * LANES, c)
        store(scores, offset + 3 * LANES, d)
        max_scores = maximum(maximum(maximum(a, b), maximum(c, d)), max_scores)
    max_score, max_indices = lane_max(max_scores), splat(0)
    for offset in range(0, CENTROID_COUNT, 2 * LANES):
        even = equal(load(scores, offset), max_score) * load(indices, offset)
        odd = equal(load(scores, offset + LANES), max_score) * load(indices, offset + LANES)
        max_indices = maximum(maximum(even, odd), max_indices)
    return int(lane_max(max_indices))


@kernel
def run_lloyd_iterations(
    points: Matrix, codebook: Matrix, sums: Matrix, iteration_count: int
) -> None:
    """Lloyd's algorithm. The centroid of an empty cluster is moved to a random point.

    `sums` is scratch space of shape (subvector_dim + 1, CENTROID_COUNT).
    """
    subvector_dim = len(codebook) - EXTRA_ROWS
    for iteration in range(iteration_count):
        _fill_extra_rows(codebook)
        for k in range(subvector_dim + 1):
            fill(sums[k], 0)
        for i in range(len(points)):
            centroid = _find_nearest_centroid(codebook, points[i])
            sums[subvector_dim, centroid] += 1
            for k in range(subvector_dim):
                sums[k, centroid] += points[i, k]
        for centroid in range(CENTROID_COUNT):
            point_count, random_index = (
                sums[subvector_dim, centroid],
                hash_counter(iteration, centroid) % len(points),
            )
            for k in range(subvector_dim):
                codebook[k, centroid] = (
                    sums[k, centroid] / point_count if point_count > 0 else points[random_index, k]
                )


@kernel
def encode_subvectors(points: Matrix, codebook: Matrix, codes: U8Matrix, column: int) -> None:
    """Write the index of each point's nearest centroid to `codes[:, column]`."""
    _fill_extra_rows(codebook)
    for i in range(len(points)):
        codes[i, column] = _find_nearest_centroid(codebook, points[i])
