"""What a model predicts, and the loss that it was trained with. Plain data, without NumPy."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any


class Loss(IntEnum):
    """A loss function. The value is its code in fastText's files and in kernels."""

    HS = 1
    NS = 2
    SOFTMAX = 3
    OVA = 4
    MSE = 5  # regression, which fastText lacks

    @property
    def is_normalized(self) -> bool:
        """Whether the probabilities of all outputs sum to 1."""
        return self in (Loss.HS, Loss.SOFTMAX)

    @property
    def scores_all_outputs(self) -> bool:
        """Whether a training step computes the logit of every output row."""
        return self in (Loss.SOFTMAX, Loss.OVA)


class FeatureKind(IntEnum):
    WORD = 0
    CHARACTER_NGRAM = 1
    WORD_NGRAM = 2


@dataclass(frozen=True)
class Task:
    """A kind of model. Code that differs by task dispatches on this, not on the mode's name."""

    name: str
    is_supervised: bool  # the outputs are labels, and a text is one example
    option_defaults: Mapping[str, Any] = field(default_factory=dict, hash=False)


WORD_VECTORS = Task("word vectors", is_supervised=False)
CLASSIFICATION = Task(
    "classification",
    is_supervised=True,
    option_defaults={"lr": 0.1, "loss": "softmax", "minCount": 1, "minn": 0, "maxn": 0},
)
# The mode `supervised` with -targetField. Its one label names the target.
REGRESSION = Task("regression", is_supervised=True, option_defaults={"loss": "mse"})
# By mode, in the order of fastText's codes.
TASKS = {"cbow": WORD_VECTORS, "skipgram": WORD_VECTORS, "supervised": CLASSIFICATION}
