"""A model as fastText's two dense matrices. A linear classifier's output matrix is the identity."""

from dataclasses import replace
from functools import partial

import numpy as np

from ftkit.errors import ModelError
from ftkit.model.buckets import Buckets, lookup_rows
from ftkit.model.sparse_table import SparseTable
from ftkit.model.tables import CHUNK_FLOATS, EmbeddingTable, build_matrix
from ftkit.model.weights import NO_TERM_COUNTS, LinearParameters, Weights
from ftkit.parallel import chunk_slices, run_concurrently
from ftkit.tasks import FeatureKind

MAX_LINEAR_MATRIX_FLOATS = 1 << 31
COPY_CHUNK_FLOATS = 1 << 21  # several huge pages, so that threads rarely fault on the same one


class DenseMatrix:
    """The input or the output matrix, decoded on demand."""

    def __init__(self, weights: Weights, name: str) -> None:
        self.dim = weights.dim
        self._tables: tuple[EmbeddingTable, ...] = ()  # whose rows, in order, are the matrix
        if name == "input":
            self.row_count, self.read_rows = weights.input_row_count, weights.read_input
            if weights.buckets.ids is None or weights.buckets.pruned:
                self._tables = weights.word_rows, weights.ngram_rows
        elif weights.linear:
            self.row_count, self.read_rows = weights.dim, self._read_identity_rows
        elif weights.output is not None:
            self.row_count, self.read_rows = len(weights.output), weights.output.read_rows
            self._tables = (weights.output,)
        else:
            raise ModelError("this model has no output matrix")
        if weights.linear and self.row_count * self.dim > MAX_LINEAR_MATRIX_FLOATS:
            raise ModelError(
                f"this linear classifier is sparse, and its dense {name} matrix would be "
                f"{self.row_count:,} x {self.dim:,}; `explain -top` lists its weights"
            )
        weights.verify_checksums()

    def _read_identity_rows(self, rows: slice | np.ndarray) -> np.ndarray:
        columns = np.arange(self.dim)
        return (columns[rows, None] == columns).astype(np.float32)

    def to_array(self) -> np.ndarray:
        if {table.precision for table in self._tables} == {"float32"}:
            return _concatenate_rows([table.values for table in self._tables])
        return build_matrix(self.read_rows, self.row_count, self.dim)


def _concatenate_rows(matrices: list[np.ndarray]) -> np.ndarray:
    """`np.concatenate` on all cores."""
    row_counts, dim = list(map(len, matrices)), matrices[0].shape[1]
    out = np.empty((sum(row_counts), dim), np.float32)
    copies = (
        partial(np.copyto, part[rows], matrix[rows])
        for matrix, part in zip(matrices, np.split(out, np.cumsum(row_counts)), strict=False)
        for rows in chunk_slices(len(matrix), COPY_CHUNK_FLOATS // dim)
    )
    run_concurrently(*copies, thread_count=None if out.size > 4 * COPY_CHUNK_FLOATS else 1)
    return out


def _replace_sparse_rows(
    weights: Weights, linear: LinearParameters, inputs: np.ndarray, outputs: np.ndarray
) -> Weights:
    """Store the non-zero entries of `inputs @ outputs.T`. Each feature keeps its scale."""
    word_count, dim = weights.vocabulary.word_count, weights.dim
    if (len(inputs), *outputs.shape) != (weights.input_row_count, dim, inputs.shape[1]):
        raise ModelError(
            f"the matrices do not fit the model: they need {weights.input_row_count} and {dim} "
            "rows, and the same number of columns"
        )
    parts = []
    for chunk in chunk_slices(len(inputs), CHUNK_FLOATS // dim):
        rows, columns = np.nonzero(scores := inputs[chunk] @ outputs.T)
        parts.append((rows + chunk.start, columns, scores[rows, columns]))
    rows, columns, values = map(np.concatenate, zip(*parts, strict=True))
    if not np.isfinite(values).all():
        raise ModelError("the matrices contain NaN or infinity")
    old_buckets = weights.buckets.get_bucket_ids(len(weights.ngram_rows))
    buckets = np.union1d(old_buckets, rows[rows >= word_count] - word_count)
    old_rows = lookup_rows(weights.hashing, buckets)
    ngram_scales = np.full(len(buckets), linear.missing_scales[FeatureKind.CHARACTER_NGRAM])
    ngram_scales[old_rows >= 0] = weights.ngram_rows.get_scales(old_rows[old_rows >= 0])
    scales = np.append(weights.word_rows.get_scales(np.arange(word_count)), ngram_scales)
    rows = np.append(np.arange(word_count), word_count + buckets).searchsorted(rows)
    table = SparseTable.from_entries(rows, columns, values, scales, dim)
    return replace(
        weights,
        word_rows=table[:word_count],
        ngram_rows=table[word_count:],
        buckets=Buckets(buckets),
        linear=linear._replace(term_counts=NO_TERM_COUNTS),  # they index the old rows
    )


def replace_matrices(weights: Weights, inputs: np.ndarray, outputs: np.ndarray) -> Weights:
    """Return `weights` with copies of these matrices, or raise ModelError if they do not fit."""
    inputs, outputs = np.atleast_2d(inputs, outputs)
    weights = replace(weights, decisions=None)  # they describe the old matrices
    if weights.linear:
        return _replace_sparse_rows(weights, weights.linear, inputs, outputs)
    word_count = weights.vocabulary.word_count
    inputs, outputs = (
        build_matrix(matrix.__getitem__, len(matrix), matrix.shape[1])
        for matrix in (inputs, outputs)
    )
    weights = replace(
        weights,
        options=replace(weights.options, dim=inputs.shape[1]),
        word_rows=EmbeddingTable.from_matrix(inputs[:word_count]),
        ngram_rows=EmbeddingTable.from_matrix(inputs[word_count:]),
        buckets=weights.buckets if weights.buckets.pruned else Buckets(),
        output=EmbeddingTable.from_matrix(outputs),
    )
    if error := weights.find_validation_error():
        raise ModelError(f"the matrices do not fit the model: {error}")
    return weights
