"""Train a classifier with few labels in a subspace, so that a row takes one or two cache lines.

An input gradient is a combination of the output rows, so the learned part of the input matrix has
a rank of about the label count at any `dim`. SGD is invariant to rotations, so the subspace can be
the leading columns. The others keep their random values in the input matrix, and stay 0 in the
output matrix; training that continues from the model uses them.
"""

import math

import numpy as np

from ftkit.kernels.native import allocate_aligned, round_up_to_lanes
from ftkit.parallel import for_each_chunk
from ftkit.training.dense_weights import CHUNK_FLOATS, DenseWeights

COLUMNS_PER_LABEL = 2


class Subspace:
    """Contiguous copies of the leading `dim` columns of `weights`, or else its own matrices.

    `is_random` says that `weights` holds its random initialization; otherwise every column trains.
    """

    def __init__(self, weights: DenseWeights, *, is_random: bool) -> None:
        self._weights, full_dim = weights, weights.options.dim
        self.input_matrix, self.output_matrix = weights.input_matrix, weights.output_matrix
        dim = round_up_to_lanes(COLUMNS_PER_LABEL * len(weights.output_matrix))
        self._is_copy = is_random and 2 * dim <= full_dim
        self.dim = dim if self._is_copy else full_dim
        if self._is_copy:
            self.input_matrix = allocate_aligned(len(weights.input_matrix), dim)
            self.output_matrix = allocate_aligned(len(weights.output_matrix), dim)
            # The weights grow from the norm of the initial rows, so the copies keep that norm.
            self._copy_columns(weights.input_matrix, self.input_matrix, math.sqrt(full_dim / dim))

    def write_back(self) -> None:
        """Copy the trained columns to `weights`."""
        if self._is_copy:
            self._copy_columns(self.input_matrix, self._weights.input_matrix)
            self._copy_columns(self.output_matrix, self._weights.output_matrix)

    def reload(self) -> None:
        """Copy the leading columns from `weights`, after a checkpoint was loaded into them.

        Weights that were trained in every column are rotated first, which changes no logit: with
        `output.T = Q @ R`, `output @ Q` is 0 after as many columns as it has rows.
        """
        if not self._is_copy:
            return
        full_dim = self._weights.options.dim
        inputs = self._weights.input_matrix[:, :full_dim]
        output = self._weights.output_matrix[:, :full_dim]
        if output[:, self.dim :].any():
            rotation, triangle = np.linalg.qr(output.T, mode="complete")
            output[:] = triangle.T
            for rows in np.array_split(inputs, inputs.size // CHUNK_FLOATS + 1):
                rows[:] = rows @ rotation
        self._copy_columns(inputs, self.input_matrix)
        self._copy_columns(output, self.output_matrix)

    def _copy_columns(self, source: np.ndarray, target: np.ndarray, scale: float = 1) -> None:
        def copy_rows(rows: slice) -> None:
            np.multiply(source[rows, : self.dim], scale, out=target[rows, : self.dim])

        thread_count = self._weights.options.thread
        for_each_chunk(copy_rows, len(source), CHUNK_FLOATS // self.dim, thread_count)
