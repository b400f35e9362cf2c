"""`-continue` for the linear classifier: train from a model's weights, on new and replayed
examples. The replayed ones hold the old labels' scores, and are negatives for the new labels."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ftkit.kernels.linear.rows import LABELS, WEIGHTS, LinearRows
from ftkit.kernels.linear.terms import SparseRows
from ftkit.model.calibration import Calibration
from ftkit.model.decision_parameters import DecisionParameters
from ftkit.model.sparse_table import SparseTable
from ftkit.model.weights import NO_TERM_COUNTS, Weights
from ftkit.options import Options
from ftkit.parallel import chunk_slices
from ftkit.training.examples import ExampleIndex
from ftkit.training.linear import pruned_counts, replay
from ftkit.training.linear.dataset import LinearDataset, build_dataset
from ftkit.training.linear.estimator import LinearEstimator
from ftkit.training.linear.term_counts import TermCounts, count_terms, decode_term_counts
from ftkit.training.linear.trainer import LinearTrainer

# Target values of all replayed examples. A label without one is pushed down, which makes the model
# overconfident over successive runs, so only a large model omits its lowest-scoring labels.
MAX_SOFT_TARGETS = 1 << 22
# A few corrections are repeated in each epoch, until they are this fraction of the examples.
MIN_CORRECTION_FRACTION, MAX_CORRECTION_REPEATS = 0.05, 4
CHUNK_SCORES = 1 << 22
# The calibration is refitted only if the new examples are this fraction of all examples. Fewer may
# be a biased sample (corrections, or one label), or be mostly the old model's training examples.
MIN_CALIBRATION_FRACTION = 0.8
ESTIMATED_REPLAY_WEIGHT = 3  # estimated term counts are too low, since pruned terms have none


class InitialModel(NamedTuple):
    """The model to continue, with the feature and label ids of the new data set."""

    features: np.ndarray  # of each of its rows
    energies: np.ndarray  # of each of its rows
    missing_energies: np.ndarray
    labels: np.ndarray
    weight_keys: np.ndarray  # label * feature_count + feature
    weight_values: np.ndarray
    new_fraction: float  # the new examples, out of those and its own
    replay_start: int  # the first replayed example


def _list_weights(weights: Weights) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the input row, label and value of each non-zero weight."""
    words, ngrams = weights.word_rows, weights.ngram_rows
    assert isinstance(words, SparseTable)
    assert isinstance(ngrams, SparseTable)
    sizes = np.append(np.diff(words.offsets), np.diff(ngrams.offsets))
    return (
        np.arange(len(sizes)).repeat(sizes),
        np.append(words.columns, ngrams.columns),
        np.append(words.decode_values(), ngrams.decode_values()),
    )


class ContinuedEstimator(LinearEstimator):
    def __init__(
        self, dataset: LinearDataset, examples: np.ndarray, options: Options, initial: InitialModel
    ) -> None:
        self._initial = initial
        super().__init__(dataset, examples, options)
        # A feature that was not replayed has still occurred, and pruning depends on that.
        self.frequencies[initial.features] = self.frequencies[initial.features].clip(1)
        self.examples = examples.repeat(self._get_repeat_counts())
        if self._has_dense_rows:  # with more labels, scoring all of them would be too slow
            self._problem.targets = self._compute_soft_targets(options)

    def _get_repeat_counts(self) -> np.ndarray:
        """Examples of a new label are not repeated, since that would lower its precision."""
        initial, targets = self._initial, self._dataset.targets
        is_correction = np.isin(targets.columns[targets.offsets[self.examples]], initial.labels)
        is_correction &= self.examples < self._dataset.real_count
        repeat_count = MIN_CORRECTION_FRACTION / initial.new_fraction
        return np.where(is_correction, int(np.clip(repeat_count, 1, MAX_CORRECTION_REPEATS)), 1)

    def _compute_energies(self, label_features: SparseRows) -> tuple[np.ndarray, np.ndarray]:
        """Interpolate between the old energies and those of the replayed and new examples."""
        initial, (energies, missing_energies) = (
            self._initial,
            super()._compute_energies(label_features),
        )
        fraction = np.float32(1 - initial.new_fraction)
        energies[initial.features] += fraction * (initial.energies - energies[initial.features])
        return energies, missing_energies + fraction * (initial.missing_energies - missing_energies)

    def _create_rows(self, label_features: SparseRows) -> LinearRows:
        """A pair of an old feature and an old label has its old weight, and any other pair its
        centroid's. Each old weight needs a slot, so its pair is added to `label_features`."""
        initial, feature_count = self._initial, len(self.frequencies)
        label_count = self._dataset.label_count
        labels = np.arange(label_count).repeat(np.diff(label_features.offsets))
        keys, indices = np.unique(
            np.append(labels * feature_count + label_features.columns, initial.weight_keys),
            return_inverse=True,
        )
        counts = np.bincount(indices[: len(labels)], label_features.values, len(keys))
        features, old_entries = (keys % feature_count).astype(np.int32), indices[len(labels) :]
        if not self._has_dense_rows:  # where a slot needs a fraction of the feature's frequency
            counts[old_entries] = self.frequencies[features[old_entries]]
        offsets = keys.searchsorted(np.arange(label_count + 1) * feature_count)
        rows = super()._create_rows(
            SparseRows(offsets=offsets, columns=features, values=counts.astype(np.float32))
        )

        is_old_feature, is_old_label = (
            np.zeros(feature_count, bool),
            np.zeros(label_count + 1, bool),
        )
        is_old_feature[initial.features] = is_old_label[initial.labels] = True
        dense_rows = np.full(feature_count, -1)
        dense_rows[self.dense_features] = np.arange(len(self.dense_features))
        labels, features = np.divmod(initial.weight_keys, feature_count)
        (entries,) = np.nonzero(dense_rows[features] >= 0)
        rows.dense[np.ix_(is_old_feature[self.dense_features], initial.labels)] = 0
        rows.dense[dense_rows[features[entries]], labels[entries]] = initial.weight_values[entries]

        labels, features = rows.record_labels[:, LABELS:], self.record_features[:, None]
        records, slots = np.nonzero(is_old_feature[features] & is_old_label[labels])
        values = np.zeros(len(keys), np.float32)
        values[old_entries] = initial.weight_values
        slot_keys = labels[records, slots].astype(np.int64) * feature_count + features[records, 0]
        rows.records[records, WEIGHTS + slots] = values[keys.searchsorted(slot_keys)]
        return rows

    def _compute_soft_targets(self, options: Options) -> SparseRows:
        """Return all targets, with those of the replayed examples set from their initial scores."""
        dataset, old_labels, start = self._dataset, self._initial.labels, self._initial.replay_start
        examples, labels, values = np.arange(start, len(dataset), dtype=np.int32), [], []
        count = min(MAX_SOFT_TARGETS // len(examples), len(old_labels))
        for chunk in chunk_slices(len(examples), CHUNK_SCORES // dataset.label_count):
            scores = self.compute_scores(examples[chunk])[:, old_labels]
            top = np.argpartition(scores, -count, axis=1)[:, -count:]
            labels.append(old_labels[top])
            top_scores = np.take_along_axis(scores, top, axis=1)
            values.append(replay.compute_stationary_targets(top_scores, options.loss_type))
        targets, end = dataset.targets, dataset.targets.offsets[start]
        kept = SparseRows(
            offsets=targets.offsets[: start + 1],
            columns=targets.columns[:end],
            values=targets.values[:end],
        )
        return replay.append_targets(kept, np.concatenate(labels), np.concatenate(values))


class ContinuedTrainer(LinearTrainer):
    def __init__(self, examples: ExampleIndex, options: Options, initial_weights: Weights) -> None:
        assert initial_weights.linear
        self._old, self._old_parameters = initial_weights, initial_weights.linear
        super().__init__(examples, options)

    def _build_dataset(self, examples: ExampleIndex) -> LinearDataset:
        old, vocabulary = self._old, self._vocabulary
        bucket_ids = old.buckets.get_bucket_ids(len(old.ngram_rows))
        dataset = build_dataset(examples, self.options, bucket_ids)
        ngram_rows = dataset.buckets.get_bucket_ids(0).searchsorted(bucket_ids)
        features = np.append(
            vocabulary.lookup_word_ids(old.vocabulary.word_texts),
            vocabulary.word_count + ngram_rows,
        )
        labels = vocabulary.lookup_label_ids(old.vocabulary.label_texts).astype(np.int64)
        weight_rows, weight_labels, values = _list_weights(old)
        if is_exact := len(data := self._old_parameters.term_counts) > 0:
            old_counts = decode_term_counts(data, len(features), len(labels))
        else:
            old_counts = pruned_counts.estimate_term_counts(old, weight_rows, weight_labels, values)
        old_counts = old_counts.map_rows(features).map_labels(labels, vocabulary.label_count)
        new_counts = count_terms(dataset)
        if not is_exact:
            old_counts = pruned_counts.add_background_words(
                old_counts, new_counts, old, features, vocabulary.word_count
            )
            if len(labels) < vocabulary.label_count:
                pruned_counts.drop_new_word_ngrams(dataset, features)
        self._term_counts = old_counts.add_counts(new_counts)
        new_fraction = new_counts.example_counts.sum() / self._term_counts.example_counts.sum()
        self._refits_calibration = new_fraction >= MIN_CALIBRATION_FRACTION

        keys = labels[weight_labels] * len(dataset.feature_kinds) + features[weight_rows]
        tables = old.word_rows, old.ngram_rows
        scales = np.concatenate([table.get_scales(np.arange(len(table))) for table in tables])
        self._initial = InitialModel(
            features=features,
            energies=scales**2,
            missing_energies=self._old_parameters.missing_scales**2,
            labels=labels,
            weight_keys=keys,
            weight_values=values,
            new_fraction=new_fraction,
            replay_start=len(dataset),
        )
        replay_weight = 1 if is_exact else ESTIMATED_REPLAY_WEIGHT
        return replay.add_replay_examples(dataset, old_counts, replay_weight, self.options.seed)

    def _list_folds(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        return super()._list_folds() if self._refits_calibration else iter(())

    def _create_estimator(self, examples: np.ndarray) -> LinearEstimator:
        return ContinuedEstimator(self._dataset, examples, self.options, self._initial)

    def _map_label_values(self, values: np.ndarray) -> np.ndarray:
        """Reorder an array by the new label ids. A new label gets the median."""
        if not len(values):
            return values
        mapped = np.full(self._dataset.label_count, np.median(values), np.float32)
        mapped[self._initial.labels] = values
        return mapped

    def _calibrate(self) -> tuple[Calibration, DecisionParameters | None]:
        """The old model may have been trained on the folds, so they cannot estimate precision."""
        if self._refits_calibration:
            calibration, decisions = super()._calibrate()
        else:
            calibration, decisions = self._old_parameters.calibration, self._old.decisions
            biases, slopes = map(self._map_label_values, (calibration.biases, calibration.slopes))
            calibration = calibration._replace(biases=biases, slopes=slopes)
            if decisions:
                thresholds = self._map_label_values(decisions.label_thresholds)
                decisions = decisions._replace(label_thresholds=thresholds)
        return calibration, decisions.drop_predictions() if decisions else None

    def _get_weight_budget(self) -> int:
        return max(super()._get_weight_budget(), len(self._initial.weight_keys))

    def _count_terms(self) -> TermCounts:
        return self._term_counts

    def export_weights(self, *, copy: bool = False) -> Weights:
        """Estimated term counts are not stored, since the next run would take them as exact."""
        weights = super().export_weights(copy=copy)
        if weights.linear is None or len(self._old_parameters.term_counts):
            return weights
        return replace(weights, linear=weights.linear._replace(term_counts=NO_TERM_COUNTS))
