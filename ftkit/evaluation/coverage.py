"""Coverage against precision, at several values of `minPrecision` and of `threshold`."""

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ftkit.errors import FtkitError
from ftkit.evaluation.gold import LabeledBatch
from ftkit.model.decisions import DecisionRule
from ftkit.options import AUTO

MIN_PRECISIONS = (0.5, 0.7, 0.8, 0.9, 0.95, 0.97, 0.98, 0.99)
THRESHOLDS = (0.5, 0.7, 0.9, 0.99)


class CoverageTable(NamedTuple):
    settings: list[tuple[str, float]]  # an option's name and value
    counts: np.ndarray  # (len(settings), 3): answered lines, predictions, correct predictions

    def add_counts(self, other: CoverageTable | None) -> CoverageTable:
        return self._replace(counts=self.counts + other.counts) if other else self

    def list_points(self, line_count: int) -> list[dict[str, float]]:
        return [
            {
                name: value,
                "coverage": answered_count / line_count,
                "precision": correct_count / predicted_count if predicted_count else math.nan,
            }
            for (name, value), (answered_count, predicted_count, correct_count) in zip(
                self.settings, self.counts.tolist(), strict=True
            )
        ]


class CoverageEvaluator:
    """Applies each setting in place of the `minPrecision` and `threshold` of `rule`."""

    def __init__(self, rule: DecisionRule) -> None:
        self._rule = rule = rule.replace_limits(0.0, None)
        self._min_confidences = {}
        for min_precision in MIN_PRECISIONS if rule.options.k in (1, AUTO) else ():
            with suppress(FtkitError):  # the table omits a precision that cannot be reached
                self._min_confidences[min_precision] = rule.find_min_confidence(min_precision)
        self._settings = [("min_precision", value) for value in self._min_confidences]
        self._settings += [("threshold", value) for value in THRESHOLDS]

    def evaluate_batch(self, batch: LabeledBatch) -> CoverageTable:
        if self._min_confidences:
            ranked, confidences = self._rule.predict_with_confidences(batch.lines, thread_count=1)
            masks = [confidences >= cutoff for cutoff in self._min_confidences.values()]
        else:
            ranked, masks = self._rule.predict(batch.lines, thread_count=1), []
        masks += [ranked.scores >= threshold for threshold in THRESHOLDS]
        is_kept, is_correct = np.array(masks) & (ranked.ids >= 0), batch.is_gold(ranked.ids)
        columns = is_kept[:, :, :1], is_kept, is_kept & is_correct
        counts = np.column_stack([column.sum(axis=(1, 2)) for column in columns])
        return CoverageTable(self._settings, counts)
