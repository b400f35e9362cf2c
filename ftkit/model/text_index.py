"""Cosine search among the vectors of a corpus: exact, or through Faiss.

Every vector here is a row of a float32 matrix from `prepare_vectors`: it has the norm 1 or 0, and
is zero-padded to a multiple of LANES.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from importlib.util import find_spec
from typing import Any

import numpy as np

from ftkit.errors import OptionError
from ftkit.kernels import knn
from ftkit.kernels.native import LANES, round_up_to_lanes
from ftkit.log import warn
from ftkit.model.index import CHUNK_KEYS, normalize_rows, search_inner_product
from ftkit.model.ranked import Ranked
from ftkit.model.sentences import SentenceEmbedder
from ftkit.options.search import IndexOptions, QueryOptions
from ftkit.parallel import chunk_slices, for_each_chunk

MAX_EXACT_MULTIPLICATIONS = 1.5e11  # a few seconds on two cores
# Building an index costs as much as this many exact queries.
MIN_APPROXIMATE_QUERIES = 5000
TRAINING_ROWS_PER_CLUSTER = 40
MIN_TRAINING_ROWS = 16 * TRAINING_ROWS_PER_CLUSTER  # a 4-bit code has 16 centroids
KMEANS_ITERATIONS = 10
FINE_CODE_DIM = 2
DEFAULT_SEARCH_PROBES = 128
MAX_THRESHOLD = 1 - 5e-7  # the float32 cosine of equal directions may be less than 1
CANDIDATES_PER_RESULT = 16
MIN_APPROXIMATE_K = 10
CHUNK_QUERIES = 512  # in one work item of a thread
CHUNK_FLOATS = 1 << 22
MISSING_EXTRA = "approximate search needs Faiss; install ftkit with its [search] extra"


def prepare_vectors(vectors: np.ndarray, embedder: SentenceEmbedder) -> np.ndarray:
    """Return padded unit rows. A row that is not finite, or is an empty text's, becomes zero."""
    is_valid = np.isfinite(vectors).all(axis=1)
    if (empty_vector := embedder.embed_text("")).any():  # a classifier's vector of `</s>`
        is_valid &= ~np.isclose(vectors, empty_vector, rtol=1e-6, atol=0).all(axis=1)
    rows = np.zeros((len(vectors), round_up_to_lanes(embedder.dim)), np.float32)
    np.copyto(rows[:, : embedder.dim], vectors, where=is_valid[:, None])
    return normalize_rows(rows)


class ExactIndex:
    """A growing subset of the rows of `vectors`, which is scanned for each query."""

    method = "exact"

    def __init__(self, vectors: np.ndarray, thread_count: int) -> None:
        self._vectors, self._thread_count = vectors, thread_count
        self._rows, self._row_count = np.empty(len(vectors), np.int32), 0

    def add_rows(self, rows: np.ndarray) -> None:
        """Add rows of `vectors`, in ascending order and after those that were added earlier."""
        self._rows[self._row_count : self._row_count + len(rows)] = rows
        self._row_count += len(rows)

    def search(self, queries: np.ndarray, k: int) -> Ranked:
        """Return each query's top `k` rows and their exact cosines. A zero query has none."""
        ranked = Ranked.create_empty(len(queries), k := min(k, max(self._row_count, 1)))
        batch_size = max(min(CHUNK_KEYS // k, CHUNK_FLOATS // queries.shape[1]), LANES)
        if self._row_count:
            for chunk in chunk_slices(len(queries), batch_size):
                ranked.ids[chunk], ranked.scores[chunk] = self._search_batch(queries[chunk], k)
        return ranked.select_entries(queries.any(axis=1, keepdims=True) & (ranked.ids >= 0))

    def _search_batch(self, queries: np.ndarray, k: int) -> Ranked:
        def scan_chunk(workspace: knn.SearchWorkspace, chunk: slice) -> None:
            rows = self._rows[chunk]
            is_contiguous = rows[-1] - rows[0] == len(rows) - 1
            vectors = self._vectors[slice(rows[0], rows[-1] + 1) if is_contiguous else rows]
            knn.update_top_k(workspace, vectors, chunk.start)

        indices, cosines = search_inner_product(
            queries, k, self._row_count, scan_chunk, self._thread_count
        )
        return Ranked(self._rows[indices], cosines)


@contextmanager
def _use_faiss() -> Iterator[Any]:
    """Yield the module, without OpenMP threads: they spin on a busy machine and break `fork`."""
    import faiss

    previous_thread_count = faiss.omp_get_max_threads()  # of the calling thread only
    faiss.omp_set_num_threads(1)
    try:
        yield faiss
    finally:
        faiss.omp_set_num_threads(previous_thread_count)


def sample_training_rows(rows: np.ndarray) -> np.ndarray:
    """Return a seeded sample that is enough for sqrt(len(rows)) clusters."""
    count = min(int(len(rows) ** 0.5) * TRAINING_ROWS_PER_CLUSTER, len(rows))
    return np.random.default_rng(0).choice(rows, count, replace=False)


class ApproximateIndex(ExactIndex):
    """An inverted file of 4-bit product codes (André et al., 2015) proposes candidates, which are
    ranked by their exact cosines. So a neighbor may be missed, but no cosine is wrong."""

    method = "approximate"

    def __init__(
        self,
        vectors: np.ndarray,
        training_rows: np.ndarray,
        probe_count: int,
        code_dim: int,
        thread_count: int,
    ) -> None:
        """`training_rows` are at least MIN_TRAINING_ROWS from `sample_training_rows`. Each code
        covers `code_dim` dimensions."""
        super().__init__(vectors, thread_count)
        cluster_count, width = len(training_rows) // TRAINING_ROWS_PER_CLUSTER, vectors.shape[1]
        code_count = width // code_dim
        with _use_faiss() as faiss:
            # Unit vectors rank alike by L2 distance, whose error shrinks for near neighbors.
            self._index = faiss.index_factory(width, f"IVF{cluster_count},PQ{code_count}x4fs")
            self._index.cp.niter, self._index.nprobe = KMEANS_ITERATIONS, probe_count
            self._index.train(vectors[training_rows])

    def add_rows(self, rows: np.ndarray) -> None:
        super().add_rows(rows)
        with _use_faiss():
            for chunk in chunk_slices(len(rows), CHUNK_FLOATS // self._vectors.shape[1]):
                self._index.add(self._vectors[rows[chunk]])

    def _search_batch(self, queries: np.ndarray, k: int) -> Ranked:
        candidate_count = min(CANDIDATES_PER_RESULT * k, self._row_count)
        ranked = Ranked.create_empty(len(queries), k)

        def search_chunk(chunk: slice) -> None:
            with _use_faiss():
                _, indices = self._index.search(queries[chunk], candidate_count)
            rows = np.where(indices >= 0, self._rows[indices], -1)
            cosines = np.einsum("qcd,qd->qc", self._vectors.take(rows, axis=0), queries[chunk])
            order = np.lexsort((rows, -cosines, rows < 0))[:, :k]
            ranked.ids[chunk] = np.take_along_axis(rows, order, axis=1)
            ranked.scores[chunk] = np.take_along_axis(cosines, order, axis=1)

        chunk_size = min(CHUNK_QUERIES, CHUNK_FLOATS // (candidate_count * queries.shape[1]))
        for_each_chunk(search_chunk, len(queries), chunk_size, self._thread_count)
        return ranked


def should_approximate(options: IndexOptions, shape: tuple[int, int], query_count: int) -> bool:
    """Choose the method for `query_count` queries among vectors of `shape`."""
    row_count, width = shape
    is_slow = row_count * width * query_count > MAX_EXACT_MULTIPLICATIONS
    is_requested = options.method == "approximate"
    is_faster = options.method == "auto" and is_slow and query_count >= MIN_APPROXIMATE_QUERIES
    if not (is_requested or is_faster) or row_count < MIN_TRAINING_ROWS:
        return False
    if find_spec("faiss"):
        return True
    if is_requested:
        raise OptionError(MISSING_EXTRA)
    warn(f"exact search among {row_count:,} records is slow; {MISSING_EXTRA}")
    return False


class TextSearcher:
    """Top-k search among all nonzero `vectors`, with the method that suits each batch."""

    def __init__(self, vectors: np.ndarray, options: IndexOptions) -> None:
        self._vectors, self._options = vectors, options
        self._rows = np.flatnonzero(vectors.any(axis=1))
        self._exact_index = ExactIndex(vectors, options.thread)
        self._exact_index.add_rows(self._rows)

    @cached_property
    def _approximate_index(self) -> ApproximateIndex:
        probe_count = self._options.probes or DEFAULT_SEARCH_PROBES
        training_rows = sample_training_rows(self._rows)
        index = ApproximateIndex(
            self._vectors, training_rows, probe_count, FINE_CODE_DIM, self._options.thread
        )
        index.add_rows(self._rows)
        return index

    def search(self, queries: np.ndarray, options: QueryOptions) -> Ranked:
        shape = len(self._rows), self._vectors.shape[1]
        is_approximate = should_approximate(self._options, shape, len(queries))
        index = self._approximate_index if is_approximate else self._exact_index
        # The codes' errors exceed the gaps between the first few cosines.
        k = max(options.k, MIN_APPROXIMATE_K) if is_approximate else options.k
        ids, cosines = (array[:, : options.k] for array in index.search(queries, k))
        cosines = cosines.clip(-1, 1)
        return Ranked(ids, cosines).select_entries(cosines >= min(options.threshold, MAX_THRESHOLD))
