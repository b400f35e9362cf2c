"""The page of `test -html`: evaluate a classifier, and pass the results to pages/templates."""

from collections import defaultdict
from typing import Any

import numpy as np

from ftkit.evaluation.calibration import BIN_COUNT, Calibration
from ftkit.evaluation.error_examples import (
    MOST_CONFIDENT_COUNT,
    attribute_error,
    create_excerpt,
    find_misclassifications,
    find_responsible_words,
    select_examples,
)
from ftkit.evaluation.gold import LabeledBatch, map_labeled_batches
from ftkit.evaluation.metrics import Misclassification, Scores, evaluate_rule
from ftkit.model.classifier import Classifier
from ftkit.model.decisions import DecisionRule
from ftkit.model.ranked import Ranked
from ftkit.pages import render_page
from ftkit.text.sources import TextChunk

THRESHOLDS = (*(percent / 100 for percent in range(100)), 0.995, 0.998, 0.999, 0.9995, 0.9999)
MAX_PAIRS = 5000
RESPONSIBLE_WORD_COUNT = 6


class ThresholdHistogram:
    """Counts of predictions by bin. Bin i holds thresholds[i] <= probability < thresholds[i + 1],
    so the page gets the exact counts at each threshold as a suffix sum."""

    def __init__(self, label_count: int, threshold: float) -> None:
        self.thresholds = sorted({*THRESHOLDS, threshold})
        self.line_counts = np.zeros(len(self.thresholds), np.int64)  # by top probability
        self.counts = np.zeros((label_count, len(self.thresholds), 2), np.int32)  # by is_correct

    def add_predictions(self, ranked: Ranked, is_correct: np.ndarray) -> None:
        bins = np.searchsorted(self.thresholds, ranked.scores, "right") - 1
        is_predicted = ranked.ids >= 0
        np.add.at(self.line_counts, bins[is_predicted[:, 0], 0], 1)
        columns = ranked.ids, bins, is_correct.astype(np.intp)
        np.add.at(self.counts, tuple(column[is_predicted] for column in columns), np.int32(1))

    def get_label_bins(self, label_id: int) -> list[list[int]]:
        """Return [bin, false positives, true positives] for each non-empty bin."""
        bins = np.flatnonzero(self.counts[label_id].any(1))
        return np.column_stack([bins, self.counts[label_id, bins]]).tolist()


def _describe_confusions(
    classifier: Classifier,
    scores: Scores,
    errors: list[Misclassification],
    label_ids: dict[str, int],
) -> dict[str, Any]:
    examples, segments_by_pair = [], defaultdict(list)
    for probability, predicted, gold, text in select_examples(errors):
        is_known = label_ids[gold[0]] < classifier.label_count
        segments = attribute_error(classifier, text, predicted, gold[0] if is_known else None)
        segments_by_pair[gold[0], predicted].append(segments)
        gold_ids, excerpt = [label_ids[name] for name in gold], create_excerpt(segments)
        examples.append((gold_ids, label_ids[predicted], round(probability, 3), excerpt))
    pairs = [
        (
            label_ids[gold],
            label_ids[predicted],
            count,
            find_responsible_words(segments_by_pair[gold, predicted], RESPONSIBLE_WORD_COUNT),
        )
        for gold, predicted, count in scores.get_top_confusions(MAX_PAIRS)
    ]
    return {"pairs": pairs, "examples": examples, "mostConfidentCount": MOST_CONFIDENT_COUNT}


def render_html_report(rule: DecisionRule, chunks: list[TextChunk]) -> tuple[Scores, str]:
    """Return the scores of `rule`, and the page."""
    classifier, threshold = rule.classifier, rule.options.threshold
    base_rule = rule.replace_limits(0.0, rule.options.minPrecision)
    scores = evaluate_rule(rule, chunks, with_coverage=True)
    scores.warn_unscored_labels()

    def evaluate_batch(batch: LabeledBatch) -> tuple[LabeledBatch, Ranked, Ranked, Calibration]:
        probabilities = classifier.predict_probabilities(batch.lines, thread_count=1)
        calibration = Calibration.from_probabilities(
            batch, probabilities, classifier.loss.is_normalized
        )
        top1 = classifier.predict(batch.lines, thread_count=1)  # `base_rule` may abstain
        return batch, top1, base_rule.predict(batch.lines, thread_count=1), calibration

    # The page applies thresholds itself, so everything below is evaluated without one.
    histogram = ThresholdHistogram(classifier.label_count, float(threshold))
    top1_scores, calibrations, errors = Scores(classifier.label_names), [], []
    results = map_labeled_batches(evaluate_batch, classifier, chunks, -1)
    for batch, top1, ranked, calibration in results:
        top1_scores.merge_counts(Scores.from_predictions(classifier, batch, top1))
        histogram.add_predictions(ranked, batch.is_gold(ranked.ids))
        calibrations.append(calibration)
        errors += find_misclassifications(batch, top1)
    calibration = Calibration.from_batches(calibrations)
    reliability = calibration.reliability

    names = [*classifier.label_names, *scores.unknown_label_counts]
    label_ids = {name: index for index, name in enumerate(names)}
    prefix = classifier.embedder.weights.options.label
    labels = [
        (
            name.removeprefix(prefix) or name,
            scores.gold_counts[name],
            top1_scores.true_positives[name],
            histogram.get_label_bins(index) if index < classifier.label_count else None,
        )
        for name, index in label_ids.items()
    ]
    data = {
        "k": rule.max_label_count,
        "lineCount": scores.line_count,
        "thresholds": histogram.thresholds,
        "thresholdIndex": histogram.thresholds.index(float(threshold)),
        "lineCounts": histogram.line_counts.tolist(),
        "labels": labels,
        "binCount": BIN_COUNT,
        "reliability": np.column_stack(reliability).round(5).tolist(),
    } | _describe_confusions(classifier, top1_scores, errors, label_ids)
    return scores, render_page(
        "report",
        data,
        options=rule.options,
        scores=scores,
        top1_scores=top1_scores,
        calibration=calibration,
        reliability=reliability,
        threshold=float(threshold),
        error_count=len(errors),
        is_normalized=classifier.loss.is_normalized,
    )
