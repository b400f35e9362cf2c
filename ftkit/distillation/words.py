"""Fit word vectors whose sum over a passage has the direction of the teacher's vector.

Most words occur in few passages or none, so the fit goes from shared parameters to specific ones:
a linear map of the teacher's vector of each word alone, a weight for each word, and then a ridge
correction of each vector. The last two are Gauss-Newton steps on the cosine.
"""

from dataclasses import replace

import numpy as np

from ftkit.model.csr_matrix import CsrMatrix, solve_conjugate_gradients, solve_ridge
from ftkit.model.index import normalize_rows

SIF_SMOOTHING = 1e-3  # a in a word's initial weight, a / (a + frequency)
WORD_COVARIANCE_WEIGHT = 0.01  # the words supply the components that few passages leave open
# Each penalty is in passages' worth of evidence for the previous estimate.
MAP_PENALTY, WEIGHT_PENALTY, VECTOR_PENALTY = 2.0, 0.3, 10.0
CG_ITERATIONS = 8
MIN_RELATIVE_NORM = 0.2  # of a passage's sum, to the median
WHITENING_EXPONENT = 0.2  # of the eigenvalues; 0.5 would whiten fully
NORM_EXPONENT = 0.8
NUMBER_SEED = 0


def compute_norms(matrix: np.ndarray) -> np.ndarray:
    return np.sqrt(np.vecdot(matrix, matrix))


def project_teacher_vectors(
    word_vectors: np.ndarray, passage_vectors: np.ndarray, frequencies: np.ndarray, dim: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Center both matrices in place. Return the passages' unit vectors on their first `dim`
    principal components, the words' vectors with SIF weights (Arora et al. 2017), and the basis."""
    passage_vectors -= passage_vectors.mean(axis=0)
    word_vectors -= np.average(word_vectors, axis=0, weights=np.sqrt(frequencies))
    covariance = passage_vectors.T @ passage_vectors
    covariance += WORD_COVARIANCE_WEIGHT * (word_vectors.T @ word_vectors)
    basis = np.linalg.eigh(covariance).eigenvectors[:, ::-1][:, :dim].copy()
    word_vectors *= (SIF_SMOOTHING / (SIF_SMOOTHING + frequencies))[:, None]
    return normalize_rows(passage_vectors @ basis), word_vectors, basis


def _fit_map(
    counts: CsrMatrix, vectors: np.ndarray, targets: np.ndarray, basis: np.ndarray
) -> np.ndarray:
    """Return `vectors @ M`, for the matrix M near `basis` that maps their sums to `targets`."""
    sums = normalize_rows(counts @ vectors)
    gram = sums.T @ sums + MAP_PENALTY * np.eye(len(basis), dtype=np.float32)
    return vectors @ np.linalg.solve(gram, sums.T @ targets + MAP_PENALTY * basis)


def _linearize(
    counts: CsrMatrix, vectors: np.ndarray, targets: np.ndarray
) -> tuple[CsrMatrix, np.ndarray, np.ndarray, float]:
    """Return the counts divided by the norms of the passages' sums, the sums' directions, the
    errors orthogonal to those, and the median norm."""
    sums = counts @ vectors
    norms = compute_norms(sums)
    median_norm = float(np.median(norms[norms > 0]))
    directions = normalize_rows(sums)
    cosines = np.vecdot(directions, targets)
    errors = (targets - cosines[:, None] * directions) / max(float(cosines.mean()), 0.1)
    scaled_counts = counts.scale_rows(1 / norms.clip(MIN_RELATIVE_NORM * median_norm))
    return scaled_counts, directions, errors, median_norm


def _fit_weights(counts: CsrMatrix, vectors: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return a factor for each word's vector. One passage gives `dim` equations for it."""
    matrix, directions, errors, median_norm = _linearize(counts, vectors, targets)
    transposed, squared_norms = matrix.transpose(), np.vecdot(vectors, vectors)
    penalty = WEIGHT_PENALTY * float(np.median(squared_norms)) / median_norm**2

    def multiply_hessian(factors: np.ndarray) -> np.ndarray:
        changes = replace(matrix, values=matrix.values * factors[matrix.columns]) @ vectors
        changes -= np.vecdot(directions, changes)[:, None] * directions
        return np.vecdot(transposed @ changes, vectors) + penalty * factors

    gradient = np.vecdot(transposed @ errors, vectors)
    diagonal = matrix.sum_squares_by_column() * squared_norms + penalty
    return 1 + solve_conjugate_gradients(multiply_hessian, gradient, diagonal, CG_ITERATIONS)


def fit_word_vectors(
    counts: CsrMatrix, initial_vectors: np.ndarray, targets: np.ndarray, basis: np.ndarray
) -> np.ndarray:
    """`counts` is passages x words. `project_teacher_vectors` gives the other arguments."""
    factors = _fit_weights(counts, _fit_map(counts, initial_vectors, targets, basis), targets)
    vectors = _fit_map(counts, initial_vectors * factors[:, None], targets, basis)
    matrix, _, errors, median_norm = _linearize(counts, vectors, targets)
    return vectors + solve_ridge(matrix, errors, VECTOR_PENALTY / median_norm**2, CG_ITERATIONS)


def sharpen_vectors(counts: CsrMatrix, vectors: np.ndarray, is_number: np.ndarray) -> np.ndarray:
    """Return `vectors`, with a median norm of 1, adjusted to separate texts on the same topic.

    Regression shrinks the weak components and the words whose effect depends on context, so partial
    whitening and a power of the norms restore them. A teacher gives all numbers nearly the same
    vector, so each gets a random unit vector in addition.
    """
    sums, dim = normalize_rows(counts @ vectors), vectors.shape[1]
    eigenvalues, eigenvectors = np.linalg.eigh(sums.T @ sums + np.eye(dim, dtype=np.float32))
    vectors = vectors @ (eigenvectors * eigenvalues**-WHITENING_EXPONENT)[:, ::-1]
    norms = compute_norms(vectors)
    vectors = normalize_rows(vectors) * ((norms / np.median(norms)) ** NORM_EXPONENT)[:, None]
    rng, shape = np.random.default_rng(NUMBER_SEED), (np.count_nonzero(is_number), dim)
    vectors[is_number] += normalize_rows(rng.standard_normal(shape, np.float32))
    return vectors
