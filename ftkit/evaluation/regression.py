"""The metrics of a regression model."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ftkit.errors import InputError
from ftkit.evaluation.similarity import compute_spearman
from ftkit.model.regressor import Regressor
from ftkit.parallel import map_ordered
from ftkit.text.sources import TextChunk
from ftkit.text.string_array import StringArray


class RegressionScores(NamedTuple):
    """A correlation is NaN if the targets or the predictions are constant."""

    line_count: int
    pearson: float
    spearman: float
    rmse: float

    @classmethod
    def from_values(cls, predictions: np.ndarray, targets: np.ndarray) -> RegressionScores:
        # Dividing by the ranges keeps the squares within float64 at any scale.
        errors = predictions - targets
        max_error = np.abs(errors).max() or 1
        rmse = float(max_error * np.sqrt(np.mean((errors / max_error) ** 2)))
        if not (np.ptp(predictions) and np.ptp(targets)):
            return cls(len(targets), math.nan, math.nan, rmse)
        pearson = np.corrcoef(*((x - x.min()) / np.ptp(x) for x in (predictions, targets)))[0, 1]
        return cls(len(targets), float(pearson), compute_spearman(predictions, targets), rmse)

    def report(self) -> dict[str, float]:
        return dict(zip(("lines", "pearson", "spearman", "rmse"), self, strict=True))


def evaluate_regressor(
    regressor: Regressor, chunks: Iterable[TextChunk], thread_count: int | None = None
) -> RegressionScores:
    def process_chunk(chunk: TextChunk) -> np.ndarray:
        if chunk.targets is None or chunk.targets.values is None:
            raise InputError(
                "a regression model is evaluated on a table; give -textField and -targetField"
            )
        lines = StringArray.from_terminated_bytes(chunk.data)
        return np.stack([regressor.predict(lines, thread_count=1), chunk.targets.values])

    if not (pairs := list(map_ordered(process_chunk, chunks, thread_count))):
        raise InputError("the test set is empty; it needs records with a target")
    return RegressionScores.from_values(*np.hstack(pairs))
