"""fastText's two meter classes, which differ in how they identify a label."""

from functools import cached_property
from typing import Any

import numpy as np

from ftkit.errors import OptionError
from ftkit.evaluation.curves import Meter
from ftkit.evaluation.metrics import Scores


class NativeMeter:
    """The counterpart of `fasttext_pybind.Meter`: labels are indices, and curves are lists."""

    def __init__(self, scores: Scores) -> None:
        self.scores = scores

    @cached_property
    def _meter(self) -> Meter:
        return Meter(self.scores)

    def _get_label(self, label_id: int) -> str:
        if not 0 <= label_id < len(self.scores.label_names):
            raise OptionError(f"the model has no label with the index {label_id}")
        return self.scores.label_names[label_id]

    def scoreVsTrue(self, label_id: int) -> list[tuple[float, float]]:
        return _list_points(*self._meter.score_vs_true(self._get_label(label_id)))

    def precisionRecallCurve(self) -> list[tuple[float, float]]:
        return _list_points(*self._meter.precision_recall_curve())

    def precisionRecallCurveLabel(self, label_id: int) -> list[tuple[float, float]]:
        return _list_points(*self._meter.precision_recall_curve(self._get_label(label_id)))

    def precisionAtRecall(self, recall: float) -> float:
        return self._meter.precision_at_recall(recall)

    def precisionAtRecallLabel(self, label_id: int, recall: float) -> float:
        return self._meter.precision_at_recall(recall, self._get_label(label_id))

    def recallAtPrecision(self, precision: float) -> float:
        return self._meter.recall_at_precision(precision)

    def recallAtPrecisionLabel(self, label_id: int, precision: float) -> float:
        return self._meter.recall_at_precision(precision, self._get_label(label_id))


def _list_points(x: np.ndarray, y: np.ndarray) -> list[tuple[float, float]]:
    return list(zip(x.tolist(), y.tolist(), strict=True))


class ModelMeter(Meter):
    """The result of `get_meter`. `f` is the model and `m` the native meter; neither is pickled."""

    def __init__(self, fasttext_model: Any, meter: NativeMeter) -> None:
        super().__init__(meter.scores)
        self.f, self.m = fasttext_model, meter
