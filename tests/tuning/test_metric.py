import random

import numpy as np
import pytest
from sklearn.metrics import f1_score, precision_recall_curve
from support import TOPICS, format_labeled_lines, generate_examples

import ftkit
from ftkit.options import make_options
from ftkit.training.early_stopping import read_held_out
from ftkit.tuning.metric import Metric

LABEL = "__label__sea"
RNG = random.Random(0)
# A third of the labels are random, so that no metric is trivially 1.
EXAMPLES = [
    (RNG.choice(list(TOPICS)) if index % 3 == 0 else topic, text)
    for index, (topic, text) in enumerate(generate_examples(200, seed=5))
]
LINES = format_labeled_lines(EXAMPLES).splitlines()
GOLD = np.array([line.split()[0] for line in LINES])


def compute_metric(classifier, name, k=1):
    options = make_options("supervised", autotuneMetric=name, autotunePredictions=k)
    chunks = read_held_out(LINES, options)
    return Metric.from_options(options).compute_score(classifier.weights, chunks)


@pytest.mark.parametrize(("name", "labels"), [("f1", None), (f"f1:{LABEL}", [LABEL])])
def test_f1_matches_scikit_learn(name, labels, classifier):
    predicted = [top_labels[0] for top_labels in classifier.predict(LINES)[0]]
    expected = f1_score(GOLD, predicted, labels=labels, average="micro")
    assert compute_metric(classifier, name) == pytest.approx(expected)


@pytest.mark.parametrize("name", ["precisionAtRecall", "recallAtPrecision"])
def test_curve_metrics_match_scikit_learn(name, classifier):
    labels, probabilities = classifier.predict(LINES, k=-1)
    scores = np.array(probabilities)[np.array(labels) == LABEL]
    precision, recall, _ = precision_recall_curve(GOLD == LABEL, scores)
    values, constraints = (precision, recall) if name[0] == "p" else (recall, precision)
    actual = compute_metric(classifier, f"{name}:60:{LABEL}", k=-1)
    assert actual == pytest.approx(values[constraints >= 0.6].max())


def test_standard_error_matches_that_of_paired_differences(classifier):
    other = ftkit.train_supervised(LINES[:100], thread=1, verbose=0)
    options = make_options("supervised")
    old, new = (np.ravel(model.predict(LINES)[0]) == GOLD for model in (classifier, other))
    block_means = (new.astype(int) - old).reshape(-1, 20).mean(axis=0)
    actual = Metric.from_options(options).estimate_standard_error(
        classifier.weights, other.weights, read_held_out(LINES, options)
    )
    assert actual > 0
    assert actual == pytest.approx(block_means.std(ddof=1) / np.sqrt(20))
