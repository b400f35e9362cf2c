import numpy as np
import pytest
from linear_reference import densify, get_targets, get_term_counts, get_term_features

from ftkit.kernels.linear import statistics
from ftkit.training.linear import scales


def count_label_features(dataset, examples):
    """Return the sparse result, and the same as labels x features."""
    rows = scales.count_label_features(dataset, scales.group_by_label(dataset, examples))
    return rows, densify(rows.offsets, rows.columns, rows.values, len(dataset.feature_kinds))


@pytest.mark.parametrize("chunk_pairs", [0, 1 << 22])
@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_label_feature_counts_equal_a_matrix_product(
    class_weight, chunk_pairs, lines, create_dataset, monkeypatch
):
    monkeypatch.setattr(scales, "CHUNK_PAIRS", chunk_pairs)
    lines = [f"{line} longsharedword{i % 3}" for i, line in enumerate(lines)]
    _, dataset, _ = create_dataset(lines, classWeight=class_weight)
    examples = np.arange(0, len(dataset), 3, dtype=np.int32)
    targets = get_targets(dataset)
    targets *= (dataset.example_weights / targets.sum(axis=1))[:, None]
    features = (get_term_counts(dataset) > 0) @ get_term_features(dataset)
    expected = targets[examples].T @ features[examples]
    np.testing.assert_allclose(count_label_features(dataset, examples)[1], expected, rtol=1e-5)


def test_divergences_equal_the_definition(lines, create_dataset):
    _, dataset, _ = create_dataset(lines)
    rows, counts = count_label_features(dataset, np.arange(len(dataset), dtype=np.int32))
    priors = np.random.default_rng(0).dirichlet(np.full(len(counts), 5)).astype(np.float32)
    frequencies, actual = np.zeros((2, counts.shape[1]), np.float32)
    statistics.sum_columns(rows, frequencies)
    statistics.compute_divergences(rows, priors, frequencies, 2.0, actual)
    posteriors = (counts.T + 2 * priors) / (counts.sum(axis=0) + 2)[:, None]
    expected = (posteriors * np.log(posteriors / priors)).sum(axis=1)
    np.testing.assert_allclose(actual, expected, atol=1e-5)
