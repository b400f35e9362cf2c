"""Example weights and soft labels, from a table to the trained model."""

import csv
import json

import numpy as np
import pytest

import ftkit
from ftkit.errors import FtkitError
from ftkit.options import make_options
from ftkit.text import sources
from ftkit.training.dataset import read_training_data
from ftkit.training.linear.dataset import build_dataset

FIELDS = {"textField": "text", "labelField": "label", "thread": 1, "verbose": 0}
# The same text has both labels equally often, so only the weights can decide.
CONFLICTING = [
    ("ripe pear", "a", 9),
    ("ripe pear", "b", 1),
    ("salty tide", "a", 1),
    ("salty tide", "b", 9),
]
SOFT = [("ripe pear", {"a": 0.7, "b c": 0.2, "d": 0.1}), ("salty tide", {"a": 0.1, "b c": 0.9})]


def write_table(path, rows):
    records = [dict(zip(["text", "label", "weight"], row, strict=False)) for row in rows]
    if path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(record) + "\n" for record in records))
        return path
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([records[0], *rows])
    return path


def get_probability(model, text, label):
    return model.predict_proba([text])[0, model.get_label_id(f"__label__{label}")]


@pytest.mark.parametrize("options", [{}, {"validation": 0.25}, {"classWeight": "balanced"}])
def test_probabilities_follow_weights(tmp_path, options):
    skipped = [("", "a", 5), ("no label", "", 5), ("", "", 5), ("a </s> b", "a", 1)]
    path = write_table(tmp_path / "train.csv", skipped + CONFLICTING * 100)
    with pytest.warns(match="skipped"):
        model = ftkit.train_supervised(path, weightField="weight", **FIELDS, **options)
    assert get_probability(model, "ripe pear", "a") == pytest.approx(0.9, abs=0.06)
    assert get_probability(model, "salty tide", "a") == pytest.approx(0.1, abs=0.06)


def test_continued_training_follows_weights(tmp_path):
    initial = write_table(tmp_path / "old.csv", [("dry sand", "a"), ("wet clay", "b")] * 20)
    ftkit.train_supervised(initial, **FIELDS).save_model(tmp_path / "old.bin")
    path = write_table(tmp_path / "train.csv", CONFLICTING * 100)
    options = {"weightField": "weight", "continueFrom": tmp_path / "old.bin", **FIELDS}
    assert get_probability(ftkit.train_supervised(path, **options), "ripe pear", "a") > 0.75


def test_scale_of_weights_has_no_effect(tmp_path):
    probabilities = []
    for scale in 1e-60, 1e60:
        rows = [(text, label, weight * scale) for text, label, weight in CONFLICTING * 10]
        path = write_table(tmp_path / "train.csv", rows)
        model = ftkit.train_supervised(path, weightField="weight", **FIELDS)
        probabilities.append(model.predict_proba(["ripe pear"]))
    np.testing.assert_allclose(*probabilities, atol=1e-4)


def test_evaluation_needs_no_weight_field(tmp_path):
    train = write_table(tmp_path / "train.csv", CONFLICTING * 10)
    test = write_table(tmp_path / "test.csv", [("ripe pear", "a")])
    model = ftkit.train_supervised(train, weightField="weight", validation=test, **FIELDS)
    assert model.test(test, textField="text", labelField="label") == (1, 1, 1)


@pytest.mark.parametrize(
    ("weight", "message"),
    [
        ("-2", "-2 is below 0"),
        ("", "is empty"),
        ("nan", "'nan' is not a number"),
        ("1,5", "'1,5' has a comma"),
    ],
)
def test_invalid_weight_is_located(tmp_path, weight, message):
    path = write_table(tmp_path / "train.csv", [*CONFLICTING, ("pear", "a", weight)])
    with pytest.raises(FtkitError, match=f"train.csv, line 6: the weight {message}"):
        ftkit.train_supervised(path, weightField="weight", **FIELDS)


def test_all_zero_weights_are_rejected(tmp_path):
    path = write_table(tmp_path / "train.csv", [("pear", "a", 0), ("tide", "b", 0)])
    with pytest.raises(FtkitError, match="every example has the weight 0"):
        ftkit.train_supervised(path, weightField="weight", **FIELDS)


def test_embedding_architecture_rejects_weights(tmp_path):
    path = write_table(tmp_path / "train.csv", CONFLICTING)
    with pytest.raises(FtkitError, match="need the linear architecture"):
        ftkit.train_supervised(path, weightField="weight", lr=0.5, **FIELDS)


def test_checkpoint_rejects_changed_weights(tmp_path):
    options = {"weightField": "weight", "checkpoint": tmp_path / "state", **FIELDS}
    path = write_table(tmp_path / "train.csv", CONFLICTING)
    ftkit.train_supervised(path, checkpointEvery=1e-9, epoch=1, **options)
    ftkit.train_supervised(path, resume=True, epoch=1, **options)
    write_table(path, [(text, label, 1) for text, label, _ in CONFLICTING])
    with pytest.raises(FtkitError, match="a different -input text"):
        ftkit.train_supervised(path, resume=True, epoch=1, **options)


def test_soft_labels_are_learned(tmp_path):
    model = ftkit.train_supervised(write_table(tmp_path / "train.jsonl", SOFT * 100), **FIELDS)
    for text, expected in SOFT:
        actual = {label: get_probability(model, text, label) for label in expected}
        assert actual == pytest.approx(expected, abs=0.06)


def test_independent_soft_labels_select_one_vs_all(tmp_path):
    rows = [("ripe pear", {"a": 0.9, "b": 0.8}), ("salty tide", {"a": 0.1, "b": 0.3})]
    model = ftkit.train_supervised(write_table(tmp_path / "train.jsonl", rows * 100), **FIELDS)
    for text, expected in rows:
        actual = {label: get_probability(model, text, label) for label in expected}
        assert actual == pytest.approx(expected, abs=0.06)


@pytest.mark.parametrize("form", ["json", "repr", "struct", "map"])
def test_soft_labels_are_the_same_in_every_format(tmp_path, form):
    rows = SOFT * 10
    expected = ftkit.train_supervised(write_table(tmp_path / "train.jsonl", rows), **FIELDS)
    if form in ("json", "repr"):
        serialize = json.dumps if form == "json" else repr
        path = write_table(tmp_path / "train.csv", [(text, serialize(p)) for text, p in rows])
    else:
        arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
        texts, mappings = zip(*rows, strict=True)
        map_type = arrow.map_(arrow.string(), arrow.float64()) if form == "map" else None
        table = arrow.table({"text": texts, "label": arrow.array(mappings, map_type)})
        parquet.write_table(table, path := tmp_path / "train.parquet")
    actual = ftkit.train_supervised(path, **FIELDS)
    np.testing.assert_array_equal(*(m.predict_proba(["pear", "tide"]) for m in (actual, expected)))


def test_soft_and_hard_labels_mix_across_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "CHUNK_BYTES", 1000)
    path = write_table(tmp_path / "train.jsonl", [("dry sand", "d")] * 100 + SOFT * 100)
    model = ftkit.train_supervised(path, **FIELDS)
    assert get_probability(model, "dry sand", "d") > 0.9
    assert get_probability(model, "ripe pear", "a") == pytest.approx(0.7, abs=0.1)


def test_top_soft_label_is_gold(tmp_path):
    path = write_table(tmp_path / "train.jsonl", SOFT * 10)
    model = ftkit.train_supervised(path, **FIELDS)
    assert model.test(path, textField="text", labelField="label") == (20, 1, 1)


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ('{"a": 70}', ", label 'a': the probability 70 is above 1"),
        ('{"a": -0.1}', ", label 'a': the probability -0.1 is below 0"),
        ('{"a": "high"}', ", label 'a': the probability 'high' is not a number"),
        ('{"a": 0.5', ": the soft labels .* are not a valid JSON object"),
    ],
)
def test_invalid_soft_label_is_located(tmp_path, cell, message):
    path = write_table(tmp_path / "train.csv", [("tide", "b"), ("pear", cell)])
    with pytest.raises(FtkitError, match=f"train.csv, line 3{message}"):
        ftkit.train_supervised(path, **FIELDS)


@pytest.mark.parametrize("options", [{}, {"classWeight": "balanced"}])
def test_label_with_only_zero_weights_is_not_predicted(tmp_path, options):
    rows = [("ripe pear", "a", 1), ("salty tide", "b", 1), ("dry sand", "sand", 0)] * 20
    path = write_table(tmp_path / "train.csv", rows)
    model = ftkit.train_supervised(path, weightField="weight", **FIELDS, **options)
    assert get_probability(model, "sand", "sand") < 0.05


@pytest.mark.parametrize(("loss", "expected_ratio"), [("softmax", 9), ("ova", 3)])
def test_balancing_uses_square_roots_for_one_vs_all(loss, expected_ratio):
    options = make_options("supervised", loss=loss, classWeight="balanced", verbose=0)
    data = read_training_data(["__label__a pear"] * 9 + ["__label__b tide"], options)
    weights = build_dataset(data.examples, data.resolve_options(data.options)).example_weights
    assert weights[9] / weights[0] == pytest.approx(expected_ratio)
