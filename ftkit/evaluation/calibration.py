"""How well probabilities predict correctness: reliability, ECE, log-loss and coverage."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ftkit.evaluation.curves import ThresholdCounts
from ftkit.evaluation.gold import LabeledBatch, map_labeled_batches
from ftkit.model.classifier import Classifier
from ftkit.model.ranked import Ranked
from ftkit.text.sources import TextChunk

BIN_COUNT = 10
EPSILON = np.finfo(np.float32).eps  # bounds each term of the log-loss, as in scikit-learn


class ReliabilityDiagram(NamedTuple):
    """The non-empty probability bins. Bin i is [i, i + 1) / bin_count, and the last includes 1."""

    bin_indices: np.ndarray
    counts: np.ndarray
    mean_probabilities: np.ndarray
    accuracies: np.ndarray

    @classmethod
    def from_predictions(
        cls, probabilities: np.ndarray, is_correct: np.ndarray, bin_count: int = BIN_COUNT
    ) -> ReliabilityDiagram:
        bins = np.minimum((probabilities * bin_count).astype(np.int64), bin_count - 1)
        indices, inverse, counts = np.unique(bins, return_inverse=True, return_counts=True)
        means = (np.bincount(inverse, values) / counts for values in (probabilities, is_correct))
        return cls(indices, counts, *means)

    @property
    def expected_calibration_error(self) -> float:
        """ECE = sum_b count_b * |accuracy_b - mean_probability_b| / sum_b count_b."""
        gaps = np.abs(self.accuracies - self.mean_probabilities)
        return float(np.average(gaps, weights=self.counts))


class CoverageCurve(NamedTuple):
    """For each distinct threshold in descending order: the fraction of lines whose top
    probability reaches it, and the accuracy on those lines."""

    thresholds: np.ndarray
    coverages: np.ndarray
    precisions: np.ndarray

    @classmethod
    def from_predictions(cls, probabilities: np.ndarray, is_correct: np.ndarray) -> CoverageCurve:
        counts = ThresholdCounts.from_predictions(probabilities, is_correct)
        coverages = counts.predicted_counts / len(probabilities)
        return cls(counts.thresholds, coverages, counts.precisions)

    def find_max_coverage(self, min_precision: float) -> tuple[float, float, float] | None:
        """Return (threshold, coverage, precision) at the lowest threshold with `min_precision`."""
        if not len(indices := np.flatnonzero(self.precisions >= min_precision)):
            return None
        threshold, coverage, precision = (float(column[indices[-1]]) for column in self)
        return threshold, coverage, precision


class Calibration(NamedTuple):
    """Parallel arrays with one element for each labeled line."""

    top_probabilities: np.ndarray
    is_correct: np.ndarray
    log_losses: np.ndarray

    @classmethod
    def from_probabilities(
        cls, batch: LabeledBatch, probabilities: np.ndarray, is_normalized: bool
    ) -> Calibration:
        """`probabilities` has the shape (line_count, label_count)."""
        top = Ranked.from_scores(probabilities, 1, has_features=probabilities.any(1))
        losses = compute_log_losses(batch, probabilities, is_normalized)
        return cls(top.scores[:, 0], batch.is_gold(top.ids)[:, 0], losses)

    @classmethod
    def from_batches(cls, batches: Iterable[Calibration]) -> Calibration:
        return cls(*map(np.concatenate, zip(*batches, strict=True)))

    @property
    def reliability(self) -> ReliabilityDiagram:
        return ReliabilityDiagram.from_predictions(self.top_probabilities, self.is_correct)

    @property
    def coverage_curve(self) -> CoverageCurve:
        return CoverageCurve.from_predictions(self.top_probabilities, self.is_correct)

    @property
    def log_loss(self) -> float:
        """The mean over the lines that have a gold label in the model, in nats."""
        losses = self.log_losses[~np.isnan(self.log_losses)]
        return float(losses.mean()) if len(losses) else math.nan


def compute_log_losses(
    batch: LabeledBatch, probabilities: np.ndarray, is_normalized: bool
) -> np.ndarray:
    """Return each line's cross-entropy, or NaN if the model has none of its gold labels.

    If the probabilities sum to 1, that is the mean of -log p over the gold labels. Otherwise it is
    the binary cross-entropy, summed over all labels.
    """
    line_count, label_count = probabilities.shape
    is_known = batch.gold_ids < label_count
    rows, ids = batch.gold_rows[is_known], batch.gold_ids[is_known]
    gold_counts = np.bincount(rows, minlength=line_count)
    if is_normalized:
        terms = -np.log(np.maximum(probabilities[rows, ids], EPSILON))
        losses = np.bincount(rows, terms, line_count) / np.maximum(gold_counts, 1)
    else:
        likelihoods = 1 - probabilities
        likelihoods[rows, ids] = probabilities[rows, ids]
        losses = -np.log(np.maximum(likelihoods, EPSILON)).sum(1, np.float64)
    return np.where(gold_counts > 0, losses, np.nan)


def evaluate_calibration(
    classifier: Classifier, chunks: Iterable[TextChunk], thread_count: int | None = None
) -> Calibration:
    def evaluate_batch(batch: LabeledBatch) -> Calibration:
        probabilities = classifier.predict_probabilities(batch.lines, thread_count=1)
        return Calibration.from_probabilities(batch, probabilities, classifier.loss.is_normalized)

    batches = map_labeled_batches(evaluate_batch, classifier, chunks, -1, thread_count)
    return Calibration.from_batches(batches)
