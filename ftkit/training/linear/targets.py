"""The target values and the weight of each example. Examples past `numbers` are synthetic."""

import numpy as np

from ftkit.kernels.linear.terms import SparseRows
from ftkit.options import Options
from ftkit.text.labels import LABEL_SPACE
from ftkit.text.targets import Targets
from ftkit.text.vocabulary import Vocabulary


def list_entries(offsets: np.ndarray, examples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the CSR entries of `examples`, and before them each one's index in `examples`."""
    sizes = offsets[examples + 1] - offsets[examples]
    entries = np.repeat(offsets[examples + 1] - sizes.cumsum(), sizes) + np.arange(sizes.sum())
    return np.repeat(np.arange(len(examples)), sizes), entries


def get_dense_targets(labels: SparseRows, examples: np.ndarray, label_count: int) -> np.ndarray:
    targets = np.zeros((len(examples), label_count), np.float32)
    rows, entries = list_entries(labels.offsets, examples)
    targets[rows, labels.columns[entries]] = labels.values[entries]
    return targets


def find_gold_labels(targets: np.ndarray) -> np.ndarray:
    """A soft label is gold if it has the example's highest probability, or at least 0.5."""
    return targets >= targets.max(axis=1, keepdims=True).clip(1e-6, 0.5)


def apply_soft_labels(labels: SparseRows, numbers: Targets, vocabulary: Vocabulary) -> SparseRows:
    """Return `labels`, with the rows of the examples that have soft labels replaced by those."""
    if not (soft := numbers.soft_labels):
        return labels
    ids = {
        token.replace(b" ", LABEL_SPACE): index
        for index, token in enumerate(vocabulary.label_texts)
    }
    soft_columns = np.fromiter((ids.get(token, -1) for token in soft.tokens), np.int32)
    example_count = len(labels.offsets) - 1
    hard_rows = np.repeat(np.arange(example_count), np.diff(labels.offsets))
    is_soft = np.pad(soft.counts > 0, (0, example_count - numbers.line_count))
    rows = np.append(hard_rows, soft.line_indices)
    (entries,) = np.nonzero(np.append(~is_soft[hard_rows], soft_columns >= 0))
    entries = entries[np.argsort(rows[entries], kind="stable")]
    return SparseRows(
        offsets=rows[entries].searchsorted(np.arange(example_count + 1)),
        columns=np.append(labels.columns, soft_columns)[entries],
        values=np.append(labels.values, soft.probabilities)[entries],
    )


def compute_example_weights(labels: SparseRows, numbers: Targets, options: Options) -> np.ndarray:
    """Return weights that average 1, so that the scale of the user's weights has no effect.

    Balancing multiplies them by factors that give each label the same total. One-vs-all uses
    their square roots, since an example is also a negative of every other label.
    """
    weights = np.ones(len(labels.offsets) - 1)
    if numbers.weights is not None:
        weights[: numbers.line_count] = numbers.weights / numbers.weights.mean()
        # A label whose rows all have the weight 0 must not be learned from its name.
        real_end = labels.offsets[numbers.line_count]
        weights[numbers.line_count :] = np.isin(
            labels.columns[real_end:], labels.columns[:real_end]
        )
    if options.classWeight == "balanced":
        totals = np.bincount(
            labels.columns, labels.values * weights.repeat(np.diff(labels.offsets))
        )
        exponent = -1 if options.loss_type.is_normalized else -0.5
        factors = np.where(totals > 0, totals, 1) ** exponent
        weights *= np.add.reduceat(labels.values * factors[labels.columns], labels.offsets[:-1])
        weights /= np.add.reduceat(labels.values, labels.offsets[:-1])
        weights /= weights.mean()
    return weights.astype(np.float32)
