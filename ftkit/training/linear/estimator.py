"""One linear model in training, fitted to a subset of a data set's examples."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from ftkit.kernels.linear import rows as row_kernels
from ftkit.kernels.linear import sgd
from ftkit.kernels.linear.rows import (
    ACCUMULATOR,
    DENSE,
    ENERGY,
    LABELS,
    RECORD_SLOTS,
    RECORD_WORDS,
    WEIGHTS,
    LinearRows,
)
from ftkit.kernels.linear.synchronous import SHARD_EXAMPLES, LinearSteps, train_linear_steps
from ftkit.kernels.linear.terms import SparseRows
from ftkit.kernels.native import LANES, allocate_aligned, round_up_to_lanes
from ftkit.model.pool import WorkspacePool
from ftkit.options import Options
from ftkit.tasks import Loss
from ftkit.training.linear.dataset import LinearDataset
from ftkit.training.linear.scales import FeatureScales
from ftkit.training.steps import StepScheduler, choose_shard_count

MAX_DENSE_LABELS = 4096  # with more labels no row is dense, and a row has at most MAX_ROW_LABELS
MAX_ROW_LABELS = 100
FREQUENT_FEATURE_COUNT, MAX_ROW_REDUCTION = 1000, 5
DENSE_FRACTION = 0.1  # a feature that occurs with this fraction of the labels gets a dense row
# Under -deterministic, a smaller estimator trains on one thread, beside those of the other folds.
MIN_SHARDED_EXAMPLES, EXAMPLES_PER_SHARD = 250_000, 5000


class LossSettings(NamedTuple):
    """Constants in the units of the loss's scores."""

    learning_rate: float  # at 20 labels
    initial_accumulator: float
    centroid_norm: float
    margin: float = 0


LOSS_SETTINGS = {
    Loss.SOFTMAX: LossSettings(1.4, 0.33, 14, margin=5),
    Loss.OVA: LossSettings(0.2, 0.8, 3.5),
}


class LinearEstimator(FeatureScales):
    """Takes SGD steps on the scaled features."""

    def __init__(self, dataset: LinearDataset, examples: np.ndarray, options: Options) -> None:
        label_features = self._fit_scales(dataset, examples)
        self._has_dense_rows = dataset.label_count <= MAX_DENSE_LABELS
        self._settings = LOSS_SETTINGS[options.loss_type]
        self._merged_count = dataset.frequent_word_count * self._has_dense_rows
        self.rows = self._create_rows(label_features)
        self._merged_spans = self.rows.term_spans[: self._merged_count].copy()
        self._merge_frequent_words()
        self.inverse_norms = self._compute_inverse_norms()
        self._problem = sgd.LinearProblem(
            matrix=dataset.matrix,
            targets=dataset.targets,
            example_weights=dataset.example_weights,
            inverse_norms=self.inverse_norms,
            rows=self.rows,
            label_count=dataset.label_count,
            loss=options.loss_type,
            margin=self._settings.margin,
            dropout=options.dropout,
        )
        row_counts = (self.rows.term_spans[:, 3] - self.rows.term_spans[:, 0]).astype(np.float32)
        self._example_row_counts = self._sum_over_examples(row_counts) * 1.01  # upper bounds
        self._workspaces = WorkspacePool(
            partial(self._create_workspace, int(self._example_row_counts.max()))
        )

    def init_steps(self, options: Options) -> None:
        """Set `scheduler` if `-deterministic` divides the examples into shards."""
        example_count, width = len(self.examples), round_up_to_lanes(self._dataset.label_count + 1)
        max_count = example_count / EXAMPLES_PER_SHARD * (example_count >= MIN_SHARDED_EXAMPLES)
        shard_count = choose_shard_count(options, max_count, SHARD_EXAMPLES * width)
        self.scheduler = StepScheduler(shard_count, options) if shard_count > 1 else None
        if self.scheduler:
            row_counts = np.partition(self._example_row_counts[self.examples], -SHARD_EXAMPLES)
            capacity = int(row_counts[-SHARD_EXAMPLES:].sum())
            self._queues = self.scheduler.create_update_queues(width, SHARD_EXAMPLES, capacity)

    def _create_rows(self, label_features: SparseRows) -> LinearRows:
        dataset, label_count = self._dataset, self._dataset.label_count
        min_counts = np.zeros_like(self.frequencies)
        if not self._has_dense_rows:
            # At most n labels can each have 1 / n of a feature's frequency. A row costs time in
            # proportion to both, so n is lower for a frequent feature.
            fractions = np.sqrt(self.frequencies / FREQUENT_FEATURE_COUNT).clip(
                1, MAX_ROW_REDUCTION
            )
            min_counts = self.frequencies * fractions / MAX_ROW_LABELS
        sizes = np.zeros(len(min_counts), np.int32)
        row_kernels.count_support(label_features, min_counts, sizes)
        min_dense_size = min(max(RECORD_SLOTS + 1, DENSE_FRACTION * label_count), label_count)
        is_dense = (sizes >= min_dense_size) & self._has_dense_rows
        is_dense[: self._merged_count] = True
        record_counts = np.where(is_dense, 0, -(-sizes // RECORD_SLOTS))
        self.dense_features = np.flatnonzero(is_dense)
        self.record_features = np.repeat(np.arange(len(sizes), dtype=np.int32), record_counts)
        locations = record_counts.cumsum(dtype=np.int32) - record_counts
        locations[is_dense], record_counts[is_dense] = np.arange(len(self.dense_features)), DENSE

        spans = allocate_aligned(len(dataset.term_features.offsets) - 1, 4, np.int32)
        layout = dataset.term_features, locations, record_counts, spans
        size = row_kernels.list_term_rows(*layout, np.empty(0, np.int32))
        row_kernels.list_term_rows(*layout, term_rows := np.empty(size + LANES, np.int32))
        records = allocate_aligned(len(self.record_features), RECORD_WORDS)
        rows = LinearRows(
            dense=allocate_aligned(len(self.dense_features), round_up_to_lanes(label_count)),
            dense_state=allocate_aligned(len(self.dense_features), 2),
            records=records,
            record_labels=records.view(np.int32),
            term_spans=spans,
            term_rows=term_rows,
        )
        for state, features in (
            (rows.dense_state, self.dense_features),
            (records, self.record_features),
        ):
            state[:, ACCUMULATOR] = self._settings.initial_accumulator
            state[:, ENERGY] = self.energies[features]
        rows.record_labels[:, LABELS:] = label_count
        sizes[:] = 0
        row_kernels.initialize_rows(
            rows,
            label_features,
            min_counts,
            self.energies,
            locations,
            record_counts,
            sizes,
            self._settings.centroid_norm,
        )
        return rows

    def _merge_frequent_words(self) -> None:
        """Train each frequent word as one row, the sum of its own and its n-grams'. It has enough
        examples not to need them, and most of the text then costs one row for each word.

        AdaGrad moves the sum of m equal rows with total energy E as it moves one row with energy
        m * E and an initial accumulator m ** 2 times as large.
        """
        rows, merged, term_features = (
            self.rows,
            slice(self._merged_count),
            self._dataset.term_features,
        )
        offsets = term_features.offsets[: self._merged_count + 1]
        energies = self.energies[term_features.columns[: offsets[-1]]]
        totals = np.add.reduceat(energies, offsets[:-1])
        row_counts = np.add.reduceat(np.sqrt(energies), offsets[:-1]) ** 2 / totals
        rows.dense_state[merged, ACCUMULATOR] *= row_counts**2
        rows.dense_state[merged, ENERGY] = row_counts * totals
        row_kernels.add_ngram_rows(rows, self._merged_spans, 1, rows.dense)
        rows.term_spans[merged, 1:] = rows.term_spans[merged, :1] + 1

    def _create_workspace(self, max_row_count: int) -> sgd.LinearWorkspace:
        width, capacity = round_up_to_lanes(self._dataset.label_count), max_row_count + LANES
        candidate_count = 0 if self._has_dense_rows else width + LANES
        vectors = allocate_aligned(4, width + LANES)
        return sgd.LinearWorkspace(
            dense_rows=np.empty(capacity, np.int32),
            dense_values=np.empty(capacity, np.float32),
            records=np.empty(capacity, np.int32),
            record_values=np.empty(capacity, np.float32),
            dense_count=0,
            record_count=0,
            rng_state=0,
            scores=vectors[0, :width],
            errors=vectors[1, :width],
            candidate_scores=vectors[2],
            candidate_errors=vectors[3],
            candidates=np.empty(candidate_count, np.int32),
            candidate_count=0,
            is_candidate=np.zeros(candidate_count, np.uint8),
            gold_indices=np.empty(candidate_count, np.int32),
        )

    def train(self, examples: np.ndarray, first_rate: float, last_rate: float, seed: int) -> None:
        """Take a step for each of `examples`. Several threads may call this at once (Hogwild)."""
        with self._workspaces.use_workspace() as workspace:
            sgd.train_examples(self._problem, workspace, examples, first_rate, last_rate, seed)

    def list_step_workers(
        self, examples: np.ndarray, first_rate: float, last_rate: float, seed: int
    ) -> list[Callable[[], None]]:
        """Return a function for each thread, which together `train` in synchronous steps."""
        scheduler = self.scheduler
        assert scheduler
        steps = LinearSteps(
            problem=self._problem,
            examples=examples,
            first_rate=first_rate,
            last_rate=last_rate,
            seed=seed,
        )
        scheduler.set_step_range(0, -(-len(examples) // (scheduler.shard_count * SHARD_EXAMPLES)))

        def run_worker(index: int) -> None:
            tasks, queue = scheduler.task_queues[index], self._queues[index]
            with self._workspaces.use_workspace() as workspace:
                scheduler.run_thread(train_linear_steps, tasks, steps, workspace, queue)

        return [partial(run_worker, index) for index in range(scheduler.thread_count)]

    def compute_scores(self, examples: np.ndarray) -> np.ndarray:
        scores = np.empty((len(examples), self._dataset.label_count), np.float32)
        with self._workspaces.use_workspace() as workspace:
            sgd.score_examples(self._problem, workspace, examples, scores)
        return scores

    def select_weights(self, max_count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the features, labels and values of about `max_count` weights, sorted by feature:
        those that add the most to the scores' variance, value ** 2 * frequency."""
        label_count, merged = self._dataset.label_count, slice(self._merged_count)
        word_rows = self.rows.dense[merged].copy()
        row_kernels.add_ngram_rows(self.rows, self._merged_spans, -1, word_rows)
        parts: list[tuple[np.ndarray, np.ndarray]] = [
            (word_rows[:, :label_count], self.dense_features[merged]),
            (self.rows.dense[merged.stop :, :label_count], self.dense_features[merged.stop :]),
            (self.rows.records[:, WEIGHTS:LABELS], self.record_features),
        ]
        stride = sum(values.size for values, _ in parts) // 100_000 + 1
        deviations = np.sqrt(self.frequencies)[:, None]
        samples = [np.abs(values[::stride]) * deviations[ids[::stride]] for values, ids in parts]
        sample = np.sort(np.concatenate([[0], *samples], axis=None))
        threshold = np.float32(sample[max(len(sample) - max_count // stride - 1, 0)])
        entries = []
        for values, ids in parts:
            is_selected = np.abs(values) > threshold / (deviations[ids] + np.float32(1e-10))
            rows, columns = np.divmod(np.flatnonzero(is_selected), values.shape[1])
            labels = (
                self.rows.record_labels[rows, LABELS + columns]
                if ids is self.record_features
                else columns
            )
            entries.append((ids[rows], labels, values[rows, columns]))
        features, labels, values = map(np.concatenate, zip(*entries, strict=True))
        order = np.argsort(features, kind="stable")
        return features[order], labels[order], values[order]
