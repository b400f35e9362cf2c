"""Dense NumPy counterparts of the linear classifier's sparse arrays."""

import numpy as np


def densify(offsets, columns, values, column_count):
    matrix = np.zeros((len(offsets) - 1, column_count))
    np.add.at(matrix, (np.arange(len(matrix)).repeat(np.diff(offsets)), columns), values)
    return matrix


def get_term_counts(dataset):
    """Return examples x terms."""
    matrix, term_count = dataset.matrix, len(dataset.term_features.offsets) - 1
    return densify(matrix.offsets, matrix.terms, matrix.counts, term_count)


def get_term_features(dataset):
    """Return terms x features."""
    rows = dataset.term_features
    return densify(rows.offsets, rows.columns, 1, len(dataset.feature_kinds))


def get_targets(dataset):
    """Return examples x labels."""
    rows = dataset.targets
    return densify(rows.offsets, rows.columns, rows.values, dataset.label_count)


def get_weights(estimator, dataset):
    """Return features x labels."""
    weights = np.zeros((len(dataset.feature_kinds), dataset.label_count))
    features, labels, values = estimator.select_weights(10**9)
    weights[features, labels] = values
    return weights


def compute_inputs(estimator, dataset):
    """Return examples x features: tf / |x|, whose product with the weights is the scores."""
    counts, term_features = get_term_counts(dataset), get_term_features(dataset)
    frequencies = (counts > 0) + np.log(counts.clip(1))
    energies = term_features @ estimator.energies
    energies[: dataset.missing_counts.shape[1]] += (
        estimator.missing_energies @ dataset.missing_counts
    )
    return frequencies @ term_features / np.sqrt(frequencies**2 @ energies)[:, None]
