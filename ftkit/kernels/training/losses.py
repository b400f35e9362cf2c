"""From logits to errors (-d loss / d logit) and curvatures (d^2 loss / d logit^2)."""

import math

from ftkit.kernels.native import F32, LANES, inline, noinline
from ftkit.kernels.native.primitives import Vector, lane_max, load, maximum, splat, store
from ftkit.kernels.training.minibatch import Minibatch, add_lanes, sample_uniform
from ftkit.kernels.vector_ops import exp, sigmoid

ROW_SAMPLING_THRESHOLD = 0.01  # an output row with an |error| this large is always updated


@noinline
def _accumulate_loss(batch: Minibatch, weights: Vector, probabilities: Vector) -> None:
    """`loss_sum -= sum(weights * log(probabilities))`."""
    store(batch.scratch, 0, weights)
    store(batch.scratch, LANES, probabilities + 1e-7)
    for lane in range(batch.size):
        batch.loss_sum -= batch.scratch[lane] * math.log(batch.scratch[LANES + lane])


@inline
def compute_logistic_errors(
    batch: Minibatch, logits: F32, positive_weights: F32, total_weights: F32, curvature: F32
) -> None:
    """Overwrite one vector of `logits` with errors, and store their `curvature`.

    With p = sigmoid(logit), loss = -positive * log(p) - (total - positive) * log(1 - p), so
    error = positive - total * p and curvature = total * p * (1 - p).
    """
    probabilities = sigmoid(load(logits, 0))
    positive, total = load(positive_weights, 0), load(total_weights, 0)
    store(logits, 0, positive - total * probabilities)
    store(curvature, 0, total * probabilities * (1 - probabilities))
    if batch.track_loss:
        _accumulate_loss(batch, positive, probabilities)
        _accumulate_loss(batch, total - positive, 1 - probabilities)


@inline
def compute_softmax_errors(batch: Minibatch, target_count: int) -> None:
    """Overwrite the logits in `batch.errors` with errors, and store the curvatures.

    With p = softmax(logits), loss = -sum(target_weights * log(p)), so error = target_weights -
    example_weight * p, and the Hessian's diagonal is example_weight * p * (1 - p).
    """
    errors, curvature = batch.errors, batch.curvature
    max_logits, total = splat(-math.inf), splat(0)
    for row in range(batch.active_count):
        max_logits = maximum(load(errors[row], 0), max_logits)
    for row in range(batch.active_count):
        exponentials = exp(load(errors[row], 0) - max_logits)
        store(errors[row], 0, exponentials)
        total += exponentials
    normalizer, weights = 1 / total, load(batch.example_weights, 0)
    for i in range(target_count if batch.track_loss else 0):
        probabilities = load(errors[batch.targets[i]], 0) * normalizer
        _accumulate_loss(batch, load(batch.target_weights[i], 0), probabilities)
    for row in range(batch.active_count):
        probabilities = load(errors[row], 0) * normalizer
        store(errors[row], 0, 0 - weights * probabilities)
        store(curvature[row], 0, weights * probabilities * (1 - probabilities))
    for i in range(target_count):
        add_lanes(errors, batch.targets[i], load(batch.target_weights[i], 0))


@inline
def subsample_output_rows(batch: Minibatch) -> None:
    """Keep each row with probability p = min(max|error| / ROW_SAMPLING_THRESHOLD, 1), by
    systematic sampling, and scale it by 1 / p, so that the gradient is unbiased.

    Dropped rows skip two of the three matrix products, and are not written by every thread.
    """
    errors, curvature, kept_count = batch.errors, batch.curvature, 0
    cumulative = sample_uniform(batch, 0)
    for row in range(batch.active_count):
        row_errors = load(errors[row], 0)
        max_error = lane_max(maximum(row_errors, 0 - row_errors))
        probability = min(max_error / ROW_SAMPLING_THRESHOLD, 1)
        cumulative += probability
        if not cumulative < 1:  # also true for NaN, which must reach the divergence check
            cumulative -= 1
            batch.active_rows[kept_count] = row
            store(errors[kept_count], 0, row_errors * (1 / probability))
            store(curvature[kept_count], 0, load(curvature[row], 0) * (1 / probability))
            kept_count += 1
    batch.active_count = kept_count


@inline
def accumulate_squared_errors(batch: Minibatch) -> None:
    """`squared_errors += (errors ** 2).sum(axis=0)`."""
    total = load(batch.squared_errors, 0)
    for index in range(batch.active_count):
        errors = load(batch.errors[index], 0)
        total += errors * errors
    store(batch.squared_errors, 0, total)
