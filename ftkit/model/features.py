"""The feature extractor: from tokens to the input rows that they use.

Training, compression and explanations all go through it. Queries use the fused, cached kernel
`embed.embed_text`, which shares its hash functions and is tested against `extract`.
"""

from typing import NamedTuple

import numpy as np

from ftkit.kernels import ngrams
from ftkit.model.buckets import Buckets, hash_tokens, list_character_buckets, lookup_rows
from ftkit.options import Options
from ftkit.text.string_array import StringArray


class SubwordRows(NamedTuple):
    """CSR matrix: word i uses the n-gram rows `rows[offsets[i] : offsets[i + 1]]`."""

    offsets: np.ndarray
    rows: np.ndarray
    feature_counts: np.ndarray  # each word's n-grams that count in a mean, with a row or not


class Features(NamedTuple):
    """The features of one text, by term: first each token, then each word n-gram."""

    spans: list[tuple[int, int]]  # each term's first token and token count
    keys: np.ndarray  # equal for occurrences of the same term
    word_ids: np.ndarray  # each token's own row, or -1
    ngrams: SubwordRows  # each term's n-gram rows


class FeatureExtractor:
    def __init__(self, options: Options, buckets: Buckets) -> None:
        self.hashing = buckets.create_hashing(options)
        self._is_pruned = buckets.pruned
        self._marks_start = options.is_linear  # word n-grams begin with a `</s>`

    def drop_missing_rows(self, offsets: np.ndarray, buckets: np.ndarray) -> SubwordRows:
        """A bucket with no row counts in a mean as a zero row, unless the model is pruned."""
        rows, row_offsets = lookup_rows(self.hashing, buckets), offsets
        if not (has_row := rows >= 0).all():
            rows, row_offsets = rows[has_row], np.append(0, has_row.cumsum())[offsets]
        return SubwordRows(row_offsets, rows, np.diff(row_offsets if self._is_pruned else offsets))

    def extract_subwords(self, words: StringArray) -> SubwordRows:
        """Return the rows of each word's character n-grams."""
        return self.drop_missing_rows(*list_character_buckets(self.hashing, words))

    def extract(self, tokens: StringArray, word_ids: np.ndarray) -> Features:
        """Return a classifier's features for `tokens`, which end with `</s>`."""
        max_length, hashes, start = (
            max(self.hashing.word_ngrams, 1),
            hash_tokens(tokens),
            self._marks_start,
        )
        spans = [(index, 1) for index in range(len(tokens))] + [
            (max(last - extra, 0), min(extra, last) + 1)
            for last in range(len(tokens))
            for extra in range(1, min(last + 1 + start, max_length))
        ]
        buckets = np.empty(len(spans) - len(tokens), np.int32)
        if len(buckets):
            sequence = np.append(hashes[-1], hashes) if start else hashes
            ngrams.list_word_ngrams(self.hashing, sequence, np.empty(max_length, np.int64), buckets)
        offsets, character_buckets = list_character_buckets(self.hashing, tokens)
        ngram_rows = self.drop_missing_rows(
            np.append(offsets, offsets[-1] + 1 + np.arange(len(buckets))),
            np.append(character_buckets, buckets),
        )
        keys = np.append(hashes, buckets.astype(np.int64) + (1 << 32))
        return Features(spans, keys, word_ids, ngram_rows)
