"""Budgets, options, and shrinking classifiers."""

import numpy as np
import pytest

import ftkit
from ftkit import formats
from ftkit.compression import classifiers, shrink
from ftkit.compression.comparison import compare_predictions
from ftkit.errors import ModelError, OptionError


@pytest.mark.parametrize("format", ["ftkit", "fasttext"])
@pytest.mark.parametrize("kind", ["vectors", "classifier"])
def test_each_budget_is_met_and_a_larger_one_scores_higher(
    kind, format, request, data_directory, tmp_path
):
    model, scores = request.getfixturevalue(kind), []
    for budget in 9_000, 40_000, 500_000:
        small = model.shrink(budget=budget, format=format, verbose=0)
        small.save_model(tmp_path / "small", format)
        assert (tmp_path / "small").stat().st_size <= budget
        if kind == "classifier":
            scores.append(small.test(data_directory / "test.txt")[1])
        else:
            scores.append(ftkit.compare(model, small)["unseen"]["cosine"])
    assert np.diff(scores).min() >= -0.01
    assert scores[-1] > 0.97


@pytest.mark.parametrize("format", ["ftkit", "fasttext"])
@pytest.mark.parametrize("kind", ["vectors", "classifier"])
def test_an_impossible_budget_is_refused(kind, format, request):
    with pytest.raises(OptionError, match="raise -budget"):
        request.getfixturevalue(kind).shrink(budget=100, format=format, verbose=0)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"budgett": "1k"}, TypeError, "did you mean budget"),
        ({"lr": 3}, TypeError, "'lr'"),
        ({"size": "20MB"}, OptionError, "-budget 20MB"),
        ({"vocab": -1}, OptionError, "at least 0"),
        ({"dim": 25}, OptionError, "model's own 24"),
        ({"precision": "int4"}, OptionError, "one of"),
        ({"precision": "int8", "format": "fasttext"}, OptionError, "no int8"),
        ({"validation": ["__label__a x"]}, OptionError, "for classifiers"),
    ],
)
def test_invalid_options_are_refused(options, error, message, vectors):
    with pytest.raises(error, match=message):
        vectors.shrink(**options)


def test_fasttext_format_is_refused_for_a_normalized_model():
    lines = ["__label__a x", "__label__b y"]
    model = ftkit.train_supervised(lines, architecture="embedding", normalize="lower", verbose=0)
    with pytest.raises(ModelError, match="-prenormalized"):
        model.shrink(format="fasttext")


@pytest.mark.parametrize(("loss", "dim"), [("softmax", 3), ("hs", 3), ("ova", 4)])
def test_projecting_a_classifier_changes_no_probability(loss, dim, data_directory, texts):
    options = dict(architecture="embedding", loss=loss, wordNgrams=2, epoch=3, verbose=0)
    model = ftkit.train_supervised(data_directory / "train.txt", **options)
    small = model.shrink(verbose=0)
    assert small.dim == dim
    np.testing.assert_allclose(small.predict_proba(texts), model.predict_proba(texts), atol=1e-5)


def test_validation_selects_the_most_accurate_candidate(classifier, data_directory, monkeypatch):
    monkeypatch.setattr(classifiers, "FREQUENCY_EXPONENTS", (-8.0, 0.5))  # the rarest rows first
    options = dict(budget="3kB", precision="float16", verbose=0)
    first_candidate = classifier.shrink(**options)
    selected = classifier.shrink(validation=data_directory / "test.txt", **options)
    assert (
        selected.test(data_directory / "test.txt")[1]
        > first_candidate.test(data_directory / "test.txt")[1] + 0.2
    )


def test_agreement_is_1_for_a_lossless_result(classifier):
    report = compare_predictions(classifier.weights, classifier.shrink(verbose=0).weights)
    assert report["agreement"]["fraction"] == 1


def test_agreement_follows_the_loss_of_accuracy(classifier, data_directory):
    small = classifier.shrink(vocab=3, size=3, verbose=0)
    agreement = compare_predictions(classifier.weights, small.weights)["agreement"]["fraction"]
    assert agreement < 0.8
    assert agreement == pytest.approx(small.test(data_directory / "test.txt")[1], abs=0.2)


def test_the_method_reports_its_loss(classifier, capsys):
    classifier.shrink(budget="8kB")
    assert "same label" in capsys.readouterr().err


def test_a_model_one_byte_over_the_budget_is_built_again(classifier):
    fitting, oversized = (classifier.shrink(size=size, verbose=0).weights for size in (10, 20))
    candidates, budget = iter([oversized, fitting]), formats.compute_size(oversized, "ftkit") - 1
    assert shrink._build_within_budget(lambda _: next(candidates), budget, "ftkit") is fitting
