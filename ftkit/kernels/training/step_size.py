"""Step sizes: AdaGrad, and the clipping that keeps summed and concurrent updates stable."""

import math

from ftkit.kernels.native import inline
from ftkit.kernels.native.primitives import (
    Vector,
    lane_max,
    lane_sum,
    load,
    mask_greater,
    maximum,
    popcount,
    store,
)
from ftkit.kernels.training.minibatch import EPSILON, Minibatch, OutputLayer, sample_uniform
from ftkit.kernels.vector_ops import dot, fill, set_scaled

STABILITY_BOUND = 2.0  # gradient descent is stable while step size * curvature is below this
MAX_CONCURRENT_WRITERS = 16  # minibatches that update one output row, in expectation


@inline
def get_row_step_size(
    output: OutputLayer, row: int, learning_rate: float, squared_gradient_norm: float
) -> float:
    """Return an output row's step size. AdaGrad (Duchi et al., 2011) adds `squared_gradient_norm`
    to the row's accumulator, and divides by its square root."""
    if len(output.adagrad_accumulator) == 0:
        return learning_rate * output.lr_multiplier
    output.adagrad_accumulator[row] += squared_gradient_norm
    return learning_rate * output.lr_multiplier / math.sqrt(output.adagrad_accumulator[row])


@inline
def _clip_step_size(
    step_size: float, errors: Vector, curvature: Vector, squared_norms: Vector, contention: float
) -> float:
    """Clip an output row's step size to the stability bound `step_size * L <= 2`.

    L = sum_i curvature_i * |hidden_i|^2 bounds the largest eigenvalue of the row's Hessian. The
    bound is raised to the largest single term, so one example alone is never clipped.
    `contention` is the expected number of concurrent minibatches that update the row.
    """
    scaled_curvature = curvature * squared_norms * step_size
    if lane_sum(scaled_curvature) > STABILITY_BOUND:
        step_size *= max(STABILITY_BOUND, lane_max(scaled_curvature)) / lane_sum(scaled_curvature)
    if contention <= 2:
        return step_size
    # Concurrent steps add up and can leave the sigmoid's saturated range, where p(1 - p) is
    # near 0, so the curvature is bounded below by |error| / 2.
    curvature = maximum(curvature, maximum(errors, 0 - errors) * 0.5)
    concurrent_curvature = (contention - 1) * lane_sum(curvature * squared_norms)
    return min(step_size, STABILITY_BOUND / (concurrent_curvature + EPSILON))


@inline
def scale_errors(batch: Minibatch, learning_rate: float) -> None:
    """Multiply each active row's errors by its step size.

    A contended row stays active with probability 1 / update_interval and is scaled by
    update_interval, so that cores do not serialize on its cache lines.
    """
    output, squared_norms, curvature = batch.output, load(batch.squared_norms, 0), batch.curvature
    uniform_sample, kept_count = sample_uniform(batch, 1), 0
    for index in range(batch.active_count):
        row, errors = batch.active_rows[index], load(batch.errors[index], 0)
        contention = output.row_contention[row] if len(output.row_contention) else 1.0
        update_interval = max(contention * (1 / MAX_CONCURRENT_WRITERS), 1)
        if uniform_sample * update_interval < 1:
            squared_gradient_norm = update_interval * lane_sum(errors * errors * squared_norms)
            step_size = get_row_step_size(output, row, learning_rate, squared_gradient_norm)
            step_size = _clip_step_size(
                step_size, errors, load(curvature[index], 0), squared_norms, contention
            )
            batch.active_rows[kept_count] = row
            batch.lane_masks[kept_count] = batch.lane_masks[index]
            store(batch.errors[kept_count], 0, errors * (step_size * update_interval))
            kept_count += 1
    batch.active_count = kept_count


@inline
def clip_example_steps(batch: Minibatch, learning_rate: float) -> None:
    """Scale down each example whose first-order loss decrease, `learning_rate * input_step_scale *
    |gradient|^2`, exceeds the limit of `Minibatch`: such a step overshoots and then diverges.

    Both layers are scaled, since otherwise the unclipped layer grows and the clipped one stalls.
    Unshared rows have been updated already.
    """
    fill(batch.scratch, 0)
    for lane in range(batch.size):
        batch.scratch[lane] = dot(batch.gradient[lane], batch.gradient[lane])
    decreases = load(batch.scratch, 0) * load(batch.input_step_scales, 0) * learning_rate
    limits = load(batch.squared_errors, 0) * batch.max_decrease_per_error + (
        batch.max_loss_decrease + EPSILON
    )
    batch.step_count += batch.size
    batch.clipped_step_count += popcount(mask_greater(decreases, limits * 4))
    if not mask_greater(decreases, limits):
        return
    scales = limits / maximum(decreases, limits)
    store(batch.scratch, 0, scales)
    for lane in range(batch.size):
        set_scaled(batch.gradient[lane], batch.gradient[lane], batch.scratch[lane])
    for index in range(batch.active_count):
        store(batch.errors[index], 0, load(batch.errors[index], 0) * scales)
