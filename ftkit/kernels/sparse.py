"""Operations on sparse matrices in compressed sparse row (CSR) form."""

from ftkit.kernels.native import F32, I32, I64, Matrix, inline, kernel
from ftkit.kernels.native.primitives import load_masked_strip, store_strip, zero_strip
from ftkit.kernels.vector_ops import add_scaled, for_each_strip, prefetch_row, set_scaled


@inline
def sum_weighted_strip(
    offset: int, vector_count: int, out: F32, matrix: Matrix, rows: I32, weights: F32
) -> None:
    total = zero_strip()
    for i in range(len(rows)):
        total += load_masked_strip(matrix[rows[i]], offset, vector_count) * weights[i]
    store_strip(out, offset, vector_count, total)


@kernel
def multiply_sparse(matrix: Matrix, offsets: I64, rows: I32, weights: F32, out: Matrix) -> None:
    """`out[i] = weights[entries] @ matrix[rows[entries]]`, for `entries = offsets[i]:offsets[i+1]`.

    The rows of `out` are padded; those of `matrix` need not be.
    """
    for i in range(len(out)):
        start, stop = offsets[i], offsets[i + 1]
        for_each_strip(
            sum_weighted_strip,
            len(out[i]),
            (out[i], matrix, rows[start:stop], weights[start:stop]),
        )


@kernel
def descend_coordinates(
    offsets: I64, rows: I32, weights: F32, ids: I32, rates: F32, steps: Matrix, errors: Matrix
) -> None:
    """A Gauss-Seidel sweep over the rows `ids` of a CSR matrix A. For each k in turn, with
    `a = A[ids[k]]`: `steps[k] = rates[k] * a @ errors`, and `errors -= outer(a, steps[k])`.

    If `rates` is empty, the given `steps` are applied. Both matrices have padded rows.
    """
    for k in range(len(ids)):
        start, stop, step = offsets[ids[k]], offsets[ids[k] + 1], steps[k]
        next_id = ids[min(k + 1, len(ids) - 1)]
        for entry in range(offsets[next_id], min(offsets[next_id + 1], offsets[next_id] + 32)):
            prefetch_row(errors[rows[entry]])
        if len(rates):
            arguments = step, errors, rows[start:stop], weights[start:stop]
            for_each_strip(sum_weighted_strip, len(step), arguments)
            set_scaled(step, step, rates[k])
        for entry in range(start, stop):
            add_scaled(errors[rows[entry]], step, -weights[entry])


@kernel
def transpose_sparse(
    offsets: I64, rows: I32, weights: F32, cursors: I64, new_rows: I32, new_weights: F32
) -> None:
    """Transpose a CSR matrix by counting sort. `cursors` holds the result's offsets on entry."""
    for i in range(len(offsets) - 1):
        for entry in range(offsets[i], offsets[i + 1]):
            new_entry = cursors[rows[entry]]
            new_rows[new_entry], new_weights[new_entry] = i, weights[entry]
            cursors[rows[entry]] = new_entry + 1
