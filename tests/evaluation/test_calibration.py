import math

import numpy as np
import pytest
from sklearn.calibration import calibration_curve
from sklearn.metrics import log_loss
from support import format_labeled_lines, generate_examples

import ftkit
from ftkit.evaluation.calibration import CoverageCurve, ReliabilityDiagram, evaluate_calibration

EXAMPLES = [
    (topic if index % 3 else "sea", text)
    for index, (topic, text) in enumerate(generate_examples(120, 8))
]
LINES = format_labeled_lines(EXAMPLES).splitlines()


def evaluate_lines(model, lines):
    return evaluate_calibration(model.classifier, model.read_lines(lines))


def test_reliability_diagram_matches_scikit_learn():
    rng = np.random.default_rng(0)
    probabilities = np.append(rng.uniform(0.3, 1, 500), 1)
    is_correct = rng.random(501) < probabilities**2
    diagram = ReliabilityDiagram.from_predictions(probabilities, is_correct)
    expected = calibration_curve(is_correct, probabilities, n_bins=10, strategy="uniform")
    np.testing.assert_allclose([diagram.accuracies, diagram.mean_probabilities], expected)


def test_expected_calibration_error_weights_absolute_gaps_by_count():
    probabilities, is_correct = np.array([0.95, 0.95, 0.95, 0.25]), np.array([1, 1, 0, 1], bool)
    diagram = ReliabilityDiagram.from_predictions(probabilities, is_correct)
    assert diagram.expected_calibration_error == pytest.approx((3 * (0.95 - 2 / 3) + 0.75) / 4)


@pytest.fixture
def curve():
    probabilities = np.array([0.5, 0.9, 0.7, 0.7, 0.6])
    return CoverageCurve.from_predictions(probabilities, np.array([0, 0, 1, 1, 1], bool))


def test_coverage_curve_has_one_point_for_tied_probabilities(curve):
    expected = [[0.9, 0.7, 0.6, 0.5], [0.2, 0.6, 0.8, 1], [0, 2 / 3, 0.75, 0.6]]
    np.testing.assert_allclose(curve, expected)


@pytest.mark.parametrize(
    ("min_precision", "expected"), [(0.65, (0.6, 0.8, 0.75)), (0.75, (0.6, 0.8, 0.75)), (0.8, None)]
)
def test_max_coverage_is_at_the_lowest_sufficient_threshold(min_precision, expected, curve):
    assert curve.find_max_coverage(min_precision) == expected


@pytest.mark.parametrize("loss", ["softmax", "hs", "ova"])
def test_log_loss_matches_scikit_learn(loss, data_directory, monkeypatch):
    monkeypatch.setattr("ftkit.model.classifier.CHUNK_PREDICTIONS", 64)
    model = ftkit.train_supervised(
        data_directory / "train.txt", loss=loss, dim=8, epoch=1, verbose=0
    )
    probabilities = model.predict_proba([text for _, text in EXAMPLES])
    gold = np.array([[f"__label__{topic}"] for topic, _ in EXAMPLES]) == model.labels
    if loss == "ova":
        expected = sum(map(log_loss, gold.T, probabilities.T, strict=True))
    else:
        expected = log_loss(gold, probabilities)
    assert evaluate_lines(model, LINES).log_loss == pytest.approx(expected, rel=1e-3)


def test_full_coverage_has_the_accuracy_of_test(classifier):
    precisions = evaluate_lines(classifier, LINES).coverage_curve.precisions
    assert precisions[-1] == classifier.scores(LINES).accuracy


def test_log_loss_omits_lines_whose_labels_the_model_lacks(classifier):
    expected = evaluate_lines(classifier, LINES).log_loss
    assert evaluate_lines(classifier, [*LINES, "__label__new whale"]).log_loss == expected
    assert math.isnan(evaluate_lines(classifier, ["__label__new whale"]).log_loss)


def test_log_loss_of_several_gold_labels_is_their_mean(classifier):
    lines = ["__label__sea the whale", "__label__fruit the whale"]
    actual = evaluate_lines(classifier, [f"__label__sea {lines[1]}"]).log_loss
    assert actual == pytest.approx(evaluate_lines(classifier, lines).log_loss)
