import numpy as np
import pytest
from linear_reference import compute_inputs, get_targets, get_weights

from ftkit.kernels.linear.rows import LABELS, WEIGHTS
from ftkit.training.linear import estimator as estimator_module
from ftkit.training.linear.estimator import LOSS_SETTINGS, LinearEstimator


@pytest.fixture(params=[True, False], ids=["dense rows", "candidates"])
def has_dense_rows(request, monkeypatch):
    if not request.param:
        monkeypatch.setattr(estimator_module, "MAX_DENSE_LABELS", 0)
        monkeypatch.setattr(estimator_module, "MAX_ROW_LABELS", 4)  # or `</s>` has every label
    return request.param


def compute_errors(scores, targets, options):
    """Return minus the gradient of the loss."""
    if options.loss == "ova":
        return np.where(targets, (2 - scores).clip(0), -scores.clip(0))
    powers = np.exp(scores - LOSS_SETTINGS[options.loss_type].margin * targets)
    return targets - targets.sum() * powers / powers.sum()


@pytest.mark.usefixtures("has_dense_rows")
@pytest.mark.parametrize("epoch_count", [0, 2])
def test_scores_equal_a_matrix_product(epoch_count, lines, create_dataset):
    _, dataset, options = create_dataset(lines)
    examples = np.arange(len(dataset), dtype=np.int32)
    estimator = LinearEstimator(dataset, examples, options)
    estimator.train(np.tile(examples, epoch_count), 0.2, 0.1, seed=0)
    expected = compute_inputs(estimator, dataset) @ get_weights(estimator, dataset)
    np.testing.assert_allclose(estimator.compute_scores(examples), expected, atol=1e-4)


@pytest.mark.parametrize("loss", ["softmax", "ova"])
@pytest.mark.parametrize("example", [3, 7], ids=["one label", "two labels"])
def test_one_step_equals_adagrad(example, loss, has_dense_rows, lines, create_dataset):
    """Without character n-grams, no two terms of an example share a row."""
    _, dataset, options = create_dataset(lines, loss=loss, maxn=0, classWeight="balanced")
    estimator = LinearEstimator(dataset, np.arange(len(dataset), dtype=np.int32), options)
    before, inputs = get_weights(estimator, dataset), compute_inputs(estimator, dataset)[example]
    has_slot = before != 0
    has_slot[estimator.dense_features] = True
    errors = compute_errors(inputs @ before, get_targets(dataset)[example], options)
    errors *= dataset.example_weights[example]
    is_candidate = has_slot[inputs > 0].any(axis=0) | has_dense_rows
    assert is_candidate.all() == has_dense_rows
    squared_error = (errors[is_candidate] ** 2).sum() + errors[~is_candidate].sum() ** 2
    accumulators = LOSS_SETTINGS[options.loss_type].initial_accumulator
    accumulators += estimator.energies * inputs**2 * squared_error
    expected = 0.7 * np.outer(estimator.energies * inputs / np.sqrt(accumulators), errors)

    estimator.train(np.array([example], np.int32), 0.7, 0.7, seed=0)
    assert np.abs(expected).max() > 1e-3
    actual = get_weights(estimator, dataset) - before
    np.testing.assert_allclose(actual, expected * has_slot, rtol=1e-3, atol=1e-5)


def test_dropout_omits_its_fraction_of_the_terms(create_dataset):
    lines = [f"__label__{i} " + " ".join(f"w{i}x{j}" for j in range(2000)) for i in range(2)]
    _, dataset, options = create_dataset(lines, maxn=0, wordNgrams=1, minCount=1, dropout=0.3)
    estimator = LinearEstimator(dataset, np.arange(2, dtype=np.int32), options)
    estimator.rows.dense[:] = estimator.rows.records[:, WEIGHTS:LABELS] = 0
    estimator.train(np.zeros(1, np.int32), 1, 1, seed=0)
    assert get_weights(estimator, dataset).any(axis=1).sum() == pytest.approx(1400, abs=80)
