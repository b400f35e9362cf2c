"""The sparse matrix that maps n-gram rows to word vectors."""

import numpy as np

from ftkit.model.csr_matrix import CsrMatrix
from ftkit.model.weights import Weights
from ftkit.text.string_array import StringArray


def build_ngram_matrix(weights: Weights, words: StringArray) -> CsrMatrix:
    """Return A such that `A @ ngram_rows` are the vectors of `words`, taken as unknown words."""
    offsets, rows, feature_counts = weights.features.extract_subwords(words)
    ones = CsrMatrix(offsets, rows, np.ones(len(rows), np.float32), len(weights.ngram_rows))
    return ones.scale_rows(1 / np.maximum(feature_counts, 1))
