"""Fit a reduced n-gram table so that it reproduces the original vectors: by ridge regression, and
then by quantization with error feedback."""

import math
from collections.abc import Callable
from itertools import pairwise

import numpy as np

from ftkit.compression.out_of_core import sample_indices
from ftkit.compression.quantizers import QuantizerConfig, TableEncoder
from ftkit.compression.sparse import build_ngram_matrix
from ftkit.kernels.native import LANES, allocate_aligned, copy_padded, round_up_to_lanes
from ftkit.kernels.sparse import descend_coordinates
from ftkit.model.embedder import Embedder
from ftkit.model.index import normalize_rows
from ftkit.model.tables import EmbeddingTable
from ftkit.model.weights import Weights
from ftkit.parallel import for_each_chunk, get_cpu_count
from ftkit.progress import Progress
from ftkit.text.string_array import StringArray

MAX_TARGET_FLOATS = 40_000_000  # a refit holds two arrays of this size
MAX_TABLE_FLOATS = 50_000_000  # a larger table loses too little to justify a refit
SWEEP_COUNT = 2
L2_PENALTY = 5.0  # on each step, in units of one word's mean squared coefficient
COSINE_TOLERANCE = 0.001  # on held-out words; the dropped words gain ten times as much
OOV_WEIGHT = 0.7
OOV_WORDS_PER_WORD = 4
BLOCK_COUNT = 24  # the rows of a block are quantized together, so they cannot correct each other
MIN_CHUNK_ROWS = 256
NO_RATES = np.empty(0, np.float32)


class RefitTargets:
    """The words that n-grams alone must represent: those that leave the vocabulary, most frequent
    first, then synthetic out-of-vocabulary (OOV) words. `vectors` are the original model's."""

    def __init__(
        self, weights: Weights, kept_word_count: int, get_oov_words: Callable[[int], StringArray]
    ) -> None:
        """`get_oov_words` returns up to a given number of synthetic words."""
        vocabulary, max_count = weights.vocabulary, MAX_TARGET_FLOATS // weights.dim
        dropped = vocabulary.word_texts[kept_word_count:][: max_count // 2]
        oov_count = min(OOV_WORDS_PER_WORD * vocabulary.word_count + 1000, max_count - len(dropped))
        oov_words = get_oov_words(oov_count)
        self.dropped_count, self.oov_count = len(dropped), len(oov_words)
        self.words = StringArray.from_terminated_bytes(
            dropped.to_terminated_bytes(0) + oov_words.to_terminated_bytes(0), 0
        )
        self.vectors = Embedder(weights).embed_raw_words(self.words)
        # The objective is cosine similarity, so each error is relative to its vector's norm.
        norms = np.sqrt(np.einsum("ij,ij->i", self.vectors, self.vectors))
        self.scales = np.where(norms > 0, 1 / np.maximum(norms, 1e-3 * norms.mean() + 1e-30), 0)
        self.scales[self.dropped_count :] *= math.sqrt(OOV_WEIGHT)


class NgramFitter:
    """Minimizes `|A @ rows - targets|` by coordinate descent, where A is the n-gram matrix of the
    target words in the model `reduced`, and each word's error is scaled."""

    def __init__(self, reduced: Weights, targets: RefitTargets) -> None:
        held_out_count = min(targets.oov_count // 20, 5000)
        held_out = targets.dropped_count + sample_indices(targets.oov_count, held_out_count)
        self._held_out_matrix = build_ngram_matrix(reduced, targets.words[held_out])
        self._held_out_vectors = normalize_rows(targets.vectors[held_out])
        self._vectors, self._scales = targets.vectors, targets.scales.astype(np.float32)
        self._scales[held_out] = 0
        matrix = build_ngram_matrix(reduced, targets.words).scale_rows(self._scales)
        self._transposed, self._curvatures = matrix.transpose(), matrix.sum_squares_by_column()
        penalty = L2_PENALTY * self._curvatures.sum() / max(len(matrix.values), 1) or 1
        self._rates = (1 / (self._curvatures + penalty)).astype(np.float32)

    def _run_sweep(
        self, ids: np.ndarray, rates: np.ndarray, steps: np.ndarray, errors: np.ndarray
    ) -> None:
        """Call `descend_coordinates`. The columns are independent, so threads divide them."""
        matrix, width = self._transposed, errors.shape[1]
        arguments = matrix.offsets, matrix.columns, matrix.values, ids, rates
        for_each_chunk(
            lambda columns: descend_coordinates(*arguments, steps[:, columns], errors[:, columns]),
            width,
            max(round_up_to_lanes(width // get_cpu_count()), 2 * LANES),
        )

    def _descend(self, rows: np.ndarray, ids: np.ndarray, errors: np.ndarray) -> np.ndarray:
        """Return `rows[ids]` after a step of each in turn, and update the padded `errors`."""
        steps = allocate_aligned(len(ids), errors.shape[1])
        self._run_sweep(ids, self._rates[ids], steps, errors)
        return rows[ids] + steps[:, : rows.shape[1]]

    def refit_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return the refitted rows, or `rows` if held-out OOV words would get worse."""
        errors, refitted = copy_padded(self._vectors), rows.copy()
        errors *= self._scales[:, None]
        ids = np.argsort(-self._curvatures, kind="stable").astype(np.int32)
        self._run_sweep(ids, NO_RATES, copy_padded(rows[ids]), errors)
        with Progress("Refitting", SWEEP_COUNT) as progress:
            for sweep in range(SWEEP_COUNT):
                refitted[ids] = self._descend(refitted, ids, errors)
                progress.update(sweep + 1)
        before, after = (
            (normalize_rows(self._held_out_matrix @ table) * self._held_out_vectors).sum()
            for table in (rows, refitted)
        )
        tolerance = COSINE_TOLERANCE * len(self._held_out_vectors)
        return refitted if after >= before - tolerance else rows

    def encode_rows(self, rows: np.ndarray, config: QuantizerConfig) -> EmbeddingTable:
        """Quantize `rows` in order of importance. Later rows cancel the errors of earlier ones.

        A word's n-grams overlap, so the error of a frequent row such as `ing` can be subtracted
        from the rarer rows that occur with it, such as `ting`. GPTQ (Frantar et al., 2022) solves
        for that correction exactly; here each row takes one step before it is quantized.
        """
        encoder = TableEncoder(rows.__getitem__, len(rows), rows.shape[1], config)
        errors = allocate_aligned(len(self._vectors), round_up_to_lanes(rows.shape[1]))

        def encode_block(ids: np.ndarray) -> None:
            corrected = self._descend(rows, ids, errors)
            chunk_rows = max(-(-len(ids) // get_cpu_count()), MIN_CHUNK_ROWS)
            for_each_chunk(lambda c: encoder.encode(ids[c], corrected[c]), len(ids), chunk_rows)
            self._run_sweep(ids, NO_RATES, copy_padded(encoder.decode(ids) - corrected), errors)

        importance = self._curvatures * np.einsum("ij,ij->i", rows, rows)
        order = np.argsort(-importance, kind="stable").astype(np.int32)
        ends = np.unique((np.linspace(0, 1, BLOCK_COUNT + 1) ** 3 * len(rows)).astype(int))
        with Progress("Encoding", len(rows)) as progress:
            for start, end in pairwise(ends.tolist()):
                encode_block(order[start:end])
                progress.update(end, f"{end:,} rows")
        return encoder.build_table()
