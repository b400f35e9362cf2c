"""t-SNE (van der Maaten and Hinton 2008), with the PCA initialization of Kobak and Berens (2019)
and the learning rate of Belkina et al. (2019)."""

import numpy as np

from ftkit.kernels import knn, tsne
from ftkit.kernels.native import copy_padded, round_up_to_lanes
from ftkit.model.csr_matrix import CsrMatrix
from ftkit.model.index import search_inner_product
from ftkit.parallel import for_each_chunk
from ftkit.progress import Progress

PERPLEXITY = 30
NEIGHBOR_COUNT = 3 * PERPLEXITY
BISECTION_STEPS = 24
LOG_PRECISION_RANGE = 20  # around the inverse of the mean squared distance
EARLY_EXAGGERATION, EARLY_ITERATIONS, LATE_ITERATIONS = 12, 150, 350
MOMENTUM = 0.8
MAX_STEP = 5
INITIAL_SCALE = 1e-4
POWER_ITERATIONS = 10
# With more points, each iteration estimates the repulsion from a sample, so its cost is linear.
MAX_REPELLING_POINTS = 4096
CHUNK_POINTS = 512


def find_neighbors(
    vectors: np.ndarray, thread_count: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of each vector's nearest others, and their squared Euclidean distances.

    The search is by inner product: |a - b|^2 = |a|^2 - 2 * dot([a, 1], [b, -|b|^2 / 2]).
    """
    count, centered = len(vectors), vectors - vectors.mean(axis=0)
    squared_norms = (centered**2).sum(axis=1, keepdims=True)
    rows = copy_padded(np.hstack([centered, -squared_norms / 2]))
    ids, scores = search_inner_product(
        np.hstack([centered, np.ones_like(squared_norms)]),
        min(NEIGHBOR_COUNT + 1, count),
        count,
        lambda workspace, chunk: knn.update_top_k(workspace, rows[chunk], chunk.start),
        thread_count,
    )
    # Among duplicates, a vector need not be first in its own list.
    order = np.argsort(ids == np.arange(count)[:, None], axis=1, kind="stable")[:, :-1]
    distances = squared_norms - 2 * np.take_along_axis(scores, order, axis=1)
    return np.take_along_axis(ids, order, axis=1), distances.clip(0)


def compute_conditional_probabilities(distances: np.ndarray, perplexity: float) -> np.ndarray:
    """Return softmax(-precision * distances), where each row has `perplexity`."""
    distances = distances - distances.min(axis=1, keepdims=True)
    distances /= distances.mean(axis=1, keepdims=True).clip(1e-30)
    log_precisions = np.zeros((len(distances), 1), np.float32)
    for step in range(1, BISECTION_STEPS + 1):
        energies = distances * np.exp(log_precisions)
        probabilities = np.exp(-energies)
        probabilities /= (totals := probabilities.sum(axis=1, keepdims=True))
        entropies = np.log(totals) + (probabilities * energies).sum(axis=1, keepdims=True)
        log_precisions += np.sign(entropies - np.log(perplexity)) * LOG_PRECISION_RANGE / 2**step
    return probabilities


def _compute_affinities(neighbor_ids: np.ndarray, distances: np.ndarray) -> CsrMatrix:
    count, neighbor_count = neighbor_ids.shape
    conditional = compute_conditional_probabilities(distances, max(neighbor_count / 3, 1)).ravel()
    rows, columns = np.arange(count).repeat(neighbor_count), neighbor_ids.ravel().astype(np.int64)
    keys, inverse = np.unique([rows * count + columns, columns * count + rows], return_inverse=True)
    values = np.bincount(inverse.ravel(), np.tile(conditional, 2)) / (2 * count)
    offsets = keys.searchsorted(np.arange(count + 1) * count)
    return CsrMatrix(offsets, (keys % count).astype(np.int32), values.astype(np.float32), count)


def _initialize_points(vectors: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the first two principal components, with noise that separates duplicates."""
    centered = vectors - vectors.mean(axis=0)
    points = rng.standard_normal((2, len(vectors)), np.float32)
    for _ in range(POWER_ITERATIONS):  # einsum, because BLAS rounds differently by thread count
        axes = np.einsum("kn,nd->dk", points, centered)
        points = np.linalg.qr(np.einsum("nd,dk->nk", centered, axes))[0].T
    points = points * np.sqrt(len(vectors)) + rng.normal(0, 0.01, points.shape)
    return np.ascontiguousarray(INITIAL_SCALE * points, np.float32)


def compute_gradient(
    points: np.ndarray,
    affinities: CsrMatrix,
    exaggeration: float,
    sample: np.ndarray,
    thread_count: int | None = None,
) -> np.ndarray:
    """Return a quarter of the KL divergence's gradient, with repulsion by the points `sample`."""
    count = points.shape[1]
    others = np.full((2, round_up_to_lanes(len(sample))), tsne.PADDING_COORDINATE, np.float32)
    others[:, : len(sample)] = points[:, sample]
    attraction, repulsion = np.empty((2, count), np.float32), np.empty((3, count), np.float32)

    def process_chunk(chunk: slice) -> None:
        entries = affinities.offsets, affinities.columns, affinities.values
        tsne.compute_attraction(points, chunk.start, *entries, attraction[:, chunk])
        tsne.compute_repulsion(points[:, chunk], others, repulsion[:, chunk])

    for_each_chunk(process_chunk, count, CHUNK_POINTS, thread_count)
    # The sampling rate cancels in the ratio. Each sampled point has the weight 1 with itself.
    total_weight = max(float(repulsion[2].sum(dtype=float)) - len(sample), 1e-6)
    return exaggeration * attraction - repulsion[:2] / total_weight


def compute_layout(
    vectors: np.ndarray,
    seed: int = 0,
    thread_count: int | None = None,
    late_exaggeration: float = 1,
) -> tuple[np.ndarray, np.ndarray]:
    """Return coordinates of shape (count, 2), and each vector's nearest others, nearest first.

    `late_exaggeration` multiplies the attraction in the second phase. Below 1, clusters expand.
    """
    if (count := len(vectors)) == 1:
        return np.zeros((1, 2), np.float32), np.empty((1, 0), np.int32)
    rng = np.random.default_rng(seed)
    neighbor_ids, distances = find_neighbors(vectors, thread_count)
    affinities = _compute_affinities(neighbor_ids, distances)
    points = _initialize_points(vectors, rng)
    velocity, gains = np.zeros_like(points), np.ones_like(points)
    schedule = [EARLY_EXAGGERATION] * EARLY_ITERATIONS + [late_exaggeration] * LATE_ITERATIONS
    permutation, sample_size = rng.permutation(count), min(count, MAX_REPELLING_POINTS)
    with Progress("Computing the layout", len(schedule)) as progress:
        for iteration, exaggeration in enumerate(schedule):
            sample = permutation.take(
                iteration * sample_size % count + np.arange(sample_size), mode="wrap"
            )
            gradient = compute_gradient(points, affinities, exaggeration, sample, thread_count)
            gains = np.where(velocity * gradient < 0, gains + 0.2, 0.8 * gains + 0.01)
            velocity = MOMENTUM * velocity - count / max(exaggeration, 1) * gains * gradient
            velocity *= MAX_STEP / np.hypot(*velocity).clip(MAX_STEP)
            points += velocity
            progress.update(iteration + 1)
    return (points - points.mean(axis=1, keepdims=True)).T, neighbor_ids
