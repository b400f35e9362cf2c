"""Find near-duplicates among vectors from `text_index.prepare_vectors`.

Rows are visited in order, and a row is a duplicate if an earlier *kept* row is within the
threshold. So matches do not chain. Only kept rows are indexed, so a cluster of any size costs one
query for each of its rows.
"""

from typing import NamedTuple

import numpy as np

from ftkit.errors import OptionError
from ftkit.model.text_index import (
    FINE_CODE_DIM,
    MAX_THRESHOLD,
    MIN_TRAINING_ROWS,
    ApproximateIndex,
    ExactIndex,
    sample_training_rows,
    should_approximate,
)
from ftkit.model.weights import Weights
from ftkit.options.search import DuplicateOptions
from ftkit.parallel import chunk_slices
from ftkit.progress import Progress

BLOCK_ROWS = 2048  # searched together, and then compared with each other
TILE_ROWS = 256  # of a block, whose cosines stay in cache
# Neighbors above this cosine are nearly always in each other's nearest clusters.
HIGH_THRESHOLD, HIGH_THRESHOLD_PROBES, LOW_THRESHOLD_PROBES = 0.97, 16, 32
# A duplicate is much nearer than other rows, so half as many codes find it.
COARSE_CODE_DIM, MIN_COARSE_WIDTH = 4, 80


class Duplicates(NamedTuple):
    """For each text, the index of the text that is kept in its place, and their cosine.

    A text that is not a duplicate has the index -1 and the cosine 0.
    """

    kept_indices: np.ndarray
    cosines: np.ndarray
    method: str  # "exact" or "approximate"


def check_duplicate_model(weights: Weights, options: DuplicateOptions) -> None:
    if weights.options.task.is_supervised and "threshold" not in options.explicit_options:
        raise OptionError(
            "a supervised model gives nearly equal vectors to different texts with the same "
            "label, so no default -threshold is safe; use word vectors"
        )


def find_first_copies(vectors: np.ndarray) -> np.ndarray:
    """Return the index of the first row that equals each row, or -1 for a zero row."""
    words = vectors.view(np.uint32)
    multipliers = np.random.default_rng(0).integers(0, 2**64, words.shape[1], np.uint64)
    hashes = np.einsum("ij,j->i", words, multipliers)  # modulo 2**64
    _, first_rows, inverse = np.unique(hashes, return_index=True, return_inverse=True)
    first_rows = first_rows[inverse]
    for chunk in chunk_slices(len(vectors), BLOCK_ROWS):
        is_equal = (vectors[first_rows[chunk]] == vectors[chunk]).all(axis=1)  # not a collision
        rows = np.where(is_equal, first_rows[chunk], np.arange(chunk.start, chunk.stop))
        first_rows[chunk] = np.where(vectors[chunk].any(axis=1), rows, -1)
    return first_rows


def _match_within_block(vectors: np.ndarray, threshold: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of each row's nearest earlier kept row, or -1, and their cosine."""
    kept_indices, cosines = np.full(len(vectors), -1), np.zeros(len(vectors), np.float32)
    for tile in chunk_slices(len(vectors), TILE_ROWS):
        matrix = vectors[tile] @ vectors[: tile.stop].T
        matrix[:, tile] = np.tril(matrix[:, tile], -1)
        for row in (np.flatnonzero(matrix.max(axis=1) >= threshold) + tile.start).tolist():
            candidates = np.where(kept_indices[:row] < 0, matrix[row - tile.start, :row], 0)
            if candidates[nearest := candidates.argmax()] >= threshold:
                kept_indices[row], cosines[row] = nearest, candidates[nearest]
    return kept_indices, cosines


def _create_index(
    vectors: np.ndarray, rows: np.ndarray, query_count: int | None, options: DuplicateOptions
) -> ExactIndex:
    """Return an empty index for `rows` or, without `query_count`, for those that are kept."""
    shape = len(rows), vectors.shape[1]
    # When the rows are their own queries, the average query scans half of them.
    if should_approximate(options, shape, len(rows) // 2 if query_count is None else query_count):
        sample = sample_training_rows(rows)
        if query_count is None:  # or a large cluster of duplicates would take many centroids
            blocks = (sample[chunk] for chunk in chunk_slices(len(sample), BLOCK_ROWS))
            sample = np.concatenate(
                [b[_match_within_block(vectors[b], options.threshold)[0] < 0] for b in blocks]
            )
        if len(sample) >= MIN_TRAINING_ROWS:  # otherwise few rows will be kept
            is_high = options.threshold >= HIGH_THRESHOLD
            default_probes = HIGH_THRESHOLD_PROBES if is_high else LOW_THRESHOLD_PROBES
            probe_count = options.probes or default_probes
            code_dim = COARSE_CODE_DIM if shape[1] >= MIN_COARSE_WIDTH else FINE_CODE_DIM
            return ApproximateIndex(vectors, sample, probe_count, code_dim, options.thread)
    return ExactIndex(vectors, options.thread)


def find_duplicates(
    vectors: np.ndarray, options: DuplicateOptions, reference_count: int | None = None
) -> Duplicates:
    """With `reference_count`, that many first rows are a reference corpus. The other rows are then
    compared only with those, and the result covers only the other rows."""
    threshold, first_rows = min(options.threshold, MAX_THRESHOLD), find_first_copies(vectors)
    is_first = first_rows == np.arange(len(vectors))
    reference_rows, rows = np.split(
        np.flatnonzero(is_first), [is_first[: reference_count or 0].sum()]
    )
    if reference_count is None:
        index = _create_index(vectors, rows, None, options)
    else:
        index = _create_index(vectors, reference_rows, len(rows), options)
        index.add_rows(reference_rows)
    kept_rows, cosines = np.full(len(vectors), -1), np.zeros(len(vectors), np.float32)
    with Progress("Matching", len(rows)) as progress:
        for chunk in chunk_slices(len(rows), BLOCK_ROWS):
            nearest = index.search(vectors[block := rows[chunk]], 1)
            nearest = nearest.select_entries(nearest.scores >= threshold)
            kept_rows[block], cosines[block] = nearest.ids[:, 0], nearest.scores[:, 0]
            if reference_count is None:
                block = block[kept_rows[block] < 0]
                kept_indices, cosines[block] = _match_within_block(vectors[block], threshold)
                kept_rows[block] = np.where(kept_indices < 0, -1, block[kept_indices])
                index.add_rows(block[kept_indices < 0])
            progress.update(chunk.stop, f"{chunk.stop:,} records")
    # A copy shares the match of its first occurrence, or else matches that occurrence.
    copies = np.flatnonzero(~is_first & (first_rows >= 0))
    originals = first_rows[copies]
    kept_rows[copies], cosines[copies] = kept_rows[originals], cosines[originals]
    is_candidate = reference_count is None or originals < reference_count
    copies = copies[(kept_rows[copies] < 0) & is_candidate]
    kept_rows[copies], cosines[copies] = first_rows[copies], 1
    checked = slice(reference_count, None)
    return Duplicates(kept_rows[checked], np.minimum(cosines[checked], 1), index.method)
