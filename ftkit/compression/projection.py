"""Reduce a model's dimension by a linear projection."""

from dataclasses import replace

import numpy as np

from ftkit.compression.out_of_core import sample_indices
from ftkit.compression.quantizers import QuantizerConfig, encode_rows
from ftkit.errors import OptionError
from ftkit.model.embedder import Embedder
from ftkit.model.tables import EmbeddingTable, build_matrix
from ftkit.model.weights import Weights
from ftkit.tasks import Loss

SAMPLE_SIZE = 20_000


def _decompose_gram_matrix(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the eigenvalues of `rows.T @ rows` in descending order, and the eigenvectors."""
    eigenvalues, eigenvectors = np.linalg.eigh((rows.T @ rows).astype(np.float64))
    return eigenvalues[::-1].clip(0), eigenvectors[:, ::-1]


def compute_principal_components(weights: Weights, dim: int) -> np.ndarray:
    """Return the top `dim` components of the frequent words' unit vectors, as columns. The vectors
    are not centered, since that would change every cosine."""
    word_ids = sample_indices(min(weights.vocabulary.word_count, 10 * SAMPLE_SIZE), SAMPLE_SIZE)
    vectors = Embedder(weights).embed_word_ids(word_ids, unit=True)
    return _decompose_gram_matrix(vectors)[1][:, :dim].astype(np.float32)


def get_lossless_dim(weights: Weights) -> int:
    """Return a bound on the rank of a classifier's output layer. Softmax ignores a shift that all
    logits share, and a Huffman tree has one internal node fewer than labels."""
    rank = weights.output_count - weights.options.loss_type.is_normalized
    return max(min(weights.dim, rank), 1)


def factorize_output_matrix(weights: Weights, dim: int) -> tuple[np.ndarray, np.ndarray]:
    """Return `basis` and `new_output` with `output = new_output @ basis.T`, by a truncated SVD.

    That is exact from `get_lossless_dim` up. Below it, it minimizes the squared error of the logits
    under the second moments of the input rows.
    """
    assert weights.output is not None
    output = weights.output.read_rows().astype(np.float64)
    if weights.options.loss_type == Loss.SOFTMAX:
        output -= output.mean(axis=0)
    moment_root = np.eye(weights.dim)
    if dim < get_lossless_dim(weights):
        tables = weights.word_rows, weights.ngram_rows
        samples = [table.read_rows(sample_indices(len(table), SAMPLE_SIZE)) for table in tables]
        eigenvalues, eigenvectors = _decompose_gram_matrix(np.concatenate(samples))
        moment_root = eigenvectors * np.sqrt(eigenvalues)
    new_output = np.linalg.svd(output @ moment_root, full_matrices=False)[0][:, :dim]
    new_output = np.pad(new_output, ((0, 0), (0, dim - new_output.shape[1])))
    return (output.T @ new_output).astype(np.float32), new_output.astype(np.float32, order="C")


def check_dim(weights: Weights, dim: int) -> None:
    if weights.linear and dim != weights.dim:
        raise OptionError(
            f"a linear classifier's dim is its label count, {weights.dim}, not {dim}; "
            "shrink it with -budget, or train with -architecture embedding"
        )
    if not 1 <= dim <= weights.dim:
        raise OptionError(f"-dim must be from 1 to the model's own {weights.dim}, not {dim}")


def reduce_dim(weights: Weights, dim: int, in_memory: bool = False) -> Weights:
    """Project every table to `dim` dimensions. Large ones go to disk unless `in_memory`."""
    check_dim(weights, dim)
    if dim == weights.dim:
        return weights
    weights.verify_checksums()

    def project_table(table: EmbeddingTable) -> EmbeddingTable:
        def read_rows(rows: slice | np.ndarray) -> np.ndarray:
            return table.read_rows(rows) @ basis

        if in_memory:
            return EmbeddingTable.from_matrix(build_matrix(read_rows, len(table), dim))
        return encode_rows(read_rows, len(table), dim, QuantizerConfig())

    if weights.options.task.is_supervised:
        basis, output_matrix = factorize_output_matrix(weights, dim)
        output: EmbeddingTable | None = EmbeddingTable.from_matrix(output_matrix)
    else:
        basis = compute_principal_components(weights, dim)
        output = None if weights.output is None else project_table(weights.output)
    return replace(
        weights,
        options=replace(weights.options, dim=dim),
        word_rows=project_table(weights.word_rows),
        ngram_rows=project_table(weights.ngram_rows),
        output=output,
        checkpoint_state={},
        decisions=weights.decisions and weights.decisions.drop_predictions(),
    )
