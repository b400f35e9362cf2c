"""The output layer's update against NumPy, for one thread and for many."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ftkit.kernels.matmul import accumulate_matmul
from ftkit.kernels.native import (
    I32,
    Matrix,
    allocate_aligned,
    copy_padded,
    kernel,
    round_up_to_lanes,
)
from ftkit.kernels.prefetch import EMPTY_PREFETCH_QUEUE, PrefetchQueue
from ftkit.kernels.training.minibatch import Minibatch
from ftkit.kernels.training.output_update import update_output_layer
from ftkit.options import Options
from ftkit.training.cpu.output_layer import (
    count_max_active_rows,
    create_minibatch,
    create_output_layer,
    estimate_row_contention,
)


@kernel
def run_output_update(batch: Minibatch, target_count: int, learning_rate: float) -> None:
    update_output_layer(batch, target_count, learning_rate)


@kernel
def run_banded_matmul(
    out: Matrix,
    rows: I32,
    weights: Matrix,
    source: Matrix,
    queue: PrefetchQueue,
    low: int,
    high: int,
) -> None:
    accumulate_matmul(
        out, rows[: len(out)], weights, source, rows[: len(source)], queue, (low, high)
    )


def create_layer(loss, counts, dim, target_count=16):
    """Return a zero output layer and a minibatch of 16 examples for it."""
    matrix = allocate_aligned(len(counts), round_up_to_lanes(dim))
    layer = create_output_layer(matrix, Options(loss=loss, dim=dim), counts, counts, 1)
    max_active_count = count_max_active_rows(layer, target_count)
    return layer, create_minibatch(layer, dim, 16, target_count, max_active_count)


def compute_reference_errors(loss, layer, logits, targets):
    """Return -d loss / d logits, given the weight of each (row, example) as a target."""
    sigmoid, total = 1 / (1 + np.exp(-logits)), targets.sum(axis=0)
    if loss == "softmax":
        return targets - total * np.exp(logits) / np.exp(logits).sum(axis=0)
    if loss == "ova":
        return targets - total * sigmoid
    errors = np.zeros_like(logits)
    for target, weights in enumerate(targets):
        if loss == "ns":
            errors[target] += weights * (1 - sigmoid[target])
            negative_weights = weights * layer.rejection_correction[target] * layer.negative_weight
            for row in layer.negatives[: layer.negative_count]:
                errors[row] -= (row != target) * negative_weights * sigmoid[row]
        edge = layer.parents[target] if loss == "hs" else -1
        while edge >= 0:
            errors[edge // 2] += weights * (edge % 2 - sigmoid[edge // 2])
            edge = layer.parents[len(targets) + edge // 2]
    return errors


@pytest.mark.parametrize("dim", [1, 10, 33, 100, 128, 300])
@pytest.mark.parametrize("loss", ["softmax", "ova", "ns", "hs"])
def test_one_step_matches_numpy(loss, dim):
    rng = np.random.default_rng(dim)
    layer, batch = create_layer(loss, np.arange(37, 0, -1), dim, target_count=20)
    weights, hidden = rng.normal(0, 0.2, (37, dim)), rng.normal(0, 0.2, (16, dim))
    layer.matrix[:, :dim], batch.hidden[:, :dim] = weights, hidden
    batch.targets[:], batch.target_weights[:] = rng.integers(0, 37, 20), rng.random((20, 16)) < 0.1
    batch.example_weights[:] = batch.target_weights.sum(axis=0)
    np.add.at(targets := np.zeros((37, 16)), batch.targets, batch.target_weights)
    errors = compute_reference_errors(loss, layer, weights @ hidden.T, targets)
    run_output_update(batch, 20, 0.001)
    np.testing.assert_allclose(batch.gradient[:, :dim], errors.T @ weights, atol=2e-5)
    np.testing.assert_allclose(layer.matrix[:, :dim], weights + 0.001 * errors @ hidden, atol=1e-6)
    assert not layer.matrix[:, dim:].any()


def test_positive_scales_weight_only_the_positive_outcomes():
    rng = np.random.default_rng(0)
    layer, batch = create_layer("ova", np.ones(5, int), dim=16)
    weights, hidden = rng.normal(0, 0.2, (5, 16)), rng.normal(0, 0.2, (16, 16))
    layer.matrix[:], batch.hidden[:] = weights, hidden
    layer.positive_scales = scales = np.arange(1, 6, dtype=np.float32)
    batch.targets[:], batch.target_weights[:] = rng.integers(0, 5, 16), np.eye(16)
    batch.example_weights[:] = 1
    targets, probabilities = np.eye(5)[batch.targets], 1 / (1 + np.exp(-hidden @ weights.T))
    errors = np.where(targets, scales, 1) * (targets - probabilities)
    run_output_update(batch, 16, 0.001)
    np.testing.assert_allclose(batch.gradient, errors @ weights, atol=2e-5)


def test_output_row_subsampling_is_unbiased():
    """A row is updated with probability p and scaled by 1 / p (inverse probability weighting),
    so E[update] = learning_rate * (targets - softmax(weights @ hidden.T)) @ hidden."""
    rng, learning_rate = np.random.default_rng(0), 0.1
    layer, batch = create_layer("softmax", np.ones(600, int), dim=100)
    weights, hidden = rng.normal(0, 0.2, (600, 100)), rng.normal(0, 0.2, (16, 100))
    batch.targets[:], batch.target_weights[:] = np.arange(16), np.eye(16)
    batch.example_weights[:] = 1
    updates = []
    for _ in range(300):
        layer.matrix[:, :100] = weights
        batch.hidden[:, :100] = hidden + rng.normal(0, 1e-4, hidden.shape)  # reseeds sampling
        run_output_update(batch, 16, learning_rate)
        updates.append(layer.matrix[:, :100] - weights.astype(np.float32))
    errors = compute_reference_errors("softmax", layer, weights @ hidden.T, np.eye(600, 16))
    expected = learning_rate * errors @ hidden
    assert 100 < updates[0].any(axis=1).sum() < 400
    bias = np.linalg.norm(np.mean(updates, axis=0) - expected)
    assert bias < 0.15 * np.linalg.norm(expected[16:])  # the 16 target rows are always updated


@given(st.integers(1, 20), st.integers(1, 20), st.integers(-25, 25), st.integers(0, 12))
def test_banded_matmul_matches_dense_matmul(output_count, source_count, low, width):
    rng = np.random.default_rng(width)
    offsets = np.arange(source_count) - np.arange(output_count)[:, None]
    weights = rng.normal(size=offsets.shape) * ((low <= offsets) & (offsets <= low + width))
    source = copy_padded(rng.normal(size=(source_count, 150)))
    out, rows = allocate_aligned(output_count, 160), np.arange(20, dtype=np.int32)
    run_banded_matmul(
        out, rows, weights.astype(np.float32), source, EMPTY_PREFETCH_QUEUE, low, low + width
    )
    np.testing.assert_allclose(out, weights @ source, atol=1e-5)


def simulate_stale_updates(loss, thread_count, declared_thread_count):
    """Return the largest weight and the final squared error when all threads compute their updates
    from the same weights."""
    rng, counts = np.random.default_rng(0), np.ones(4, int)
    layer, batch = create_layer(loss, counts, dim=16)
    estimate_row_contention(layer, declared_thread_count, counts * 4.0)
    batch.target_weights[:], batch.example_weights[:] = np.eye(16), 1
    centers = rng.normal(0, 0.5, (4, 16)) + 1  # the common offset gives the loss high curvature
    errors = []
    for _ in range(60):
        weights, update = layer.matrix.copy(), 0
        for _ in range(thread_count):
            batch.targets[:] = rng.integers(0, 4, 16)
            batch.hidden[:] = centers[batch.targets] + rng.normal(0, 0.5, (16, 16))
            run_output_update(batch, 16, 0.05)
            errors.append(batch.squared_errors.mean())
            update, layer.matrix[:] = update + layer.matrix - weights, weights
        layer.matrix[:] += update
    return np.abs(layer.matrix).max(), np.mean(errors[-20:])


@pytest.mark.parametrize("loss", ["softmax", "ova", "hs"])
def test_contention_clipping_keeps_concurrent_updates_stable(loss):
    serial_weight, serial_error = simulate_stale_updates(loss, 1, declared_thread_count=1)
    weight, error = simulate_stale_updates(loss, 64, declared_thread_count=64)
    unclipped_weight, _ = simulate_stale_updates(loss, 64, declared_thread_count=1)
    assert weight < 2 * serial_weight
    assert error < 2 * serial_error
    assert unclipped_weight > 10 * serial_weight
