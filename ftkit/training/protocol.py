"""The interface between the training loop and an optimizer's implementation."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ftkit.model.weights import Weights
from ftkit.options import Options
from ftkit.progress import Progress


@dataclass(frozen=True)
class TrainingStats:
    """Totals over all of a trainer's calls to `train_until`."""

    loss: float | None  # the mean; None if no example was trained on
    seconds: float
    is_learning_rate_too_high: bool = False


@dataclass(frozen=True)
class TrainerState:
    """What a checkpoint stores in addition to the weights.

    A trainer on another device, or an earlier release, may have written it, so `set_state` ignores
    unknown arrays and keeps its initial value for missing ones.
    """

    completed_steps: int
    arrays: Mapping[str, np.ndarray]  # host arrays of integers or float32, with 1 or more axes


class Trainer(Protocol):
    """Optimizes one model on one data set. A step is the implementation's own unit of work.

    When a checkpoint was saved with another `step_count`, its `completed_steps` is rescaled to
    the same fraction of this trainer's before `set_state` is called.
    """

    @property
    def options(self) -> Options:
        """The options of the model, with every default resolved."""

    @property
    def steps_per_epoch(self) -> int:
        """The number of steps between two validations."""

    @property
    def step_count(self) -> int:
        """`steps_per_epoch * options.epoch`."""

    @property
    def completed_steps(self) -> int:
        """Includes the steps restored by `set_state`. May be read from `should_stop`."""

    def train_until(
        self, step: int, progress: Progress, should_stop: Callable[[], bool] = bool
    ) -> TrainingStats:
        """Train until `completed_steps == step`, or until `should_stop()`, which is polled.

        Reports `completed_steps` to `progress`. Raises `DivergenceError` if the weights diverge.
        After a `KeyboardInterrupt`, the weights and the state are consistent with each other.
        """

    def export_weights(self, *, copy: bool = False) -> Weights:
        """Return the current model, for reading only.

        Without `copy`, it may be a view that the next `train_until` or `set_state` changes.
        """

    def get_state(self) -> TrainerState:
        """Return the optimizer's state. Its arrays may be views, as in `export_weights`."""

    def set_state(self, state: TrainerState, weights: Weights) -> None:
        """Copy in the results of `get_state` and `export_weights`, which may be read-only.

        It is called before any `train_until`.
        """
