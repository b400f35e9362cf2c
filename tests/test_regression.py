"""Regression, through training, the Python API and each command."""

import csv
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from support import run_expecting_error, run_ftkit

import ftkit
from ftkit.errors import FtkitError
from ftkit.evaluation.regression import RegressionScores
from ftkit.kernels.term_counts import TERM_FREQUENCIES
from ftkit.options import make_options
from ftkit.training.dataset import read_training_data
from ftkit.training.linear import regression

EFFECTS = {"superb": 2, "good": 1, "poor": -1, "awful": -2, "film": 0, "book": 0, "the": 0, "a": 0}
FIELDS = {"textField": "text", "targetField": "score"}
FLAGS = ["-textField", "text", "-targetField", "score"]


def generate_rows(count, seed):
    rng = np.random.default_rng(seed)
    texts = [rng.choice(list(EFFECTS), 4, replace=False) for _ in range(count)]
    return [(" ".join(words), sum(map(EFFECTS.get, words)) + rng.normal(0, 0.1)) for words in texts]


ROWS, TEST_ROWS = generate_rows(400, seed=0), generate_rows(100, seed=1)
TEXTS, TARGETS = map(list, zip(*TEST_ROWS, strict=True))


def write_table(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([["text", "score", "weight"][: len(rows[0])], *rows])
    return path


def train_on_rows(directory, rows, **options):
    path = write_table(directory / "train.csv", rows)
    return ftkit.train_supervised(path, verbose=0, **FIELDS, **options)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("regression")
    train_on_rows(directory, ROWS).save_model(directory / "model.bin")
    write_table(directory / "test.csv", TEST_ROWS)
    return directory


@pytest.fixture
def model(directory):
    return ftkit.load_model(directory / "model.bin")


def test_predictions_are_near_the_targets(model):
    assert np.std(model.predict(TEXTS) - TARGETS) < 0.25 * np.std(TARGETS)


def test_one_text_gives_a_float(model):
    assert model.predict(TEXTS[0]) == model.predict(TEXTS).tolist()[0]


def test_solver_matches_dense_ridge_regression(tmp_path):
    rows = [(text, score, 1 + index % 3) for index, (text, score) in enumerate(ROWS[:40])]
    options = make_options("supervised", weightField="weight", verbose=0, **FIELDS)
    data = read_training_data(write_table(tmp_path / "train.csv", rows), options)
    dataset = data.create_trainer(data.resolve_options(data.options))._dataset
    examples, targets = np.arange(40, dtype=np.int32), np.float32([row[1] for row in rows])
    estimator = regression.RidgeEstimator(dataset, examples, targets)
    for _ in range(60):
        estimator.run_iteration()
    matrix, term_features = dataset.matrix, dataset.term_features
    x = np.zeros((40, len(estimator.energies)))
    for example in examples:
        for entry in range(*matrix.offsets[example : example + 2]):
            term, frequency = matrix.terms[entry], TERM_FREQUENCIES[matrix.counts[entry]]
            features = term_features.columns[slice(*term_features.offsets[term : term + 2])]
            np.add.at(x[example], features, frequency)
    x *= np.sqrt(estimator.energies) * estimator._inverse_norms[:, None]
    gram = x @ x.T
    penalties = np.diag(regression.PENALTY / dataset.example_weights)
    expected = gram @ np.linalg.solve(gram + penalties, targets)
    np.testing.assert_allclose(estimator.compute_scores(examples), expected, atol=1e-3)


@pytest.mark.parametrize(("scale", "offset"), [(1e-100, 0), (1e100, 0), (1, 1.7e9), (-3, -50)])
def test_predictions_follow_the_scale_and_offset_of_targets(model, tmp_path, scale, offset):
    rows = [(text, scale * score + offset) for text, score in ROWS]
    train_on_rows(tmp_path, rows).save_model(tmp_path / "model.bin")
    actual = (ftkit.load_model(tmp_path / "model.bin").predict(TEXTS) - offset) / scale
    np.testing.assert_allclose(actual, model.predict(TEXTS), atol=0.1)


@pytest.mark.parametrize("rare_value", [0, 2])
def test_rare_target_is_learned(tmp_path, rare_value):
    model = train_on_rows(tmp_path, [("plain text", 1)] * 95 + [("odd words", rare_value)] * 5)
    np.testing.assert_allclose(
        model.predict(["plain text", "odd words"]), [1, rare_value], atol=0.2
    )


def test_two_examples_suffice(tmp_path):
    low, high = train_on_rows(tmp_path, [("bad", 1), ("good", 5)]).predict(["bad", "good"])
    assert low < high


def test_prediction_is_the_weighted_mean_of_equal_texts(tmp_path):
    rows = [("pear", 0, 3), ("pear", 4, 1), ("tide", 0, 1), ("tide", 4, 3)] * 50
    model = train_on_rows(tmp_path, rows, weightField="weight")
    np.testing.assert_allclose(model.predict(["pear", "tide"]), [1, 3], atol=0.2)


def test_validation_split_keeps_targets_aligned(tmp_path, capfd):
    path = write_table(tmp_path / "train.csv", ROWS)
    ftkit.train_supervised(path, validation=0.2, patience=2, verbose=1, **FIELDS)
    assert "validation Pearson 0.9" in capfd.readouterr().err


def test_resumed_checkpoint_gives_the_same_model(model, tmp_path, monkeypatch):
    run_iteration, calls = regression.RidgeEstimator.run_iteration, iter(range(18))

    def interrupt_iteration(estimator):
        if next(calls, None) is None:  # 3 steps of 6 estimators are complete
            raise KeyboardInterrupt
        run_iteration(estimator)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(regression.RidgeEstimator, "run_iteration", interrupt_iteration)
        train_on_rows(tmp_path, ROWS, checkpoint=tmp_path / "state", thread=1)
    resumed = train_on_rows(tmp_path, ROWS, checkpoint=tmp_path / "state", resume=True)
    np.testing.assert_array_equal(resumed.predict(TEXTS), model.predict(TEXTS))


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.lists(st.tuples(st.integers(-9, 9), st.integers(-9, 9)), max_size=20))
def test_metrics_match_scipy(pairs):
    x, y = np.array([(0, 1), (1, 0), *pairs], float).T
    rmse = np.sqrt(np.mean((x - y) ** 2))
    expected = len(x), stats.pearsonr(x, y)[0], stats.spearmanr(x, y)[0], rmse
    assert RegressionScores.from_values(x, y) == pytest.approx(expected, abs=1e-9)


def test_explanation_sums_to_the_value(model):
    parts = model.explain("a superb new film").parts
    assert sum(part.push for part in parts) == pytest.approx(
        model.predict("a superb new film"), 1e-4
    )


def test_strongest_words_have_both_signs(model):
    words = {name: pairs[0][0] for name, pairs in model.strongest_words(1).items()}
    assert words == {"high": "superb", "low": "awful"}


def test_shrunk_model_keeps_its_error(model, directory):
    small = model.shrink(verbose=1, validation=directory / "test.csv", **FIELDS)
    assert small.test(directory / "test.csv", **FIELDS).rmse < 0.3 * np.std(TARGETS)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("high", "'high' is not a number"),
        ("NaN", "'NaN' is not a number"),
        ("1_0", "'1_0' is not a number"),
        ("inf", "inf is above"),
        ("", "is empty"),
        ("3,5", "'3,5' has a comma"),
    ],
)
def test_invalid_target_is_located(tmp_path, value, message):
    with pytest.raises(FtkitError, match=f"train.csv, line 4: the target {message}"):
        train_on_rows(tmp_path, [*ROWS[:2], ("film", value)])


def test_constant_target_is_rejected(tmp_path):
    with pytest.raises(FtkitError, match="every target is 3"):
        train_on_rows(tmp_path, [("film", 3), ("book", 3)])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lr": 0.5}, "-lr is for classifiers"),
        ({"loss": "ova"}, "-targetField needs -loss mse"),
        ({"labelField": "score"}, "not both"),
        ({"architecture": "embedding"}, "linear architecture"),
    ],
)
def test_classifier_option_is_rejected(tmp_path, options, message):
    with pytest.raises(FtkitError, match=message):
        train_on_rows(tmp_path, ROWS[:5], **options)


@pytest.mark.parametrize("arguments", [["predict"], ["predict-prob", "-json"], ["predict", "-tsv"]])
def test_predict_prints_a_number_for_each_line(model, directory, arguments):
    command, *flags = arguments
    output = run_ftkit(command, directory / "model.bin", "-", *flags, stdin="good film\n\nawful\n")
    expected = model.predict(["good film", "", "awful"]).tolist()
    assert list(map(json.loads, output.splitlines())) == expected


def test_test_command_prints_the_metrics(model, directory):
    output = run_ftkit("test", directory / "model.bin", directory / "test.csv", "-json", *FLAGS)
    expected = RegressionScores.from_values(model.predict(TEXTS), np.array(TARGETS))
    assert json.loads(output) == expected.report()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["predict", "2"], "k does not apply"),
        (["test"], "give -textField and -targetField"),
        (["test-label"], "regression model has no labels"),
    ],
)
def test_inapplicable_command_fails_in_one_line(directory, arguments, message):
    command, *rest = arguments
    assert message in run_expecting_error(command, directory / "model.bin", "-", *rest, stdin="a\n")


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize("selection", [{"threshold": -1.5}, {"keepTop": 0.8}])
def test_score_adds_and_filters_values(model, directory, tmp_path, suffix, selection):
    pandas = pytest.importorskip("pandas")
    write, read, options = {
        "csv": ("to_csv", "read_csv", {}),
        "jsonl": ("to_json", "read_json", {"orient": "records", "lines": True}),
        "parquet": ("to_parquet", "read_parquet", {}),
    }[suffix]
    getattr(pandas.DataFrame({"text": TEXTS}), write)(path := tmp_path / f"a.{suffix}", **options)
    ftkit.score(directory / "model.bin", path, output=tmp_path / "out", **selection)
    actual = getattr(pandas, read)(tmp_path / "out" / path.name, **options)["ftkit_value"]
    values = np.sort(model.predict(TEXTS))
    expected = values[20:] if "keepTop" in selection else values[values >= -1.5]
    np.testing.assert_allclose(np.sort(actual), expected)


def test_nearest_neighbors_are_refused(directory):
    with pytest.raises(FtkitError, match="one dimension"):
        ftkit.load_model(directory / "model.bin").get_nearest_neighbors("good")


def test_fasttexts_native_predict_names_the_method_to_call(model):
    with pytest.raises(FtkitError, match=r"call model\.predict"):
        model.f.predict("text", 1, 0.0)


def test_every_thread_count_gives_the_same_predictions(tmp_path):
    models = (train_on_rows(tmp_path, ROWS, thread=n, deterministic=True) for n in (1, 4))
    np.testing.assert_array_equal(*(model.predict(TEXTS) for model in models))
