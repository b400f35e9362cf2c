"""Divide a size budget between words and n-grams, and between more rows and finer quantizers.

Building each candidate would be slow, so its loss, the mean of 1 - cosine, is estimated from two
measurements on samples: each quantizer's error, and the error of keeping only the best n-gram rows.
A relative squared error e lowers a cosine by about e / 2.
"""

import math
from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np

from ftkit.compression.comparison import OOV_WORD_COUNT, PLANNING_SEED, generate_oov_words
from ftkit.compression.out_of_core import sample_indices
from ftkit.compression.quantizers import (
    QuantizerConfig,
    estimate_quantization_error,
    list_quantizers,
)
from ftkit.compression.size_estimator import SizeEstimator
from ftkit.compression.sparse import build_ngram_matrix
from ftkit.model.csr_matrix import CsrMatrix
from ftkit.model.embedder import Embedder
from ftkit.model.index import normalize_rows
from ftkit.model.weights import Weights
from ftkit.options.shrink import REHASHING_METHODS, ShrinkOptions
from ftkit.text.string_array import StringArray

OOV_FRACTION = 0.25  # of the objective; known words divide the rest by sqrt(frequency)
REFIT_RESIDUAL_FACTOR = 0.6  # the fraction of a dropped word's loss that remains after a refit
FEEDBACK_NOISE_FACTOR = 0.45  # the fraction of quantization noise that error feedback leaves
WORD_SAMPLE_SIZE = 3000


@dataclass(frozen=True)
class ShrinkPlan:
    word_count: int
    ngram_count: int
    dim: int
    word_quantizer: QuantizerConfig
    ngram_quantizer: QuantizerConfig


class BudgetAllocator:
    def __init__(self, weights: Weights, options: ShrinkOptions, importance: np.ndarray) -> None:
        """`importance` ranks the n-gram rows."""
        self._weights, self._options = weights, options
        self._sizes = SizeEstimator(weights, options.targets_fasttext)
        vocabulary, embedder = weights.vocabulary, Embedder(weights)
        self._used_row_count = row_count = int(np.count_nonzero(importance))
        order = np.argsort(-importance, kind="stable")
        self._row_ranks = np.argsort(order)
        table_sizes = np.geomspace(100, max(row_count, 100), 14).astype(int)
        self._table_sizes = np.unique(np.append(0, table_sizes))
        self._log_sizes = np.log1p(self._table_sizes)

        word_weights = 1 / np.sqrt(np.arange(vocabulary.word_count) + 100.0)  # Zipf's law
        cumulative_weights = np.append(0, word_weights.cumsum() / word_weights.sum())
        self._cumulative_weights = cumulative_weights * (1 - OOV_FRACTION)
        quantiles = np.linspace(0, 1 - OOV_FRACTION, WORD_SAMPLE_SIZE + 2)[1:-1]
        self._sample_word_ids = self._cumulative_weights.searchsorted(quantiles) - 1
        known_words = vocabulary.word_texts[self._sample_word_ids]
        oov_words = generate_oov_words(vocabulary, OOV_WORD_COUNT // 4, PLANNING_SEED)
        self._known_losses = self._measure_pruning_losses(embedder, known_words)
        self._oov_losses = self._measure_pruning_losses(embedder, oov_words)
        self._get_mean_losses = cache(self._average_losses)

        words = embedder.embed_word_ids(sample_indices(min(vocabulary.word_count, 100_000), 4096))
        ngram_ids = np.sort(order[sample_indices(min(row_count, 100_000), 4096)])
        ngrams = weights.ngram_rows.read_rows(ngram_ids)
        self._estimate_word_error = cache(lambda config: estimate_quantization_error(words, config))
        self._estimate_ngram_error = cache(
            lambda config: estimate_quantization_error(ngrams, config) if row_count else 0
        )

    def _measure_pruning_losses(self, embedder: Embedder, words: StringArray) -> np.ndarray:
        """Return shape (table sizes, 2, words): 1 - cosine, and the noise gain, which is the
        factor from the rows' relative quantization error to the word vector's."""
        expected = normalize_rows(embedder.embed_raw_words(words))
        matrix = build_ngram_matrix(self._weights, words)
        used_rows, columns = np.unique(matrix.columns, return_inverse=True)
        rows, losses = self._weights.ngram_rows.read_rows(used_rows), []
        word_indices = np.repeat(np.arange(len(words)), np.diff(matrix.offsets))
        squared_norms = np.einsum("ij,ij->i", rows, rows)[columns]
        for table_size in self._table_sizes:
            values = matrix.values * (self._row_ranks[matrix.columns] < table_size)
            vectors = CsrMatrix(matrix.offsets, columns.astype(np.int32), values, len(rows)) @ rows
            noise = np.bincount(word_indices, values**2 * squared_norms, len(words))
            noise_gains = noise / ((vectors**2).sum(axis=1) + 1e-30)
            cosines = (normalize_rows(vectors) * expected).sum(axis=1)
            losses.append([(1 - cosines) * expected.any(axis=1), noise_gains])
        return np.array(losses)

    def _average_losses(self, first_word: int | None) -> np.ndarray:
        """Average over the sample of known words from `first_word`, or over the OOV words."""
        losses = self._oov_losses if first_word is None else self._known_losses[:, :, first_word:]
        return losses.sum(axis=2).T / max(losses.shape[2], 1)

    def _estimate_loss(self, plan: ShrinkPlan, noise_factor: float = 1) -> float:
        def interpolate_loss(first_word: int | None, residual_factor: float) -> float:
            pruning_loss, noise_gain = self._get_mean_losses(first_word)
            ngram_error = noise_factor * self._estimate_ngram_error(plan.ngram_quantizer)
            total = residual_factor * pruning_loss + noise_gain * ngram_error / 2
            return float(np.interp(math.log1p(plan.ngram_count), self._log_sizes, total))

        kept_fraction = self._cumulative_weights[plan.word_count]
        first_dropped = self._sample_word_ids.searchsorted(plan.word_count)
        dropped_loss = interpolate_loss(
            int(first_dropped),
            REFIT_RESIDUAL_FACTOR if plan.ngram_count else 1,
        )
        return (
            kept_fraction * self._estimate_word_error(plan.word_quantizer) / 2
            + (1 - OOV_FRACTION - kept_fraction) * dropped_loss
            + OOV_FRACTION * interpolate_loss(None, 1)
        )

    def _list_quantizer_pairs(self, dim: int) -> list[tuple[QuantizerConfig, QuantizerConfig]]:
        options = self._options
        if not options.targets_fasttext:
            configs = list_quantizers(dim, options.precision)
            return list(product(configs, configs))
        default = "float32" if options.method in REHASHING_METHODS else "pq"
        return [(config, config) for config in list_quantizers(dim, options.precision or default)]

    def _list_plans(self, budget: int, dim: int) -> list[ShrinkPlan]:
        options, sizes, total = self._options, self._sizes, self._weights.vocabulary.word_count
        word_grid = np.unique(np.geomspace(min(total, 20), max(total, 1), 30).round().astype(int))
        max_ngrams = self._used_row_count
        max_ngrams = max_ngrams if options.size is None else min(max_ngrams, options.size)
        plans = []
        for word_config, ngram_config in self._list_quantizer_pairs(dim):
            word_bytes = sizes.estimate_word_bytes(dim, word_config)
            if options.targets_fasttext and word_config.precision == "float32":
                word_bytes += 4 * dim  # the output matrix, which gensim requires
            cumulative_bytes = np.append(0, word_bytes.cumsum())
            capacity = budget - sizes.estimate_fixed_bytes(dim, word_config, ngram_config)
            max_ngram_bytes = max_ngrams * sizes.estimate_ngram_bytes(dim, ngram_config, max_ngrams)
            count_with_all_ngrams = cumulative_bytes.searchsorted(capacity - max_ngram_bytes) - 1
            word_counts = [*word_grid.tolist(), max(int(count_with_all_ngrams), 1)]
            word_counts = word_counts if options.vocab is None else [options.vocab]
            for word_count in np.minimum(word_counts, total).tolist():
                if (remaining_bytes := capacity - cumulative_bytes[word_count]) >= 0:
                    approximate_count = remaining_bytes / (ngram_config.get_row_bytes(dim) + 1)
                    row_bytes = sizes.estimate_ngram_bytes(dim, ngram_config, approximate_count)
                    ngram_count = min(int(remaining_bytes / row_bytes), max_ngrams)
                    plans.append(
                        ShrinkPlan(word_count, ngram_count, dim, word_config, ngram_config)
                    )
        return plans

    def choose_plan(self, budget: int) -> ShrinkPlan:
        """Coarser quantizers lose less than fewer dimensions, so `dim` falls only if none fits."""
        options, dim = self._options, self._options.dim or self._weights.dim
        while not (plans := self._list_plans(budget, dim)) and dim > 1 and not options.dim:
            dim //= 2
        coarsest = list_quantizers(dim, options.precision)[-1]
        smallest_plan = ShrinkPlan(options.vocab or 1, 0, dim, coarsest, coarsest)
        plan = min(plans, key=self._estimate_loss, default=smallest_plan)
        if options.method or options.targets_fasttext:  # these have no error feedback
            return plan
        # Feedback does not reduce the word count, since only kept words can be nearest neighbors.
        plans = [other for other in plans if other.word_count >= plan.word_count]
        return min(plans, key=lambda p: self._estimate_loss(p, FEEDBACK_NOISE_FACTOR), default=plan)
