"""The output layer's three matrix products, which skip the lanes outside `batch.lane_masks`.

A skipgram target belongs to a window of adjacent examples, and so does a deep Huffman node. With
the rows sorted by the midpoint of their lanes, the errors are close to a band matrix.
"""

from ftkit.kernels.matmul import TILE_HEIGHT, accumulate_tile, compute_logit_tile, transpose
from ftkit.kernels.native import I32, LANES, STRIP, inline
from ftkit.kernels.native.primitives import leading_zeros, trailing_zeros
from ftkit.kernels.training.minibatch import Minibatch


@inline
def _merge_masks(lane_masks: I32) -> int:
    merged = 0
    for i in range(len(lane_masks)):
        merged |= lane_masks[i]
    return merged


@inline
def compute_active_logits(batch: Minibatch) -> None:
    """`errors = output.matrix[active_rows] @ hidden.T`."""
    transpose(batch.hidden_transposed, batch.hidden)
    matrix, columns = batch.output.matrix, batch.hidden_transposed[: batch.dim]
    for first in range(0, batch.active_count, STRIP):
        mask = _merge_masks(batch.lane_masks[first : min(first + STRIP, batch.active_count)])
        rows = batch.active_rows[first:]
        compute_logit_tile(batch.errors[first], matrix, rows, columns, batch.prefetch_queue, mask)


@inline
def accumulate_hidden_gradient(batch: Minibatch) -> None:
    """`gradient += errors.T @ output.matrix[active_rows]`."""
    for first in range(0, batch.size, TILE_HEIGHT):
        lanes = batch.identity_indices[first : min(first + TILE_HEIGHT, batch.size)]
        tile_mask, start, stop = ((1 << len(lanes)) - 1) << first, 0, batch.active_count
        while start < stop and not batch.lane_masks[start] & tile_mask:
            start += 1
        while start < stop and not batch.lane_masks[stop - 1] & tile_mask:
            stop -= 1
        accumulate_tile(
            batch.gradient,
            lanes,
            batch.errors[start][first:],
            (1, LANES),
            batch.output.matrix,
            batch.active_rows[start:stop],
            batch.prefetch_queue,
        )


@inline
def update_active_rows(batch: Minibatch) -> None:
    """`np.add.at(output.matrix, active_rows, errors @ hidden)`."""
    for first in range(0, batch.active_count, TILE_HEIGHT):
        end = min(first + TILE_HEIGHT, batch.active_count)
        mask = _merge_masks(batch.lane_masks[first:end])
        start, stop = trailing_zeros(mask), min(64 - leading_zeros(mask), batch.size)
        accumulate_tile(
            batch.output.matrix,
            batch.active_rows[first:end],
            batch.errors[first][start:],
            (LANES, 1),
            batch.hidden,
            batch.identity_indices[start:stop],
            batch.prefetch_queue,
        )
