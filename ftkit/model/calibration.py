"""The map from a linear classifier's scores to its logits."""

from typing import NamedTuple

import numpy as np

NO_SLOPES = np.empty(0, np.float32)


def compute_spreads(scores: np.ndarray) -> np.ndarray:
    """Return how far each row's top score stands out: 1 + max(top score, 0) - mean score."""
    return 1 + scores.max(axis=-1, initial=0) - scores.mean(axis=-1)


class Calibration(NamedTuple):
    """logits = scale * spread ** exponent * scores + biases / spread ** 2. In a one-vs-all model,
    which has `slopes`, logits = slopes * scores / (1 + |scores|) + biases.

    With a constant factor, a model trained with a margin is overconfident where scores are large
    and underconfident where they are small. A negative exponent, or the softsign, corrects both.
    Softmax's biases are the log priors, which matter only where the scores have no evidence.
    """

    scale: float
    exponent: float
    biases: np.ndarray  # (label_count,)
    slopes: np.ndarray = NO_SLOPES  # (label_count,)

    def get_factors(self, scores: np.ndarray) -> np.ndarray:
        """Return the factor of each element of `scores`, whose last axis is the labels."""
        if len(self.slopes):
            return self.slopes / (1 + np.abs(scores))
        factors = self.scale * compute_spreads(scores)[..., None] ** self.exponent
        return np.broadcast_to(factors, scores.shape)

    def get_biases(self, scores: np.ndarray) -> np.ndarray:
        """Return the biases, broadcastable to `scores`."""
        if len(self.slopes):
            return self.biases
        return self.biases / compute_spreads(scores)[..., None] ** 2

    def compute_probabilities(self, scores: np.ndarray) -> np.ndarray:
        logits = self.get_factors(scores) * scores + self.get_biases(scores)
        if len(self.slopes):
            return 1 / (1 + np.exp(-logits))
        powers = np.exp((logits - logits.max(axis=-1, keepdims=True)).clip(-60))
        return powers / powers.sum(axis=-1, keepdims=True)
