"""The numbers that a regression model predicts."""

import math

import numpy as np

from ftkit.errors import ModelError
from ftkit.model.embedder import Embedder, Strings
from ftkit.tasks import REGRESSION
from ftkit.text.vocabulary import decode_entries

SCORE_DECIMALS = 6  # the further digits of a float32 score are rounding errors


class Regressor:
    """value = intercept + slope * score, where the score is the text's vector, of dimension 1."""

    def __init__(self, embedder: Embedder) -> None:
        weights, self.embedder = embedder.weights, embedder
        if weights.options.task is not REGRESSION or not weights.linear:
            raise ModelError(
                f"this model is for {weights.options.task.name}, and predicts no number; "
                "train a regression model with -targetField"
            )
        self.slope, self.intercept = weights.linear.slope, weights.linear.intercept
        (label,) = decode_entries(weights.vocabulary.label_texts)
        self.target_name = label.removeprefix(weights.options.label)

    def compute_scores(self, texts: Strings, thread_count: int | None = None) -> np.ndarray:
        """Return float32 scores, which have the order of the values."""
        return self.embedder.embed_texts(texts, thread_count)[:, 0]

    def convert_scores(self, scores: np.ndarray) -> np.ndarray:
        """Return the values in float64, since the intercept may be far larger than the slope."""
        values = self.intercept + self.slope * scores.astype(float)
        return values.round(min(SCORE_DECIMALS - math.floor(math.log10(self.slope)), 300))

    def predict(self, texts: Strings, thread_count: int | None = None) -> np.ndarray:
        return self.convert_scores(self.compute_scores(texts, thread_count))
