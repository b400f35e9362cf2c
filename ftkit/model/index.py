"""Exact nearest-neighbor search by inner product, on all cores."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from ftkit.kernels import knn, top_k
from ftkit.kernels.native import LANES, STRIP, allocate_aligned, copy_padded, round_up_to_lanes
from ftkit.kernels.prefetch import EMPTY_PREFETCH_QUEUE
from ftkit.model.pool import WorkspacePool
from ftkit.model.ranked import Ranked
from ftkit.options import parse_number
from ftkit.parallel import chunk_slices, for_each_chunk

CHUNK_FLOATS = 1 << 20  # of vectors in one work item of a thread
TILE_FLOATS = 1 << 16  # of vectors that stay in cache for all queries
CHUNK_KEYS = 1 << 22  # of the heaps of one batch of queries
MIN_PARALLEL_FLOPS = 1 << 24  # a smaller search ends before threads have started


def normalize_rows(matrix: np.ndarray) -> np.ndarray:
    """Return each row scaled to L2 norm 1. A zero row stays zero."""
    norms = np.sqrt(np.einsum("ij,ij->i", matrix, matrix))[:, None]
    return matrix / np.where(norms > 0, norms, 1)


def search_inner_product(
    queries: np.ndarray,
    k: int,
    vector_count: int,
    scan_chunk: Callable[[knn.SearchWorkspace, slice], None],
    thread_count: int | None = None,
) -> Ranked:
    """Return each query's top `k` vectors. `scan_chunk` passes a slice of them to a kernel."""
    query_count, dim = len(queries), queries.shape[1] + queries.shape[1] % 2
    padded_queries = copy_padded(queries, round_up_to_lanes(query_count))
    pairs = padded_queries[:, :dim].reshape(-1, LANES, dim // 2, 2)
    columns = copy_padded(pairs.swapaxes(1, 2).reshape(-1, LANES))
    empty_heaps = np.full((len(padded_queries), k), top_k.MIN_KEY)
    empty_heaps[query_count:] = top_k.MAX_KEY
    tile_rows, width = max(TILE_FLOATS // dim, 1) + STRIP, round_up_to_lanes(dim)
    pool = WorkspacePool(
        lambda: knn.SearchWorkspace(
            queries=padded_queries[:query_count],
            columns=columns,
            heaps=empty_heaps.copy(),
            rows=np.empty(tile_rows, np.int32),
            decoded=allocate_aligned(TILE_FLOATS // 4 // width + 2, width),
            scores=allocate_aligned(tile_rows, LANES),
            thresholds=np.empty(LANES, np.float32),
            prefetch_queue=EMPTY_PREFETCH_QUEUE,
        )
    )

    def process_chunk(chunk: slice) -> None:
        with pool.use_workspace() as workspace:
            scan_chunk(workspace, chunk)

    for_each_chunk(process_chunk, vector_count, CHUNK_FLOATS // dim, thread_count)
    keys = np.concatenate([empty_heaps, *(workspace.heaps for workspace in pool.idle)], axis=1)
    best_keys = np.sort(keys[:query_count], axis=1)[:, : -k - 1 : -1].flatten()
    ranked = Ranked.create_empty(query_count, k)
    top_k.unpack_keys(best_keys, ranked.ids.reshape(-1), ranked.scores.reshape(-1))
    return ranked


class VectorIndex(ABC):
    """Cosine search over `vector_count` vectors, which a subclass supplies a chunk at a time."""

    def __init__(self, vector_count: int) -> None:
        self.vector_count = vector_count
        self._cached_chunks: dict[int, np.ndarray] = {}

    @abstractmethod
    def read_unit_rows(self, chunk: slice) -> np.ndarray:
        """Return unit vectors whose rows are zero-padded in memory, as by `copy_padded`."""

    def should_cache(self, chunk: slice) -> bool:
        return True

    def scan_chunk(self, workspace: knn.SearchWorkspace, chunk: slice) -> None:
        if (vectors := self._cached_chunks.get(chunk.start)) is None:
            vectors = self.read_unit_rows(chunk)
            if self.should_cache(chunk):
                self._cached_chunks[chunk.start] = vectors
        knn.update_top_k(workspace, vectors, chunk.start)

    def search(self, queries: np.ndarray, k: int, excluded_ids: np.ndarray | None = None) -> Ranked:
        """Return each query's top `k`, without its row of `excluded_ids`. A zero query has none."""
        k = parse_number("k", k, int, minimum=1, maximum=2**63)
        if excluded_ids is None:
            excluded_ids = np.empty((len(queries), 0), np.int32)
        ranked = Ranked.create_empty(len(queries), k := min(k, max(self.vector_count, 1)))
        for chunk in chunk_slices(len(queries), max(CHUNK_KEYS // k, LANES)):
            units = normalize_rows(queries[chunk])
            is_small = self._cached_chunks and units.size * self.vector_count < MIN_PARALLEL_FLOPS
            ids, scores = search_inner_product(
                units,
                k + excluded_ids.shape[1],
                self.vector_count,
                self.scan_chunk,
                1 if is_small else None,
            )
            is_valid = (ids[:, :, None] != excluded_ids[chunk, None, :]).all(axis=2) & (ids >= 0)
            is_valid &= queries[chunk].any(axis=1, keepdims=True)
            order = np.argsort(~is_valid, axis=1, kind="stable")[:, :k]
            ranked.ids[chunk] = np.take_along_axis(np.where(is_valid, ids, -1), order, axis=1)
            ranked.scores[chunk] = np.take_along_axis(np.where(is_valid, scores, 0), order, axis=1)
        return ranked
