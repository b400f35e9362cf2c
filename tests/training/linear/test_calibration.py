import numpy as np
import pytest

from ftkit.model.calibration import Calibration
from ftkit.training.linear.calibration import fit_softmax

LABEL_COUNT = 6


def sample_examples(calibration, count):
    """Return scores with a wide range of spreads, and targets drawn from their probabilities."""
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(count, LABEL_COUNT)) * np.exp(rng.uniform(0, 2.5, (count, 1)))
    probabilities = calibration.compute_probabilities(scores)
    return np.float32(scores), np.float32(rng.multinomial(1, probabilities))


def create_calibration(scale, exponent):
    return Calibration(scale, exponent, np.zeros(LABEL_COUNT, np.float32))


@pytest.mark.parametrize(("scale", "exponent"), [(0.3, 0), (1.5, -0.5), (3, -0.7)])
def test_softmax_recovers_known_parameters(scale, exponent):
    scores, targets = sample_examples(create_calibration(scale, exponent), 20_000)
    actual = fit_softmax(scores, targets, np.ones(len(scores), np.float32))
    assert actual.scale == pytest.approx(scale, rel=0.1)
    assert actual.exponent == pytest.approx(exponent, abs=0.05)


def test_a_weight_equals_repeating_the_example():
    scores, targets = sample_examples(create_calibration(1, -0.3), 300)
    counts = np.arange(300) % 4
    weighted = fit_softmax(scores, targets, np.float32(counts))
    repeated = fit_softmax(
        scores.repeat(counts, 0), targets.repeat(counts, 0), np.ones(counts.sum(), np.float32)
    )
    assert weighted[:2] == pytest.approx(repeated[:2], abs=1e-3)


@pytest.mark.parametrize("sign", [1, 0, -1], ids=["separable", "constant", "inverted"])
def test_degenerate_scores_give_a_finite_increasing_map(sign):
    targets = np.eye(LABEL_COUNT, dtype=np.float32).repeat(50, axis=0)
    actual = fit_softmax(sign * 10 * targets, targets, np.ones(len(targets), np.float32))
    assert 0 < actual.scale < np.inf
    assert -1 < actual.exponent < 1
