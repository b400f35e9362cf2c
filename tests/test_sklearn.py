import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from support import generate_examples

from ftkit.sklearn import FastTextClassifier, FastTextRegressor, FastTextVectorizer

TOPICS, TEXTS = zip(*generate_examples(400, seed=1), strict=True)


def test_classifier_works_in_a_grid_search():
    pipeline = make_pipeline(FastTextClassifier())
    search = GridSearchCV(pipeline, {"fasttextclassifier__wordNgrams": [1, 2]}, cv=2)
    assert search.fit(TEXTS, TOPICS).best_score_ > 0.9


@pytest.mark.parametrize("options", [{}, {"dim": 8}])
def test_classifier_can_be_pickled(options):
    classifier = FastTextClassifier(**options).fit(TEXTS, TOPICS)
    assert pickle.loads(pickle.dumps(classifier)).predict(["whale __label__0"]) == ["sea"]


@pytest.mark.parametrize("is_sea_class", [False, True])
def test_probability_columns_follow_classes(is_sea_class):
    y = [(topic == "sea") == is_sea_class for topic in TOPICS]
    classifier = FastTextClassifier().fit(pd.Series(TEXTS), y)
    assert classifier.predict_proba(["whale tide"])[0, int(is_sea_class)] > 0.8


def test_probabilities_follow_sample_weight():
    texts, y = ["ripe pear", "ripe pear", "salty tide", "salty tide"] * 100, [0, 1] * 200
    classifier = FastTextClassifier().fit(texts, y, sample_weight=[9, 1, 0, 1] * 100)
    actual = classifier.predict_proba(["ripe pear", "salty tide"])[:, 0]
    np.testing.assert_allclose(actual, [0.9, 0], atol=0.07)


@pytest.mark.parametrize(
    ("weights", "message"),
    [([1, -1], r"sample_weight\[1\]: the weight -1 is below 0"), ([1], "inconsistent numbers")],
)
def test_invalid_sample_weight_is_rejected(weights, message):
    with pytest.raises(ValueError, match=message):
        FastTextClassifier().fit(["pear", "tide"], [0, 1], sample_weight=weights)


@pytest.mark.parametrize("convert", [np.array, list, csr_array, pd.DataFrame])
def test_multi_label_targets_are_reproduced(convert):
    texts = ["ripe pear", "salty tide", "pear tide", "dry sand"]
    y = [[1, 0, 0], [0, 0, 1], [1, 0, 1], [0, 0, 0]]
    classifier = FastTextClassifier().fit(texts * 20, convert(y * 20))
    assert classifier.predict(texts).tolist() == y
    np.testing.assert_allclose(classifier.predict_proba(texts), y, atol=0.2)


def test_lists_of_labels_are_rejected_with_the_conversion():
    with pytest.raises(ValueError, match="MultiLabelBinarizer"):
        FastTextClassifier().fit(["pear", "pear tide"], [["fruit"], ["fruit", "sea"]])


def test_regressor_works_in_a_grid_search():
    y = [10 + 5 * (topic == "sea") for topic in TOPICS]
    search = GridSearchCV(FastTextRegressor(), {"wordNgrams": [1, 2]}, cv=2)
    assert search.fit(TEXTS, y).best_score_ > 0.8


def test_misspelled_option_is_rejected():
    with pytest.raises(TypeError, match="did you mean bucket"):
        FastTextClassifier(options={"buckets": 10}).fit(TEXTS, TOPICS)


@pytest.mark.parametrize("is_pretrained", [False, True])
def test_vectorizer_gives_separable_features(is_pretrained, vectors_path):
    pretrained = vectors_path if is_pretrained else None
    vectorizer = FastTextVectorizer(pretrained, dim=16, epoch=40, options={"t": 1})
    pipeline = make_pipeline(vectorizer, LogisticRegression()).fit(TEXTS, TOPICS)
    assert pipeline.score(TEXTS, TOPICS) > 0.9


def test_multi_label_predictions_use_the_fitted_thresholds():
    """A class with the probability 0.4 is below 0.5, but predicting it maximizes F1."""
    texts = ["ripe pear"] * 5 + ["salty tide"] * 5
    y = [[1, 1, 0]] * 2 + [[1, 0, 0]] * 3 + [[0, 0, 1]] * 2 + [[0, 0, 0]] * 3
    classifier = FastTextClassifier().fit(texts * 40, y * 40)
    assert classifier.predict_proba(["salty tide"])[0, 2] < 0.5
    assert classifier.predict(["salty tide"]).tolist() == [[0, 0, 1]]


@pytest.mark.parametrize("text", [None, float("nan")])
def test_missing_text_is_rejected_with_its_index(text):
    with pytest.raises(TypeError, match=r"X\[1\] must be a string"):
        FastTextRegressor().fit(["pear", text], [1, 2])
