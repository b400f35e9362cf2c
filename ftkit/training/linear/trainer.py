"""The linear classifier's implementation of the trainer protocol.

The model is fitted to all examples. Further models, each fitted without one fold, train in
lockstep with it, and their scores on those folds calibrate its probabilities and thresholds.
"""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import replace
from functools import partial
from operator import call
from typing import Any

import numpy as np

from ftkit.model.buckets import Buckets
from ftkit.model.calibration import Calibration
from ftkit.model.decision_parameters import DecisionParameters, compute_logits, compute_scope_scores
from ftkit.model.sparse_table import SparseTable
from ftkit.model.weights import LinearParameters, Weights
from ftkit.options import Options
from ftkit.parallel import get_cpu_count, map_ordered
from ftkit.progress import Progress
from ftkit.training.decisions import fit_decisions
from ftkit.training.examples import ExampleIndex
from ftkit.training.linear.calibration import fit_sigmoid, fit_softmax
from ftkit.training.linear.dataset import LinearDataset, build_dataset
from ftkit.training.linear.estimator import LinearEstimator
from ftkit.training.linear.targets import find_gold_labels, get_dense_targets, list_entries
from ftkit.training.linear.term_counts import TermCounts, count_terms, encode_term_counts
from ftkit.training.protocol import TrainerState, TrainingStats

FOLD_COUNT = 5
MIN_HELD_OUT, MAX_HELD_OUT = 1500, 10_000  # examples; a small set uses several folds
MAX_HELD_OUT_SCORES = 1 << 21  # examples times labels, unless that leaves under 200 examples
MAX_FOLD_EXAMPLES = 500_000
TERMS_PER_STEP = 1 << 20
MIN_EXAMPLES_PER_THREAD = 5000  # with fewer, Hogwild's threads would overwrite too many updates
MAX_IMBALANCE = 0.2
MIN_WEIGHT_BUDGET, MAX_WEIGHT_BUDGET = 1_000_000, 4_000_000  # of non-zero weights in the model
MAX_DROPPED_FREQUENCY = 3  # a rarer n-gram with no weights left has an unseen one's scale anyway


def _split_folds(
    examples: ExampleIndex, dataset: LinearDataset, seed: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield training and held-out examples. Only real ones are held out.

    A text is held out once, and its duplicates are then left out of training: they would give it
    the score of a training example, and so overstate the probabilities and the precision.
    """
    order = np.random.default_rng(seed % 2**64).permutation(dataset.real_count)
    order = order[: MAX_FOLD_EXAMPLES + MAX_HELD_OUT]
    originals = examples[order].find_originals()
    distinct = np.flatnonzero(originals == np.arange(len(order)))
    synthetic = np.arange(dataset.real_count, len(dataset))
    limit = min(max(MAX_HELD_OUT_SCORES // dataset.label_count, 200), MAX_HELD_OUT)
    size = min(-(-len(distinct) // FOLD_COUNT), limit)
    for start in range(0, min(len(distinct), limit, MIN_HELD_OUT), size):
        held_out = distinct[start : start + size]
        rest = np.sort(order[~np.isin(originals, held_out)][:MAX_FOLD_EXAMPLES])
        yield np.append(rest, synthetic).astype(np.int32), order[held_out].astype(np.int32)


class LinearTrainer:
    def __init__(self, examples: ExampleIndex, options: Options) -> None:
        self._examples, self._vocabulary = examples, examples.corpus.vocabulary
        self.options = replace(options, dim=self._vocabulary.label_count)
        self._dataset = dataset = self._build_dataset(examples)
        self._thread_count = min(options.thread or 1 << 30, get_cpu_count())
        folds = list(self._list_folds())
        self._held_out = [held_out for _, held_out in folds]
        subsets = np.arange(len(dataset), dtype=np.int32), *(training for training, _ in folds)
        self._estimators = list(map_ordered(self._create_estimator, subsets, self._thread_count))
        for estimator in self._estimators:
            estimator.init_steps(options)
        self.steps_per_epoch = -(-len(dataset.matrix.terms) // TERMS_PER_STEP)
        self.step_count, self.completed_steps = self.steps_per_epoch * options.epoch, 0
        self._orders: dict[int, list[np.ndarray]] = {}
        self._seconds = 0.0

    def _build_dataset(self, examples: ExampleIndex) -> LinearDataset:
        return build_dataset(examples, self.options)

    def _list_folds(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        return _split_folds(self._examples, self._dataset, self.options.seed)

    def _create_estimator(self, examples: np.ndarray) -> LinearEstimator:
        return LinearEstimator(self._dataset, examples, self.options)

    def _get_weight_budget(self) -> int:
        return min(max(4 * len(self._dataset), MIN_WEIGHT_BUDGET), MAX_WEIGHT_BUDGET)

    def _count_terms(self) -> TermCounts:
        return count_terms(self._dataset)

    def _list_tasks(self, step: int) -> Iterator[Callable[[], None]]:
        """Yield the work of a step: for each estimator, the next part of its epoch's shuffle."""
        epoch, index = divmod(step, self.steps_per_epoch)
        rng = np.random.default_rng([self.options.seed % 2**64, epoch])
        if epoch not in self._orders:
            self._orders = {epoch: [rng.permutation(each.examples) for each in self._estimators]}
        first_rate, last_rate = self.options.lr * (1 - np.array([step, step + 1]) / self.step_count)
        total = sum(map(len, self._orders[epoch]))
        for estimator, order in zip(self._estimators, self._orders[epoch], strict=True):
            examples = np.array_split(order, self.steps_per_epoch)[index]
            if self.options.deterministic:
                arguments = examples, first_rate, last_rate, self.options.seed ^ step << 16
                if estimator.scheduler:
                    yield from estimator.list_step_workers(*arguments)
                else:
                    yield partial(estimator.train, *arguments)
                continue
            share = self._thread_count * len(order) / total
            # Rounding a share such as 4 / 3 would leave threads idle, so all of them take a part.
            is_balanced = abs(share - round(share)) <= MAX_IMBALANCE * share
            thread_count = min(
                round(share) if is_balanced else self._thread_count,
                len(order) // MIN_EXAMPLES_PER_THREAD,
            )
            for i, part in enumerate(np.array_split(examples, max(thread_count, 1))):
                yield partial(
                    estimator.train,
                    part,
                    first_rate,
                    last_rate,
                    self.options.seed ^ (step << 16 | i),
                )

    def _run_step(self) -> None:
        list(map_ordered(call, self._list_tasks(self.completed_steps), self._thread_count))
        self.completed_steps += 1

    def train_until(
        self, step: int, progress: Progress, should_stop: Callable[[], bool] = bool
    ) -> TrainingStats:
        start = time.monotonic()
        while self.completed_steps < step:
            if self.options.deterministic:
                # An interrupt waits for the thread, so that a checkpoint has only whole steps.
                with ThreadPoolExecutor(1) as pool:
                    pool.submit(copy_context().run, self._run_step).result()
            else:
                self._run_step()
            progress.update(
                self.completed_steps, f"epoch {self.completed_steps / self.steps_per_epoch:.1f}"
            )
            if should_stop():
                break
        self._seconds += time.monotonic() - start
        return TrainingStats(None, self._seconds)

    def _find_known_words(self, estimator: LinearEstimator) -> np.ndarray:
        return estimator.frequencies[: self._vocabulary.word_count] > 0

    def _compute_unknown_fractions(
        self, estimator: LinearEstimator, fold: np.ndarray
    ) -> np.ndarray:
        """Return the fraction of each example's tokens, with `</s>`, that `estimator` never saw."""
        matrix, token_count = self._dataset.matrix, self._dataset.missing_counts.shape[1] - 1
        rows, entries = list_entries(matrix.offsets, fold)
        terms = matrix.terms[entries]
        is_known = np.append(self._find_known_words(estimator), False)
        counts = matrix.counts[entries] * (terms < token_count)
        unknown_counts = np.bincount(rows, counts * ~is_known.take(terms, mode="clip"), len(fold))
        return unknown_counts / np.maximum(np.bincount(rows, counts, len(fold)), 1)

    def _score_held_out(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the held-out examples' scores, targets and weights."""
        dataset, examples = self._dataset, np.concatenate(self._held_out)
        folds = zip(self._estimators[1:], self._held_out, strict=True)
        scores = np.concatenate([estimator.compute_scores(fold) for estimator, fold in folds])
        targets = get_dense_targets(dataset.targets, examples, dataset.label_count)
        return scores, targets, dataset.example_weights[examples]

    def _fit_calibration(
        self, scores: np.ndarray, targets: np.ndarray, weights: np.ndarray
    ) -> Calibration:
        if self.options.loss_type.is_normalized:
            return fit_softmax(scores, targets, weights, self._estimators[0].priors)
        label_counts = self._vocabulary.counts[self._vocabulary.word_count :]
        return fit_sigmoid(scores, targets, weights, label_counts)

    def _calibrate(self) -> tuple[Calibration, DecisionParameters | None]:
        scores, targets, weights = self._score_held_out()
        folds = zip(self._estimators[1:], self._held_out, strict=True)
        is_normalized = self.options.loss_type.is_normalized
        calibration = self._fit_calibration(scores, targets, weights)
        probabilities = calibration.compute_probabilities(scores)
        scope_scores = compute_scope_scores(
            scores.max(axis=1) if is_normalized else compute_logits(probabilities.max(axis=1)),
            np.concatenate([self._compute_unknown_fractions(*fold) for fold in folds]),
        )
        is_gold = find_gold_labels(targets)
        is_multi_label = not is_normalized and bool((is_gold.sum(axis=1) > 1).any())
        return calibration, fit_decisions(probabilities, is_gold, scope_scores, is_multi_label)

    def _export_rows(
        self, features: np.ndarray, labels: np.ndarray, values: np.ndarray
    ) -> tuple[Weights, np.ndarray]:
        """Return a model with these weights and no `linear`, and the mask of features with rows."""
        estimator, word_count = self._estimators[0], self._vocabulary.word_count
        scales = np.sqrt(estimator.energies)
        table = SparseTable.from_entries(features, labels, values, scales, self.options.dim)
        is_kept = (np.diff(table.offsets) > 0) | (estimator.frequencies > MAX_DROPPED_FREQUENCY)
        is_kept[:word_count] = True
        (ngram_rows,) = np.nonzero(is_kept[word_count:])
        tables = table[:word_count], table[word_count + ngram_rows]
        buckets = Buckets(self._dataset.buckets.get_bucket_ids(0)[ngram_rows])
        return Weights(self.options, self._vocabulary, *tables, buckets, output=None), is_kept

    def export_weights(self, *, copy: bool = False) -> Weights:
        estimator = self._estimators[0]
        select_weights = partial(estimator.select_weights, self._get_weight_budget())
        tasks: list[Callable[[], Any]] = [select_weights, self._calibrate, self._count_terms]
        entries, (calibration, decisions), term_counts = map_ordered(
            call, tasks, self._thread_count
        )
        weights, is_kept = self._export_rows(*entries)
        term_counts = term_counts.map_rows(np.where(is_kept, is_kept.cumsum() - 1, -1))
        linear = LinearParameters(
            calibration, np.sqrt(estimator.missing_energies), encode_term_counts(term_counts)
        )
        return replace(weights, linear=linear, decisions=decisions)

    def _get_arrays(self) -> dict[str, np.ndarray]:
        return {
            f"{name}.{index}": array
            for index, rows in enumerate(estimator.rows for estimator in self._estimators)
            for name, array in {
                "dense": rows.dense,
                "dense_state": rows.dense_state,
                "records": rows.records,
            }.items()
        }

    def get_state(self) -> TrainerState:
        return TrainerState(self.completed_steps, self._get_arrays())

    def set_state(self, state: TrainerState, weights: Weights) -> None:
        """`weights` are pruned and quantized, so the state has the exact ones."""
        for name, array in self._get_arrays().items():
            array[:] = state.arrays[name]
        self.completed_steps = state.completed_steps
