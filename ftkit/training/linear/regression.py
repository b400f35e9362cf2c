"""Ridge regression on the linear classifier's features.

Targets are standardized. Their quantile bins act as the labels from which features get their
scales, and the held-out folds calibrate the slope and the intercept.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from ftkit.errors import InputError
from ftkit.evaluation.similarity import compute_ranks
from ftkit.kernels.linear.products import add_transposed_product, multiply
from ftkit.kernels.linear.terms import SparseRows, TermMatrix
from ftkit.model.calibration import Calibration
from ftkit.model.weights import LinearParameters, Weights
from ftkit.options import Options
from ftkit.training.examples import ExampleIndex
from ftkit.training.linear.dataset import LinearDataset, build_dataset
from ftkit.training.linear.scales import FeatureScales
from ftkit.training.linear.trainer import LinearTrainer

BIN_COUNT = 3
PENALTY = 1.0  # on the squared norm of the coefficients, for examples of unit norm
ITERATIONS_PER_EPOCH = 5
MIN_SQUARED_RESIDUAL = 1e-20  # further iterations would underflow
SLOPE_PRIOR_WEIGHT = 1.0  # pulls the slope toward 1 when few examples are held out
MIN_SLOPE = 0.01  # uninformative scores can give a negative slope, which would invert the model
MIN_TARGET_RANGE = 1e-150


def _dot(a: np.ndarray, b: np.ndarray) -> float:
    """Unlike BLAS, this starts no threads, and accumulates in float64."""
    return float((a * b).sum(dtype=float))


def _multiply(matrix: TermMatrix, rows: np.ndarray, vector: np.ndarray) -> np.ndarray:
    multiply(matrix, rows, vector, out := np.empty(len(rows), np.float32))
    return out


class RidgeEstimator(FeatureScales):
    """Solves (X' W X + PENALTY) b = X' W y by Jacobi-preconditioned conjugate gradients.

    X = diag(inverse norms) @ (examples x terms) @ (terms x features) @ diag(scales) is applied
    factor by factor, so that an iteration visits a token once, not each of its n-grams.
    """

    prior_smoothing = 0.25

    def __init__(self, dataset: LinearDataset, examples: np.ndarray, targets: np.ndarray) -> None:
        self._fit_scales(dataset, examples)
        self._scales, self._inverse_norms = np.sqrt(self.energies), self._compute_inverse_norms()
        offsets, features = dataset.term_features.offsets, dataset.term_features.columns
        counts = np.ones(len(features), np.uint8)
        self._term_features = TermMatrix(offsets=offsets, terms=features, counts=counts)
        self._terms = np.arange(len(offsets) - 1, dtype=np.int32)
        squared_value = np.median(self._inverse_norms[examples]) ** 2
        self._diagonal = PENALTY + self.energies * self.frequencies * squared_value
        residual = self._correlate(targets[examples])
        # The coefficients b, the residual and the search direction.
        self.state = np.stack([np.zeros_like(residual), residual, residual / self._diagonal])

    def init_steps(self, options: Options) -> None:
        """An iteration runs on one thread, so `-deterministic` needs no shards."""

    def _predict(self, examples: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        term_weights = _multiply(self._term_features, self._terms, coefficients * self._scales)
        scores = _multiply(self._dataset.matrix, examples, term_weights)
        return scores * self._inverse_norms[examples]

    def _correlate(self, values: np.ndarray) -> np.ndarray:
        """Return X' W `values`."""
        dataset, examples = self._dataset, self.examples
        values = values * dataset.example_weights[examples] * self._inverse_norms[examples]
        term_sums, sums = np.zeros(len(self._terms), np.float32), np.zeros_like(self._scales)
        add_transposed_product(dataset.matrix, examples, values, term_sums)
        add_transposed_product(self._term_features, self._terms, term_sums, sums)
        return sums * self._scales

    def run_iteration(self) -> None:
        coefficients, residual, direction = self.state
        if (old_norm := _dot(residual, residual / self._diagonal)) < MIN_SQUARED_RESIDUAL:
            return
        product = self._correlate(self._predict(self.examples, direction)) + PENALTY * direction
        step = old_norm / _dot(direction, product)
        coefficients, residual = coefficients + step * direction, residual - step * product
        preconditioned = residual / self._diagonal
        direction = preconditioned + _dot(residual, preconditioned) / old_norm * direction
        self.state = np.stack([coefficients, residual, direction])  # atomic under an interrupt

    def compute_scores(self, examples: np.ndarray) -> np.ndarray:
        return self._predict(examples, self.state[0])

    def select_weights(self, max_count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """As `LinearEstimator.select_weights`."""
        values = self.state[0] * self._scales
        features = np.flatnonzero(values)
        if len(features) > max_count:
            importances = values[features] ** 2 * self.frequencies[features]
            features = np.sort(features[np.argpartition(importances, -max_count)[-max_count:]])
        return features, np.zeros_like(features), values[features]


class RegressionTrainer(LinearTrainer):
    """A step is one iteration of each estimator. The result is independent of `-thread`."""

    _estimators: list[RidgeEstimator]  # type: ignore[assignment]

    def __init__(self, examples: ExampleIndex, options: Options) -> None:
        numbers = examples.get_targets()
        assert numbers.values is not None
        values, weights = numbers.values, numbers.weights
        if (value_range := np.ptp(values)) < MIN_TARGET_RANGE:
            raise InputError(f"every target is {values[0]:g}; regression needs two or more values")
        self._mean = float(np.average(values, weights=weights))
        self._deviation = float(value_range * np.std((values - self._mean) / value_range))
        self._targets = ((values - self._mean) / self._deviation).astype(np.float32)
        super().__init__(examples, options)
        self.steps_per_epoch = ITERATIONS_PER_EPOCH
        self.step_count = self.steps_per_epoch * options.epoch

    def _build_dataset(self, examples: ExampleIndex) -> LinearDataset:
        dataset = build_dataset(examples, self.options)
        # Tied targets share their mean rank, so even one dominant value leaves two bins.
        bins = (compute_ranks(self._targets) - 0.5) * BIN_COUNT // len(examples)
        used_bins, columns = np.unique(bins, return_inverse=True)
        targets = SparseRows(
            offsets=np.arange(len(examples) + 1),
            columns=columns.astype(np.int32),
            values=np.ones(len(examples), np.float32),
        )
        return replace(dataset, targets=targets, label_count=len(used_bins))

    def _create_estimator(self, examples: np.ndarray) -> RidgeEstimator:  # type: ignore[override]
        return RidgeEstimator(self._dataset, examples, self._targets)

    def _list_tasks(self, step: int) -> Iterator[Callable[[], None]]:
        return (estimator.run_iteration for estimator in self._estimators)

    def _fit_line(self) -> tuple[float, float]:
        """Return the least-squares slope and intercept from held-out scores to targets."""
        examples = np.concatenate(self._held_out)
        folds = zip(self._estimators[1:], self._held_out, strict=True)
        scores = np.concatenate([estimator.compute_scores(fold) for estimator, fold in folds])
        targets = self._targets[examples]
        weights = self._dataset.example_weights[examples] + np.finfo(np.float32).tiny
        centered = weights * (scores - np.average(scores, weights=weights))
        covariance, variance = _dot(centered, targets), _dot(centered, scores)
        slope = max((covariance + SLOPE_PRIOR_WEIGHT) / (variance + SLOPE_PRIOR_WEIGHT), MIN_SLOPE)
        return slope, float(np.average(targets - slope * scores, weights=weights))

    def export_weights(self, *, copy: bool = False) -> Weights:
        estimator, (slope, intercept) = self._estimators[0], self._fit_line()
        weights, _ = self._export_rows(*estimator.select_weights(self._get_weight_budget()))
        linear = LinearParameters(
            Calibration(1.0, 0.0, np.zeros(1, np.float32)),
            np.sqrt(estimator.missing_energies),
            slope=slope * self._deviation,
            intercept=self._mean + intercept * self._deviation,
        )
        return replace(weights, linear=linear)

    def _get_arrays(self) -> dict[str, np.ndarray]:
        return {f"state.{index}": each.state for index, each in enumerate(self._estimators)}
