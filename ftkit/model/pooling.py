"""The weight of each term in a classifier's text vector. `kernels/embed.py` has the formulas."""

from collections.abc import Callable

import numpy as np

from ftkit.kernels.term_counts import MAX_TERM_COUNT, TERM_FREQUENCIES
from ftkit.model.features import Features
from ftkit.model.tables import EmbeddingTable
from ftkit.model.weights import Weights
from ftkit.tasks import FeatureKind


def sum_by_term(
    weights: Weights,
    features: Features,
    evaluate: Callable[[EmbeddingTable, np.ndarray], np.ndarray],
) -> np.ndarray:
    """Return the sum of `evaluate(table, rows)` over each term's rows."""
    offsets, rows, _ = features.ngrams
    terms = np.repeat(np.arange(term_count := len(features.spans)), np.diff(offsets))
    sums = np.bincount(terms, evaluate(weights.ngram_rows, rows), term_count).astype(float)
    (known,) = np.nonzero(features.word_ids >= 0)
    sums[known] += evaluate(weights.word_rows, features.word_ids[known])
    return sums


def compute_term_weights(weights: Weights, features: Features) -> np.ndarray:
    """Return the factor of each term's rows, such that the products sum to the text's vector."""
    offsets, _, feature_counts = features.ngrams
    is_known = features.word_ids >= 0
    if weights.linear is None:
        return np.full(len(features.spans), 1 / max(is_known.sum() + feature_counts.sum(), 1))
    missing_energies, token_count = weights.linear.missing_scales**2, len(is_known)
    kinds = np.full(len(features.spans), FeatureKind.WORD_NGRAM)
    kinds[:token_count] = FeatureKind.CHARACTER_NGRAM
    energies = sum_by_term(weights, features, lambda table, rows: table.get_scales(rows) ** 2)
    energies += (feature_counts - np.diff(offsets)) * missing_energies[kinds]
    energies[:token_count] += ~is_known * missing_energies[FeatureKind.WORD]
    _, inverse, counts = np.unique(features.keys, return_inverse=True, return_counts=True)
    frequencies = TERM_FREQUENCIES[np.minimum(counts, MAX_TERM_COUNT)]
    norm = np.sqrt((frequencies**2 / counts)[inverse] @ energies)
    return (frequencies / counts)[inverse] / norm
