import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import entropy

from ftkit.model.csr_matrix import CsrMatrix
from ftkit.plotting import layout


def generate_clusters(cluster_count, size):
    """The centers are orthogonal, so no linear projection to the plane separates them all."""
    labels = np.arange(cluster_count).repeat(size)
    noise = np.random.default_rng(0).normal(0, 0.1, (len(labels), cluster_count))
    return (np.eye(cluster_count)[labels] + noise).astype(np.float32), labels


def test_neighbors_match_exhaustive_search():
    vectors = np.random.default_rng(0).normal(5, 1, (150, 7)).astype(np.float32)
    vectors[1:4] = vectors[0]
    ids, distances = layout.find_neighbors(vectors)
    expected = cdist(vectors, vectors, "sqeuclidean") + np.diag([np.inf] * 150)
    np.testing.assert_allclose(distances, np.sort(expected)[:, : ids.shape[1]], atol=1e-4)
    np.testing.assert_allclose(distances, np.take_along_axis(expected, ids, 1), atol=1e-4)


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_conditional_probabilities_have_the_perplexity(scale):
    distances = scale * np.random.default_rng(0).exponential(size=(20, 90)).astype(np.float32)
    probabilities = layout.compute_conditional_probabilities(distances, 30)
    np.testing.assert_allclose(np.exp(entropy(probabilities, axis=1)), 30, rtol=1e-3)


def test_gradient_matches_dense_formula():
    rng, count = np.random.default_rng(0), 530  # two chunks, and a partial vector
    points = rng.normal(0, 3, (2, count)).astype(np.float32)
    p = rng.random((count, count)) * (rng.random((count, count)) < 0.05)
    p = (p / p.sum()).astype(np.float32)
    rows, columns = p.nonzero()
    offsets = rows.searchsorted(np.arange(count + 1))
    affinities = CsrMatrix(offsets, columns.astype(np.int32), p[rows, columns], count)
    weights = 1 / (1 + cdist(points.T, points.T, "sqeuclidean")) - np.eye(count)
    forces = (2 * p - weights / weights.sum()) * weights
    expected = (forces * (points[:, :, None] - points[:, None])).sum(axis=2)
    actual = layout.compute_gradient(points, affinities, 2, np.arange(count))
    np.testing.assert_allclose(actual, expected, atol=1e-7)


@pytest.mark.parametrize("max_repelling_points", [4096, 200])
def test_layout_separates_clusters(max_repelling_points, monkeypatch):
    monkeypatch.setattr(layout, "MAX_REPELLING_POINTS", max_repelling_points)
    vectors, labels = generate_clusters(20, 25)
    coordinates, _ = layout.compute_layout(vectors)
    nearest = cdist(coordinates, coordinates).argsort(axis=1)[:, :25]
    assert (labels[nearest] == labels[:, None]).mean() > 0.99


def test_layout_is_independent_of_thread_count():
    vectors, _ = generate_clusters(4, 130)
    first, second = (layout.compute_layout(vectors, thread_count=n)[0] for n in (1, 2))
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize("shape", [(1, 5), (2, 5), (3, 1), (100, 2)])
@pytest.mark.parametrize("spread", [0, 1])
def test_few_or_identical_vectors_have_finite_coordinates(shape, spread):
    vectors = np.random.default_rng(0).normal(1, spread, shape).astype(np.float32)
    coordinates, _ = layout.compute_layout(vectors)
    assert coordinates.shape == (shape[0], 2)
    assert np.isfinite(coordinates).all()
