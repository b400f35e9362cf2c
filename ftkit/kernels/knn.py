"""Exact maximum inner product search: each query's top k of many vectors, in a min-heap."""

from ftkit.kernels.matmul import compute_logits
from ftkit.kernels.native import (
    F32,
    I32,
    LANES,
    LOG2_LANES,
    STRIP,
    I64Matrix,
    Matrix,
    Struct,
    inline,
    kernel,
    noinline,
)
from ftkit.kernels.native.primitives import load, mask_greater_equal, trailing_zeros
from ftkit.kernels.prefetch import PrefetchQueue
from ftkit.kernels.tables import TableView, sum_rows
from ftkit.kernels.top_k import heap_push_pop, pack_key, unpack_score
from ftkit.kernels.vector_ops import dot, normalize_l2

MAX_UNBATCHED_QUERIES = 4  # so few would leave most lanes of a matrix product unused


class SearchWorkspace(Struct):
    """One thread's state. The query count is padded to a multiple of LANES."""

    queries: Matrix  # (query_count, padded_dim)
    columns: Matrix  # each group of LANES queries, transposed as `compute_logits` expects
    heaps: I64Matrix  # (padded_query_count, k) of packed keys
    rows: I32  # a tile of vector indices, sized to stay in cache for all queries, and STRIP more
    decoded: Matrix  # decoded rows of a quantized table, and one row of padding
    scores: Matrix  # (len(rows), LANES)
    thresholds: F32  # (LANES,): the k-th best score of each query in a group
    prefetch_queue: PrefetchQueue


@inline
def _push_vector(workspace: SearchWorkspace, query: int, vector: F32, word: int) -> None:
    """Every key is computed here, so that a score does not depend on the query count."""
    heap_push_pop(workspace.heaps[query], pack_key(dot(workspace.queries[query], vector), word))


@inline
def _filter_tile(
    workspace: SearchWorkspace, group: int, vectors: Matrix, rows: I32, first_id: int
) -> None:
    """One matrix product for a group of queries finds the few vectors that may enter a heap."""
    thresholds = workspace.thresholds
    dim = len(workspace.columns) // (len(workspace.heaps) >> LOG2_LANES)
    columns = workspace.columns[group * dim : (group + 1) * dim]
    compute_logits(workspace.scores, vectors, rows, columns, workspace.prefetch_queue)
    for lane in range(LANES):
        thresholds[lane] = unpack_score(workspace.heaps[group * LANES + lane, 0])
    for i in range(len(rows)):
        mask = mask_greater_equal(load(workspace.scores[i], 0) + 1e-6, load(thresholds, 0))
        while mask:
            query = group * LANES + trailing_zeros(mask)
            _push_vector(workspace, query, vectors[rows[i]], first_id + rows[i])
            thresholds[query & (LANES - 1)] = unpack_score(workspace.heaps[query, 0])
            mask &= mask - 1


@noinline
def _push_vectors(workspace: SearchWorkspace, vectors: Matrix, first_id: int) -> None:
    """Push each vector's dot product with each query onto that query's heap."""
    if len(workspace.queries) <= MAX_UNBATCHED_QUERIES:
        for i in range(len(vectors)):
            for query in range(len(workspace.queries)):
                _push_vector(workspace, query, vectors[i], first_id + i)
        return
    tile = len(workspace.rows) - STRIP
    for first in range(0, len(vectors), tile):
        for i in range(len(workspace.rows)):
            workspace.rows[i] = min(first + i, len(vectors) - 1)
        rows = workspace.rows[: min(tile, len(vectors) - first)]
        for group in range(len(workspace.heaps) >> LOG2_LANES):
            _filter_tile(workspace, group, vectors, rows, first_id)


@kernel
def update_top_k(workspace: SearchWorkspace, vectors: Matrix, first_id: int) -> None:
    """Scan `vectors`, of shape (count, padded_dim), whose ids start at `first_id`."""
    _push_vectors(workspace, vectors, first_id)


@kernel
def update_top_k_quantized(
    workspace: SearchWorkspace, table: TableView, start: int, stop: int
) -> None:
    """As `update_top_k`, for a table's rows as unit vectors, decoded a few at a time."""
    capacity = len(workspace.decoded) - 1
    for first in range(start, stop, capacity):
        vectors = workspace.decoded[: min(capacity, stop - first)]
        for i in range(len(vectors)):
            workspace.rows[0] = first + i
            sum_rows(vectors[i], table, workspace.rows[:1])
        for i in range(len(vectors)):
            normalize_l2(vectors[i])
        _push_vectors(workspace, vectors, first)
