"""The dense input and output matrices that SGD trainers start from, in host memory."""

from dataclasses import dataclass

import numpy as np

from ftkit.kernels.native import allocate_aligned, round_up_to_lanes
from ftkit.kernels.rng import fill_uniform
from ftkit.model.buckets import Buckets, list_character_buckets
from ftkit.model.features import FeatureExtractor, SubwordRows
from ftkit.model.tables import EmbeddingTable
from ftkit.model.weights import Weights
from ftkit.options import Options
from ftkit.parallel import chunk_slices, for_each_chunk, map_ordered, run_concurrently
from ftkit.text.corpus import Corpus
from ftkit.text.vocabulary import Vocabulary
from ftkit.training.warm_start import choose_buckets, copy_initial_weights

CHUNK_FLOATS = 1 << 21
CHUNK_TOKENS = 1 << 13


@dataclass(frozen=True, eq=False)
class DenseWeights:
    """Trainable matrices. Columns from `options.dim` to `padded_dim` are zero."""

    options: Options
    vocabulary: Vocabulary
    buckets: Buckets
    input_matrix: np.ndarray  # (word_count + ngram_row_count, padded_dim)
    output_matrix: np.ndarray  # (label_count or word_count, padded_dim)
    row_offsets: np.ndarray  # CSR: token t has `row_indices[row_offsets[t] : row_offsets[t + 1]]`,
    row_indices: np.ndarray  # its own input row if it is a word, then its character n-grams' rows

    def export_weights(self, *, copy: bool = False) -> Weights:
        """Return the model: a view of the matrices, unless `copy`."""
        word_rows, ngram_rows, output = (
            EmbeddingTable.from_matrix(matrix.copy() if copy else matrix)
            for matrix in self._get_views()
        )
        return Weights(self.options, self.vocabulary, word_rows, ngram_rows, self.buckets, output)

    def load_weights(self, weights: Weights) -> None:
        """Overwrite the matrices with a result of `export_weights`."""
        assert weights.output is not None
        tables = weights.word_rows, weights.ngram_rows, weights.output
        for matrix, table in zip(self._get_views(), tables, strict=True):
            matrix[:] = table.values

    def _get_views(self) -> tuple[np.ndarray, ...]:
        dim, word_count = self.options.dim, self.vocabulary.word_count
        return *np.split(self.input_matrix[:, :dim], [word_count]), self.output_matrix[:, :dim]


def create_initial_weights(
    corpus: Corpus,
    options: Options,
    initial_weights: Weights | None = None,
    used_buckets: np.ndarray | None = None,
) -> DenseWeights:
    """Create random input rows and zero output rows, then copy `initial_weights` over them.

    A bucket gets a row if a character n-gram of the corpus hashes to it, or if it is set in the
    uint8 mask `used_buckets`, which is modified.
    """
    vocabulary, padded_dim = corpus.vocabulary, round_up_to_lanes(options.dim)
    ngram_offsets, ngram_buckets = _hash_character_ngrams(corpus, options)
    if used_buckets is None:
        used_buckets = np.zeros(options.bucket, np.uint8)
    used_buckets[ngram_buckets] = 1
    buckets = choose_buckets(used_buckets, options, initial_weights)
    row_count = vocabulary.word_count + len(buckets.get_bucket_ids(options.bucket))
    input_matrix = allocate_aligned(row_count, padded_dim)

    def fill_rows(rows: slice) -> None:
        fill_uniform(input_matrix[rows], options.dim, options.seed, rows.start)

    def index_rows() -> tuple[np.ndarray, np.ndarray]:
        extractor = FeatureExtractor(options, buckets)
        subwords = extractor.drop_missing_rows(ngram_offsets, ngram_buckets)
        return _insert_word_rows(subwords, vocabulary.word_count)

    (row_offsets, row_indices), _ = run_concurrently(
        index_rows,
        lambda: for_each_chunk(fill_rows, row_count, CHUNK_FLOATS // padded_dim, options.thread),
        thread_count=options.thread,
    )
    output_count = vocabulary.label_count if options.task.is_supervised else vocabulary.word_count
    weights = DenseWeights(
        options,
        vocabulary,
        buckets,
        input_matrix,
        allocate_aligned(output_count, padded_dim),
        row_offsets,
        row_indices,
    )
    if initial_weights:
        copy_initial_weights(initial_weights, weights.export_weights())
    return weights


def _hash_character_ngrams(corpus: Corpus, options: Options) -> tuple[np.ndarray, np.ndarray]:
    """Return CSR offsets and the buckets of each token's character n-grams."""
    has_ngrams = corpus.counts > 0  # a word of the initial weights may not occur in this corpus
    has_ngrams[corpus.vocabulary.word_count : len(corpus.vocabulary)] = False  # labels
    token_ids = np.flatnonzero(has_ngrams & (options.maxn > 0))
    hashing, counts = Buckets().create_hashing(options), np.zeros(len(has_ngrams), np.int64)

    def hash_chunk(chunk: slice) -> np.ndarray:
        offsets, buckets = list_character_buckets(hashing, corpus.tokens[token_ids[chunk]])
        counts[token_ids[chunk]] = np.diff(offsets)
        return buckets

    parts = map_ordered(hash_chunk, chunk_slices(len(token_ids), CHUNK_TOKENS), options.thread)
    buckets = np.concatenate([np.empty(0, np.int32), *parts])
    return np.append(0, counts.cumsum()), buckets


def _insert_word_rows(subwords: SubwordRows, word_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return CSR offsets and input rows: each word's own row, then the token's n-gram rows."""
    offsets, ngram_rows, _ = subwords
    word_rows = np.arange(word_count, dtype=np.int32)
    row_indices = np.insert(ngram_rows + word_count, offsets[:word_count], word_rows)
    return offsets + np.minimum(np.arange(len(offsets)), word_count), row_indices
