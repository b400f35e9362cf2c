"""Estimate a model's file size before building it."""

import math
import zlib

import numpy as np

from ftkit.compression.quantizers import QuantizerConfig
from ftkit.model.weights import Weights

HEADER_BYTES = 1800
SPARSE_CODEBOOK_BYTES = 2600
SPARSE_CODE_BITS = 3.5  # of a quantized weight, deflated


class SizeEstimator:
    def __init__(self, weights: Weights, targets_fasttext: bool) -> None:
        vocabulary, self._targets_fasttext = weights.vocabulary, targets_fasttext
        self._bucket_count = max(weights.options.bucket, 1)
        sample = vocabulary.word_texts[:30_000].to_terminated_bytes(0)
        self._deflate_ratio = len(zlib.compress(sample, 1)) / max(len(sample), 1)
        self._entry_bytes = vocabulary.word_texts.lengths + 1
        self._label_bytes = int(vocabulary.label_texts.lengths.sum()) + 10 * vocabulary.label_count

    def estimate_fixed_bytes(self, dim: int, *configs: QuantizerConfig) -> int:
        """fastText stores one codebook, in float32; ftkit one for each table, in float16."""
        sizes = [config.get_codebook_bytes(dim) for config in configs]
        codebook_bytes = 2 * max(sizes) if self._targets_fasttext else sum(sizes)
        return HEADER_BYTES + self._label_bytes + codebook_bytes

    def estimate_word_bytes(self, dim: int, config: QuantizerConfig) -> np.ndarray:
        """Return the bytes of each word's entry, count and row."""
        if self._targets_fasttext:
            entry_bytes = self._entry_bytes + 9.0
        elif config.precision == "float32":
            entry_bytes = self._entry_bytes + 4.0
        else:
            entry_bytes = self._entry_bytes * self._deflate_ratio + 0.6
        return entry_bytes + config.get_row_bytes(dim)

    def estimate_ngram_bytes(self, dim: int, config: QuantizerConfig, row_count: float) -> float:
        """Return the bytes of one n-gram row and its bucket id, among about `row_count` rows."""
        if self._targets_fasttext:
            return config.get_row_bytes(dim) + 8 * (config.precision == "pq")
        gap_bits = math.log2(max(self._bucket_count / max(row_count, 1), 1)) + 3.5  # deflated
        return config.get_row_bytes(dim) + (2 if config.precision == "float32" else gap_bits / 8)

    def estimate_sparse_bytes(self, weights: Weights, budget: int) -> tuple[int, float, np.ndarray]:
        """For a quantized linear classifier of about `budget` bytes, return the fixed bytes, those
        of one weight, and those of each input row without its weights."""
        fixed_bytes = HEADER_BYTES + SPARSE_CODEBOOK_BYTES + 4 * weights.dim
        fixed_bytes += int(self._label_bytes * self._deflate_ratio / 2)
        row_count = min(max(budget / 8, 1), len(weights.ngram_rows) + 1)
        gap_bits = math.log2(max(self._bucket_count / row_count, 1)) + 2
        row_bytes = np.append(
            self._entry_bytes * self._deflate_ratio, np.full(len(weights.ngram_rows), gap_bits / 8)
        )
        entry_bits = SPARSE_CODE_BITS + 0.8 * math.log2(weights.dim)  # runs of columns deflate
        return fixed_bytes, entry_bits / 8, row_bytes + 1
