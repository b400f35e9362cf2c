import json
import logging
import pickle
import random
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score
from support import TOPICS

import ftkit
from ftkit.errors import FtkitWarning, ModelError, ModelFileError, OptionError
from ftkit.model.decision_parameters import HeldOutPredictions
from ftkit.model.ranked import Ranked
from ftkit.training.decisions import fit_decisions
from ftkit.training.linear.calibration import fit_sigmoid

WORDS = {topic: words.split() for topic, words in TOPICS.items()}
OUT_OF_SCOPE_TEXT = "quarterly dividend forecast"


def generate_lines(count, seed, max_label_count=1):
    """Each word comes from a random topic with probability 0.4, so some lines are ambiguous."""
    rng, lines = random.Random(seed), []
    for _ in range(count):
        topics = rng.sample(list(TOPICS), rng.randint(1, max_label_count))
        sources = [t if rng.random() > 0.4 else rng.choice(list(TOPICS)) for t in topics * 4]
        words = [rng.choice(WORDS[topic]) for topic in sources]
        lines.append(" ".join([f"__label__{topic}" for topic in topics] + words))
    return lines


LINES, MULTI_LABEL_LINES = generate_lines(4000, seed=2), generate_lines(2000, 2, max_label_count=2)


def train_model(lines, **options):
    return ftkit.train_supervised(lines, thread=1, verbose=0, **options)


def compute_gold_matrix(model, lines):
    return np.array([[label in line.split() for label in model.labels] for line in lines])


@pytest.fixture(scope="module")
def model():
    return train_model(generate_lines(8000, seed=1))


@pytest.fixture(scope="module")
def multi_label_model():
    return train_model(generate_lines(4000, seed=1, max_label_count=2))


def test_auto_returns_labels_that_reach_their_thresholds(multi_label_model):
    texts, names = MULTI_LABEL_LINES[:200], multi_label_model.labels
    thresholds = multi_label_model.weights.decisions.label_thresholds
    expected = [
        [names[i] for i in np.argsort(-row, kind="stable") if row[i] >= thresholds[i]]
        for row in multi_label_model.predict_proba(texts)
    ]
    assert multi_label_model.predict(texts, k="auto")[0] == expected


@pytest.mark.parametrize("k", [1, 2])
def test_auto_has_higher_f1_than_fixed_k(multi_label_model, k):
    auto_scores = multi_label_model.scores(MULTI_LABEL_LINES, "auto")
    assert auto_scores.f1 > multi_label_model.scores(MULTI_LABEL_LINES, k).f1 + 0.03


@pytest.mark.parametrize("average", ["micro", "macro"])
def test_f1_of_label_sets_matches_scikit_learn(multi_label_model, average):
    label_sets, _ = multi_label_model.predict(MULTI_LABEL_LINES, "auto")
    predicted = compute_gold_matrix(multi_label_model, map(" ".join, label_sets))
    gold = compute_gold_matrix(multi_label_model, MULTI_LABEL_LINES)
    report = multi_label_model.scores(MULTI_LABEL_LINES, "auto").report()
    assert report[f"{average}_f1"] == pytest.approx(f1_score(gold, predicted, average=average))


@pytest.mark.parametrize("loss", ["softmax", "ova"])
def test_auto_returns_best_label_of_single_label_model(loss):
    model = train_model(LINES[:300], loss=loss)
    assert model.predict(LINES[300:400], "auto")[0] == model.predict(LINES[300:400])[0]


@pytest.mark.parametrize(
    "options", [{}, {"minPrecision": 0.95}, {"threshold": 0.8}, {"labels": ["sea", "fruit"]}]
)
def test_single_prediction_equals_batch_prediction(multi_label_model, options):
    texts = MULTI_LABEL_LINES[:30]
    single = [list(multi_label_model.predict(text, "auto", **options)[0]) for text in texts]
    assert single == multi_label_model.predict(texts, "auto", **options)[0]


@pytest.mark.parametrize("k", [1, "auto"])
def test_empty_batch_has_one_column(multi_label_model, k):
    assert multi_label_model.predict_batch([], k, minPrecision=0.9).ids.shape == (0, 1)


@pytest.mark.parametrize("min_precision", [0.93, 0.97])
def test_precision_is_near_min_precision(model, min_precision):
    _, precision, _ = model.test(LINES, minPrecision=min_precision)
    assert precision == pytest.approx(min_precision, abs=0.015)


def test_precision_of_label_sets_is_near_min_precision(multi_label_model):
    _, precision, _ = multi_label_model.test(MULTI_LABEL_LINES, "auto", minPrecision=0.95)
    assert precision == pytest.approx(0.95, abs=0.015)


def test_out_of_scope_text_is_rejected(model):
    assert model.predict(OUT_OF_SCOPE_TEXT, minPrecision=0.5)[0] == ()


def test_gold_labels_are_not_unknown_words(model):
    texts = [line.split(" ", 1)[1] for line in LINES[:300]]
    labeled_ids = model.predict_batch(LINES[:300], minPrecision=0.93).ids
    np.testing.assert_array_equal(labeled_ids, model.predict_batch(texts, minPrecision=0.93).ids)


def test_min_precision_applies_to_the_selected_labels():
    """Label 1 has the precision 0.5 in the second bin, where the overall precision is 0.96."""
    outcomes = np.array([3] * 200 + [1] * 2000 + [2] * 100 + [3] * 100, np.uint8)
    predictions = HeldOutPredictions(np.float32([2, 1]), np.uint32([200, 2400]), outcomes)
    precisions = [predictions.estimate_precisions(ids)[1] for ids in (None, np.array([1]))]
    assert precisions == pytest.approx([0.958, 0.736], abs=0.001)


def test_equal_confidences_share_a_bin():
    is_gold = np.arange(1000)[:, None] < 600
    parameters = fit_decisions(np.ones((1000, 1), np.float32), is_gold, np.zeros(1000), False)
    assert parameters.top_predictions.estimate_precisions().max() < 0.6


def test_coverage_curve_matches_predictions(model):
    points = model.scores(LINES).report()["coverage_curve"]
    scores = model.scores(LINES, minPrecision=0.95)
    assert {
        "min_precision": 0.95,
        "coverage": scores.coverage,
        "precision": scores.precision,
    } in points


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"minPrecision": 1}, "-minPrecision 1 cannot be reached: .* support at most 0.9"),
        ({"minPrecision": 98}, "-minPrecision must be at most 1"),
        ({"minPrecision": 0.9, "k": 2}, "needs a k of 1 or auto, not 2"),
        ({"k": "all"}, "-1 for all labels, or auto, not 'all'"),
    ],
)
def test_invalid_options_are_rejected(model, options, message):
    with pytest.raises(OptionError, match=message):
        model.predict("apple", **options)


def test_min_precision_needs_enough_examples():
    with pytest.raises(ModelError, match="20 held-out examples, too few"):
        train_model(LINES[:20]).predict("apple", minPrecision=0.9)


def test_auto_warns_of_too_few_examples():
    with pytest.warns(FtkitWarning, match="20 held-out examples, too few .* uses 0.5"):
        train_model(MULTI_LABEL_LINES[:20]).predict("apple", "auto")


def test_min_precision_needs_held_out_predictions(classifier):
    with pytest.raises(ModelError, match=r"has none; .* -validation"):
        classifier.predict("apple", minPrecision=0.9)


def test_auto_warns_of_missing_thresholds():
    with pytest.warns(FtkitWarning, match="no label thresholds"):
        train_model(MULTI_LABEL_LINES[:200], dim=8, loss="ova").predict("apple", "auto")


def test_validation_fits_decisions_of_embedding_model():
    model = train_model(generate_lines(6000, seed=1), dim=8, validation="0.4")
    assert model.test(LINES, minPrecision=0.95)[1] == pytest.approx(0.95, abs=0.015)


def test_decisions_survive_pickling(multi_label_model):
    expected, actual = (
        each.predict_batch(MULTI_LABEL_LINES, "auto", minPrecision=0.95)
        for each in (multi_label_model, pickle.loads(pickle.dumps(multi_label_model)))
    )
    np.testing.assert_equal(actual, expected)


def test_min_precision_survives_rounding_of_weights(model):
    _, precision, _ = model.shrink(verbose=0).test(LINES, minPrecision=0.95)
    assert precision == pytest.approx(0.95, abs=0.015)


def test_heavy_pruning_drops_held_out_predictions(model, caplog):
    with caplog.at_level(logging.INFO, "ftkit"):
        small = model.shrink(size=100)
    assert "does not support -minPrecision" in caplog.text
    with pytest.raises(ModelError, match="needs held-out predictions"):
        small.predict("apple", minPrecision=0.9)


def test_shrink_refits_held_out_predictions_to_validation(model):
    small = model.shrink(size=100, validation=generate_lines(3000, seed=3), verbose=0)
    assert small.test(LINES, minPrecision=0.95)[1] == pytest.approx(0.95, abs=0.015)


@pytest.mark.parametrize("line_count", [50, 2000])
def test_continue_keeps_thresholds_and_drops_predictions(multi_label_model, tmp_path, line_count):
    multi_label_model.save_model(path := tmp_path / "old.bin")
    continued = train_model(MULTI_LABEL_LINES[:line_count], continueFrom=path)
    assert continued.scores(generate_lines(500, 3, max_label_count=2), "auto").f1 > 0.75
    with pytest.raises(ModelError, match="needs held-out predictions"):
        continued.predict("apple", minPrecision=0.9)


@pytest.mark.filterwarnings("ignore::ftkit.FtkitWarning")
@pytest.mark.parametrize("options", [{}, {"validation": 0.2}])
def test_lines_with_skipped_labels_invalidate_held_out_predictions(options):
    rare_lines = [f"__label__rare{i} apple pear" for i in range(100)]
    model = train_model(LINES[:500] + rare_lines, minCountLabel=2, **options)
    with pytest.raises(ModelError, match="needs held-out predictions"):
        model.predict("apple", minPrecision=0.9)


@pytest.mark.parametrize(
    "fields",
    [
        {"label_thresholds": np.float32([0.5])},
        {"label_thresholds": np.float32([0.5, 0.5, 0.5, np.nan])},
        {"scope_cutoff": float("inf")},
        {"top_predictions": HeldOutPredictions(np.float32([1]), np.uint32([2]), np.uint8([1]))},
        {"top_predictions": HeldOutPredictions(np.float32([1]), np.uint32([1]), np.uint8([8]))},
    ],
)
def test_invalid_decisions_are_rejected_on_load(model, fields):
    weights = replace(model.weights, decisions=model.weights.decisions._replace(**fields))
    with pytest.raises(ModelFileError, match=r"threshold|held-out"):
        pickle.loads(pickle.dumps(type(model)(weights=weights)))


def test_probabilities_match_numpy(multi_label_model):
    texts = MULTI_LABEL_LINES[:50]
    calibration = multi_label_model.weights.linear.calibration
    scores = multi_label_model.embedder.embed_texts(texts)
    logits = calibration.slopes * scores / (1 + np.abs(scores)) + calibration.biases
    expected = 1 / (1 + np.exp(-logits))
    np.testing.assert_allclose(multi_label_model.predict_proba(texts), expected, atol=1e-5)


def test_sigmoid_is_calibrated_for_each_label():
    rng = np.random.default_rng(0)
    scores = rng.normal(0, 0.6, (50_000, 3)).astype(np.float32)
    expected = 1 / (1 + np.exp([2, 4, 3] - [7, 9, 11] * (scores / (1 + np.abs(scores)))))
    targets = (rng.random(scores.shape) < expected).astype(np.float32)
    calibration = fit_sigmoid(scores, targets, np.ones(len(scores)), np.full(3, 100))
    np.testing.assert_allclose(calibration.compute_probabilities(scores), expected, atol=0.04)


@given(st.lists(st.lists(st.integers(0, 3), min_size=3, max_size=3), min_size=1, max_size=5))
def test_ranking_of_entries_matches_ranking_of_matrix(values):
    scores = np.array(values, np.float32)
    ranked = Ranked.from_entries(len(scores), *np.nonzero(scores), scores[scores > 0])
    expected = Ranked.from_scores(scores, ranked.ids.shape[1], scores.any(axis=1), threshold=1)
    np.testing.assert_equal(ranked, expected)


@pytest.mark.parametrize(
    "options",
    [{"k": "auto"}, {"minPrecision": 0.95}, {"k": "auto", "minPrecision": 0.95, "keep": "sea"}],
)
def test_score_adds_predicted_labels(multi_label_model, tmp_path, options):
    records = score_lines(multi_label_model, tmp_path, **options)
    options = {"labels" if name == "keep" else name: value for name, value in options.items()}
    expected, _ = multi_label_model.predict(MULTI_LABEL_LINES[:200], **options)
    expected = [labels for labels in expected if labels or "labels" not in options]
    assert [record["ftkit_labels"] for record in records] == expected


def test_score_keeps_records_whose_label_set_has_the_label(multi_label_model, tmp_path):
    records = score_lines(multi_label_model, tmp_path, k="auto", keep="sea")
    label_sets, _ = multi_label_model.predict(MULTI_LABEL_LINES[:200], "auto")
    expected = [labels for labels in label_sets if "__label__sea" in labels]
    assert [record["ftkit_labels"] for record in records] == expected


def score_lines(model, directory, **options):
    model.save_model(directory / "model.bin")
    lines = (json.dumps({"text": text}) + "\n" for text in MULTI_LABEL_LINES[:200])
    (directory / "in.jsonl").write_text("".join(lines))
    ftkit.score(
        directory / "model.bin", directory / "in.jsonl", output=directory / "out", **options
    )
    return list(map(json.loads, (directory / "out/in.jsonl").read_text().splitlines()))


def test_separable_texts_are_answered():
    model = train_model(["__label__a pear", "__label__b tide"] * 300)
    assert model.predict(["pear", "tide"], minPrecision=0.95)[0] == [["__label__a"], ["__label__b"]]
