"""/predict applies the decisions stored in a model, and serves regression models."""

import pytest
from http_server import query_model
from support import generate_examples

import ftkit

TEXTS = ["apple pear plum whale wave reef", "violin chord melody", "zzz qqq xxx"]


@pytest.fixture(scope="module")
def multi_label_model():
    pairs = zip(generate_examples(600, seed=1), generate_examples(600, seed=2), strict=True)
    lines = [f"__label__{a} __label__{b} {first} {second}" for (a, first), (b, second) in pairs]
    return ftkit.train_supervised(lines, verbose=0)


@pytest.fixture(scope="module")
def single_label_model(data_directory):
    return ftkit.train_supervised(data_directory / "train.txt", verbose=0)


@pytest.fixture(scope="module")
def regression_model(tmp_path_factory):
    path = tmp_path_factory.mktemp("regression") / "train.csv"
    rows = (f"{text},{len(topic)}\n" for topic, text in generate_examples(300, seed=1))
    path.write_text("text,length\n" + "".join(rows))
    return ftkit.train_supervised(path, textField="text", targetField="length", verbose=0)


def predict_singly_and_in_a_batch(model, **options):
    """Return the predictions of TEXTS from one request each, and from one request for all."""

    def predict(body):
        return query_model(model, "/predict", body | options).json["predictions"]

    return [predict({"text": text}) for text in TEXTS], predict({"texts": TEXTS})


def predict_labels(model, **options):
    return [
        [[item["label"] for item in items] for items in predictions]
        for predictions in predict_singly_and_in_a_batch(model, **options)
    ]


@pytest.mark.parametrize("options", [{}, {"k": "auto"}], ids=str)
def test_a_multi_label_model_returns_label_sets(multi_label_model, options):
    expected, _ = multi_label_model.predict(TEXTS, k="auto")
    assert sorted(expected[0]) == ["__label__fruit", "__label__sea"]
    assert predict_labels(multi_label_model, **options) == [expected] * 2


def test_k_overrides_label_sets(multi_label_model):
    expected, _ = multi_label_model.predict(TEXTS, k=1)
    assert predict_labels(multi_label_model, k=1) == [expected] * 2


def test_min_precision_abstains(single_label_model):
    expected, _ = single_label_model.predict(TEXTS, minPrecision=0.95)
    assert expected[1:] == [["__label__music"], []]
    assert predict_labels(single_label_model, minPrecision=0.95) == [expected] * 2


def test_a_conflict_with_min_precision_names_the_field(single_label_model):
    response = query_model(single_label_model, "/predict", {"text": "a", "k": 2, "minPrecision": 1})
    assert (response.status, response.json["error"]["param"]) == (422, "minPrecision")


def test_a_regression_model_returns_numbers(regression_model):
    expected = regression_model.predict(TEXTS).tolist()
    assert predict_singly_and_in_a_batch(regression_model) == (expected, expected)


def test_a_regression_model_takes_no_options(regression_model):
    response = query_model(regression_model, "/predict", {"text": "a", "k": 2})
    assert (response.status, response.json["error"]["param"]) == (422, "k")


def test_a_regression_model_explains_its_value(regression_model):
    response = query_model(regression_model, "/explain", {"text": TEXTS[1]})
    assert response.json["score"] == regression_model.predict(TEXTS[1])
