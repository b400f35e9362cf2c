"""Precision and recall as functions of the probability threshold."""

from typing import Any, NamedTuple

import numpy as np

from ftkit.errors import OptionError
from ftkit.evaluation.metrics import PredictionLog, Scores

EMPTY_LOG = PredictionLog(np.empty(0, np.int32), np.empty(0, np.float32), np.empty(0, bool))


class ThresholdCounts(NamedTuple):
    """The predictions with probability >= threshold, for each distinct one in descending order."""

    thresholds: np.ndarray
    predicted_counts: np.ndarray
    true_positives: np.ndarray

    @classmethod
    def from_predictions(cls, probabilities: np.ndarray, is_correct: np.ndarray) -> ThresholdCounts:
        order = np.argsort(-probabilities)
        probabilities = probabilities[order]
        last_indices = np.flatnonzero(np.diff(probabilities, append=-1))
        true_positives = is_correct[order].cumsum()[last_indices]
        return cls(probabilities[last_indices], last_indices + 1, true_positives)

    @property
    def precisions(self) -> np.ndarray:
        return self.true_positives / self.predicted_counts


class Meter:
    """Precision-recall curves, with the methods of fastText's meter.

    In each method, `label` is a label's full name, or None for the micro-average of all labels.
    A label that the model lacks raises FtkitError.
    """

    def __init__(self, scores: Scores) -> None:
        self.scores = scores
        self._label_ids = {name: index for index, name in enumerate(scores.label_names)}
        columns = zip(EMPTY_LOG, *scores.prediction_logs, strict=True)
        log = PredictionLog(*map(np.concatenate, columns))
        order = np.argsort(log.label_ids, kind="stable")
        self._log = PredictionLog(*(column[order] for column in log))
        self._offsets = self._log.label_ids.searchsorted(np.arange(len(scores.label_names) + 1))

    def __getstate__(self) -> dict[str, Any]:
        return {"scores": self.scores}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Meter.__init__(self, state["scores"])

    def _select_predictions(self, label: str | None) -> tuple[np.ndarray, np.ndarray, int]:
        """Return the label's probabilities, whether each is correct, and its gold count."""
        if label is None:
            span, gold_count = slice(None), self.scores.gold_counts.total()
        elif (label_id := self._label_ids.get(label)) is None:
            raise OptionError(f"the model has no label {label!r}")
        else:
            span = slice(*self._offsets[label_id : label_id + 2])
            gold_count = self.scores.gold_counts[label]
        return self._log.probabilities[span], self._log.is_correct[span], gold_count

    def score_vs_true(self, label: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the label's probabilities in ascending order, and 1 where it is gold, else 0.

        A gold label that is not among its line's top `k` has the probability -1.
        """
        probabilities, is_correct, gold_count = self._select_predictions(label)
        order, unranked = np.argsort(-probabilities)[::-1], np.ones(gold_count - is_correct.sum())
        return np.append(-unranked, probabilities[order]), np.append(unranked, is_correct[order])

    def precision_recall_curve(self, label: str | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return precision and recall at each distinct threshold, in descending order of it.

        As in fastText, the curve stops at full recall, and the point (1, 0) is appended.
        """
        probabilities, is_correct, gold_count = self._select_predictions(label)
        counts = ThresholdCounts.from_predictions(probabilities, is_correct)
        recalls = counts.true_positives / max(gold_count, 1)
        end = recalls.searchsorted(1.0) + 1
        return np.append(counts.precisions[:end], 1.0), np.append(recalls[:end], 0.0)

    def precision_at_recall(self, recall: float, label: str | None = None) -> float:
        """Return the highest precision of any threshold whose recall is at least `recall`."""
        precisions, recalls = self.precision_recall_curve(label)
        return float(precisions[recalls >= recall].max(initial=0))

    def recall_at_precision(self, precision: float, label: str | None = None) -> float:
        """Return the highest recall of any threshold whose precision is at least `precision`."""
        precisions, recalls = self.precision_recall_curve(label)
        return float(recalls[precisions >= precision].max(initial=0))
