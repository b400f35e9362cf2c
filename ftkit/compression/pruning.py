"""Reduce a table by keeping only its most important rows."""

from dataclasses import replace

import numpy as np

from ftkit.compression.out_of_core import compute_squared_norms
from ftkit.compression.refit import RefitTargets
from ftkit.compression.sparse import build_ngram_matrix
from ftkit.model.buckets import Buckets
from ftkit.model.weights import Weights
from ftkit.parallel import chunk_slices
from ftkit.text.string_array import StringArray
from ftkit.text.vocabulary import END_OF_LINE

CHUNK_WORDS = 200_000
VOCABULARY_USE_WEIGHT = 1e-3  # of a use by any vocabulary word, relative to a typical target's


class PrunedTable:
    """A `RowSource` of some n-gram rows, in the order of their buckets. Nothing is copied."""

    def __init__(self, weights: Weights, rows: np.ndarray, pruned: bool) -> None:
        bucket_ids = weights.buckets.get_bucket_ids(len(weights.ngram_rows))[rows]
        self._table, self.dim = weights.ngram_rows, weights.dim
        self.source_rows = rows[np.argsort(bucket_ids)]
        self.buckets = Buckets(np.sort(bucket_ids), pruned or weights.buckets.pruned)
        self.bucket_count = weights.options.bucket

    def __len__(self) -> int:
        return len(self.source_rows)

    def read_rows(self, rows: np.ndarray) -> np.ndarray:
        return self._table.read_rows(self.source_rows[rows])


def count_row_uses(weights: Weights, by_tokens: bool = False) -> np.ndarray:
    """For each n-gram row, count its uses by vocabulary words, or by training tokens."""
    vocabulary, use_counts = weights.vocabulary, np.zeros(len(weights.ngram_rows))
    for chunk in chunk_slices(vocabulary.word_count, CHUNK_WORDS):
        offsets, rows, _ = weights.features.extract_subwords(vocabulary.word_texts[chunk])
        frequencies = np.repeat(vocabulary.counts[chunk], np.diff(offsets)) if by_tokens else None
        use_counts += np.bincount(rows, frequencies, len(use_counts))
    return use_counts


def compute_row_importance(weights: Weights, targets: RefitTargets) -> np.ndarray:
    """Return the squared error that removing each n-gram row would cause in the scaled target
    vectors: |row_j|^2 * sum_i (scale_i * A_ij)^2, where A is the n-gram matrix."""
    matrix = build_ngram_matrix(weights, targets.words).scale_rows(targets.scales)
    target_usage = matrix.sum_squares_by_column()
    typical_usage = target_usage.sum() / max(np.count_nonzero(target_usage), 1)
    # Rare words do not all fit among the targets, so each adds a small term.
    vocabulary_usage = count_row_uses(weights) * (typical_usage or 1) * VOCABULARY_USE_WEIGHT
    return (target_usage + vocabulary_usage) * compute_squared_norms(weights.ngram_rows)


def compute_input_norms(weights: Weights) -> np.ndarray:
    """Return the squared norm of each input row: the words', then the n-grams'."""
    return np.append(*map(compute_squared_norms, (weights.word_rows, weights.ngram_rows)))


def count_input_uses(weights: Weights) -> np.ndarray:
    """Return each input row's frequency. A model stores none for word n-grams, which count 1."""
    word_counts = weights.vocabulary.counts[: weights.vocabulary.word_count]
    return np.append(word_counts, count_row_uses(weights, by_tokens=True) + 1)


def select_top_rows(scores: np.ndarray, count: int | None) -> np.ndarray:
    """Return the indices of the `count` highest scores, in ascending order."""
    return np.sort(np.argsort(-scores, kind="stable")[:count])


def select_allowed_rows(
    importance: np.ndarray, word_count: int, max_words: int | None, max_ngrams: int | None
) -> np.ndarray:
    """Return a mask of input rows: the most frequent words, and the most important n-grams."""
    is_allowed = np.zeros(len(importance), bool)
    is_allowed[:word_count][:max_words] = True
    is_allowed[word_count + select_top_rows(importance[word_count:], max_ngrams)] = True
    return is_allowed


def find_end_of_line_ids(weights: Weights) -> np.ndarray:
    """Return the word id of `</s>`, as an array that is empty if the model lacks it."""
    ids = weights.vocabulary.lookup_word_ids(StringArray.from_strings([END_OF_LINE]))
    return ids[ids >= 0]


def prune_classifier(weights: Weights, input_rows: np.ndarray, pruned: bool) -> Weights:
    """Keep `</s>` and `input_rows`, which index the words and then the n-gram rows."""
    word_count = weights.vocabulary.word_count
    word_ids = np.union1d(input_rows[input_rows < word_count], find_end_of_line_ids(weights))
    ngrams = PrunedTable(weights, input_rows[input_rows >= word_count] - word_count, pruned)
    return replace(
        weights,
        vocabulary=weights.vocabulary.select_words(word_ids),
        word_rows=weights.word_rows[word_ids],
        ngram_rows=weights.ngram_rows[ngrams.source_rows],
        buckets=ngrams.buckets,
    )
