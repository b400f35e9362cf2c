"""Estimate the term counts of a shrunk or quantized classifier, which stores none.

A term that is not replayed seems specific to the labels of the new examples. Pruning removes the
frequent, uninformative terms, so those must be replayed too, although they have no weights.
"""

import numpy as np

from ftkit.model.weights import Weights
from ftkit.training.linear.dataset import LinearDataset
from ftkit.training.linear.term_counts import TermCounts

NGRAM_FREQUENCY_EXPONENT = 1.8  # frequency = (number of positive weights) ** exponent
PRUNED_RATE_FACTOR = 0.1  # a higher rate would also cancel the keywords of a new label
MAX_BACKGROUND_DRAWS = 1 << 22


def estimate_term_counts(
    weights: Weights, rows: np.ndarray, labels: np.ndarray, values: np.ndarray
) -> TermCounts:
    """Divide each term's frequency among the labels, in proportion to its positive weights."""
    word_counts, example_counts = np.split(weights.vocabulary.counts, [len(weights.word_rows)])
    is_term = np.ones(len(word_counts) + len(weights.ngram_rows), bool)
    subwords = weights.features.extract_subwords(weights.vocabulary.word_texts)
    is_term[len(word_counts) + subwords.rows] = False
    (entries,) = np.nonzero((values > 0) & is_term[rows])
    rows, labels, example_counts = rows[entries], labels[entries], example_counts.clip(1)
    frequencies = np.bincount(rows, minlength=len(is_term)) ** NGRAM_FREQUENCY_EXPONENT
    frequencies[: len(word_counts)] = word_counts
    shares = values[entries] * np.sqrt(example_counts)[labels]
    counts = frequencies[rows] * shares / np.bincount(rows, shares)[rows]
    return TermCounts(rows, labels, np.minimum(counts, example_counts[labels]), example_counts)


def add_background_words(
    old: TermCounts, new: TermCounts, weights: Weights, features: np.ndarray, word_count: int
) -> TermCounts:
    """Add the occurrences of words that `old` lacks, with labels drawn from the prior.

    A word that `weights` lacks may have been pruned. It gets a fraction of its rate in `new`, and
    all such words together at most the pruned token count. `features` maps the rows of `weights`.
    """
    vocabulary, example_count = weights.vocabulary, old.example_counts.sum()
    old_totals, totals = (
        np.bincount(c.rows, c.counts, word_count)[:word_count] for c in (old, new)
    )
    totals[word_ids := features[: vocabulary.word_count]] = 0
    pruned_count = max(vocabulary.token_count - vocabulary.counts.sum(), 0)
    totals *= min(
        PRUNED_RATE_FACTOR * example_count / new.example_counts.sum(),
        pruned_count / max(totals.sum(), 1),
    )
    totals[word_ids] = vocabulary.counts[: vocabulary.word_count]
    remainders = (totals.clip(max=example_count) - old_totals).clip(0)
    draw_weight, rng = max(remainders.sum() / MAX_BACKGROUND_DRAWS, 1), np.random.default_rng(0)
    draw_counts = (remainders / draw_weight + rng.random(word_count)).astype(np.int64)
    rows = np.arange(word_count).repeat(draw_counts)
    labels = rng.choice(len(old.example_counts), len(rows), p=old.example_counts / example_count)
    counts = np.full(len(rows), draw_weight)
    return old.add_counts(TermCounts(rows, labels, counts, np.zeros_like(old.example_counts)))


def drop_new_word_ngrams(dataset: LinearDataset, old_features: np.ndarray) -> None:
    """Replace each word n-gram outside `old_features` by the term for those with no row."""
    first_term, terms = dataset.missing_counts.shape[1], dataset.matrix.terms
    is_dropped = np.arange(len(dataset.term_features.offsets) - 1) >= first_term
    old_rows = old_features[old_features >= dataset.word_count] - dataset.word_count
    is_dropped[first_term + old_rows] = False
    terms[is_dropped[terms]] = first_term - 1
