"""What a classifier learned from held-out examples about which predictions to return."""

import math
from typing import NamedTuple

import numpy as np

MIN_EXAMPLE_COUNT = 50  # fewer held-out examples support no threshold
MIN_PREDICTION_COUNT = 30  # fewer held-out predictions support no estimate of precision
PRECISION_TOLERANCE = 0.01
DEFAULT_LABEL_THRESHOLD = 0.5
UNKNOWN_WORD_WEIGHT = 12.0
OUT_OF_SCOPE_WEIGHT = 4.0
MAX_LOGIT = 16.0  # float32 probabilities round to 1 beyond this


def compute_logits(probabilities: np.ndarray) -> np.ndarray:
    limit = math.exp(-MAX_LOGIT)
    clipped = probabilities.astype(np.float64).clip(limit, 1 - limit)
    return np.log(clipped / (1 - clipped))


def compute_scope_scores(top_scores: np.ndarray, unknown_fractions: np.ndarray) -> np.ndarray:
    """Return the evidence that each text belongs to any label. Softmax normalizes it away, so
    `top_scores` are uncalibrated scores where a model has them, and otherwise logits."""
    return top_scores - UNKNOWN_WORD_WEIGHT * unknown_fractions


def compute_confidences(
    probabilities: np.ndarray, scope_scores: np.ndarray, scope_cutoff: float
) -> np.ndarray:
    """confidence = logit(p) - OUT_OF_SCOPE_WEIGHT * max(scope_cutoff - scope_score, 0).

    The probability best separates correct from incorrect predictions, and the scope score best
    separates out-of-scope text. With the hinge, each one orders the texts where it matters.
    """
    penalties = OUT_OF_SCOPE_WEIGHT * np.maximum(scope_cutoff - scope_scores, 0)
    return (compute_logits(probabilities) - penalties).astype(np.float32)


class HeldOutPredictions(NamedTuple):
    """Predictions in bins of descending confidence: `outcomes[: ends[i]]` reach `cutoffs[i]`."""

    cutoffs: np.ndarray  # float32
    ends: np.ndarray  # uint32
    outcomes: np.ndarray  # unsigned: 2 * label id + is_correct

    def estimate_precisions(self, label_ids: np.ndarray | None = None) -> np.ndarray:
        """Return the precision to expect at each cutoff, over all labels or `label_ids`.

        The estimate counts one more error than was observed, and is lowered by the part of its
        standard error that exceeds PRECISION_TOLERANCE. With too few predictions it is 0.
        """
        is_selected = np.ones(len(self.outcomes), bool)
        if label_ids is not None:
            is_selected = np.isin(self.outcomes >> 1, label_ids)
        counts = is_selected.cumsum()[self.ends - 1]
        precisions = (is_selected & self.outcomes & 1).cumsum()[self.ends - 1] / (counts + 1)
        standard_errors = np.sqrt(precisions * (1 - precisions) / (counts + 1))
        precisions -= np.maximum(standard_errors - PRECISION_TOLERANCE, 0)
        return precisions * (counts >= MIN_PREDICTION_COUNT)

    def is_valid(self, label_count: int) -> bool:
        cutoffs, ends, outcomes = self
        return bool(
            (cutoffs.dtype, ends.dtype, outcomes.dtype.kind) == (np.float32, np.uint32, "u")
            and cutoffs.shape == ends.shape == (ends.size,)
            and outcomes.shape == (ends.max(initial=0),)
            and np.isfinite(cutoffs).all()
            and (np.diff(cutoffs) < 0).all()
            and (np.diff(ends.astype(np.int64), prepend=0) > 0).all()
            and outcomes.max(initial=0) < 2 * label_count
        )


class DecisionParameters(NamedTuple):
    example_count: int  # of held-out examples
    label_thresholds: np.ndarray  # float32, for k="auto"; empty in a single-label model
    scope_cutoff: float = 0.0
    # For -minPrecision. Both are None once the weights differ from those that they describe.
    top_predictions: HeldOutPredictions | None = None  # of k=1
    set_predictions: HeldOutPredictions | None = None  # of k="auto", in a multi-label model

    def drop_predictions(self) -> DecisionParameters:
        """Keep the label thresholds, which promise no precision."""
        return DecisionParameters(self.example_count, self.label_thresholds)

    def find_validation_error(self, label_count: int) -> str | None:
        thresholds, predictions = (
            self.label_thresholds,
            (self.top_predictions, self.set_predictions),
        )
        if thresholds.dtype != np.float32 or thresholds.shape not in ((0,), (label_count,)):
            return "its label thresholds have the wrong type or length"
        if not ((thresholds > 0) & (thresholds <= 1)).all():
            return "a label threshold is outside (0, 1]"
        if self.example_count < 0 or not math.isfinite(self.scope_cutoff):
            return "its held-out example count or scope cutoff is out of range"
        if not all(each is None or each.is_valid(label_count) for each in predictions):
            return "its held-out predictions are inconsistent"
        return None
