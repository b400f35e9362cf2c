"""Synthetic examples that stand in for a linear classifier's original training text.

Each label's terms are distributed at random among its examples, so the synthetic examples have the
term counts of the original ones. Their targets make the loss stationary at the initial weights.
"""

from dataclasses import replace

import numpy as np

from ftkit.kernels.linear.terms import SparseRows, TermMatrix
from ftkit.kernels.term_counts import MAX_TERM_COUNT
from ftkit.tasks import Loss
from ftkit.training.linear.dataset import LinearDataset
from ftkit.training.linear.estimator import LOSS_SETTINGS
from ftkit.training.linear.term_counts import TermCounts

# Synthetic examples for each original one. They lie further from the decision boundaries, so with
# only one each, a new label would be predicted too often.
REPLAY_RATIO = 2
MAX_REPLAY_EXAMPLES, MAX_REPLAY_TERMS = 200_000, 1 << 23
FIXED_POINT_ITERATIONS, FIXED_POINT_DAMPING = 20, 0.4
# Synthetic documents of equal length would all lie near their label's mean. A position is raised to
# the power mean length / TERMS_PER_SKEW, which makes most of them short, as real ones are.
TERMS_PER_SKEW, MAX_SKEW = 80, 4


def append_targets(targets: SparseRows, labels: np.ndarray, values: np.ndarray) -> SparseRows:
    """Append a row for each row of the matrices `labels` and `values`."""
    ends = targets.offsets[-1] + labels.shape[1] * np.arange(1, len(labels) + 1)
    return SparseRows(
        offsets=np.append(targets.offsets, ends),
        columns=np.append(targets.columns, labels.astype(np.int32)),
        values=np.append(targets.values, values.astype(np.float32)),
    )


def add_replay_examples(
    dataset: LinearDataset, old: TermCounts, weight: float, seed: int
) -> LinearDataset:
    """Append examples that have a multiple of the counts `old`, whose ids are `dataset`'s."""
    rng, term_count = np.random.default_rng(seed % 2**64), len(dataset.term_features.offsets) - 1
    ratio = min(
        REPLAY_RATIO,
        MAX_REPLAY_EXAMPLES / old.example_counts.sum(),
        MAX_REPLAY_TERMS / max(old.counts.sum(), 1),
    )
    sizes = np.ceil(ratio * old.example_counts).astype(np.int64)
    expected_counts = old.counts * (sizes / np.maximum(old.example_counts, 1e-9))[old.labels]
    counts = (expected_counts + rng.random(len(expected_counts))).astype(np.int64)
    # Stratified sampling: the k-th of c occurrences is in the k-th of c parts of the label's
    # examples, rotated at random. With independent draws, a label's key term would often be absent.
    entries = np.arange(len(counts)).repeat(counts)
    ranks = np.arange(len(entries)) - (counts.cumsum() - counts)[entries]
    positions = (ranks + rng.random(len(ranks))) / counts[entries]
    positions = (positions + rng.random(len(counts))[entries]) % 1
    positions **= np.clip(len(entries) / sizes.sum() / TERMS_PER_SKEW, 1, MAX_SKEW)
    labels = old.labels[entries]
    examples = (sizes.cumsum() - sizes)[labels] + (positions * sizes[labels]).astype(np.int64)
    first_ngram_shift = term_count - len(dataset.feature_kinds)
    terms = np.where(old.rows < dataset.word_count, old.rows, old.rows + first_ngram_shift)
    keys, repetitions = np.unique(examples * term_count + terms[entries], return_counts=True)
    ends = keys.searchsorted(np.arange(1, sizes.sum() + 1) * term_count)
    matrix, labels = dataset.matrix, np.arange(len(sizes)).repeat(sizes)[:, None]
    weights = np.full(len(labels), weight * min(REPLAY_RATIO / ratio, REPLAY_RATIO), np.float32)
    return replace(
        dataset,
        matrix=TermMatrix(
            offsets=np.append(matrix.offsets, matrix.offsets[-1] + ends),
            terms=np.append(matrix.terms, (keys % term_count).astype(np.int32)),
            counts=np.append(matrix.counts, repetitions.clip(1, MAX_TERM_COUNT).astype(np.uint8)),
        ),
        targets=append_targets(dataset.targets, labels, np.ones(labels.shape)),
        example_weights=np.append(dataset.example_weights, weights),
    )


def compute_stationary_targets(scores: np.ndarray, loss: Loss) -> np.ndarray:
    """Return the targets at which the errors in `kernels/linear/sgd.py` are zero."""
    if loss is Loss.OVA:
        return (scores / 2).clip(0, 1)
    targets, margin = np.zeros_like(scores), LOSS_SETTINGS[loss].margin
    for _ in range(FIXED_POINT_ITERATIONS):  # targets = softmax(scores - margin * targets)
        logits = scores - margin * targets
        powers = np.exp(logits - logits.max(axis=1, keepdims=True))
        targets += FIXED_POINT_DAMPING * (powers / powers.sum(axis=1, keepdims=True) - targets)
    return targets
