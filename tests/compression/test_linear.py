"""Shrinking and quantizing linear classifiers."""

import pickle

import numpy as np
import pytest

import ftkit
from ftkit import formats
from ftkit.errors import ModelError, OptionError


def get_size(model):
    return formats.compute_size(model.weights, "ftkit")


def test_each_budget_is_mostly_used_and_keeps_the_accuracy(linear, data_directory):
    for budget in 8_000, 15_000, 30_000:
        small = linear.shrink(budget=budget, verbose=0)
        assert 0.8 * budget < get_size(small) <= budget
        assert small.test(data_directory / "test.txt")[1] > 0.97


def test_an_impossible_budget_is_refused(linear):
    with pytest.raises(OptionError, match="raise -budget"):
        linear.shrink(budget=100, verbose=0)


def test_no_options_give_a_smaller_file_with_close_probabilities(linear, texts):
    small = linear.shrink(verbose=0)
    assert get_size(small) < 0.8 * get_size(linear)
    np.testing.assert_allclose(small.predict_proba(texts), linear.predict_proba(texts), atol=0.05)


def test_pruning_keeps_the_scale_of_the_scores(linear, texts):
    small = linear.shrink(budget=6_500, verbose=0)
    old, new = (model.embedder.embed_texts(texts[:40]).max(axis=1) for model in (linear, small))
    assert new.mean() == pytest.approx(old.mean(), rel=0.15)


@pytest.mark.parametrize("budget", [None, "1MB"])
def test_vocab_and_size_limit_the_rows(linear, budget):
    small = linear.shrink(vocab=20, size=50, budget=budget, verbose=0)
    assert small.words == linear.words[:20]
    assert len(small.weights.ngram_rows) == 50


def test_a_model_without_rows_predicts(linear):
    small = linear.shrink(vocab=0, size=0, verbose=0)
    assert small.words == ["</s>"]
    assert small.predict_proba(["apple"]).sum() == pytest.approx(1, abs=1e-3)


def test_validation_is_reported(linear, data_directory, capsys):
    linear.shrink(budget="8kB", validation=data_directory / "test.txt")
    assert "P@1 after" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"dim": 2}, OptionError, "-architecture embedding"),
        ({"method": "avg"}, OptionError, "-method select"),
        ({"format": "fasttext"}, ModelError, "train with -format fasttext"),
    ],
)
def test_inapplicable_options_are_refused(options, error, message, linear):
    with pytest.raises(error, match=message):
        linear.shrink(**options)


def test_precision_is_ignored_with_a_warning(linear):
    with pytest.warns(ftkit.FtkitWarning, match="-precision pq is ignored"):
        assert linear.shrink(precision="pq", verbose=0).is_quantized()


def test_is_quantized_only_after_quantize(linear):
    assert not linear.is_quantized()
    assert not pickle.loads(pickle.dumps(linear)).is_quantized()
    linear.quantize(verbose=0)
    assert linear.is_quantized()
    assert pickle.loads(pickle.dumps(linear)).is_quantized()


def test_quantizing_a_tiny_model_does_not_enlarge_it():
    model = ftkit.train_supervised(["__label__a x", "__label__b y"], verbose=0)
    size = get_size(model)
    model.quantize(verbose=0)
    assert get_size(model) <= size
    assert model.predict("y")[0] == ("__label__b",)


def test_cutoff_is_the_row_count(linear, data_directory):
    linear.quantize(cutoff=300, verbose=0)
    assert len(linear.words) + len(linear.weights.ngram_rows) == 300
    assert linear.test(data_directory / "test.txt")[1] > 0.97
