import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import f1_score, precision_score, recall_score
from sklearn.preprocessing import MultiLabelBinarizer
from support import TOPICS, generate_examples

import ftkit
from ftkit.evaluation.metrics import Scores

VERSION_1 = Path(__file__).parents[1] / "stored" / "v1"
SEA_TEXT = "whale wave tide"


@pytest.mark.parametrize(("k", "threshold"), [(1, 0.0), (2, 0.0), (-1, 0.01), (1, 0.99)])
def test_multi_label_metrics_match_scikit_learn(k, threshold, classifier, monkeypatch):
    monkeypatch.setattr("ftkit.model.classifier.CHUNK_PREDICTIONS", 64)
    rng, (topics, texts) = np.random.default_rng(0), zip(*generate_examples(150, 5), strict=True)
    gold = [[f"__label__{name}" for name in (t, rng.choice([*TOPICS, "new"]))] for t in topics]
    lines = [" ".join([*labels, text]) for labels, text in zip(gold, texts, strict=True)]
    with pytest.warns(UserWarning, match="not in the model"):
        scores = classifier.scores(lines, k, threshold)
    binarizer = MultiLabelBinarizer().fit(gold)
    predicted, _ = classifier.predict(list(texts), k, threshold)
    matrices = binarizer.transform(gold), binarizer.transform(predicted)
    expected = [
        score(*matrices, average="micro") for score in (precision_score, recall_score, f1_score)
    ]
    assert [scores.precision, scores.recall, scores.f1] == pytest.approx(expected)
    assert scores.macro_f1 == pytest.approx(f1_score(*matrices, average="macro"))


def test_line_with_several_gold_labels_is_not_a_confusion_if_one_is_predicted(classifier):
    scores = classifier.scores([" ".join([*classifier.labels, SEA_TEXT])])
    assert scores.confusion_counts == {("__label__sea", "__label__sea"): 1}


def test_line_without_a_prediction_does_not_match_the_previous_lines_label(classifier):
    scores = classifier.scores([f"{classifier.labels[-1]} zzz"] * 2, threshold=1.0)
    assert scores.true_positives.total() == 0


def test_confusions_are_sorted_by_count():
    scores = Scores([], confusion_counts={("a", "a"): 9, ("a", "b"): 1, ("b", "a"): 2})
    assert scores.get_top_confusions(5) == [("b", "a", 2), ("a", "b", 1)]


def test_blank_lines_are_not_counted_as_unlabeled(classifier):
    with pytest.warns(UserWarning, match="skipped 1 of 2 lines"):
        classifier.scores([f"__label__sea {SEA_TEXT}", "", " \t", "two words"])


def test_lines_without_labels_are_an_error(classifier):
    with pytest.raises(ftkit.FtkitError, match="none of the 2 lines"):
        classifier.scores(["a", "b"])


def test_version_1_pickle_has_the_current_fields():
    scores = pickle.loads((VERSION_1 / "scores.pickle").read_bytes())
    assert vars(scores).keys() == vars(Scores([])).keys()


def test_scores_and_meter_survive_pickling(classifier, data_directory):
    meter = classifier.get_meter(data_directory / "test.txt")
    copy = pickle.loads(pickle.dumps(meter))
    assert copy.scores.report() == meter.scores.report()
    np.testing.assert_array_equal(copy.precision_recall_curve(), meter.precision_recall_curve())


def test_memory_is_linear_in_the_label_count():
    lines = [f"__label__{index} w{index}" for index in range(20_000)]
    model = ftkit.train_supervised(lines, loss="hs", dim=4, epoch=1, verbose=0)
    model.predict("w0")
    tracemalloc.start()
    try:
        model.scores(lines[::10]).report()
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 1000 * len(lines)
