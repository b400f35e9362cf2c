"""The number of examples of each label that contain each term: the statistic that a linear
classifier stores for `-continue`. It has no word order, and no term that has no row."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from isal import isal_zlib

from ftkit.errors import ModelFileError
from ftkit.kernels.linear.terms import SparseRows
from ftkit.training.linear.dataset import NO_VALUES, LinearDataset
from ftkit.training.linear.scales import count_label_features, group_by_label

MAX_COUNTED_TERMS = 1 << 22  # a larger data set is sampled
MAX_ENTRIES = 250_000
ENTRY_BYTES = 16


class TermCounts(NamedTuple):
    """A sparse matrix of input rows x labels. A word's count excludes its character n-grams."""

    rows: np.ndarray
    labels: np.ndarray
    counts: np.ndarray
    example_counts: np.ndarray  # by label

    def map_rows(self, row_ids: np.ndarray) -> TermCounts:
        """Renumber the rows, and drop those whose id is negative."""
        (kept,) = np.nonzero((rows := row_ids[self.rows]) >= 0)
        return TermCounts(rows[kept], self.labels[kept], self.counts[kept], self.example_counts)

    def map_labels(self, label_ids: np.ndarray, label_count: int) -> TermCounts:
        example_counts = np.bincount(label_ids, self.example_counts, label_count)
        return self._replace(labels=label_ids[self.labels], example_counts=example_counts)

    def add_counts(self, other: TermCounts) -> TermCounts:
        rows, labels, counts = map(np.append, self[:3], other[:3], strict=True)
        label_count = len(self.example_counts)
        keys, indices = np.unique(rows.astype(np.int64) * label_count + labels, return_inverse=True)
        example_counts = self.example_counts + other.example_counts
        return TermCounts(
            *np.divmod(keys, label_count), np.bincount(indices, counts), example_counts
        )


def count_terms(dataset: LinearDataset) -> TermCounts:
    """Count the real examples. A token that is not in the vocabulary counts as its n-grams."""
    fraction = min(MAX_COUNTED_TERMS / dataset.matrix.offsets[dataset.real_count], 1)
    sample_size = max(int(fraction * dataset.real_count), 1)
    examples = np.random.default_rng(0).choice(dataset.real_count, sample_size, replace=False)
    offsets, columns = dataset.term_features.offsets, dataset.term_features.columns
    word_count = dataset.word_count
    term_rows = SparseRows(
        offsets=np.append(
            np.arange(word_count), offsets[word_count:] - offsets[word_count] + word_count
        ),
        columns=np.append(np.arange(word_count, dtype=np.int32), columns[offsets[word_count] :]),
        values=NO_VALUES,
    )
    label_examples = group_by_label(dataset, examples)
    counts = count_label_features(replace(dataset, term_features=term_rows), label_examples)
    label_ids, factor = np.arange(dataset.label_count), dataset.real_count / sample_size
    example_labels = label_ids.repeat(np.diff(label_examples.offsets))
    return TermCounts(
        counts.columns,
        label_ids.repeat(np.diff(counts.offsets)),
        counts.values * factor,
        np.bincount(example_labels, label_examples.values, len(label_ids)) * factor,
    )


def encode_term_counts(term_counts: TermCounts) -> np.ndarray:
    """Return the bytes to store, as docs/file-format.md describes them.

    Priority sampling (Duffield et al. 2007) keeps at most MAX_ENTRIES, and raises the small counts
    that it keeps so that every sum is unbiased. Rounding is stochastic for the same reason.
    """
    (rows, labels, counts, example_counts), rng = term_counts, np.random.default_rng(0)
    if len(counts) > MAX_ENTRIES:
        priorities = counts / (1 - rng.random(len(counts), np.float32))
        threshold = np.partition(priorities, -MAX_ENTRIES - 1)[-MAX_ENTRIES - 1]
        (kept,) = np.nonzero(priorities > threshold)
        rows, labels, counts = rows[kept], labels[kept], counts[kept].clip(threshold)
    label_count = len(example_counts)
    keys = np.append(np.arange(label_count), (rows.astype(np.int64) + 1) * label_count + labels)
    counts = np.append(np.ceil(example_counts), counts + rng.random(len(counts))).astype(np.int64)
    order = np.flatnonzero(counts)
    order = order[np.argsort(keys[order])]
    entries = np.column_stack([np.diff(keys[order], prepend=0), counts[order]])
    return np.frombuffer(isal_zlib.compress(entries.view(np.uint8).T.tobytes()), np.uint8)


def decode_term_counts(data: np.ndarray, row_count: int, label_count: int) -> TermCounts:
    error = ModelFileError("the term counts of the -continue model do not match its rows")
    max_size = ENTRY_BYTES * (MAX_ENTRIES + label_count)
    try:
        planes = np.frombuffer(isal_zlib.decompressobj().decompress(data.data, max_size), np.uint8)
        gaps, counts = planes.reshape(ENTRY_BYTES, -1).T.copy().view(np.int64).T
    except ValueError, isal_zlib.error:  # type: ignore[misc]  # its stub has an instance
        raise error from None
    rows, labels = np.divmod(gaps.cumsum(), label_count)
    if not (rows == 0).any() or rows.min() < 0 or rows.max() > row_count or counts.min() < 1:
        raise error
    is_term = rows > 0
    example_counts = np.bincount(labels[~is_term], counts[~is_term], label_count)
    return TermCounts(rows[is_term] - 1, labels[is_term], counts[is_term], example_counts)
