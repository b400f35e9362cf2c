"""Predict each example with a linear model that was trained without its fold.

The probabilities are reduced chunk by chunk, so no array has the shape examples x labels.
"""

from collections.abc import Iterable
from functools import partial
from operator import methodcaller
from typing import NamedTuple

import numpy as np

from ftkit.model.calibration import Calibration
from ftkit.options import Options
from ftkit.parallel import chunk_slices, get_cpu_count, map_ordered
from ftkit.progress import Progress
from ftkit.training.decisions import fit_decisions
from ftkit.training.linear.calibration import fit_sigmoid, fit_softmax
from ftkit.training.linear.dataset import LinearDataset
from ftkit.training.linear.estimator import LinearEstimator
from ftkit.training.linear.targets import find_gold_labels, get_dense_targets
from ftkit.training.linear.trainer import TERMS_PER_STEP

CHUNK_SCORES = 1 << 21
MIN_CALIBRATION_EXAMPLES, MAX_CALIBRATION_EXAMPLES = 200, 10_000
EPSILON = 1e-30


class Predictions(NamedTuple):
    """Out-of-fold predictions. The arrays before `label_counts` are parallel."""

    examples: np.ndarray
    top_labels: np.ndarray  # the most probable of all labels
    gold_labels: np.ndarray  # the most probable gold label
    suggested_labels: np.ndarray  # the most probable other label
    suggested_probabilities: np.ndarray
    replaced_labels: np.ndarray  # the least probable gold label if it is below 0.5, or -1
    error_odds: np.ndarray  # see `_compute_error_odds`
    label_counts: np.ndarray  # (3, label_count): gold, predicted, and both

    @classmethod
    def concatenate(cls, parts: Iterable[Predictions]) -> Predictions:
        """Sum the counts while iterating, since all chunks' counts grow as examples x labels."""
        rows, label_counts = [], np.zeros((), np.int64)
        for part in parts:
            rows.append(part[:-1])
            label_counts = label_counts + part.label_counts
        return cls._make([*map(np.concatenate, zip(*rows, strict=True)), label_counts])


def assign_folds(
    dataset: LinearDataset, groups: np.ndarray, fold_count: int, seed: int
) -> np.ndarray:
    """Return each example's fold. A group is in one fold, and the folds are stratified by the
    groups' rarest labels. `groups` are consecutive ids from 0."""
    targets, strata = dataset.targets, np.zeros(groups.max() + 1, np.int32)
    rarest_labels = np.maximum.reduceat(targets.columns, targets.offsets[:-1])  # ids go by count
    np.maximum.at(strata, groups, rarest_labels[: len(groups)])
    order = np.random.default_rng(seed % 2**64).permutation(len(strata))
    group_folds = np.empty(len(strata), np.int32)
    group_folds[order[np.argsort(strata[order], kind="stable")]] = (
        np.arange(len(order)) % fold_count
    )
    return group_folds[groups]


def _compute_error_odds(
    probabilities: np.ndarray, targets: np.ndarray, suggested: np.ndarray, is_normalized: bool
) -> np.ndarray:
    """Return the likelihood ratio of the suggested labeling to the given one.

    Under a softmax that is p(suggested) / p(given). With independent labels, the suggested label
    is added, and replaces the least probable gold label if that is below 0.5.
    """
    if is_normalized:
        return suggested / (np.vecdot(probabilities, targets) / targets.max(axis=1) + EPSILON)
    given = probabilities.min(axis=1, where=find_gold_labels(targets), initial=0.5)
    odds = suggested * (1 - given) / ((1 - suggested).clip(1e-7) * given + EPSILON)
    return np.where(suggested >= 0.5, odds, 0)


class _FoldModel:
    def __init__(self, dataset: LinearDataset, options: Options, is_held_out: np.ndarray) -> None:
        self._dataset, self._options = dataset, options
        self._rng = np.random.default_rng(options.seed % 2**64)
        self._held_out = self._rng.permutation(np.flatnonzero(is_held_out)).astype(np.int32)
        self._order = np.delete(np.arange(len(dataset), dtype=np.int32), self._held_out)
        self._estimator = LinearEstimator(dataset, self._order.copy(), options)

    def train_step(self, step: int, steps_per_epoch: int) -> None:
        options, index = self._options, step % steps_per_epoch
        if not index:
            self._rng.shuffle(self._order)
        rates = options.lr * (1 - np.array([step, step + 1]) / (steps_per_epoch * options.epoch))
        examples = np.array_split(self._order, steps_per_epoch)[index]
        self._estimator.train(examples, rates[0], rates[1], options.seed ^ step)

    def _get_targets(self, examples: np.ndarray) -> np.ndarray:
        return get_dense_targets(self._dataset.targets, examples, self._dataset.label_count)

    def _calibrate(self, examples: np.ndarray) -> tuple[Calibration, np.ndarray]:
        """Return the calibration, and the label thresholds, which only multi-label data has."""
        dataset, targets = self._dataset, self._get_targets(examples)
        scores = self._estimator.compute_scores(examples)
        weights = dataset.example_weights[examples]
        if self._options.loss_type.is_normalized:
            return fit_softmax(scores, targets, weights, self._estimator.priors), np.empty(0)
        label_counts = np.bincount(dataset.targets.columns, minlength=dataset.label_count)
        calibration = fit_sigmoid(scores, targets, weights, label_counts)
        is_gold = find_gold_labels(targets)
        decisions = fit_decisions(
            calibration.compute_probabilities(scores),
            is_gold,
            np.zeros(len(examples)),
            is_multi_label=bool(is_gold.sum() > len(examples)),
        )
        return calibration, decisions.label_thresholds

    def predict_held_out(self, is_trusted: np.ndarray) -> Predictions:
        chunk_size = CHUNK_SCORES // self._dataset.label_count
        sample_size = min(max(chunk_size, MIN_CALIBRATION_EXAMPLES), MAX_CALIBRATION_EXAMPLES)
        calibration, thresholds = self._calibrate(self._held_out[:sample_size])
        is_normalized = self._options.loss_type.is_normalized

        def predict_chunk(chunk: slice) -> Predictions:
            targets = self._get_targets(examples := self._held_out[chunk])
            scores = self._estimator.compute_scores(examples)
            probabilities, is_gold = (
                calibration.compute_probabilities(scores),
                find_gold_labels(targets),
            )
            top_labels, others = probabilities.argmax(axis=1), np.where(is_gold, 0, probabilities)
            if len(thresholds):
                is_predicted = probabilities >= thresholds
            else:
                is_predicted = top_labels[:, None] == np.arange(scores.shape[1])
            suggested, trusted = others.max(axis=1), np.where(is_trusted, 1, probabilities)
            given = np.where(is_gold, trusted, 1)
            masks = is_gold, is_predicted, is_gold & is_predicted
            return Predictions(
                examples=examples,
                top_labels=top_labels,
                gold_labels=np.where(is_gold, probabilities, -1).argmax(axis=1),
                suggested_labels=others.argmax(axis=1),
                suggested_probabilities=suggested,
                replaced_labels=np.where(given.min(axis=1) < 0.5, given.argmin(axis=1), -1),
                error_odds=_compute_error_odds(trusted, targets, suggested, is_normalized),
                label_counts=np.array([mask.sum(axis=0) for mask in masks]),
            )

        chunks = chunk_slices(len(self._held_out), chunk_size)
        return Predictions.concatenate(map(predict_chunk, chunks))


def cross_validate(
    dataset: LinearDataset, folds: np.ndarray, options: Options, is_trusted: np.ndarray
) -> Predictions:
    """Return every real example's prediction. `is_trusted` masks the labels that are never errors.

    Each model trains on one thread, so the result is independent of `-thread`. The models of a
    batch train in lockstep, which lets Ctrl-C take effect after a step.
    """
    fold_count, thread_count = folds.max() + 1, min(options.thread or 1 << 30, get_cpu_count())
    steps_per_epoch = -(-len(dataset.matrix.terms) // TERMS_PER_STEP)
    step_count, parts = steps_per_epoch * options.epoch, list[Predictions]()
    with Progress("Cross-validating", fold_count) as progress:
        for batch in chunk_slices(fold_count, thread_count):
            masks = (folds == fold for fold in range(fold_count)[batch])
            models = list(map_ordered(partial(_FoldModel, dataset, options), masks, thread_count))
            for step in range(step_count):
                train_step = methodcaller("train_step", step, steps_per_epoch)
                list(map_ordered(train_step, models, thread_count))
                progress.update(
                    batch.start + len(models) * (step + 1) / step_count, f"{fold_count} folds"
                )
            parts += map_ordered(methodcaller("predict_held_out", is_trusted), models, thread_count)
            del models  # before the next batch allocates its own
    return Predictions.concatenate(parts)
