"""Products of a term matrix, with entries tf, and a vector. Only the given `rows` take part."""

from ftkit.kernels.linear.terms import TermMatrix
from ftkit.kernels.native import F32, I32, kernel
from ftkit.kernels.term_counts import TERM_FREQUENCIES


@kernel
def multiply(matrix: TermMatrix, rows: I32, vector: F32, out: F32) -> None:
    """`out = matrix[rows] @ vector`."""
    for i in range(len(rows)):
        total = 0.0
        for entry in range(matrix.offsets[rows[i]], matrix.offsets[rows[i] + 1]):
            total += TERM_FREQUENCIES[matrix.counts[entry]] * vector[matrix.terms[entry]]
        out[i] = total


@kernel
def add_transposed_product(matrix: TermMatrix, rows: I32, vector: F32, out: F32) -> None:
    """`out += matrix[rows].T @ vector`."""
    for i in range(len(rows)):
        value = vector[i]
        for entry in range(matrix.offsets[rows[i]], matrix.offsets[rows[i] + 1]):
            out[matrix.terms[entry]] += TERM_FREQUENCIES[matrix.counts[entry]] * value
