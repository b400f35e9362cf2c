"""Row arithmetic and k-means against NumPy."""

import numpy as np
import pytest

from ftkit.kernels import kmeans
from ftkit.kernels.native import F32, I32, LANES, Matrix, copy_padded, kernel
from ftkit.kernels.native.primitives import load, store
from ftkit.kernels.vector_ops import average_rows, exp


@kernel
def run_exp(values: F32, out: F32) -> None:
    for offset in range(0, len(values), LANES):
        store(out, offset, exp(load(values, offset)))


@kernel
def run_average_rows(out: F32, matrix: Matrix, rows: I32) -> None:
    average_rows(out, matrix, rows)


def test_exp_has_float32_precision_and_clips_its_argument():
    values = np.linspace(-100, 100, 1000 * LANES, dtype=np.float32)
    run_exp(values, actual := np.zeros_like(values))
    np.testing.assert_allclose(actual, np.exp(values.astype(float).clip(-87, 87)), rtol=5e-7)


@pytest.mark.parametrize("vector_count", range(1, 19))
def test_average_rows_at_every_strip_width(vector_count):
    matrix = copy_padded(np.random.default_rng(0).random((5, vector_count * LANES)))
    run_average_rows(actual := np.zeros_like(matrix[0]), matrix, rows := np.int32([4, 0, 4]))
    np.testing.assert_allclose(actual, matrix[rows].mean(axis=0), rtol=1e-6)


@pytest.mark.parametrize("subvector_dim", [1, 2, 5])
def test_each_point_is_encoded_as_its_nearest_centroid(subvector_dim):
    points, centroids = np.random.default_rng(0).normal(size=(2, 256, subvector_dim))
    codebook = copy_padded(centroids.T, subvector_dim + kmeans.EXTRA_ROWS)
    codes = np.zeros((256, 2), np.uint8)
    kmeans.encode_subvectors(points.astype(np.float32), codebook, codes, 1)
    distances = ((points[:, None] - centroids) ** 2).sum(axis=2)
    np.testing.assert_allclose(distances[range(256), codes[:, 1]], distances.min(axis=1), atol=1e-5)
