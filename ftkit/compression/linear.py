"""Compress a linear classifier: prune its weights and rows, and round the remaining weights."""

from dataclasses import replace
from functools import cached_property
from typing import cast

import numpy as np

from ftkit.compression import pruning
from ftkit.compression.comparison import generate_texts
from ftkit.compression.projection import check_dim
from ftkit.compression.size_estimator import SizeEstimator
from ftkit.log import warn
from ftkit.model.embedder import Embedder
from ftkit.model.sparse_table import SparseTable
from ftkit.model.weights import NO_TERM_COUNTS, Weights
from ftkit.options.shrink import ShrinkOptions
from ftkit.text.sources import TextChunk
from ftkit.training.decisions import drop_predictions
from ftkit.training.early_stopping import compute_validation_score

# importance = weight^2 * frequency^exponent. Without validation data the first exponent is used.
FREQUENCY_EXPONENTS = (0.75, 0.5, 1.0)
MAX_SAMPLE_SCORES = 1 << 22  # texts times labels
BISECTION_STEPS = 20
# Held-out predictions stay valid down to this fraction of the weights (measured on five sets).
MIN_PRECISION_WEIGHT_FRACTION = 0.25


class LinearPruner:
    """Ranks the weights of the input rows: the words', then the n-grams'."""

    def __init__(self, weights: Weights, exponent: float = FREQUENCY_EXPONENTS[0]) -> None:
        assert weights.linear
        linear = weights.linear._replace(term_counts=NO_TERM_COUNTS)
        self._weights = replace(weights, linear=linear)
        self._tables = cast(list[SparseTable], [weights.word_rows, weights.ngram_rows])
        row_sizes = np.concatenate([np.diff(table.offsets) for table in self._tables])
        self._entry_rows = np.repeat(np.arange(len(row_sizes)), row_sizes)
        values = np.concatenate([table.decode_values() for table in self._tables])
        frequencies = pruning.count_input_uses(weights)
        self._importance = values**2 * (frequencies**exponent).astype(np.float32)[self._entry_rows]
        self.row_importance = np.bincount(self._entry_rows, self._importance, len(row_sizes))
        self.row_importance[pruning.find_end_of_line_ids(weights)] = np.inf

    def select_within_budget(
        self, is_allowed: np.ndarray, budget: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return masks of rows and of weights, with about the most importance that fits.

        A weight stays if its importance exceeds `price` times its bytes, and a row if its weights'
        excess pays for its own bytes. The price, a Lagrange multiplier, is found by bisection.
        """
        sizes = SizeEstimator(self._weights, targets_fasttext=False)
        fixed_bytes, entry_bytes, row_bytes = sizes.estimate_sparse_bytes(self._weights, budget)

        def select_at(price: float) -> tuple[np.ndarray, np.ndarray]:
            (entries,) = np.nonzero(self._importance > np.float32(price * entry_bytes))
            rows = self._entry_rows[entries]
            gains = np.bincount(
                rows, self._importance[entries] - price * entry_bytes, len(is_allowed)
            )
            is_kept = is_allowed & (gains > price * row_bytes)
            return is_kept, entries[is_kept[rows]]

        high = np.log(float(self._importance.max(initial=1e-20)))
        low = high - 40
        for _ in range(BISECTION_STEPS):
            is_kept, entries = select_at(np.exp(middle := (low + high) / 2))
            fits = row_bytes[is_kept].sum() + entry_bytes * len(entries) <= budget - fixed_bytes
            low, high = (low, middle) if fits else (middle, high)
        is_kept, entries = select_at(np.exp(high))
        is_entry_kept = np.zeros(len(self._importance), bool)
        is_entry_kept[entries] = True
        return is_kept, is_entry_kept

    def build_model(self, is_kept: np.ndarray, is_entry_kept: np.ndarray | None = None) -> Weights:
        weights, (words, ngrams) = self._weights, self._tables
        if is_entry_kept is not None:
            word_mask, ngram_mask = np.split(is_entry_kept, [len(words.values)])
            words, ngrams = words.select_entries(word_mask), ngrams.select_entries(ngram_mask)
        small = replace(weights, word_rows=words.quantize(), ngram_rows=ngrams.quantize())
        small = pruning.prune_classifier(small, np.flatnonzero(is_kept), pruned=False)
        old_count, new_count = (
            len(each.word_rows.values) + len(each.ngram_rows.values) for each in (weights, small)
        )
        # The losses of repeated pruning add up, so a pruned model must keep all its weights.
        if new_count < old_count * (1 if weights.is_quantized else MIN_PRECISION_WEIGHT_FRACTION):
            small = drop_predictions(small)
        return self._restore_score_scale(small)

    @cached_property
    def _texts(self) -> list[bytes]:
        texts = generate_texts(self._weights)
        return texts[:: len(texts) * self._weights.dim // MAX_SAMPLE_SCORES + 1]

    def _restore_score_scale(self, small: Weights) -> Weights:
        """Multiply the weights of `small` by the factor that keeps the calibration valid.

        Pruning lowers a text's scores, and changes its norm, to which a dropped feature contributes
        as an unseen one. The factor restores the mean top score of synthetic texts.
        """
        old_sum, new_sum = (
            np.abs(Embedder(each).embed_texts(self._texts)).max(axis=1).sum()
            for each in (self._weights, small)
        )
        factor = np.float32(old_sum / new_sum if old_sum and new_sum else 1)
        words, ngrams = (
            replace(table, centroids=table.centroids * factor)
            for table in (small.word_rows, small.ngram_rows)
        )
        return replace(small, word_rows=words, ngram_rows=ngrams)


def quantize_linear_model(weights: Weights, cutoff: int) -> Weights:
    """Keep the `cutoff` most important rows, or all if that is 0."""
    pruner = LinearPruner(weights)
    is_kept = np.zeros(len(pruner.row_importance), bool)
    is_kept[pruning.select_top_rows(pruner.row_importance, cutoff or None)] = True
    return pruner.build_model(is_kept)


class LinearShrinker:
    def __init__(
        self, weights: Weights, options: ShrinkOptions, validation: list[TextChunk] | None
    ) -> None:
        check_dim(weights, options.dim or weights.dim)
        if options.precision:
            warn(
                f"-precision {options.precision} is ignored: a linear classifier's weights take "
                "under a byte each; -budget sets the size"
            )
        self._options, self._validation = options, validation
        self._word_count = weights.vocabulary.word_count
        exponents = FREQUENCY_EXPONENTS[: 1 if validation is None else None]
        self._pruners = [LinearPruner(weights, exponent) for exponent in exponents]

    def _build_candidate(self, pruner: LinearPruner, budget: int | None) -> Weights:
        options = self._options
        is_allowed = pruning.select_allowed_rows(
            pruner.row_importance, self._word_count, options.vocab, options.size
        )
        if budget is None:
            return pruner.build_model(is_allowed)
        return pruner.build_model(*pruner.select_within_budget(is_allowed, budget))

    def build_model(self, budget: int | None) -> Weights:
        candidates = [self._build_candidate(pruner, budget) for pruner in self._pruners]
        if (validation := self._validation) is None:
            return candidates[0]
        return max(candidates, key=lambda small: compute_validation_score(small, validation))
