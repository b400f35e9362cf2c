import numpy as np
import pytest

from ftkit.kernels.native import I32, LANES, Matrix, allocate_aligned, kernel
from ftkit.kernels.training.merge import MAX_COHERENT_STEPS, defer_copy, merge_copies
from ftkit.kernels.training.row_copies import RowCopies, redirect_to_copies
from ftkit.kernels.update_queue import UpdateQueue, begin_shard, publish_updates
from ftkit.kernels.vector_ops import add_scaled
from ftkit.options import make_options
from ftkit.training.steps import StepScheduler

ROW_COUNT, SHARD_COUNT, USE_COUNT = 100, 8, 30


@kernel
def train_shard(
    copies: RowCopies, queue: UpdateQueue, shard: int, rows: I32, gradients: Matrix
) -> None:
    copies.count = 0
    redirect_to_copies(copies, rows)
    for i in range(len(rows)):
        add_scaled(copies.matrix[rows[i]], gradients[i], 1)
        copies.accumulator[rows[i]] += 1
    begin_shard(queue, shard)
    for slot in range(copies.count):
        defer_copy(copies, slot, queue)
    publish_updates(queue, shard)


@kernel
def merge_partitions(copies: RowCopies, queue: UpdateQueue) -> None:
    for partition in range(len(queue.cursors)):
        merge_copies(copies, queue, partition)


@pytest.mark.parametrize("seed", range(5))
def test_the_merge_matches_its_formula(seed):
    rng = np.random.default_rng(seed)
    rows = rng.integers(ROW_COUNT, size=(SHARD_COUNT, USE_COUNT), dtype=np.int32)
    gradients = rng.normal(size=(SHARD_COUNT, USE_COUNT, LANES)).astype(np.float32)
    gradients += 3 * (rows % 2)[..., None].astype(np.float32)  # odd rows' deltas are coherent
    initial = rng.normal(size=(ROW_COUNT, LANES)).astype(np.float32)
    copies = RowCopies(
        shared_matrix=initial.copy(),
        shared_accumulator=np.ones(ROW_COUNT, np.float32),
        matrix=allocate_aligned(USE_COUNT, LANES),
        accumulator=np.empty(USE_COUNT, np.float32),
        slots=np.zeros(ROW_COUNT, np.int32),
        rows=np.zeros(ROW_COUNT, np.int32),
    )
    scheduler = StepScheduler(SHARD_COUNT, make_options("cbow", thread=1), 1 << seed)
    (queue,) = scheduler.create_update_queues(LANES, USE_COUNT, USE_COUNT)
    deltas = np.zeros((SHARD_COUNT, ROW_COUNT, LANES))
    for shard in rng.permutation(SHARD_COUNT):
        train_shard(copies, queue, shard, rows[shard].copy(), gradients[shard])
        np.add.at(deltas[shard], rows[shard], gradients[shard])
    merge_partitions(copies, queue)

    totals = deltas.sum(axis=0)
    scales = MAX_COHERENT_STEPS * (deltas**2).sum(axis=(0, 2)) / ((totals**2).sum(axis=1) + 1e-30)
    assert scales[scales > 0].min() < 0.9 < 1 < scales.max()
    expected = initial + scales.clip(max=1)[:, None] * totals
    np.testing.assert_allclose(copies.shared_matrix, expected, atol=1e-4)
    use_counts = np.bincount(rows.ravel(), minlength=ROW_COUNT)
    np.testing.assert_array_equal(copies.shared_accumulator, 1 + use_counts)
