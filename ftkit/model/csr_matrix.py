"""A sparse matrix, its products with dense ones, and ridge regression on it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ftkit.kernels.native import round_up_to_lanes
from ftkit.kernels.sparse import multiply_sparse, transpose_sparse
from ftkit.parallel import for_each_chunk
from ftkit.progress import Progress

CHUNK_ROWS = 4096


@dataclass(frozen=True, eq=False)
class CsrMatrix:
    """Row i has `values[j]` in `columns[j]`, for j from `offsets[i]` up to `offsets[i + 1]`."""

    offsets: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    column_count: int

    @classmethod
    def from_entries(
        cls, rows: np.ndarray, columns: np.ndarray, values: np.ndarray, shape: tuple[int, int]
    ) -> CsrMatrix:
        """`rows` must be sorted. Repeated entries add up."""
        offsets = rows.searchsorted(np.arange(shape[0] + 1))
        return cls(offsets, columns.astype(np.int32), values.astype(np.float32), shape[1])

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __matmul__(self, dense: np.ndarray) -> np.ndarray:
        out = np.empty((len(self), round_up_to_lanes(dense.shape[1])), np.float32)

        def multiply_chunk(rows: slice) -> None:
            multiply_sparse(dense, self.offsets[rows.start :], self.columns, self.values, out[rows])

        for_each_chunk(multiply_chunk, len(self), CHUNK_ROWS)
        return out[:, : dense.shape[1]]

    def transpose(self) -> CsrMatrix:
        offsets = np.append(0, np.bincount(self.columns, minlength=self.column_count).cumsum())
        columns, values = np.empty_like(self.columns), np.empty_like(self.values)
        transpose_sparse(self.offsets, self.columns, self.values, offsets.copy(), columns, values)
        return CsrMatrix(offsets, columns, values, len(self))

    def scale_rows(self, factors: np.ndarray) -> CsrMatrix:
        """Return `diag(factors) @ self`."""
        entry_factors = np.repeat(factors.astype(np.float32), np.diff(self.offsets))
        return replace(self, values=self.values * entry_factors)

    def sum_squares_by_column(self) -> np.ndarray:
        return np.bincount(self.columns, self.values**2, self.column_count)


def solve_conjugate_gradients(
    multiply: Callable[[np.ndarray], np.ndarray],
    right_side: np.ndarray,
    diagonal: np.ndarray,
    iteration_count: int,
) -> np.ndarray:
    """Solve `multiply(x) = right_side` for a positive definite operator with that `diagonal`,
    which is the (Jacobi) preconditioner. `right_side` is overwritten."""

    def compute_dot(first: np.ndarray, second: np.ndarray) -> np.float32:
        return np.einsum("i,i->", first.ravel(), second.ravel())  # BLAS varies by thread count

    preconditioner, residual = (1 / diagonal).astype(np.float32), np.ascontiguousarray(right_side)
    solution, direction = np.zeros_like(residual), residual * preconditioner
    rho = compute_dot(residual, direction)
    with Progress("Fitting", iteration_count) as progress:
        for iteration in range(iteration_count):
            product = multiply(direction)
            if not (curvature := compute_dot(direction, product)) > 0:
                break
            solution += rho / curvature * direction
            residual -= rho / curvature * product
            preconditioned, previous_rho = residual * preconditioner, rho
            rho = compute_dot(residual, preconditioned)
            direction = preconditioned + rho / previous_rho * direction
            progress.update(iteration + 1)
    return solution


def solve_ridge(
    matrix: CsrMatrix, targets: np.ndarray, penalty: float, iteration_count: int
) -> np.ndarray:
    """Return the X that minimizes |matrix @ X - targets|^2 + penalty * |X|^2."""
    transposed = matrix.transpose()
    return solve_conjugate_gradients(
        lambda direction: transposed @ (matrix @ direction) + penalty * direction,
        transposed @ targets,
        matrix.sum_squares_by_column()[:, None] + penalty,
        iteration_count,
    )
