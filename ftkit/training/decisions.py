"""Fit `DecisionParameters` to a classifier's probabilities on held-out examples."""

from dataclasses import replace

import numpy as np

from ftkit.evaluation.gold import LabeledBatch
from ftkit.log import logger
from ftkit.model.classifier import Classifier
from ftkit.model.decision_parameters import (
    DEFAULT_LABEL_THRESHOLD,
    MIN_EXAMPLE_COUNT,
    PRECISION_TOLERANCE,
    DecisionParameters,
    HeldOutPredictions,
    compute_confidences,
)
from ftkit.model.decisions import REFIT_HINT, predict_with_scope
from ftkit.model.embedder import Embedder
from ftkit.model.weights import Weights
from ftkit.options import Options
from ftkit.tasks import CLASSIFICATION
from ftkit.text.sources import TextChunk
from ftkit.training.examples import ExampleIndex

MAX_EXAMPLE_COUNT = 10_000
MAX_SCORE_COUNT = 1 << 23  # examples times labels, unless that leaves under 200 examples
BIN_COUNT = 200
GAP_FRACTION = 0.4  # below 0.5, so that rounding cannot merge two cutoffs
MAX_CUTOFF_MARGIN = 1.0  # logits
SCOPE_QUANTILE = 0.2  # the fraction of in-scope texts whose confidence has a penalty
MIN_LABEL_THRESHOLD = 0.01


def _fit_label_thresholds(probabilities: np.ndarray, is_gold: np.ndarray) -> np.ndarray:
    """Return each label's threshold.

    One threshold t maximizes micro-F1, at the value F. For calibrated probabilities the best
    threshold is proportional to the best F1 (Lipton et al. 2014), so a label's is t * F_l / F,
    averaged with t. F_l comes from the probabilities, as most labels have few gold examples.
    """
    rows, label_ids = np.nonzero(probabilities >= MIN_LABEL_THRESHOLD)
    values, label_count = probabilities[rows, label_ids], probabilities.shape[1]
    order = np.argsort(-values)
    ranks = np.arange(1, len(order) + 1)
    f1_scores = 2 * is_gold[rows, label_ids][order].cumsum() / (ranks + is_gold.sum())
    if not f1_scores.any():
        return np.full(label_count, DEFAULT_LABEL_THRESHOLD, np.float32)
    best = f1_scores.argmax()
    # The midpoint leaves a margin where the examples are separable.
    threshold = np.append(values[order[best : best + 2]], MIN_LABEL_THRESHOLD)[:2].mean()

    order = order[np.argsort(label_ids[order], kind="stable")]
    label_ids, sums = label_ids[order], np.append(0, values[order].cumsum(dtype=float))
    starts, expected_counts = label_ids.searchsorted(label_ids), probabilities.sum(0, dtype=float)
    expected_f1_scores = 2 * (sums[1:] - sums[starts])
    expected_f1_scores /= ranks - starts + expected_counts[label_ids]
    np.maximum.at(label_f1_scores := np.zeros(label_count), label_ids, expected_f1_scores)
    ratios = np.minimum(label_f1_scores / f1_scores[best], 2)
    thresholds = np.minimum(threshold * (1 + ratios) / 2, max(threshold, DEFAULT_LABEL_THRESHOLD))
    return thresholds.astype(np.float32)


def _bin_predictions(
    confidences: np.ndarray, label_ids: np.ndarray, is_correct: np.ndarray
) -> HeldOutPredictions:
    """The bins have equal sizes, except that equal confidences share one.

    A cutoff lies in the gap below its bin, because the final model's confidence in a text differs
    slightly from a fold model's, and on separable data would miss a cutoff with no margin.
    """
    ordered = np.sort(confidences)
    cutoffs = np.unique(ordered[:: len(confidences) // BIN_COUNT + 1])
    bins = len(cutoffs) - cutoffs.searchsorted(confidences, "right")
    gaps = cutoffs - np.append(-np.inf, ordered)[ordered.searchsorted(cutoffs)]
    cutoffs -= np.minimum(GAP_FRACTION * gaps, MAX_CUTOFF_MARGIN)
    outcomes = 2 * label_ids + is_correct
    outcomes = outcomes[np.lexsort((outcomes, bins))]  # sorted runs deflate well
    return HeldOutPredictions(
        cutoffs[::-1].copy(),
        np.bincount(bins).cumsum().astype(np.uint32),
        outcomes.astype(np.min_scalar_type(outcomes.max(initial=0))),
    )


def fit_decisions(
    probabilities: np.ndarray, is_gold: np.ndarray, scope_scores: np.ndarray, is_multi_label: bool
) -> DecisionParameters:
    """`probabilities` and `is_gold` have the shape (example_count, label_count)."""
    example_count, label_count = probabilities.shape
    thresholds = np.full(label_count * is_multi_label, DEFAULT_LABEL_THRESHOLD, np.float32)
    if example_count < MIN_EXAMPLE_COUNT:
        return DecisionParameters(example_count, thresholds)
    scope_cutoff = float(np.quantile(scope_scores, SCOPE_QUANTILE))

    def bin_pairs(rows: np.ndarray, label_ids: np.ndarray) -> HeldOutPredictions:
        values = probabilities[rows, label_ids]
        confidences = compute_confidences(values, scope_scores[rows], scope_cutoff)
        return _bin_predictions(confidences, label_ids, is_gold[rows, label_ids])

    (rows,) = np.nonzero(probabilities.any(axis=1))  # a text with no features has no prediction
    top_predictions, set_predictions = bin_pairs(rows, probabilities.argmax(axis=1)[rows]), None
    if is_multi_label:
        thresholds = _fit_label_thresholds(probabilities, is_gold)
        set_predictions = bin_pairs(*np.nonzero(probabilities >= thresholds))
    return DecisionParameters(
        example_count, thresholds, scope_cutoff, top_predictions, set_predictions
    )


def _fit_to_validation(weights: Weights, chunks: list[TextChunk]) -> DecisionParameters:
    """Fit to a random sample of the labeled lines of `chunks`."""
    classifier, rng = Classifier(Embedder(weights)), np.random.default_rng(0)
    label_count, batches = classifier.label_count, list(classifier.iterate_line_batches(chunks, 1))
    max_count = min(max(MAX_SCORE_COUNT // label_count, 200), MAX_EXAMPLE_COUNT)
    fraction = max_count / sum(len(lines) for _, lines in batches)
    parts, has_label_sets = [], False
    for chunk, lines in batches:
        batch = LabeledBatch.from_lines(classifier, chunk, lines[rng.random(len(lines)) < fraction])
        has_label_sets |= len(batch.gold_rows) > len(batch.lines)
        is_gold = np.zeros((len(batch.lines), label_count), bool)
        is_known = batch.gold_ids < label_count
        is_gold[batch.gold_rows[is_known], batch.gold_ids[is_known]] = True
        probabilities = classifier.predict_probabilities(batch.lines, weights.options.thread)
        _, scope_scores = predict_with_scope(classifier, batch.lines, weights.options.thread)
        parts.append((probabilities, is_gold, scope_scores))
    has_label_sets |= bool(weights.decisions and len(weights.decisions.label_thresholds))
    probabilities, is_gold, scope_scores = map(np.concatenate, zip(*parts, strict=True))
    is_multi_label = has_label_sets and not classifier.loss.is_normalized
    return fit_decisions(probabilities, is_gold, scope_scores, is_multi_label)


def has_predictions(weights: Weights) -> bool:
    """Whether the model supports -minPrecision."""
    return bool(weights.decisions and weights.decisions.top_predictions)


def has_skipped_labels(examples: ExampleIndex, options: Options) -> bool:
    """Whether -minCountLabel skipped so many lines that the others overstate the precision."""
    line_count = examples.corpus.counts[examples.corpus.end_of_line_id]
    return options.minCountLabel > 1 and len(examples) < (1 - PRECISION_TOLERANCE) * line_count


def drop_predictions(weights: Weights) -> Weights:
    return replace(weights, decisions=weights.decisions and weights.decisions.drop_predictions())


def fit_missing_decisions(weights: Weights, validation: list[TextChunk] | None) -> Weights:
    """Fit the decision parameters of a classifier with no held-out predictions to `validation`."""
    if not validation or has_predictions(weights) or weights.options.task is not CLASSIFICATION:
        return weights
    fitted = replace(weights, decisions=_fit_to_validation(weights, validation))
    return fitted if has_predictions(fitted) or not weights.decisions else weights


def log_dropped_predictions(old: Weights, new: Weights) -> None:
    if has_predictions(old) and not has_predictions(new):
        logger.info(
            "The new model does not support -minPrecision, because the stored held-out predictions "
            f"describe the old weights; {REFIT_HINT}"
        )
