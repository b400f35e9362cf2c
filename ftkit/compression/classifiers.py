"""Shrink a classifier: project it to the rank of its output layer, prune rows, and quantize."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from ftkit.compression import pruning
from ftkit.compression.out_of_core import sample_indices
from ftkit.compression.projection import get_lossless_dim, reduce_dim
from ftkit.compression.quantize import quantize_with_shared_codebook
from ftkit.compression.quantizers import (
    QuantizerConfig,
    estimate_quantization_error,
    list_quantizers,
    quantize_table,
)
from ftkit.compression.size_estimator import SizeEstimator
from ftkit.kernels.tables import CENTROID_COUNT
from ftkit.log import logger
from ftkit.model.weights import Weights
from ftkit.options.shrink import ShrinkOptions
from ftkit.text.sources import TextChunk
from ftkit.training.early_stopping import evaluate_weights

# importance = |row|^2 * frequency^exponent. Without validation data the first exponent is used.
FREQUENCY_EXPONENTS = (0.5, 0.0, 1.0)
VALIDATED_QUANTIZER_COUNT = 3
QUANTIZATION_ERROR_WEIGHT = 4
MAX_FIXED_FRACTION = 0.6  # of the budget, for the output matrix and fastText's codebook
MIN_REDUCED_DIM = 16


def _choose_dim(weights: Weights, options: ShrinkOptions) -> int:
    """Return the lossless dim, or a lower one if many labels would leave no budget for rows."""
    if options.budget is None:
        return get_lossless_dim(weights)
    column_bytes = 4 * (weights.output_count + CENTROID_COUNT * options.targets_fasttext)
    max_dim = int(MAX_FIXED_FRACTION * options.budget / column_bytes)
    return min(get_lossless_dim(weights), max(max_dim, MIN_REDUCED_DIM))


class ClassifierShrinker:
    def __init__(
        self, weights: Weights, options: ShrinkOptions, validation: list[TextChunk] | None
    ) -> None:
        self._options, self._validation = options, validation
        dim = options.dim or _choose_dim(weights, options)
        if dim < weights.dim:
            logger.info(f"Projecting from dim {weights.dim} to {dim}: sentence vectors change")
        self._weights = reduce_dim(weights, dim)
        self._sizes = SizeEstimator(weights, options.targets_fasttext)

    @cached_property
    def _norms_and_frequencies(self) -> tuple[np.ndarray, np.ndarray]:
        return pruning.compute_input_norms(self._weights), pruning.count_input_uses(self._weights)

    def _rank_rows(self, exponent: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the input rows that -vocab and -size allow, best first, and their importance."""
        squared_norms, frequencies = self._norms_and_frequencies
        importance = squared_norms * frequencies**exponent
        word_count, options = self._weights.vocabulary.word_count, self._options
        is_allowed = pruning.select_allowed_rows(
            importance, word_count, options.vocab, options.size
        )
        order = np.argsort(-importance, kind="stable")
        order = order[is_allowed[order]]
        return order, importance[order]

    def _count_rows_in_budget(self, order: np.ndarray, config: QuantizerConfig, budget: int) -> int:
        weights, sizes, dim = self._weights, self._sizes, self._weights.dim
        output_bytes = 4 * weights.output_count * dim
        capacity = budget - sizes.estimate_fixed_bytes(dim, config, config) - output_bytes
        approximate_ngram_count = capacity / (config.get_row_bytes(dim) + 2) / 2
        ngram_bytes = sizes.estimate_ngram_bytes(dim, config, approximate_ngram_count)
        row_bytes = np.append(sizes.estimate_word_bytes(dim, config), ngram_bytes)
        cumulative_bytes = row_bytes[np.minimum(order, weights.vocabulary.word_count)].cumsum()
        return int(cumulative_bytes.searchsorted(capacity))

    def _rank_quantizers(self, budget: int | None) -> list[QuantizerConfig]:
        """Sort by the total importance of the rows that fit, discounted by quantization error."""
        options, weights = self._options, self._weights
        removes_rows = budget is not None or options.size is not None
        precision = options.precision or (
            "pq" if options.targets_fasttext and removes_rows else None
        )
        if budget is None:
            return [QuantizerConfig(precision or "float32")]
        order, importance = self._rank_rows(FREQUENCY_EXPONENTS[0])
        cumulative_importance = np.append(0, importance.cumsum())
        ids = np.sort(order[sample_indices(min(len(order), 50_000), 4096)])
        word_count = weights.vocabulary.word_count
        words = weights.word_rows.read_rows(ids[ids < word_count])
        ngrams = weights.ngram_rows.read_rows(ids[ids >= word_count] - word_count)
        sample = np.concatenate([words, ngrams])

        def estimate_score(config: QuantizerConfig) -> float:
            kept = cumulative_importance[self._count_rows_in_budget(order, config, budget)]
            error = estimate_quantization_error(sample, config)
            return kept * (1 - QUANTIZATION_ERROR_WEIGHT * error)

        return sorted(list_quantizers(weights.dim, precision), key=estimate_score, reverse=True)

    def _build_candidate(
        self, config: QuantizerConfig, exponent: float, budget: int | None
    ) -> Weights:
        rows, _ = self._rank_rows(exponent)
        if budget is not None:
            rows = rows[: self._count_rows_in_budget(rows, config, budget)]
        is_ftz = self._options.targets_fasttext and config.precision == "pq"
        small = pruning.prune_classifier(self._weights, rows, pruned=is_ftz)
        if is_ftz:
            return quantize_with_shared_codebook(small, config)
        return replace(
            small,
            word_rows=quantize_table(small.word_rows, config),
            ngram_rows=quantize_table(small.ngram_rows, config),
        )

    def build_model(self, budget: int | None) -> Weights:
        configs = self._rank_quantizers(budget)
        if (validation := self._validation) is None:
            return self._build_candidate(configs[0], FREQUENCY_EXPONENTS[0], budget)
        candidates = (
            self._build_candidate(config, exponent, budget)
            for config in configs[:VALIDATED_QUANTIZER_COUNT]
            for exponent in FREQUENCY_EXPONENTS
        )
        return max(candidates, key=lambda small: evaluate_weights(small, validation).accuracy)
