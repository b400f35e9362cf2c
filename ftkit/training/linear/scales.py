"""The scale of each feature, from its statistics in a subset of the examples."""

import numpy as np

from ftkit.kernels.linear import statistics
from ftkit.kernels.linear.terms import SparseRows, compute_squared_norms
from ftkit.tasks import FeatureKind
from ftkit.training.linear.dataset import LinearDataset

CHUNK_PAIRS = 1 << 22
KIND_ENERGIES = np.array([1, 1.5, 1])  # relative totals, by FeatureKind


def _create_accumulator(size: int) -> statistics.SparseAccumulator:
    return statistics.SparseAccumulator(
        values=np.zeros(size, np.float32), indices=np.empty(size + 1, np.int32)
    )


def group_by_label(dataset: LinearDataset, examples: np.ndarray) -> SparseRows:
    """Return labels x `examples`. An example's weight is divided among its labels."""
    targets, weights = dataset.targets, np.zeros(len(dataset), np.float32)
    weights[examples] = dataset.example_weights[examples]
    weights /= np.add.reduceat(targets.values, targets.offsets[:-1])
    example_ids = np.repeat(np.arange(len(dataset), dtype=np.int32), np.diff(targets.offsets))
    values = targets.values * weights[example_ids]
    entries = np.flatnonzero(values)
    entries = entries[np.argsort(targets.columns[entries], kind="stable")]
    offsets = targets.columns[entries].searchsorted(np.arange(dataset.label_count + 1))
    return SparseRows(offsets=offsets, columns=example_ids[entries], values=values[entries])


def count_label_features(dataset: LinearDataset, label_examples: SparseRows) -> SparseRows:
    """Return labels x features: the weighted number of examples that have both."""
    feature_count, term_features = len(dataset.feature_kinds), dataset.term_features
    terms, features = map(_create_accumulator, (len(term_features.offsets), feature_count))
    arguments = dataset.matrix, term_features, terms, features
    # Untouched capacity costs nothing, so one pass usually suffices.
    capacity = max(2 * len(dataset.matrix.terms), CHUNK_PAIRS) + feature_count
    offsets = np.zeros(dataset.label_count + 1, np.int64)
    columns, values, first = [], [], 0
    while first < dataset.label_count:
        remaining = SparseRows(
            offsets=label_examples.offsets[first:],
            columns=label_examples.columns,
            values=label_examples.values,
        )
        out = SparseRows(
            offsets=np.zeros(len(remaining.offsets), np.int64),
            columns=np.empty(capacity, np.int32),
            values=np.empty(capacity, np.float32),
        )
        count = statistics.count_label_features(remaining, *arguments, out)
        offsets[first : first + count + 1] = offsets[first] + out.offsets[: count + 1]
        columns.append(out.columns[: out.offsets[count]])
        values.append(out.values[: out.offsets[count]])
        first += count
    return SparseRows(
        offsets=offsets, columns=np.concatenate(columns), values=np.concatenate(values)
    )


class FeatureScales:
    """The base of the estimators.

    A feature's squared scale g ** 2, its energy, is the KL divergence of its smoothed label
    distribution from the prior, times a factor that gives each kind of feature the same total.
    """

    prior_smoothing = 2.0  # examples' worth of the prior in each feature's label distribution

    def _fit_scales(self, dataset: LinearDataset, examples: np.ndarray) -> SparseRows:
        """Return the labels x features counts, which are too large to keep."""
        self.examples, self._dataset = examples, dataset
        label_examples = group_by_label(dataset, examples)
        totals = np.diff(
            np.append(0, label_examples.values.cumsum(dtype=float))[label_examples.offsets]
        )
        self.priors = ((totals + 0.5) / (totals + 0.5).sum()).astype(np.float32)
        label_features = count_label_features(dataset, label_examples)
        self.frequencies = np.zeros(len(dataset.feature_kinds), np.float32)
        statistics.sum_columns(label_features, self.frequencies)
        self.energies, self.missing_energies = self._compute_energies(label_features)
        return label_features

    def _compute_energies(self, label_features: SparseRows) -> tuple[np.ndarray, np.ndarray]:
        """Return each feature's energy, and that of a feature with no row for each kind."""
        kinds, energies = self._dataset.feature_kinds, np.empty_like(self.frequencies)
        smoothing = self.prior_smoothing
        statistics.compute_divergences(
            label_features, self.priors, self.frequencies, smoothing, energies
        )
        # An unseen feature counts as the average one that was seen once.
        smoothed = smoothing * self.priors
        unseen = self.priors @ ((1 + smoothed) * np.log1p(1 / smoothed)) / (1 + smoothing)
        unseen += np.log(smoothing / (1 + smoothing))
        energies = np.where(self.frequencies > 0, np.maximum(energies, 1e-6), unseen)
        totals = np.bincount(kinds, energies * self.frequencies, len(FeatureKind))
        totals += unseen * self._dataset.missing_totals * len(self.examples) / len(self._dataset)
        factors = (KIND_ENERGIES * len(self.examples) / np.maximum(totals, 1)).astype(np.float32)
        return (energies * factors[kinds]).astype(np.float32), np.float32(unseen * 1) * factors

    def _get_term_energies(self) -> np.ndarray:
        term_features, missing_counts = self._dataset.term_features, self._dataset.missing_counts
        sums = np.append(0, self.energies[term_features.columns].cumsum(dtype=float))
        energies = np.diff(sums[term_features.offsets]).astype(np.float32)
        energies[: missing_counts.shape[1]] += self.missing_energies @ missing_counts
        return energies

    def _sum_over_examples(self, term_values: np.ndarray) -> np.ndarray:
        """Return `sum(tf ** 2 * term_values)` for each example, where tf is at least 1."""
        sums = np.empty(len(self._dataset), np.float32)
        compute_squared_norms(self._dataset.matrix, term_values, sums)
        return sums

    def _compute_inverse_norms(self) -> np.ndarray:
        return 1 / np.sqrt(self._sum_over_examples(self._get_term_energies()) + 1e-30)
